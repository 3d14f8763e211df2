"""Waiting jobs, grouped so that the jobs of one group match the same slots."""

import hashlib
import heapq
from collections.abc import Callable, Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ...shared.classad import Attributes, ClassAd, references
from ...shared.collector.schedds import Demand, Version
from ...shared.job.charges import submitter_of
from ...shared.job.gangs import node_count
from ...shared.job.ids import JobId
from ...shared.job.status import Universe
from ...shared.matching.fit import RESOURCES
from .job import Job, QueuedCluster, is_private
from .match_macros import uses_match_macros

_ALWAYS_SIGNIFICANT = (
    "Requirements",
    "Rank",
    "JobPrio",
    "JobUniverse",
    "Owner",
    "User",
    "AccountingGroup",
    "NiceUser",
    "ConcurrencyLimits",
    "ShouldTransferFiles",
    "RequestGPUs",
    "RequireGPUs",
    "WantFlocking",
    *(f"Request{name}" for name in RESOURCES),
)


class Kind(NamedTuple):
    """What the jobs of a group have in common."""

    attributes: tuple[tuple[str, str], ...]
    expands: bool
    # Of gangs: each job's attributes and number of nodes.
    parts: tuple[tuple[tuple[tuple[str, str], ...], int], ...] = ()


class Group:
    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self.name = hashlib.blake2b(ascii(kind).encode(), digest_size=8).hexdigest()
        self.ad = ClassAd(dict(kind.attributes))
        self.is_local = self.ad.integer("JobUniverse") in (Universe.LOCAL, Universe.SCHEDULER)
        self.jobs: dict[JobId, Job] = {}
        self._order: list[JobId] = []  # a heap, which may still hold jobs that have gone
        self._slots_each = sum(count for _, count in kind.parts) or 1

    @property
    def slots_wanted(self) -> int:
        return len(self.jobs) * self._slots_each

    def add(self, job: Job) -> None:
        self.jobs[job.id] = job
        if len(self._order) > 2 * len(self.jobs) + 64:
            self._order = sorted(self.jobs)
        else:
            heapq.heappush(self._order, job.id)

    def oldest(self) -> Job | None:
        while self._order and self._order[0] not in self.jobs:
            heapq.heappop(self._order)
        return self.jobs[self._order[0]] if self._order else None

    def as_demand(self, version: Version) -> Demand:
        oldest = self.oldest()
        ad: Attributes = dict(self.kind.attributes) if oldest else {}
        return Demand(
            submitter=submitter_of(self.ad),
            priority=self.ad.integer("JobPrio"),
            first=oldest.id if oldest else (0, 0),
            waiting=self.slots_wanted,
            version=version,
            ad=ad,
            expands=self.kind.expands,
            parts=tuple((dict(attributes), count) for attributes, count in self.kind.parts),
        )


class _Template(NamedTuple):
    """The kind of any job of a cluster that overrides none of `names`."""

    names: frozenset[str]
    kind: Kind


class DemandIndex:
    def __init__(self, epoch: int) -> None:
        self.groups: dict[str, Group] = {}
        self.changed: dict[str, Group] = {}  # since the negotiator was last told
        self.on_growth: list[Callable[[], None]] = []
        self.on_local_growth: list[Callable[[], None]] = []
        self.version: Version = (epoch, 0)
        self._significant = frozenset(name.lower() for name in _ALWAYS_SIGNIFICANT)
        self._by_kind: dict[Kind, Group] = {}
        self._group_of: dict[Job, Group] = {}
        self._templates: WeakKeyDictionary[QueuedCluster, _Template] = WeakKeyDictionary()

    def add(self, job: Job) -> None:
        if job.cluster.is_gang:
            self.review_gang(job.cluster)
        elif job not in self._group_of:
            self._add(job, self._kind_of(job))

    def review_gang(self, cluster: QueuedCluster) -> None:
        """Its first job stands for a gang, while all of them wait."""
        for job in cluster.jobs.values():
            self.discard(job)
        jobs = cluster.unfinished()
        if jobs and all(job.is_waiting for job in jobs):
            kinds = {job: self._kind_of(job) for job in jobs}
            parts = tuple((kind.attributes, node_count(job.ad)) for job, kind in kinds.items())
            expands = any(kind.expands for kind in kinds.values())
            self._add(jobs[0], Kind(parts[0][0], expands, parts))

    def _add(self, job: Job, kind: Kind) -> None:
        group = self._by_kind.get(kind)
        if group is None:
            group = self._by_kind[kind] = Group(kind)
            self.groups[group.name] = group
        group.add(job)
        self._group_of[job] = group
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

    def widen(self, names: Iterable[str]) -> list[Job]:
        """Learn which job attributes machines look at. Returns the jobs to `regroup`."""
        significant = self._significant | {name.lower() for name in names if name.isidentifier()}
        if significant == self._significant:
            return []
        self._significant = significant
        self._templates.clear()
        return list(self._group_of)

    def regroup(self, job: Job) -> None:
        if job in self._group_of:
            self.discard(job)
            self.add(job)

    def _touch(self, group: Group) -> None:
        self.version = (self.version[0], self.version[1] + 1)
        if not group.is_local:
            self.changed[group.name] = group

    def _kind_of(self, job: Job) -> Kind:
        template = self._templates.get(job.cluster)
        if template is None:
            template = self._templates[job.cluster] = self._template(job.cluster.ad)
        own = job.ad.own()
        if template.names.isdisjoint(map(str.lower, own)) and not uses_match_macros(own):
            return template.kind
        return self._template(job.ad).kind

    def _template(self, ad: ClassAd) -> _Template:
        # A name that the ad lacks counts too: a job that has it may match differently.
        names = frozenset().union(*references(ad, self._significant))
        texts = ((name, ad.find(name)) for name in sorted(names) if not is_private(name))
        attributes = tuple((name, text) for name, text in texts if text is not None)
        return _Template(names, Kind(attributes, uses_match_macros(ad.attributes())))
