"""Waiting jobs, grouped so that the jobs of one group match the same slots."""

import hashlib
import heapq
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from operator import attrgetter

from ...shared.classad import Attributes, ClassAd
from ...shared.collector.schedds import Demand, Version
from ...shared.job.charges import submitter_of
from ...shared.job.gangs import node_count
from ...shared.job.ids import JobId
from ...shared.job.status import Universe
from .healing.gate import startable
from .job import Job, QueuedCluster
from .kinds import Kind, Kinds
from .likeness import in_pieces


class Group:
    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        spelled = ascii(kind).encode()
        self.name = hashlib.blake2b(spelled, digest_size=8).hexdigest()
        self.ad = ClassAd(dict(kind.attributes))
        self.is_local = self.ad.integer("JobUniverse") in (Universe.LOCAL, Universe.SCHEDULER)
        self.owner = self.ad.short_string("Owner")
        self.submitter = submitter_of(self.ad)
        self.priority = self.ad.integer("JobPrio")
        self.size = len(spelled)
        self.jobs: dict[JobId, Job] = {}
        self._order: list[JobId] = []  # a heap, which may still hold jobs that have gone
        self._slots_each = sum(count for _, count in kind.parts) or 1

    @property
    def slots_wanted(self) -> int:
        return len(self.jobs) * self._slots_each

    def add(self, jobs: list[Job]) -> None:
        ids = list(map(attrgetter("id"), jobs))
        self.jobs.update(zip(ids, jobs, strict=True))
        if len(self._order) > 2 * len(self.jobs) + 64 or len(ids) > len(self._order):
            self._order = sorted(self.jobs)
        else:
            for job in ids:
                heapq.heappush(self._order, job)

    def oldest(self) -> Job | None:
        # After a mass removal, to sort what is left is quicker than to pop what has gone.
        pops = 64 + len(self.jobs) // 64
        while self._order and self._order[0] not in self.jobs:
            heapq.heappop(self._order)
            if not (pops := pops - 1):
                self._order = sorted(self.jobs)
        return self.jobs[self._order[0]] if self._order else None

    def as_demand(self, version: Version) -> Demand:
        oldest = self.oldest()
        ad: Attributes = dict(self.kind.attributes) if oldest else {}
        return Demand(
            submitter=self.submitter,
            priority=self.priority,
            first=oldest.id if oldest else (0, 0),
            waiting=self.slots_wanted,
            version=version,
            ad=ad,
            expands=self.kind.expands,
            parts=tuple((dict(attributes), count) for attributes, count in self.kind.parts),
        )


class DemandIndex:
    def __init__(self, epoch: int) -> None:
        self.groups: dict[str, Group] = {}
        self.changed: dict[str, Group] = {}  # since the negotiator was last told
        self.on_growth: list[Callable[[], None]] = []
        self.on_local_growth: list[Callable[[], None]] = []
        self.on_fault: Callable[[Job, Exception], None] = _raise
        self.version: Version = (epoch, 0)
        self.kinds = Kinds()
        self._by_kind: dict[Kind, Group] = {}
        self._group_of: dict[Job, Group] = {}

    def __contains__(self, job: Job) -> bool:
        return job in self._group_of

    def group_of(self, job: Job) -> Group | None:
        return self._group_of.get(job)

    def add(self, job: Job) -> None:
        if job.cluster.is_gang:
            self.review_gang(job.cluster)
        elif job.id.proc in job.cluster.unwelcomed:
            return
        elif job not in self._group_of and startable([job]) and (kind := self._kind_of(job)):
            self._add([job], kind)

    def add_all(self, jobs: list[Job]) -> None:
        """Waiting jobs of one cluster that is no gang, which are in no group yet."""
        if jobs and (unwelcomed := jobs[0].cluster.unwelcomed):
            jobs = [job for job in jobs if job.id.proc not in unwelcomed]
        for kind, like in self._sort(startable(jobs)):
            self._add(like, kind)

    def review_gang(self, cluster: QueuedCluster) -> None:
        """Its first job stands for a gang, while all of them wait."""
        for job in cluster.jobs.values():
            self.discard(job)
        jobs = cluster.unfinished()
        if jobs and all(job.is_waiting for job in jobs):
            kinds = {job: kind for job in jobs if (kind := self._kind_of(job))}
            if len(kinds) < len(jobs):
                return
            parts = tuple((kind.attributes, node_count(job.ad)) for job, kind in kinds.items())
            expands = any(kind.expands for kind in kinds.values())
            self._add(jobs[:1], Kind(parts[0][0], expands, parts))

    def _kind_of(self, job: Job) -> Kind | None:
        """None after a fault, which keeps the job out of every group."""
        try:
            return self.kinds.of(job)
        except Exception as error:
            self.on_fault(job, error)
            return None

    def _sort(self, jobs: list[Job]) -> list[tuple[Kind, list[Job]]]:
        try:
            return list(self.kinds.sort(jobs))
        except Exception:  # one at a time, to find those that cause it
            return [(kind, [job]) for job in jobs if (kind := self._kind_of(job))]

    def _add(self, jobs: list[Job], kind: Kind) -> None:
        group = self._by_kind.get(kind)
        if group is None:
            group = self._by_kind[kind] = Group(kind)
            self.groups[group.name] = group
        group.add(jobs)
        self._group_of.update(zip(jobs, repeat(group)))
        self._touch(group)
        for wake in self.on_local_growth if group.is_local else self.on_growth:
            wake()

    def discard(self, job: Job) -> None:
        if (group := self._group_of.pop(job, None)) is None:
            return
        del group.jobs[job.id]
        self._touch(group)
        if not group.jobs:
            del self._by_kind[group.kind], self.groups[group.name]

    def widen(self, names: Iterable[str]) -> Iterator[list[Job]]:
        """Learn which job attributes machines look at. Gives the jobs to `regroup`, in pieces."""
        return in_pieces(list(self._group_of) if self.kinds.widen(names) else [])

    def regroup(self, piece: list[Job]) -> None:
        jobs = [job for job in piece if job in self._group_of]
        if jobs and jobs[0].cluster.is_gang:
            self.review_gang(jobs[0].cluster)
            return
        for kind, like in self._sort(jobs):
            group = self._by_kind.get(kind)
            if strays := [job for job in like if self._group_of[job] is not group]:
                for job in strays:
                    self.discard(job)
                self._add(strays, kind)

    def reconsider(self, jobs: list[Job]) -> None:
        """Of one cluster, whose ad or whose choice of machines has changed."""
        self.regroup(jobs)
        if jobs and not jobs[0].cluster.is_gang:
            self.add_all([job for job in jobs if job.is_waiting and job not in self._group_of])

    def _touch(self, group: Group) -> None:
        self.version = (self.version[0], self.version[1] + 1)
        if not group.is_local:
            self.changed[group.name] = group


def _raise(_: Job, error: Exception) -> None:
    raise error
