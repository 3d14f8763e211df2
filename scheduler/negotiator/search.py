"""Looking through busy machines for the best places, at a bounded cost."""

import heapq
import itertools
import math
from collections.abc import Iterator
from typing import Generic, TypeVar

from .sites import Site
from .supply import MachineView
from .wants import Want

T = TypeVar("T")
Cost = tuple[float, ...]  # lower is better

# Slots to examine. A pool that plans less often has more to put right each time.
_SLOTS_PER_SECOND = 400
_LEAST_SLOTS = 2000
_MOST_SLOTS = 20_000
_GLANCE = 0.05  # what it costs to pass a machine by, in slots
# New wants may use up every budget, and the old ones must still get another turn.
_LONGEST_ROTA = 100
_FIRST_CHOICES = 16
_FURTHER_CHOICES = 3


class Search:
    """A walk round the machines, which one want takes up where another stopped."""

    def __init__(self) -> None:
        self._position = 0
        self._budget = 0.0
        self._begun = math.inf
        self._had_turn: set[Want] = set()
        self._searches = itertools.cycle(range(_LONGEST_ROTA))

    def begin(self, now: float) -> None:
        if next(self._searches) == 0 or self._budget > 0:
            self._had_turn.clear()
        earned, self._begun = (now - self._begun) * _SLOTS_PER_SECOND, now
        self._budget = min(max(earned, _LEAST_SLOTS), _MOST_SLOTS)

    def admits(self, want: Want) -> bool:
        if self._budget <= 0 or want in self._had_turn:
            return False
        self._had_turn.add(want)
        self._budget -= 1
        return True

    def spend(self, site: Site) -> None:
        self._budget -= 1 + len(site.occupants)

    def walk(self, machines: list[MachineView]) -> Iterator[MachineView]:
        for _ in machines:
            if self._budget <= 0:
                return
            self._budget -= _GLANCE
            self._position = (self._position + 1) % len(machines)
            yield machines[self._position]


class Shortlist(Generic[T]):
    """The cheapest of the places found so far. Whoever needs many looks at more."""

    def __init__(self, found: Iterator[tuple[Cost, T]]) -> None:
        self._found = found
        self._heap: list[tuple[Cost, int, T]] = []
        self._order = itertools.count()
        self.widen(_FIRST_CHOICES)

    def widen(self, count: int = _FURTHER_CHOICES) -> None:
        for cost, place in itertools.islice(self._found, count):
            self.put_back(cost, place)

    def put_back(self, cost: Cost, place: T) -> None:
        heapq.heappush(self._heap, (cost, next(self._order), place))

    def take(self) -> tuple[Cost, T] | None:
        if not self._heap:
            return None
        cost, _, place = heapq.heappop(self._heap)
        return cost, place
