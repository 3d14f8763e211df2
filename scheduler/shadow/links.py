"""The shadow's two queues in each pool that runs its schedd's jobs."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from ...shared.brokers import addresses
from ...shared.brokers.amqp_link import Inbox, Link
from ...shared.brokers.credentials import Credentials
from ...shared.protocol.codec import Message
from ...shared.protocol.reports import Report
from ...shared.protocol.transfer import ToShadowData
from ..flock import HOME, locate_machine, machine_in
from .attempts import Spawn


class _Links(NamedTuple):
    credentials: Credentials
    control: Link
    data: Link

    async def open(self) -> None:
        await asyncio.gather(self.control.open(), self.data.open())

    async def close(self) -> None:
        await asyncio.gather(self.control.close(), self.data.close())


class Pools:
    def __init__(
        self,
        home: Credentials,
        spawn: Spawn,
        *,
        reported: Callable[[str, Report], None],
        requested: Callable[[str, ToShadowData], None],
    ) -> None:
        """Both callbacks are given the machine as attempts name it."""
        self._spawn = spawn
        self._reported = reported
        self._requested = requested
        self._links = {HOME: self._new_links(HOME, home)}
        self._opening: dict[str, asyncio.Task[None]] = {}

    async def open(self) -> None:
        await self._links[HOME].open()

    async def close(self) -> None:
        await asyncio.gather(*(links.close() for links in self._links.values()))

    def admit(self, admissions: Mapping[str, Credentials]) -> None:
        """Be in these other pools, without waiting for any."""
        for pool in list(self._opening):
            if admissions.get(pool) != self._links[pool].credentials:
                self._opening.pop(pool).cancel()
                self._spawn(self._links.pop(pool).close())
        for pool in admissions.keys() - self._opening.keys():
            self._links[pool] = self._new_links(pool, admissions[pool])
            self._opening[pool] = self._spawn(self._links[pool].open())

    def send(self, machine: str, message: Message) -> None:
        pool, name = locate_machine(machine)
        if links := self._links.get(pool):
            links.data.send(addresses.machine_data(name), message)

    def _new_links(self, pool: str, credentials: Credentials) -> _Links:
        name = credentials.name
        inboxes = (
            Inbox(addresses.shadow_control(name), Report, partial(_pass, pool, self._reported)),
            Inbox(addresses.shadow_data(name), ToShadowData, partial(_pass, pool, self._requested)),
        )
        return _Links(credentials, *(Link(credentials, inbox) for inbox in inboxes))


def _pass(pool: str, take: Callable[[str, Any], None], sender: str, batch: list[Any]) -> None:
    if machine := addresses.machine_of(sender):
        for message in batch:
            take(machine_in(pool, machine), message)
