"""Jobs of the local and scheduler universes, which run on the submit host without a match."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable
from functools import partial

from ...shared.agent.client import Agents
from ...shared.client.requests import PeekSource
from ...shared.config.settings import pool
from ...shared.daemon.runtime import Daemon
from ...shared.errors import KunturError
from ...shared.transfer.access import Use, files_of
from ...shared.transfer.peeking import read_peek
from .clerk import AttemptChange, Clerk
from .job import SUBMIT_HOST, Attempt, AttemptState, Job
from .lifecycle.happenings import Granted, Lost
from .local_run import LocalRun
from .options import Options
from .results import Results

_RECHECK_SECONDS = 5
_EVICTION_SECONDS = 5
_STREAM_NAMES = {"stdout": "Out", "stderr": "Err"}


class LocalJobs:
    def __init__(
        self,
        daemon: Daemon,
        clerk: Clerk,
        results: Results,
        agents: Agents,
        options: Callable[[], Options],
    ) -> None:
        self._daemon = daemon
        self._clerk = clerk
        self._results = results
        self._agents = agents
        self._options = options
        self._runs: dict[int, LocalRun] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._wake = asyncio.Event()
        clerk.queue.demand.on_local_growth.append(self._wake.set)

    async def adopt(self) -> None:
        """Take up the jobs that an earlier schedd left running."""
        expected = self._granted()
        for agent in self._agents.existing():
            for held in await agent.jobs():
                if job := expected.pop(int(held.key), None):
                    self._begin(job, adopted=True)
                else:
                    agent.forget(held.key)
        for job in expected.values():
            self._clerk.apply(job, Lost("the job was gone when the schedd restarted"))

    async def run(self) -> None:
        while True:
            self._wake.clear()
            self._grant_what_fits()
            timer = asyncio.get_running_loop().call_later(_RECHECK_SECONDS, self._wake.set)
            await self._wake.wait()
            timer.cancel()

    def attempt_changed(self, change: AttemptChange) -> None:
        job, before, after = change
        attempt = before or after
        if attempt is None or attempt.machine != SUBMIT_HOST or job.cluster.is_gang:
            return
        if before is None:
            if attempt.number in self._clerk.queue.attempts:
                self._begin(job, adopted=False)
        elif run := self._runs.get(attempt.number):
            if after is None:
                del self._runs[attempt.number]
                self._daemon.spawn(run.clean_up())
                self._wake.set()
            elif after.wish != before.wish:
                try:
                    run.obey(after.wish)
                except Exception as error:
                    self._clerk.fault(job, error)

    async def evict_all(self) -> None:
        for run in self._runs.values():
            run.obey("vacate")
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_EVICTION_SECONDS)

    async def peek(
        self,
        job: Job,
        source: PeekSource,
        name: str,
        offset: int | None,
        limit: int,
        confined: bool,
    ) -> tuple[int, bytes]:
        """If `confined`, a name must lie beneath the job's folder, as it must on a machine."""
        folder = job.ad.string("Iwd")
        if source in _STREAM_NAMES:
            confined = False
            name = job.ad.string(_STREAM_NAMES[source]) or os.devnull
        path = name if confined else os.path.join(folder, name)
        if path == os.devnull and not confined:
            return 0, b""
        read = partial(read_peek, source, offset, limit)
        try:
            files = files_of(self._agents.for_user(job.cluster.owner))
            return await files.use(Use(path, read, beneath=folder if confined else None))
        except OSError as error:
            raise KunturError(f"cannot read {name}: {error.strerror or error}") from None

    def _granted(self) -> dict[int, Job]:
        here = self._clerk.queue.on_machine.get(SUBMIT_HOST, {})
        return {number: job for number, job in here.items() if not job.cluster.is_gang}

    def _grant_what_fits(self) -> None:
        queue = self._clerk.queue
        running = Counter(map(_quota, self._granted().values()))
        groups = [group for group in queue.demand.groups.values() if group.is_local]
        for group in sorted(groups, key=lambda group: -group.priority):
            while (job := group.oldest()) and running[_quota(job)] < self._options().max_local:
                running[_quota(job)] += 1
                number = self._clerk.new_attempt_number()
                host = self._daemon.config[pool.FULL_HOSTNAME]
                attempt = Attempt(number, SUBMIT_HOST, "", host, AttemptState.OFFERED)
                self._clerk.apply(job, Granted(attempt))

    def _begin(self, job: Job, *, adopted: bool) -> None:
        assert job.attempt is not None
        run = self._runs[job.attempt.number] = LocalRun(
            self._agents.for_user(job.cluster.owner),
            job,
            self._daemon.config,
            partial(self._results.receive, SUBMIT_HOST),
        )
        task = self._daemon.spawn(run.perform(adopted=adopted))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _quota(job: Job) -> tuple[str, int]:
    """Scheduler jobs wait for others, so they must not use up the room of local ones."""
    return job.cluster.owner, job.ad.integer("JobUniverse")
