"""Sorting jobs into crowds that stand alike, so that a large cluster is explained from few ads."""

import re
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import groupby
from operator import attrgetter

from ....shared.classad import ClassAd
from ....shared.client.requests import Selection
from ....shared.client.standing import Standing
from ....shared.job.hold_codes import TOLD_BY_REASON
from ....shared.job.ids import JobId, as_spans
from ....shared.job.outcomes import RERUN_OF_CLUSTER, RERUN_OF_PROC, is_stalled
from ....shared.job.status import JobStatus
from ....shared.job.sweeps import has_succeeded
from ..demand import Group
from ..job import AttemptState, Job, Place, alike, public_part
from ..pacing import in_turns
from ..pools.overflow import can_flock
from .session import Session

_MAX_CROWDS = 2000
_CROWDS_PER_PART = 100
_ENDING = ("JobStatus", "ExitBySignal", "ExitCode", "ExitSignal", "JobSuccessExitCode")
_HOLD = ("HoldReasonCode", "HoldReasonSubCode", "RequestMemory", "RequestDisk")
_TELLING = frozenset(map(str.lower, [*_ENDING, *_HOLD, "HoldReason", "RemoveReason"]))
_NUMBERS = re.compile(r"[0-9]+")


async def census(session: Session, selection: Selection, dag: int, stalled_after: int) -> None:
    """Of the named jobs, wherever they are; with `dag`, also of its nodes that are in the queue."""
    queue = session.services.clerk.queue
    crowds = _Crowds(session, stalled_after)
    wider = Selection(selection.jobs, [*selection.clusters, *await _nodes_of(session, dag)])
    queued = list(queue.named(wider, unborn=True)) if wider.jobs or wider.clusters else []
    async for _, jobs in in_turns(groupby(queued, attrgetter("cluster"))):
        await crowds.add_queued(list(jobs))
    # The history comes second, so that a job which leaves the queue meanwhile is not missed.
    if selection.jobs or selection.clusters:
        await crowds.add_past(Selection(selection.jobs, selection.clusters))
    await crowds.send()


async def _nodes_of(session: Session, dag: int) -> list[int]:
    """Anyone's job can claim to be a node, and would then speak for a crowd of the real ones."""
    queue, history = session.services.clerk.queue, session.services.clerk.history
    if dag not in queue.nodes:
        return []
    if manager := queue.clusters.get(dag):
        owner = manager.owner
    elif past := await anext(history.named(Selection(clusters=[dag]), forwards=True), None):
        owner = past.owner
    else:
        return []
    return sorted(n for n in queue.nodes.get(dag, ()) if queue.clusters[n].owner == owner)


class _Crowds:
    def __init__(self, session: Session, stalled_after: int) -> None:
        self._session = session
        self._clerk = session.services.clerk
        self._stalled_after = stalled_after
        self._members: defaultdict[tuple[Standing, Hashable], list[JobId]] = defaultdict(list)
        self._ads: dict[JobId, ClassAd] = {}  # of some, to spare a look in the history
        self._reruns: dict[int, dict[int, int]] = {}

    async def add_queued(self, jobs: list[Job]) -> None:
        """Those of one cluster."""
        demand, cluster = self._clerk.queue.demand, jobs[0].cluster
        leaders = cluster.unfinished()[:1] if cluster.is_gang else []
        waiting: defaultdict[Group, list[Job]] = defaultdict(list)
        others = []
        for job in jobs:
            if group := demand.group_of(leaders[0] if leaders and job.is_waiting else job):
                waiting[group].append(job)
            elif job.place is not Place.HISTORY:
                others.append(job)
        for group, members in waiting.items():
            self._add(self._waiting(group), None, [job.id for job in members], members[0].ad)
        matched = [[job] for job in others if job.attempt]
        unborn = [job for job in others if job.place is Place.UNBORN]
        resting = [job for job in others if job.place is Place.QUEUE and not job.attempt]
        if unborn:
            self._add(Standing(Place.UNBORN), None, [job.id for job in unborn], unborn[0].ad)
        async for like in in_turns([*matched, *alike(resting, _TELLING)]):
            standing = Standing(Place.QUEUE)
            if attempt := like[0].attempt:
                is_backlogged = attempt.state is AttemptState.BACKLOGGED
                phase = "backlog" if is_backlogged else attempt.phase or ""
                standing = standing._replace(phase=phase, by_policy=attempt.by_policy)
            await self._add_like(standing, [job.id for job in like], like[0].ad)

    async def add_past(self, selection: Selection) -> None:
        history = self._clerk.history
        seen = {job for members in self._members.values() for job in members}
        sorts: defaultdict[tuple[int, str], list[JobId]] = defaultdict(list)
        async for job, texts in history.texts(selection, [*_ENDING, "RemoveReason"]):
            if job not in seen:
                sorts[job.cluster, texts].append(job)
        firsts = {min(jobs): jobs for jobs in sorts.values()}
        if firsts:
            async for past in history.named(Selection(jobs=list(firsts)), forwards=True):
                await self._add_like(Standing(Place.HISTORY), sorted(firsts[past.id]), past.ad)

    async def send(self) -> None:
        crowds = sorted((sorted(jobs), key[0]) for key, jobs in self._members.items())
        for start in range(0, len(crowds), _CROWDS_PER_PART):
            part = []
            for jobs, standing in crowds[start : start + _CROWDS_PER_PART]:
                first = self._clerk.queue.find(jobs[0])
                if ad := self._ads.get(jobs[0]) or (
                    first.ad if first else await self._past(jobs[0])
                ):
                    if first and (attempt := first.attempt):
                        standing = standing._replace(slot=attempt.slot, machine=attempt.machine)
                    shown = public_part(ad.attributes()) | {"ServerTime": str(int(time.time()))}
                    part.append((as_spans(jobs), shown, standing))
            await self._session.send_part(part)

    def _waiting(self, group: Group) -> Standing:
        services = self._session.services
        options = services.options()
        standing = Standing(Place.QUEUE, group.name)
        if group.is_local:
            return standing._replace(setting="MAX_LOCAL_JOBS_RUNNING", allowed=options.max_local)
        if len(self._clerk.queue.attempts) >= options.max_running:
            standing = standing._replace(setting="MAX_JOBS_RUNNING", allowed=options.max_running)
        return standing._replace(flocks_to=flocks_to(self._session) if can_flock(group) else ())

    async def _add_like(self, standing: Standing, jobs: list[JobId], ad: ClassAd) -> None:
        """`ad` is the first one's."""
        likeness = self._likeness(ad)
        has_ended = ad.integer("JobStatus") in (JobStatus.COMPLETED, JobStatus.REMOVED)
        if not has_ended or "DAGManJobId" in ad:
            self._add(standing, likeness, jobs, ad)
            return
        if (cluster := jobs[0].cluster) not in self._reruns:
            self._reruns[cluster] = await self._read_reruns(cluster, ad.string("Owner"))
        by_rerun: defaultdict[int, list[JobId]] = defaultdict(list)
        for job in jobs:
            by_rerun[self._reruns[cluster].get(job.proc, 0)].append(job)
        for rerun, members in by_rerun.items():
            own = ad if members[0] == jobs[0] else None
            self._add(standing._replace(rerun_as=rerun), likeness, members, own)

    def _add(
        self, standing: Standing, likeness: Hashable, jobs: list[JobId], ad: ClassAd | None
    ) -> None:
        is_new = (standing, likeness) not in self._members
        if is_new and len(self._members) >= _MAX_CROWDS and ad is not None:
            if standing.group:
                standing = standing._replace(group="", is_mixed=True)
            likeness = ad.integer("JobStatus"), ad.integer("HoldReasonCode"), has_succeeded(ad)
        self._members[standing, likeness] += jobs
        if ad is not None:
            self._ads[jobs[0]] = ClassAd(ad.own(), ad.parent)  # a running job's goes on changing

    def _likeness(self, ad: ClassAd) -> Hashable:
        status = ad.integer("JobStatus")
        if status == JobStatus.HELD:
            reason = (
                ad.string("HoldReason") if ad.integer("HoldReasonCode") in TOLD_BY_REASON else ""
            )
            return status, _NUMBERS.sub("", reason), *map(ad.text, _HOLD)
        if status == JobStatus.REMOVED:
            return status, _NUMBERS.sub("", ad.string("RemoveReason"))
        if status == JobStatus.COMPLETED:
            return tuple(map(ad.text, _ENDING))
        is_stuck = is_stalled(ad, self._stalled_after)
        has_restarted = "JobLastStartDate" in ad
        return status, ad.integer("JobUniverse"), "DeferralTime" in ad, is_stuck, has_restarted

    async def _past(self, job: JobId) -> ClassAd | None:
        found = await anext(self._clerk.history.named(Selection(jobs=[job]), forwards=True), None)
        return found.ad if found else None

    async def _read_reruns(self, cluster: int, owner: str) -> dict[int, int]:
        """By ProcId, the clusters in which its owner has queued jobs of this one again."""
        queue, history = self._clerk.queue, self._clerk.history
        later = [each for each in queue.clusters.values() if each.id > cluster]
        ids = {
            each.id
            for each in later
            if each.owner == owner and each.ad.text(RERUN_OF_CLUSTER) == str(cluster)
        }
        ids.update(await history.later_clusters(cluster, owner, RERUN_OF_CLUSTER))
        if not ids:
            return {}
        reruns, key = Selection(clusters=sorted(ids)), frozenset([RERUN_OF_PROC.lower()])
        found: list[tuple[JobId, Iterable[str]]] = [
            (job.id, job.own_among(key).values())
            async for job in in_turns(queue.named(reruns, unborn=True))
        ]
        found += [(job, [texts]) async for job, texts in history.texts(reruns, [RERUN_OF_PROC])]
        return {
            int(proc): job.cluster
            for job, texts in found
            for proc in _NUMBERS.findall("".join(texts)[:20])
        }


def flocks_to(session: Session) -> tuple[str, ...]:
    services = session.services
    return tuple(name for name in services.options().flock_to if name in services.pools.flocked)
