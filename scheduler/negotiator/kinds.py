"""Free slots sorted into kinds, so that like slots are evaluated once for like jobs.

No two machines have quite the same free memory and disk, so those are compared as plain numbers
and tell kinds apart only for jobs that ask more of them than to fit.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ...shared.classad import ClassAd, ClassAdSyntaxError, clauses, is_true, parse, references
from ...shared.matching.fit import RESOURCES, slot_accepts
from .policy import Ranking, texts_of
from .supply import FreeSlot, Supply

Rank = tuple[float, ...]

_REQUESTS = tuple(f"Request{name}" for name in RESOURCES)
_SIZE_CLAUSES = frozenset(f"(TARGET.{name} >= Request{name})" for name in RESOURCES)


class Question(NamedTuple):
    """What a job asks of a slot, apart from its size."""

    job: ClassAd
    key: Hashable  # the same for jobs that must get the same answers
    slot_names: frozenset[str]  # the attributes that the answers can depend on


@dataclass(eq=False, slots=True)
class Kind:
    sample: ClassAd
    reads_job: bool  # so that only the very same job is sure of the same answer
    slots: list[FreeSlot] = field(default_factory=list)  # by stamp; some may be gone
    sweep_at: int = 8
    ranks: dict[Hashable, Rank | None] = field(default_factory=dict)

    def add(self, slot: FreeSlot) -> None:
        if len(self.slots) >= self.sweep_at:
            self.sweep()
        self.slots.append(slot)

    def sweep(self) -> None:
        self.slots = [slot for slot in self.slots if not slot.is_gone]
        self.sweep_at = 2 * len(self.slots) + 8

    def least_size(self, job: ClassAd) -> tuple[float, ...]:
        return tuple(job.real(name, 1.0, target=self.sample) for name in _REQUESTS)


class _Sorting:
    """The kinds that one set of attributes tells apart."""

    def __init__(self, names: frozenset[str]) -> None:
        self._texts = [f"MY.{name}" for name in sorted(names)]
        self._kinds: dict[Hashable, Kind] = {}
        self._seen = 0
        self.stocked: dict[Kind, int] = {}  # in order of their newest slot's stamp

    def catch_up(self, supply: Supply) -> None:
        if self._seen == supply.stamp:
            return
        for slot in reversed(list(supply.free_since(self._seen))):
            kind = self._kind_of(slot.ad)
            kind.add(slot)
            self.stocked.pop(kind, None)
            self.stocked[kind] = slot.stamp
        self._seen = supply.stamp

    def _kind_of(self, slot: ClassAd) -> Kind:
        own, of_job = references(slot, self._texts)
        key = frozenset(zip(own, map(slot.find, own), strict=True))
        if key not in self._kinds:
            self._kinds[key] = Kind(slot, bool(of_job))
        return self._kinds[key]


class Catalogue:
    """Answers may depend on the time, so a catalogue serves for one interval only."""

    def __init__(self, supply: Supply, ranking: Ranking) -> None:
        self._supply = supply
        self._ranking = ranking
        self._sortings: dict[frozenset[str], _Sorting] = {}

    def suitable(self, question: Question, since: int) -> Iterator[tuple[Rank, Kind]]:
        """The kinds that have gained a slot after this stamp, and that suit the job if it fits."""
        sorting = self._sortings.get(question.slot_names)
        if sorting is None:
            sorting = self._sortings[question.slot_names] = _Sorting(question.slot_names)
        sorting.catch_up(self._supply)
        empty = []
        for kind, stamp in reversed(sorting.stocked.items()):
            if stamp <= since:
                break
            while kind.slots and kind.slots[-1].is_gone:
                kind.slots.pop()
            if not kind.slots:
                empty.append(kind)
            elif (rank := self._rank(question, kind)) is not None:
                yield rank, kind
        for kind in empty:
            del sorting.stocked[kind]

    def _rank(self, question: Question, kind: Kind) -> Rank | None:
        job, slot = question.job, kind.sample
        key = job if kind.reads_job else question.key
        if key not in kind.ranks:
            suits = is_true(job.evaluate("KunturRequirements", slot)) and slot_accepts(slot, job)
            kind.ranks[key] = self._ranking.of(job, slot) if suits else None
        return kind.ranks[key]


def question_of(job: ClassAd, ranking: Ranking) -> Question:
    asking = ClassAd({"KunturRequirements": _without_sizes(job.text("Requirements"))}, job)
    pool_names = set().union(*references(ClassAd(), texts_of(ranking)))
    asked = ["MY.KunturRequirements", "MY.Rank", *(f"MY.{n}" for n in pool_names if n in job)]
    own = references(asking, asked)[0]
    # A slot's policy may read any of the job's attributes, and those may read the slot's.
    every = [text for name, text in job.own().items() if name.lower() != "requirements"]
    of_slot = references(asking, [*asked, *every])[1] | pool_names | {"requirements", "rank"}
    key = frozenset(zip(own, map(asking.find, own), strict=True))
    return Question(asking, key, frozenset(filter(str.isidentifier, of_slot)))


def _without_sizes(requirements: str | None) -> str:
    try:
        kept = [f"({clause})" for clause in clauses(parse(requirements or "undefined"))]
    except ClassAdSyntaxError:
        return "error"
    return " && ".join(clause for clause in kept if clause not in _SIZE_CLAUSES) or "true"
