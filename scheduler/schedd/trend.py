"""The pool's load and this queue's length over time, kept in memory."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Sequence

from redis.asyncio import Redis

from ...shared.brokers.redis_link import OUTAGES
from ...shared.classad import ClassAd
from ...shared.client.browsing import Sample
from ...shared.collector.machines import each_machine
from ...shared.job.status import JobStatus
from .queue import Queue

_SAMPLE_SECONDS = 10
_KEPT = 360
# How many samples make one point, for an hour, a day and a week.
_COARSENESS = (1, 24, 168)
# Reading a large pool takes at most about a hundredth of the schedd's time.
_REST_PER_WORK = 100
_FIRST_REST_SECONDS = 2  # for the machines to show up


class Trend:
    def __init__(self) -> None:
        self._points = {each: deque[Sample](maxlen=_KEPT) for each in _COARSENESS}
        self._pending: dict[int, list[Sample]] = {each: [] for each in _COARSENESS}

    def add(self, sample: Sample) -> None:
        for coarseness, pending in self._pending.items():
            pending.append(sample)
            if sample.time - pending[0].time >= (coarseness - 1) * _SAMPLE_SECONDS:
                self._points[coarseness].append(_mean(pending))
                pending.clear()

    def since(self, begin: float) -> list[Sample]:
        """At the finest grain that reaches back so far, or as far as any."""
        for coarseness, points in self._points.items():
            if len(points) < _KEPT or points[0].time <= begin + coarseness * _SAMPLE_SECONDS * 2:
                break
        latest = self._pending[coarseness][-1:]
        return [sample for sample in (*points, *latest) if sample.time >= begin]

    async def run(self, queue: Queue, collector: Redis) -> None:
        rest: float = _FIRST_REST_SECONDS
        while True:
            await asyncio.sleep(rest)
            began = time.thread_time()
            with contextlib.suppress(*OUTAGES):
                self.add(await _take(queue, collector))
            rest = max(_SAMPLE_SECONDS, _REST_PER_WORK * min(time.thread_time() - began, 1))


async def _take(queue: Queue, collector: Redis) -> Sample:
    cores = busy = 0
    async for machine in each_machine(collector):
        for slot in map(ClassAd, machine.heartbeat.slots):
            cores += slot.integer("Cpus")
            busy += slot.integer("Cpus") * (slot.string("State") in ("Claimed", "Preempting"))
    jobs = queue.totals()
    counts = (jobs[JobStatus.IDLE], jobs[JobStatus.RUNNING], jobs[JobStatus.HELD])
    return Sample(int(time.time()), cores, busy, *counts)


def _mean(samples: Sequence[Sample]) -> Sample:
    return Sample._make(round(sum(each) / len(samples)) for each in zip(*samples, strict=True))
