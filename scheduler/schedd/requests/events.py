"""Handles the requests that read the stream of job events."""

import asyncio
import time
from functools import partial
from importlib.resources import files
from typing import cast

from redis.asyncio import Redis

from ....shared.brokers.redis_link import persistently
from ....shared.eventlog.events import Event
from ....shared.protocol.client.events import FollowEvents, GetJobEvents
from ...event_stream import StreamEntry
from ..queue.job_queue import JobQueue
from .session import RequestError, Routes, Session
from .visibility import find_job

QUIET_SECONDS = 1

_ENTRIES_PER_READ = 500
_EVENTS_PER_PART = 2000  # one entry may stand for many jobs
_KEPT_READS = 16

Entries = list[tuple[str, dict[str, str]]]


class EventStreamReader:
    """Shares reads of the stream among followers, most of whom are at or near its end."""

    def __init__(self, redis: Redis, stream: str) -> None:
        self._redis = redis
        self._stream = stream
        self._reading: dict[str, asyncio.Task[Entries]] = {}
        self._kept: dict[str, Entries] = {}

    async def after(self, position: str) -> Entries:
        """Return the next entries, which must not be changed; none after at most QUIET_SECONDS."""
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


_JOB_EVENTS = (files(__package__) / "job_events.lua").read_text()
_ENTRIES_PER_CALL = 1000
_CLOCK_SLACK_SECONDS = 120  # Redis stamps the entries, by its own host's clock


class EventHandlers:
    """Feeds events to DAGMan and other followers, and looks up one job's past events."""

    def __init__(self, queue: JobQueue, redis: Redis, stream: str) -> None:
        self._queue = queue
        self._stream = stream
        self._reader = EventStreamReader(redis, stream)
        self._search = redis.register_script(_JOB_EVENTS)

    def routes(self) -> Routes:
        return [FollowEvents.handled_by(self.follow), GetJobEvents.handled_by(self.job_events)]

    async def follow(self, session: Session, request: FollowEvents) -> None:
        await self._queue.journal.stored()
        position = request.after or self._queue.journal.last_event or "0"
        if not position.replace("-", "", 1).isdecimal() or len(position) > 32:
            raise RequestError(f"{position!r} is not a position in the event stream.")
        wanted, dag = {str(cluster) for cluster in request.clusters}, request.dag

        def is_wanted(fields: dict[str, str]) -> bool:
            if dag and fields.get("dag") == str(dag):
                return True
            return fields["job"].partition(".")[0] in wanted or not (wanted or dag)

        await session.send_part(request, (position, []))
        last_sent = time.monotonic()
        while True:
            found: list[Event] = []
            for entry, fields in await self._reader.after(position):
                position = entry
                if is_wanted(fields):
                    found += StreamEntry.from_fields(fields).events()
                if len(found) >= _EVENTS_PER_PART:
                    await session.send_part(request, (position, found))
                    found = []
            # A busy queue must not wake every DAG for every job. A rare part shows who has gone.
            if found or not dag or time.monotonic() - last_sent >= QUIET_SECONDS:
                await session.send_part(request, (position, found))
                last_sent = time.monotonic()

    async def job_events(self, _: Session, request: GetJobEvents) -> list[Event]:
        job = request.job
        ad, is_queued = await find_job(self._queue, job)
        await self._queue.journal.stored()
        position = str(max(ad.integer("QDate") - _CLOCK_SLACK_SECONDS, 0) * 1000)
        ended = max(ad.integer("EnteredCurrentStatus"), ad.integer("CompletionDate"), 0)
        end = "+" if is_queued else str((ended + _CLOCK_SLACK_SECONDS) * 1000)
        events = []
        while position != "(":
            arguments = (position, end, _ENTRIES_PER_CALL, *job)
            last, *found = await self._search([self._stream], arguments)
            for flat in found:
                entry = StreamEntry.from_fields(dict(zip(flat[::2], flat[1::2], strict=True)))
                events.append(entry.event._replace(proc=job.proc))
            position = f"({last}"
        return events
