import shutil
import socket
import threading
from contextlib import closing, contextmanager

import pytest

from kuntur.shared.client.connection import ScheddConnection
from kuntur.shared.client.dag_folder import files, service
from kuntur.shared.client.dag_folder.record import (
    FolderRecord,
    copied_folders,
    path_here,
    path_on_host,
)
from kuntur.shared.client.dag_folder.sync import FolderSync
from kuntur.shared.errors import KunturError
from kuntur.shared.protocol.client.relay import FolderFile


@contextmanager
def syncing(here):
    own, served = socket.socketpair()
    threading.Thread(target=service.serve, args=[served], daemon=True).start()
    with closing(ScheddConnection(own)) as connection, FolderRecord.open(here) as record:
        yield FolderSync(connection, record)


def send(here):
    sent = []
    with syncing(here) as sync:
        sync.send(lambda listed, _: sent.extend(file.name for file in listed))
    return sorted(sent)


def fetch(here):
    with syncing(here) as sync:
        return sync.fetch()


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUNTUR_HOST", "ann@submit")
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    (here := tmp_path / "my dag").mkdir()
    (here / "input").write_text("1")
    assert send(here) == ["input"]
    return here, next((tmp_path / "kuntur-dags").iterdir())


def test_only_changes_travel_and_a_deleted_result_is_deleted_there_too(folders):
    here, there = folders
    for name in ("x.dag.rescue001", "empty"):
        (there / name).touch()
    assert fetch(here) == [] and (here / "empty").exists()
    (here / "x.dag.rescue001").unlink()
    (there / "unfetched").touch()
    (here / "input").write_text("22")
    assert send(here) == ["input"]
    assert sorted(path.name for path in there.iterdir()) == ["empty", "input", "unfetched"]
    assert path_here(path_on_host(str(here / "a/b"))) == str(here / "a/b")
    assert path_on_host(str(here / "a")) == str(there / "a")


def test_a_broken_download_goes_on_and_a_result_is_replaced_unless_it_was_edited(folders):
    here, there = folders
    (there / "result").write_text("abcdef")
    files.add_piece(here, files.describe(there, "result"), 0, b"ABC")
    fetch(here)
    assert (here / "result").read_text() == "ABCdef"
    (there / "result").write_text("second")
    fetch(here)
    assert (here / "result").read_text() == "second"
    (here / "result").write_text("edited")
    (there / "result").write_text("third")
    assert "result.from-host" in fetch(here)[0]
    assert (here / "result").read_text() == "edited"


def test_what_the_dag_has_removed_goes_back_only_into_a_new_copy(folders):
    here, there = folders
    (there / "x.dag.rescue001").touch()
    fetch(here)
    (there / "x.dag.rescue001").unlink()
    assert send(here) == []
    shutil.rmtree(there)
    assert send(here) == ["input", "x.dag.rescue001"]


def test_a_send_loses_no_unfetched_result_and_a_fetch_replaces_no_link(folders):
    here, there = folders
    (there / "result").write_text("theirs")
    (here / "result").write_text("mine")
    (here / "link").symlink_to("input")
    send(here)
    assert (here / "result.from-host").read_text() == "theirs"
    (there / "link").chmod(0o700)
    assert fetch(here) == [] and (here / "link").is_symlink()


def test_a_file_that_cannot_be_written_keeps_no_other_away(folders):
    here, there = folders
    (here / "clash").touch()
    (there / "clash").mkdir()
    (there / "clash/a").touch()
    (there / "result").touch()
    with pytest.raises(KunturError, match=r"Cannot write .*clash"):
        fetch(here)
    assert (here / "result").exists()


def test_a_folder_is_known_only_to_the_host_that_got_it(folders, monkeypatch):
    for host, known in [("ssh://submit", [folders[0]]), ("ann@other", [])]:
        monkeypatch.setenv("KUNTUR_HOST", host)
        assert [folder.path for folder in copied_folders()] == known


def test_the_host_writes_nowhere_else(folders, tmp_path, monkeypatch):
    here, _ = folders
    (outside := tmp_path / "outside").mkdir()
    (here / "link").symlink_to(outside)
    names = ["../outside/a", f"{outside}/b", "link/c", ".git/hooks/pre-commit", "a/../../d", ""]
    names.append("venv/start.pth")
    (here / "venv").mkdir()
    (here / "venv/pyvenv.cfg").touch()
    monkeypatch.setattr(files, "list_files", lambda _: map(FolderFile, names))
    assert len(fetch(here)) == len(names)
    assert not list(outside.iterdir())
    assert sorted(path.name for path in here.iterdir()) == ["input", "link", "venv"]
