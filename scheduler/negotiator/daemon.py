"""The negotiator's I/O: it follows the collector, and runs a round whenever something changes."""

import asyncio
import time
from functools import partial

import structlog
from redis.asyncio import Redis

from ...shared.brokers import addresses, keys
from ...shared.brokers.amqp_link import Inbox, Link
from ...shared.brokers.keys import MachineKeys, ScheddKeys
from ...shared.brokers.redis_link import connect_redis, listen, persistently
from ...shared.classad import parse
from ...shared.collector.machines import Heartbeat, parse_heartbeat, read_heartbeats, read_machines
from ...shared.collector.schedds import parse_demands, read_demand
from ...shared.config import Config
from ...shared.config.settings import negotiator as settings
from ...shared.daemon.runtime import Daemon
from ...shared.errors import KunturError
from ...shared.protocol.matching import Grants
from .matchmaker import Ranking
from .negotiation import OFFERS_PER_ROUND, Negotiation

_HEARTBEATS = MachineKeys("*").heartbeat
_DEMANDS = ScheddKeys("*").demand
_MAX_SIGNIFICANT_NAMES = 1000

log = structlog.get_logger()


class Negotiator:
    def __init__(self, daemon: Daemon, redis: Redis, epoch: int) -> None:
        self._daemon = daemon
        self._redis = redis
        self._negotiation = Negotiation(epoch, _ranking(daemon.config))
        self._wake = asyncio.Event()
        inbox = Inbox(addresses.NEGOTIATOR, Grants, self._receive)
        self._link = Link(daemon.credentials, inbox, on_ready=self._wake.set)
        # What is read and what is announced must be applied in the order that Redis gave them.
        self._collector_turn = asyncio.Lock()
        self._announced: set[str] = set()
        daemon.on_reconfig(self._reconfigure)

    async def run(self) -> None:
        for duty in (self._follow_collector(), self._repair(), self._match()):
            self._daemon.spawn(duty)
        await self._link.open()
        await self._daemon.serve()
        await self._link.close()

    async def _match(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            if not self._link.is_ready:
                continue
            by_schedd = self._negotiation.make_offers(time.monotonic())
            for schedd, offers in by_schedd.items():
                self._link.send(addresses.schedd(schedd), offers)
            if sum(len(offers.offers) for offers in by_schedd.values()) == OFFERS_PER_ROUND:
                self._wake.set()
                await asyncio.sleep(0)

    def _receive(self, sender: str, batch: list[Grants]) -> None:
        if (schedd := addresses.schedd_of(sender)) is None:
            return
        for answer in batch:
            for machine, matches in self._negotiation.take_grants(schedd, answer).items():
                self._link.send(addresses.machine_control(machine), matches)
                for match in matches.matches:
                    about = {"job": f"{match.cluster}.{match.proc}", "attempt": match.attempt}
                    log.debug("matched", **about, machine=machine, schedd=schedd, slot=match.slot)
        self._wake.set()

    async def _follow_collector(self) -> None:
        async for news in listen(self._redis, _HEARTBEATS, _DEMANDS):
            async with self._collector_turn:
                if news is None:
                    self._announced.clear()  # a failover may have lost them
                    await persistently(self._read_everything)
                else:
                    await self._take_news(*news)
            self._wake.set()

    async def _take_news(self, channel: str, text: str) -> None:
        kind, name, *_ = channel.split(":")
        if kind == "schedd":
            self._negotiation.wants.update(name, parse_demands(name, text))
        elif heartbeat := parse_heartbeat(name, text):
            if not self._take_heartbeat(name, heartbeat):
                await persistently(partial(self._read_ads, [name]))
        else:
            self._negotiation.supply.remove(name)

    def _take_heartbeat(self, name: str, heartbeat: Heartbeat) -> bool:
        """False if the machine's ad must be read first."""
        known = self._negotiation.supply.machines.get(name)
        if known is None or known.heartbeat.incarnation != heartbeat.incarnation:
            return False
        if heartbeat.beat <= known.heartbeat.beat:
            return True
        if heartbeat.revision != known.heartbeat.revision:
            return False
        self._negotiation.supply.update(name, heartbeat)
        return True

    async def _read_ads(self, names: list[str]) -> None:
        supply = self._negotiation.supply
        machines = await read_machines(self._redis, names)
        for machine in machines:
            supply.update(machine.name, machine.heartbeat, machine.ad)
        for name in set(names) - {machine.name for machine in machines}:
            supply.remove(name)
        fresh = supply.significant - self._announced
        if fresh and len(supply.significant) <= _MAX_SIGNIFICANT_NAMES:
            await self._redis.sadd(keys.SIGNIFICANT, *fresh)
            await self._redis.publish(keys.SIGNIFICANT, "")
            self._announced |= fresh

    async def _repair(self) -> None:
        while True:
            await asyncio.sleep(self._daemon.config[settings.NEGOTIATOR_INTERVAL])
            async with self._collector_turn:
                await persistently(self._read_everything)
            self._negotiation.expire(time.monotonic())
            self._wake.set()

    async def _read_everything(self) -> None:
        if int(await self._redis.get(keys.NEGOTIATOR_EPOCH) or 0) != self._negotiation.epoch:
            raise KunturError("another negotiator has taken over this pool")
        names = sorted(map(str, await self._redis.smembers(keys.MACHINES)))
        heartbeats = await read_heartbeats(self._redis, names)
        for name in self._negotiation.supply.machines.keys() - heartbeats.keys():
            self._negotiation.supply.remove(name)
        await self._read_ads(
            [name for name, beat in heartbeats.items() if not self._take_heartbeat(name, beat)]
        )
        self._negotiation.wants.replace(await read_demand(self._redis))

    def _reconfigure(self, config: Config) -> None:
        self._negotiation.ranking = _ranking(config)


def _ranking(config: Config) -> Ranking:
    texts = config[settings.NEGOTIATOR_PRE_JOB_RANK], config[settings.NEGOTIATOR_POST_JOB_RANK]
    return Ranking(*(parse(text) if text else None for text in texts))


async def _next_epoch(redis: Redis) -> int:
    """It follows the clock, lest it repeat one that Redis has forgotten and schedds have not."""
    behind = int(time.time()) - int(await redis.get(keys.NEGOTIATOR_EPOCH) or 0)
    return int(await redis.incrby(keys.NEGOTIATOR_EPOCH, max(1, behind)))


async def main(daemon: Daemon) -> None:
    redis = connect_redis(daemon.credentials.collector, daemon.credentials.authority)
    epoch = await persistently(partial(_next_epoch, redis))
    await Negotiator(daemon, redis, int(epoch)).run()
