"""Which hosts get which of the manager's files, and what is refused before any host sees it."""

import json

import pytest

from kuntur.deploy.home import SiteHome
from kuntur.deploy.site.central_files import files_for, read_central_files
from kuntur.deploy.site.central_settings import check_central_files, set_up_central_settings
from kuntur.deploy.site.host import config_text
from kuntur.deploy.site.records import HostRecord
from kuntur.shared.errors import KunturError

MANAGER = HostRecord("cm.lab", ["submit", "negotiator"], "cm.lab", "lab")
GPU = HostRecord("GPU1.lab", ["machine"], "cm.lab", "lab")


@pytest.fixture
def home(tmp_path):
    home = SiteHome(tmp_path / "state", tmp_path / "etc" / "condor_config")
    home.create()
    return home


def write(home, path, content):
    file = home.central_configs / path
    file.parent.mkdir(0o755, parents=True, exist_ok=True)
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    file.chmod(0o644)
    return file


def check(home):
    files = read_central_files(home.central_configs, "cm")
    return check_central_files(home, [MANAGER, GPU], files)


def config_of(home, host):
    home.config.write_text(config_text(home, host))
    files = read_central_files(home.central_configs, "cm")
    home.central_copy.write_text(json.dumps(files_for(host, files)))
    return home.load_config()


def test_more_particular_files_win_and_the_hosts_own_win_over_all(home):
    for path in ("z", "workers/y", "submit/x", "hosts/gpu1/v", "hosts/gpu?/w", "hosts/n*/u", "z~"):
        write(home, path, f"ORDER = $(ORDER) {path.rpartition('/')[2]}")
    (home.local_configs / "00-own").write_text("ORDER = $(ORDER) own")
    assert config_of(home, GPU).lookup("ORDER") == "z y w v own"
    assert config_of(home, MANAGER).lookup("ORDER") == "z x own"
    assert any("hosts/n* matches no host" in warning for warning in check(home))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_from_another_system_gives_the_same_settings(home, encoding):
    write(home, "a.conf", "# café\r\n\r\nNUM_CPUS = 3\r\n".encode(encoding))
    assert check(home) == []
    assert config_of(home, GPU).lookup("NUM_CPUS") == "3"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("MEMORY = lots", "MEMORY"),
        ("STARTD.START = (", "START"),
        ("no assignment", "expected"),
        ("FULL_HOSTNAME = cm.lab", "cannot be set centrally"),
        ("SCHEDD.SPOOL = /srv", "cannot be set centrally"),
        ("SMTP_PASSWORD = hunter2", "secret"),
        ('STARTER_JOB_ENVIRONMENT = "A=1 HF_TOKEN=abc"', "secret"),
        ("# was https://ann:hunter2@proxy", "secret"),
    ],
)
@pytest.mark.parametrize("folder", [".", "workers", "hosts/later"])
def test_a_bad_line_is_refused_with_its_place(home, folder, line, cause):
    file = write(home, f"{folder}/a.conf", f"# first\n{line}\n")
    with pytest.raises(KunturError, match=cause) as refusal:
        check(home)
    assert f"{file}, line 2" in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_what_only_resembles_a_secret_is_sent(home):
    write(home, "a", 'HasToken = true\nSTART = HasToken && Secret =!= "x"\nKEY_TOKEN = /etc/key')
    assert config_of(home, GPU).lookup("HasToken") == "true"


@pytest.mark.parametrize(
    ("path", "mode", "cause"),
    [
        ("a.conf", 0o600, "closed to other users"),
        ("a.conf", 0o666, "can be changed by others"),
        ("worker/a.conf", 0o644, "is for no host"),
        ("hosts/node1", 0o644, "is for no host"),
        ("workers/old/a.conf", 0o644, "is for no host"),
    ],
)
def test_a_private_open_or_misplaced_file_is_refused(home, path, mode, cause):
    write(home, path, "NUM_CPUS = 1").chmod(mode)
    with pytest.raises(KunturError, match=cause):
        check(home)


def test_a_new_or_restored_manager_has_its_central_settings_before_it_starts(home, needs_root):
    def set_up(is_new):
        set_up_central_settings(home, MANAGER, is_new, print)
        return home.load_config().lookup("DENY_WRITE")

    home.config.write_text(config_text(home, MANAGER))
    write(home, "submit/a", "DENY_WRITE = bob")
    with pytest.raises(KunturError, match="names a host"):
        set_up(is_new=True)
    write(home, "submit/a", "DENY_WRITE = bob@*")
    assert set_up(is_new=True) == "bob@*"
    write(home, "submit/a", "DENY_WRITE = unpublished@*")
    home.central_copy.unlink()
    assert set_up(is_new=False) == "bob@*"


def test_the_files_are_bounded(home):
    write(home, "a", "#" * (2**20 + 1))
    with pytest.raises(KunturError, match="1 MiB"):
        check(home)
