import socket
import threading
from contextlib import closing, contextmanager

import pytest

from kuntur.shared.client.connection import ScheddConnection
from kuntur.shared.client.dag_folder import files, service
from kuntur.shared.client.dag_folder.record import FolderRecord, path_here, path_on_host
from kuntur.shared.client.dag_folder.sync import FolderSync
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


def test_the_host_writes_nowhere_else(folders, tmp_path, monkeypatch):
    here, _ = folders
    (outside := tmp_path / "outside").mkdir()
    (here / "link").symlink_to(outside)
    names = ["../outside/a", f"{outside}/b", "link/c", ".git/hooks/pre-commit", "a/../../d", ""]
    monkeypatch.setattr(files, "list_files", lambda _: map(FolderFile, names))
    assert len(fetch(here)) == len(names)
    assert not list(outside.iterdir())
    assert sorted(path.name for path in here.iterdir()) == ["input", "link"]
