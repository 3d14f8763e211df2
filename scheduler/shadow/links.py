"""The shadow's connections: to its schedd, and to RabbitMQ in each pool that runs its jobs."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import structlog

from ...shared.brokers import addresses
from ...shared.brokers.amqp_link import AmqpLink, Inbox
from ...shared.brokers.credentials import Credentials
from ...shared.protocol.channel import Channel
from ...shared.protocol.codec import Message
from ...shared.protocol.reports import OrderReply, Report
from ...shared.protocol.shadow import (
    ChirpAnswered,
    EventLogStuck,
    EventsLogged,
    FromShadow,
    MachineReport,
    RelayedChirp,
    ToShadow,
)
from ...shared.protocol.transfer import ChirpJob, ChirpReply, ToShadowData
from ...shared.protocol.tunnel import TunnelMessage
from ..flock import HOME, locate_machine, machine_in

Work = Coroutine[Any, Any, None]
Spawn = Callable[[Work], asyncio.Task[None]]

_RETRY_SECONDS = 0.1
_KEPT_REPORTS = 10_000

log = structlog.get_logger()


class ScheddLink:
    """The socket to the schedd, connected again whenever the schedd comes back."""

    def __init__(
        self, socket: Path, receive: Callable[[ToShadow], None], changed: Callable[[bool], None]
    ) -> None:
        """`changed` is told whenever a connection is made or lost."""
        self.has_connected = asyncio.Event()
        self._socket = socket
        self._receive = receive
        self._changed = changed
        self._channel: Channel[ToShadow] | None = None
        self._logged: EventsLogged | None = None
        self._stuck: dict[tuple[str, str], EventLogStuck] = {}
        # Machines repeat their reports, but not soon: keeping the latest shortens a restart.
        self._kept: dict[tuple[str, int], MachineReport] = {}
        self._chirps: dict[int, asyncio.Future[ChirpReply | None]] = {}  # by attempt

    def send(self, message: FromShadow) -> bool:
        """Send a message. Returns False if it is dropped, because the schedd is away."""
        if self._channel is not None:
            self._channel.send(message)
        return self._channel is not None

    def relay(self, message: MachineReport) -> None:
        if self.send(message) or isinstance(message.report, OrderReply):
            return
        if len(self._kept) < _KEPT_REPORTS:
            self._kept[message.machine, message.report.attempt] = message

    async def ask_chirp(self, request: ChirpJob) -> ChirpReply | None:
        """Pass on a job's request, one at a time for each attempt. None if the schedd goes away."""
        if not self.send(RelayedChirp(request.attempt, request)):
            return None
        self._chirps[request.attempt] = asyncio.get_running_loop().create_future()
        return await self._chirps[request.attempt]

    def answer_chirp(self, message: ChirpAnswered) -> None:
        if (answer := self._chirps.pop(message.attempt, None)) and not answer.done():
            answer.set_result(message.reply)

    def logged(self, entry: str) -> None:
        self._logged = EventsLogged(entry)
        self.send(self._logged)

    def stuck(self, message: EventLogStuck) -> None:
        self._stuck[message.owner, message.path] = message
        if not message.reason:
            del self._stuck[message.owner, message.path]
        self.send(message)

    async def stay_connected(self) -> None:
        while True:
            try:
                channel: Channel[ToShadow] = await Channel.connect(self._socket, ToShadow)
            except OSError:
                pass
            else:
                await self._exchange(channel)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _exchange(self, channel: Channel[ToShadow]) -> None:
        log.info("schedd_connected")
        self._channel = channel
        try:
            self._catch_up()
            async for batch in channel.batches():
                for message in batch:
                    self._receive(message)
        finally:
            self._channel = None
            channel.close()
            while self._chirps:
                if not (answer := self._chirps.popitem()[1]).done():
                    answer.set_result(None)
        log.warning("schedd_lost")
        self._changed(False)

    def _catch_up(self) -> None:
        self.has_connected.set()
        for stuck in self._stuck.values():
            self.send(stuck)
        if self._logged is not None:
            self.send(self._logged)
        kept, self._kept = self._kept, {}
        for message in kept.values():
            self.send(message)
        self._changed(True)


class _LinkPair(NamedTuple):
    """One pool's control and data queues. Each has its own connection."""

    credentials: Credentials
    control: AmqpLink
    data: AmqpLink

    async def open(self) -> None:
        await asyncio.gather(self.control.open(), self.data.open())

    async def close(self) -> None:
        await asyncio.gather(self.control.close(), self.data.close())


class BrokerLinks:
    """The links to the home pool and to every pool that the schedd flocks to."""

    def __init__(
        self,
        home: Credentials,
        spawn: Spawn,
        reported: Callable[[str, Report], None],
        requested: Callable[[str, ToShadowData | TunnelMessage], None],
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
        """Connect to exactly these other pools, without waiting for any."""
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

    def send_control(self, machine: str, message: Message) -> None:
        """For a machine that may not be reading its data queue yet."""
        pool, name = locate_machine(machine)
        if links := self._links.get(pool):
            links.control.send(addresses.machine_control(name), message)

    def _new_links(self, pool: str, credentials: Credentials) -> _LinkPair:
        name = credentials.name
        reports, requests = (partial(_deliver, pool, f) for f in (self._reported, self._requested))
        control = Inbox(addresses.shadow_control(name), Report, reports)
        data = Inbox(addresses.shadow_data(name), ToShadowData | TunnelMessage, requests)
        return _LinkPair(credentials, AmqpLink(credentials, control), AmqpLink(credentials, data))


def _deliver(pool: str, take: Callable[[str, Any], None], sender: str, batch: list[Any]) -> None:
    if machine := addresses.machine_of(sender):
        for message in batch:
            take(machine_in(pool, machine), message)
