"""What a laptop remembers of a folder that has a copy on a submit host.

It is one SQLite file for each folder and host, whose lock makes two commands take turns.
"""

import os
import re
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from hashlib import blake2b
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ...config.detected import named_host
from ..spooling.record import records_folder

_WAIT_SECONDS = 7 * 86400
_TABLES = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS folder (path BLOB PRIMARY KEY, name TEXT, on_host BLOB);
CREATE TABLE IF NOT EXISTS files (name BLOB PRIMARY KEY, here TEXT, there TEXT, is_output INTEGER);
"""


class CopiedFolder(NamedTuple):
    """A folder of this computer, and its copy."""

    path: Path
    name: str  # of the copy, which no other computer's folder has
    on_host: str  # the copy's path

    def holds(self, path_on_host: str) -> bool:
        path = PurePosixPath(path_on_host)
        return bool(self.on_host) and path.is_relative_to(self.on_host) and ".." not in path.parts


class SyncedFile(NamedTuple):
    """The versions of a file on both sides, when it was last copied."""

    here: str = ""
    there: str = ""
    is_output: bool = False  # it came from the host, which may therefore replace it


class FolderRecord:
    """One folder's record, locked."""

    def __init__(self, database: sqlite3.Connection, path: Path) -> None:
        self._database = database
        plain = re.sub(r"[^A-Za-z0-9_-]", "_", path.name)[:40]
        fresh = [os.fsencode(path), f"{plain}-{secrets.token_hex(4)}"]
        database.execute("INSERT OR IGNORE INTO folder VALUES (?, ?, x'')", fresh)
        self.folder = _folder_in(database)
        self.files = {
            os.fsdecode(name): SyncedFile(*rest)
            for name, *rest in database.execute("SELECT * FROM files")
        }

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator["FolderRecord"]:
        (file := _file_of(path)).parent.mkdir(0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(file, _WAIT_SECONDS)) as database:
            database.executescript(f"{_TABLES} BEGIN IMMEDIATE")
            try:
                yield cls(database, path)
            finally:
                database.commit()

    def note(self, name: str, file: SyncedFile) -> None:
        self.files[name] = file
        self._database.execute("REPLACE INTO files VALUES (?, ?, ?, ?)", [os.fsencode(name), *file])

    def forget_copy(self) -> None:
        """Note that the host has none of the files."""
        for name, file in list(self.files.items()):
            self.note(name, file._replace(there=""))

    def note_place(self, on_host: str) -> None:
        self._database.execute("UPDATE folder SET on_host = ?", [os.fsencode(on_host)])


def copied_folders() -> Iterator[CopiedFolder]:
    for file in _file_of(Path()).parent.glob("*.sqlite"):
        with suppress(sqlite3.Error, TypeError), closing(sqlite3.connect(file)) as database:
            yield _folder_in(database)


def folder_around(path: str) -> CopiedFolder | None:
    """The innermost copied folder that holds a path of this computer."""
    real = Path(os.path.realpath(path))
    around = (each for each in copied_folders() if real.is_relative_to(each.path))
    return max(around, key=lambda each: len(each.path.parts), default=None)


def path_on_host(path: str) -> str:
    """What the host calls a path of a copied folder. Any other path is left as it is."""
    if folder := folder_around(path):
        inner = Path(os.path.realpath(path)).relative_to(folder.path)
        return str(PurePosixPath(folder.on_host, inner.as_posix()))
    return path


def path_here(path: str) -> str:
    """The reverse of `path_on_host`, for showing to the user."""
    for folder in copied_folders():
        if folder.holds(path):
            return str(folder.path / PurePosixPath(path).relative_to(folder.on_host))
    return path


def _folder_in(database: sqlite3.Connection) -> CopiedFolder:
    path, name, on_host = database.execute("SELECT * FROM folder").fetchone()
    return CopiedFolder(Path(os.fsdecode(path)), name, os.fsdecode(on_host))


def _file_of(path: Path) -> Path:
    """Each host has records of its own, so that none can write into a folder that it never got."""
    host = re.sub(r"^(ssh://)?([^/]*@)?", "", named_host())
    of_host, of_path = (blake2b(os.fsencode(t), digest_size=16).hexdigest() for t in (host, path))
    return records_folder() / "dags" / of_host / f"{of_path}.sqlite"
