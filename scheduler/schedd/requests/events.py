"""Reading the event stream once for all who follow it."""

import asyncio
from functools import partial
from typing import cast

from redis.asyncio import Redis

from ...shared.brokers.redis_link import persistently

QUIET_SECONDS = 1

_ENTRIES_PER_READ = 500
_KEPT_READS = 16

Entries = list[tuple[str, dict[str, str]]]


class EventFeed:
    """Followers who keep up are at one position, or a few reads behind it, and share those."""

    def __init__(self, redis: Redis, stream: str) -> None:
        self._redis = redis
        self._stream = stream
        self._reading: dict[str, asyncio.Task[Entries]] = {}
        self._kept: dict[str, Entries] = {}

    async def after(self, position: str) -> Entries:
        """The next entries, which are not to be changed; none after at most QUIET_SECONDS."""
        if position in self._kept:
            return self._kept[position]
        if position not in self._reading:
            self._reading[position] = asyncio.create_task(self._read(position))
        return await asyncio.shield(self._reading[position])

    async def _read(self, position: str) -> Entries:
        read = partial(self._redis.xread, count=_ENTRIES_PER_READ, block=QUIET_SECONDS * 1000)
        try:
            streams = await persistently(lambda: read({self._stream: position}))
        finally:
            del self._reading[position]
        if not streams:
            return []
        entries = self._kept[position] = cast(list[tuple[str, Entries]], streams)[0][1]
        if len(self._kept) > _KEPT_READS:
            del self._kept[next(iter(self._kept))]
        return entries
