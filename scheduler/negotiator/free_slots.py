"""The slots on offer, each with a number for sets of slots and a stamp for its age."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...shared.classad import ClassAd
from ...shared.matching.fit import RESOURCES, Resources

if TYPE_CHECKING:
    from .supply import MachineView


@dataclass(eq=False, slots=True)
class FreeSlot:
    """Never changes: when the slot does, another takes its place."""

    machine: "MachineView"
    name: str
    advertised: ClassAd
    left: Resources  # of each resource that promises have cut into
    ad: ClassAd  # the two together
    size: tuple[int, ...]  # of RESOURCES
    is_partitionable: bool
    number: int  # low, and the same for as long as the slot stays on offer
    stamp: int  # later ones are higher


class FreeSlots:
    def __init__(self) -> None:
        self.stamp = 0
        self.numbered: dict[int, FreeSlot] = {}  # in order of stamp
        self.changed: set[int] = set()  # the numbers that the catalogue has yet to look at
        self._spare_numbers: list[int] = []

    def since(self, stamp: int) -> Iterator[FreeSlot]:
        """Newest first."""
        for slot in reversed(self.numbered.values()):
            if slot.stamp <= stamp:
                return
            yield slot

    def put(self, machine: "MachineView", name: str, advertised: ClassAd, left: Resources) -> None:
        old = machine.free.get(name)
        if old and old.advertised is advertised and old.left == left:
            return
        size = tuple([left[n] if n in left else advertised.integer(n) for n in RESOURCES])
        if min(size) <= 0:
            self.withdraw(machine, name)
            return
        if old:
            number = self.numbered.pop(old.number).number
        else:
            spare = self._spare_numbers
            number = heapq.heappop(spare) if spare else len(self.numbered)
        ad = ClassAd({n: str(amount) for n, amount in left.items()}, advertised)
        divides = advertised.boolean("PartitionableSlot")
        self.stamp += 1
        slot = FreeSlot(machine, name, advertised, left, ad, size, divides, number, self.stamp)
        self.numbered[number] = machine.free[name] = slot
        self.changed.add(number)

    def withdraw(self, machine: "MachineView", name: str) -> None:
        if old := machine.free.pop(name, None):
            del self.numbered[old.number]
            heapq.heappush(self._spare_numbers, old.number)
            self.changed.add(old.number)
