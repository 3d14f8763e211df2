"""The parts of this package together, and what they learn from each attempt's end."""

import asyncio
import time
from collections.abc import Callable

from redis.asyncio import Redis

from ....shared.brokers.keys import QueueKeys
from ....shared.eventlog.events import EventType
from ....shared.job import sweeps
from ....shared.job.status import JobStatus
from ....shared.protocol.reports import Ended
from ..backlog import Backlog
from ..clerk import Clerk
from ..job import SUBMIT_HOST, Job, QueuedCluster
from ..lifecycle.change import Change
from ..lifecycle.happenings import Finished, Standing
from ..lifecycle.policy import asks_to_run_again
from ..lifecycle.retries import FailedRun, failed_runs, releases_itself
from ..options import Options
from .auto_memory import AutoMemory
from .bad_machines import BadMachines
from .canaries import Canaries
from .chores import Chores, Spawn
from .node_retries import NodeRetries
from .patience import Patience
from .survey import Survey


class Healer:
    def __init__(
        self,
        clerk: Clerk,
        backlog: Backlog,
        keys: QueueKeys,
        options: Callable[[], Options],
        survey: Survey,
        spawn: Spawn,
    ) -> None:
        chores = Chores(clerk, spawn)
        self.machines = BadMachines(
            clerk, chores, backlog, keys.machines, lambda: options().set_aside
        )
        self._clerk = clerk
        self._options = options
        self._memory = AutoMemory(clerk, chores, survey)
        self._canaries = Canaries(clerk, chores)
        self._nodes = NodeRetries(clerk)
        self._patience = Patience(clerk, self.machines, survey, lambda: options().retry_wait)
        clerk.on_publish.append(self._welcome)
        clerk.on_change.append(self._changed)

    async def restore(self, redis: Redis) -> None:
        await self.machines.load(redis)
        for cluster in self._clerk.queue.clusters.values():
            with self._clerk.cluster_boundary(cluster):
                self._welcome(cluster)

    async def run(self) -> None:
        await asyncio.gather(self.machines.run(), self._memory.run(), self._patience.run())

    def finish(self, job: Job, report: Ended) -> None:
        """End the job's attempt, and learn from how it went."""
        ad, attempt = job.ad, job.attempt
        news = Finished(report, self._options().max_failures)
        if attempt is None or attempt.machine == SUBMIT_HOST or job.cluster.is_gang:
            self._clerk.apply(job, news)
            return
        machine, was_left_alone = attempt.machine, attempt.wish in ("run", "suspend")
        request = ad.integer("RequestMemory") if sweeps.is_auto_memory(ad) else 0
        earlier = failed_runs(ad) if ad.find("failedruns") else []
        if earlier or report.outcome == "broken" or ad.find("onexitremove") or releases_itself(ad):
            news.standing = self._standing(job, machine, earlier)
        now = int(time.time())  # a case must open no later than the job says that it failed
        self._clerk.apply(job, news)
        if request and was_left_alone:
            self._memory.ended(job, report, request)
        if report.outcome == "exited" and _restarts_itself(job):
            return
        if was_left_alone and (news.standing or job.cluster.dag or not self.machines.is_blank):
            self._weigh(job, machine, report, earlier, now)
        if was_left_alone:
            self._compare_with_siblings(job, machine, report)

    def _welcome(self, cluster: QueuedCluster) -> None:
        self._memory.welcome(cluster)
        self._canaries.welcome(cluster)
        if self._nodes.welcome(cluster, prefers_elsewhere=self._options().retry_wait > 0):
            self._patience.wake()

    def _changed(self, job: Job, change: Change) -> None:
        is_released = bool(change.events) and change.events[0][0] is EventType.JOB_RELEASED
        if is_released and sweeps.avoided_machines(job.ad):
            self._patience.wake()

    def _standing(self, job: Job, machine: str, earlier: list[FailedRun]) -> Standing:
        visited = {machine, *(run.machine for run in earlier)}
        return Standing(
            machine,
            prefers_elsewhere=self._options().retry_wait > 0,
            is_suspect=bool(earlier) and self.machines.is_suspect(machine, job.cluster),
            pardons=self.machines.pardons(visited, job.cluster.owner),
        )

    def _compare_with_siblings(self, job: Job, machine: str, report: Ended) -> None:
        if report.outcome == "exited" and sweeps.has_succeeded(job.ad):
            self.machines.sibling_succeeded(job, machine)
        elif report.outcome in ("exited", "failed") and not job.ad.find("failedruns"):
            may_be_at_fault = report.hold is None or report.hold.may_be_machines_fault
            if job.status != JobStatus.IDLE and may_be_at_fault:
                self.machines.failed_at_once(job, machine)

    def _weigh(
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
            self._patience.wake()


def _restarts_itself(job: Job) -> bool:
    is_kept = job.status in (JobStatus.IDLE, JobStatus.HELD)
    return is_kept and not sweeps.has_succeeded(job.ad) and asks_to_run_again(job.ad)
