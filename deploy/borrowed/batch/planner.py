"""Decides how many allocations to ask for or give back. It does no I/O, and reads no clock."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import NamedTuple

# A schedd announces new jobs at once, but that they have started only every 5 s.
STEADY_SECONDS = 7
# Jobs that leave a free slot unused for this long wait for something else, such as a limit.
BLOCKED_SECONDS = 20


class IdleJobs(NamedTuple):
    """An autocluster's waiting jobs, and where they fit."""

    waiting: int
    per_allocation: int  # how many of them a new allocation holds
    room: Mapping[str, int]  # how many each free slot holds, if any
    together: int = 1  # how many must start at once, as the nodes of a parallel job do


def allocations_needed(demand: Iterable[IdleJobs], limit: int) -> int:
    """The allocations that would hold the jobs for which the free slots have no room."""
    free: defaultdict[str, Fraction] = defaultdict(lambda: Fraction(1))
    needed = Fraction(0)
    for waiting, per_allocation, room, together in demand:
        if not per_allocation or together > limit * per_allocation + sum(room.values()):
            continue
        for slot, jobs in room.items():
            placed = min(waiting, math.floor(free[slot] * jobs))
            free[slot] -= Fraction(placed, jobs)
            waiting -= placed
        needed += Fraction(waiting, per_allocation)
    return min(limit, math.ceil(needed))


class AllocationCounts(NamedTuple):
    """A source's allocations that have not ended."""

    pending: int
    starting: int  # they run, but their workers have yet to join
    joined: int


class AllocationPlanner:
    """Follows the demand, and acts on a lack or a surplus once that has lasted.

    It gives back only pending allocations. One that runs is given back by its own idle worker.
    """

    def __init__(self, limit: int, now: float) -> None:
        self._limit = limit
        self._lacks = deque([(now, 0)])  # the allocations that were lacking, and when
        self._room_since: dict[str, float] = {}  # by autocluster
        self._machines_seen = -math.inf

    def decide(
        self, demand: Mapping[str, IdleJobs], held: AllocationCounts, has_machines: bool, now: float
    ) -> int:
        """The number of allocations to ask for; or if negative, of pending ones to cancel."""
        self._room_since = since = {
            name: self._room_since.get(name, now)
            for name, jobs in demand.items()
            if sum(jobs.room.values()) >= jobs.together
        }
        unblocked = (
            jobs for name, jobs in demand.items() if now - since.get(name, now) < BLOCKED_SECONDS
        )
        lack = allocations_needed(unblocked, self._limit) - held.pending - held.starting
        self._lacks.append((now, lack))
        while self._lacks[1][0] <= now - STEADY_SECONDS:
            self._lacks.popleft()
        recent = [each for _, each in self._lacks]
        if has_machines:
            self._machines_seen = now
        if lack <= 0:
            return max(min(0, max(recent)), -held.pending)
        # With no machine to start them, the jobs are sure to be waiting still.
        is_sure = now - self._machines_seen > STEADY_SECONDS
        return max(0, min(lack if is_sure else min(recent), self._limit - sum(held)))
