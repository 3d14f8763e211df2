"""Keeps a retry off the machines that it has failed on, for as long as that is worth it."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from ....shared.job import sweeps
from ..jobs import Job, QueuedCluster
from ..lifecycle.events import StopAvoiding
from ..lifecycle.retries import FailedRun, failed_runs, failure_attributes
from ..pacing import in_turns, wait_for_event
from ..queue.autoclusters import Autocluster
from ..queue.job_queue import JobQueue
from .quarantine import MachineQuarantines
from .slot_survey import SlotSurvey

# Each set of machines makes an autocluster of its own, which costs the negotiator time.
_MAX_PER_USER = 32
_BUSY_SECONDS = 0.25
# A job that is evicted comes back unannounced.
_QUIET_SECONDS = 3
_SECONDS_PER_AUTOCLUSTER = 0.0001  # of rest, so that checking many takes little of the time


@dataclass(eq=False)
class RetryAvoidance:
    """Lifts a retry's AvoidMachines when it has waited enough, or nothing else could run it."""

    queue: JobQueue
    machines: MachineQuarantines
    survey: SlotSurvey
    seconds: Callable[[], int]

    def __post_init__(self) -> None:
        self._has_news = asyncio.Event()

    def wake(self) -> None:
        self._has_news.set()

    async def run(self) -> None:
        every = self.queue.index.autoclusters.by_name
        while True:
            self._has_news.clear()
            autoclusters = [each for each in every.values() if sweeps.avoided_machines(each.ad)]
            counts = Counter[str]()
            for autocluster in autoclusters:
                counts[owner := autocluster.ad.string("Owner")] += 1
                try:
                    await self._review(autocluster, is_one_too_many=counts[owner] > _MAX_PER_USER)
                except Exception as error:
                    for job in autocluster.jobs.values():
                        self.queue.faults.hold_job(job, error)
            await asyncio.sleep(len(every) * _SECONDS_PER_AUTOCLUSTER)
            await wait_for_event(self._has_news, _BUSY_SECONDS if autoclusters else _QUIET_SECONDS)

    async def _review(self, autocluster: Autocluster, *, is_one_too_many: bool) -> None:
        if is_one_too_many:
            await self._stop_avoiding(autocluster, StopAvoiding(), lambda _: True)
        elif not await self.survey.could_run(autocluster):
            order = StopAvoiding(except_last=len(sweeps.avoided_machines(autocluster.ad)) > 1)
            await self._stop_avoiding(autocluster, order, lambda _: True)
            self.wake()
        else:
            await self._stop_avoiding(autocluster, StopAvoiding(), self._has_waited_enough)

    async def _stop_avoiding(
        self, autocluster: Autocluster, order: StopAvoiding, is_due: Callable[[Job], bool]
    ) -> None:
        """Apply `order` to the jobs that are due. They are in the order in which they came."""
        if not autocluster.jobs or not is_due(next(iter(autocluster.jobs.values()))):
            return
        async for job in in_turns(list(autocluster.jobs.values())):
            if job.id in autocluster.jobs:
                if not is_due(job):
                    return
                self.queue.apply(job, order)

    def _has_waited_enough(self, job: Job) -> bool:
        if not (runs := failed_runs(job.ad)):
            return True
        last = runs[-1]
        # Its time is in whole seconds.
        if time.time() < last.time + 1 + self.seconds():
            return False
        if any(run.machine != last.machine for run in runs):
            return True
        is_barred = self.machines.is_set_aside(last.machine, job.cluster.owner)
        return not (is_barred or self.machines.is_suspect(last.machine, job.cluster))


class NodeRetries:
    """Passes a DAG node's failed runs on to the new job that its RETRY submits.

    Memory is enough: that job is submitted within moments, and stores what it inherits.
    """

    def __init__(self, queue: JobQueue) -> None:
        self._queue = queue
        self._by_dag: WeakKeyDictionary[QueuedCluster, dict[str, list[FailedRun]]]
        self._by_dag = WeakKeyDictionary()

    def failed(self, node: QueuedCluster, runs: list[FailedRun]) -> bool:
        """Remember the runs if the cluster is a node of one job, and say whether it is."""
        if dag := self._dag_of(node):
            # The new job has retries of its own, if any, and has spent none of them.
            free = [run._replace(is_charged=False) for run in runs]
            self._by_dag.setdefault(dag, {})[node.ad.string("DAGNodeName")] = free
        return dag is not None

    def cluster_added(self, node: QueuedCluster, *, prefers_elsewhere: bool) -> bool:
        """Give the cluster its node's failed runs if it is a retry, and say whether it is."""
        dag = self._dag_of(node)
        runs = self._by_dag.get(dag, {}).pop(node.ad.string("DAGNodeName"), None) if dag else None
        if runs:
            self._queue.revise_cluster(node, failure_attributes(runs, prefers_elsewhere))
        return bool(runs)

    def _dag_of(self, node: QueuedCluster) -> QueuedCluster | None:
        dag = self._queue.index.clusters.get(node.dag) if node.size == 1 else None
        return dag if dag and dag.owner == node.owner else None
