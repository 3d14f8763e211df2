"""What a client remembers of a cluster that it has submitted to another host.

The host could put any path into a job's ad. So the client reads and writes its own files only by
the attributes that it recorded at submit. The record also says what has been fetched. It is one
SQLite file, whose lock makes two fetches take turns.
"""

import json
import os
import re
import secrets
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ...classad import Attributes, ClassAd
from ...config.detected import state_home
from ...errors import KunturError
from ...job import queue_variables, spooling, submission
from ...job.output_names import UMASK

RECORDED = (
    *(*spooling.INPUT_NAMES, *spooling.OUTPUT_NAMES, UMASK, "JobSubmitFile"),
    *(submission.SUBMIT_DIRECTORY, submission.SUBMIT_SOURCES, submission.SUBMIT_OPTIONS),
    *(queue_variables.NAMES, queue_variables.VALUES),
)

_KEYS = frozenset(map(str.lower, RECORDED))
_NAME = re.compile(r"[0-9a-f]{32}")
_KEPT_SECONDS = 365 * 86400  # since its last use
_TABLES = """
CREATE TABLE cluster (submitted REAL, attributes TEXT);
CREATE TABLE jobs (proc INTEGER PRIMARY KEY, attributes TEXT);
CREATE TABLE claims (path BLOB PRIMARY KEY, output TEXT, cluster INTEGER, version TEXT);
CREATE TABLE logs (cluster INTEGER, name TEXT, fetched INTEGER, size INTEGER,
                   PRIMARY KEY (cluster, name));
"""


class PathClaim(NamedTuple):
    """Which output has a path on this computer."""

    output: str  # names the job within its first cluster, and the file
    cluster: int  # which is a later one for a rerun
    version: str = ""  # of the file on the host, once it has been fetched


class LogPosition(NamedTuple):
    """How far an event log has been fetched."""

    fetched: int = 0  # bytes of the host's copy
    size: int = 0  # of the file here, just afterwards


class SubmitRecord:
    """One cluster's record, which its reruns share."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        submitted, attributes = database.execute("SELECT * FROM cluster").fetchone()
        self.submitted: float = submitted
        self._shared = ClassAd(json.loads(attributes))

    @staticmethod
    def write(shared: ClassAd, jobs: Sequence[ClassAd]) -> str:
        """Record a cluster, and return the record's name. It takes over an earlier one's claims."""
        name, earlier = secrets.token_hex(16), _path_of(shared.string(spooling.RECORD))
        with _reporting_errors():
            records_folder().mkdir(0o700, parents=True, exist_ok=True)
            _remove_unused()
            with closing(sqlite3.connect(records_folder() / f"{name}.sqlite")) as database:
                _fill(database, shared, jobs)
                if earlier:
                    database.execute("ATTACH ? AS earlier", [str(earlier)])
                    database.execute("INSERT INTO claims SELECT * FROM earlier.claims")
                    database.commit()
        return name

    @classmethod
    @contextmanager
    def open(cls, name: str) -> Iterator["SubmitRecord | None"]:
        """Wait for the record's lock. Yields None if this computer has no such record."""
        if (path := _path_of(name)) is None:
            yield None
            return
        with _reporting_errors(), closing(_locked(path)) as database:
            try:
                yield cls(database)
            finally:
                database.commit()

    @classmethod
    def in_memory(cls) -> "SubmitRecord":
        """A record of no jobs, for a cluster that was submitted from elsewhere."""
        _fill(database := sqlite3.connect(":memory:"), ClassAd(), [])
        return cls(database)

    def close(self) -> None:
        self._database.close()

    def submitted_as(self, job: ClassAd) -> ClassAd | None:
        """The recorded attributes of the job that the host's ad says it is."""
        return self.job(submission.original_proc(job))

    def job(self, proc: int) -> ClassAd | None:
        query = "SELECT attributes FROM jobs WHERE proc = ?"
        row = self._database.execute(query, [proc]).fetchone()
        return ClassAd(json.loads(row[0]), self._shared) if row else None

    def claim_on(self, path: bytes) -> PathClaim | None:
        query = "SELECT output, cluster, version FROM claims WHERE path = ?"
        row = self._database.execute(query, [path]).fetchone()
        return PathClaim(*row) if row else None

    def fetched_as(self, output: str, cluster: int) -> tuple[str, str] | None:
        """The path and the version of an output that has been fetched."""
        query = (
            "SELECT path, version FROM claims WHERE output = ? AND cluster = ? AND version != ''"
        )
        row = self._database.execute(query, [output, cluster]).fetchone()
        return (os.fsdecode(row[0]), row[1]) if row else None

    def claim(self, path: bytes, claim: PathClaim) -> None:
        self._database.execute("REPLACE INTO claims VALUES (?, ?, ?, ?)", [path, *claim])

    def log_position(self, cluster: int, name: str) -> LogPosition:
        query = "SELECT fetched, size FROM logs WHERE cluster = ? AND name = ?"
        return LogPosition(*self._database.execute(query, [cluster, name]).fetchone() or ())

    def move_log(self, cluster: int, name: str, position: LogPosition) -> None:
        self._database.execute("REPLACE INTO logs VALUES (?, ?, ?, ?)", [cluster, name, *position])

    def save(self) -> None:
        self._database.commit()


def records_folder() -> Path:
    return state_home() / "kuntur-spooled"


def _path_of(name: str) -> Path | None:
    path = records_folder() / f"{name}.sqlite"
    return path if _NAME.fullmatch(name) and path.is_file() else None


def _fill(database: sqlite3.Connection, shared: ClassAd, jobs: Sequence[ClassAd]) -> None:
    database.executescript(f"BEGIN; {_TABLES}")
    database.execute("INSERT INTO cluster VALUES (?, ?)", [time.time(), _recorded(shared.own())])
    rows = (
        (submission.original_proc(job, proc), _recorded(job.own())) for proc, job in enumerate(jobs)
    )
    database.executemany("REPLACE INTO jobs VALUES (?, ?)", rows)
    database.commit()


def _recorded(attributes: Attributes) -> str:
    return json.dumps({name: text for name, text in attributes.items() if name.lower() in _KEYS})


def _locked(path: Path) -> sqlite3.Connection:
    while True:
        database = sqlite3.connect(path, timeout=0)
        try:
            database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
            return database
        except sqlite3.Error as error:
            database.close()
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
        time.sleep(secrets.randbelow(100) / 1000)  # unevenly, or two could keep each other out


def _remove_unused() -> None:
    for path in records_folder().glob("*.sqlite"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                path.unlink()


@contextmanager
def _reporting_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise KunturError(
            f"Cannot use the records of submits in {records_folder()}: {error}"
        ) from None
