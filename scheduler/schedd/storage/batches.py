"""Storing numbered batches, and storing them again in a Redis that has lost the latest ones."""

import asyncio
import time
from collections import deque
from functools import partial
from importlib.resources import files
from typing import NamedTuple

import structlog
from redis import exceptions
from redis.asyncio import Redis

from ....shared.brokers.keys import QueueKeys
from ....shared.brokers.redis_link import persistently
from ....shared.errors import KunturError
from .witness import Position, parse_position

_SCRIPT = (files(__package__) / "commit.lua").read_text()
_REPLICA_MILLISECONDS = 2000
_CHECK_SECONDS = 2

log = structlog.get_logger()


class Durability(NamedTuple):
    replicas: int = 0
    replay_bytes: int = 0


class _Batch(NamedTuple):
    number: int
    commands: bytes
    milliseconds: int  # gives its events the same ids each time that it is stored


async def finish_commit(redis: Redis, keys: QueueKeys, epoch: int) -> None:
    """Do the rest of a batch that failed half way. Batch 0 counts as stored, and adds nothing."""
    await persistently(partial(redis.register_script(_SCRIPT), [keys.meta], [epoch, 0, "", 0]))


class Batches:
    def __init__(self, redis: Redis, keys: QueueKeys, epoch: int) -> None:
        self.durability = Durability()
        self.position: Position = (epoch, 0)  # of the latest one stored
        self._redis = redis
        self._script = redis.register_script(_SCRIPT)
        self._meta = keys.meta
        self._epoch = epoch
        self._kept: deque[_Batch] = deque()
        self._kept_bytes = 0

    async def store(self, commands: bytes) -> str:
        """Returns the id of the newest event."""
        batch = _Batch(self.position[1] + 1, commands, int(time.time() * 1000))
        while isinstance(answer := await persistently(partial(self._send, batch)), int):
            await self._replay(after=answer)
        self.position = (self._epoch, batch.number)
        self._keep(batch)
        return answer

    async def until_lost(self) -> None:
        """Return when Redis lacks a stored batch, which the next `store` makes up for."""
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            expected = self.position
            found = await persistently(partial(self._redis.hget, self._meta, "batch"))
            if expected[1] and parse_position(str(found) if found else None) < expected:
                return

    async def _replay(self, after: int) -> None:
        missing = [batch for batch in self._kept if batch.number > after]
        lost = self.position[1] - after
        if len(missing) < lost:
            raise KunturError(
                f"Redis has lost the queue's last {lost} commits, more than "
                "REDIS_REPLAY_BUFFER_MB holds; starting again from what it has"
            )
        log.warning("queue_replayed", commits=lost)
        for batch in missing:
            if isinstance(await persistently(partial(self._send, batch)), int):
                return  # it has gone back again

    async def _send(self, batch: _Batch) -> str | int:
        """A number is that of the last batch that Redis has, if this one does not follow it."""
        arguments: list[int | bytes] = [self._epoch, *batch]
        if replicas := self.durability.replicas:
            # WAIT speaks only of what its own connection wrote.
            async with self._redis.pipeline(transaction=False) as commands:
                commands.eval(_SCRIPT, 1, self._meta, *arguments)
                commands.wait(replicas, _REPLICA_MILLISECONDS)
                answer, copies = await commands.execute()
            if isinstance(answer, str) and copies < replicas:
                raise exceptions.TimeoutError(
                    f"{copies} replicas have the commit, and REDIS_COMMIT_REPLICAS is {replicas}"
                )
        else:
            answer = await self._script([self._meta], arguments)
        if not isinstance(answer, str | int):
            raise KunturError("Redis no longer names this schedd as the queue's writer")
        return answer

    def _keep(self, batch: _Batch) -> None:
        self._kept.append(batch)
        self._kept_bytes += len(batch.commands)
        while self._kept and self._kept_bytes > self.durability.replay_bytes:
            self._kept_bytes -= len(self._kept.popleft().commands)
