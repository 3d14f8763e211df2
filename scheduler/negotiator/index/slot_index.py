"""An index of the free slots, by size and by class, and the search in it for a job's best slot.

Slots are grouped into classes, so that like slots are evaluated once for like jobs. Few machines
agree in all that a job reads, but many agree in what one term reads. So there is a partition for
each set of attributes, and a slot is classified only once someone asks about it.
"""

import operator
from collections.abc import Hashable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from ....shared.classad import ClassAd
from ....shared.classad.parser import parse_text
from ....shared.matching.fit import RESOURCES, Resources, claim_size, quantized_claim, requests_of
from ..ads import MAX_AMOUNT, FreeSlot, FreeSlots
from .search_time import check_cost, check_time, checked_fit
from .slot_sets import BitSlices, SlotSet, numbers_in, without
from .terms import PER_JOB, PER_SLOT, VOLATILE, JobTerms, MatchTerm, Names, dependencies, min_size

# The evaluations of one condition that a search spends to learn how many slots there are.
_LOOK_AHEAD = 8
# If none of so many slots takes the same claim as the best one, a job stops looking for more.
_SAMPLE_SLOTS = 8


@dataclass(eq=False, slots=True)
class Scores:
    """The scores that one term has given to slots, for all jobs that it cannot tell apart."""

    scored: SlotSet = 0
    by_slot: BitSlices = field(default_factory=BitSlices)
    given: set[int] = field(default_factory=set)

    def record(self, slot_class: "SlotClass", score: int) -> None:
        slot_class.scores[self] = score
        self.given.add(score)
        self.scored |= slot_class.slots
        self.by_slot.change(slot_class.slots, 0, score)


@dataclass(eq=False, slots=True)
class SlotClass:
    """The free slots that agree in some attributes, and one sample ad that stands for them."""

    sample: ClassAd
    names: Names  # the attributes in which its slots are alike
    job_names: Names  # those of the job that they read in turn
    is_volatile: bool
    slots: SlotSet = 0
    scores: dict[Scores, int] = field(default_factory=dict)
    resized: dict[Hashable, "SlotClass"] = field(default_factory=dict)  # after a match is cut out


class SlotPartition:
    """The classes of slots that some attributes, and those that they refer to, tell apart."""

    def __init__(self, names: Names, slots: Mapping[int, FreeSlot]) -> None:
        self.names = names
        self.reads = set(names)
        self.classified: SlotSet = 0
        self.volatile: SlotSet = 0  # those whose class is
        self.classes: list[SlotClass] = []  # with PER_SLOT, only patterns without slots
        self.scores: dict[Hashable, Scores] = {}
        self._slots = slots
        self.class_at: dict[int, SlotClass] = {}
        # For names and their texts: a class, or the further names to look at.
        self._steps: dict[tuple[Names, tuple[str | None, ...]], SlotClass | Names] = {}

    def include(self, slots: SlotSet) -> None:
        if unclassified := without(slots, self.classified):
            members: dict[SlotClass, list[int]] = {}
            for number in numbers_in(unclassified):
                members.setdefault(self._class_of(self._slots[number].ad), []).append(number)
            for slot_class, numbers in members.items():
                self._move(numbers, None, slot_class)

    def classify(self, number: int) -> SlotClass:
        slot_class = self._class_of(self._slots[number].ad)
        self._move([number], self.class_at.get(number), slot_class)
        return slot_class

    def by_class(self, slots: list[FreeSlot]) -> dict[SlotClass, list[int]]:
        """The numbers of those slots that are classified."""
        members: dict[SlotClass, list[int]] = {}
        for slot in slots:
            if slot_class := self.class_at.get(slot.number):
                members.setdefault(slot_class, []).append(slot.number)
        return members

    def resize(self, slots: list[FreeSlot]) -> None:
        """Reclassify slots that have changed only in what they have `left`, and all by as much."""
        for old, numbers in self.by_class(slots).items():
            sample = self._slots[numbers[0]]
            key = tuple([pair for pair in sample.left.items() if pair[0].lower() in self.reads])
            new = old.resized.get(key) or self._class_of(sample.ad)
            if new.names == old.names:
                old.resized[key] = new
                self._move(numbers, old, new)
            else:
                for number in numbers:
                    self.classify(number)

    def _move(self, numbers: list[int], old: SlotClass | None, new: SlotClass) -> None:
        if old is new:
            return
        slots = 0
        for number in numbers:
            self.class_at[number] = new
            slots |= 1 << number
        new.slots |= slots
        if old:
            old.slots ^= slots
        else:
            self.classified |= slots
        if new.is_volatile != bool(old and old.is_volatile):
            self.volatile ^= slots
        before, after = old.scores if old else {}, new.scores
        for scores, score in before.items():
            scores.by_slot.change(slots, score, after.get(scores, 0))
            if scores not in after:
                scores.scored ^= slots
        for scores, score in after.items():
            if scores not in before:
                scores.by_slot.change(slots, 0, score)
                scores.scored ^= slots

    def _class_of(self, slot: ClassAd) -> SlotClass:
        step: SlotClass | Names = self.names
        while not isinstance(step, SlotClass):
            key = step, tuple(map(slot.find, step))
            if key not in self._steps:
                self._steps[key] = self._next_step(slot, *key)
            step = self._steps[key]
        if step.is_volatile and PER_SLOT in step.names:
            return SlotClass(slot, step.names, step.job_names, is_volatile=True)
        return step

    def _next_step(
        self, slot: ClassAd, names: Names, texts: tuple[str | None, ...]
    ) -> SlotClass | Names:
        # What this slot seeks in the job counts too, since another slot may have it itself.
        formulas = [text for text in texts if text and parse_text(text).constant is None]
        own, of_job = dependencies(slot, formulas) if formulas else (set(), set())
        if further := (own | of_job).difference(names):
            self.reads |= further
            return tuple(sorted(further.union(names)))
        self.classes.append(SlotClass(slot, names, tuple(sorted(of_job)), VOLATILE in names))
        return self.classes[-1]


class SlotIndex:
    """Answers queries for sets of free slots: by size, by age and by attributes."""

    def __init__(self, free: FreeSlots) -> None:
        self._free = free
        self._partitions: dict[Names, SlotPartition] = {}
        self._sizes = [BitSlices() for _ in RESOURCES]
        self._fitting: list[dict[int, SlotSet]] = [{} for _ in RESOURCES]  # since the last change
        self._latest: dict[int, FreeSlot] = {}  # by number, kept until the number is reused
        self._on_offer: SlotSet = 0
        self._stamps = BitSlices()

    def forget_classes(self) -> None:
        self._partitions = {}

    def partition(self, names: Names) -> SlotPartition:
        if names not in self._partitions:
            self._partitions[names] = SlotPartition(names, self._free.numbered)
        return self._partitions[names]

    def catch_up(self) -> None:
        """Take in the slots that have changed. Call it before any query."""
        changed = self._free.changed
        if not changed:
            return
        for known in self._fitting:
            known.clear()
        cuts: dict[int, list[FreeSlot]] = {}  # by stamp
        for number in changed:
            if not (slot := self._free.numbered.get(number)):
                self.withhold(number)
            elif (old := self._latest.get(number)) and old.stamp == slot.cut_from:
                cuts.setdefault(slot.stamp, []).append(slot)
            else:
                self._enter(slot)
        for slots in cuts.values():
            self._enter_cut(slots)
        changed.clear()

    def withhold(self, number: int) -> None:
        """Leave a slot out until it changes."""
        self._on_offer = without(self._on_offer, 1 << number)

    def fitting(self, least: tuple[int, ...]) -> SlotSet:
        slots = self._on_offer
        for slices, known, amount in zip(self._sizes, self._fitting, least, strict=True):
            if (enough := known.get(amount)) is None:
                enough = known[amount] = slices.at_least(amount)
            if not (slots := slots & enough):
                break
        return slots

    def having(self, names: Names) -> SlotSet:
        """The slots that have any of these attributes; with PER_SLOT among them, all."""
        partition = self.partition(names)
        partition.include(self._on_offer)
        for slot_class in partition.classes:
            if not any(map(slot_class.sample.find, names)):
                return without(self._on_offer, slot_class.slots)
        return self._on_offer

    def newer_than(self, stamp: int) -> SlotSet:
        return self._on_offer & self._stamps.at_least(stamp + 1)

    def oldest(self, slots: SlotSet) -> FreeSlot:
        """The slot that has been unchanged for longest.

        That spreads jobs over equal machines, and one that fails its jobs fast gets no more for it.
        """
        if slots & (slots - 1):
            slots = self._stamps.lowest(slots)
        return self._latest[slots.bit_length() - 1]

    def several_oldest(self, slots: SlotSet, count: int) -> list[FreeSlot]:
        return [self._latest[number] for number in self._stamps.first(slots, count)]

    def largest(self, slots: SlotSet, resource: int) -> SlotSet:
        return self._sizes[resource].highest(slots)

    def _enter(self, slot: FreeSlot) -> None:
        number = slot.number
        old, bit = self._latest.get(number), 1 << number
        self._latest[number] = slot
        self._on_offer |= bit
        self._stamps.change(bit, old.stamp if old else 0, slot.stamp)
        sizes = zip(self._sizes, old.size if old else (0, 0, 0), slot.size, strict=True)
        for slices, before, after in sizes:
            slices.change(bit, before, after)
        if old is None:
            return
        for partition in self._partitions_reading(_differing(old, slot)):
            if number in partition.class_at:
                partition.classify(number)

    def _enter_cut(self, slots: list[FreeSlot]) -> None:
        """`_enter` for slots that have each lost the same resources to a match."""
        first, together = slots[0], 0
        taken = list(map(operator.sub, self._latest[first.number].size, first.size))
        for slot in slots:
            self._latest[slot.number] = slot
            together |= 1 << slot.number
        self._on_offer |= together
        if len(slots) == 1:
            self._stamps.change(together, first.cut_from, first.stamp)
        else:
            self._stamps.assign(together, first.stamp)
        for slices, amount in zip(self._sizes, taken, strict=True):
            slices.subtract(together, amount)
        for partition in self._partitions_reading(_touched_by(*first.left)):
            partition.resize(slots)

    def _partitions_reading(self, names: Set[str] | None) -> list[SlotPartition]:
        """The partitions that read any of these names. None stands for all."""
        return [
            partition
            for partition in self._partitions.values()
            if names is None or not partition.reads.isdisjoint(names)
        ]


def _differing(old: FreeSlot, new: FreeSlot) -> Set[str] | None:
    if old.advertised is new.advertised:
        return _touched_by(*old.left, *new.left)
    if old.advertised.parent is not new.advertised.parent:
        return None
    changes = old.advertised.own().items() ^ new.advertised.own().items()
    return _touched_by(*old.left, *new.left, *(name for name, _ in changes))


@lru_cache(maxsize=64)
def _touched_by(*changed: str) -> frozenset[str]:
    return frozenset((*map(str.lower, changed), PER_SLOT))


class _TermEvaluator:
    """Evaluates one term for one job. All jobs that must get the same scores share them."""

    def __init__(self, term: MatchTerm, job: ClassAd, index: SlotIndex) -> None:
        self._term = term
        self._job = job
        self._index = index
        self._partition = index.partition(term.slot_names)
        self._scores: dict[Names, Scores] = {}  # by what a class of slots reads of the job

    def examine(self, number: int) -> tuple[SlotClass, Scores]:
        """Return the slot's class and the scores, in which the class now has one."""
        slot_class = self._partition.class_at.get(number) or self._partition.classify(number)
        scores = self._scores.get(slot_class.job_names) or self._find_scores(slot_class)
        if scores is None:
            return self.examine(number)
        if scores not in slot_class.scores:
            check_time()
            score = self._term.score(self._job, slot_class.sample)
            check_cost(slot_class.sample)
            scores.record(slot_class, score)
        return slot_class, scores

    def failing(self, slots: SlotSet) -> SlotSet:
        """The slots that are like one that has failed. Some may lie outside `slots`."""
        self._partition.include(slots)
        failed = 0
        for scores in self._scores.values():
            failed |= scores.by_slot.at_least(1)
        return failed

    def passing(self, slots: SlotSet, evaluations: int) -> SlotSet:
        """Those of `slots` that are known to meet the condition, after so many more evaluations."""
        while True:
            scored = failed = 0
            for scores in self._scores.values():
                scored |= scores.scored
                failed |= scores.by_slot.at_least(1)
            if not (evaluations and (unseen := without(slots, scored))):
                return without(slots & scored, failed)
            self._score(unseen, evaluations)
            evaluations = 0

    @property
    def volatile(self) -> SlotSet:
        return self._partition.volatile

    def rises(self, slots: list[FreeSlot], claim: Resources) -> bool:
        """Whether any of these slots would rank higher with the claim taken out of it."""
        reads = self._partition.reads
        if self._term.resource is not None or reads.isdisjoint(_touched_by(*claim)):
            return False
        for slot_class in self._partition.by_class(slots):
            sample = slot_class.sample
            left = {name: str(sample.integer(name) - amount) for name, amount in claim.items()}
            check_time()
            score = self._term.score(self._job, ClassAd(left, sample))
            check_cost(sample)
            if score > slot_class.scores[self._scores[slot_class.job_names]]:
                return True
        return False

    def best(self, slots: SlotSet) -> SlotSet:
        if self._term.resource is not None:
            return self._index.largest(slots, self._term.resource)
        best, highest, unseen = 0, -1, slots
        for scores in self._scores.values():
            if top := slots & scores.scored:
                unseen ^= top
                if len(scores.given) > 1:
                    top = scores.by_slot.highest(top)
                score = self._partition.class_at[top.bit_length() - 1].scores[scores]
                if score >= highest:
                    best, highest = top | best if score == highest else top, score
        if not unseen:
            return best
        self._score(unseen, unseen.bit_count())
        return self.best(slots)

    def _score(self, slots: SlotSet, evaluations: int) -> None:
        self._partition.include(slots)
        for _ in range(evaluations):
            if not (slots := without(slots, self.examine(slots.bit_length() - 1)[1].scored)):
                return

    def _find_scores(self, slot_class: SlotClass) -> Scores | None:
        """Find this job's scores. None if it reads more of slots, so the partition was refined."""
        job, term = self._job, self._term
        names = {*term.job_names, *slot_class.job_names}
        own, of_slot = dependencies(job, list(filter(None, map(job.find, names))))
        if not of_slot.issubset(self._partition.names):
            finer = tuple(sorted(of_slot.union(self._partition.names)))
            self._partition, self._scores = self._index.partition(finer), {}
            return None
        texts = {name: job.find(name) for name in names | own}
        job_class = job if PER_JOB in texts else frozenset(texts.items())
        key = term.identity, slot_class.job_names, job_class
        self._scores[slot_class.job_names] = self._partition.scores.setdefault(key, Scores())
        return self._scores[slot_class.job_names]


class Candidate(NamedTuple):
    """A slot for a job, and what the job would take of it."""

    slot: FreeSlot
    claim: Resources | None  # None if a full evaluation showed that it does not suit
    # The slots that are yet to be yielded, though they may not suit:
    peers: SlotSet  # those that are as good for the job
    equals: SlotSet  # those that the pool's tie-break does not put behind either
    sizing: SlotSet  # those that have a say in the job's size


class Candidates:
    """Searches the index for one job. It is valid until the index forgets its classes."""

    def __init__(self, job: ClassAd, terms: JobTerms, index: SlotIndex) -> None:
        self._job = job
        self._terms = terms
        self._index = index
        self._min_size = min_size(job, terms)
        self.least_size = None if terms.size_names else self._min_size  # in any slot
        self._is_size_volatile = VOLATILE in terms.size_names
        self._failed_conditions: set[_TermEvaluator] = set()
        self._requested = requests_of(job)
        self.is_bulk_useless = False  # set once `further` has shown that

    # In a full pool most jobs fit nowhere, and never come as far as these.
    @cached_property
    def _conditions(self) -> list[_TermEvaluator]:
        return [_TermEvaluator(each, self._job, self._index) for each in self._terms.conditions]

    @cached_property
    def _ranks(self) -> list[_TermEvaluator]:
        return [_TermEvaluator(each, self._job, self._index) for each in self._terms.ranks]

    @cached_property
    def _tie_breaks(self) -> list[_TermEvaluator]:
        term = self._terms.tie_break
        return [_TermEvaluator(term, self._job, self._index)] if term else []

    @cached_property
    def _usual_claim(self) -> tuple[Resources, tuple[int, ...]]:
        """What the job takes of a partitionable slot with room to spare, and that as a size."""
        claim = quantized_claim(self._requested, [MAX_AMOUNT] * len(RESOURCES))
        return claim, tuple(claim.values())

    def in_order(self, passed: SlotSet, tried: int) -> Iterator[Candidate]:
        """Yield slots best first, until any changes. Those with a stamp up to `tried` failed."""
        index = self._index
        index.catch_up()
        slots = index.fitting(self._min_size) if self._min_size else 0
        sizing = index.having(self._terms.size_names) if self._terms.size_names else 0
        if sizing:
            slots = without(slots, sizing) | sizing & index.newer_than(tried)
        if not (slots := without(slots, passed) if passed else slots):
            return
        for condition in self._failed_conditions:
            slots = without(slots, condition.failing(slots))
        peers = equals = 0
        while slots:
            peers = peers & slots or _best(self._ranks, slots)
            equals = equals & slots or _best(self._tie_breaks, peers)
            slot = index.oldest(equals)
            slots ^= (bit := 1 << slot.number)
            is_unsure = self._is_size_volatile or bool(sizing & bit)
            for condition in self._conditions:
                slot_class, scores = condition.examine(slot.number)
                if slot_class.scores[scores]:
                    self._failed_conditions.add(condition)
                    slots = without(slots, condition.failing(slots))
                    break
                is_unsure = is_unsure or slot_class.is_volatile
            else:
                claim = checked_fit(self._job, slot.ad) if is_unsure else self._claim(slot)
                yield Candidate(slot, claim, peers ^ bit, equals ^ bit, sizing)

    def count_peers(self, best: Candidate) -> int:
        """How many other slots, at least, suit the job as well as this one does."""
        slots = without(best.peers, best.sizing)
        for condition in self._conditions:
            slots = condition.passing(slots, _LOOK_AHEAD)
        return slots.bit_count()

    def further(self, best: Candidate, claim: Resources, count: int) -> list[FreeSlot]:
        """Up to `count` slots that would each be a best one for the next job, with that claim.

        Each slot takes one job, so it is judged as it is now. That holds even where requirements
        and ranks read what is left, unless a job makes its slot rank higher for the next one.
        """
        slots = self._index.several_oldest(best.equals, count)
        is_full_sample = len(slots) >= _SAMPLE_SLOTS
        if not best.slot.is_partitionable:  # it is taken whole
            slots = [slot for slot in slots if slot.size == best.slot.size]
        suitable = chosen = sum(1 << slot.number for slot in slots)
        unsure = chosen if self._is_size_volatile else best.sizing
        for condition in self._conditions:
            suitable = condition.passing(suitable, count)
            unsure |= condition.volatile
        if suitable != chosen:
            slots = [slot for slot in slots if suitable >> slot.number & 1]
        checked = set(numbers_in(suitable & unsure))
        slots = [
            slot
            for slot in slots
            if claim
            == (checked_fit(self._job, slot.ad) if slot.number in checked else self._claim(slot))
        ]
        ranks = (*self._ranks, *self._tie_breaks)
        if slots and any(rank.rises([best.slot, *slots], claim) for rank in ranks):
            self.is_bulk_useless = True
            return []
        self.is_bulk_useless = is_full_sample and not slots
        return slots

    def _claim(self, slot: FreeSlot) -> Resources | None:
        if not slot.is_partitionable or self._terms.needs_devices:
            return claim_size(self._job, slot.ad)
        claim, size = self._usual_claim
        free = slot.size
        has_room = free[0] >= size[0] and free[1] >= size[1] and free[2] >= size[2]
        return claim if has_room else quantized_claim(self._requested, slot.size)


def _best(ranks: list[_TermEvaluator], slots: SlotSet) -> SlotSet:
    for rank in ranks:
        if not slots & (slots - 1):
            break
        slots = rank.best(slots)
    return slots
