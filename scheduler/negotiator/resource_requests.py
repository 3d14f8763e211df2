"""A schedd's resource request, less the jobs that have been offered a slot since."""

import hashlib
from collections.abc import Set
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from ...shared.classad import ClassAd, references
from ...shared.classad.ad import load
from ...shared.collector.schedds import Demand
from ...shared.job.accounting import Limits, parse_limits
from ...shared.job.flocking import guest_name
from ...shared.matching.fit import RESOURCES
from .ads import SubmitterName

SortKey = tuple[int, tuple[int, int]]  # among one submitter's requests, the lowest goes first
QueuePlace = tuple[SortKey, int]  # with the order of arrival

_REQUESTS = tuple(f"request{name.lower()}" for name in RESOURCES)


class Needs(NamedTuple):
    """The least that a job needs in any slot, as far as that is known."""

    size: tuple[int, ...]  # of RESOURCES
    limits: Limits


@dataclass(eq=False, kw_only=True)
class Overtakable:
    """Since when, by whom and by how many cores jobs were overtaken when their turn had come."""

    overtaken_since: float | None = None
    overtakers: set[SubmitterName] = field(default_factory=set)
    overtaken_cores: int = 0

    def note_overtaken(self, cores: int, by: Set[SubmitterName], when: float) -> None:
        self.overtaken_cores += cores
        self.overtakers |= by
        if self.overtaken_since is None:
            self.overtaken_since = when


@dataclass(eq=False)
class ResourceRequest(Overtakable):
    """One schedd's autocluster of idle jobs, and how its matching is going."""

    schedd: str
    autocluster: str
    demand: Demand
    ad: ClassAd
    arrival: int = 0  # counts up from one request to the next
    place: QueuePlace | None = None  # while it is in its submitter's queue
    offered: int = 0  # and not yet answered
    backlogged: int = 0  # its jobs that wait on machines, or are on their way there
    backlogged_at: float = 0.0  # when the last of those were sent
    backlogged_from: tuple[int, int] = (-1, 0)  # the newest job that a refill has begun with
    tried: int = 0  # no free slot with a stamp up to this suits it
    fault: str = ""  # the unexpected error that its search met in this interval
    costly: str | None = None  # the attribute for which it is matched no more in this interval
    submitter: SubmitterName = field(init=False)
    user: str = field(init=False)
    nodes: int = field(init=False)  # of each gang; 0 for serial jobs
    backlog: str = field(init=False)  # the name under which machines keep its jobs waiting

    def __post_init__(self) -> None:
        self.submitter = SubmitterName(self.demand.submitter)
        self.user = self.ad.short_string("User") or self.submitter
        self.nodes = sum(count for _, count in self.demand.parts)
        self.backlog = _backlog_name(self)

    @property
    def may_have_backlog(self) -> bool:
        """False if each match must be made for its slot, or be counted against a limit."""
        is_plain = not (self.nodes or self.demand.expands or "ConcurrencyLimits" in self.ad)
        return is_plain and guest_name(self.schedd) is None

    @property
    def was_backlogged(self) -> bool:
        """Whether its oldest job has been sent to a backlog before, and so may have come back."""
        return self.demand.first <= self.backlogged_from

    @cached_property
    def needs(self) -> Needs:
        """What its constants show. A search may raise the size."""
        size = tuple(max(1, _whole_number(self.ad, name) or 1) for name in _REQUESTS)
        limits = load(self.ad.find("concurrencylimits") or "").constant
        return Needs(size, self.limits() if isinstance(limits, str) else {})

    # These are first read during a search, whose time is bounded.
    @cached_property
    def cores(self) -> int:
        """The cores that each job asks for."""
        return max(1, self.ad.integer("RequestCpus", 1))

    @cached_property
    def _limits(self) -> Limits | None:
        """Its concurrency limits, or None if they depend on the slot."""
        is_fixed = not references(self.ad, ["MY.ConcurrencyLimits"])[1]
        return parse_limits(self.ad.short_string("ConcurrencyLimits")) if is_fixed else None

    def limits(self, slot: ClassAd | None = None) -> Limits:
        """The concurrency limits that a job uses in this slot, or else in any."""
        if self._limits is None and slot is not None:
            return parse_limits(self.ad.short_string("ConcurrencyLimits", target=slot))
        return self._limits or {}

    def limits_for(self, jobs: int) -> Limits:
        """The concurrency limits that so many of its jobs use in any slot."""
        return {name: count * jobs for name, count in self.limits().items()}

    @property
    def has_slot_limits(self) -> bool:
        return self._limits is None

    @property
    def unmet(self) -> int:
        """The jobs at the schedd that have no offer yet."""
        return 0 if self.costly else self.demand.waiting - self.offered

    @property
    def idle(self) -> int:
        """The jobs that are entitled to a free slot, which includes those in a backlog."""
        return self.unmet + self.backlogged

    @property
    def sort_key(self) -> SortKey:
        return -self.demand.priority, self.demand.first


def _whole_number(ad: ClassAd, name: str) -> int | None:
    """An attribute that is written as a whole number. To evaluate one may take long."""
    value = load(ad.find(name) or "").constant
    return value if type(value) is int else None


def _backlog_name(request: ResourceRequest) -> str:
    """Jobs share a backlog if to swap one for another changes nothing for fair share.

    Their memory, disk and requirements may differ. Any other autocluster has a backlog to itself.
    """
    ad, demand = request.ad, request.demand
    asked = {name for name in map(str.lower, ad.own_names()) if name.startswith("request")}
    has_extras = any(ad.find(name) != "0" for name in asked.difference(_REQUESTS))
    cores = _whole_number(ad, "requestcpus")
    if has_extras or cores is None or not request.may_have_backlog:
        return request.autocluster
    return _digest(request.user, demand.submitter, demand.priority, cores)


@lru_cache(maxsize=1024)
def _digest(*values: object) -> str:
    return hashlib.blake2b(ascii(values).encode(), digest_size=8).hexdigest()
