"""Bounding the time that the search for slots takes for each user, and noticing costly jobs.

A search is interrupted at the calls of `check_time` and `check_cost`, which stand where it has
nothing half recorded. Outside a search they do nothing.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from ...shared.classad import ClassAd
from ...shared.classad.limits import meter
from ...shared.cpu_quota import CpuQuota
from ...shared.job.cost import costly_attribute
from ...shared.matching.fit import Resources, fit

if TYPE_CHECKING:
    from .wants import Want

Item = TypeVar("Item")
_Cluster = tuple[str, int]  # with its schedd

# Ordinary work is not charged, or a user with many jobs would lose their turn to others.
_FREE_SECONDS = 0.0001
_FREE_SECONDS_IF_FOUND = 0.002
_FIT_SECONDS = 0.001
# What a search has learnt lasts for one interval, so a slow one might never come to an end.
_LONGEST_SEARCH_SECONDS = 10
_ORDINARY_STEPS = 2000


class _InterruptedError(Exception):
    """Ends the search that is under way."""


@dataclass(slots=True)
class _Search:
    """The work for one want that is under way."""

    want: "Want"
    deadline: float  # in the thread's CPU time
    overruns: int
    slot: ClassAd | None = None  # the last that was looked at


_searches: list[_Search] = []  # one at most


def check_time(extension: float = 0.0) -> None:
    """Before an evaluation. Work that cannot be resumed asks for its usual time as `extension`."""
    for search in _searches:
        search.deadline += extension
        if time.thread_time() > search.deadline:
            check_cost(search.slot)
            raise _InterruptedError


def check_cost(slot: ClassAd | None) -> None:
    """After an evaluation of the job against this slot."""
    for search in _searches:
        search.slot = slot
        if meter.overruns != search.overruns:
            search.want.costly = costly_attribute(search.want.ad, slot)
            search.overruns = meter.overruns
            if search.want.costly:
                raise _InterruptedError


def checked_fit(job: ClassAd, slot: ClassAd) -> Resources | None:
    check_time(_FIT_SECONDS)
    claim = fit(job, slot)
    check_cost(slot)
    return claim


class SearchTime:
    """Runs searches within each user's quota of CPU time."""

    def __init__(self, burst: float, costly: set["Want"]) -> None:
        """Wants that prove too costly are added to `costly`."""
        self.deferred: dict[Want, float] = {}  # those that ran out of time, and since when
        self._searched: dict[Want, float] = {}  # the seconds spent on them meanwhile
        self._ran_out: dict[_Cluster, float] = {}  # when each last used up its user's time
        self._quota = CpuQuota(burst)
        self._costly = costly

    def limited(self, want: "Want", search: Iterator[Item], now: float) -> Iterator[Item]:
        """The search's items, until the user's time is up."""
        step = partial(next, search, None)
        while (item := self.call(want, step, now)) is not None:
            yield item

    def call(self, want: "Want", work: Callable[[], Item | None], now: float) -> Item | None:
        """None if the user's time is up, or the want is too costly."""
        if want.costly:
            return None
        if (left := self._quota.left(want.user, now)) <= 0:
            self.deferred.setdefault(want, now)
            return None
        began, item = time.thread_time(), None
        _searches.append(search := _Search(want, began + left, meter.overruns))
        try:
            if (item := work()) is None:
                check_cost(None)
            self._forget(want)
        except _InterruptedError:
            self._interrupted(search, time.thread_time() - began, now)
        finally:
            _searches.clear()
            free = _FREE_SECONDS if item is None else _FREE_SECONDS_IF_FOUND
            if (seconds := time.thread_time() - began - free) > 0:
                self._quota.charge(want.user, seconds, now)
        return item

    def forget_gone(self) -> None:
        for want in [want for want in self.deferred if want.idle <= 0]:
            self._forget(want)
        waiting = set(map(_cluster_of, self.deferred))
        self._ran_out = {each: when for each, when in self._ran_out.items() if each in waiting}

    def in_rotation(self, queue: list["Want"]) -> list["Want"]:
        """If a user's time does not suffice, an order in which no want is always the last.

        Clusters take turns, so that a costly sweep does not hold up the user's other jobs.
        """
        if not self.deferred or self.deferred.keys().isdisjoint(queue):
            return queue
        turns: Counter[_Cluster] = Counter()

        def turn(want: "Want") -> tuple[int, float]:
            turns[cluster := _cluster_of(want)] += 1
            return turns[cluster], self._ran_out.get(cluster, 0.0)

        return sorted(sorted(queue, key=lambda want: self.deferred.get(want, math.inf)), key=turn)

    def _interrupted(self, search: _Search, seconds: float, now: float) -> None:
        want = search.want
        self._ran_out[_cluster_of(want)] = now
        self.deferred.setdefault(want, now)  # it goes on first, while its answers are known
        self._searched[want] = self._searched.get(want, 0.0) + seconds
        if self._searched[want] > _LONGEST_SEARCH_SECONDS and not want.costly:
            want.costly = costly_attribute(want.ad, search.slot, _ORDINARY_STEPS)
        if want.costly:
            self._costly.add(want)
            self._forget(want)

    def _forget(self, want: "Want") -> None:
        if self.deferred.pop(want, None) is not None:
            self._searched.pop(want, None)


def _cluster_of(want: "Want") -> _Cluster:
    return want.schedd, want.demand.first[0]
