"""Canary jobs: a few of a cluster's jobs run first, and the rest are held if those fail alike."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple, Self
from weakref import WeakSet

import structlog

from ....shared.classad import ClassAd
from ....shared.eventlog.events import EventType
from ....shared.job import sweeps
from ....shared.job.status import HoldCode, JobStatus, hold_name
from ....shared.job.sweeps import CanaryState
from ..jobs import Job, QueuedCluster
from ..lifecycle.events import HoldJob, JobChange, ReleaseJob
from ..queue.job_queue import JobQueue
from ..queue.outcomes import exit_failure
from .background_updates import BackgroundUpdates
from .waiting_jobs import apply_to_all, held_for, kept_waiting

_BLAMELESS_HOLDS = (HoldCode.USER_REQUEST, HoldCode.SUBMITTED_ON_HOLD, HoldCode.PREREQUISITE_FAILED)

log = structlog.get_logger()


class CanaryTrial(NamedTuple):
    """Which jobs are a cluster's canaries, and how they fared. The cluster's ad stores it."""

    size: int
    state: CanaryState = CanaryState.RUNNING
    procs: tuple[int, ...] = ()
    failed: tuple[int, ...] = ()
    failure: str = ""

    @classmethod
    def of(cls, cluster: ClassAd) -> Self:
        def procs(name: str) -> tuple[int, ...]:
            return tuple(each for each in cluster.elements(name) if isinstance(each, int))

        return cls(
            min(cluster.integer(sweeps.CANARY_JOBS), sweeps.MAX_CANARIES),
            CanaryState(cluster.string(sweeps.CANARY_STATE, CanaryState.RUNNING)),
            procs(sweeps.CANARY_PROCS),
            procs(sweeps.CANARY_FAILED_PROCS),
            cluster.string(sweeps.CANARY_FAILURE),
        )

    def attributes(self) -> dict[str, object]:
        return {
            sweeps.CANARY_STATE: self.state.value,
            sweeps.CANARY_PROCS: list(self.procs),
            sweeps.CANARY_FAILED_PROCS: list(self.failed),
            sweeps.CANARY_FAILURE: self.failure,
        }

    @property
    def vacancies(self) -> int:
        return self.size - len(self.procs) if self.state is CanaryState.RUNNING else 0

    def with_canary(self, proc: int) -> Self:
        if self.vacancies <= 0 or proc in self.procs:
            return self
        return self._replace(procs=(*self.procs, proc))

    def after_success(self, proc: int) -> Self:
        return self._replace(state=CanaryState.PASSED) if proc in self.procs else self

    def after_failure(self, proc: int, failure: str) -> Self:
        if self.state is not CanaryState.RUNNING or proc not in self.procs or proc in self.failed:
            return self
        if self.failed and failure != self.failure:
            return self._replace(state=CanaryState.PASSED)
        failed = (*self.failed, proc)
        state = CanaryState.FAILED if len(failed) == self.size else self.state
        return self._replace(state=state, failed=failed, failure=failure)

    def after_release(self, proc: int) -> Self:
        """Forget the failure of a canary that was held for it, and has been released."""
        if self.state is not CanaryState.RUNNING:
            return self
        return self._replace(failed=_without(self.failed, proc))

    def without_canary(self, proc: int) -> Self:
        """Drop a canary that a person removed or held. If it had failed by then, that stands."""
        if self.state is not CanaryState.RUNNING or proc in self.failed:
            return self
        return self._replace(procs=_without(self.procs, proc))

    def overruled(self) -> Self:
        is_failed = self.state is CanaryState.FAILED
        return self._replace(state=CanaryState.OVERRULED) if is_failed else self

    def hold_reason(self, cluster: int) -> str:
        who = "The canary job" if self.size == 1 else f"All {self.size} canary jobs"
        return (
            f"{who} failed with {self.failure}. `kuntur why {cluster}.{self.failed[0]}` shows "
            f"more. Mend the cause and run `condor_release {cluster}`, or `condor_rm {cluster}`."
        )


def hold_failure(job: ClassAd) -> str | None:
    """Describe a hold by its codes, as its reason names each job's own files.

    Returns None if the job is not to blame, as when a person held it.
    """
    code, subcode = job.integer("HoldReasonCode"), job.integer("HoldReasonSubCode")
    if code in _BLAMELESS_HOLDS:
        return None
    return f"a hold for {hold_name(code)} (code {code}, subcode {subcode})"


def _without(procs: tuple[int, ...], proc: int) -> tuple[int, ...]:
    return tuple(each for each in procs if each != proc)


class Canaries:
    """Chooses canaries, and holds or releases the other jobs by their results.

    A canary's result is stored with the change that tells it. The rest follows from that in the
    background, and is redone after a restart.
    """

    def __init__(self, queue: JobQueue, updates: BackgroundUpdates) -> None:
        self._queue = queue
        self._autoclusters = queue.index.autoclusters
        self._updates = updates
        self._released: WeakSet[QueuedCluster] = WeakSet()
        queue.on_change.append(self._changed)

    def cluster_added(self, cluster: QueuedCluster) -> None:
        if cluster.ad.integer(sweeps.CANARY_JOBS) > 0 and not cluster.is_gang:
            self._queue.revise_cluster(cluster, CanaryTrial.of(cluster.ad).attributes())
            self._review_soon(cluster)

    def _changed(self, jobs: list[Job], change: JobChange) -> None:
        for job in jobs:
            if not sweeps.has_pending_canaries(job.cluster.ad):
                return
            self._follow_change(job, change)

    def _follow_change(self, job: Job, change: JobChange) -> None:
        cluster = job.cluster
        trial = before = CanaryTrial.of(cluster.ad)
        for event, details in change.events:
            if job.id.proc in trial.procs:
                trial = _after(trial, job, event, "TerminatedAndRequeued" in details)
            elif event is EventType.JOB_RELEASED and sweeps.was_held_for_canaries(job.ad):
                self._released.add(cluster)
        if job.status == JobStatus.REMOVED:
            trial = trial.without_canary(job.id.proc)
        if trial != before:
            self._store(cluster, trial)
        if trial.vacancies or trial.state is not CanaryState.RUNNING:
            self._review_soon(cluster)

    def _store(self, cluster: QueuedCluster, trial: CanaryTrial) -> None:
        if trial.state != cluster.ad.string(sweeps.CANARY_STATE):
            facts = {"state": trial.state.value, "failure": trial.failure}
            log.info("canary_verdict", cluster=cluster.id, owner=cluster.owner, **facts)
        self._queue.revise_cluster(cluster, trial.attributes())

    def _review_soon(self, cluster: QueuedCluster) -> None:
        self._updates.soon(("canaries", cluster), partial(self._review, cluster))

    async def _review(self, cluster: QueuedCluster) -> None:
        with self._queue.faults.around_cluster(cluster):
            await self._follow_trial(cluster)

    async def _follow_trial(self, cluster: QueuedCluster) -> None:
        trial, held = (
            CanaryTrial.of(cluster.ad),
            partial(held_for, cluster, HoldCode.CANARIES_FAILED),
        )
        if trial.state is CanaryState.RUNNING:
            self._choose_canaries(cluster, trial)
        elif trial.state is not CanaryState.FAILED:
            await self._updates.regroup([cluster])
            await apply_to_all(self._queue, held(), ReleaseJob("A canary job has succeeded"))
        elif cluster in self._released and not any(held()):
            self._store(cluster, trial.overruled())
            self._review_soon(cluster)
        else:
            order = HoldJob(HoldCode.CANARIES_FAILED, trial.hold_reason(cluster.id))
            await apply_to_all(self._queue, self._awaiting(cluster), order)

    def _awaiting(self, cluster: QueuedCluster) -> Iterator[Job]:
        return kept_waiting(self._queue, cluster, sweeps.awaits_canaries)

    def _choose_canaries(self, cluster: QueuedCluster, trial: CanaryTrial) -> None:
        if chosen := list(islice(self._awaiting(cluster), trial.vacancies)):
            for job in chosen:
                trial = trial.with_canary(job.id.proc)
            self._store(cluster, trial)
            self._autoclusters.reconsider(chosen)


def _after(trial: CanaryTrial, job: Job, event: EventType, is_requeued: bool) -> CanaryTrial:
    proc, has_ended = job.id.proc, event is EventType.JOB_TERMINATED
    if (has_ended or is_requeued) and sweeps.has_succeeded(job.ad):
        return trial.after_success(proc)
    if has_ended:
        return trial.after_failure(proc, exit_failure(job.ad))
    if event is EventType.JOB_HELD:
        failure = hold_failure(job.ad)
        return trial.after_failure(proc, failure) if failure else trial.without_canary(proc)
    return trial.after_release(proc) if event is EventType.JOB_RELEASED else trial
