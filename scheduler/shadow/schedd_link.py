"""The shadow's connection to its schedd, made again whenever the schedd comes back."""

import asyncio
from collections.abc import Callable
from pathlib import Path

import structlog

from ...shared.local.channel import Channel
from ...shared.protocol.reports import Answer
from ...shared.protocol.shadow import FromShadow, Logged, Relayed, Stuck, ToShadow

_RETRY_SECONDS = 0.1
_KEPT_REPORTS = 10_000

log = structlog.get_logger()


class ScheddLink:
    def __init__(
        self, socket: Path, receive: Callable[[ToShadow], None], changed: Callable[[bool], None]
    ) -> None:
        """`changed` is told whenever a connection is made or lost."""
        self.has_connected = asyncio.Event()
        self._socket = socket
        self._receive = receive
        self._changed = changed
        self._channel: Channel[ToShadow] | None = None
        self._logged: Logged | None = None
        self._stuck: dict[tuple[str, str], Stuck] = {}
        # Machines repeat their reports, but not soon: keeping the latest shortens a restart.
        self._kept: dict[tuple[str, int], Relayed] = {}

    def send(self, message: FromShadow) -> bool:
        """False if it is dropped, because the schedd is away."""
        if self._channel is not None:
            self._channel.send(message)
        return self._channel is not None

    def relay(self, message: Relayed) -> None:
        if self._channel is not None:
            self._channel.send(message)
        elif not isinstance(message.report, Answer) and len(self._kept) < _KEPT_REPORTS:
            self._kept[message.machine, message.report.attempt] = message

    def logged(self, entry: str) -> None:
        self._logged = Logged(entry)
        self.send(self._logged)

    def stuck(self, message: Stuck) -> None:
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
                await self._converse(channel)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _converse(self, channel: Channel[ToShadow]) -> None:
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
