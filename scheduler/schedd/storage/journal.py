"""Group commit: writes gather while the previous batch is on its way to Redis's disk."""

import asyncio
from collections.abc import Callable
from typing import Literal

from ....shared.brokers.keys import QueueKeys
from ....shared.local.packing import pack
from .. import metrics
from .batches import Batches
from .witness import Witness

Counter = Literal["last_cluster", "last_attempt"]
Command = list[str]


class Journal:
    """Memory is changed first; the outside world hears of a change only once it is stored."""

    def __init__(
        self, batches: Batches, witness: Witness, keys: QueueKeys, last_event: str
    ) -> None:
        self.last_event = last_event  # the newest stored entry of the event stream
        self.witness = witness
        self._batches = batches
        self._meta = keys.meta
        self._counts: dict[Counter, int] = {}  # not yet stored
        self._commands: list[Command] = []
        self._callbacks: list[Callable[[], object]] = []
        self._work = asyncio.Event()

    @property
    def obstacle(self) -> str:
        """Why changes are not being stored, if they are not."""
        return self._batches.obstacle

    def write(self, *commands: Command) -> None:
        """Everything written in one turn of the event loop is stored together or not at all."""
        self._commands += commands
        self._work.set()

    def count(self, counter: Counter, value: int) -> None:
        self._counts[counter] = value
        self._work.set()

    def then(self, callback: Callable[[], object]) -> None:
        """Call back, in order, once all that has been written so far is stored."""
        self._callbacks.append(callback)
        self._work.set()

    async def stored(self) -> None:
        done = asyncio.Event()
        self.then(done.set)
        await done.wait()

    async def run(self) -> None:
        while True:
            await self._work.wait()
            self._work.clear()
            commands, self._commands = self._commands, []
            callbacks, self._callbacks = self._callbacks, []
            counts, self._counts = self._counts, {}
            if commands or counts:
                await self._commit(commands, counts)
            for callback in callbacks:
                callback()

    async def keep_whole(self) -> None:
        """A commit makes up for what a failover has lost, so an idle schedd makes an empty one."""
        while True:
            await self._batches.until_lost()
            self.write(["PING"])

    async def _commit(self, commands: list[Command], counts: dict[Counter, int]) -> None:
        commands += (["HSET", self._meta, name, str(value)] for name, value in counts.items())
        with metrics.COMMIT.time():
            last_event = await self._batches.store(pack(commands))
            note = self.witness.note
            note.position = self._batches.position
            note.last_cluster = counts.get("last_cluster", note.last_cluster)
            note.last_attempt = counts.get("last_attempt", note.last_attempt)
            await self.witness.save(flush=bool(counts))
        self.last_event = last_event
