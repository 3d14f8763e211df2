"""`request_memory = auto`: what one job has needed becomes what its cluster asks for."""

import asyncio
import math
from functools import partial
from weakref import WeakKeyDictionary

from ....shared.job import sweeps
from ....shared.job.requests import outgrown_resource
from ....shared.job.status import JobStatus
from ....shared.protocol.reports import Ended
from ..jobs import Job, QueuedCluster
from ..pacing import in_turns
from ..queue.job_queue import JobQueue
from .background_updates import BackgroundUpdates
from .slot_survey import SlotSurvey

_REMEMBERED = 100
_OUTLIERS = 0.05  # these are cheaper to run twice than to size every job for
_HEADROOM = 1.25
_ENOUGH_SUCCESSES = 3
_MIN_STEP_MIB = 128  # as machines hand it out
# Each change regroups the waiting jobs, so a small saving is not worth one.
_WORTHWHILE = 0.8
_BEFORE_RESTART = -1
_RESURVEY_SECONDS = 10


class MemoryEstimate:
    """What a cluster's waiting jobs should ask for, from what their siblings have needed."""

    def __init__(self, request: int, *, is_learned: bool = False) -> None:
        """Sizes are in MiB. A request that an earlier schedd learned counts as one job's need."""
        self.request = request
        self._needs = {_BEFORE_RESTART: request} if is_learned else {}  # by ProcId, oldest first
        self._successes = 0

    def succeeded(self, proc: int, peak: int) -> None:
        self._successes += 1
        need = self._note(proc, math.ceil(peak * _HEADROOM))
        # The first jobs to finish tend to be the smallest.
        cautious = need if self._successes >= _ENOUGH_SUCCESSES else 2 * need
        if need > self.request:
            self.request = need
        elif cautious <= self.request * _WORTHWHILE:
            self.request = cautious

    def outgrew(self, proc: int, next_request: int) -> None:
        """Count the job's next request as its need, until its peak is known."""
        self.request = max(self.request, self._note(proc, next_request))

    def forget(self, proc: int) -> None:
        """Ignore a job for which no request would do, since it says nothing of its siblings."""
        self._needs.pop(proc, None)

    def _note(self, proc: int, need: int) -> int:
        """Record a job's need, and return what would do for all but the outliers."""
        self.forget(proc)
        self._needs[proc] = need
        if len(self._needs) > _REMEMBERED:
            del self._needs[next(iter(self._needs))]
        needs = sorted(self._needs.values())
        return _rounded_up(needs[-1 - int(len(needs) * _OUTLIERS)])


def _rounded_up(size: int) -> int:
    """Round up to one of eight steps between two powers of two."""
    step = max(_MIN_STEP_MIB, 2 ** size.bit_length() // 16)
    return max(1, math.ceil(size / step)) * step


class AutoMemory:
    """Keeps an estimate for each `auto` cluster, and writes it into the cluster's ad."""

    def __init__(self, queue: JobQueue, updates: BackgroundUpdates, survey: SlotSurvey) -> None:
        self._queue = queue
        self._updates = updates
        self._survey = survey
        self._estimates: WeakKeyDictionary[QueuedCluster, MemoryEstimate] = WeakKeyDictionary()

    def cluster_added(self, cluster: QueuedCluster) -> None:
        if sweeps.is_auto_memory(cluster.ad):
            self._watch(cluster, cluster.ad.integer("RequestMemory"))

    def ended(self, job: Job, report: Ended, request: int) -> None:
        """Learn from a result that has been applied already. `request` is what the job ran with."""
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

    def _watch(self, cluster: QueuedCluster, start: int) -> MemoryEstimate:
        learned = cluster.ad.integer(sweeps.LEARNED_MEMORY)
        estimate = self._estimates[cluster] = MemoryEstimate(
            learned or start, is_learned=bool(learned)
        )
        self._updates.soon(("measure", cluster), partial(self._measure, cluster))
        return estimate

    async def _measure(self, cluster: QueuedCluster) -> None:
        """Record the largest slot that suits the cluster. While none does, the last value stays."""
        with self._queue.faults.around_cluster(cluster):
            if cluster.jobs and (largest := await self._survey.largest_memory(cluster.ad)):
                self._revise(cluster, sweeps.LARGEST_MEMORY, largest)

    def _revise(self, cluster: QueuedCluster, name: str, size: int) -> None:
        if self._queue.revise_cluster(cluster, {name: size}):
            self._updates.regroup_soon(cluster)
