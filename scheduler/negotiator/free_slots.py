"""The slots on offer, each with a number for sets of slots and a stamp for its age."""

import heapq
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...shared.classad import ClassAd
from ...shared.matching.fit import RESOURCES, Resources

if TYPE_CHECKING:
    from .supply import MachineView

LARGEST = 2**63  # a real number may be larger, but would only add digits to a scale

_size = operator.itemgetter(*RESOURCES)


@dataclass(eq=False, slots=True)
class FreeSlot:
    """Never changes: when the slot does, another takes its place."""

    machine: "MachineView"
    name: str
    advertised: ClassAd
    left: Resources  # of each resource that promises have cut into
    size: tuple[int, ...]  # of RESOURCES
    is_partitionable: bool
    number: int  # low, and the same for as long as the slot stays on offer
    stamp: int  # later ones are higher
    _ad: ClassAd | None = None

    @property
    def ad(self) -> ClassAd:
        """What is advertised, less the promises."""
        if self._ad is None:
            left = {name: str(amount) for name, amount in self.left.items()}
            self._ad = ClassAd(left, self.advertised) if left else self.advertised
        return self._ad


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
        amounts = (left[each] if each in left else advertised.integer(each) for each in RESOURCES)
        size = tuple(min(amount, LARGEST) for amount in amounts)
        self._put(machine, name, advertised, left, size, advertised.boolean("PartitionableSlot"))

    def cut(self, slot: FreeSlot, claim: Resources) -> None:
        left = dict(zip(RESOURCES, slot.size, strict=True)) | slot.left
        for name, amount in claim.items():
            left[name] = (left[name] if name in left else slot.advertised.integer(name)) - amount
        self._put(
            slot.machine, slot.name, slot.advertised, left, _size(left), slot.is_partitionable
        )

    def withdraw(self, machine: "MachineView", name: str) -> None:
        if old := machine.free.pop(name, None):
            del self.numbered[old.number]
            heapq.heappush(self._spare_numbers, old.number)
            self.changed.add(old.number)

    def _put(
        self,
        machine: "MachineView",
        name: str,
        advertised: ClassAd,
        left: Resources,
        size: tuple[int, ...],
        is_partitionable: bool,
    ) -> None:
        if min(size) <= 0:
            self.withdraw(machine, name)
            return
        if old := machine.free.get(name):
            number = self.numbered.pop(old.number).number
        else:
            spare = self._spare_numbers
            number = heapq.heappop(spare) if spare else len(self.numbered)
        self.stamp += 1
        slot = FreeSlot(machine, name, advertised, left, size, is_partitionable, number, self.stamp)
        self.numbered[number] = machine.free[name] = slot
        self.changed.add(number)
