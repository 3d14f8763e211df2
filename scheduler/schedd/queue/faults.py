"""The schedd's fault boundary: a job that sets off a bug is held, and the schedd goes on.

Code that works on one job catches `Exception` and calls `hold_job`. Code that works on a whole
cluster runs inside `around_cluster`. A job whose expressions cost too much to evaluate is held
here too, since it would slow the schedd for everyone.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from ....shared.daemon.faults import report_fault
from ....shared.job.status import HoldCode
from ....shared.job.validation import MAX_ROUTINE_STEPS, costly_attribute, too_costly_reason
from ..jobs import Job, JobPlace, QueuedCluster
from ..lifecycle.actions import fault_in_place_of
from ..lifecycle.events import HoldJob, JobChange, JobEvent, JobFaulted, Refusal
from ..lifecycle.table import decide
from ..pacing import run_in_turns
from ..storage.journal import QueueJournal
from .index import JobIndex


def decide_or_hold(job: Job, event: JobEvent, now: float) -> JobChange | Refusal:
    """Return the life cycle's decision, or a hold if its rule raises."""
    try:
        return decide(job, event, now)
    except Exception as error:
        reason = report_fault(error, job=str(job.id), job_event=type(event).__name__)
    if job.place is JobPlace.UNMATERIALIZED:
        return "wrong_state"
    return decide(job, fault_in_place_of(event, job, reason), now)


def costly_hold(attribute: str) -> HoldJob:
    return HoldJob(HoldCode.TOO_COSTLY, too_costly_reason(attribute))


@dataclass(eq=False)
class FaultBoundary:
    """Holds jobs after a fault. It waits for a later turn, as its caller may be changing a job."""

    index: JobIndex
    journal: QueueJournal
    apply: Callable[[Job, JobEvent], object]

    def hold_job(self, job: Job, error: Exception, ended: int | None = None) -> None:
        """Log `error` and hold the job. `ended` is the number of its attempt, if that is over."""
        self.hold_reported(job, JobFaulted(report_fault(error, job=str(job.id)), ended))

    def hold_jobs(self, jobs: list[Job], error: Exception) -> None:
        """`hold_job` for jobs that shared the work, with one line in the log."""
        fault = JobFaulted(report_fault(error, job=str(jobs[0].id)))
        for job in jobs:
            self.hold_reported(job, fault)

    def hold_reported(self, job: Job, fault: JobFaulted) -> None:
        """Hold a job for a fault that has been logged already, as by the shadow."""
        # For a node of a gang, this finds the job that it belongs to.
        if queued := self.index.find(job.id):
            asyncio.get_running_loop().call_soon(self.apply, queued, fault)

    @contextlib.contextmanager
    def around_cluster(self, cluster: QueuedCluster) -> Iterator[None]:
        """On an error, hold those of the cluster's jobs that have not started."""
        try:
            yield
        except Exception as error:
            fault = JobFaulted(report_fault(error, cluster=cluster.id))
            asyncio.get_running_loop().call_soon(
                lambda: self.hold_waiting(list(cluster.jobs.values()), fault)
            )

    def hold_if_costly(self, job: Job) -> None:
        """After a costly change, hold the cluster's waiting jobs that share the expression."""
        if name := costly_attribute(job.ad, max_steps=MAX_ROUTINE_STEPS):
            jobs, text = list(job.cluster.jobs.values()), job.ad.text(name)
            hold = partial(self.hold_waiting, jobs, costly_hold(name))
            self.journal.when_stored(partial(hold, lambda other: other.ad.text(name) == text))

    def hold_waiting(
        self, jobs: list[Job], hold: JobEvent, only: Callable[[Job], bool] = lambda _: True
    ) -> None:
        """Hold those of the jobs that still wait when their turn comes, beginning at once."""

        def steps() -> Iterator[None]:
            for job in jobs:
                if job.is_waiting and only(job):
                    self.apply(job, hold)
                yield

        run_in_turns(steps(), self.journal.when_stored)
