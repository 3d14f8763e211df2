"""Finds, holds and releases the jobs that wait for other jobs: canaries, or earlier clusters.

Such a job is idle, but `autoclusters.startable` keeps it out of every autocluster.
"""

from collections.abc import Callable, Iterator

from ....shared.classad import ClassAd
from ....shared.job.status import HoldCode, JobStatus
from ..jobs import Job, QueuedCluster, in_pieces
from ..lifecycle.events import JobEvent
from ..pacing import Turn
from ..queue.job_queue import JobQueue

_JOBS_PER_STEP = 100


def kept_waiting(
    queue: JobQueue, cluster: QueuedCluster, test: Callable[[ClassAd], object]
) -> Iterator[Job]:
    """Yield the waiting jobs that are in no autocluster, testing each late, as they may change."""
    jobs = list(cluster.jobs.values()) if cluster.counts[JobStatus.IDLE] else []
    waiting = (job for job in jobs if job.is_waiting and job not in queue.index.autoclusters)
    return (job for job in waiting if test(job.ad))


def held_for(cluster: QueuedCluster, code: HoldCode) -> Iterator[Job]:
    jobs = list(cluster.jobs.values()) if cluster.counts[JobStatus.HELD] else []
    held = (job for job in jobs if job.status == JobStatus.HELD)
    return (job for job in held if job.ad.integer("HoldReasonCode") == code)


async def apply_to_all(queue: JobQueue, jobs: Iterator[Job], event: JobEvent) -> None:
    """Apply an event to one cluster's jobs. No pause comes between a job's test and its change."""
    turn = Turn()
    for piece in in_pieces(jobs, _JOBS_PER_STEP):
        for _ in queue.apply_to_all(piece, event):
            pass
        if turn.is_over:
            await queue.journal.stored()
            turn = Turn()
