"""Bounds the CPU time that the search for slots takes for each user, and notices costly jobs.

A search is interrupted at the calls of `check_time` and `check_cost`, which stand where it has
nothing half recorded. Outside a search they do nothing.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from ....shared.classad import ClassAd
from ....shared.classad.limits import meter
from ....shared.daemon.cpu_quota import CpuQuota
from ....shared.job.validation import costly_attribute
from ....shared.matching.fit import Resources, fit
from ..resource_requests import ResourceRequest

Item = TypeVar("Item")
_Cluster = tuple[str, int]  # with its schedd

# Ordinary work is not charged, or a user with many jobs would lose their turn to others.
_FREE_SECONDS = 0.0001
_FREE_SECONDS_IF_FOUND = 0.002
_FIT_SECONDS = 0.001
# What a search has learnt lasts for one interval, so a slow one might never come to an end.
_MAX_SEARCH_SECONDS = 10
_ORDINARY_STEPS = 2000


class _InterruptedError(Exception):
    """Ends the search that is under way."""


@dataclass(slots=True)
class _ActiveSearch:
    """The search that is under way, for one resource request."""

    request: ResourceRequest
    deadline: float  # in the thread's CPU time
    overruns: int
    slot: ClassAd | None = None  # the last that was evaluated


_searches: list[_ActiveSearch] = []  # one at most


def check_time(extension: float = 0.0) -> None:
    """Call before an evaluation. Work that cannot resume gives its usual time as `extension`."""
    for search in _searches:
        search.deadline += extension
        if time.thread_time() > search.deadline:
            check_cost(search.slot)
            raise _InterruptedError


def check_cost(slot: ClassAd | None) -> None:
    """Call after an evaluation of the job against this slot."""
    for search in _searches:
        search.slot = slot
        if meter.overruns != search.overruns:
            search.request.costly = costly_attribute(search.request.ad, slot)
            search.overruns = meter.overruns
            if search.request.costly:
                raise _InterruptedError


def checked_fit(job: ClassAd, slot: ClassAd) -> Resources | None:
    check_time(_FIT_SECONDS)
    claim = fit(job, slot)
    check_cost(slot)
    return claim


class SearchTime:
    """Runs searches within each user's quota of CPU time."""

    def __init__(self, burst: float, costly: set[ResourceRequest]) -> None:
        """Requests that prove too costly are added to `costly`."""
        self.deferred: dict[ResourceRequest, float] = {}  # out of time, and since when
        self._searched: dict[ResourceRequest, float] = {}  # the seconds spent on them meanwhile
        self._ran_out: dict[_Cluster, float] = {}  # when each last used up its user's time
        self._quota = CpuQuota(burst)
        self._costly = costly

    def call(
        self, request: ResourceRequest, work: Callable[[], Item | None], now: float
    ) -> Item | None:
        """Run `work`. Returns None if the user's time is up, or the request is too costly."""
        if request.costly:
            return None
        if (left := self._quota.left(request.user, now)) <= 0:
            self.deferred.setdefault(request, now)
            return None
        began, item = time.thread_time(), None
        _searches.append(search := _ActiveSearch(request, began + left, meter.overruns))
        try:
            if (item := work()) is None:
                check_cost(None)
            self._forget(request)
        except _InterruptedError:
            self._interrupted(search, time.thread_time() - began, now)
        finally:
            _searches.clear()
            free = _FREE_SECONDS if item is None else _FREE_SECONDS_IF_FOUND
            if (seconds := time.thread_time() - began - free) > 0:
                self._quota.charge(request.user, seconds, now)
        return item

    def forget_gone(self) -> None:
        for request in [request for request in self.deferred if request.idle <= 0]:
            self._forget(request)
        waiting = set(map(_cluster_of, self.deferred))
        self._ran_out = {each: when for each, when in self._ran_out.items() if each in waiting}

    def in_rotation(self, queue: Iterable[ResourceRequest]) -> list[ResourceRequest]:
        """Reorder a queue whose user has run out of time, so that no request is always last.

        Clusters take turns, so that a costly sweep does not hold up the user's other jobs.
        """
        turns: Counter[_Cluster] = Counter()

        def turn(request: ResourceRequest) -> tuple[int, float]:
            turns[cluster := _cluster_of(request)] += 1
            return turns[cluster], self._ran_out.get(cluster, 0.0)

        by_wait = sorted(queue, key=lambda request: self.deferred.get(request, math.inf))
        return sorted(by_wait, key=turn)

    def _interrupted(self, search: _ActiveSearch, seconds: float, now: float) -> None:
        request = search.request
        self._ran_out[_cluster_of(request)] = now
        self.deferred.setdefault(request, now)  # it goes on first, while its scores are known
        self._searched[request] = self._searched.get(request, 0.0) + seconds
        if self._searched[request] > _MAX_SEARCH_SECONDS and not request.costly:
            request.costly = costly_attribute(request.ad, search.slot, _ORDINARY_STEPS)
        if request.costly:
            self._costly.add(request)
            self._forget(request)

    def _forget(self, request: ResourceRequest) -> None:
        if self.deferred.pop(request, None) is not None:
            self._searched.pop(request, None)


def _cluster_of(request: ResourceRequest) -> _Cluster:
    return request.schedd, request.demand.first[0]
