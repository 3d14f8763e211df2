"""A submission: staged in pieces, then committed by one write."""

import time
from collections import Counter

import structlog

from ....shared.classad import Attributes, ClassAd, literal
from ....shared.client.requests import Selection
from ....shared.job.checkpoints import is_standard
from ....shared.job.gangs import is_parallel
from ....shared.job.status import JobStatus
from ..job import Job, Place, QueuedCluster, alike
from ..pacing import in_turns
from ..rows import size_of, with_common_texts
from . import checks, standard_universe
from .checks import RequestError
from .session import Session

# Long enough for the master to replace a shadow that hangs: condor_wait, run next, would take a log
# without these jobs to mean that they have ended.
_LOG_PATIENCE_SECONDS = 120
_JOBS_PER_CHECK = 200
_NOT_QUEUED = "Nothing was queued."
_CHECKED_KEYS = frozenset({"jobstatus", "jobuniverse", "accountinggroup", "canaryjobs"})

_FRESH_JOB = {
    "MyType": '"Job"',
    "TargetType": '"Machine"',
    "JobStatus": str(JobStatus.IDLE.value),
    "JobPrio": "0",
    "NumJobStarts": "0",
    "NumJobCompletions": "0",
    "CompletionDate": "0",
    "RemoteWallClockTime": "0.0",
    "CumulativeSuspensionTime": "0",
}

log = structlog.get_logger()


async def new_cluster(session: Session) -> int:
    if session.objection_to_jobs:
        raise RequestError(session.objection_to_jobs)
    clerk = session.services.clerk
    cluster = clerk.new_cluster_id()
    session.reserved.add(cluster)
    await clerk.journal.stored()
    return cluster


async def stage_cluster(session: Session, cluster: int, ad: Attributes) -> None:
    if cluster not in session.reserved:
        raise RequestError(f"Cluster {cluster} was not reserved on this connection.")
    session.reserved.remove(cluster)
    checks.check_attributes(ad)
    shared = ClassAd(_FRESH_JOB)
    shared.update(with_common_texts(checks.without_identity(ad, session.user)))
    now = int(time.time())
    shared.set("ClusterId", cluster)
    shared.set("Owner", session.user)
    shared.set("User", f"{session.user}@{session.services.options().uid_domain}")
    shared.set("QDate", now)
    shared.set("EnteredCurrentStatus", now)
    checks.check_cost(shared, ad)
    session.check_growth({session.user: size_of(ad)}, _NOT_QUEUED)
    staged = QueuedCluster(cluster, shared)
    session.staged[cluster] = (staged, [])
    session.services.clerk.intake.stage_cluster(staged)


async def stage_jobs(session: Session, cluster: int, jobs: list[Attributes]) -> None:
    if cluster not in session.staged:
        raise RequestError(f"Cluster {cluster} has not been staged on this connection.")
    staged, members = session.staged[cluster]
    _check_room(session, len(jobs))
    place = Place.UNBORN if staged.is_materialized_late else Place.QUEUE
    host, date = literal(session.services.keys.name)[:-1], staged.ad.text("QDate")
    fresh: list[Job] = []
    async for first in in_turns(range(0, len(jobs), _JOBS_PER_CHECK)):
        if not checks.check_plain(some := jobs[first : first + _JOBS_PER_CHECK]):
            some = [
                checks.checked_job(own, staged.ad, session.user) async for own in in_turns(some)
            ]
        for proc, own in enumerate(some, staged.size + first):
            identity = {"ProcId": str(proc), "GlobalJobId": f'{host}#{cluster}.{proc}#{date}"'}
            fresh.append(Job(staged, proc, identity | own, place))
    samples = []
    async for like in in_turns(alike(fresh, _CHECKED_KEYS)):
        samples.append(ad := like[0].ad)
        checks.check_new_job(ad)
        checks.check_canaries(staged.ad, ad)
        session.check_charging(ad)
    if not members and any(map(is_standard, samples)):
        await standard_universe.check_machines(session.services.collector)
    if staged.is_gang or any(map(is_parallel, samples)):
        checks.check_gang(staged.ad, [job.ad for job in (*members, *fresh)])
    members += fresh
    # The previous piece is stored while the client sends this one.
    await session.services.clerk.journal.stored()
    session.check_growth({session.user: sum(job.size for job in fresh)}, _NOT_QUEUED)
    session.services.clerk.intake.stage_jobs(staged, fresh)


async def commit_clusters(session: Session) -> None:
    clerk = session.services.clerk
    staged, session.staged = session.staged, {}
    for cluster, jobs in staged.values():
        if jobs:
            clerk.intake.commit(cluster)
        else:
            clerk.intake.abandon_staged(cluster.id, 0)
    async for cluster, jobs in in_turns(staged.values()):
        if jobs:
            await clerk.intake.publish(cluster, jobs)
            log.info("submitted", cluster=cluster.id, jobs=cluster.size, owner=cluster.owner)
    await session.services.shadow.logs_written(_LOG_PATIENCE_SECONDS)


async def was_submitted(session: Session, cluster: int) -> bool:
    """For a client whose commit went unanswered."""
    clerk = session.services.clerk
    await session.services.shadow.logs_written(_LOG_PATIENCE_SECONDS)
    if cluster in clerk.queue.clusters:
        return True
    past = clerk.history.named(Selection(clusters=[cluster]), forwards=False)
    return await anext(past, None) is not None


def abandon(session: Session) -> None:
    for cluster, _ in session.staged.values():
        session.services.clerk.intake.abandon_staged(cluster.id, cluster.size)
    session.staged.clear()


def _unfinished(counts: Counter[int]) -> int:
    return counts.total() - counts[JobStatus.COMPLETED] - counts[JobStatus.REMOVED]


def _check_room(session: Session, more: int) -> None:
    options, queue = session.services.options(), session.services.clerk.queue
    submitting = more + sum(cluster.size for cluster, _ in session.staged.values())
    limits = (
        ("MAX_JOBS_PER_SUBMISSION", options.max_per_submission, 0),
        ("MAX_JOBS_PER_OWNER", options.max_per_owner, _unfinished(queue.counts[session.user])),
        ("MAX_JOBS_SUBMITTED", options.max_queued, _unfinished(queue.totals())),
    )
    for name, limit, queued in limits:
        if queued + submitting > limit:
            raise RequestError(f"The submission would exceed {name} ({limit}). {_NOT_QUEUED}")
