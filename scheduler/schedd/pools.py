"""The schedd's links to the pools that run its jobs: its own, and those that it flocks to.

Nothing at home waits for another pool, or fails with it.
"""

import asyncio
import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Container, Coroutine, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import structlog
from redis.asyncio import Redis

from ...shared.brokers import addresses, keys
from ...shared.brokers.amqp_link import AmqpLink, Inbox
from ...shared.brokers.credentials import Credentials
from ...shared.brokers.redis_link import OUTAGES, connect_redis, listen, persistently
from ...shared.collector.machines import Heartbeat, HeldAttempts, read_heartbeats
from ...shared.collector.schedds import Demand, publish_demand, withdraw_schedd
from ...shared.config import Config
from ...shared.daemon.runtime import Daemon
from ...shared.errors import KunturError
from ...shared.ipc.packing import pack
from ...shared.job.execution import lease_seconds
from ...shared.protocol.client.jobs import Selection
from ...shared.protocol.codec import Message
from ...shared.protocol.matching import Offers
from ...shared.protocol.orders import ConfirmEnded
from ..flock import HOME, locate_machine, machine_in, read_admissions
from .attempts.leases import LeaseMonitor
from .attempts.machine_link import BacklogRecall, MachineLink
from .matching import Advertiser, OfferDispatcher
from .options import ScheddOptions
from .pacing import in_turns
from .queue.autoclusters import Autocluster, can_flock
from .queue.job_queue import JobQueue
from .remote import OutgoingReply, RemoteHandler, ScheddRelay

Background = Coroutine[Any, Any, None]

_SHUTDOWN_SECONDS = 2


class PoolContext(NamedTuple):
    """The parts of the schedd that all its pool links share."""

    queue: JobQueue
    machines: MachineLink
    backlog: BacklogRecall
    options: Callable[[], ScheddOptions]
    spawn: Callable[[Background], asyncio.Task[None]]


class PoolLink(ABC):
    """Takes one pool's offers, watches its machines' leases, and relays requests in it."""

    def __init__(
        self, name: str, credentials: Credentials, context: PoolContext, answer: RemoteHandler
    ) -> None:
        """`credentials.name` is what this pool calls the schedd."""
        self.name = name
        self.credentials = credentials
        self.collector = connect_redis(credentials.collector, credentials.authority)
        inbox = Inbox(addresses.schedd(credentials.name), Offers, self._receive)
        self.link = AmqpLink(credentials, inbox)
        self.relay = ScheddRelay(credentials, self.collector, answer)
        self._context = context
        answer_offers = partial(self.link.send, addresses.NEGOTIATOR)
        self._dispatcher = OfferDispatcher(
            context.queue, context.backlog, context.options, answer_offers, name, self.may_run
        )
        self._tasks: list[asyncio.Task[None]] = []

    @abstractmethod
    def may_run(self, autocluster: Autocluster) -> bool: ...

    @abstractmethod
    def _background_tasks(self) -> list[Background]: ...

    @abstractmethod
    def _reconnected(self) -> None:
        """Publish the demand again soon, since the collector may have lost it."""

    def start(self) -> None:
        context = self._context
        leases = LeaseMonitor(
            self.credentials.name,
            context.queue,
            context.machines,
            context.options,
            watches=self.name.__eq__,
            read=self.heartbeats,
        )
        tasks = (self.link.open(), self.relay.link.open(), leases.run(), *self._background_tasks())
        self._tasks = list(map(context.spawn, tasks))

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def close(self) -> None:
        self.stop()
        await asyncio.gather(self.link.close(), self.relay.link.close())
        with contextlib.suppress(*OUTAGES):
            async with asyncio.timeout(_SHUTDOWN_SECONDS):
                await withdraw_schedd(self.collector, self.credentials.name)
        with contextlib.suppress(*OUTAGES):
            await self.collector.aclose()

    async def heartbeats(self, machines: list[str]) -> dict[str, Heartbeat]:
        """Read the machines' heartbeats, under the names that attempts have for them."""
        found = await read_heartbeats(self.collector, [locate_machine(m)[1] for m in machines])
        return {machine_in(self.name, name): heartbeat for name, heartbeat in found.items()}

    async def regroup(self, significant: Iterable[str]) -> None:
        """Regroup the waiting jobs by the attributes that this pool's machines read."""
        autoclusters = self._context.queue.index.autoclusters
        async for jobs in in_turns(autoclusters.set_significant(self.name, significant)):
            autoclusters.regroup(jobs)

    async def _follow_significant_names(self) -> None:
        async for message in listen(self.collector, keys.SIGNIFICANT):
            if message is None:
                self._reconnected()
            names = await persistently(partial(self.collector.smembers, keys.SIGNIFICANT))
            # Half done, it would leave jobs together that some pool's machines tell apart.
            await asyncio.shield(self.regroup(map(str, names)))

    def _receive(self, sender: str, batch: list[Offers]) -> None:
        if sender == addresses.NEGOTIATOR_ACCOUNT:
            for offers in batch:
                self._dispatcher.answer(offers)


class HomePool(PoolLink):
    """The link to the pool that the submit host belongs to."""

    def __init__(
        self, credentials: Credentials, context: PoolContext, answer: RemoteHandler
    ) -> None:
        super().__init__(HOME, credentials, context, answer)
        self.advertiser = Advertiser(
            credentials.name,
            context.queue.address,
            context.queue.index,
            self.collector,
            context.options,
        )

    async def join(self) -> None:
        await self.link.open()
        await persistently(self.advertiser.advertise)

    def may_run(self, autocluster: Autocluster) -> bool:
        return autocluster.needs_slots

    def _background_tasks(self) -> list[Background]:
        return [self.advertiser.run(), self._follow_significant_names()]

    def _reconnected(self) -> None:
        self.advertiser.refresh_soon()


ANSWER_SECONDS = 5
_REVIEW_SECONDS = 0.5
_RETRY_SECONDS = 2
_REFRESH_SECONDS = 5

log = structlog.get_logger()


class FlockCandidates:
    """The autoclusters that have waited long enough to be offered to another pool.

    Matching takes an instant, so jobs that still wait after a while have found no room.
    """

    def __init__(self) -> None:
        self.autoclusters: dict[str, Autocluster] = {}
        # An autocluster that has emptied is gone: later jobs make a new one, which waits anew.
        self._since: dict[Autocluster, float] = {}

    def review(self, waiting: Iterable[Autocluster], delay: float, now: float) -> None:
        self._since = {autocluster: self._since.get(autocluster, now) for autocluster in waiting}
        self.autoclusters = {
            autocluster.name: autocluster
            for autocluster, since in self._since.items()
            if now - since >= delay and can_flock(autocluster)
        }

    def __contains__(self, autocluster: Autocluster) -> bool:
        return self.autoclusters.get(autocluster.name) is autocluster


class FlockedPool(PoolLink):
    """The link to another pool, which has admitted this schedd."""

    def __init__(self, name: str, credentials: Credentials, context: PoolContext) -> None:
        super().__init__(name, credentials, context, _refuse)
        self._candidates = FlockCandidates()
        self._published: dict[str, int] = {}  # by autocluster, the jobs waiting
        self._refreshed = 0.0
        self._is_unreachable = False

    def may_run(self, autocluster: Autocluster) -> bool:
        return self.name in self._context.options().flock_to and autocluster in self._candidates

    async def check_reachable(self) -> None:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                await self.collector.ping()
        except OUTAGES as error:
            reason = str(error) or "it does not answer"
            raise KunturError(f"Can't reach pool {self.name}: {reason}") from None

    async def heartbeats(self, machines: list[str]) -> dict[str, Heartbeat]:
        """Read heartbeats. If the pool is silent its leases run on, unlike in an outage at home."""
        with contextlib.suppress(*OUTAGES):
            async with asyncio.timeout(ANSWER_SECONDS):
                return await super().heartbeats(machines)
        return {}

    def _background_tasks(self) -> list[Background]:
        return [self._repeat(self._advertise), self._repeat(self._follow_significant_names)]

    def _reconnected(self) -> None:
        self._refreshed = 0.0

    async def _repeat(self, step: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await step()
            except (KunturError, *OUTAGES) as error:
                if not self._is_unreachable:
                    log.warning("flock_unavailable", pool=self.name, error=str(error))
                self._is_unreachable = True
            await asyncio.sleep(_RETRY_SECONDS if self._is_unreachable else _REVIEW_SECONDS)

    async def _advertise(self) -> None:
        now = time.monotonic()
        demand = self._demand(now)
        counts = {name: autocluster.waiting for name, autocluster in demand.items()}
        if counts == self._published and now - self._refreshed < _REFRESH_SECONDS:
            return
        await publish_demand(self.collector, self.credentials.name, demand, replace=True)
        self._published, self._refreshed = counts, now
        if self._is_unreachable:
            log.info("flock_available", pool=self.name)
        self._is_unreachable = False

    def _demand(self, now: float) -> dict[str, Demand]:
        options, index = self._context.options(), self._context.queue.index.autoclusters
        if self.name not in options.flock_to:
            return {}
        delay = options.flock_delay * (1 + options.flock_to.index(self.name))
        self._candidates.review(index.by_name.values(), delay, now)
        autoclusters = self._candidates.autoclusters
        return {
            name: autocluster.to_demand(index.version) for name, autocluster in autoclusters.items()
        }


async def _refuse(_user: str, _request: bytes, reply: OutgoingReply) -> None:
    reply.write(pack(["error", "A schedd that flocks here does not show its queue."]))
    await reply.drain()


class PoolLinks:
    """The home pool and the flocked ones. It routes each order to its machine's pool."""

    def __init__(
        self,
        daemon: Daemon,
        queue: JobQueue,
        options: Callable[[], ScheddOptions],
        answer: RemoteHandler,
    ) -> None:
        self.machines = MachineLink(self._send, queue.journal)
        self.backlog = BacklogRecall(queue.index, self.machines)
        queue.on_change.append(self.backlog.job_changed)
        queue.on_attempt_change.append(self.backlog.attempt_changed)
        self._context = PoolContext(queue, self.machines, self.backlog, options, daemon.spawn)
        self.home = HomePool(daemon.credentials, self._context, answer)
        self.flocked: dict[str, FlockedPool] = {}
        self._daemon = daemon

    def __iter__(self) -> Iterator[PoolLink]:
        return iter((self.home, *self.flocked.values()))

    def collectors(self) -> list[Redis]:
        """Return the collectors of the pools in which jobs may run, the home pool's first."""
        wanted = (HOME, *self._context.options().flock_to)
        return [pool.collector for pool in self if pool.name in wanted]

    async def run(self) -> None:
        context = self._context
        self.home.start()
        self._admit(self._daemon.config)
        self._daemon.on_reconfig(self._admit)
        await end_orphaned_attempts(self, context)
        # Jobs in a pool that the schedd has left come back like any that it cannot reach.
        await LeaseMonitor(
            "",
            context.queue,
            context.machines,
            context.options,
            watches=self._has_left,
            read=_no_heartbeats,
        ).run()

    async def close(self) -> None:
        await asyncio.gather(*(pool.close() for pool in self))

    def _admit(self, config: Config) -> None:
        admissions = read_admissions(config)
        for name, pool in list(self.flocked.items()):
            if admissions.get(name) != pool.credentials:
                self.flocked.pop(name).stop()
                self._context.spawn(pool.close())
                self._context.spawn(pool.regroup(()))
        for name in admissions.keys() - self.flocked.keys():
            self.flocked[name] = FlockedPool(name, admissions[name], self._context)
            self.flocked[name].start()
        for name in set(self._context.options().flock_to) - admissions.keys():
            log.warning("flock_not_admitted", pool=name, hint="see `kuntur flock --help`")

    def _has_left(self, pool: str) -> bool:
        return pool != HOME and pool not in self.flocked

    def _send(self, machine: str, message: Message) -> None:
        name, machine_there = locate_machine(machine)
        if pool := self.home if name == HOME else self.flocked.get(name):
            pool.link.send(addresses.machine_control(machine_there), message)


async def _no_heartbeats(_machines: list[str]) -> dict[str, Heartbeat]:
    return {}


_CHECK_SECONDS = 1


def to_confirm(holdings: HeldAttempts | None, known: Container[int], forgotten: int) -> list[int]:
    """Return the attempts to confirm as ended: none once no orphan is there, or can arrive."""
    orphans = [number for number in holdings.attempts if number not in known] if holdings else []
    return orphans if holdings and holdings.mark >= forgotten else [*orphans, forgotten]


async def end_orphaned_attempts(pools: Iterable[PoolLink], context: PoolContext) -> None:
    """End the attempts that machines still hold after Redis has lost the record of them.

    Which jobs they belong to is lost with them, so no job is matched until all of them are over.
    """
    marker = context.queue.journal.marker
    if not (forgotten := marker.value.forgotten):
        return
    # Nobody renews an orphan's lease, so a machine that cannot be asked ends it by then.
    began, longest = time.monotonic(), 0.0
    async for job in in_turns(context.queue.index.select(Selection(), unmaterialized=True)):
        longest = max(longest, lease_seconds(job.ad) + context.options().lease_margin)
    cleared: set[str] = set()
    reported: list[str] = []
    while time.monotonic() < began + longest:
        rounds = await asyncio.gather(*(_ask(pool, context, forgotten, cleared) for pool in pools))
        if not (awaited := [machine for each in rounds for machine in each]):
            break
        if awaited != reported:
            log.warning("matching_paused", awaited=awaited, seconds_at_most=longest)
        reported = awaited
        await asyncio.sleep(_CHECK_SECONDS)
    marker.value.forgotten = 0
    await marker.save(flush=False)
    log.info("matching_resumed")


async def _ask(
    pool: PoolLink, context: PoolContext, forgotten: int, cleared: set[str]
) -> list[str]:
    """Tell a pool's machines to end their orphans, and return those that may still hold one."""
    with contextlib.suppress(*OUTAGES):
        async with asyncio.timeout(ANSWER_SECONDS):
            names = await pool.collector.smembers(keys.MACHINES)
            machines = {machine_in(pool.name, str(name)) for name in names} - cleared
            heartbeats = await pool.heartbeats(list(machines))
        for machine, heartbeat in heartbeats.items():
            holdings = heartbeat.schedds.get(pool.credentials.name)
            if numbers := to_confirm(holdings, context.queue.index.attempts, forgotten):
                context.machines.send(machine, ConfirmEnded(numbers))
            else:
                cleared.add(machine)
        return sorted(machines - cleared)
    return [machine_in(pool.name, "*")]
