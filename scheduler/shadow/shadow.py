"""The shadow's parts, wired to the schedd and to its queues."""

import asyncio
from pathlib import Path

from ...shared.agent.client import Agents
from ...shared.brokers.credentials import Credentials
from ...shared.protocol.shadow import Commit, Kept, Known, ToShadow
from ...shared.protocol.transfer import ToShadowData
from .attempts import Attempts, Spawn
from .checkpoints import Shelf
from .claims import Claims
from .pools import Pools
from .relay import Relay
from .requests import Requests
from .schedd_link import ScheddLink


class Shadow:
    def __init__(
        self,
        credentials: Credentials,
        agents: Agents,
        *,
        socket: Path,
        journals: Path,
        claims: Path,
        shelf: Shelf,
        buffer_mb: int,
        spawn: Spawn,
    ) -> None:
        self._spawn = spawn
        self.schedd = ScheddLink(socket, self._from_schedd, self._schedd_changed)
        self._claims = Claims(claims)
        self._attempts = Attempts(self.schedd, agents, journals, shelf, self._claims, spawn)
        self._relay = Relay(self.schedd, self._attempts, agents)
        self.pools = Pools(
            credentials, spawn, reported=self._relay.report, requested=self._requested
        )
        self._requests = Requests(self.pools.send, self._attempts)
        self._tasks: list[asyncio.Task[None]] = []
        self.set_buffer(buffer_mb)

    async def open(self) -> None:
        self._attempts.recover()
        self._tasks = [
            self._spawn(self.schedd.stay_connected()),
            self._spawn(self._claims.expire()),
        ]
        await self.pools.open()

    async def close(self) -> None:
        await self.pools.close()
        self._attempts.cancel_all()
        for task in self._tasks:
            task.cancel()

    def set_buffer(self, megabytes: int) -> None:
        self._requests.buffer_bytes = megabytes * 2**20

    def _requested(self, machine: str, message: ToShadowData) -> None:
        self._requests.receive(machine, message)

    def _from_schedd(self, message: ToShadow) -> None:
        if isinstance(message, Commit):
            self._relay.commit(message)
        elif isinstance(message, Known):
            self._attempts.known(message)
        elif isinstance(message, Kept):
            self._attempts.kept(message)
        else:
            self._attempts.gone(message.attempt)

    def _schedd_changed(self, connected: bool) -> None:
        if connected:
            self._attempts.look_up_all()
        else:
            self._attempts.doubt_all()
