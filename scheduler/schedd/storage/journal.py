"""Commits the queue's changes to Redis in numbered batches.

Writes gather while the previous batch is on its way to Redis's disk (group commit). Two kinds of
file in SPOOL guard against a Redis that loses the latest batches: the commit marker shows the loss,
and the replay log repairs it. That log is never flushed, since it need only be as safe as the event
logs that its commits led to.
"""

import asyncio
import contextlib
import os
import struct
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import structlog
from redis import exceptions
from redis.asyncio import Redis

from ....shared.brokers.keys import QueueKeys
from ....shared.brokers.redis_link import OUTAGES, persistently
from ....shared.errors import KunturError
from ....shared.ipc.packing import pack
from ...json_text import to_json
from .. import monitoring

Position = tuple[int, int]  # a schedd's epoch, and the number of one of its batches

COMMIT_MARKER_FILE = "queue-position.json"  # in SPOOL
_FILE_BYTES = 512  # one sector, overwritten in place: never torn, and safe from a full disk


class CommitMarker(msgspec.Struct):
    """The last commit that was acknowledged, and the highest ids given out."""

    schedd: str
    position: Position = (0, 0)
    last_cluster: int = 0
    last_attempt: int = 0
    reserved_cluster: int = 0
    # If not 0, machines may hold attempts up to this number that Redis has forgotten.
    forgotten: int = 0


def parse_position(text: str | None) -> Position:
    epoch, _, batch = (text or "0.0").partition(".")
    return int(epoch), int(batch)


class CommitMarkerFile:
    """The marker's file in SPOOL, which the journal rewrites after each commit."""

    def __init__(self, path: Path, schedd: str, *, flushes: bool) -> None:
        """With `flushes`, the ids that it records outlast a crash of the host as well."""
        self._flushes = flushes
        try:
            self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            text = os.pread(self._file, _FILE_BYTES, 0)
            value = msgspec.json.decode(text, type=CommitMarker) if text.strip(b"\0") else None
        except (OSError, msgspec.DecodeError) as error:
            raise KunturError(f"cannot read {path}: {error}") from None
        self.value = value if value and value.schedd == schedd else CommitMarker(schedd)

    async def save(self, *, flush: bool) -> None:
        os.pwrite(self._file, msgspec.json.encode(self.value).ljust(_FILE_BYTES), 0)
        if flush and self._flushes:
            await asyncio.to_thread(os.fdatasync, self._file)


REPLAY_FILES = "queue-replay"  # how their names in SPOOL begin

_FRAME = struct.Struct("<II")  # the size and the CRC-32 of what follows
_NUMBERS = struct.Struct("<5Q")


class CommitBatch(NamedTuple):
    """The commands of one commit, with its place in the sequence."""

    previous: Position
    position: Position
    milliseconds: int  # gives its events the same ids each time that it is stored
    commands: bytes


class ReplayLog:
    """Two files of batches. When the newer passes `limit` bytes, it replaces the older."""

    def __init__(self, spool: Path, schedd: str) -> None:
        self.limit = 0
        self._newer = spool / f"{REPLAY_FILES}.{schedd}.new"
        self._older = spool / f"{REPLAY_FILES}.{schedd}.old"
        self._file: int | None = None
        self._size = 0  # of the whole batches; the next one overwrites a torn end
        for _, end in _read(self._newer):
            self._size = end

    def append(self, batch: CommitBatch) -> None:
        """Add a batch. One for which the disk has no room is left out."""
        if not self.limit:
            return
        body = _NUMBERS.pack(*batch.previous, *batch.position, batch.milliseconds) + batch.commands
        record = _FRAME.pack(len(body), zlib.crc32(body)) + body
        with contextlib.suppress(OSError):
            if self._size > self.limit:
                self._rotate()
            if self._file is None:
                self._file = os.open(self._newer, os.O_WRONLY | os.O_CREAT, 0o600)
            if os.pwrite(self._file, record, self._size) == len(record):
                self._size += len(record)

    def after(self, position: Position) -> list[CommitBatch]:
        """Return the batches that follow on from `position`, as far as the first gap."""
        files = (self._older, self._newer)
        following = {batch.previous: batch for path in files for batch, _ in _read(path)}
        chain = []
        while batch := following.pop(position, None):
            chain.append(batch)
            position = batch.position
        return chain

    def _rotate(self) -> None:
        if self._file is not None:
            os.close(self._file)
        self._file, self._size = None, 0
        self._older.unlink(missing_ok=True)  # ext4 flushes a file that is renamed over another
        self._newer.rename(self._older)


def _read(path: Path) -> Iterator[tuple[CommitBatch, int]]:
    """Each whole batch, and the offset of its end."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return
    end = 0
    while end + _FRAME.size <= len(content):
        size, checksum = _FRAME.unpack_from(content, end)
        end += _FRAME.size + size
        body = content[end - size : end]
        if len(body) < _NUMBERS.size or zlib.crc32(body) != checksum:
            return
        numbers = _NUMBERS.unpack_from(body)
        yield CommitBatch(numbers[:2], numbers[2:4], numbers[4], body[_NUMBERS.size :]), end


_SCRIPT = (files(__package__) / "commit.lua").read_text()
_REPLICA_MILLISECONDS = 2000
_CHECK_SECONDS = 2

Counter = Literal["last_cluster", "reserved_cluster", "last_attempt"]
Command = list[str]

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


def _arguments(batch: CommitBatch) -> list[int | bytes]:
    return [*batch.position, batch.commands, batch.milliseconds]


class BatchWriter:
    """Stores the journal's batches in order, and replays those that Redis has lost."""

    def __init__(
        self, redis: Redis, keys: QueueKeys, epoch: int, replay_log: ReplayLog, start: Position
    ) -> None:
        """`start` is the position of the last batch before this epoch."""
        self.replicas = 0  # that must have each batch
        self.replay_log = replay_log
        self.position: Position = (epoch, 0)  # of the latest one stored
        self.commit_error = ""  # why the present one is not stored yet
        self._redis = redis
        self._script = redis.register_script(_SCRIPT)
        self._meta = keys.meta
        self._epoch = epoch
        self._start = start

    async def store(self, commands: bytes) -> str:
        """Store one batch, and return the id of the newest event."""
        number, now = self.position[1], int(time.time() * 1000)
        batch = CommitBatch(self._position_of(number), (self._epoch, number + 1), now, commands)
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

    async def _try(self, batch: CommitBatch) -> str | int:
        try:
            answer = await self._send(batch)
        except OUTAGES as error:
            self.commit_error = str(error)
            raise
        self.commit_error = ""
        return answer

    async def _send(self, batch: CommitBatch) -> str | int:
        """Return the newest event's id or, after a gap, the number of Redis's last batch."""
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


class QueueJournal:
    """Collects writes to Redis, and calls back once they are on disk.

    Memory is changed first; the outside world hears of a change only once it is stored.
    """

    def __init__(
        self, batches: BatchWriter, marker: CommitMarkerFile, keys: QueueKeys, last_event: str
    ) -> None:
        self.last_event = last_event  # the newest stored entry of the event stream
        self.marker = marker
        self._batches = batches
        self._meta = keys.meta
        self._counts: dict[Counter, int] = {}  # not yet stored
        self._commands: list[Command] = []
        self._callbacks: list[Callable[[], object]] = []
        self._work = asyncio.Event()

    @property
    def commit_error(self) -> str:
        """Why changes are not being stored, if they are not."""
        return self._batches.commit_error

    def write(self, *commands: Command) -> None:
        """Add commands. Those of one turn of the event loop are stored together or not at all."""
        self._commands += commands
        self._work.set()

    def save_field(self, key: str, field: str, value: msgspec.Struct | None) -> None:
        """Store `value` as JSON in a field of a hash. None deletes the field."""
        if value is None:
            self.write(["HDEL", key, field])
        else:
            self.write(["HSET", key, field, to_json(value)])

    def count(self, counter: Counter, value: int) -> None:
        """Set a counter with the next commit, whatever causes that."""
        self._counts[counter] = value

    def when_stored(self, callback: Callable[[], object]) -> None:
        """Call back, in order, once all that has been written so far is stored."""
        self._callbacks.append(callback)
        self._work.set()

    async def stored(self) -> None:
        """Wait until all that has been written so far is stored."""
        done = asyncio.Event()
        self.when_stored(done.set)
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

    async def repair_after_failover(self) -> None:
        """Make an empty commit when Redis has lost batches, as any commit replays them."""
        while True:
            await self._batches.until_lost()
            self.write(["PING"])

    async def _commit(self, commands: list[Command], counts: dict[Counter, int]) -> None:
        commands += (["HSET", self._meta, name, str(value)] for name, value in counts.items())
        with monitoring.COMMIT.time():
            last_event = await self._batches.store(pack(commands))
            value = self.marker.value
            value.position = self._batches.position
            for name, count in counts.items():
                setattr(value, name, count)
            await self.marker.save(flush=bool(counts))
        self.last_event = last_event
