"""The negotiator's process: it follows the collector, and runs a cycle whenever that changes."""

import asyncio
import gc
import time
from collections.abc import Callable
from functools import partial

import structlog
from msgspec.structs import replace
from redis.asyncio import Redis

from ...shared.brokers import addresses, keys
from ...shared.brokers.amqp_link import AmqpLink, Inbox
from ...shared.brokers.keys import MachineKeys, ScheddKeys
from ...shared.brokers.redis_link import connect_redis, listen, persistently
from ...shared.collector.machines import (
    BEAT_SECONDS,
    Heartbeat,
    each_machine,
    enrolled_machines,
    extra_interval,
    parse_heartbeat,
    read_heartbeats,
)
from ...shared.collector.schedds import parse_demands, read_demand
from ...shared.config import Config
from ...shared.config.settings import negotiator as settings
from ...shared.daemon.runtime import Daemon
from ...shared.errors import KunturError
from ...shared.protocol.accounting import AccountRequest
from ...shared.protocol.matching import Grants, Offers
from .accountant import Accounts
from .backlog import RECALL_SECONDS
from .faults import update_machine, update_requests
from .negotiation import Negotiation
from .policy import NegotiatorPolicy
from .queries import QueryService, load_accounts
from .significant import AnnouncedNames

_HEARTBEATS = MachineKeys("*").heartbeat
_DEMANDS = ScheddKeys("*").demand
# New readings of load and disk are gathered for this part of a machine's extra interval.
_READ_DELAY = 0.025


class CollectorFeed:
    """Follows the collector in Redis.

    `listen` only notes each update. `apply` acts on the updates, and on what it reads, in Redis's
    order.
    """

    def __init__(
        self, redis: Redis, negotiation: Negotiation, changed: Callable[[bool], None]
    ) -> None:
        """`changed` is told whether an interval has begun."""
        self._redis = redis
        self._negotiation = negotiation
        self._pool = negotiation.pool
        self._machines = negotiation.machines
        self._changed = changed
        self._wake = asyncio.Event()
        self._heartbeats: dict[str, str] = {}  # of each machine only the latest
        self._demands: list[tuple[str, str]] = []
        self._heard: dict[str, float] = {}
        self._unread: set[str] = set()  # machines whose ads have changed
        self._is_reading_due = False
        self._read_timer: asyncio.TimerHandle | None = None
        self._is_resync_due = False
        self._has_missed_updates = False
        self._knows_demand = False  # so that the schedds' announcements keep it up to date
        self._announced: AnnouncedNames | None = None  # until they are read from Redis
        self.job_names = negotiation.pool.policy.job_names()

    def resync(self) -> None:
        """Look for what no update tells of, such as an expired ad, and begin an interval."""
        self._is_resync_due = True
        self._wake.set()

    async def listen(self) -> None:
        async for update in listen(self._redis, _HEARTBEATS, _DEMANDS):
            if update is None:
                self._has_missed_updates = True
                self.resync()
                continue
            kind, name, *_ = update[0].split(":")
            if kind == "schedd":
                self._demands.append((name, update[1]))
            else:
                self._heartbeats[name] = update[1]
            self._wake.set()

    async def apply(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            if self._apply_updates():
                self._changed(False)
            if self._is_resync_due:
                self._is_resync_due = False
                await persistently(self._resync)
                self._changed(True)
            elif self._is_reading_due:
                await persistently(self._read_ads)
                self._changed(False)

    def _apply_updates(self) -> bool:
        """Apply the updates, and return whether any could make a match possible."""
        demands, self._demands = self._demands, []
        heartbeats, self._heartbeats = self._heartbeats, {}
        for schedd, text in demands:
            update_requests(self._pool, schedd, parse_demands(schedd, text))
        changes = [self._take(name, parse_heartbeat(name, t)) for name, t in heartbeats.items()]
        self._heard |= dict.fromkeys(heartbeats, time.monotonic())
        return bool(demands) or any(changes)

    def _take(self, name: str, heartbeat: Heartbeat | None) -> bool:
        if heartbeat is None:
            self._machines.remove(name)
            return True
        known = self._machines.by_name.get(name)
        if known is None or known.heartbeat.incarnation != heartbeat.incarnation:
            self._read_later(name, may_wait=False)
        elif heartbeat.beat <= (before := known.heartbeat).beat:
            pass
        elif heartbeat.revision != before.revision:
            self._read_later(name, may_wait=heartbeat.schedds == before.schedds)
        else:
            update_machine(self._pool, name, heartbeat)
            return heartbeat != replace(before, beat=heartbeat.beat)
        return False

    def _read_later(self, name: str, *, may_wait: bool) -> None:
        self._unread.add(name)
        seconds = _READ_DELAY * extra_interval(len(self._machines.by_name))
        if not (may_wait and seconds):
            self._is_reading_due = True
        elif self._read_timer is None:
            self._read_timer = asyncio.get_running_loop().call_later(seconds, self._end_read_delay)

    def _end_read_delay(self) -> None:
        self._read_timer, self._is_reading_due = None, True
        self._wake.set()

    async def _read_ads(self) -> None:
        machines, absent = self._machines, set(self._unread)
        async for machine in each_machine(self._redis, self._unread):
            update_machine(self._pool, machine.name, machine.heartbeat, machine.ad)
            absent.remove(machine.name)
        for name in absent:
            machines.remove(name)
        self._unread.clear()
        await self._announce_significant()
        self._is_reading_due = False

    async def _announce_significant(self, *, ends_interval: bool = False) -> None:
        # Forgotten until the writes succeed, after which Redis has the same names.
        announced, self._announced = self._announced, None
        is_unsure = announced is None  # whether schedds have heard of the last change
        if announced is None:
            announced = AnnouncedNames(map(str, await self._redis.smembers(keys.SIGNIFICANT)))
        if new := announced.add(self.job_names.union(self._machines.significant.names)):
            await self._redis.sadd(keys.SIGNIFICANT, *new)
        if dropped := announced.end_interval() if ends_interval else []:
            await self._redis.srem(keys.SIGNIFICANT, *dropped)
        if new or dropped or is_unsure:
            await self._redis.publish(keys.SIGNIFICANT, "")
        self._announced = announced

    async def _resync(self) -> None:
        if self._has_missed_updates:
            self._has_missed_updates = False
            self._knows_demand = False
            self._heard.clear()
            self._announced = None  # a failover may have lost them
        if int(await self._redis.get(keys.NEGOTIATOR_EPOCH) or 0) != self._negotiation.epoch:
            raise KunturError("another negotiator has taken over this pool")
        members = set(await enrolled_machines(self._redis))
        for name in self._machines.by_name.keys() - members:
            self._machines.remove(name)
        await self._read_silent(members)
        await self._read_ads()
        await self._announce_significant(ends_interval=True)
        known = self._negotiation.requests.demands() if self._knows_demand else None
        self._negotiation.begin_interval(await read_demand(self._redis, known), time.time())
        self._knows_demand = True

    async def _read_silent(self, members: set[str]) -> None:
        """Read only the silent machines' heartbeats, since in a large pool the rest are many."""
        now = time.monotonic()
        lately = now - 2 * BEAT_SECONDS - extra_interval(len(members))
        self._heard = {name: when for name, when in self._heard.items() if when > lately}
        silent = sorted(members.difference(self._heard))
        heartbeats = await read_heartbeats(self._redis, silent)
        for name in silent:
            self._take(name, heartbeats.get(name))
        self._heard |= dict.fromkeys(heartbeats, now)


_REST_PER_BACKLOG_REVIEW = 4
_RETRY_SECONDS = 0.25  # for users who have run out of CPU time
_NOTABLE_SECONDS = 0.25
_NOTABLE_OFFERS = 250

log = structlog.get_logger()


class _CycleLog:
    """Logs each negotiation cycle once, though a large one runs in several parts."""

    def __init__(self) -> None:
        self._begun = self._part_begun = self._cpu_before = 0.0
        self._seconds = self._cpu_seconds = 0.0
        self._offers = 0

    def begin_part(self) -> None:
        self._part_begun, self._cpu_before = time.monotonic(), time.thread_time()
        self._begun = self._begun or self._part_begun

    def end_part(self, offers: int, *, is_last: bool) -> None:
        """Log after the last part. `elapsed` includes the other work between the parts."""
        now = time.monotonic()
        self._seconds += now - self._part_begun
        self._cpu_seconds += time.thread_time() - self._cpu_before
        self._offers += offers
        if not is_last:
            return
        is_notable = self._cpu_seconds >= _NOTABLE_SECONDS or self._offers >= _NOTABLE_OFFERS
        if is_notable or self._offers:
            (log.info if is_notable else log.debug)(
                "round",
                offers=self._offers,
                seconds=round(self._seconds, 6),
                cpu_seconds=round(self._cpu_seconds, 6),
                elapsed=round(now - self._begun, 6),
            )
        self._begun = self._seconds = self._cpu_seconds = self._offers = 0


class Negotiator:
    """Connects `Negotiation` to RabbitMQ and Redis, and decides when each step runs."""

    def __init__(self, daemon: Daemon, redis: Redis, epoch: int, accounts: Accounts) -> None:
        self._daemon = daemon
        self._redis = redis
        self._negotiation = Negotiation(epoch, NegotiatorPolicy.read(daemon.config), accounts)
        self._queries = QueryService(daemon, redis, self._negotiation.pool)
        self._is_new_interval = False
        self._wake = asyncio.Event()
        self._cycle_done = asyncio.Event()
        inbox = Inbox(addresses.NEGOTIATOR, Grants | AccountRequest, self._receive)
        self._link = AmqpLink(daemon.credentials, inbox, on_ready=self._wake.set)
        self._feed = CollectorFeed(redis, self._negotiation, self._collector_changed)
        daemon.on_reconfig(self._reconfigure)

    async def run(self) -> None:
        feed_tasks = self._feed.listen(), self._feed.apply(), self._resync_periodically()
        for task in (*feed_tasks, self._match(), self._review_backlogs()):
            self._daemon.spawn(task)
        await self._link.open()
        await self._daemon.serve()
        await self._link.close()
        await self._queries.close()

    async def _match(self) -> None:
        cycles = _CycleLog()
        retry: asyncio.TimerHandle | None = None
        while True:
            await self._wake.wait()
            self._wake.clear()
            if not self._link.is_ready:
                continue
            cycles.begin_part()
            by_schedd = self._negotiation.make_offers(time.time())
            self._send(by_schedd)
            made = sum(len(offers.offers) for offers in by_schedd.values())
            cycles.end_part(made, is_last=self._negotiation.is_cycle_complete)
            if not self._negotiation.is_cycle_complete:
                self._wake.set()
                await asyncio.sleep(0)
                continue
            if retry:
                retry.cancel()
            if self._negotiation.pool.matching_time.deferred:
                retry = asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._wake.set)
            if self._is_new_interval:
                self._plan_interval()
            if self._negotiation.backlogs:
                self._cycle_done.set()

    async def _review_backlogs(self) -> None:
        """Review all backlogs after a cycle. In a large pool this lets some cycles go by."""
        loop = asyncio.get_running_loop()
        reminder: asyncio.TimerHandle | None = None
        while True:
            await self._cycle_done.wait()
            self._cycle_done.clear()
            began = time.thread_time()
            by_schedd, recalls = self._negotiation.review_backlogs(time.time())
            self._send(by_schedd)
            for machine, recall in recalls:
                self._link.send(addresses.machine_control(machine), recall)
                log.debug("recalling", machine=machine, schedd=recall.schedd, reason=recall.reason)
            if reminder:
                reminder.cancel()
            reminder = loop.call_later(RECALL_SECONDS, self._wake.set)
            await asyncio.sleep((time.thread_time() - began) * _REST_PER_BACKLOG_REVIEW)

    def _plan_interval(self) -> None:
        self._is_new_interval = False
        for machine, order in self._negotiation.plan_reservations(time.time()):
            self._link.send(addresses.machine_control(machine), order)
            about = {"schedd": order.schedd, "attempt": order.attempt}
            log.info("preempting", **about, machine=machine, reason=order.reason)
        self._send(self._negotiation.poll_schedds())

    def _send(self, by_schedd: dict[str, Offers]) -> None:
        for schedd, offers in by_schedd.items():
            self._link.send(addresses.schedd(schedd), offers)

    def _receive(self, sender: str, batch: list[Grants | AccountRequest]) -> None:
        if (schedd := addresses.schedd_of(sender)) is None:
            return
        for answer in batch:
            if isinstance(answer, AccountRequest):
                self._queries.take(schedd, answer)
                continue
            by_machine = self._negotiation.take_grants(schedd, answer, time.time())
            for machine, matches in by_machine.items():
                self._link.send(addresses.machine_control(machine), matches)
                for match in matches.matches:
                    cluster = match.ad.get("ClusterId", match.cluster)
                    about = {"job": f"{cluster}.{match.proc}", "attempt": match.attempt}
                    log.debug("matched", **about, machine=machine, schedd=schedd, slot=match.slot)
        self._wake.set()

    def _collector_changed(self, is_new_interval: bool) -> None:
        self._is_new_interval |= is_new_interval
        self._wake.set()

    async def _resync_periodically(self) -> None:
        while True:
            await asyncio.sleep(self._daemon.config[settings.NEGOTIATOR_INTERVAL])
            self._feed.resync()
            await self._queries.save()

    def _reconfigure(self, config: Config) -> None:
        policy = NegotiatorPolicy.read(config)
        self._negotiation.pool.configure(policy)
        self._feed.job_names = policy.job_names()
        self._wake.set()


async def _next_epoch(redis: Redis) -> int:
    """Take a new epoch. It follows the clock, so it is new even if Redis has lost the last."""
    behind = int(time.time()) - int(await redis.get(keys.NEGOTIATOR_EPOCH) or 0)
    return int(await redis.incrby(keys.NEGOTIATOR_EPOCH, max(1, behind)))


async def main(daemon: Daemon) -> None:
    # The ads of a large pool are millions of objects, which the default would walk again and again.
    gc.set_threshold(50_000, 20, 100)
    redis = connect_redis(daemon.credentials.collector, daemon.credentials.authority)
    epoch = await persistently(partial(_next_epoch, redis))
    accounts = await persistently(partial(load_accounts, redis))
    await Negotiator(daemon, redis, epoch, accounts).run()
