"""Slots that are kept for a job while others leave them, by themselves or by preemption."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ...shared.matching.fit import Resources
from .free_slots import FreeSlot
from .supply import MachineView, Supply
from .wants import Want


@dataclass(eq=False, slots=True)
class Reservation:
    want: Want
    machine: MachineView
    slot: str
    claim: Resources
    made: float
    # Why each attempt is preempted. Empty if the job only waits for others to finish.
    victims: dict[tuple[str, int], str] = field(default_factory=dict)
    tried: int = 0  # the stamp at which the slot was last found too small


class Reservations:
    def __init__(self, supply: Supply) -> None:
        self.for_gang: set[tuple[MachineView, str]] = set()
        self._supply = supply
        self._by_slot: dict[tuple[MachineView, str], list[Reservation]] = {}

    def __iter__(self) -> Iterator[Reservation]:
        """Some may be dropped meanwhile."""
        return iter([each for on_slot in self._by_slot.values() for each in on_slot])

    def on(self, machine: MachineView, slot: str) -> list[Reservation]:
        return self._by_slot.get((machine, slot), [])

    def holds(self, slot: FreeSlot) -> bool:
        return self.keeps(slot.machine, slot.name)

    def keeps(self, machine: MachineView, slot: str) -> bool:
        return (place := (machine, slot)) in self._by_slot or place in self.for_gang

    def add(self, reservation: Reservation) -> None:
        on_slot = self._by_slot.setdefault((reservation.machine, reservation.slot), [])
        on_slot.append(reservation)
        on_slot.sort(key=lambda each: not each.victims)

    def drop(self, reservation: Reservation) -> None:
        place = reservation.machine, reservation.slot
        self._by_slot[place].remove(reservation)
        if not self._by_slot[place]:
            del self._by_slot[place]
        self._supply.restamp(*place)
