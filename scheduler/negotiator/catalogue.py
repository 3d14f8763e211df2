"""An index of the free slots, by size and by kind, which follows the supply change by change."""

from collections.abc import Set
from functools import lru_cache

from ...shared.matching.fit import RESOURCES
from .free_slots import FreeSlot, FreeSlots
from .inputs import OWN_SLOT, Names
from .kinds import Sorting
from .slot_sets import Scale, SlotSet, without

Size = tuple[int, ...]  # of RESOURCES


class Catalogue:
    def __init__(self, free: FreeSlots) -> None:
        self._free = free
        self._sortings: dict[Names, Sorting] = {}
        self._scales = [Scale() for _ in RESOURCES]
        self._fitting: list[dict[int, SlotSet]] = [{} for _ in RESOURCES]  # since the last change
        self._latest: dict[int, FreeSlot] = {}  # by number; one that is gone waits for an heir
        self._on_offer: SlotSet = 0
        self._stamps = Scale()

    def forget_kinds(self) -> None:
        self._sortings = {}

    def sorting(self, names: Names) -> Sorting:
        if names not in self._sortings:
            self._sortings[names] = Sorting(names, self._free.numbered)
        return self._sortings[names]

    def catch_up(self) -> None:
        """Comes before any question, once the supply has changed."""
        changed = self._free.changed
        if not changed:
            return
        for known in self._fitting:
            known.clear()
        while changed:
            if slot := self._free.numbered.get(number := changed.pop()):
                self._enter(slot)
            else:
                self.withhold(number)

    def withhold(self, number: int) -> None:
        """Leave a slot out until it changes."""
        self._on_offer = without(self._on_offer, 1 << number)

    def fitting(self, least: Size) -> SlotSet:
        slots = self._on_offer
        for scale, known, amount in zip(self._scales, self._fitting, least, strict=True):
            if (enough := known.get(amount)) is None:
                enough = known[amount] = scale.at_least(amount)
            if not (slots := slots & enough):
                break
        return slots

    def having(self, names: Names) -> SlotSet:
        """The slots that have any of these attributes; with OWN_SLOT among them, all."""
        sorting = self.sorting(names)
        sorting.include(self._on_offer)
        for kind in sorting.kinds:
            if not any(map(kind.sample.find, names)):
                return without(self._on_offer, kind.slots)
        return self._on_offer

    def newer_than(self, stamp: int) -> SlotSet:
        return self._on_offer & self._stamps.at_least(stamp + 1)

    def oldest(self, slots: SlotSet) -> FreeSlot:
        """So jobs spread over equal machines, and one that fails them fast gets no more for it."""
        if slots & (slots - 1):
            slots = self._stamps.lowest(slots)
        return self._latest[slots.bit_length() - 1]

    def largest(self, slots: SlotSet, resource: int) -> SlotSet:
        return self._scales[resource].highest(slots)

    def _enter(self, slot: FreeSlot) -> None:
        number = slot.number
        old, bit = self._latest.get(number), 1 << number
        self._latest[number] = slot
        self._on_offer |= bit
        self._stamps.change(bit, old.stamp if old else 0, slot.stamp)
        sizes = zip(self._scales, old.size if old else (0, 0, 0), slot.size, strict=True)
        for scale, before, after in sizes:
            scale.change(bit, before, after)
        if old is None:
            return
        if old.advertised is slot.advertised and old.left.keys() <= slot.left.keys():
            for sorting in self._reading(number, _touched_by(*slot.left)):
                sorting.resize(slot)
        else:
            for sorting in self._reading(number, _differing(old, slot)):
                sorting.sort(number)

    def _reading(self, number: int, names: Set[str] | None) -> list[Sorting]:
        """The sortings that have sorted this slot, and read any of these; None stands for all."""
        return [
            sorting
            for sorting in self._sortings.values()
            if (names is None or not sorting.reads.isdisjoint(names)) and number in sorting.kind_at
        ]


def _differing(old: FreeSlot, new: FreeSlot) -> Set[str] | None:
    if old.advertised.parent is not new.advertised.parent:
        return None
    changes = old.advertised.own().items() ^ new.advertised.own().items()
    return _touched_by(*old.left, *new.left, *(name for name, _ in changes))


@lru_cache(maxsize=64)
def _touched_by(*changed: str) -> frozenset[str]:
    return frozenset((*map(str.lower, changed), OWN_SLOT))
