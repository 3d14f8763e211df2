"""`request_memory = auto`: what one job has needed becomes what its cluster asks for."""

import asyncio
import math
from functools import partial
from weakref import WeakKeyDictionary

from ....shared.job import sweeps
from ....shared.job.requests import outgrown_resource
from ....shared.job.status import JobStatus
from ....shared.protocol.reports import Ended
from ..clerk import Clerk
from ..job import Job, QueuedCluster
from ..pacing import in_turns
from .chores import Chores
from .estimate import Estimate
from .survey import Survey

_RESURVEY_SECONDS = 10


class AutoMemory:
    def __init__(self, clerk: Clerk, chores: Chores, survey: Survey) -> None:
        self._clerk = clerk
        self._chores = chores
        self._survey = survey
        self._estimates: WeakKeyDictionary[QueuedCluster, Estimate] = WeakKeyDictionary()

    def welcome(self, cluster: QueuedCluster) -> None:
        if sweeps.is_auto_memory(cluster.ad):
            self._watch(cluster, cluster.ad.integer("RequestMemory"))

    def ended(self, job: Job, report: Ended, request: int) -> None:
        """`job` has changed already; `request` is what it ran with."""
        cluster, proc = job.cluster, job.id.proc
        # The cluster's ad is its first job's, which need not be `auto`.
        estimate = self._estimates.get(cluster) or self._watch(cluster, request)
        before = estimate.request
        if report.hold and outgrown_resource(report.hold.code, report.hold.subcode) == "Memory":
            if job.status == JobStatus.IDLE:
                estimate.outgrew(proc, job.ad.integer("RequestMemory"))
            else:
                estimate.forget(proc)
        elif report.outcome == "exited" and report.usage and sweeps.has_succeeded(job.ad):
            # A peak of 0 is that of a brief job, too small to tell from its agent.
            estimate.succeeded(proc, math.ceil(report.usage.peak_memory_kib / 1024))
        if estimate.request != before:
            self._revise(cluster, sweeps.LEARNED_MEMORY, estimate.request)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_RESURVEY_SECONDS)
            async for cluster in in_turns(list(self._estimates)):
                await self._measure(cluster)

    def _watch(self, cluster: QueuedCluster, start: int) -> Estimate:
        learned = cluster.ad.integer(sweeps.LEARNED_MEMORY)
        estimate = self._estimates[cluster] = Estimate(learned or start, is_learned=bool(learned))
        self._chores.soon(("measure", cluster), partial(self._measure, cluster))
        return estimate

    async def _measure(self, cluster: QueuedCluster) -> None:
        """While no machine suits the cluster at all, what was last known stands."""
        with self._clerk.cluster_boundary(cluster):
            if cluster.jobs and (largest := await self._survey.largest_memory(cluster.ad)):
                self._revise(cluster, sweeps.LARGEST_MEMORY, largest)

    def _revise(self, cluster: QueuedCluster, name: str, size: int) -> None:
        if self._clerk.revise_cluster(cluster, {name: size}):
            self._chores.regroup_soon(cluster)
