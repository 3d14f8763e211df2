"""The best free slot for a want, found by striking out whole sets of slots at a time."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from ...shared.classad import ClassAd
from ...shared.matching.fit import Resources, claim_size, portion, requests_of
from .catalogue import Catalogue
from .criteria import Criterion, Question, least_size
from .free_slots import FreeSlot
from .inputs import OWN_JOB, UNSTEADY, Names, inputs
from .kinds import Answers, Kind
from .search_time import check_cost, check_time, checked_fit
from .slot_sets import SlotSet, without


class _Inquiry:
    """One criterion for one job. Its answers are shared with all jobs that must get the same."""

    def __init__(self, criterion: Criterion, job: ClassAd, catalogue: Catalogue) -> None:
        self._criterion = criterion
        self._job = job
        self._catalogue = catalogue
        self._sorting = catalogue.sorting(criterion.slot_names)
        self._answers: dict[Names, Answers] = {}  # by what a kind of slot reads of the job

    def examine(self, number: int) -> tuple[Kind, Answers]:
        """The slot's kind, which has its grade under these answers."""
        kind = self._sorting.kind_at.get(number) or self._sorting.sort(number)
        answers = self._answers.get(kind.job_names) or self._join(kind)
        if answers is None:
            return self.examine(number)
        if answers not in kind.grades:
            check_time()
            grade = self._criterion.grade(self._job, kind.sample)
            check_cost(kind.sample)
            answers.record(kind, grade)
        return kind, answers

    def failing(self, slots: SlotSet) -> SlotSet:
        """All that are alike to one that has failed. Some may lie outside `slots`."""
        self._sorting.include(slots)
        failed = 0
        for answers in self._answers.values():
            failed |= answers.grades.at_least(1)
        return failed

    def best(self, slots: SlotSet) -> SlotSet:
        if self._criterion.resource is not None:
            return self._catalogue.largest(slots, self._criterion.resource)
        best, highest, unseen = 0, -1, slots
        for answers in self._answers.values():
            if top := slots & answers.graded:
                unseen ^= top
                if len(answers.given) > 1:
                    top = answers.grades.highest(top)
                grade = self._sorting.kind_at[top.bit_length() - 1].grades[answers]
                if grade >= highest:
                    best, highest = top | best if grade == highest else top, grade
        if not unseen:
            return best
        self._grade(unseen)
        return self.best(slots)

    def _grade(self, slots: SlotSet) -> None:
        self._sorting.include(slots)
        while slots:
            slots = without(slots, self.examine(slots.bit_length() - 1)[1].graded)

    def _join(self, kind: Kind) -> Answers | None:
        """None if slots had to be sorted more finely, since the job reads them in return."""
        job, criterion = self._job, self._criterion
        names = {*criterion.job_names, *kind.job_names}
        own, of_slot = inputs(job, list(filter(None, map(job.find, names))))
        if not of_slot.issubset(self._sorting.names):
            finer = tuple(sorted(of_slot.union(self._sorting.names)))
            self._sorting, self._answers = self._catalogue.sorting(finer), {}
            return None
        texts = {name: job.find(name) for name in names | own}
        likeness = job if OWN_JOB in texts else frozenset(texts.items())
        key = criterion.identity, kind.job_names, likeness
        self._answers[kind.job_names] = self._sorting.answers.setdefault(key, Answers())
        return self._answers[kind.job_names]


class Candidate(NamedTuple):
    slot: FreeSlot
    claim: Resources | None  # None if a closer look showed that it does not suit


class Candidates:
    """For one job, until the catalogue forgets its kinds."""

    def __init__(self, job: ClassAd, question: Question, catalogue: Catalogue) -> None:
        self._job = job
        self._question = question
        self._catalogue = catalogue
        self._least = least_size(job, question)
        self._is_size_unsteady = UNSTEADY in question.size_names
        self._objectors: set[_Inquiry] = set()
        self._requests = requests_of(job)

    # In a full pool most jobs fit nowhere, and never come as far as these.
    @cached_property
    def _conditions(self) -> list[_Inquiry]:
        return [_Inquiry(each, self._job, self._catalogue) for each in self._question.conditions]

    @cached_property
    def _ranks(self) -> list[_Inquiry]:
        return [_Inquiry(each, self._job, self._catalogue) for each in self._question.ranks]

    def in_order(self, passed: SlotSet, tried: int) -> Iterator[Candidate]:
        """Best first, until the supply changes. No slot with a stamp up to `tried` suits."""
        catalogue = self._catalogue
        catalogue.catch_up()
        slots = catalogue.fitting(self._least) if self._least else 0
        sizing = catalogue.having(self._question.size_names) if self._question.size_names else 0
        if sizing:
            slots = without(slots, sizing) | sizing & catalogue.newer_than(tried)
        if not (slots := without(slots, passed) if passed else slots):
            return
        for condition in self._objectors:
            slots = without(slots, condition.failing(slots))
        equals = 0
        while slots:
            equals = equals & slots or self._best(slots)
            slot = catalogue.oldest(equals)
            slots ^= (bit := 1 << slot.number)
            is_unsure = self._is_size_unsteady or bool(sizing & bit)
            for condition in self._conditions:
                kind, answers = condition.examine(slot.number)
                if kind.grades[answers]:
                    self._objectors.add(condition)
                    slots = without(slots, condition.failing(slots))
                    break
                is_unsure = is_unsure or kind.is_unsteady
            else:
                yield Candidate(
                    slot, checked_fit(self._job, slot.ad) if is_unsure else self._claim(slot)
                )

    def _best(self, slots: SlotSet) -> SlotSet:
        for rank in self._ranks:
            if slots.bit_count() == 1:
                break
            slots = rank.best(slots)
        return slots

    def _claim(self, slot: FreeSlot) -> Resources | None:
        if slot.is_partitionable and not self._question.needs_devices:
            return portion(self._requests, slot.size)
        return claim_size(self._job, slot.ad)
