"""Handles the requests of `kuntur why`, and condor_submit's check that its jobs can ever run.

Jobs are sorted into few classes, so that few ads explain a large cluster.
"""

import re
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice
from operator import attrgetter

from ....shared.classad import Attributes, ClassAd
from ....shared.classad.limits import MAX_STEPS, meter
from ....shared.collector.machines import AdvertisedMachine, enrolled_machines, read_machines
from ....shared.collector.sources import read_sources
from ....shared.job import dependencies, reuse
from ....shared.job.execution import is_stalled
from ....shared.job.gangs import is_parallel, node_count
from ....shared.job.ids import JobId, Span, to_spans
from ....shared.job.status import GENERIC_HOLD_CODES, JobStatus, Universe
from ....shared.job.sweeps import has_succeeded
from ....shared.job.usage import ClusterUsage
from ....shared.job.validation import MAX_ROUTINE_STEPS
from ....shared.matching.objections import could_ever_run, emptied_slot, room_for
from ....shared.protocol.client.diagnosis import ClassifyJobs, GetClusterUsage, SchedulingStatus
from ....shared.protocol.client.jobs import FindUnmatchable, Selection
from ..history import History
from ..jobs import AttemptState, Job, JobPlace, partition_by, public_part
from ..options import ScheddOptions
from ..pacing import in_turns
from ..pools import PoolLinks
from ..queue.autoclusters import Autocluster, can_flock, wants_flocking
from ..queue.index import JobIndex
from ..queue.job_queue import JobQueue
from ..queue.outcomes import read_reruns
from ..queue.usage_summary import cluster_usage
from .session import Routes, Session

_CLASSES_PER_PART = 100
_MACHINES_PER_READ = 32
_MAX_AUTOCLUSTERS = 2000
_SLOTS_KEPT_SECONDS = 0.2
_ON_SUBMIT_HOST = (Universe.LOCAL, Universe.SCHEDULER)


@dataclass
class DiagnosisHandlers:
    """Gathers what is needed to explain jobs. The client does the explaining."""

    queue: JobQueue
    pools: PoolLinks
    # Machines that suited recent jobs, which are tried first.
    _recent_machines: deque[str] = field(default_factory=lambda: deque(maxlen=4))
    # Their emptied slots, and when those were read. A workflow submits many times a second.
    _recent_slots: dict[str, tuple[float, list[ClassAd]]] = field(default_factory=dict)

    def routes(self) -> Routes:
        return [
            ClassifyJobs.handled_by(self.classify),
            GetClusterUsage.handled_by(self.usage),
            FindUnmatchable.handled_by(self.find_unmatchable),
        ]

    async def classify(self, session: Session, request: ClassifyJobs) -> None:
        queue, flocks_to = self.queue, self._flocks_to(session)
        classifier = JobClassifier(
            queue.index, queue.history, session.options(), flocks_to, request.stalled_after
        )
        await classifier.add(request.selection, request.dag)
        part = []
        async for each in classifier.results():
            part.append(each)
            if len(part) == _CLASSES_PER_PART:
                await session.send_part(request, part)
                part = []
        await session.send_part(request, part)

    async def usage(self, _: Session, request: GetClusterUsage) -> ClusterUsage | None:
        return await cluster_usage(self.queue, request.cluster)

    async def find_unmatchable(
        self, session: Session, request: FindUnmatchable
    ) -> list[tuple[JobId, int]]:
        """Every condor_submit asks this, so it stops reading machines once all jobs have one.

        While the pool has no machine, there is nothing to judge by.
        """
        found = islice(self._idle_classes(request.clusters), _MAX_AUTOCLUSTERS)
        classes = {job_class[0].id: job_class async for job_class in in_turns(found)}
        ads = {job: job_class[0].ad for job, job_class in classes.items()}
        if self._flocks_to(session):  # another pool may have the machine
            ads = {job: ad for job, ad in ads.items() if is_parallel(ad) or not wants_flocking(ad)}
        lacking = {
            job: node_count(ad) if is_parallel(ad) else 1
            for job, ad in ads.items()
            if ad.integer("JobUniverse") not in _ON_SUBMIT_HOST
        }
        if not lacking:
            return []
        has_machines, steps = False, 0
        async for machine, slot in self._emptied_slots():
            has_machines = True
            async for job in in_turns(list(lacking)):
                before = meter.steps
                is_suited = could_ever_run(ads[job], slot)
                if meter.steps - before > MAX_ROUTINE_STEPS:
                    steps += meter.steps - before
                if steps > MAX_STEPS:  # only a warning is at stake, and the negotiator will judge
                    return []
                if is_suited:
                    lacking[job] -= max(1, room_for(ads[job], slot))
                    if machine not in self._recent_machines:
                        self._recent_machines.appendleft(machine)
            if not (lacking := {job: nodes for job, nodes in lacking.items() if nodes > 0}):
                break
        return sorted((job, len(classes[job])) for job in lacking) if has_machines else []

    def _flocks_to(self, session: Session) -> tuple[str, ...]:
        return tuple(name for name in session.options().flock_to if name in self.pools.flocked)

    def _idle_classes(self, clusters: Sequence[int]) -> Iterator[list[Job]]:
        index = self.queue.index
        for cluster in filter(None, map(index.clusters.get, clusters)):
            jobs = [*cluster.jobs.values(), *cluster.unmaterialized]
            if len(jobs) == 1 and not jobs[0].attempt:
                yield jobs
            elif len(jobs) > 1:
                for _, job_class in index.autoclusters.significant.partition(jobs):
                    if not job_class[0].attempt:
                        yield job_class

    async def _emptied_slots(self) -> AsyncIterator[tuple[str, ClassAd]]:
        collector, tried = self.pools.home.collector, list(self._recent_machines)
        for name in tried:
            for slot in await self._slots_of_recent(name):
                yield name, slot
        rest = [name for name in await enrolled_machines(collector) if name not in tried]
        for start in range(0, len(rest), _MACHINES_PER_READ):
            for machine in await read_machines(collector, rest[start : start + _MACHINES_PER_READ]):
                for slot in _emptied(machine):
                    yield machine.name, slot
        for source in await read_sources(collector):
            if source.slot:
                yield source.name, ClassAd(source.slot)

    async def _slots_of_recent(self, name: str) -> list[ClassAd]:
        now = time.monotonic()
        known = self._recent_slots.get(name)
        if known is None or now - known[0] > _SLOTS_KEPT_SECONDS:
            machines = await read_machines(self.pools.home.collector, [name])
            known = now, [slot for machine in machines for slot in _emptied(machine)]
            kept = {n: each for n, each in self._recent_slots.items() if n in self._recent_machines}
            self._recent_slots = kept | {name: known}
        return known[1]


def _emptied(machine: AdvertisedMachine) -> Iterator[ClassAd]:
    shared = ClassAd(machine.ad)
    for own in machine.heartbeat.slots:
        if "DynamicSlot" not in own:
            yield emptied_slot(ClassAd(own, shared))


_MAX_CLASSES = 2000
_ENDING = ("JobStatus", "ExitBySignal", "ExitCode", "ExitSignal", "JobSuccessExitCode")
_WITHOUT_RUN = (reuse.SKIPPED, reuse.WAS_REUSED)
_HOLD = ("HoldReasonCode", "HoldReasonSubCode", "RequestMemory", "RequestDisk")
_REASONS = ("HoldReason", "RemoveReason")
_CAUSE_KEYS = frozenset(map(str.lower, [*_ENDING, *_HOLD, *_REASONS, dependencies.IGNORED]))
_CAUSE_KEYS |= {name.lower() for name in (reuse.LOOKED_UP, *_WITHOUT_RUN)}
_NUMBERS = re.compile(r"[0-9]+")


_Key = tuple[SchedulingStatus, Hashable]  # and what `_cause` gives


@dataclass(eq=False)
class JobClassifier:
    """Sorts jobs by their status and its cause, for one `ClassifyJobs` request."""

    index: JobIndex
    history: History
    options: ScheddOptions
    flocks_to: tuple[str, ...]
    stalled_after: int

    def __post_init__(self) -> None:
        self._members: defaultdict[_Key, list[JobId]] = defaultdict(list)
        self._ads: dict[JobId, ClassAd] = {}  # of some, to spare a search of the history
        self._reruns: dict[int, dict[int, int]] = {}
        self._heads: dict[int, int] = {}  # by cluster, the first of its chain

    async def add(self, selection: Selection, dag: int) -> None:
        """Add the named jobs, wherever they are, and the nodes of `dag` that are in the queue."""
        wider = Selection(selection.jobs, [*selection.clusters, *await self._nodes_of(dag)])
        if wider.jobs or wider.clusters:
            queued = list(self.index.select(wider, unmaterialized=True))
            async for _, jobs in in_turns(groupby(queued, attrgetter("cluster"))):
                await self._add_queued(list(jobs))
        # The history comes second, so that a job which leaves the queue meanwhile is not missed.
        if selection.jobs or selection.clusters:
            await self._add_past(Selection(selection.jobs, selection.clusters))

    async def results(self) -> AsyncIterator[tuple[list[Span], Attributes, SchedulingStatus]]:
        """Yield the jobs of each class, with the ad and the status of its first."""
        for jobs, status in sorted((sorted(jobs), key[0]) for key, jobs in self._members.items()):
            first = self.index.find(jobs[0])
            if ad := self._ads.get(jobs[0]) or (first.ad if first else await self._past(jobs[0])):
                if first and (attempt := first.attempt):
                    status = status._replace(slot=attempt.slot, machine=attempt.machine)
                shown = public_part(ad.attributes()) | {"ServerTime": str(int(time.time()))}
                is_idle = ad.integer("JobStatus") == JobStatus.IDLE
                if is_idle and (head := self._first_in_line(ad)):
                    shown[dependencies.FIRST_IN_LINE] = str(head)
                yield to_spans(jobs), shown, status

    async def _nodes_of(self, dag: int) -> list[int]:
        """The clusters of a DAG's nodes. Anyone's job can claim to be one, so owners must agree."""
        index, own = self.index, Selection(clusters=[dag])
        if dag not in index.nodes:
            return []
        queued = index.clusters.get(dag)
        past = None if queued else await anext(self.history.select(own, forwards=True), None)
        manager = queued or past
        nodes = index.nodes.get(dag, ())
        return sorted(n for n in nodes if manager and index.clusters[n].owner == manager.owner)

    async def _add_queued(self, jobs: list[Job]) -> None:
        """Add jobs of one cluster."""
        autoclusters, cluster = self.index.autoclusters, jobs[0].cluster
        leaders = cluster.unfinished()[:1] if cluster.is_gang else []
        waiting: defaultdict[Autocluster, list[Job]] = defaultdict(list)
        others = []
        for job in jobs:
            if autocluster := autoclusters.find(leaders[0] if leaders and job.is_waiting else job):
                waiting[autocluster].append(job)
            elif job.place is not JobPlace.HISTORY:
                others.append(job)
        for autocluster, members in waiting.items():
            status = self._idle_status(autocluster)
            self._add(status, None, [job.id for job in members], members[0].ad)
        matched = [[job] for job in others if job.attempt]
        unmaterialized = [job for job in others if job.place is JobPlace.UNMATERIALIZED]
        unmatched = [job for job in others if job.place is JobPlace.QUEUE and not job.attempt]
        if unmaterialized:
            status = SchedulingStatus(JobPlace.UNMATERIALIZED)
            self._add(status, None, [job.id for job in unmaterialized], unmaterialized[0].ad)
        async for job_class in in_turns([*matched, *partition_by(unmatched, _CAUSE_KEYS)]):
            status = SchedulingStatus(JobPlace.QUEUE)
            if attempt := job_class[0].attempt:
                is_backlogged = attempt.state is AttemptState.BACKLOGGED
                phase = "backlog" if is_backlogged else attempt.phase or ""
                status = status._replace(phase=phase, by_policy=attempt.by_policy)
            await self._add_class(status, [job.id for job in job_class], job_class[0].ad)

    async def _add_past(self, selection: Selection) -> None:
        seen = {job for members in self._members.values() for job in members}
        by_ending: defaultdict[tuple[int, str], list[JobId]] = defaultdict(list)
        names = [*_ENDING, *_WITHOUT_RUN, "RemoveReason"]
        async for job, texts in self.history.texts(selection, names):
            if job not in seen:
                by_ending[job.cluster, texts].append(job)
        firsts = {min(jobs): jobs for jobs in by_ending.values()}
        if firsts:
            async for past in self.history.select(Selection(jobs=list(firsts)), forwards=True):
                await self._add_class(
                    SchedulingStatus(JobPlace.HISTORY), sorted(firsts[past.id]), past.ad
                )

    def _idle_status(self, autocluster: Autocluster) -> SchedulingStatus:
        options = self.options
        if autocluster.awaits_lookup:
            return SchedulingStatus(JobPlace.QUEUE, phase="lookup")
        status = SchedulingStatus(JobPlace.QUEUE, autocluster.name)
        if autocluster.is_local:
            return status._replace(setting="MAX_LOCAL_JOBS_RUNNING", allowed=options.max_local)
        if len(self.index.attempts) >= options.max_running:
            status = status._replace(setting="MAX_JOBS_RUNNING", allowed=options.max_running)
        return status._replace(flocks_to=self.flocks_to if can_flock(autocluster) else ())

    async def _add_class(self, status: SchedulingStatus, jobs: list[JobId], ad: ClassAd) -> None:
        """Add jobs that agree in their cause. `ad` is the first one's."""
        cause = self._cause(ad)
        has_ended = ad.integer("JobStatus") in (JobStatus.COMPLETED, JobStatus.REMOVED)
        if not has_ended or "DAGManJobId" in ad:
            self._add(status, cause, jobs, ad)
            return
        if (cluster := jobs[0].cluster) not in self._reruns:
            owner = ad.string("Owner")
            self._reruns[cluster] = await read_reruns(self.index, self.history, cluster, owner)
        by_rerun: defaultdict[int, list[JobId]] = defaultdict(list)
        for job in jobs:
            by_rerun[self._reruns[cluster].get(job.proc, 0)].append(job)
        for rerun, members in by_rerun.items():
            own = ad if members[0] == jobs[0] else None
            self._add(status._replace(rerun_as=rerun), cause, members, own)

    def _add(
        self, status: SchedulingStatus, cause: Hashable, jobs: list[JobId], ad: ClassAd | None
    ) -> None:
        is_new = (status, cause) not in self._members
        if is_new and len(self._members) >= _MAX_CLASSES and ad is not None:
            if status.autocluster:
                status = status._replace(autocluster="", is_mixed=True)
            cause = ad.integer("JobStatus"), ad.integer("HoldReasonCode"), has_succeeded(ad)
        self._members[status, cause] += jobs
        if ad is not None:
            self._ads[jobs[0]] = ClassAd(ad.own(), ad.parent)  # a running job's goes on changing

    def _cause(self, ad: ClassAd) -> Hashable:
        """What sets a job apart from others of its status, such as its hold code or exit code."""
        status = ad.integer("JobStatus")
        if status == JobStatus.HELD:
            is_generic = ad.integer("HoldReasonCode") in GENERIC_HOLD_CODES
            reason = ad.string("HoldReason") if is_generic else ""
            return status, _NUMBERS.sub("", reason), *map(ad.text, _HOLD)
        if status == JobStatus.REMOVED:
            return status, _NUMBERS.sub("", ad.string("RemoveReason"))
        if status == JobStatus.COMPLETED:
            return tuple(map(ad.text, (*_ENDING, *_WITHOUT_RUN)))
        is_stuck = is_stalled(ad, self.stalled_after)
        has_restarted = "JobLastStartDate" in ad
        waits = "DeferralTime" in ad, self._first_in_line(ad), reuse.awaits_lookup(ad)
        return status, ad.integer("JobUniverse"), waits, is_stuck, has_restarted

    async def _past(self, job: JobId) -> ClassAd | None:
        found = await anext(self.history.select(Selection(jobs=[job]), forwards=True), None)
        return found.ad if found else None

    def _first_in_line(self, job: ClassAd) -> int:
        """The cluster at the head of the chain that an idle job waits in, or 0."""
        if not dependencies.awaited_clusters(job):
            return 0
        chain: dict[int, None] = {}
        number, head = _next_in_line(job), 0
        while number and number not in chain and number not in self._heads:
            chain[head := number] = None
            cluster = self.index.clusters.get(number)
            only_waits = cluster and cluster.counts[JobStatus.IDLE] == len(cluster.jobs)
            number = _next_in_line(cluster.ad) if cluster and only_waits else 0
        head = self._heads.get(number, head)
        self._heads.update(dict.fromkeys(chain, head))
        return head


def _next_in_line(ad: ClassAd) -> int:
    queued = dependencies.clusters_in(ad, dependencies.QUEUED)
    return min(queued - dependencies.clusters_in(ad, dependencies.IGNORED), default=0)
