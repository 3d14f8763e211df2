"""Free slots sorted into kinds, so that like slots are evaluated once for like jobs.

Few machines are alike in all that a job looks at, but many are in what one clause of it does. So
there is a sorting for each set of attributes, and a slot is sorted only once someone asks about it.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from ...shared.classad import ClassAd
from .free_slots import FreeSlot
from .inputs import OWN_SLOT, UNSTEADY, Names, inputs
from .slot_sets import Scale, SlotSet, numbers_in, without


class Answers:
    """The grades that one criterion has given, to jobs that it cannot tell apart."""

    __slots__ = ("given", "graded", "grades")

    def __init__(self) -> None:
        self.graded: SlotSet = 0
        self.grades = Scale()
        self.given: set[int] = set()

    def record(self, kind: "Kind", grade: int) -> None:
        kind.grades[self] = grade
        self.given.add(grade)
        self.graded |= kind.slots
        self.grades.change(kind.slots, 0, grade)


@dataclass(eq=False, slots=True)
class Kind:
    sample: ClassAd
    names: Names  # the attributes in which its slots are alike
    job_names: Names  # those of the job that they read in turn
    is_unsteady: bool
    slots: SlotSet = 0
    grades: dict[Answers, int] = field(default_factory=dict)
    resized: dict[Hashable, "Kind"] = field(default_factory=dict)  # what promises make of it


class Sorting:
    """The kinds that some attributes, and those that they refer to, tell apart."""

    def __init__(self, names: Names, slots: Mapping[int, FreeSlot]) -> None:
        self.names = names
        self.reads = set(names)
        self.sorted: SlotSet = 0
        self.kinds: list[Kind] = []  # one with OWN_SLOT is only a pattern, and has no slots
        self.answers: dict[Hashable, Answers] = {}
        self._slots = slots
        self.kind_at: dict[int, Kind] = {}
        # For names and their texts: a kind, or the further names to look at.
        self._steps: dict[tuple[Names, tuple[str | None, ...]], Kind | Names] = {}

    def include(self, slots: SlotSet) -> None:
        for number in numbers_in(without(slots, self.sorted)):
            self.sort(number)

    def sort(self, number: int) -> Kind:
        kind = self._kind_of(self._slots[number].ad)
        self._move(number, self.kind_at.get(number), kind)
        return kind

    def resize(self, slot: FreeSlot) -> None:
        """The slot differs from the last one of its number only in what it has `left`."""
        old = self.kind_at[slot.number]
        key = tuple([pair for pair in slot.left.items() if pair[0].lower() in self.reads])
        if (new := old.resized.get(key)) is None:
            new = self._kind_of(slot.ad)
            if new.names == old.names:
                old.resized[key] = new
        self._move(slot.number, old, new)

    def _move(self, number: int, old: Kind | None, new: Kind) -> None:
        if old is new:
            return
        self.kind_at[number], bit = new, 1 << number
        new.slots |= bit
        if old:
            old.slots ^= bit
        else:
            self.sorted |= bit
        before, after = old.grades if old else {}, new.grades
        for answers, grade in before.items():
            answers.grades.change(bit, grade, after.get(answers, 0))
            if answers not in after:
                answers.graded ^= bit
        for answers, grade in after.items():
            if answers not in before:
                answers.grades.change(bit, 0, grade)
                answers.graded ^= bit

    def _kind_of(self, slot: ClassAd) -> Kind:
        step: Kind | Names = self.names
        while not isinstance(step, Kind):
            key = step, tuple(map(slot.find, step))
            if key not in self._steps:
                self._steps[key] = self._next_step(slot, *key)
            step = self._steps[key]
        if step.is_unsteady and OWN_SLOT in step.names:
            return Kind(slot, step.names, step.job_names, is_unsteady=True)
        return step

    def _next_step(
        self, slot: ClassAd, names: Names, texts: tuple[str | None, ...]
    ) -> Kind | Names:
        # What this slot seeks in the job counts too, since another slot may have it itself.
        own, of_job = inputs(slot, list(filter(None, texts)))
        if further := (own | of_job).difference(names):
            self.reads |= further
            return tuple(sorted(further.union(names)))
        self.kinds.append(Kind(slot, names, tuple(sorted(of_job)), UNSTEADY in names))
        return self.kinds[-1]
