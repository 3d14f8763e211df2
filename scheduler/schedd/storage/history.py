"""The history: jobs that have just left the queue, then the file that they move to."""

import asyncio
import json
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import TypeVar

import structlog

from ....shared.client.requests import Selection
from ....shared.errors import KunturError
from ....shared.job.ids import JobId
from ..job import Job
from ..pacing import in_turns
from .history_file import HistoryFile, PastJob
from .journal import Journal
from .sieve import Sieve

Result = TypeVar("Result")

_GATHER_SECONDS = 0.5
_RETRY_SECONDS = 5
_JOBS_PER_WRITE = 2000
_FIRST_PAGE = 16
_LARGEST_PAGE = 512
_LAST_POSITION = 2**63 - 1

log = structlog.get_logger()


class History:
    """A job is here from the moment it leaves the queue, so it is never missing from both."""

    def __init__(self, file: HistoryFile, journal: Journal) -> None:
        self._file = file
        self._journal = journal
        self._thread = ThreadPoolExecutor(1, "history")
        self._recent: dict[JobId, Job] = {}
        self._has_work = asyncio.Event()

    def add(self, job: Job) -> None:
        self._recent[job.id] = job
        self._has_work.set()

    async def run(self, on_filed: Callable[[list[Job]], None]) -> None:
        """Move jobs to the file; `on_filed` may then drop them from Redis."""
        while True:
            await self._has_work.wait()
            if len(self._recent) < _JOBS_PER_WRITE:
                await asyncio.sleep(_GATHER_SECONDS)
            jobs = list(islice(self._recent.values(), _JOBS_PER_WRITE))
            # Until their end is stored, a restart would bring these jobs back to the queue.
            await self._journal.stored()
            try:
                await self._in_thread(partial(self._file.add, [_past(job) for job in jobs]))
            except KunturError as error:
                log.error("history_not_written", error=str(error), waiting=len(self._recent))
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            for job in jobs:
                del self._recent[job.id]
            on_filed(jobs)
            if not self._recent:
                self._has_work.clear()

    async def named(
        self,
        selection: Selection,
        *,
        forwards: bool,
        after: JobId | None = None,
        sieve: Sieve | None = None,
    ) -> AsyncIterator[PastJob]:
        """The jobs that the selection names, whatever its constraint says; newest first.

        With `after`, they begin beyond that job. A `sieve` drops most of those that fail it.
        """
        recent = {job.id: _past(job) for job in self._recent.values()}
        unfiled, position = list(recent.values()), None
        if after in recent:
            index = list(recent).index(after)
            unfiled = unfiled[index + 1 :] if forwards else unfiled[:index]
            position = _LAST_POSITION if forwards else None
        elif after:
            position = await self._in_thread(partial(self._file.position, after))
            unfiled = unfiled if forwards else []
        unfiled = list(filter(naming(selection), unfiled))
        if not forwards:
            for job in reversed(unfiled):
                yield job
        size = _FIRST_PAGE
        while page := await self._in_thread(
            partial(self._file.page, selection, position, size, forwards=forwards, sieve=sieve)
        ):
            for _, job in page:
                if job.id not in recent:
                    yield job
            if len(page) < size and not sieve:
                break
            position, size = page[-1][0], min(size * 4, _LARGEST_PAGE)
        if forwards:
            for job in unfiled:
                yield job

    async def texts(
        self, selection: Selection, names: Sequence[str]
    ) -> AsyncIterator[tuple[JobId, str]]:
        """Far quicker than `named`. Jobs of a cluster that have equal texts agree in `names`."""
        recent, is_named = dict(self._recent), naming(selection)
        pieces = self._file.texts(selection, names)
        while piece := await self._in_thread(lambda: next(pieces, None)):
            async for pair in in_turns(piece):
                if pair[0] not in recent:
                    yield pair
        async for job in in_turns(map(_past, recent.values())):
            if is_named(job):
                yield job.id, json.dumps(list(map(job.ad.text, names)))

    async def later_clusters(self, cluster: int, owner: str, name: str) -> list[int]:
        """Of the file alone: a cluster stays in the queue until all its jobs are there."""
        return await self._in_thread(partial(self._file.later_clusters, cluster, owner, name))

    async def latest_clusters(self, owner: str, limit: int) -> list[int]:
        """Of the file alone, like `later_clusters`."""
        return await self._in_thread(partial(self._file.latest_clusters, owner, limit))

    async def _in_thread(self, work: Callable[[], Result]) -> Result:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except sqlite3.Error as error:
            raise KunturError(f"the history file failed: {error}") from None


def naming(selection: Selection) -> Callable[[PastJob], bool]:
    """Tells whether the selection names a job."""
    jobs = {JobId(*job) for job in selection.jobs}
    clusters, owners = set(selection.clusters), set(selection.owners)
    if not (jobs or clusters or owners):
        return lambda _: True
    return lambda job: job.id in jobs or job.id.cluster in clusters or job.owner in owners


def _past(job: Job) -> PastJob:
    return PastJob(job.id, job.cluster.owner, job.ad)
