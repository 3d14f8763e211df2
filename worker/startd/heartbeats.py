"""Telling the collector what the machine has: at once when that changes, and at intervals."""

import asyncio
import math
from collections.abc import Callable, Iterable

from redis.asyncio import Redis

from ...shared.brokers.redis_link import persistently
from ...shared.collector.machines import Heartbeat, advertise, count_machines
from ...shared.collector.pace import extra_rest
from .backlog import Backlog
from .ledger import Ledger
from .machine import Machine

_GATHER_SECONDS = 0.05
_LIFETIME_SECONDS = 60
# Writing the ad is what keeps it from expiring.
_AD_SECONDS = _LIFETIME_SECONDS / 3
_COUNT_SECONDS = 60


class Heartbeats:
    """One write is in flight at a time; what changes meanwhile goes into the next."""

    def __init__(
        self,
        redis: Redis,
        machine: Machine,
        ledger: Ledger,
        backlog: Backlog,
        clock: Callable[[], float],
    ) -> None:
        self._redis = redis
        self._machine = machine
        self._ledger = ledger
        self._backlog = backlog
        self._clock = clock
        self._due = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._ad_written: tuple[int, float] | None = None  # its revision, and when
        self._sent = self._counted = -math.inf
        self._machines = 0  # in the pool

    def soon(self) -> None:
        self._due.set()

    def shortly(self) -> None:
        """For news that frees nothing, which can share a heartbeat with news that does."""
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_GATHER_SECONDS, self.soon)

    def keep_alive(self, leases: Iterable[float]) -> None:
        """Called every BEAT_SECONDS, with the length of each job's lease."""
        if self._clock() - self._sent >= extra_rest(self._machines, leases):
            self.soon()

    async def run(self) -> None:
        while True:
            await self._due.wait()
            await self.send()

    async def send(self) -> None:
        await persistently(self._write)

    async def _write(self) -> None:
        self._due.clear()
        if self._timer:
            self._timer.cancel()
            self._timer = None
        machine, ledger, now = self._machine, self._ledger, self._clock()
        # Forgotten until the write succeeds: a Redis that was away may have lost the ad.
        written, self._ad_written = self._ad_written, None
        ad = None
        if not written or written[0] != machine.revision or now > written[1] + _AD_SECONDS:
            ad, written = machine.ad.own(), (machine.revision, now)
        heartbeat = Heartbeat(
            incarnation=ledger.incarnation,
            beat=ledger.next_beat(now),
            revision=machine.revision,
            slots=machine.slots.ads(),
            schedds=ledger.holdings(),
            appetites=self._backlog.appetites(now),
        )
        await advertise(self._redis, machine.name, heartbeat, ad, _LIFETIME_SECONDS)
        self._ad_written, self._sent = written, now
        if now > self._counted + _COUNT_SECONDS:
            self._machines, self._counted = await count_machines(self._redis), now
