"""Autoclusters: idle jobs, grouped so that the jobs of one group match the same slots.

As in HTCondor, jobs belong together if they agree in the significant attributes: those that
matching reads. The negotiator sees only autoclusters, each with a count of jobs.
"""

import hashlib
import heapq
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import repeat
from operator import attrgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ....shared.classad import Attributes, ClassAd, literal, references
from ....shared.collector.schedds import Demand, Version
from ....shared.job import dependencies, reuse, sweeps
from ....shared.job.accounting import submitter_of
from ....shared.job.gangs import node_count
from ....shared.job.ids import JobId
from ....shared.job.job_files import transfer_mode
from ....shared.job.match_macros import uses_match_macros
from ....shared.job.status import Universe
from ....shared.matching.allocations import DURATIONS
from ....shared.matching.fit import RESOURCES
from ...flock import locate_machine
from ..jobs import PRIVATE_NAMES, Job, QueuedCluster, in_pieces, partition_by

_EXEMPTING_KEYS = frozenset({"canaryjobs", "numholdsbyreason", dependencies.IGNORED.lower()})
_RECENT_ADS = 8
_JOBS_PER_REGROUPING = 200  # each of them may get an autocluster of its own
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
    sweeps.AVOID_MACHINES,
    *(reuse.REUSE_RESULTS, reuse.SKIP_IF_DATAFLOW, reuse.LOOKED_UP),
    *DURATIONS,  # they decide whether to ask for a machine, before any is there to read them
    *(f"Request{name}" for name in RESOURCES),
)
_ALWAYS_SIGNIFICANT_KEYS = frozenset(map(str.lower, _ALWAYS_SIGNIFICANT))


def startable(jobs: list[Job]) -> list[Job]:
    """Return those of one cluster's jobs that wait for no others: canaries, or earlier clusters."""
    if not jobs:
        return jobs
    shared = jobs[0].cluster.ad
    has_canaries = sweeps.has_pending_canaries(shared)
    if not has_canaries and not shared.find("afterclusters"):
        return jobs
    procs = set(shared.elements(sweeps.CANARY_PROCS))
    passed = []
    for job_class in partition_by(jobs, _EXEMPTING_KEYS):
        if dependencies.awaited_clusters(job_class.ad):
            continue
        is_exempt = not has_canaries or sweeps.is_exempt_from_canaries(job_class.ad)
        passed += job_class if is_exempt else [job for job in job_class if job.id.proc in procs]
    return passed


class AutoclusterKey(NamedTuple):
    """The values of the significant attributes, which the jobs of an autocluster share."""

    attributes: tuple[tuple[str, str], ...]
    expands: bool  # whether the jobs use $$()
    # Of gangs: each job's attributes and number of nodes.
    parts: tuple[tuple[tuple[tuple[str, str], ...], int], ...] = ()


class _KeyTemplate(NamedTuple):
    """The significant attributes of one ad."""

    names: frozenset[str]  # A name that the ad lacks counts: to have it may change a match.
    attributes: tuple[tuple[str, str], ...]


class _ReachedNames(NamedTuple):
    """The names that matching reaches in one ad, and in any that differs only in numbers."""

    names: frozenset[str]
    in_order: tuple[str, ...]
    formulas: list[str | None]  # the texts under those names

    def fits(self, ad: ClassAd) -> bool:
        return _formulas(ad, self.in_order) == self.formulas


def _formulas(ad: ClassAd, names: tuple[str, ...]) -> list[str | None]:
    return ["0" if text and text.isdigit() else text for text in map(ad.find, names)]


@lru_cache(maxsize=256)
def _key_template(
    names: frozenset[str], in_order: tuple[str, ...], texts: tuple[str | None, ...]
) -> _KeyTemplate:
    """Cached, so that like clusters share one."""
    pairs = zip(in_order, texts, strict=True)
    public = (
        (name, text) for name, text in pairs if text is not None and name not in PRIVATE_NAMES
    )
    return _KeyTemplate(names, tuple(public))


class SignificantAttributes:
    """The job attributes that matching reads. It computes each job's `AutoclusterKey`."""

    def __init__(self) -> None:
        self._significant = _ALWAYS_SIGNIFICANT_KEYS
        self._by_pool: dict[str, set[str]] = {}
        self._recent: deque[_ReachedNames] = deque(maxlen=_RECENT_ADS)
        # Each one's template, and whether its ad holds $$().
        self._clusters: WeakKeyDictionary[QueuedCluster, tuple[_KeyTemplate, bool]]
        self._clusters = WeakKeyDictionary()
        self._excluded: Mapping[str, list[str]] = {}

    def set_read_in(self, pool: str, names: Iterable[str]) -> bool:
        """Set the job attributes that one pool's machines read, and say whether keys may change."""
        self._by_pool[pool] = {name.lower() for name in names if name.isidentifier()}
        significant = _ALWAYS_SIGNIFICANT_KEYS.union(*self._by_pool.values())
        if significant == self._significant:
            return False
        self._significant = significant
        self._recent.clear()
        self._clusters.clear()
        return True

    def exclude_machines(self, machines: Mapping[str, list[str]]) -> None:
        """Set the quarantined machines, by user, that no job is to match from now on."""
        self._excluded = machines
        self._clusters.clear()

    def forget(self, cluster: QueuedCluster) -> None:
        """Drop what is cached for a cluster whose ad has changed."""
        self._clusters.pop(cluster, None)

    def of(self, job: Job) -> AutoclusterKey:
        return self._read(job)[1]

    def partition(self, jobs: list[Job]) -> Iterator[tuple[AutoclusterKey, list[Job]]]:
        """Split one cluster's jobs by their keys."""
        for job_class in partition_by(jobs, reads=lambda job: self._read(job)[0]):
            yield self.of(job_class[0]), job_class

    def _read(self, job: Job) -> tuple[frozenset[str], AutoclusterKey]:
        """Return the attribute names that the job's key depends on, and that key."""
        cluster = job.cluster
        if (known := self._clusters.get(cluster)) is None:
            known = self._template(cluster.ad), uses_match_macros(cluster.ad.own())
            self._clusters[cluster] = known
        template, expands = known
        if job.own_among(template.names):
            template = self._template(job.ad)
        return template.names, AutoclusterKey(template.attributes, expands or job.expands)

    def _template(self, ad: ClassAd) -> _KeyTemplate:
        names, in_order, _ = self._reached_in(ad)
        texts = list(map(ad.find, in_order))
        texts[in_order.index("requirements")] = self._requirements(ad)
        return _key_template(names, in_order, tuple(texts))

    def _reached_in(self, ad: ClassAd) -> _ReachedNames:
        for reached in self._recent:
            if reached.fits(ad):
                return reached
        names = frozenset().union(*references(ad, self._significant))
        # Jobs with requirements of their own mostly read the same names, and can share the set.
        like = next((each for each in self._recent if each.names == names), None)
        names, in_order = (like.names, like.in_order) if like else (names, tuple(sorted(names)))
        self._recent.appendleft(_ReachedNames(names, in_order, _formulas(ad, in_order)))
        return self._recent[0]

    def _requirements(self, ad: ClassAd) -> str | None:
        """Return the job's Requirements, narrowed to exclude avoided and quarantined machines."""
        own, machines = ad.find("requirements"), sweeps.avoided_machines(ad)
        for user in (ad.string("Owner"), sweeps.EVERYONE):
            machines += self._excluded.get(user, ())
        if not (own and machines):
            return own
        names = sorted({locate_machine(machine)[1] for machine in machines})
        return f"({own}) && !member(TARGET.Machine, {literal(names)})"


class Autocluster:
    """Idle jobs that match the same slots. The oldest is granted first."""

    def __init__(self, key: AutoclusterKey) -> None:
        self.key = key
        text = ascii(key).encode()
        self.name = hashlib.blake2b(text, digest_size=8).hexdigest()
        self.ad = ClassAd(dict(key.attributes))
        self.awaits_lookup = reuse.awaits_lookup(self.ad)  # its jobs may not have to run
        runs_here = self.ad.integer("JobUniverse") in (Universe.LOCAL, Universe.SCHEDULER)
        self.is_local = runs_here and not self.awaits_lookup
        self.needs_slots = not (runs_here or self.awaits_lookup)
        self.owner = self.ad.short_string("Owner")
        self.submitter = submitter_of(self.ad)
        self.priority = self.ad.integer("JobPrio")
        self.size = len(text)
        self.jobs: dict[JobId, Job] = {}
        self._order: list[JobId] = []  # a heap, which may still hold jobs that have gone
        self._slots_each = sum(count for _, count in key.parts) or 1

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

    def to_demand(self, version: Version) -> Demand:
        oldest = self.oldest()
        ad: Attributes = dict(self.key.attributes) if oldest else {}
        return Demand(
            submitter=self.submitter,
            priority=self.priority,
            first=oldest.id if oldest else (0, 0),
            waiting=self.slots_wanted,
            version=version,
            ad=ad,
            expands=self.key.expands,
            parts=tuple((dict(attributes), count) for attributes, count in self.key.parts),
        )


class Autoclusters:
    """All the queue's autoclusters, kept up to date as jobs start and stop waiting."""

    def __init__(self, epoch: int) -> None:
        self.by_name: dict[str, Autocluster] = {}
        # By owner and name, oldest first.
        self.awaiting_lookup: defaultdict[str, dict[str, Autocluster]] = defaultdict(OrderedDict)
        self.changed: dict[str, Autocluster] = {}  # since the negotiator was last told
        self.on_growth: list[Callable[[], None]] = []
        self.on_local_growth: list[Callable[[], None]] = []
        self.on_lookup_growth: list[Callable[[], None]] = []
        self.on_fault: Callable[[Job, Exception], None] = _raise
        self.version: Version = (epoch, 0)
        self.significant = SignificantAttributes()
        self._by_key: dict[AutoclusterKey, Autocluster] = {}
        self._by_job: dict[Job, Autocluster] = {}

    def __contains__(self, job: Job) -> bool:
        return job in self._by_job

    def find(self, job: Job) -> Autocluster | None:
        return self._by_job.get(job)

    def add(self, job: Job) -> None:
        if job.cluster.is_gang:
            self.review_gang(job.cluster)
        elif job.id.proc in job.cluster.unchecked:
            return
        elif job not in self._by_job and startable([job]) and (key := self._key_of(job)):
            self._add([job], key)

    def add_all(self, jobs: list[Job]) -> None:
        """Add waiting jobs of one cluster. It must not be a gang, and they must be new here."""
        if jobs and (unchecked := jobs[0].cluster.unchecked):
            jobs = [job for job in jobs if job.id.proc not in unchecked]
        for key, job_class in self._partition(startable(jobs)):
            self._add(job_class, key)

    def review_gang(self, cluster: QueuedCluster) -> None:
        """List a gang under its first job while all its jobs wait, and else not at all."""
        for job in cluster.jobs.values():
            self.discard(job)
        jobs = cluster.unfinished()
        if jobs and all(job.is_waiting for job in jobs) and len(startable(jobs)) == len(jobs):
            keys = {job: key for job in jobs if (key := self._key_of(job))}
            if len(keys) < len(jobs):
                return
            parts = tuple((key.attributes, node_count(job.ad)) for job, key in keys.items())
            expands = any(key.expands for key in keys.values())
            self._add(jobs[:1], AutoclusterKey(parts[0][0], expands, parts))

    def _key_of(self, job: Job) -> AutoclusterKey | None:
        """Return the job's key, or None after a fault, which keeps it out of every autocluster."""
        try:
            return self.significant.of(job)
        except Exception as error:
            self.on_fault(job, error)
            return None

    def _partition(self, jobs: list[Job]) -> list[tuple[AutoclusterKey, list[Job]]]:
        try:
            return list(self.significant.partition(jobs))
        except Exception:  # one at a time, to find those that cause it
            return [(key, [job]) for job in jobs if (key := self._key_of(job))]

    def _add(self, jobs: list[Job], key: AutoclusterKey) -> None:
        autocluster = self._by_key.get(key)
        if autocluster is None:
            autocluster = self._by_key[key] = Autocluster(key)
            self.by_name[autocluster.name] = autocluster
            if autocluster.awaits_lookup:
                self.awaiting_lookup[autocluster.owner][autocluster.name] = autocluster
        autocluster.add(jobs)
        self._by_job.update(zip(jobs, repeat(autocluster)))
        self._touch(autocluster)
        others = self.on_local_growth if autocluster.is_local else self.on_lookup_growth
        for wake in self.on_growth if autocluster.needs_slots else others:
            wake()

    def discard(self, job: Job) -> None:
        if (autocluster := self._by_job.pop(job, None)) is None:
            return
        del autocluster.jobs[job.id]
        self._shrunk(autocluster)

    def discard_all(self, jobs: list[Job]) -> None:
        shrunk = set()
        for job in jobs:
            if autocluster := self._by_job.pop(job, None):
                del autocluster.jobs[job.id]
                shrunk.add(autocluster)
        for autocluster in shrunk:
            self._shrunk(autocluster)

    def _shrunk(self, autocluster: Autocluster) -> None:
        self._touch(autocluster)
        if not autocluster.jobs:
            del self._by_key[autocluster.key], self.by_name[autocluster.name]
            if autocluster.awaits_lookup:
                del self.awaiting_lookup[autocluster.owner][autocluster.name]

    def set_significant(self, pool: str, names: Iterable[str]) -> Iterator[list[Job]]:
        """Set the attributes that a pool's machines read. Returns jobs to `regroup`, in pieces."""
        jobs = list(self._by_job) if self.significant.set_read_in(pool, names) else []
        return in_pieces(jobs, _JOBS_PER_REGROUPING)

    def regroup(self, piece: list[Job]) -> None:
        """Move those of one cluster's jobs whose key has changed."""
        jobs = [job for job in piece if job in self._by_job]
        if jobs and jobs[0].cluster.is_gang:
            self.review_gang(jobs[0].cluster)
            return
        for key, job_class in self._partition(jobs):
            autocluster = self._by_key.get(key)
            if moved := [job for job in job_class if self._by_job[job] is not autocluster]:
                for job in moved:
                    self.discard(job)
                self._add(moved, key)

    def reconsider(self, jobs: list[Job]) -> None:
        """Regroup one cluster's jobs after its ad has changed, and add those that may now start."""
        if jobs and jobs[0].cluster.is_gang:
            self.review_gang(jobs[0].cluster)
        else:
            self.regroup(jobs)
            self.add_all([job for job in jobs if job.is_waiting and job not in self._by_job])

    def _touch(self, autocluster: Autocluster) -> None:
        self.version = (self.version[0], self.version[1] + 1)
        if autocluster.needs_slots:
            self.changed[autocluster.name] = autocluster


def _raise(_: Job, error: Exception) -> None:
    raise error


def wants_flocking(job: ClassAd) -> bool:
    return job.boolean("WantFlocking", True) and transfer_mode(job) != "NO"


def can_flock(autocluster: Autocluster) -> bool:
    return autocluster.needs_slots and not autocluster.key.parts and wants_flocking(autocluster.ad)
