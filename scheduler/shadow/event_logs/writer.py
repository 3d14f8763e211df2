"""Follows the stream of events, and runs a writer for each log that lacks something.

Progress is saved about once a second. What was written since is found again in the files'
tails, which is also how a log carries on after a write that failed midway.

Logs are not flushed. After a crash of the host the shadow starts from an older record instead,
up to which the kernel has written them out by itself.
"""

import asyncio
import contextlib
import errno
import heapq
import os
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, repeat
from weakref import WeakValueDictionary

import structlog
from redis.asyncio import Redis

from ....shared.agent.client import Agent, Agents
from ....shared.brokers.keys import QueueKeys
from ....shared.protocol.shadow import EventLogStuck
from ...event_stream import StreamEntry
from ...spooled.users import SpoolArea
from .pending import EntryId, PendingEntry, PendingEvents, PendingLog, texts_of
from .store import EventStore

_TAIL_BYTES = 2**19
_BATCH_ITEMS = 500
_BATCH_BYTES = 2**17
_EVENTS_PER_YIELD = 1000
_SPOOL_UMASK = 0o077


class _LogTail:
    """The end of a log. Other writers may share the log, so its events need not be adjacent."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._lines = set(content.splitlines())

    def __bool__(self) -> bool:
        return bool(self._content)

    def holds(self, event: bytes, duplicates: int) -> bool:
        """Whether it has this event, beyond the `duplicates` earlier ones that read the same."""
        return (
            self._lines.issuperset(event.splitlines()) and self._content.count(event) > duplicates
        )

    def partial_length(self, event: bytes) -> int:
        """How many bytes of the event, short of all, it ends with."""
        for length in range(min(len(event) - 1, len(self._content)), 0, -1):
            if event[length - 1] == self._content[-1] and self._content.endswith(event[:length]):
                return length
        return 0


_NO_TAIL = _LogTail(b"")


@dataclass(eq=False)
class LogWriter:
    """Appends one log's pending events through its owner's agent."""

    _log: PendingLog
    _path: str
    _agent: Agent
    _store: EventStore
    _done: Callable[[int], None]  # told of all progress: how many leading items are now written
    _present: int = 0  # leading events that the file has already
    _tail: _LogTail = _NO_TAIL
    _umask: int | None = None  # of a submit event that has yet to be appended

    async def catch_up(self) -> None:
        """Return when the log lacks nothing. After an error, the log is to be marked unsure."""
        if self._log.unsure:
            content = await self._agent.appended_tail(self._path, _TAIL_BYTES)
            self._tail = _LogTail(content)
            self._present = await self._count_present() if self._tail else 0
        while self._log.items:
            await self._write(list(islice(self._log.items, _BATCH_ITEMS)))

    async def _count_present(self) -> int:
        """Count the events already written. All that precede one in the tail are there too."""
        present = seen = 0
        async for item, entry in self._with_entries(list(self._log.items)):
            counts = chain(item.duplicates, repeat(0))
            for text, duplicates in zip(self._texts(item, entry), counts, strict=False):
                seen += 1
                if self._tail.holds(text, duplicates):
                    present = seen
                if not seen % _EVENTS_PER_YIELD:
                    self._done(0)
                    await asyncio.sleep(0)
        return present

    async def _write(self, items: list[PendingEntry]) -> None:
        content = bytearray()
        finished = 0
        async for item, entry in self._with_entries(items):
            if entry and self._umask is None:
                self._umask = entry.umask
            for text in self._texts(item, entry):
                content += self._missing_part(text)
                if len(content) >= _BATCH_BYTES or self._present % _EVENTS_PER_YIELD == 1:
                    await self._append(content, finished)
                    content, finished = bytearray(), 0
            finished += 1
        await self._append(content, finished)

    def _missing_part(self, text: bytes) -> bytes:
        if self._present:
            self._present -= 1
            return b""
        if self._tail:
            text, self._tail = text[self._tail.partial_length(text) :], _NO_TAIL
        return text

    async def _append(self, content: bytearray, written_items: int) -> None:
        if content:
            umask = self._umask if self._log.target.owner else _SPOOL_UMASK
            await self._agent.append(self._path, bytes(content), umask)
            self._umask = None
        else:
            await asyncio.sleep(0)
        self._done(written_items)

    async def _with_entries(
        self, items: list[PendingEntry]
    ) -> AsyncIterator[tuple[PendingEntry, StreamEntry | None]]:
        for first in range(0, len(items), _BATCH_ITEMS):
            batch = [(item, item.entry) for item in items[first : first + _BATCH_ITEMS]]
            dropped = [item.id for item, entry in batch if entry is None]
            fetched = iter(await self._store.fetch(dropped) if dropped else ())
            for item, entry in batch:
                yield item, entry or next(fetched)

    def _texts(self, item: PendingEntry, entry: StreamEntry | None) -> Iterator[bytes]:
        if entry and entry.jobs == 1 and item.text:
            yield item.text
        elif entry:
            yield from texts_of(entry.event, self._log.target.style, entry.jobs)


SAVE_SECONDS = 1.0
STALL_SECONDS = 3.0  # a log that takes nothing for this long is stuck
FOLDERLESS_SECONDS = 600.0  # until a log whose folder is gone is given up
MAX_STUCK_ENTRIES = 1_000_000  # in Redis for all stuck logs; past that the largest is given up

_TICK_SECONDS = 0.25
_MAX_RETRY_SECONDS = 30.0
_MAX_LOAD = 500  # unwritten events at which reading pauses
_MAX_STARTS = 500  # of writers at a time, while recovering or retrying
_WRITERS_PER_FOLDER = 16  # so that a file system that hangs takes up few of the agent's threads
_PERMANENT_ERRORS = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.EINVAL)

logger = structlog.get_logger()


async def write_event_logs(
    redis: Redis,
    keys: QueueKeys,
    agents: Agents,
    spooled: SpoolArea,
    on_logged: Callable[[str], None],
    on_stuck: Callable[[EventLogStuck], None],
    is_final: Callable[[], bool],
) -> None:
    """Runs until it is cancelled.

    `on_logged` gets an id up to which every event is in its logs, or its log is stuck. The ids
    rise, and may fall between those of two entries. `is_final` says whether the pool is stopping.
    """
    store = EventStore(redis, keys)
    stored = await store.load()
    pending = PendingEvents(stored, max(stored.cursor, await store.tip()))
    # A tail can only be compared with all that may be in it, so nothing is written before that.
    while pending.replaying and (entries := await store.read(pending.cursor, block=False)):
        await _take_in(pending, entries)
    pending.end_replay()
    try:
        await _StreamFollower(store, pending, agents, spooled, on_logged, on_stuck).run()
    finally:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SAVE_SECONDS):
                await store.save(pending.progress())
                if is_final():  # else the next boot would bring back logs deleted meanwhile
                    await store.mark_flushed(pending.progress())


async def _take_in(
    pending: PendingEvents, entries: Iterable[tuple[EntryId, StreamEntry | None]]
) -> None:
    """Add entries, with pauses: one may stand for a thousand events, which are all rendered."""
    events = 0
    for entry_id, entry in entries:
        if events >= _EVENTS_PER_YIELD:
            events = 0
            await asyncio.sleep(0)
        pending.add(entry_id, entry, time.monotonic())
        events += entry.jobs if entry else 1


class _LogFolder:
    """A folder whose logs take turns. One that waits for its turn is stuck only if all are."""

    def __init__(self) -> None:
        self.turn = asyncio.Semaphore(_WRITERS_PER_FOLDER)
        self.progressed = 0.0


@dataclass(eq=False)
class _StreamFollower:
    """Reads the stream, starts and retries writers, and reports progress and stuck logs."""

    _store: EventStore
    _pending: PendingEvents
    _agents: Agents
    _spooled: SpoolArea
    _on_logged: Callable[[str], None]
    _on_stuck: Callable[[EventLogStuck], None]

    def __post_init__(self) -> None:
        self._tasks = asyncio.TaskGroup()
        self._writing: dict[PendingLog, asyncio.Task[None]] = {}
        self._folders: WeakValueDictionary[tuple[str, str], _LogFolder] = WeakValueDictionary()
        self._waiting: dict[PendingLog, _LogFolder] = {}
        self._progress = asyncio.Event()
        self._has_room = asyncio.Event()

    async def run(self) -> None:
        async with self._tasks:
            self._tasks.create_task(self._watch())
            self._tasks.create_task(self._save())
            await self._recover()
            self._tasks.create_task(self._report())
            await self._read()

    async def _recover(self) -> None:
        logs = list(self._pending.active)
        for first in range(0, len(logs), _MAX_STARTS):
            await self._until(lambda: self._pending.active.isdisjoint(self._writing))
            for log in logs[first : first + _MAX_STARTS]:
                self._start(log)

    async def _read(self) -> None:
        pending = self._pending
        while True:
            await self._until(lambda: pending.load < _MAX_LOAD)
            await _take_in(pending, await self._store.read(pending.cursor, block=True))
            for log in pending.active.difference(self._writing):
                self._start(log)
            self._progress.set()

    async def _report(self) -> None:
        reported: EntryId | None = None
        while True:
            self._progress.clear()
            logged = self._pending.logged()
            if reported is None or logged > reported:
                reported = logged
                self._on_logged(str(logged))
            await self._progress.wait()

    async def _save(self) -> None:
        while True:
            await asyncio.sleep(SAVE_SECONDS)
            await self._store.save(self._pending.progress())
            await self._store.follow_flushing()
            await self._store.trim()

    async def _watch(self) -> None:
        pending = self._pending
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            now = time.monotonic()
            for log, task in self._writing.items():
                progressed = max(log.progressed, self._waiting.get(log, log).progressed)
                if now - progressed > STALL_SECONDS and not task.cancelling():
                    self._mark_stuck(log, "it does not answer")
            self._bound_stuck()
            due = (log for log in pending.stuck() if log.retry_at <= now)
            idle = [log for log in due if log not in self._writing]
            for log in heapq.nsmallest(_MAX_STARTS, idle, key=lambda log: log.retry_at):
                self._start(log)

    async def _until(self, ready: Callable[[], bool]) -> None:
        while not ready():
            self._has_room.clear()
            await self._has_room.wait()

    def _start(self, log: PendingLog) -> None:
        log.progressed = time.monotonic()
        self._writing[log] = self._tasks.create_task(self._write(log))

    async def _write(self, log: PendingLog) -> None:
        owner, path, _ = log.target
        folder = self._folders.setdefault((owner, os.path.dirname(path)), _LogFolder())
        done = partial(self._done, log, folder)
        agent = self._agents.for_user(owner or self._spooled.account)
        file = path if owner else str(self._spooled.folder / path)
        writer = LogWriter(log, file, agent, self._store, done)
        self._waiting[log] = folder
        try:
            async with folder.turn:
                del self._waiting[log]
                log.progressed = max(log.progressed, folder.progressed)
                await writer.catch_up()
        except OSError as error:
            self._failed(log, error)
        else:
            if log.stuck_since is not None:
                logger.info("event_log_caught_up", owner=owner, path=path)
                self._on_stuck(EventLogStuck(owner, path))
        finally:
            del self._writing[log]
            self._waiting.pop(log, None)

    def _done(self, log: PendingLog, folder: _LogFolder, items: int) -> None:
        folder.progressed = time.monotonic()
        self._pending.written(log, items, folder.progressed)
        self._note_progress()

    def _failed(self, log: PendingLog, error: OSError) -> None:
        log.unsure = True
        self._mark_stuck(log, str(error))
        now = time.monotonic()
        stuck_for = now - (log.stuck_since or now)
        log.retry_at = now + min(stuck_for / 4, _MAX_RETRY_SECONDS)
        if error.errno in _PERMANENT_ERRORS and stuck_for > FOLDERLESS_SECONDS:
            self._give_up(log, str(error))

    def _bound_stuck(self) -> None:
        sizes = {log: len(log.items) for log in self._pending.stuck()}
        if sum(sizes.values()) > MAX_STUCK_ENTRIES:
            largest = max(sizes, key=sizes.__getitem__)
            if task := self._writing.get(largest):
                task.cancel()
            self._give_up(largest, "too many events wait for logs that cannot be written")

    def _mark_stuck(self, log: PendingLog, reason: str) -> None:
        if log.stuck_since is None:
            owner, path, _ = log.target
            logger.warning("event_log_stuck", owner=owner, path=path, reason=reason)
            self._on_stuck(EventLogStuck(owner, path, reason))
            self._pending.mark_stuck(log, time.monotonic())
            self._note_progress()

    def _give_up(self, log: PendingLog, reason: str) -> None:
        owner, path, _ = log.target
        lost = len(log.items)
        logger.warning("event_log_given_up", owner=owner, path=path, reason=reason, entries=lost)
        self._on_stuck(EventLogStuck(owner, path))
        self._pending.drop(log)

    def _note_progress(self) -> None:
        self._progress.set()
        self._has_room.set()
