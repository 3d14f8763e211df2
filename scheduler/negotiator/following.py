"""Keeping the negotiator's supply and demand in step with the collector."""

import asyncio
import time
from collections.abc import Callable

from msgspec.structs import replace
from redis.asyncio import Redis

from ...shared.brokers import keys
from ...shared.brokers.keys import MachineKeys, ScheddKeys
from ...shared.brokers.redis_link import listen, persistently
from ...shared.collector.machines import (
    Heartbeat,
    each_machine,
    enrolled_machines,
    parse_heartbeat,
    read_heartbeats,
)
from ...shared.collector.pace import BEAT_SECONDS, extra_rest
from ...shared.collector.schedds import parse_demands, read_demand
from ...shared.errors import KunturError
from .negotiation import Negotiation

_HEARTBEATS = MachineKeys("*").heartbeat
_DEMANDS = ScheddKeys("*").demand
# New readings of load and disk are gathered for this part of a machine's rest, and read together.
_GATHERING = 0.025


class Follower:
    """`listen` only notes the news; `apply` acts on it, and on what it reads, in Redis's order."""

    def __init__(
        self, redis: Redis, negotiation: Negotiation, changed: Callable[[bool], None]
    ) -> None:
        """`changed` is told whether an interval has begun."""
        self._redis = redis
        self._negotiation = negotiation
        self._supply = negotiation.supply
        self._changed = changed
        self._due = asyncio.Event()
        self._heartbeats: dict[str, str] = {}  # of each machine only the latest
        self._demands: list[tuple[str, str]] = []
        self._heard: dict[str, float] = {}
        self._unread: set[str] = set()  # machines whose ads have changed
        self._is_reading_due = False
        self._gathering: asyncio.TimerHandle | None = None
        self._is_survey_due = False
        self._has_missed_news = False
        self._announced: set[str] = set()
        self.job_names = negotiation.pool.policy.job_names()

    def survey(self) -> None:
        """Look for what no news tells of, such as an expired ad, and begin an interval."""
        self._is_survey_due = True
        self._due.set()

    async def listen(self) -> None:
        async for news in listen(self._redis, _HEARTBEATS, _DEMANDS):
            if news is None:
                self._has_missed_news = True
                self.survey()
                continue
            kind, name, *_ = news[0].split(":")
            if kind == "schedd":
                self._demands.append((name, news[1]))
            else:
                self._heartbeats[name] = news[1]
            self._due.set()

    async def apply(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            if self._take_news():
                self._changed(False)
            if self._is_survey_due:
                self._is_survey_due = False
                await persistently(self._survey)
                self._changed(True)
            elif self._is_reading_due:
                await persistently(self._read_ads)
                self._changed(False)

    def _take_news(self) -> bool:
        """Whether any of it could make a match possible."""
        demands, self._demands = self._demands, []
        heartbeats, self._heartbeats = self._heartbeats, {}
        for schedd, text in demands:
            self._negotiation.wants.update(schedd, parse_demands(schedd, text))
        changes = [self._take(name, parse_heartbeat(name, t)) for name, t in heartbeats.items()]
        self._heard |= dict.fromkeys(heartbeats, time.monotonic())
        return bool(demands) or any(changes)

    def _take(self, name: str, heartbeat: Heartbeat | None) -> bool:
        if heartbeat is None:
            self._supply.remove(name)
            return True
        known = self._supply.machines.get(name)
        if known is None or known.heartbeat.incarnation != heartbeat.incarnation:
            self._read_later(name, may_wait=False)
        elif heartbeat.beat <= (before := known.heartbeat).beat:
            pass
        elif heartbeat.revision != before.revision:
            self._read_later(name, may_wait=heartbeat.schedds == before.schedds)
        else:
            self._supply.update(name, heartbeat)
            return heartbeat != replace(before, beat=heartbeat.beat)
        return False

    def _read_later(self, name: str, *, may_wait: bool) -> None:
        self._unread.add(name)
        seconds = _GATHERING * extra_rest(len(self._supply.machines))
        if not (may_wait and seconds):
            self._is_reading_due = True
        elif self._gathering is None:
            self._gathering = asyncio.get_running_loop().call_later(seconds, self._end_gathering)

    def _end_gathering(self) -> None:
        self._gathering, self._is_reading_due = None, True
        self._due.set()

    async def _read_ads(self) -> None:
        supply, absent = self._supply, set(self._unread)
        async for machine in each_machine(self._redis, self._unread):
            supply.update(machine.name, machine.heartbeat, machine.ad)
            absent.remove(machine.name)
        for name in absent:
            supply.remove(name)
        self._unread.clear()
        if fresh := (self.job_names | supply.significant) - self._announced:
            await self._redis.sadd(keys.SIGNIFICANT, *fresh)
            await self._redis.publish(keys.SIGNIFICANT, "")
            self._announced |= fresh
        self._is_reading_due = False

    async def _survey(self) -> None:
        if self._has_missed_news:
            self._has_missed_news = False
            self._heard.clear()
            self._announced.clear()  # a failover may have lost them
        if int(await self._redis.get(keys.NEGOTIATOR_EPOCH) or 0) != self._negotiation.epoch:
            raise KunturError("another negotiator has taken over this pool")
        members = set(await enrolled_machines(self._redis))
        for name in self._supply.machines.keys() - members:
            self._supply.remove(name)
        await self._look_for_silent(members)
        await self._read_ads()
        self._negotiation.review(await read_demand(self._redis), time.time())

    async def _look_for_silent(self, members: set[str]) -> None:
        """Those that are heard from need no reading, and in a large pool they are many."""
        now = time.monotonic()
        lately = now - 2 * BEAT_SECONDS - extra_rest(len(members))
        self._heard = {name: when for name, when in self._heard.items() if when > lately}
        silent = sorted(members.difference(self._heard))
        heartbeats = await read_heartbeats(self._redis, silent)
        for name in silent:
            self._take(name, heartbeats.get(name))
        self._heard |= dict.fromkeys(heartbeats, now)
