"""A round of matching. It costs what has changed, as a want skips the slots that it has tried."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from ...shared.classad import ClassAd, Expr, Value
from ...shared.matching.fit import Resources, fit
from .supply import FreeSlot, Supply
from .wants import Want, Wants


class Ranking(NamedTuple):
    """The pool's say in which slot a job gets, around the job's and the machine's own."""

    before: Expr | None = None
    after: Expr | None = None

    def of(self, job: ClassAd, slot: ClassAd) -> tuple[float, ...]:
        """Lower is better."""
        ranks = (
            self.before.evaluate(slot, job) if self.before else 0,
            job.evaluate("Rank", slot),
            slot.evaluate("Rank", job),
            self.after.evaluate(slot, job) if self.after else 0,
        )
        return tuple(-_number(rank) for rank in ranks)


class Pairing(NamedTuple):
    want: Want
    slot: FreeSlot
    claim: Resources


class _Candidates:
    """The slots that suit one want, best first, kept current as the round uses them up."""

    def __init__(self, want: Want, supply: Supply, ranking: Ranking) -> None:
        self.want = want
        self._supply = supply
        self._ranking = ranking
        self._seen = want.tried
        self._heap: list[tuple[tuple[float, ...], int, FreeSlot, Resources]] = []

    def best(self) -> Pairing | None:
        job = self.want.ad
        for slot in self._supply.free_since(self._seen):
            if claim := fit(job, slot.ad):
                entry = (self._ranking.of(job, slot.ad), slot.stamp, slot, claim)
                heapq.heappush(self._heap, entry)
        self._seen = self._supply.stamp
        while self._heap:
            *_, slot, claim = heapq.heappop(self._heap)
            if slot.machine.free.get(slot.name) is slot:
                return Pairing(self.want, slot, claim)
        self.want.tried = self._seen
        return None


def pairings(wants: Wants, supply: Supply, ranking: Ranking) -> Iterator[Pairing]:
    """Each must be promised before the next is asked for.

    The submitter with the fewest cores goes next, with their most urgent job that any slot suits.
    """
    if not supply.has_free_slots:
        return
    queues: dict[str, list[_Candidates]] = {}
    hopeful = (want for want in wants if want.unmet > 0 and want.tried < supply.stamp)
    for want in sorted(hopeful, key=_urgency, reverse=True):
        queues.setdefault(want.demand.submitter, []).append(_Candidates(want, supply, ranking))
    turns = [(supply.cores[submitter], submitter) for submitter in queues]
    heapq.heapify(turns)
    while turns and supply.has_free_slots:
        _, submitter = heapq.heappop(turns)
        if pairing := _next_pairing(queues[submitter]):
            yield pairing
            heapq.heappush(turns, (supply.cores[submitter], submitter))


def _next_pairing(queue: list[_Candidates]) -> Pairing | None:
    while queue:
        if queue[-1].want.unmet > 0 and (pairing := queue[-1].best()):
            return pairing
        queue.pop()
    return None


def _urgency(want: Want) -> tuple[int, tuple[int, int]]:
    return -want.demand.priority, want.demand.first


def _number(rank: Value) -> float:
    return float(rank) if isinstance(rank, int | float) and rank == rank else 0.0
