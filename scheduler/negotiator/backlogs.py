"""Machines' backlogs of short jobs: which to fill, and which to take back."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ...shared.collector.machines import Appetite
from ...shared.protocol.matching import Recall
from .pool import Pool
from .precedence import Precedence, Suitability, may_have_backlog
from .supply import MachineView
from .wants import Want

# A machine that has not obeyed a recall by then is out of reach, and so are its jobs.
RECALL_SECONDS = 1.0
_LOST_REFILL_SECONDS = 10
_MOST_LANES = 64  # of one machine, which is not trusted
_MOST_PER_REFILL = 512
_REFILL_BELOW = 0.75  # of its size, so that jobs come in batches


@dataclass(eq=False, slots=True)
class Lane:
    """One group's backlog on one machine."""

    machine: MachineView
    appetite: Appetite  # as last advertised
    want: Want | None = None
    believed: int = 0  # of the jobs said to wait: no more than it was given
    counted: int = 0  # in the want's `backlogged`
    refill: "Refill | None" = None  # until a heartbeat accounts for it
    first: tuple[int, int] | None = None  # the oldest job of its last refill
    declined_at_beat: int = 0  # it is not offered again before the next one
    recalled: float | None = None
    recalled_at_beat: int = 0


@dataclass(eq=False, slots=True)
class Refill:
    lane: Lane
    want: Want
    offered: int
    incarnation: str
    beat: int
    made: float
    jobs: int  # as offered, and then as granted
    last_attempt: int | None = None


class Review(NamedTuple):
    refills: list[Refill]
    recalls: list[tuple[str, Recall]]  # with each one's machine


class Backlogs:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._lanes: dict[MachineView, dict[tuple[str, str], Lane]] = {}
        self._suitability: Suitability = {}
        pool.supply.on_heartbeat = self._hear

    def __bool__(self) -> bool:
        return bool(self._lanes)

    def forget_answers(self) -> None:
        self._suitability = {}

    def review(self, slots_awaiting: Mapping[Want, int], now: float) -> Review:
        """After a whole round, which has kept so many free slots for backlogged jobs."""
        review = Review([], [])
        precedence = Precedence(self._pool, self._suitability, now)
        allowed: defaultdict[Want, list[Lane]] = defaultdict(list)
        for lane in self._live_lanes(now):
            if (want := lane.want) is None:
                self._recall(lane, "the negotiator does not know its jobs", review, now)
                continue
            first = lane.first or want.demand.first
            if objection := precedence.objection(want, lane.machine, lane.appetite.slot, first):
                self._recall(lane, objection, review, now)
            else:
                allowed[want].append(lane)
        for want, lanes in allowed.items():
            if lacking := slots_awaiting.get(want, 0):
                for lane in _fullest(lanes, lacking):
                    self._recall(lane, "a slot is free elsewhere", review, now)
            elif want.unmet > 0 and may_have_backlog(want):
                due = [lane for lane in lanes if precedence.is_next(want, lane.machine)]
                for refill in _refills(want, due, now):
                    review.refills.append(refill)
                    self._count(refill.lane)
        return review

    def answered(self, refill: Refill, attempts: list[int]) -> None:
        lane = refill.lane
        refill.want.offered -= refill.offered
        refill.jobs, refill.last_attempt = len(attempts), max(attempts, default=None)
        if lane.refill is refill:
            lane.refill = refill if attempts else None
            lane.declined_at_beat = 0 if attempts else refill.beat
            self._count(lane)

    def _hear(self, machine: MachineView, appetites: list[Appetite]) -> None:
        if not appetites and machine not in self._lanes:
            return
        lanes = self._lanes.setdefault(machine, {})
        advertised = {(each.schedd, each.group): each for each in appetites[:_MOST_LANES]}
        for key in advertised.keys() - lanes.keys():
            lanes[key] = Lane(machine, advertised[key])
        for key, lane in list(lanes.items()):
            lane.appetite = advertised.get(key) or Appetite(*key, lane.appetite.slot, 0, 0)
            if lane.refill and _has_arrived(lane.refill):
                lane.believed += lane.refill.jobs
                lane.refill = None
            lane.believed = min(lane.believed, max(0, lane.appetite.waiting))
            if not (lane.appetite.waiting or lane.refill):
                lane.recalled = None
            self._count(lane)
        self._drop_empty(machine)

    def _live_lanes(self, now: float) -> Iterator[Lane]:
        for machine, lanes in list(self._lanes.items()):
            for lane in lanes.values():
                if lane.refill and abs(now - lane.refill.made) > _LOST_REFILL_SECONDS:
                    lane.refill = None
                is_deaf = lane.recalled is not None and abs(now - lane.recalled) > RECALL_SECONDS
                if is_deaf:
                    lane.believed, lane.refill = 0, None
                self._count(lane)
                if not is_deaf:
                    yield lane
            self._drop_empty(machine)

    def _drop_empty(self, machine: MachineView) -> None:
        lanes = self._lanes[machine]
        for key, lane in list(lanes.items()):
            if not (lane.appetite.size or lane.appetite.waiting or lane.refill):
                del lanes[key]
        if not lanes:
            del self._lanes[machine]

    def _count(self, lane: Lane) -> None:
        if lane.want:
            lane.want.backlogged -= lane.counted
        lane.want = self._pool.wants.find(lane.appetite.schedd, lane.appetite.group)
        under_way = lane.refill.jobs if lane.refill else 0
        lane.counted = lane.believed + under_way
        if lane.want:
            lane.want.backlogged += lane.counted

    def _recall(self, lane: Lane, reason: str, review: Review, now: float) -> None:
        beat = lane.machine.heartbeat.beat
        if (lane.counted or lane.appetite.waiting) and lane.recalled_at_beat != beat:
            lane.recalled, lane.recalled_at_beat = lane.recalled or now, beat
            recall = Recall(lane.appetite.schedd, lane.appetite.group, reason)
            review.recalls.append((lane.machine.name, recall))


def _has_arrived(refill: Refill) -> bool:
    heartbeat = refill.lane.machine.heartbeat
    if heartbeat.incarnation != refill.incarnation:
        return True
    holdings = heartbeat.schedds.get(refill.want.schedd)
    return bool(holdings and refill.last_attempt and refill.last_attempt <= holdings.mark)


def _fullest(lanes: list[Lane], jobs: int) -> Iterator[Lane]:
    """Few that hold this many jobs."""
    for lane in sorted(lanes, key=lambda lane: (lane.recalled is None, -lane.counted)):
        if jobs <= 0:
            return
        jobs -= lane.counted
        yield lane


def _refills(want: Want, lanes: list[Lane], now: float) -> Iterator[Refill]:
    """The last jobs of a sweep are shared out evenly, so that its machines finish together."""
    for lane in lanes:
        even_part = math.ceil(want.idle / len(lanes))
        size, waiting = min(lane.appetite.size, even_part), max(0, lane.appetite.waiting)
        has_slots = lane.machine.cores[want.submitter] > 0
        if lane.refill or lane.recalled or not has_slots or waiting >= size * _REFILL_BELOW:
            continue
        heartbeat, jobs = lane.machine.heartbeat, min(size - waiting, want.unmet, _MOST_PER_REFILL)
        if jobs > 0 and heartbeat.beat != lane.declined_at_beat:
            want.offered += jobs
            lane.first = want.demand.first
            lane.refill = Refill(lane, want, jobs, heartbeat.incarnation, heartbeat.beat, now, jobs)
            yield lane.refill
