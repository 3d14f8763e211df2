"""Clusters that wait for others to succeed: their jobs start then, or are held if one fails."""

import asyncio
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakSet

from ....shared.classad import ClassAd
from ....shared.daemon.faults import report_fault
from ....shared.errors import KunturError
from ....shared.job import dependencies
from ....shared.job.dependencies import awaited_clusters, clusters_in, failed_clusters
from ....shared.job.status import HoldCode
from ....shared.job.submission import RERUN_OF_CLUSTER
from ..jobs import Job, QueuedCluster
from ..lifecycle.events import FINAL, HoldJob, JobChange, JobJoined, ReleaseJob
from ..lifecycle.table import is_noop_or_deferred
from ..like_jobs import jobs_where
from ..queue.job_queue import JobQueue
from ..queue.outcomes import ClusterOutcome, how_it_failed, read_outcome
from .background_updates import BackgroundUpdates
from .waiting_jobs import apply_to_all, held_for, kept_waiting

_RETRY_SECONDS = 5


@dataclass(eq=False)
class _Prerequisite:
    """A cluster that others wait for."""

    number: int
    waiters: set[QueuedCluster] = field(default_factory=set)
    members: set[int] = field(default_factory=set)  # itself and its reruns
    outcome: ClusterOutcome | None = None
    is_being_read: bool = False


class Dependencies:
    """Follows the clusters that others wait for, and writes how they stand into the waiters' ads.

    An outcome is read when its cluster is first awaited, fails, is rerun or ends, so any other
    change of a job costs two look-ups. All is redone after a restart.
    """

    def __init__(self, queue: JobQueue, updates: BackgroundUpdates) -> None:
        self._queue = queue
        self._updates = updates
        self._prerequisites: dict[int, _Prerequisite] = {}
        self._by_member: dict[int, set[_Prerequisite]] = {}
        self._awaited: dict[QueuedCluster, set[_Prerequisite]] = {}
        self._overruled: WeakSet[QueuedCluster] = WeakSet()
        queue.on_change.append(self._changed)
        queue.on_unmaterialized_removal.append(partial(self._ended, has_failed=True))

    def cluster_added(self, cluster: QueuedCluster) -> None:
        for followed in self._by_member.get(cluster.ad.integer(RERUN_OF_CLUSTER), ()):
            self._read_soon(followed)
        if not (named := clusters_in(cluster.ad, dependencies.AFTER_CLUSTERS)):
            return
        self._awaited[cluster] = set()
        for number in named - clusters_in(cluster.ad, dependencies.SUCCEEDED):
            if (prerequisite := self._prerequisites.get(number)) is None:
                prerequisite = self._prerequisites[number] = _Prerequisite(number)
                self._read_soon(prerequisite)
            prerequisite.waiters.add(cluster)
            self._awaited[cluster].add(prerequisite)
        self._review_soon(cluster)

    def _changed(self, jobs: list[Job], change: JobChange) -> None:
        job, cluster = jobs[0], jobs[0].cluster
        if cluster.id in self._by_member and job.status in FINAL:
            self._ended(cluster, has_failed=bool(jobs_where(jobs, how_it_failed)))
        if cluster not in self._awaited:
            return
        is_overruled = change.ad.has_own(dependencies.IGNORED)
        if is_overruled and not change.is_edit:
            self._overruled.add(cluster)
        # Any change may have made room for a job to be materialized, which must then be held.
        may_need_hold = job.is_waiting or cluster.is_materialized_late
        has_failure = clusters_in(cluster.ad, dependencies.FAILED)
        if is_overruled or cluster.has_ended or (has_failure and may_need_hold):
            self._review_soon(cluster)

    def _ended(self, cluster: QueuedCluster, *, has_failed: bool) -> None:
        for followed in self._by_member.get(cluster.id, ()):
            is_news = followed.is_being_read or not (followed.outcome and followed.outcome.failure)
            if cluster.has_ended or (has_failed and is_news):
                self._read_soon(followed)

    def _read_soon(self, prerequisite: _Prerequisite) -> None:
        self._updates.soon(prerequisite, partial(self._read, prerequisite))

    async def _read(self, prerequisite: _Prerequisite) -> None:
        def follow(member: int) -> None:
            if prerequisite.waiters:
                prerequisite.members.add(member)
                self._by_member.setdefault(member, set()).add(prerequisite)

        prerequisite.is_being_read = True
        try:
            outcome = await read_outcome(self._queue, prerequisite.number, follow)
        except KunturError:  # the history file has failed, which its writer reports
            await asyncio.sleep(_RETRY_SECONDS)
            if prerequisite.waiters:
                self._read_soon(prerequisite)
            return
        except Exception as error:
            outcome = ClusterOutcome(report_fault(error, cluster=prerequisite.number))
        prerequisite.is_being_read = False
        if outcome != prerequisite.outcome:
            prerequisite.outcome = outcome
            for cluster in prerequisite.waiters:
                self._review_soon(cluster)

    def _review_soon(self, cluster: QueuedCluster) -> None:
        self._updates.soon(("dependencies", cluster), partial(self._review, cluster))

    async def _review(self, cluster: QueuedCluster) -> None:
        while cluster.is_materializing:
            await self._queue.journal.stored()
        if (awaited := self._awaited.get(cluster)) is None:
            return
        outcomes = {each.number: each.outcome for each in awaited if each.outcome}
        if len(outcomes) < len(awaited):
            return
        for each in list(awaited):
            if outcomes[each.number].is_success or cluster.has_ended:
                self._stop_waiting(cluster, each)
        if not awaited:
            del self._awaited[cluster]
        with self._queue.faults.around_cluster(cluster):
            await self._follow_outcomes(cluster, outcomes)

    def _stop_waiting(self, cluster: QueuedCluster, prerequisite: _Prerequisite) -> None:
        self._awaited[cluster].remove(prerequisite)
        prerequisite.waiters.remove(cluster)
        if not prerequisite.waiters:
            del self._prerequisites[prerequisite.number]
            for member in prerequisite.members:
                self._by_member[member].remove(prerequisite)
                if not self._by_member[member]:
                    del self._by_member[member]

    async def _follow_outcomes(
        self, cluster: QueuedCluster, outcomes: dict[int, ClusterOutcome]
    ) -> None:
        queue, before = self._queue, awaited_clusters(cluster.ad)
        queue.revise_cluster(cluster, _attributes(cluster.ad, outcomes))
        held = partial(held_for, cluster, HoldCode.PREREQUISITE_FAILED)
        if not failed_clusters(cluster.ad):
            self._overruled.discard(cluster)
        elif cluster in self._overruled and cluster.unmaterialized and not any(held()):
            # All the jobs that could be released have been, so the rest are to follow them.
            self._overruled.discard(cluster)
            ignored = clusters_in(cluster.ad, dependencies.IGNORED) | failed_clusters(cluster.ad)
            queue.revise_cluster(cluster, {dependencies.IGNORED: sorted(ignored)})
        if awaited_clusters(cluster.ad) != before:
            # Only now may a no-op job end, and a cron job learn its first start.
            timed = kept_waiting(queue, cluster, is_noop_or_deferred)
            await apply_to_all(queue, timed, JobJoined())
            await self._updates.regroup([cluster])
        cleared = (job for job in held() if not failed_clusters(job.ad))
        await apply_to_all(
            queue, cleared, ReleaseJob("The failure that it was held for no longer applies")
        )
        for number in sorted(clusters_in(cluster.ad, dependencies.FAILED)):
            jobs = kept_waiting(queue, cluster, partial(_waits_for, number))
            reason = _hold_reason(cluster.id, number, outcomes[number].failure)
            await apply_to_all(queue, jobs, HoldJob(HoldCode.PREREQUISITE_FAILED, reason))


def _waits_for(number: int, job: ClassAd) -> bool:
    return number in awaited_clusters(job)


def _attributes(cluster: ClassAd, outcomes: dict[int, ClusterOutcome]) -> dict[str, object]:
    succeeded = {number for number, outcome in outcomes.items() if outcome.is_success}
    failed = sorted(number for number, outcome in outcomes.items() if outcome.failure)
    return {
        dependencies.SUCCEEDED: sorted(succeeded | clusters_in(cluster, dependencies.SUCCEEDED)),
        dependencies.FAILED: failed,
        dependencies.FAILURE: outcomes[failed[0]].failure if failed else "",
        dependencies.QUEUED: sorted({each for one in outcomes.values() for each in one.queued}),
    }


def _hold_reason(cluster: int, failed: int, failure: str) -> str:
    return (
        f"It was to start once cluster {failed} had succeeded. {failure} `kuntur why {failed}` "
        f"shows more. If `kuntur rerun {failed}` queues the failed jobs again, this job waits for "
        f"them. To start it anyway, run `condor_release {cluster}`; to give up, "
        f"`condor_rm {cluster}`."
    )
