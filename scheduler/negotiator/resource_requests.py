"""The schedds' resource requests, less the jobs that have been offered a slot since."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ...shared.classad import ClassAd, references
from ...shared.collector.schedds import Demand, Version
from ...shared.job.accounting import Limits, parse_limits
from .ads import SubmitterName


@dataclass(eq=False)
class ResourceRequest:
    """One schedd's autocluster of idle jobs, and how its matching is going."""

    schedd: str
    autocluster: str
    demand: Demand
    ad: ClassAd
    offered: int = 0  # and not yet answered
    backlogged: int = 0  # its jobs that wait on machines, or are on their way there
    tried: int = 0  # no free slot with a stamp up to this suits it
    # Since when, by whom and by how many cores it was overtaken when its turn had come.
    overtaken_since: float | None = None
    overtakers: set[SubmitterName] = field(default_factory=set)
    overtaken_cores: int = 0
    fault: str = ""  # the unexpected error that its search met in this interval
    costly: str | None = None  # the attribute for which it is matched no more in this interval
    user: str = field(init=False)
    nodes: int = field(init=False)  # of each gang; 0 for serial jobs

    def __post_init__(self) -> None:
        self.user = self.ad.short_string("User") or self.submitter
        self.nodes = sum(count for _, count in self.demand.parts)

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
    def submitter(self) -> SubmitterName:
        return SubmitterName(self.demand.submitter)

    @property
    def unmet(self) -> int:
        """The jobs at the schedd that have no offer yet."""
        return 0 if self.costly else self.demand.waiting - self.offered

    @property
    def idle(self) -> int:
        """The jobs that are entitled to a free slot, which includes those in a backlog."""
        return self.unmet + self.backlogged

    @property
    def sort_key(self) -> tuple[int, tuple[int, int]]:
        """Among one submitter's requests, the lowest goes first."""
        return -self.demand.priority, self.demand.first


class ResourceRequests:
    """All resource requests, by schedd and autocluster."""

    def __init__(self) -> None:
        self._by_schedd: dict[str, dict[str, ResourceRequest]] = {}

    def __iter__(self) -> Iterator[ResourceRequest]:
        for requests in self._by_schedd.values():
            yield from requests.values()

    @property
    def schedds(self) -> list[str]:
        return list(self._by_schedd)

    def find(self, schedd: str, autocluster: str) -> ResourceRequest | None:
        return self._by_schedd.get(schedd, {}).get(autocluster)

    def update(self, schedd: str, demands: Mapping[str, Demand]) -> None:
        requests = self._by_schedd.setdefault(schedd, {})
        for autocluster, demand in demands.items():
            if (request := requests.get(autocluster)) is None:
                if demand.waiting:
                    ad = ClassAd(demand.ad)
                    requests[autocluster] = ResourceRequest(schedd, autocluster, demand, ad)
            elif demand.version >= request.demand.version:
                if not demand.waiting:  # its jobs in backlogs keep their place in the order
                    demand.first = request.demand.first
                request.demand = demand

    def recount(self, schedd: str, waiting: Mapping[str, int], version: Version) -> None:
        """Take the counts of idle jobs that came with a schedd's answer."""
        for autocluster, count in waiting.items():
            request = self.find(schedd, autocluster)
            if request and version >= request.demand.version:
                request.demand.waiting, request.demand.version = count, version

    def begin_interval(self, everything: Mapping[str, Mapping[str, Demand]]) -> None:
        """Drop the requests that schedds no longer have, and forget which slots were tried."""
        for request in list(self):
            request.tried, request.costly, request.fault = 0, None, ""
            if request.autocluster not in everything.get(request.schedd, {}):
                request.demand.waiting = 0
                if not (request.offered or request.backlogged):
                    del self._by_schedd[request.schedd][request.autocluster]
        for schedd in self._by_schedd.keys() - everything.keys():
            if not self._by_schedd[schedd]:
                del self._by_schedd[schedd]
        for schedd in everything:
            self._by_schedd.setdefault(schedd, {})
