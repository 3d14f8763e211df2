"""Nodes whose jobs may be submitted, in order of priority and within their limits."""

import heapq
import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Mapping

from .graph import Node

_Entry = tuple[int, int, Node]


class ReadyNodes:
    """FINAL and SERVICE nodes are exempt from limits: they could wait for ever."""

    def __init__(self, category_limits: Mapping[str, int], *, depth_first: bool) -> None:
        self._limits = category_limits
        self._order = itertools.count(0, -1 if depth_first else 1)
        self._exempt: deque[Node] = deque()
        self._heap: list[_Entry] = []
        # A node of a full category is set aside, so that it is not passed over again and again.
        self._parked: defaultdict[str, list[_Entry]] = defaultdict(list)
        self._queued: Counter[str] = Counter()
        self._total = 0

    def add(self, node: Node) -> None:
        if node.is_ordinary:
            heapq.heappush(self._heap, (-node.priority, next(self._order), node))
        else:
            self._exempt.append(node)

    def take(self, max_jobs: int, *, crowded: bool) -> Node | None:
        if self._exempt:
            return self._exempt.popleft()
        while self._heap and not crowded and not 0 < max_jobs <= self._total:
            entry = heapq.heappop(self._heap)
            if not self._is_full(category := entry[-1].category):
                return entry[-1]
            heapq.heappush(self._parked[category], entry)
        return None

    def hindrance(self, node: Node, max_jobs: int) -> str:
        if 0 < max_jobs <= self._total:
            return f"the DAG has the {max_jobs} node(s) in the queue that -maxjobs allows"
        if self._is_full(node.category):
            return f"category {node.category} is at its MAXJOBS of {self._limits[node.category]}"
        return ""

    def _is_full(self, category: str) -> bool:
        return category in self._limits and self._queued[category] >= self._limits[category]

    def occupy(self, node: Node) -> None:
        if node.is_ordinary:
            self._total += 1
            self._queued[node.category] += 1

    def vacate(self, node: Node) -> None:
        if node.is_ordinary:
            self._total -= 1
            self._queued[node.category] -= 1
            if parked := self._parked.get(node.category):
                heapq.heappush(self._heap, heapq.heappop(parked))
