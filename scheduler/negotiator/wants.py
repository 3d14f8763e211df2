"""The schedds' demand, less what has been offered since."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ...shared.classad import ClassAd
from ...shared.collector.schedds import Demand, Version


@dataclass(eq=False, slots=True)
class Want:
    """A group of like jobs at one schedd."""

    schedd: str
    group: str
    demand: Demand
    ad: ClassAd
    offered: int = 0  # and not yet answered
    tried: int = 0  # no free slot with a stamp up to this suits it

    @property
    def unmet(self) -> int:
        return self.demand.waiting - self.offered


class Wants:
    def __init__(self) -> None:
        self._by_schedd: dict[str, dict[str, Want]] = {}

    def __iter__(self) -> Iterator[Want]:
        for wants in self._by_schedd.values():
            yield from wants.values()

    def find(self, schedd: str, group: str) -> Want | None:
        return self._by_schedd.get(schedd, {}).get(group)

    def update(self, schedd: str, groups: Mapping[str, Demand]) -> None:
        wants = self._by_schedd.setdefault(schedd, {})
        for group, demand in groups.items():
            want = wants.get(group)
            if want is None:
                if demand.waiting:
                    wants[group] = Want(schedd, group, demand, ClassAd(demand.ad))
            elif demand.version >= want.demand.version:
                want.demand = demand

    def recount(self, schedd: str, waiting: Mapping[str, int], version: Version) -> None:
        for group, count in waiting.items():
            want = self.find(schedd, group)
            if want and version >= want.demand.version:
                want.demand.waiting, want.demand.version = count, version

    def replace(self, everything: Mapping[str, Mapping[str, Demand]]) -> None:
        """Take all demand afresh, and forget which slots have been tried."""
        for want in list(self):
            want.tried = 0
            if want.group not in everything.get(want.schedd, {}):
                want.demand.waiting = 0
                if not want.offered:
                    del self._by_schedd[want.schedd][want.group]
        for schedd, groups in everything.items():
            self.update(schedd, groups)
