"""The stream of events in Redis, and the record of how far it has been written."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import structlog
from redis.asyncio import Redis

from ....shared.brokers.keys import QueueKeys
from ....shared.brokers.redis_link import persistently
from ....shared.daemon.processes import boot_id
from ....shared.errors import KunturError
from ....shared.eventlog.render import STYLES
from ...event_stream import StreamEntry
from .pending import EntryId, LogProgress, LogTarget

KEPT_FOR_FOLLOWERS = 50_000
FLUSH_SECONDS = 45.0  # Linux writes a file out within 35 s

_CURSOR = "cursor"  # every other field of the hash names a log that is behind
_BOOT = "boot"
_READ_ENTRIES = 500
_BLOCK_MILLISECONDS = 5000
_TRIM_STEP = 1000
_THIN_STEP = 5000

log = structlog.get_logger()


class EventStore:
    """Reads and trims the stream, and saves progress. Every call waits out an outage of Redis."""

    def __init__(self, redis: Redis, keys: QueueKeys) -> None:
        self._redis: Any = redis  # its annotations cover both protocols, as bytes and as text
        self._keys = keys
        self._saved = LogProgress(EntryId(), {})
        self._maybe_behind: set[LogTarget] = set()
        self._flushed = self._flushing = self._saved
        self._flushing_since = time.monotonic()
        self._boot = boot_id()
        self._thinned = EntryId()  # up to here, the stream has only the entries of stuck logs
        self._kept_logs: set[LogTarget] = set()
        self._kept_entries = 0

    async def load(self) -> LogProgress:
        fields = await persistently(lambda: self._redis.hgetall(self._keys.logs))
        self._saved = _parse_progress(fields)
        self._maybe_behind = set(self._saved.behind)
        fields = await persistently(lambda: self._redis.hgetall(self._keys.flushed_logs))
        boot = fields.pop(_BOOT, None)
        flushed = _parse_progress(fields) if boot else self._saved
        if boot != self._boot:
            await self.save(flushed)
        await self.mark_flushed(flushed)
        self._flushing, self._flushing_since = self._saved, time.monotonic()
        return self._saved

    async def follow_flushing(self) -> None:
        """Take the progress of FLUSH_SECONDS ago to be on the logs' disks by now."""
        if time.monotonic() - self._flushing_since >= FLUSH_SECONDS:
            if self._flushing != self._flushed:
                await self.mark_flushed(self._flushing)
            self._flushing, self._flushing_since = self._saved, time.monotonic()

    async def mark_flushed(self, progress: LogProgress) -> None:
        key = self._keys.flushed_logs
        fields = {str(target): str(first) for target, first in progress.behind.items()}
        fields |= {_CURSOR: str(progress.cursor), _BOOT: self._boot}
        await persistently(
            lambda: self._redis.pipeline().delete(key).hset(key, mapping=fields).execute()
        )
        self._flushed = progress

    async def tip(self) -> EntryId:
        newest = await persistently(lambda: self._redis.xrevrange(self._keys.events, count=1))
        return EntryId.parse(newest[0][0]) if newest else EntryId()

    async def read(
        self, after: EntryId, *, block: bool
    ) -> list[tuple[EntryId, StreamEntry | None]]:
        streams = {self._keys.events: str(after)}
        wait = _BLOCK_MILLISECONDS if block else None
        found = await persistently(lambda: self._redis.xread(streams, _READ_ENTRIES, wait))
        entries = found[0][1] if found else []
        return [(EntryId.parse(name), _parse(name, fields)) for name, fields in entries]

    async def fetch(self, ids: Sequence[EntryId]) -> list[StreamEntry | None]:
        async def ask() -> Any:
            pipeline = self._redis.pipeline(transaction=False)
            for name in map(str, ids):
                pipeline.xrange(self._keys.events, name, name)
            return await pipeline.execute()

        return [_parse(*found[0]) if found else None for found in await persistently(ask)]

    async def save(self, progress: LogProgress) -> None:
        if progress == self._saved:
            return
        known = self._saved.behind
        changed = {str(k): str(v) for k, v in progress.behind.items() if known.get(k) != v}
        caught_up = [str(each) for each in self._maybe_behind if each not in progress.behind]
        # If this is cancelled, the next save cannot know whether it took effect.
        self._saved = LogProgress(EntryId(), {})
        self._maybe_behind.update(progress.behind)

        async def write() -> None:
            pipeline = self._redis.pipeline(transaction=True)
            pipeline.hset(self._keys.logs, mapping={_CURSOR: str(progress.cursor), **changed})
            if caught_up:
                pipeline.hdel(self._keys.logs, *caught_up)
            await pipeline.execute()

        await persistently(write)
        self._saved, self._maybe_behind = progress, set(progress.behind)

    async def trim(self) -> None:
        """Remove old entries that no recovery from saved or flushed progress would read."""
        events = self._keys.events
        needed = str(min(self._saved.replay_from, self._flushed.replay_from))

        async def cut() -> None:
            excess = await self._redis.xlen(events) - KEPT_FOR_FOLLOWERS
            if excess >= _TRIM_STEP:
                await self._redis.xtrim(events, minid=needed, approximate=True, limit=excess)

        await persistently(cut)
        await self._thin()

    async def _thin(self) -> None:
        """Remove the entries between those of stuck logs, which trimming cannot pass."""
        behind = self._saved.behind | self._flushed.behind
        end = LogProgress(min(self._saved.cursor, self._flushed.cursor), {}).replay_from
        if not self._kept_logs <= behind.keys():
            self._thinned, self._kept_logs, self._kept_entries = EntryId(), set(), 0
        if all(first >= end for first in behind.values()):
            return
        events, after = self._keys.events, f"({self._thinned}"
        length = await persistently(lambda: self._redis.xlen(events))
        count = min(length - self._kept_entries - KEPT_FOR_FOLLOWERS, _THIN_STEP)
        if count < _TRIM_STEP:
            return
        found = await persistently(lambda: self._redis.xrange(events, after, f"({end}", count))
        needless = []
        for name, fields in found:
            entry = _parse(name, fields)
            targets = {LogTarget(entry.log_owner, *log) for log in entry.logs} if entry else set()
            if lacking := targets & behind.keys():
                self._kept_logs |= lacking
                self._kept_entries += 1
            else:
                needless.append(name)
        if needless:
            await persistently(lambda: self._redis.xdel(events, *needless))
        if found:
            self._thinned = EntryId.parse(found[-1][0])


def _parse_progress(fields: dict[str, str]) -> LogProgress:
    cursor = EntryId.parse(fields.pop(_CURSOR, "0-0"))
    behind = {LogTarget.parse(name): EntryId.parse(first) for name, first in fields.items()}
    return LogProgress(cursor, behind)


def _parse(name: str, fields: Mapping[str, str]) -> StreamEntry | None:
    try:
        entry = StreamEntry.from_fields(fields)
        if any(file.style not in STYLES for file in entry.logs):
            raise ValueError("unknown style of log")
    except (KeyError, ValueError, TypeError, KunturError) as error:
        log.warning("event_unreadable", entry=name, error=repr(error))
        return None
    return entry
