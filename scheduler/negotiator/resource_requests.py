"""The schedds' demand, less what has been offered since."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

from ...shared.classad import ClassAd, references
from ...shared.collector.schedds import Demand, Version
from ...shared.daemon.faults import report_fault
from ...shared.job.charges import Limits, parse_limits
from .criteria import Question


@dataclass(eq=False)
class Want:
    """A group of like jobs at one schedd."""

    schedd: str
    group: str
    demand: Demand
    ad: ClassAd
    offered: int = 0  # and not yet answered
    backlogged: int = 0  # its jobs that wait on machines, or are on their way there
    tried: int = 0  # no free slot with a stamp up to this suits it
    question: Question | None = None
    # Since when, by whom and by how many cores it was overtaken when its turn had come.
    overtaken_since: float | None = None
    overtakers: set[str] = field(default_factory=set)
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
        """That each job asks for."""
        return max(1, self.ad.integer("RequestCpus", 1))

    @cached_property
    def _limits(self) -> Limits | None:
        """None if they depend on the slot."""
        is_fixed = not references(self.ad, ["MY.ConcurrencyLimits"])[1]
        return parse_limits(self.ad.short_string("ConcurrencyLimits")) if is_fixed else None

    def limits(self, slot: ClassAd | None = None) -> Limits:
        """Without a slot, those that it holds wherever it runs."""
        if self._limits is None and slot is not None:
            return parse_limits(self.ad.short_string("ConcurrencyLimits", target=slot))
        return self._limits or {}

    @property
    def has_slot_limits(self) -> bool:
        return self._limits is None

    @property
    def submitter(self) -> str:
        return self.demand.submitter

    @property
    def unmet(self) -> int:
        return 0 if self.costly else self.demand.waiting - self.offered

    @property
    def idle(self) -> int:
        """The jobs that have a claim to a free slot. Those in a backlog lose none of theirs."""
        return self.unmet + self.backlogged

    @property
    def urgency(self) -> tuple[int, tuple[int, int]]:
        """Among one submitter's wants, the lowest goes first."""
        return -self.demand.priority, self.demand.first


class Wants:
    def __init__(self) -> None:
        self._by_schedd: dict[str, dict[str, Want]] = {}

    def __iter__(self) -> Iterator[Want]:
        for wants in self._by_schedd.values():
            yield from wants.values()

    @property
    def schedds(self) -> list[str]:
        return list(self._by_schedd)

    def find(self, schedd: str, group: str) -> Want | None:
        return self._by_schedd.get(schedd, {}).get(group)

    def update(self, schedd: str, groups: Mapping[str, Demand]) -> None:
        wants = self._by_schedd.setdefault(schedd, {})
        for group, demand in groups.items():
            want = wants.get(group)
            if want is None:
                try:
                    if demand.waiting:
                        wants[group] = Want(schedd, group, demand, ClassAd(demand.ad))
                except Exception as error:
                    report_fault(error, schedd=schedd, job="{}.{}".format(*demand.first))
            elif demand.version >= want.demand.version:
                if not demand.waiting:  # its jobs in backlogs keep their place in the order
                    demand.first = want.demand.first
                want.demand = demand

    def recount(self, schedd: str, waiting: Mapping[str, int], version: Version) -> None:
        for group, count in waiting.items():
            want = self.find(schedd, group)
            if want and version >= want.demand.version:
                want.demand.waiting, want.demand.version = count, version

    def replace(self, everything: Mapping[str, Mapping[str, Demand]]) -> None:
        """Take all demand afresh, and forget which slots have been tried."""
        for want in list(self):
            want.tried, want.costly, want.fault = 0, None, ""
            if want.group not in everything.get(want.schedd, {}):
                want.demand.waiting = 0
                if not (want.offered or want.backlogged):
                    del self._by_schedd[want.schedd][want.group]
        for schedd in self._by_schedd.keys() - everything.keys():
            if not self._by_schedd[schedd]:
                del self._by_schedd[schedd]
        for schedd, groups in everything.items():
            self.update(schedd, groups)


def by_submitter(wants: Iterable[Want]) -> dict[str, list[Want]]:
    """Each submitter's, the most urgent first."""
    queues: dict[str, list[Want]] = {}
    for want in sorted(wants, key=attrgetter("urgency")):
        queues.setdefault(want.submitter, []).append(want)
    return queues
