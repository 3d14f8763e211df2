"""A job's kind: the attributes that matching reads."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ...shared.classad import ClassAd, literal, references
from ...shared.job import sweeps
from ...shared.matching.fit import RESOURCES
from ..flock import locate_machine
from .job import Job, QueuedCluster, is_private
from .likeness import agreeing
from .match_macros import uses_match_macros

_RECENT_TEMPLATES = 16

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
    *(f"Request{name}" for name in RESOURCES),
)


class Kind(NamedTuple):
    """What the jobs of a group have in common."""

    attributes: tuple[tuple[str, str], ...]
    expands: bool
    # Of gangs: each job's attributes and number of nodes.
    parts: tuple[tuple[tuple[tuple[str, str], ...], int], ...] = ()


class _Template(NamedTuple):
    """What matching reads in any ad that has these texts."""

    names: frozenset[str]
    texts: dict[str, str | None]  # A name that the ad lacks counts: to have it may change a match.
    attributes: tuple[tuple[str, str], ...]

    def fits(self, ad: ClassAd) -> bool:
        return all(ad.find(name) == text for name, text in self.texts.items())


class Kinds:
    def __init__(self) -> None:
        self._significant = frozenset(name.lower() for name in _ALWAYS_SIGNIFICANT)
        self._recent: deque[_Template] = deque(maxlen=_RECENT_TEMPLATES)
        # Each one's template, and whether its ad holds $$().
        self._clusters: WeakKeyDictionary[QueuedCluster, tuple[_Template, bool]]
        self._clusters = WeakKeyDictionary()
        self._set_aside: Mapping[str, list[str]] = {}

    def widen(self, names: Iterable[str]) -> bool:
        """Learn which job attributes machines look at, and say whether any is new."""
        significant = self._significant | {name.lower() for name in names if name.isidentifier()}
        if significant == self._significant:
            return False
        self._significant = significant
        self._recent.clear()
        self._clusters.clear()
        return True

    def set_aside(self, machines: Mapping[str, list[str]]) -> None:
        """By user, those that no job is to match from now on."""
        self._set_aside = machines
        self._recent.clear()
        self._clusters.clear()

    def forget(self, cluster: QueuedCluster) -> None:
        """Its ad has changed."""
        self._clusters.pop(cluster, None)

    def of(self, job: Job) -> Kind:
        return self._read(job)[1]

    def sort(self, jobs: list[Job]) -> Iterator[tuple[Kind, list[Job]]]:
        """One cluster's jobs, in lists of one kind each."""
        for like in agreeing(jobs, lambda job: self._read(job)[0]):
            yield self.of(like[0]), like

    def _read(self, job: Job) -> tuple[frozenset[str], Kind]:
        """The names that its kind depends on, and that kind."""
        cluster = job.cluster
        if (known := self._clusters.get(cluster)) is None:
            known = self._template(cluster.ad), uses_match_macros(cluster.ad.own())
            self._clusters[cluster] = known
        template, expands = known
        if job.own_among(template.names):
            template = self._template(job.ad)
        return template.names, Kind(template.attributes, expands or job.expands)

    def _template(self, ad: ClassAd) -> _Template:
        for template in self._recent:
            if template.fits(ad):
                return template
        names = frozenset().union(*references(ad, self._significant))
        texts = {name: ad.find(name) for name in sorted(names)}
        shown = texts | {"requirements": self._requirements(ad)}
        public = ((name, text) for name, text in shown.items() if not is_private(name))
        attributes = tuple((name, text) for name, text in public if text is not None)
        self._recent.appendleft(_Template(names, texts, attributes))
        return self._recent[0]

    def _requirements(self, ad: ClassAd) -> str | None:
        """The job's own, narrowed to keep it off the machines that fail it."""
        own, machines = ad.find("requirements"), sweeps.avoided_machines(ad)
        for user in (ad.string("Owner"), sweeps.EVERYONE):
            machines += self._set_aside.get(user, ())
        if not (own and machines):
            return own
        names = sorted({locate_machine(machine)[1] for machine in machines})
        return f"({own}) && !member(TARGET.Machine, {literal(names)})"
