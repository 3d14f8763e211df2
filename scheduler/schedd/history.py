"""The jobs that have left the queue, which condor_history shows.

`History` is what the schedd uses. Behind it is `HistoryFile`, an SQLite file whose calls block. A
prefilter speeds up searches by rejecting most jobs from their JSON text, unparsed.
"""

import asyncio
import json
import os
import re
import sqlite3
from collections import Counter
from collections.abc import AsyncIterator, Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import lru_cache, partial
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, TypeVar

import structlog

from ...shared.classad import Attributes, ClassAd
from ...shared.errors import KunturError
from ...shared.job.accounting import SUBMIT_TIME
from ...shared.job.dropped import DROPPED_FAILURES, DROPPED_JOBS
from ...shared.job.ids import JobId
from ...shared.protocol.client.jobs import Selection
from ...shared.protocol.client.web import JobFilter
from ..json_text import from_json, to_json
from .jobs import Job
from .pacing import in_turns, wait_for_event
from .storage.journal import QueueJournal

# From the texts of a cluster's attributes and of a job's own: false only if it is not wanted.
Prefilter = Callable[[str, str], bool]

SEARCHED = ("jobbatchname", "dagnodename", "cmd", "args", "arguments")

_SEARCHED_VALUE = re.compile(rf'"(?:{"|".join(SEARCHED)})":"([^"\\]*(?:\\.[^"\\]*)*)')


def plain_word(text: str) -> str:
    """Return the longest part of a search that ClassAds and JSON write as it is, in lower case."""
    return max(re.findall(r"[a-z0-9_.+-]+", text.lower()), key=len, default="")


def prefilter_for(wanted: JobFilter) -> Prefilter:
    word, state = plain_word(wanted.text), wanted.state
    shared_text = lru_cache(64)(_searched)

    def may_meet(shared: str, own: str) -> bool:
        if state and (state == "removed") != ('"JobStatus":"3"' in own):
            return False
        if state == "failed" and '"ExitCode":"0"' in own and '"ExitBySignal":"true"' not in own:
            return '"JobSuccessExitCode":' in shared + own
        return not word or word in shared_text(shared) or word in _searched(own)

    return may_meet


def _searched(text: str) -> str:
    """Return the searched values alone: where a page ends must not reveal an environment."""
    return " ".join(_SEARCHED_VALUE.findall(text.lower()))


FORMAT_VERSION = 1
HISTORY_FILE = "history.sqlite"  # in SPOOL

_LARGEST_INTEGER = 2**63 - 1
_TEXTS_PER_PIECE = 2000
_CHARACTERS_PER_INSERT = 2**22
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS clusters (id INTEGER PRIMARY KEY, owner TEXT NOT NULL, ad TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS jobs (
    position INTEGER PRIMARY KEY,
    cluster INTEGER NOT NULL,
    proc INTEGER NOT NULL,
    ad TEXT NOT NULL,
    UNIQUE (cluster, proc)
);
CREATE INDEX IF NOT EXISTS jobs_in_order ON jobs (cluster, position);
PRAGMA user_version = {FORMAT_VERSION};
"""


class PastJob(NamedTuple):
    """A job that has left the queue."""

    id: JobId
    owner: str
    ad: ClassAd  # chained to its cluster's


class HistoryFile:
    """The SQLite database of past jobs, in the order in which they left the queue."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT, 0o600))  # it holds environments
        try:
            self._database = sqlite3.connect(path, check_same_thread=False)
            [(version,)] = self._database.execute("PRAGMA user_version")
            if version > FORMAT_VERSION:
                raise KunturError(f"{path} has format {version}, written by a newer Kuntur")
            if version == 0:  # only a new file can be made to give space back
                self._database.execute("PRAGMA auto_vacuum = INCREMENTAL")
            self._database.execute("PRAGMA journal_mode = WAL")
            self._database.execute("PRAGMA synchronous = FULL")
            if version == 0:
                self._database.executescript(_SCHEMA)
        except sqlite3.Error as error:
            raise KunturError(f"cannot open the history in {path}: {error}") from None

    def add(self, jobs: Sequence[Job]) -> None:
        """Add jobs. Those that it has already are left as they are."""
        clusters = dict.fromkeys(map(attrgetter("cluster"), jobs))
        shared = ((each.id, each.owner, each.ad.own()) for each in clusters)
        with self._database:
            self._insert("clusters (id, owner, ad)", shared)
            self._insert("jobs (cluster, proc, ad)", ((*job.id, job.own()) for job in jobs))

    def _insert(self, columns: str, rows: Iterable[tuple[int, int | str, Attributes]]) -> None:
        """Pass many rows as one JSON object.

        For each row of `executemany`, this thread would wait for the event loop to free the GIL.
        """
        statement = (
            f"INSERT OR IGNORE INTO {columns} "
            "SELECT CAST(key AS INTEGER), substr(key, instr(key, ' ') + 1), value FROM json_each(?)"
        )
        members, size = [], 0
        for first, second, ad in rows:
            members.append(member := to_json({f"{first} {second}": ad})[1:-1])
            if (size := size + len(member)) > _CHARACTERS_PER_INSERT:
                self._database.execute(statement, ["{" + ",".join(members) + "}"])
                members, size = [], 0
        self._database.execute(statement, ["{" + ",".join(members) + "}"])

    def size(self) -> tuple[int, int]:
        """The bytes in use, and about how many jobs they hold."""
        [(used, count)] = self._database.execute(
            "SELECT (page_count - freelist_count) * page_size, "
            "(SELECT max(position) FROM jobs) - (SELECT min(position) FROM jobs) + 1 "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        return used, count or 0

    def drop(self, jobs: Sequence[JobId], failures: Counter[int], queued: Container[int]) -> None:
        """Delete jobs, and count them in their clusters' ads. `failures` is by cluster.

        A cluster goes with its last job, unless it is `queued` or has the highest id.
        """
        database, last = self._database, self.last_cluster()
        with database:
            database.executemany("DELETE FROM jobs WHERE cluster = ? AND proc = ?", jobs)
            for cluster, count in Counter(job.cluster for job in jobs).items():
                before, failed = self.dropped(cluster)
                counts = {
                    DROPPED_JOBS: before + count,
                    DROPPED_FAILURES: failed + failures[cluster],
                }
                patch = json.dumps({name: str(number) for name, number in counts.items()})
                database.execute(
                    "UPDATE clusters SET ad = json_patch(ad, ?) WHERE id = ?", [patch, cluster]
                )
                if cluster not in queued and cluster != last:
                    database.execute(
                        "DELETE FROM clusters WHERE id = :id "
                        "AND NOT EXISTS (SELECT 1 FROM jobs WHERE cluster = :id)",
                        {"id": cluster},
                    )
        # While a reader is at work this must wait for next time. The space is used again anyway.
        with suppress(sqlite3.OperationalError):
            database.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")

    def dropped(self, cluster: int) -> tuple[int, int]:
        """How many of a cluster's jobs have been dropped, and how many of those had failed."""
        rows = self._database.execute(
            "SELECT json_extract(ad, ?), json_extract(ad, ?) FROM clusters WHERE id = ?",
            [f"$.{DROPPED_JOBS}", f"$.{DROPPED_FAILURES}", cluster],
        )
        jobs, failures = rows.fetchone() or (0, 0)
        return int(jobs or 0), int(failures or 0)

    def last_cluster(self, up_to: int = _LARGEST_INTEGER) -> int:
        query = "SELECT coalesce(max(id), 0) FROM clusters WHERE id <= ?"
        [(last,)] = self._database.execute(query, [up_to])
        return int(last)

    def procs(self, cluster: int) -> set[int]:
        rows = self._database.execute("SELECT proc FROM jobs WHERE cluster = ?", [cluster])
        return {proc for (proc,) in rows}

    def position(self, job: JobId) -> int | None:
        query = "SELECT position FROM jobs WHERE cluster = ? AND proc = ?"
        return next((position for (position,) in self._database.execute(query, job)), None)

    def texts(
        self, selection: Selection, names: Sequence[str]
    ) -> Iterator[list[tuple[JobId, str]]]:
        """For each named job, a JSON list that begins with its own texts for `names`.

        They come in pieces, between which the file may be used for other things.
        """
        conditions, values = _selection_sql(selection)
        # Given two paths or more, SQLite answers with a list, and leaves its strings encoded.
        paths = [f'$."{name}"' for name in [*names, ""][: max(len(names), 2)]]
        rows = self._database.execute(
            f"SELECT cluster, proc, json_extract(ad{', ?' * len(paths)}) "
            f"FROM jobs WHERE {' AND '.join(conditions)}",
            [*paths, *values],
        )
        while piece := rows.fetchmany(_TEXTS_PER_PIECE):
            yield [(JobId(cluster, proc), texts) for cluster, proc, texts in piece]

    def later_clusters(self, cluster: int, owner: str, name: str) -> list[int]:
        """Return the owner's clusters that name this one in the attribute `name`."""
        query = "SELECT id FROM clusters WHERE id > ? AND owner = ? AND json_extract(ad, ?) = ?"
        rows = self._database.execute(query, [cluster, owner, f'$."{name}"', str(cluster)])
        return [later for (later,) in rows]

    def submit_times(self, owner: str, folder: str) -> dict[int, float]:
        """Return when each of the owner's clusters whose Iwd has this text was submitted."""
        rows = self._database.execute(
            f"SELECT id, CAST(coalesce(json_extract(ad, '$.{SUBMIT_TIME}'), "
            "json_extract(ad, '$.QDate'), 0) AS REAL) "
            "FROM clusters WHERE owner = ? AND json_extract(ad, '$.Iwd') = ?",
            [owner, folder],
        )
        return dict(rows)

    def latest_clusters(self, owner: str, limit: int) -> list[int]:
        """Return the owner's clusters, newest first and without the nodes of DAGs."""
        rows = self._database.execute(
            "SELECT id FROM clusters WHERE owner = ? AND json_extract(ad, '$.DAGManJobId') IS NULL "
            "ORDER BY id DESC LIMIT ?",
            [owner, limit],
        )
        return [cluster for (cluster,) in rows]

    def page(
        self,
        selection: Selection,
        beyond: int | None,
        size: int,
        *,
        forwards: bool,
        prefilter: Prefilter | None = None,
    ) -> list[tuple[int, PastJob]]:
        """Up to `size` of the named jobs, with their positions, going on from `beyond`.

        The last is there whatever the `prefilter` says, to show how far the search has come.
        """
        conditions, values = _selection_sql(selection)
        if beyond is not None:
            conditions.append(f"position {'>' if forwards else '<'} {beyond:d}")
        rows = self._database.execute(
            f"SELECT position, cluster, proc, ad FROM jobs WHERE {' AND '.join(conditions)} "
            f"ORDER BY position {'ASC' if forwards else 'DESC'} LIMIT {size:d}",
            values,
        ).fetchall()
        parents = {cluster: self._cluster(cluster) for cluster in {row[1] for row in rows}}
        page = []
        for position, cluster, proc, text in rows:
            owner, shared, parent = parents[cluster]
            if prefilter and not prefilter(shared, text) and position != rows[-1][0]:
                continue
            ad = ClassAd(from_json(text), parent)
            page.append((position, PastJob(JobId(cluster, proc), owner, ad)))
        return page

    def _cluster(self, cluster: int) -> tuple[str, str, ClassAd]:
        query = "SELECT owner, ad FROM clusters WHERE id = ?"
        [(owner, text)] = self._database.execute(query, [cluster])
        return owner, text, ClassAd(from_json(text))


def _selection_sql(selection: Selection) -> tuple[list[str], list[str]]:
    each = "SELECT value FROM json_each(?)"
    ways = {
        f"cluster IN ({each})": selection.clusters,
        "(cluster, proc) IN (SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]') "
        "FROM json_each(?))": selection.jobs,
        # The plus keeps SQLite reading in order of position, as an owner may have most of the jobs.
        f"+cluster IN (SELECT id FROM clusters WHERE owner IN ({each}))": selection.owners,
    }
    used = {condition: json.dumps(names) for condition, names in ways.items() if names}
    return [f"({' OR '.join(used) or 'true'})"], list(used.values())


def copy_history(source: Path, target: Path, queued: Iterable[JobId], last_cluster: int) -> None:
    """Copy the history for a backup, while a schedd writes to it.

    What came after the backup's copy of the queue is left out, so that no job is in both.
    """
    target.touch(0o600)
    try:
        with closing(sqlite3.connect(source)) as live, closing(sqlite3.connect(target)) as copy:
            live.backup(copy)
            with copy:
                copy.executemany("DELETE FROM jobs WHERE cluster = ? AND proc = ?", queued)
                copy.execute("DELETE FROM jobs WHERE cluster > ?", [last_cluster])
                copy.execute("DELETE FROM clusters WHERE id > ?", [last_cluster])
    except sqlite3.Error as error:
        raise KunturError(f"cannot copy the history in {source}: {error}") from None


def count_history(path: Path) -> int:
    """Count the jobs in a history file. One that is missing or damaged has none."""
    if not path.exists():
        return 0
    try:
        with closing(sqlite3.connect(path)) as database:
            [(count,)] = database.execute("SELECT count(*) FROM jobs")
    except sqlite3.Error:
        return 0
    return int(count)


Result = TypeVar("Result")

_GATHER_SECONDS = 0.5
_RETRY_SECONDS = 5
_JOBS_PER_WRITE = 2000
_MAX_RECENT = 10_000  # each search of the history goes through these in one turn
_FIRST_PAGE = 16
_LARGEST_PAGE = 512

log = structlog.get_logger()


class History:
    """The finished jobs. One is here from the moment that it leaves the queue."""

    def __init__(self, file: HistoryFile, journal: QueueJournal) -> None:
        self._file = file
        self._journal = journal
        self._thread = ThreadPoolExecutor(1, "history")
        self._recent: dict[JobId, Job] = {}
        self._has_work = asyncio.Event()
        self._has_full_write = asyncio.Event()
        self._archived = asyncio.Event()
        self._is_stuck = False

    def add(self, jobs: list[Job]) -> None:
        if jobs:
            self._recent.update(zip(map(attrgetter("id"), jobs), jobs, strict=True))
            self._has_work.set()
            if len(self._recent) >= _JOBS_PER_WRITE:
                self._has_full_write.set()

    async def run(self, on_archived: Callable[[list[Job]], None]) -> None:
        """Move jobs to the file; `on_archived` may then drop them from Redis."""
        while True:
            await self._has_work.wait()
            await wait_for_event(self._has_full_write, _GATHER_SECONDS)
            ready = len(self._recent)
            # Until their end is stored, a restart would bring these jobs back to the queue.
            await self._journal.stored()
            try:
                for left in range(ready, 0, -_JOBS_PER_WRITE):
                    on_archived(await self._archive(min(left, _JOBS_PER_WRITE)))
            except KunturError as error:
                log.error("history_not_written", error=str(error), waiting=len(self._recent))
                await asyncio.sleep(_RETRY_SECONDS)
            if len(self._recent) < _JOBS_PER_WRITE:
                self._has_full_write.clear()
            if not self._recent:
                self._has_work.clear()

    async def _archive(self, count: int) -> list[Job]:
        jobs = list(islice(self._recent.values(), count))
        await self._in_thread(partial(self._file.add, jobs))
        for job in jobs:
            del self._recent[job.id]
        self._is_stuck = False
        self._archived.set()
        return jobs

    async def keep_pace(self) -> None:
        """Wait while very many jobs have yet to reach the file, unless it takes none."""
        while len(self._recent) > _MAX_RECENT and not self._is_stuck:
            self._archived.clear()
            await wait_for_event(self._archived, _RETRY_SECONDS)
            self._is_stuck = not self._archived.is_set()

    async def select(
        self,
        selection: Selection,
        *,
        forwards: bool,
        after: JobId | None = None,
        prefilter: Prefilter | None = None,
    ) -> AsyncIterator[PastJob]:
        """Yield the jobs that the selection names, ignoring its constraint.

        They come newest first unless `forwards`. With `after`, they begin beyond that job. A
        `prefilter` drops most of those that fail it.
        """
        recent = {job.id: _past(job) for job in self._recent.values()}
        unarchived, position = list(recent.values()), None
        if after in recent:
            index = list(recent).index(after)
            unarchived = unarchived[index + 1 :] if forwards else unarchived[:index]
            position = _LARGEST_INTEGER if forwards else None
        elif after:
            position = await self._in_thread(partial(self._file.position, after))
            unarchived = unarchived if forwards else []
        unarchived = list(filter(selection_filter(selection), unarchived))
        if not forwards:
            for job in reversed(unarchived):
                yield job
        size = _FIRST_PAGE
        while page := await self._in_thread(
            partial(
                self._file.page, selection, position, size, forwards=forwards, prefilter=prefilter
            )
        ):
            for _, job in page:
                if job.id not in recent:
                    yield job
            if len(page) < size and not prefilter:
                break
            position, size = page[-1][0], min(size * 4, _LARGEST_PAGE)
        if forwards:
            for job in unarchived:
                yield job

    async def texts(
        self, selection: Selection, names: Sequence[str]
    ) -> AsyncIterator[tuple[JobId, str]]:
        """Yield each job's texts for `names` as one JSON string. It is far quicker than `select`.

        Jobs of a cluster that have equal strings agree in `names`.
        """
        recent, is_named = dict(self._recent), selection_filter(selection)
        pieces = self._file.texts(selection, names)
        while piece := await self._in_thread(lambda: next(pieces, None)):
            async for pair in in_turns(piece):
                if pair[0] not in recent:
                    yield pair
        async for job in in_turns(map(_past, recent.values())):
            if is_named(job):
                yield job.id, json.dumps(list(map(job.ad.text, names)))

    async def later_clusters(self, cluster: int, owner: str, name: str) -> list[int]:
        """Search the file alone, since a cluster stays queued until all its jobs are there."""
        return await self._in_thread(partial(self._file.later_clusters, cluster, owner, name))

    async def submit_times(self, owner: str, folder: str) -> dict[int, float]:
        """Search the file alone, like `later_clusters`."""
        return await self._in_thread(partial(self._file.submit_times, owner, folder))

    async def latest_clusters(self, owner: str, limit: int) -> list[int]:
        """Search the file alone, like `later_clusters`."""
        return await self._in_thread(partial(self._file.latest_clusters, owner, limit))

    async def size(self) -> tuple[int, int]:
        return await self._in_thread(self._file.size)

    async def oldest(self, count: int) -> list[PastJob]:
        page = partial(self._file.page, Selection(), None, count, forwards=True)
        return [job for _, job in await self._in_thread(page)]

    async def drop(self, jobs: list[JobId], failures: Counter[int], queued: set[int]) -> None:
        await self._in_thread(partial(self._file.drop, jobs, failures, queued))

    async def dropped(self, cluster: int) -> tuple[int, int]:
        return await self._in_thread(partial(self._file.dropped, cluster))

    async def _in_thread(self, work: Callable[[], Result]) -> Result:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except sqlite3.Error as error:
            raise KunturError(f"the history file failed: {error}") from None


def selection_filter(selection: Selection) -> Callable[[PastJob], bool]:
    """Return a test of whether the selection names a job."""
    jobs = {JobId(*job) for job in selection.jobs}
    clusters, owners = set(selection.clusters), set(selection.owners)
    if not (jobs or clusters or owners):
        return lambda _: True
    return lambda job: job.id in jobs or job.id.cluster in clusters or job.owner in owners


def _past(job: Job) -> PastJob:
    return PastJob(job.id, job.cluster.owner, job.ad)
