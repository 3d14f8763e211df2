"""Free slots sorted into kinds, so that like slots are evaluated once for like jobs.

Few machines are alike in all that a job looks at, but many are in what one clause of it does. So
there is a sorting for each set of attributes, and a slot is sorted only once someone asks about it.
"""

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from ...shared.classad import ClassAd, references
from .free_slots import FreeSlot
from .slot_sets import Scale, SlotSet, numbers_in, without

Names = tuple[str, ...]  # of attributes: in lower case, and sorted

# The clock, chance, a clause that reads its own whole, and reading attributes without naming them.
_UNSTEADY = re.compile(
    r"\b((currenttime|requirements)\b|(\w*time|random|eval\w*)\s*\()|[\w)]\s*\[", re.IGNORECASE
)


def is_unsteady(texts: Iterable[str | None]) -> bool:
    """Whether the same attributes might give another answer another time."""
    return any(map(_UNSTEADY.search, filter(None, texts)))


class Answers:
    """The grades that one criterion has given, to jobs that it cannot tell apart."""

    __slots__ = ("graded", "grades")

    def __init__(self) -> None:
        self.graded: SlotSet = 0
        self.grades = Scale()

    def record(self, kind: "Kind", grade: int) -> None:
        kind.grades[self] = grade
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


class Sorting:
    """The kinds that some attributes, and those that they refer to, tell apart."""

    def __init__(self, names: Names, slots: Mapping[int, FreeSlot]) -> None:
        self.names = names
        self.reads = set(names)
        self.sorted: SlotSet = 0
        self.kinds: list[Kind] = []
        self.answers: dict[Hashable, Answers] = {}
        self._slots = slots
        self._kind_at: dict[int, Kind] = {}
        # For names and their texts: a kind, or the further names to look at.
        self._steps: dict[tuple[Names, tuple[str | None, ...]], Kind | Names] = {}

    def kind_at(self, number: int) -> Kind:
        return self._kind_at.get(number) or self._sort(number)

    def include(self, slots: SlotSet) -> None:
        if unsorted := without(slots, self.sorted):
            for number in numbers_in(unsorted):
                self._sort(number)

    def refresh(self, number: int) -> None:
        """Another slot has this number now."""
        if number in self._kind_at:
            self._sort(number)

    def _sort(self, number: int) -> Kind:
        old, new = self._kind_at.get(number), self._kind_of(self._slots[number].ad)
        if old is new:
            return new
        self._kind_at[number], bit = new, 1 << number
        new.slots |= bit
        if old:
            old.slots ^= bit
        else:
            self.sorted |= bit
        before = old.grades if old else {}
        for answers in before.keys() | new.grades.keys():
            answers.grades.change(bit, before.get(answers, 0), new.grades.get(answers, 0))
            if (answers in before) != (answers in new.grades):
                answers.graded ^= bit
        return new

    def _kind_of(self, slot: ClassAd) -> Kind:
        step: Kind | Names = self.names
        while not isinstance(step, Kind):
            key = step, tuple(map(slot.find, step))
            if key not in self._steps:
                self._steps[key] = self._next_step(slot, *key)
            step = self._steps[key]
        return step

    def _next_step(
        self, slot: ClassAd, names: Names, texts: tuple[str | None, ...]
    ) -> Kind | Names:
        # What this slot seeks in the job counts too, since another slot may have it itself.
        own, of_job = references(slot, filter(None, texts))
        if further := (own | of_job).difference(names):
            self.reads |= further
            return tuple(sorted(further.union(names)))
        self.kinds.append(Kind(slot, names, tuple(sorted(of_job)), is_unsteady(texts)))
        return self.kinds[-1]
