"""Storing numbered batches, and storing them again in a Redis that has lost the latest ones."""

import asyncio
import time
from functools import partial
from importlib.resources import files

import structlog
from redis import exceptions
from redis.asyncio import Redis

from ....shared.brokers.keys import QueueKeys
from ....shared.brokers.redis_link import OUTAGES, persistently
from ....shared.errors import KunturError
from .replay_log import Batch, ReplayLog
from .witness import Position, parse_position

_SCRIPT = (files(__package__) / "commit.lua").read_text()
_REPLICA_MILLISECONDS = 2000
_CHECK_SECONDS = 2

log = structlog.get_logger()


async def finish_commit(redis: Redis, keys: QueueKeys, epoch: int) -> None:
    """Do the rest of a batch that failed half way. Batch 0 counts as stored, and adds nothing."""
    await persistently(partial(redis.register_script(_SCRIPT), [keys.meta], [epoch, 0, "", 0]))


async def replay_lost(redis: Redis, keys: QueueKeys, replay_log: ReplayLog) -> None:
    """At a schedd's start, store the batches of earlier schedds that Redis lacks."""
    stored = await persistently(partial(redis.hget, keys.meta, "batch"))
    if not stored:  # a queue that was removed as a whole is not brought back
        return
    missing = await asyncio.to_thread(replay_log.after, parse_position(str(stored)))
    if missing:
        log.warning("queue_replayed", commits=len(missing))
    script = redis.register_script(_SCRIPT)
    for batch in missing:
        epoch = batch.position[0]
        if int(await persistently(partial(redis.hget, keys.meta, "epoch")) or 0) < epoch:
            await persistently(partial(redis.hset, keys.meta, "epoch", str(epoch)))
        if not isinstance(await persistently(partial(script, [keys.meta], _arguments(batch))), str):
            return


def _arguments(batch: Batch) -> list[int | bytes]:
    return [*batch.position, batch.commands, batch.milliseconds]


class Batches:
    def __init__(
        self, redis: Redis, keys: QueueKeys, epoch: int, replay_log: ReplayLog, start: Position
    ) -> None:
        """`start` is the position of the last batch before this epoch."""
        self.replicas = 0  # that must have each batch
        self.replay_log = replay_log
        self.position: Position = (epoch, 0)  # of the latest one stored
        self.obstacle = ""  # why the present one is not stored yet
        self._redis = redis
        self._script = redis.register_script(_SCRIPT)
        self._meta = keys.meta
        self._epoch = epoch
        self._start = start

    async def store(self, commands: bytes) -> str:
        """Returns the id of the newest event."""
        number, now = self.position[1], int(time.time() * 1000)
        batch = Batch(self._position_of(number), (self._epoch, number + 1), now, commands)
        # First, since the shadow can see its events before Redis has answered.
        self.replay_log.append(batch)
        while isinstance(answer := await persistently(partial(self._try, batch)), int):
            await self._replay(after=answer)
        self.position = batch.position
        return answer

    async def until_lost(self) -> None:
        """Return when Redis lacks a stored batch, which the next `store` makes up for."""
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            expected = self.position
            found = await persistently(partial(self._redis.hget, self._meta, "batch"))
            if expected[1] and parse_position(str(found) if found else None) < expected:
                return

    def _position_of(self, number: int) -> Position:
        return (self._epoch, number) if number else self._start

    async def _replay(self, after: int) -> None:
        lost = self.position[1] - after
        missing = await asyncio.to_thread(self.replay_log.after, self._position_of(after))
        if len(missing) < lost:
            raise KunturError(
                f"Redis has lost the queue's last {lost} commits, more than "
                "REDIS_REPLAY_BUFFER_MB holds; starting again from what it has"
            )
        log.warning("queue_replayed", commits=lost)
        for batch in missing[:lost]:
            if isinstance(await persistently(partial(self._try, batch)), int):
                return  # it has gone back again

    async def _try(self, batch: Batch) -> str | int:
        try:
            answer = await self._send(batch)
        except OUTAGES as error:
            self.obstacle = str(error)
            raise
        self.obstacle = ""
        return answer

    async def _send(self, batch: Batch) -> str | int:
        """A number is that of the last batch that Redis has, if this one does not follow it."""
        arguments = _arguments(batch)
        if replicas := self.replicas:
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
