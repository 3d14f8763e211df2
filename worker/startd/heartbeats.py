"""Heartbeats tell the collector which slots and attempts the machine has."""

import asyncio
import math
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from redis.asyncio import Redis

from ...shared.brokers.redis_link import persistently
from ...shared.collector import machines
from .backlog import MachineBacklogs
from .resources.machine import ExecuteMachine

# Minutes of heartbeats at the highest rate, and a day's at rest.
_REMEMBERED_BEATS = 20_000
_GATHER_SECONDS = 0.05
_LIFETIME_SECONDS = 60
# Writing the ad is what keeps it from expiring.
_AD_SECONDS = _LIFETIME_SECONDS / 3
_COUNT_SECONDS = 60


@dataclass
class _ScheddAttempts:
    """One schedd's attempts on this machine. Numbers up to `mark` are refused from now on."""

    mark: int = 0
    held: set[int] = field(default_factory=set)


class HeartbeatState:
    """Which attempts the machine holds, which it may still accept, and when its heartbeats left."""

    def __init__(self, incarnation: str) -> None:
        self.incarnation = incarnation
        self._schedds: defaultdict[str, _ScheddAttempts] = defaultdict(_ScheddAttempts)
        self._beat = 0
        self._sent: OrderedDict[int, float] = OrderedDict()

    def raise_mark(self, schedd: str, attempt: int) -> bool:
        """Refuse this number and all below it from now on. True if it was still open."""
        attempts = self._schedds[schedd]
        if attempt <= attempts.mark:
            return False
        attempts.mark = attempt
        return True

    def hold(self, schedd: str, attempt: int) -> None:
        self.raise_mark(schedd, attempt)
        self._schedds[schedd].held.add(attempt)

    def holds(self, schedd: str, attempt: int) -> bool:
        attempts = self._schedds.get(schedd)
        return attempts is not None and attempt in attempts.held

    def release(self, schedd: str, attempt: int) -> None:
        self._schedds[schedd].held.discard(attempt)

    def held_attempts(self) -> dict[str, machines.HeldAttempts]:
        return {
            schedd: machines.HeldAttempts(attempts.mark, sorted(attempts.held))
            for schedd, attempts in self._schedds.items()
        }

    def next_beat(self, now: float) -> int:
        """Number a heartbeat that is about to be sent."""
        self._beat += 1
        self._sent[self._beat] = now
        if len(self._sent) > _REMEMBERED_BEATS:
            self._sent.popitem(last=False)
        return self._beat

    def sent_at(self, incarnation: str, beat: int) -> float | None:
        """When a heartbeat left, if it is one of this startd's and still remembered."""
        return self._sent.get(beat) if incarnation == self.incarnation else None


@dataclass(eq=False)
class HeartbeatSender:
    """Sends a heartbeat when something changes, and at intervals.

    One write is in flight at a time; what changes meanwhile goes into the next.
    """

    _redis: Redis
    _machine: ExecuteMachine
    state: HeartbeatState
    _backlogs: MachineBacklogs
    _clock: Callable[[], float]

    def __post_init__(self) -> None:
        self._due = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._ad_written: tuple[int, float] | None = None  # its revision, and when
        self._sent = self._counted = -math.inf
        self._machines = 0  # in the pool

    def send_now(self) -> None:
        """For news that the negotiator can act on, such as a free slot."""
        self._due.set()

    def send_soon(self) -> None:
        """For news that frees nothing, which can share a heartbeat with news that does."""
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_GATHER_SECONDS, self.send_now)

    def keep_alive(self, leases: Iterable[float]) -> None:
        """Called every BEAT_SECONDS, with the length of each job's lease."""
        if self._clock() - self._sent >= machines.extra_interval(self._machines, leases):
            self.send_now()

    async def run(self) -> None:
        while True:
            await self._due.wait()
            await self.write()

    async def write(self) -> None:
        await persistently(self._write_once)

    async def _write_once(self) -> None:
        self._due.clear()
        if self._timer:
            self._timer.cancel()
            self._timer = None
        machine, state, now = self._machine, self.state, self._clock()
        # Forgotten until the write succeeds: a Redis that was away may have lost the ad.
        written, self._ad_written = self._ad_written, None
        ad = None
        if not written or written[0] != machine.revision or now > written[1] + _AD_SECONDS:
            ad, written = machine.ad.own(), (machine.revision, now)
        heartbeat = machines.Heartbeat(
            incarnation=state.incarnation,
            beat=state.next_beat(now),
            revision=machine.revision,
            slots=machine.slots.ads(),
            schedds=state.held_attempts(),
            backlogs=self._backlogs.requests(now),
        )
        await machines.advertise(self._redis, machine.name, heartbeat, ad, _LIFETIME_SECONDS)
        self._ad_written, self._sent = written, now
        if now > self._counted + _COUNT_SECONDS:
            self._machines, self._counted = await machines.count_machines(self._redis), now
