"""Each user's saved results, in SPOOL/results. The shadow writes them, and the schedd lists them.

    USER/index.sqlite   a row for each result, with its bytes if they are few
    USER/ATTEMPT        the bytes of a larger one: its files, one after another

A row is begun when a run gets its inputs, filled when its outputs arrive, and used only once the
schedd says that the job has succeeded. Nothing is flushed, since all is checked when it is read.
"""

import asyncio
import json
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar
from zlib import crc32

from ...shared.config import Config
from ...shared.config.settings import pool
from ...shared.config.settings import transfer as settings
from ...shared.errors import KunturError
from ...shared.job.ids import JobId
from ...shared.protocol.client.saved_results import SavedCluster
from ...shared.transfer.chunks import write_at
from .content import make_folder
from .users import folder_name, size_on_disk

Result = TypeVar("Result")

FOLDER = "results"
INLINE_BYTES = 2**15

_INDEX = "index.sqlite"
_ROW_BYTES = 256  # with its entries in the indexes
_BUSY_SECONDS = 60
_REPLICATES_COMPARED = 8
_GOOD = "key = ? AND is_good = 1"
_UNFINISHED_SECONDS = 365 * 86400
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA wal_autocheckpoint = 250;
PRAGMA journal_size_limit = 0;
CREATE TABLE IF NOT EXISTS results (
    attempt INTEGER PRIMARY KEY, key BLOB, cluster INTEGER, proc INTEGER, is_good INTEGER,
    size INTEGER, used REAL, seal INTEGER, record TEXT, data BLOB);
CREATE INDEX IF NOT EXISTS by_key ON results (key, is_good, proc);
CREATE INDEX IF NOT EXISTS by_use ON results (used);
CREATE TABLE IF NOT EXISTS total AS SELECT 0 AS size;
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON results
    BEGIN UPDATE total SET size = size + new.size; END;
CREATE TRIGGER IF NOT EXISTS removed AFTER DELETE ON results
    BEGIN UPDATE total SET size = size - old.size; END;
CREATE TABLE IF NOT EXISTS unfinished (
    path BLOB, job TEXT, since REAL, PRIMARY KEY (path, job)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_job ON unfinished (job);
"""


class ResultStoreError(KunturError):
    """The store cannot be read or written, or has no room."""


class SavedFile(NamedTuple):
    """One output of a saved result. The first fields are those of its `OutputFile`."""

    name: str
    size: int
    mode: int
    kind: str
    checksum: int
    age_ns: int
    offset: int  # among the result's bytes; negative if the job had it thrown away


class SavedResult(NamedTuple):
    """What one run got and returned."""

    attempt: int
    key: bytes
    job: JobId
    umask: int
    named: dict[str, str]  # by path, the states of the unlisted files in its arguments
    validators: list[str]  # of its URL inputs
    files: list[SavedFile] | None = None  # None while it runs
    data: bytes | None = None  # None if its bytes have a file


class ResultStore:
    """One user's results, least recently used first to go. The calls block, and may not overlap."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._connection: sqlite3.Connection | None = None

    def transact(self, work: Callable[["ResultStore"], Result]) -> Result:
        """Make calls in one transaction. A damaged index is deleted, with all that it listed."""
        try:
            with self._db:
                return work(self)
        except (sqlite3.Error, OSError) as error:
            self.close()
            if type(error) is sqlite3.DatabaseError:
                shutil.rmtree(self._folder, ignore_errors=True)
            raise ResultStoreError(f"the saved results cannot be used: {error}") from error

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.close()

    def find(self, key: bytes, job: JobId) -> SavedResult | None:
        """Equal jobs of one cluster may be random replicates, so each has a result of its own.

        A job with a new ProcId gets another's, unless their results show that they are random.
        """
        equals = self._read(f"{_GOOD} AND proc = ?", key, job.proc) or self._read(_GOOD, key)
        if len(set(map(_outputs, equals))) != 1 or job.cluster in (e.job.cluster for e in equals):
            return None
        found = equals[0]
        update = "UPDATE results SET used = ? WHERE attempt = ?"
        self._db.execute(update, (time.time(), found.attempt))
        return found

    def begun(self, attempt: int) -> SavedResult | None:
        return next(iter(self._read("attempt = ? AND NOT is_good", attempt)), None)

    def put(self, result: SavedResult, file_bytes: int, quota: int) -> None:
        """Record a run, and make room for it. Its file, if it has one, is written afterwards."""
        record = json.dumps([result.umask, result.named, result.validators, result.files])
        size = _ROW_BYTES + len(record) + len(result.data or b"")
        size += file_bytes and size_on_disk(file_bytes)
        self.discard(result.attempt)
        if size > quota:
            raise ResultStoreError("the result is larger than MAX_SAVED_RESULTS_MB_PER_USER")
        while self._db.execute("SELECT size FROM total").fetchone()[0] + size > quota:
            if not self._delete("true ORDER BY used LIMIT 1"):
                break
        seal = _seal(result.key, *result.job, record)
        self._db.execute(
            "INSERT INTO results VALUES (?, ?, ?, ?, 0, ?, ?, ?, ?, ?)",
            (result.attempt, result.key, *result.job, size, time.time(), seal, record, result.data),
        )
        if file_bytes:
            self._path(result.attempt).touch(0o600)

    def write(self, attempt: int, offset: int, data: bytes) -> None:
        """Fails if the result has been evicted meanwhile."""
        with self._path(attempt).open("r+b") as file:
            write_at(file.fileno(), offset, data)

    def read(self, attempt: int, offset: int, size: int) -> bytes:
        with self._path(attempt).open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def confirm(self, attempt: int) -> None:
        """Let a whole result be used, in place of its key's only one, or of its replicate's."""
        if (result := self.begun(attempt)) and result.files is not None:
            others = self._read(_GOOD, result.key)
            if len(others) == 1 and others[0].job.cluster != result.job.cluster:
                self.discard(others[0].attempt)
            self._delete(f"{_GOOD} AND proc = ?", result.key, result.job.proc)
            self._db.execute("UPDATE results SET is_good = 1 WHERE attempt = ?", (attempt,))
        else:
            self.discard(attempt)

    def discard(self, attempt: int) -> None:
        self._delete("attempt = ?", attempt)

    def forget(
        self, clusters: Sequence[int], jobs: Sequence[tuple[int, int]], everything: bool
    ) -> int:
        """Delete the results that these jobs made. Returns their number."""
        if everything:
            return self._delete("is_good")
        wanted = {*clusters, *jobs}
        rows = self._db.execute("SELECT attempt, cluster, proc FROM results WHERE is_good")
        chosen = [row[0] for row in rows if row[1] in wanted or row[1:] in wanted]
        return sum(self._delete("attempt = ?", attempt) for attempt in chosen)

    def clusters(self) -> list[SavedCluster]:
        query = "SELECT cluster, count(*), sum(size), max(used) FROM results WHERE is_good"
        return [SavedCluster(*row) for row in self._db.execute(f"{query} GROUP BY cluster")]

    # For skip_if_dataflow: the outputs of jobs that were let run, until one of them has succeeded.

    def are_unfinished(self, paths: Iterable[str]) -> bool:
        query = "SELECT 1 FROM unfinished WHERE path = ?"
        return any(self._db.execute(query, (os.fsencode(path),)).fetchone() for path in paths)

    def add_unfinished(self, job: str, paths: Iterable[str]) -> None:
        rows = ((os.fsencode(path), job, time.time()) for path in paths)
        self._db.executemany("INSERT OR REPLACE INTO unfinished VALUES (?, ?, ?)", rows)

    def remove_unfinished(self, job: str, *, has_succeeded: bool) -> None:
        """A success makes up for earlier jobs' failures too."""
        where = (
            "path IN (SELECT path FROM unfinished WHERE job = ?)" if has_succeeded else "job = ?"
        )
        self._db.execute(f"DELETE FROM unfinished WHERE {where}", (job,))

    @property
    def _db(self) -> sqlite3.Connection:
        if self._connection is None:
            make_folder(self._folder)
            self._connection = sqlite3.connect(self._folder / _INDEX, _BUSY_SECONDS)
            self._connection.executescript(_SCHEMA)
            expiry = time.time() - _UNFINISHED_SECONDS
            self._connection.execute("DELETE FROM unfinished WHERE since < ?", (expiry,))
        return self._connection

    def _read(self, where: str, *values: object) -> list[SavedResult]:
        """The first few that match, less any that are damaged."""
        columns = "attempt, key, cluster, proc, seal, CAST(record AS BLOB), CAST(data AS BLOB)"
        query = f"SELECT {columns} FROM results WHERE {where} LIMIT {_REPLICATES_COMPARED}"
        found = []
        for attempt, key, cluster, proc, seal, record, data in self._db.execute(query, values):
            if seal == _seal(key, cluster, proc, (record or b"").decode(errors="replace")):
                umask, named, validators, files = json.loads(record)
                job, files = JobId(cluster, proc), files and [SavedFile(*file) for file in files]
                found.append(SavedResult(attempt, key, job, umask, named, validators, files, data))
        return found

    def _delete(self, where: str, *values: object) -> int:
        query = f"SELECT attempt, data IS NULL FROM results WHERE {where}"
        rows = self._db.execute(query, values).fetchall()
        for attempt, may_have_file in rows:
            if may_have_file:
                self._path(attempt).unlink(missing_ok=True)
            self._db.execute("DELETE FROM results WHERE attempt = ?", (attempt,))
        return len(rows)

    def _path(self, attempt: int) -> Path:
        return self._folder / str(attempt)


def _outputs(result: SavedResult) -> frozenset[tuple[str, str, int, int]]:
    return frozenset((f.name, f.kind, f.size, f.checksum) for f in result.files or ())


def _seal(*values: object) -> int:
    return crc32(ascii(values).encode())


class ResultStores:
    """All users' stores, and their limits. Each has a thread, which does its work in order."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.quota_bytes = self._reserved_bytes = 0
        self._open: dict[str, tuple[ResultStore, ThreadPoolExecutor]] = {}

    @classmethod
    def configured(cls, config: Config) -> "ResultStores":
        stores = cls(config[pool.SPOOL] / FOLDER)
        stores.configure(config)
        return stores

    def configure(self, config: Config) -> None:
        self.quota_bytes = config[settings.MAX_SAVED_RESULTS_MB_PER_USER] * 2**20
        self._reserved_bytes = config[settings.CHECKPOINT_RESERVED_DISK_MB] * 2**20

    def use(self, user: str, work: Callable[[ResultStore], Result]) -> "asyncio.Future[Result]":
        """The work takes its place in line at once. It raises only ResultStoreError."""
        if user not in self._open:
            self._open[user] = self._store_of(user), ThreadPoolExecutor(1, "results")
        store, thread = self._open[user]
        return asyncio.get_running_loop().run_in_executor(thread, partial(store.transact, work))

    def use_once(self, user: str, work: Callable[[ResultStore], Result]) -> Result:
        """For a process other than the shadow, which keeps nothing open. It blocks."""
        with closing(self._store_of(user)) as store:
            return store.transact(work)

    async def put(self, user: str, result: SavedResult, file_bytes: int = 0) -> None:
        def put(store: ResultStore) -> None:
            with suppress(OSError):
                if shutil.disk_usage(self._folder).free - file_bytes < self._reserved_bytes:
                    raise ResultStoreError("the disk of SPOOL has no room for the result")
            store.put(result, file_bytes, self.quota_bytes)

        await self.use(user, put)

    def _store_of(self, user: str) -> ResultStore:
        return ResultStore(self._folder / folder_name(user))
