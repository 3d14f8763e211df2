"""Handles a submission, which is staged in pieces and then committed by one write."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field

import structlog
from redis.asyncio import Redis

from ....shared.classad import Attributes, ClassAd, literal
from ....shared.job.accounting import SUBMIT_TIME
from ....shared.job.checkpoints import is_standard
from ....shared.job.dependencies import AFTER_CLUSTERS, clusters_in
from ....shared.job.gangs import is_parallel
from ....shared.job.status import JobStatus
from ....shared.protocol.client.jobs import (
    BeginRerun,
    CommitClusters,
    NewCluster,
    Selection,
    StageCluster,
    StageJobs,
    WasSubmitted,
)
from ..attempts.reports import ShadowConnection
from ..jobs import Job, JobPlace, QueuedCluster, intern_texts, partition_by, size_of
from ..pacing import in_turns
from ..queue.job_queue import JobQueue
from ..spool_keeper import SpoolKeeper
from . import job_checks
from .session import RequestError, Routes, Session
from .site_policy import ClusterPolicy, is_charged_by_site, schedd_ad

# Long enough for the master to replace a shadow that hangs: condor_wait, run next, would take a log
# without these jobs to mean that they have ended.
_LOG_TIMEOUT_SECONDS = 120
_JOBS_PER_CHECK = 200
_SETTLING_SECONDS = 30
_POLL_SECONDS = 0.02
_UNSTORED_BYTES = 2**17
_NOT_QUEUED = "Nothing was queued."
_CHECKED_KEYS = frozenset(
    {"jobstatus", "jobuniverse", "accountinggroup", "canaryjobs", "afterclusters"}
)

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


@dataclass
class SubmissionHandlers:
    """Checks new jobs and puts them into the queue. What is staged so far is in the `Session`."""

    schedd_name: str
    queue: JobQueue
    shadow: ShadowConnection
    collector: Redis
    spool: SpoolKeeper
    # One rerun at a time for each user, so that the second sees the jobs that the first has queued.
    _rerunning: dict[str, Session] = field(default_factory=dict)
    _policies: dict[int, ClusterPolicy] = field(default_factory=dict)  # of staged clusters
    _submitters: set[Session] = field(default_factory=set)  # the sessions that have reserved an id

    def routes(self) -> Routes:
        return [
            NewCluster.handled_by(self.new_cluster),
            StageCluster.handled_by(self.stage_cluster),
            StageJobs.handled_by(self.stage_jobs),
            CommitClusters.handled_by(self.commit_clusters),
            WasSubmitted.handled_by(self.was_submitted),
            BeginRerun.handled_by(self.begin_rerun),
        ]

    async def new_cluster(self, session: Session, _: NewCluster) -> int:
        if session.objection_to_jobs:
            raise RequestError(session.objection_to_jobs)
        cluster = self.queue.cluster_ids.take()
        session.reserved.add(cluster)
        session.unsettled.add(cluster)
        self._submitters.add(session)
        await self.queue.cluster_ids.stored()
        return cluster

    async def stage_cluster(self, session: Session, request: StageCluster) -> None:
        cluster, ad = request.cluster, request.ad
        if cluster not in session.reserved:
            raise RequestError(f"Cluster {cluster} was not reserved on this connection.")
        session.reserved.remove(cluster)
        job_checks.check_attributes(ad)
        now = time.time()
        identity = {
            SUBMIT_TIME: literal(round(now, 3)),
            "ClusterId": str(cluster),
            "Owner": literal(session.user),
            "User": literal(f"{session.user}@{session.options().uid_domain}"),
            "QDate": str(int(now)),
            "EnteredCurrentStatus": str(int(now)),
        }
        given = job_checks.without_identity(ad, session.user)
        shared = ClassAd(_FRESH_JOB | intern_texts(given | identity))
        job_checks.check_cost(shared, ad)
        rules, policy = session.options().job_rules, None
        if rules.transforms or rules.requirements:
            policy = ClusterPolicy(rules, shared, schedd_ad(self.queue.index))
            shared = policy.ad
        for awaited in sorted(clusters_in(shared, AFTER_CLUSTERS)):
            if awaited not in session.staged and not await self._exists(awaited):
                raise RequestError(
                    f"There is no cluster {awaited} to wait for, in the queue or the history. "
                    f"{_NOT_QUEUED}"
                )
        await self._make_room(session, size_of(ad))
        staged = QueuedCluster(cluster, shared)
        session.staged[cluster] = (staged, [])
        if policy:
            self._policies[cluster] = policy
        self.queue.intake.stage_cluster(staged)

    async def stage_jobs(self, session: Session, request: StageJobs) -> None:
        if request.cluster not in session.staged:
            raise RequestError(f"Cluster {request.cluster} has not been staged on this connection.")
        staged, members = session.staged[request.cluster]
        self._check_job_limits(session, len(request.jobs))
        fresh = await self._make_jobs(staged, request.jobs, session.user)
        samples = []
        async for job_class in in_turns(partition_by(fresh, _CHECKED_KEYS)):
            samples.append(ad := job_class.ad)
            job_checks.check_new_job(ad)
            job_checks.check_canaries(staged.ad, ad)
            job_checks.check_prerequisites(staged.ad, ad)
            if not is_charged_by_site(ad):
                session.check_charging(ad)
        if not members and any(map(is_standard, samples)):
            await job_checks.check_standard_universe(self.collector)
        if staged.is_gang or any(map(is_parallel, samples)):
            job_checks.check_gang(staged.ad, [job.ad for job in (*members, *fresh)])
        members += fresh
        await self._make_room(session, sum(job.size for job in fresh))
        session.staged_jobs += len(fresh)
        self.queue.intake.stage_jobs(staged, fresh)

    async def _make_room(self, session: Session, size: int) -> None:
        """Refuse what the queue has no room for, and keep a client from outrunning Redis.

        A small submission does not wait here, so it takes one flush in all.
        """
        if session.unstored_bytes > _UNSTORED_BYTES:
            await self.queue.journal.stored()
            session.unstored_bytes = 0
        session.check_growth(self.queue.index, {session.user: size}, _NOT_QUEUED)
        session.unstored_bytes += size

    async def commit_clusters(self, session: Session, _: CommitClusters) -> list[str] | None:
        clusters = [cluster for cluster, jobs in session.staged.values() if jobs]
        async with self.spool.holding(clusters, session.upload):
            async for cluster in in_turns(clusters):
                self.queue.intake.close(cluster)
            policies = filter(None, (self._policies.pop(each, None) for each in session.staged))
            warnings = {text: None for policy in policies for text in policy.warnings}
            has_logs = await self._commit(session, clusters)
        if has_logs:
            await self.shadow.logs_written(_LOG_TIMEOUT_SECONDS)
        else:
            await self.queue.journal.stored()
        return list(warnings) or None

    async def _commit(self, session: Session, clusters: list[QueuedCluster]) -> bool:
        """Commit and publish. Returns whether there may be event logs to wait for."""
        intake, has_logs = self.queue.intake, False
        staged, session.staged = session.staged, {}
        session.staged_jobs = session.unstored_bytes = 0
        # Ids that a client took in advance, and then passed over, must not add up.
        newest = max(staged, default=0)
        session.reserved = {cluster for cluster in session.reserved if cluster > newest}
        intake.commit(*clusters)
        async for cluster, jobs in in_turns(staged.values()):
            if jobs:
                has_logs |= await intake.publish(cluster, jobs)
                log.info("submitted", cluster=cluster.id, jobs=cluster.size, owner=cluster.owner)
            else:
                intake.abandon_staged(cluster.id, 0)
        session.unsettled &= session.reserved
        return has_logs

    async def was_submitted(self, session: Session, request: WasSubmitted) -> bool:
        # A client that has died may have left a commit in its socket, so "no" would be too early.
        others = [each for each in self._submitters - {session} if each.user == session.user]
        deadline = time.monotonic() + _SETTLING_SECONDS
        while any(request.cluster in each.unsettled for each in others):
            if time.monotonic() > deadline:
                raise RequestError(
                    f"Cluster {request.cluster} is still being submitted on another connection."
                )
            await asyncio.sleep(_POLL_SECONDS)
        await self.shadow.logs_written(_LOG_TIMEOUT_SECONDS)
        return await self._exists(request.cluster)

    async def _exists(self, cluster: int) -> bool:
        if cluster in self.queue.index.clusters:
            return True
        past = self.queue.history.select(Selection(clusters=[cluster]), forwards=False)
        return await anext(past, None) is not None

    async def begin_rerun(self, session: Session, _: BeginRerun) -> bool:
        return self._rerunning.setdefault(session.user, session) is session

    def abandon(self, session: Session) -> None:
        """Forget what a connection has staged."""
        for cluster, _ in session.staged.values():
            self.queue.intake.abandon_staged(cluster.id, cluster.size)
            self._policies.pop(cluster.id, None)
        session.staged.clear()
        session.unsettled &= session.reserved
        session.staged_jobs = 0
        self.spool.close_upload(session.upload)
        session.upload = ""

    def end_session(self, session: Session) -> None:
        session.reserved.clear()
        self._submitters.discard(session)
        self.abandon(session)
        for user in [user for user, holder in self._rerunning.items() if holder is session]:
            del self._rerunning[user]

    async def _make_jobs(
        self, staged: QueuedCluster, ads: list[Attributes], user: str
    ) -> list[Job]:
        """Check each job's own attributes, give it its identity, and apply the site's policy."""
        place = JobPlace.UNMATERIALIZED if staged.is_materialized_late else JobPlace.QUEUE
        host, date = literal(self.schedd_name)[:-1], staged.ad.text("QDate")
        jobs: list[Job] = []
        async for first in in_turns(range(0, len(ads), _JOBS_PER_CHECK)):
            if not job_checks.check_plain(piece := ads[first : first + _JOBS_PER_CHECK]):
                piece = [
                    job_checks.checked_job(own, staged.ad, user) async for own in in_turns(piece)
                ]
            start = staged.size + first
            piece = [
                {"ProcId": str(proc), "GlobalJobId": f'{host}#{staged.id}.{proc}#{date}"'} | own
                for proc, own in enumerate(piece, start)
            ]
            if policy := self._policies.get(staged.id):
                piece = [policy.admit(own) async for own in in_turns(piece)]
            jobs += [Job(staged, proc, own, place) for proc, own in enumerate(piece, start)]
        return jobs

    def _check_job_limits(self, session: Session, more: int) -> None:
        options, index = session.options(), self.queue.index
        submitting = more + session.staged_jobs
        limits = (
            ("MAX_JOBS_PER_SUBMISSION", options.max_per_submission, 0),
            ("MAX_JOBS_PER_OWNER", options.max_per_owner, _unfinished(index.counts[session.user])),
            ("MAX_JOBS_SUBMITTED", options.max_queued, _unfinished(index.totals())),
        )
        for name, limit, queued in limits:
            if queued + submitting > limit:
                raise RequestError(f"The submission would exceed {name} ({limit}). {_NOT_QUEUED}")


def _unfinished(counts: Counter[int]) -> int:
    return counts.total() - counts[JobStatus.COMPLETED] - counts[JobStatus.REMOVED]
