"""What the schedd has once for each pool: connections, and the parts that speak over them."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, NamedTuple

from ....shared.brokers import addresses, keys
from ....shared.brokers.amqp_link import Inbox, Link
from ....shared.brokers.credentials import Credentials
from ....shared.brokers.redis_link import OUTAGES, connect_redis, listen, persistently
from ....shared.collector.machines import Heartbeat, read_heartbeats
from ....shared.collector.schedds import withdraw_schedd
from ....shared.protocol.matching import Offers
from ...flock import locate_machine, machine_in
from ..backlog import Backlog
from ..clerk import Clerk
from ..demand import Group
from ..dispatch import Dispatcher
from ..leases import LeaseWatch
from ..machine_link import MachineLink
from ..options import Options
from ..pacing import in_turns
from ..remote.answering import Answer
from ..remote.relay import Relay

Duty = Coroutine[Any, Any, None]

_PARTING_SECONDS = 2


class Host(NamedTuple):
    """What all pools share."""

    clerk: Clerk
    machines: MachineLink
    backlog: Backlog
    options: Callable[[], Options]
    spawn: Callable[[Duty], asyncio.Task[None]]


class Pool(ABC):
    def __init__(self, name: str, credentials: Credentials, host: Host, answer: Answer) -> None:
        """`credentials.name` is what this pool calls the schedd."""
        self.name = name
        self.credentials = credentials
        self.collector = connect_redis(credentials.collector, credentials.authority)
        inbox = Inbox(addresses.schedd(credentials.name), Offers, self._receive)
        self.link = Link(credentials, inbox)
        self.relay = Relay(credentials, self.collector, answer)
        self._host = host
        answer_offers = partial(self.link.send, addresses.NEGOTIATOR)
        self._dispatcher = Dispatcher(
            host.clerk, host.backlog, host.options, answer_offers, name, self.may_run
        )
        self._tasks: list[asyncio.Task[None]] = []

    @abstractmethod
    def may_run(self, group: Group) -> bool: ...

    @abstractmethod
    def _duties(self) -> list[Duty]: ...

    def start(self) -> None:
        host = self._host
        leases = LeaseWatch(
            self.credentials.name,
            host.clerk,
            host.machines,
            host.options,
            watches=self.name.__eq__,
            read=self.heartbeats,
        )
        duties = (self.link.open(), self.relay.link.open(), leases.run(), *self._duties())
        self._tasks = list(map(host.spawn, duties))

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def close(self) -> None:
        self.stop()
        await asyncio.gather(self.link.close(), self.relay.link.close())
        with contextlib.suppress(*OUTAGES):
            async with asyncio.timeout(_PARTING_SECONDS):
                await withdraw_schedd(self.collector, self.credentials.name)
        with contextlib.suppress(*OUTAGES):
            await self.collector.aclose()

    async def heartbeats(self, machines: list[str]) -> dict[str, Heartbeat]:
        """Machines go by the names that attempts have for them."""
        found = await read_heartbeats(self.collector, [locate_machine(m)[1] for m in machines])
        return {machine_in(self.name, name): heartbeat for name, heartbeat in found.items()}

    async def _follow_significant_names(self) -> None:
        """Regroup the waiting jobs whenever machines begin to look at another job attribute."""
        demand = self._host.clerk.queue.demand
        async for _ in listen(self.collector, keys.SIGNIFICANT):
            names = await persistently(partial(self.collector.smembers, keys.SIGNIFICANT))
            async for jobs in in_turns(demand.widen(map(str, names))):
                demand.regroup(jobs)

    def _receive(self, sender: str, batch: list[Offers]) -> None:
        if sender == addresses.NEGOTIATOR_ACCOUNT:
            for offers in batch:
                self._dispatcher.answer(offers)
