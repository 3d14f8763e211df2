"""How long a retry keeps off the machines that it has failed on."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable

from ....shared.job import sweeps
from ..clerk import Clerk
from ..demand import Group
from ..job import Job
from ..lifecycle.happenings import Relent
from ..lifecycle.retries import failed_runs
from ..pacing import in_turns
from .bad_machines import BadMachines
from .survey import Survey

# Each set of machines makes a group of its own, which the negotiator must match apart.
_MOST_GROUPS_PER_USER = 32
_BUSY_SECONDS = 0.25
# A job that is evicted comes back unannounced.
_QUIET_SECONDS = 3
_SECONDS_PER_GROUP = 0.0001  # of rest, so that looking through many takes a small share of the time


class Patience:
    def __init__(
        self, clerk: Clerk, machines: BadMachines, survey: Survey, seconds: Callable[[], int]
    ) -> None:
        self._clerk = clerk
        self._machines = machines
        self._survey = survey
        self._seconds = seconds
        self._has_news = asyncio.Event()

    def wake(self) -> None:
        self._has_news.set()

    async def run(self) -> None:
        every = self._clerk.queue.demand.groups
        while True:
            self._has_news.clear()
            groups = [group for group in every.values() if sweeps.avoided_machines(group.ad)]
            counts = Counter[str]()
            for group in groups:
                counts[owner := group.ad.string("Owner")] += 1
                try:
                    await self._review(group, is_one_too_many=counts[owner] > _MOST_GROUPS_PER_USER)
                except Exception as error:
                    for job in group.jobs.values():
                        self._clerk.fault(job, error)
            await asyncio.sleep(len(every) * _SECONDS_PER_GROUP)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_BUSY_SECONDS if groups else _QUIET_SECONDS):
                    await self._has_news.wait()

    async def _review(self, group: Group, *, is_one_too_many: bool) -> None:
        if is_one_too_many:
            await self._relent(group, Relent(), lambda _: True)
        elif not await self._survey.could_run(group):
            order = Relent(but_for_last=len(sweeps.avoided_machines(group.ad)) > 1)
            await self._relent(group, order, lambda _: True)
            self.wake()
        else:
            await self._relent(group, Relent(), self._has_waited_enough)

    async def _relent(self, group: Group, order: Relent, is_due: Callable[[Job], bool]) -> None:
        """Its jobs are in the order in which they began to wait."""
        if not group.jobs or not is_due(next(iter(group.jobs.values()))):
            return
        async for job in in_turns(list(group.jobs.values())):
            if job.id in group.jobs:
                if not is_due(job):
                    return
                self._clerk.apply(job, order)

    def _has_waited_enough(self, job: Job) -> bool:
        if not (runs := failed_runs(job.ad)):
            return True
        last = runs[-1]
        # Its time is in whole seconds.
        if time.time() < last.time + 1 + self._seconds():
            return False
        if any(run.machine != last.machine for run in runs):
            return True
        is_barred = self._machines.is_set_aside(last.machine, job.cluster.owner)
        return not (is_barred or self._machines.is_suspect(last.machine, job.cluster))
