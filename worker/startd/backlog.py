"""Short jobs that wait here for the slots of their like, and how many more are wanted.

Nothing here reads a clock or starts a job.
"""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from ...shared.classad import ClassAd
from ...shared.collector.machines import Appetite

# A backlog is sized to last this part of the longest wait, so that few jobs are sent back.
_PLANNED_PART = 0.25
_NEW_SAMPLE_WEIGHT = 0.25
# It grows with the successes in a row, so a machine that fails jobs quickly draws none.
_JOBS_PER_SUCCESS = 4
_REMEMBERED_SECONDS = 5

LaneKey = tuple[str, str]  # a schedd, and one of its groups of like jobs


class Arrival(NamedTuple):
    """A match that has come in time."""

    schedd: str
    attempt: int
    group: str
    job: ClassAd
    beat_sent: float | None
    time: float


@dataclass(slots=True, eq=False)
class _Lane:
    slot: str  # a configured one that its jobs have had
    active: float  # when one of them last began or ended
    holders: dict[int, float] = field(default_factory=dict)  # attempts with a slot, and since when
    waiting: OrderedDict[int, Arrival] = field(default_factory=OrderedDict)
    seconds: float = 0.0  # for which a job holds its slot, on average
    successes: int = 0


class Backlog:
    def __init__(self) -> None:
        self.jobs_per_slot = 0
        self.longest_wait = 0.0
        self._lanes: dict[LaneKey, _Lane] = {}
        self._lane_of: dict[tuple[str, int], _Lane] = {}  # of holders and waiting attempts

    def __contains__(self, attempt: tuple[str, int]) -> bool:
        lane = self._lane_of.get(attempt)
        return lane is not None and attempt[1] in lane.waiting

    def began(self, arrival: Arrival, slot: str, now: float) -> None:
        key = arrival.schedd, arrival.group
        if (lane := self._lanes.get(key)) is None:
            lane = self._lanes[key] = _Lane(slot, now)
        lane.slot, lane.active, lane.holders[arrival.attempt] = slot, now, now
        self._lane_of[arrival.schedd, arrival.attempt] = lane

    def ended(self, schedd: str, attempt: int, now: float, *, succeeded: bool) -> None:
        """It keeps its slot until `left`."""
        if (lane := self._lane_of.get((schedd, attempt))) is None:
            return
        weight = _NEW_SAMPLE_WEIGHT if lane.seconds else 1
        lane.seconds += weight * (now - lane.holders[attempt] - lane.seconds)
        lane.successes = lane.successes + 1 if succeeded else 0
        lane.active = now

    def holders(self, key: LaneKey) -> list[int]:
        return list(self._lanes[key].holders) if key in self._lanes else []

    def add(self, arrival: Arrival) -> bool:
        """False unless jobs like it have run here of late.

        None need have a slot now. A refill travels further than the confirmation that frees the
        last one, and the matches for the freed slots are behind it.
        """
        lane = self._lanes.get((arrival.schedd, arrival.group))
        if lane is None or not self.jobs_per_slot:
            return False
        lane.waiting[arrival.attempt] = arrival
        self._lane_of[arrival.schedd, arrival.attempt] = lane
        return True

    def take_successor(self, schedd: str, attempt: int) -> Arrival | None:
        """The job that is next for this attempt's slot."""
        lane = self._lane_of.get((schedd, attempt))
        if lane is None or not lane.waiting:
            return None
        number, arrival = lane.waiting.popitem(last=False)
        del self._lane_of[schedd, number]
        return arrival

    def next_up(self, key: LaneKey, most: int, seconds: float) -> list[int]:
        """The first attempts that wait, if they are likely to begin within `seconds`."""
        lane = self._lanes[key]
        likely = int(seconds * len(lane.holders) / max(lane.seconds, 1e-6))
        return list(islice(lane.waiting, min(most, likely)))

    def left(self, schedd: str, attempt: int) -> list[Arrival]:
        """It has its slot no more. Returns the jobs that now have none to wait for."""
        if (lane := self._lane_of.pop((schedd, attempt), None)) is None:
            return []
        del lane.holders[attempt]
        return [] if lane.holders else self._empty(lane)

    def withdraw(self, schedd: str, attempt: int) -> Arrival | None:
        if (schedd, attempt) not in self:
            return None
        return self._lane_of.pop((schedd, attempt)).waiting.pop(attempt)

    def recall(self, key: LaneKey) -> list[Arrival]:
        return self._empty(self._lanes[key]) if key in self._lanes else []

    def expire(self, now: float) -> Iterator[Arrival]:
        """All that wait behind a job which has proved long, or for a slot that never came."""
        for key, lane in list(self._lanes.items()):
            if self._is_overdue(lane, now):
                lane.successes = 0
                yield from self._empty(lane)
            elif not lane.holders and now - lane.active > _REMEMBERED_SECONDS:
                yield from self._empty(self._lanes.pop(key))

    def next_expiry(self) -> float | None:
        firsts = (
            next(iter(each.waiting.values())) for each in self._lanes.values() if each.waiting
        )
        return min((first.time + self.longest_wait for first in firsts), default=None)

    def appetites(self, now: float) -> list[Appetite]:
        sizes = {key: self._size(lane, now) for key, lane in self._lanes.items()}
        return [
            Appetite(*key, lane.slot, len(lane.waiting), sizes[key])
            for key, lane in self._lanes.items()
            if sizes[key] or lane.waiting
        ]

    def _size(self, lane: _Lane, now: float) -> int:
        if not lane.successes:
            return 0
        seconds = max(lane.seconds, now - lane.active, 1e-6)
        per_slot = min(self.jobs_per_slot, int(self.longest_wait * _PLANNED_PART / seconds))
        return min(per_slot * max(1, len(lane.holders)), lane.successes * _JOBS_PER_SUCCESS)

    def _is_overdue(self, lane: _Lane, now: float) -> bool:
        first = next(iter(lane.waiting.values()), None)
        return first is not None and now >= first.time + self.longest_wait

    def _empty(self, lane: _Lane) -> list[Arrival]:
        arrivals = list(lane.waiting.values())
        lane.waiting.clear()
        for arrival in arrivals:
            del self._lane_of[arrival.schedd, arrival.attempt]
        return arrivals
