"""Carrying out clusters' trials: appointing canaries, and holding or freeing the rest."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from weakref import WeakSet

import structlog

from ....shared.eventlog.events import EventType
from ....shared.job import sweeps
from ....shared.job.hold_codes import HoldCode
from ....shared.job.status import JobStatus
from ....shared.job.sweeps import CanaryState
from ..clerk import Clerk
from ..demand import DemandIndex
from ..job import Job, QueuedCluster
from ..lifecycle.change import Change
from ..lifecycle.happenings import Hold, Release
from ..pacing import in_turns
from .chores import Chores
from .trial import Trial, exit_failure, hold_failure

_JOBS_PER_COMMIT = 2000

log = structlog.get_logger()


class Canaries:
    """A canary's fate is stored with the change that tells it. All else follows, and is redone."""

    def __init__(self, clerk: Clerk, chores: Chores) -> None:
        self._clerk = clerk
        self._demand = clerk.queue.demand
        self._chores = chores
        self._released: WeakSet[QueuedCluster] = WeakSet()
        clerk.on_change.append(self._changed)

    def welcome(self, cluster: QueuedCluster) -> None:
        if cluster.ad.integer(sweeps.CANARY_JOBS) > 0 and not cluster.is_gang:
            self._clerk.revise_cluster(cluster, Trial.of(cluster.ad).attributes())
            self._review_soon(cluster)

    def _changed(self, job: Job, change: Change) -> None:
        cluster = job.cluster
        if not sweeps.is_on_trial(cluster.ad):
            return
        trial = before = Trial.of(cluster.ad)
        for event, details in change.events:
            if job.id.proc in trial.procs:
                trial = _after(trial, job, event, "TerminatedAndRequeued" in details)
            elif event is EventType.JOB_RELEASED and sweeps.was_held_for_canaries(job.ad):
                self._released.add(cluster)
        if job.status == JobStatus.REMOVED:
            trial = trial.losing(job.id.proc)
        if trial != before:
            self._store(cluster, trial)
        if trial.vacancies or trial.state is not CanaryState.RUNNING:
            self._review_soon(cluster)

    def _store(self, cluster: QueuedCluster, trial: Trial) -> None:
        if trial.state != cluster.ad.string(sweeps.CANARY_STATE):
            facts = {"state": trial.state.value, "failure": trial.failure}
            log.info("canary_verdict", cluster=cluster.id, owner=cluster.owner, **facts)
        self._clerk.revise_cluster(cluster, trial.attributes())

    def _review_soon(self, cluster: QueuedCluster) -> None:
        self._chores.soon(("canaries", cluster), partial(self._review, cluster))

    async def _review(self, cluster: QueuedCluster) -> None:
        with self._clerk.cluster_boundary(cluster):
            await self._follow_trial(cluster)

    async def _follow_trial(self, cluster: QueuedCluster) -> None:
        trial = Trial.of(cluster.ad)
        if trial.state is CanaryState.RUNNING:
            self._appoint(cluster, trial)
        elif trial.state is not CanaryState.FAILED:
            await self._chores.regroup([cluster])
            await self._apply(_held(cluster), Release("A canary job has succeeded"))
        elif cluster in self._released and not any(_held(cluster)):
            self._store(cluster, trial.overruling())
            self._review_soon(cluster)
        else:
            order = Hold(HoldCode.CANARIES_FAILED, trial.hold_reason(cluster.id))
            await self._apply(_awaiting(cluster, self._demand), order)

    def _appoint(self, cluster: QueuedCluster, trial: Trial) -> None:
        if chosen := list(islice(_awaiting(cluster, self._demand), trial.vacancies)):
            for job in chosen:
                trial = trial.appointing(job.id.proc)
            self._store(cluster, trial)
            self._demand.reconsider(chosen)

    async def _apply(self, jobs: Iterator[Job], order: Hold | Release) -> None:
        async for count, job in in_turns(enumerate(jobs, 1)):
            self._clerk.apply(job, order)
            if count % _JOBS_PER_COMMIT == 0:
                await self._clerk.journal.stored()


def _after(trial: Trial, job: Job, event: EventType, is_requeued: bool) -> Trial:
    proc, has_ended = job.id.proc, event is EventType.JOB_TERMINATED
    if (has_ended or is_requeued) and sweeps.has_succeeded(job.ad):
        return trial.succeeding(proc)
    if has_ended:
        return trial.failing(proc, exit_failure(job.ad))
    if event is EventType.JOB_HELD:
        failure = hold_failure(job.ad)
        return trial.failing(proc, failure) if failure else trial.losing(proc)
    return trial.retrying(proc) if event is EventType.JOB_RELEASED else trial


def _awaiting(cluster: QueuedCluster, demand: DemandIndex) -> Iterator[Job]:
    """Each job is looked at when its turn comes, as the queue may change meanwhile."""
    jobs = list(cluster.jobs.values()) if cluster.counts[JobStatus.IDLE] else []
    strays = (job for job in jobs if job.is_waiting and job not in demand)
    return (job for job in strays if sweeps.awaits_canaries(job.ad))


def _held(cluster: QueuedCluster) -> Iterator[Job]:
    jobs = list(cluster.jobs.values()) if cluster.counts[JobStatus.HELD] else []
    held = (job for job in jobs if job.status == JobStatus.HELD)
    return (job for job in held if job.ad.integer("HoldReasonCode") == HoldCode.CANARIES_FAILED)
