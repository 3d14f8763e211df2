"""Tells what the pool's machines could do for a job if they were empty."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable

from redis.asyncio import Redis

from ....shared.brokers.redis_link import OUTAGES
from ....shared.classad import ClassAd
from ....shared.collector.machines import read_machines
from ....shared.matching.fit import claim_size, fit, job_accepts, slot_accepts, unpartitioned
from ..pacing import in_turns
from ..queue.autoclusters import Autocluster, wants_flocking

_FRESH_SECONDS = 2
_FRESH_SECONDS_PER_MACHINE = 0.02  # a large pool is slow to read, and slow to change
_ANSWER_SECONDS = 5


class SlotSurvey:
    """A cached list of whole slots, for `auto_memory` and `retry_avoidance`."""

    def __init__(self, collectors: Callable[[], Iterable[Redis]]) -> None:
        """`collectors` are those of the pools in which jobs may run, the home pool's first."""
        self._collectors = collectors
        self._slots: list[tuple[ClassAd, bool]] = []  # and whether at home; most memory first
        self._fits: dict[str, bool] = {}  # by autocluster
        self._stale_at = 0.0
        self._reading = asyncio.Lock()

    async def could_run(self, autocluster: Autocluster) -> bool:
        await self._refresh()
        if (known := self._fits.get(autocluster.name)) is None:
            slot = await self._first(autocluster.ad, lambda slot: bool(fit(autocluster.ad, slot)))
            known = self._fits[autocluster.name] = slot is not None
        return known

    async def largest_memory(self, job: ClassAd) -> int | None:
        await self._refresh()
        modest = ClassAd({"RequestMemory": "1"}, job)

        def suits(slot: ClassAd) -> bool:
            is_away = slot.string("State") in ("Owner", "Drained")
            is_willing = is_away or slot_accepts(slot, modest)
            return is_willing and job_accepts(modest, slot) and bool(claim_size(modest, slot))

        slot = await self._first(job, suits)
        return slot.integer("Memory") if slot else None

    async def _first(self, job: ClassAd, suits: Callable[[ClassAd], bool]) -> ClassAd | None:
        may_flock = wants_flocking(job)
        async for slot, is_at_home in in_turns(self._slots):
            if (is_at_home or may_flock) and suits(slot):
                return slot
        return None

    async def _refresh(self) -> None:
        async with self._reading:
            if time.monotonic() < self._stale_at:
                return
            pools = await asyncio.gather(*map(_whole_slots, self._collectors()))
            slots = [(slot, index == 0) for index, pool in enumerate(pools) for slot in pool]
            self._slots = sorted(slots, key=lambda each: -each[0].integer("Memory"))
            self._fits = {}
            lifetime = _FRESH_SECONDS + _FRESH_SECONDS_PER_MACHINE * len(slots)
            self._stale_at = time.monotonic() + lifetime


async def _whole_slots(collector: Redis) -> list[ClassAd]:
    machines = []
    with contextlib.suppress(*OUTAGES):
        async with asyncio.timeout(_ANSWER_SECONDS):
            machines = await read_machines(collector)
    whole = []
    async for machine in in_turns(machines):
        shared = ClassAd(machine.ad)
        slots = (ClassAd(slot, shared) for slot in machine.heartbeat.slots)
        whole += [unpartitioned(slot) for slot in slots if not slot.boolean("DynamicSlot")]
    return whole
