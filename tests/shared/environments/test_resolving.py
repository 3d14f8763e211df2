"""What a submit makes of a python_environment, with the real uv and folders of wheels."""

import base64
import functools
import http.server
import itertools
import os
import subprocess
import threading

import pytest
from support.wheels import make_project, make_wheel, offline_variables

from kuntur.shared.classad import ClassAd
from kuntur.shared.config import load_config
from kuntur.shared.environments import cache, indexes
from kuntur.shared.environments.archive import archives_folder, unpack
from kuntur.shared.submit import Description, SubmitError, SubmitOptions, build

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in offline_variables(tmp_path).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("KUNTUR_HOME", str(tmp_path / "home"))
    make_wheel(tmp_path / "wheels", "alpha", "1.0")
    make_wheel(tmp_path / "wheels", "alpha", "2.0")


def job(file="requirements.txt", executable="python", more=""):
    text = f"executable = {executable}\npython_environment = {file}\n{more}\nqueue"
    [cluster] = build(
        Description(text), load_config(), itertools.count(1).__next__, SubmitOptions()
    )
    return ClassAd(cluster.ad)


def digest(file="requirements.txt"):
    return job(file).string("PythonEnvironmentDigest")


def installed(ad, folder):
    unpack(archives_folder() / ad.string("PythonEnvironmentArchive"), folder, 10, "")
    return sorted(path.stem for path in folder.glob("lib/*/site-packages/*.dist-info"))


def test_only_a_change_is_resolved_again_and_the_same_packages_have_one_digest(
    tmp_path, monkeypatch
):
    (tmp_path / "requirements.txt").write_text("-r more.txt\n-e ./mine\n")
    (tmp_path / "more.txt").write_text("alpha==1.0\n")
    make_project(tmp_path / "mine", "mine")
    (source := tmp_path / "mine/mine.py").write_text("X = 1")
    first = digest()
    with monkeypatch.context() as patch:
        patch.delattr(cache, "EnvironmentBuilder")
        (tmp_path / "mine/result.csv").write_text("an output")
        assert digest() == first
    times = source.stat()
    source.write_text("X = 2")
    os.utime(source, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert (second := digest()) != first
    (tmp_path / "more.txt").write_text("alpha>=1.0\n")
    assert digest() not in (first, second)
    (tmp_path / "more.txt").write_text("alpha<2  # as before\n")
    assert digest() == second


def test_setuptools_installs_no_module_that_was_replaced_or_deleted(tmp_path, monkeypatch):
    monkeypatch.setenv("UV_NO_BUILD_ISOLATION", "1")  # so that it is this Python's setuptools
    monkeypatch.setenv("UV_OFFLINE", "1")
    (package := tmp_path / "mine/lab").mkdir(parents=True)  # it has no __init__.py
    (tmp_path / "mine/pyproject.toml").write_text(
        '[project]\nname = "lab"\nversion = "1"\n[tool.setuptools.package-data]\nlab = ["*.csv"]'
    )
    (tmp_path / "requirements.txt").write_text("./mine\n")

    def contents(name):
        installed(job(), tmp_path / name)
        files = (tmp_path / name).glob("lib/*/site-packages/lab/*.*")
        return {path.name: path.read_text() for path in files}

    (package / "fit.py").write_text("new")
    (package / "gone.py").write_text("")
    assert contents("first") == {"fit.py": "new", "gone.py": ""}
    (package / "doses.csv").write_text("1")
    assert "doses.csv" in contents("second")
    (package / "fit.py").write_text("old")
    os.utime(package / "fit.py", (1e9, 1e9))
    (package / "gone.py").unlink()
    assert contents("third") == {"fit.py": "old", "doses.csv": "1"}
    assert not list(package.parent.glob(".*"))


def test_an_edit_during_a_build_is_not_kept_as_the_earlier_files_result(tmp_path, monkeypatch):
    (file := tmp_path / "requirements.txt").write_text("alpha==1.0\n")
    build = cache.EnvironmentBuilder.build
    with monkeypatch.context() as patch:
        patch.setattr(
            cache.EnvironmentBuilder, "build", lambda it: file.write_text("alpha") and build(it)
        )
        job()
    file.write_text("alpha==1.0\n")
    assert installed(job(), tmp_path / "root") == ["alpha-1.0"]


@pytest.mark.parametrize(
    "setting", ['[[index]]\nurl = "./simple"\ndefault = true', 'index-url = "./simple"', None]
)
def test_a_rebuilt_wheel_in_a_local_index_that_uv_is_told_of_is_noticed(
    tmp_path, monkeypatch, setting
):
    monkeypatch.delenv("PIP_FIND_LINKS")
    monkeypatch.delenv("PIP_NO_INDEX")
    if setting:
        (tmp_path / "uv.toml").write_text(setting)
    else:
        monkeypatch.setenv("UV_DEFAULT_INDEX", (tmp_path / "simple").as_uri())
    wheel = make_wheel(tmp_path / "simple/alpha", "alpha", "1.0")
    wheel.with_name("index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    (tmp_path / "requirements.txt").write_text("alpha==1.0\n")
    first = digest()
    make_wheel(wheel.parent, "alpha", "1.0", "X = 1")
    assert digest() != first


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("r.txt", "alpha\n\nalpah>=1\n", r"r.txt, line 3: (?s:.*)alpah"),
        ("r.txt", "# why\nalpha == 9\n", r"r.txt, line 2: (?s:.*)alpha==9"),
        ("r.txt", "alpha\nbeta>>3\n", r"r.txt, line 2: (?s:.*)operator"),
        ("r.txt", "alpha\n-r gone.txt\n", r"r.txt, line 2: there is no file gone.txt"),
        ("pyproject.toml", '[project]\nname="x"\nversion="1"\ndependencies=["beta"]', "line 4"),
        ("pyproject.toml", "[tool.ruff]\n", r"no \[project\] table"),
        ("pyproject.toml", '[project]\ndependancies = ["idna"]\n', "that lists dependencies"),
        ("e.yml", "dependencies:\n  - a\n - b\n", "e.yml, line 3: this is not YAML"),
        ("e.yml", "dependencies:\n  - python: 3.10\n", "e.yml, line 2: expected a package"),
        ("e.yml", "name: x\n", "dependencies"),
    ],
)
def test_a_mistake_is_reported_with_its_place(tmp_path, file, text, said):
    (tmp_path / file).write_text(text)
    with pytest.raises(SubmitError, match=said):
        job(file)


def test_a_project_gets_the_versions_of_its_lock_file(tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname="x"\nversion="1"\ndependencies=["alpha"]'
    )
    lock = '[[package]]\nname = "alpha"\nversion = "1.0"\nsource = { registry = "wheels" }\n'
    (tmp_path / "uv.lock").write_text(lock)
    assert installed(job("pyproject.toml"), tmp_path / "root") == ["alpha-1.0"]


def test_a_package_from_git_is_at_the_commit_of_the_lock_file(tmp_path, need_programs):
    need_programs("git")
    repository, commits = tmp_path / "repository", []

    def git(*words):
        command = ["git", "-C", repository, "-c", "user.name=a", "-c", "user.email=a@b", *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    repository.mkdir()
    make_project(repository / "in", "beta")
    for version in ("locked", "later"):
        (repository / "in/beta.py").write_text(f"# {version}")
        git("init")
        git("add", ".")
        git("commit", "-m", version)
        commits.append(git("rev-parse", "HEAD"))
    url = repository.as_uri()
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname="x"\nversion="1"\ndependencies=["beta"]\n'
        f'[tool.uv.sources]\nbeta = {{ git = "{url}", subdirectory = "in" }}'
    )
    source = f'source = {{ git = "{url}?subdirectory=in#{commits[0]}" }}'
    (tmp_path / "uv.lock").write_text(f'[[package]]\nname = "beta"\nversion = "1"\n{source}')
    installed(job("pyproject.toml"), tmp_path / "root")
    [module] = (tmp_path / "root").rglob("beta/__init__.py")
    assert "# locked" in module.read_text()


def test_packages_are_chosen_for_the_pools_processor_and_say_what_they_need(tmp_path, monkeypatch):
    make_wheel(tmp_path / "wheels", "fast", "1", tag="py3-none-manylinux_2_24_aarch64")
    make_wheel(tmp_path / "wheels", "fast", "2", tag="py3-none-manylinux2014_x86_64")
    (tmp_path / "requirements.txt").write_text("fast\n")
    monkeypatch.setenv("_CONDOR_ARCH", "aarch64")
    ad = job(executable="fast")
    assert installed(ad, tmp_path / "root") == ["fast-1"]
    assert 'versionGE(TARGET.GlibcVersion, "2.24")' in ad.text("Requirements").replace(
        'n,"', 'n, "'
    )
    with pytest.raises(SubmitError, match="line 1: slow is neither a file here nor a command"):
        job(executable="slow")
    with pytest.raises(SubmitError, match="only in the vanilla and parallel"):
        job(more="universe = local")


class PrivateIndex(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        if self.headers["Authorization"] == f"Basic {base64.b64encode(b'ann:sesame').decode()}":
            return super().send_head()
        return self.send_error(401)


def test_pips_index_is_used_and_its_password_is_shown_nowhere(tmp_path, monkeypatch):
    make_wheel(tmp_path / "simple/private", "private", "3")
    server = http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(PrivateIndex, directory=tmp_path)
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        url = f"http://ann:sesame@127.0.0.1:{server.server_port}/simple"
        (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {url}\n")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", url)
        monkeypatch.delenv("PIP_NO_INDEX")
        (tmp_path / "requirements.txt").write_text("private\n")
        ad = job(more="getenv = true")
        assert installed(ad, tmp_path / "root") == ["private-3"]
        assert "sesame" not in str(ad.attributes())
        (tmp_path / "requirements.txt").write_text(f"private @ {url}/gone-1-py3-none-any.whl x y\n")
        with pytest.raises(SubmitError) as refusal:
            job()
        assert "sesame" not in str(refusal.value)
    finally:
        server.shutdown()
        server.server_close()


def test_channels_follow_the_users_condarc(tmp_path):
    (tmp_path / ".condarc").write_text(
        "channels: [defaults]\nchannel_alias: http://mirror.test/\n"
        "default_channels: [http://site.test/main]\ncustom_channels: {lab: http://lab.test}\n"
    )
    settings = indexes.conda_settings({"HOME": str(tmp_path)})
    assert indexes.channel_places(["bio", "lab"], settings) == [
        *("http://mirror.test/bio", "http://lab.test/lab", "http://site.test/main")
    ]
    assert indexes.channel_places(["./own", "nodefaults"], settings) == ["./own"]
    assert indexes.channel_places([], {"channel_alias": ""}, ["bio::bwa", "zlib"]) == [
        *("conda-forge", "bio")
    ]
