"""Group commit: writes gather while the previous batch is on its way to Redis's disk."""

import asyncio
from collections.abc import Callable
from functools import partial
from importlib.resources import files

from redis.asyncio import Redis

from ....shared.brokers.keys import QueueKeys
from ....shared.brokers.redis_link import persistently
from ....shared.errors import KunturError
from ....shared.local.packing import pack
from .. import metrics

Command = list[str]


class Journal:
    """Memory is changed first; the outside world hears of a change only once it is stored."""

    def __init__(self, redis: Redis, keys: QueueKeys, epoch: int, last_event: str) -> None:
        self.last_event = last_event  # the newest stored entry of the event stream
        self._script = redis.register_script((files(__package__) / "commit.lua").read_text())
        self._meta = keys.meta
        self._epoch = epoch
        self._batches = 0
        self._commands: list[Command] = []
        self._callbacks: list[Callable[[], object]] = []
        self._work = asyncio.Event()

    def write(self, *commands: Command) -> None:
        """Everything written in one turn of the event loop is stored together or not at all."""
        self._commands += commands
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
            if commands:
                await self._commit(commands)
            for callback in callbacks:
                callback()

    async def _commit(self, commands: list[Command]) -> None:
        self._batches += 1
        arguments: list[int | bytes] = [self._epoch, self._batches, pack(commands)]
        with metrics.COMMIT.time():
            last_event = await persistently(partial(self._script, [self._meta], arguments))
        if last_event is None:
            raise KunturError("Redis no longer names this schedd as the queue's writer")
        self.last_event = last_event
