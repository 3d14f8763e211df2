"""Ends attempts that machines report on, and tells this package of results and new clusters."""

import asyncio
import time
from collections.abc import Callable

from redis.asyncio import Redis

from ....shared.brokers.keys import QueueKeys
from ....shared.eventlog.events import EventType
from ....shared.job import sweeps
from ....shared.job.status import JobStatus
from ....shared.protocol.reports import Ended
from ..jobs import SUBMIT_HOST, Job, QueuedCluster
from ..lifecycle.events import AttemptFinished, JobChange, MachineVerdict
from ..lifecycle.policy import asks_to_run_again
from ..lifecycle.retries import FailedRun, failed_runs, releases_itself
from ..like_jobs import jobs_where
from ..options import ScheddOptions
from ..queue.job_queue import JobQueue
from .auto_memory import AutoMemory
from .background_updates import BackgroundUpdates, Spawn
from .canaries import Canaries
from .dependencies import Dependencies
from .quarantine import MachineQuarantines, Recall
from .retry_avoidance import NodeRetries, RetryAvoidance
from .slot_survey import SlotSurvey


class SweepManager:
    """Ends each attempt for the report handler, and learns from how it went."""

    def __init__(
        self,
        queue: JobQueue,
        recall: Recall,
        keys: QueueKeys,
        options: Callable[[], ScheddOptions],
        survey: SlotSurvey,
        spawn: Spawn,
    ) -> None:
        updates = BackgroundUpdates(queue.index.autoclusters, spawn)
        self.machines = MachineQuarantines(
            queue.index, queue.journal, updates, recall, keys.machines, lambda: options().set_aside
        )
        self._queue = queue
        self._options = options
        self._memory = AutoMemory(queue, updates, survey)
        self._canaries = Canaries(queue, updates)
        self._dependencies = Dependencies(queue, updates)
        self._nodes = NodeRetries(queue)
        self._avoidance = RetryAvoidance(queue, self.machines, survey, lambda: options().retry_wait)
        queue.on_publish.append(self._cluster_added)
        queue.on_change.append(self._changed)

    async def restore(self, redis: Redis) -> None:
        await self.machines.load(redis)
        for cluster in self._queue.index.clusters.values():
            with self._queue.faults.around_cluster(cluster):
                self._cluster_added(cluster)

    async def run(self) -> None:
        await asyncio.gather(self.machines.run(), self._memory.run(), self._avoidance.run())

    def finish(self, job: Job, report: Ended) -> None:
        """End the job's attempt, and learn from how it went."""
        ad, attempt = job.ad, job.attempt
        event = AttemptFinished(report, self._options().max_failures)
        if attempt is None or attempt.machine == SUBMIT_HOST or job.cluster.is_gang:
            self._queue.apply(job, event)
            return
        machine, was_not_stopped = attempt.machine, attempt.desired_state in ("run", "suspend")
        request = ad.integer("RequestMemory") if sweeps.is_auto_memory(ad) else 0
        earlier = failed_runs(ad) if ad.find("failedruns") else []
        if earlier or report.outcome == "broken" or ad.find("onexitremove") or releases_itself(ad):
            event.verdict = self._verdict(job, machine, earlier)
        now = int(time.time())  # a case must open no later than the job says that it failed
        self._queue.apply(job, event)
        if request and was_not_stopped:
            self._memory.ended(job, report, request)
        if report.outcome == "exited" and _restarts_itself(job):
            return
        if was_not_stopped and (
            event.verdict or job.cluster.dag or not self.machines.has_no_records
        ):
            self._record_evidence(job, machine, report, earlier, now)
        if was_not_stopped:
            self._compare_with_siblings(job, machine, report)

    def _cluster_added(self, cluster: QueuedCluster) -> None:
        self._memory.cluster_added(cluster)
        self._canaries.cluster_added(cluster)
        self._dependencies.cluster_added(cluster)
        if self._nodes.cluster_added(cluster, prefers_elsewhere=self._options().retry_wait > 0):
            self._avoidance.wake()

    def _changed(self, jobs: list[Job], change: JobChange) -> None:
        is_released = bool(change.events) and change.events[0][0] is EventType.JOB_RELEASED
        if is_released and jobs_where(jobs, sweeps.avoided_machines):
            self._avoidance.wake()

    def _verdict(self, job: Job, machine: str, earlier: list[FailedRun]) -> MachineVerdict:
        visited = {machine, *(run.machine for run in earlier)}
        return MachineVerdict(
            machine,
            prefers_elsewhere=self._options().retry_wait > 0,
            is_suspect=bool(earlier) and self.machines.is_suspect(machine, job.cluster),
            excused_periods=self.machines.excused_periods(visited, job.cluster.owner),
        )

    def _compare_with_siblings(self, job: Job, machine: str, report: Ended) -> None:
        if report.outcome == "exited" and sweeps.has_succeeded(job.ad):
            self.machines.sibling_succeeded(job, machine)
        elif report.outcome in ("exited", "failed") and not job.ad.find("failedruns"):
            may_be_at_fault = report.hold is None or report.hold.may_be_machines_fault
            if job.status != JobStatus.IDLE and may_be_at_fault:
                self.machines.failed_at_once(job, machine)

    def _record_evidence(
        self, job: Job, machine: str, report: Ended, earlier: list[FailedRun], now: int
    ) -> None:
        has_exited = report.outcome == "exited"
        if has_exited and sweeps.has_succeeded(job.ad):
            seconds = report.usage.seconds if report.usage else 0
            self.machines.succeeded(job, machine, earlier, seconds)
            return
        may_be_retried = failed_runs(job.ad) != earlier
        if has_exited and job.status == JobStatus.COMPLETED:
            runs = [*earlier, FailedRun(machine, now, is_charged=False)]
            may_be_retried |= self._nodes.failed(job.cluster, runs)
        if may_be_retried or (has_exited and earlier):
            self.machines.failed(job, machine, earlier, now)
            self._avoidance.wake()


def _restarts_itself(job: Job) -> bool:
    is_kept = job.status in (JobStatus.IDLE, JobStatus.HELD)
    return is_kept and not sweeps.has_succeeded(job.ad) and asks_to_run_again(job.ad)
