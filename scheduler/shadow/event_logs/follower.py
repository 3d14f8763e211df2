"""Follows the stream, and runs a writer for each log that lacks something.

The checkpoint is saved about once a second. What was written since is found again in the files'
tails, which is also how a log carries on after a write that failed midway.

Logs are not flushed. After a crash of the host the shadow starts from an older checkpoint instead,
up to which the kernel has written them out by itself.
"""

import asyncio
import contextlib
import errno
import heapq
import os
import time
from collections.abc import Callable
from functools import partial
from weakref import WeakValueDictionary

import structlog
from redis.asyncio import Redis

from ....shared.agent.client import Agents
from ....shared.brokers.keys import QueueKeys
from ....shared.protocol.shadow import Stuck
from .backlog import Backlog, EntryId, Log
from .store import Store
from .writer import LogWriter

SAVE_SECONDS = 1.0
STALL_SECONDS = 3.0  # a log that takes nothing for this long is stuck
FOLDERLESS_SECONDS = 600.0  # until a log whose folder is gone is given up
MAX_STUCK_ENTRIES = 1_000_000  # in Redis for all stuck logs; past that the largest is given up

_TICK_SECONDS = 0.25
_MAX_RETRY_SECONDS = 30.0
_MAX_LOAD = 500  # unwritten events at which reading pauses
_MAX_STARTS = 500  # of writers at a time, while recovering or retrying
_WRITERS_PER_FOLDER = 16  # so that a file system that hangs takes up few of the agent's threads
_HOPELESS = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.EINVAL)

logger = structlog.get_logger()


async def write_event_logs(
    redis: Redis,
    keys: QueueKeys,
    agents: Agents,
    on_logged: Callable[[str], None],
    on_stuck: Callable[[Stuck], None],
    is_final: Callable[[], bool],
) -> None:
    """Runs until it is cancelled.

    `on_logged` gets an id up to which every event is in its logs, or its log is stuck. The ids
    rise, and may fall between those of two entries. `is_final` says whether the pool is stopping.
    """
    store = Store(redis, keys)
    stored = await store.load()
    backlog = Backlog(stored, max(stored.cursor, await store.tip()))
    # A tail can only be compared with all that may be in it, so nothing is written before that.
    while backlog.replaying and (entries := await store.read(backlog.cursor, block=False)):
        for entry_id, entry in entries:
            backlog.add(entry_id, entry, time.monotonic())
    backlog.end_replay()
    try:
        await _Follower(store, backlog, agents, on_logged, on_stuck).run()
    finally:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SAVE_SECONDS):
                await store.save(backlog.checkpoint())
                if is_final():  # else the next boot would bring back logs deleted meanwhile
                    await store.mark_flushed(backlog.checkpoint())


class _Folder:
    """Its logs take turns. One that waits for its turn is stuck only if they all are."""

    def __init__(self) -> None:
        self.turn = asyncio.Semaphore(_WRITERS_PER_FOLDER)
        self.progressed = 0.0


class _Follower:
    def __init__(
        self,
        store: Store,
        backlog: Backlog,
        agents: Agents,
        on_logged: Callable[[str], None],
        on_stuck: Callable[[Stuck], None],
    ) -> None:
        self._store = store
        self._backlog = backlog
        self._agents = agents
        self._on_logged = on_logged
        self._on_stuck = on_stuck
        self._tasks = asyncio.TaskGroup()
        self._writing: dict[Log, asyncio.Task[None]] = {}
        self._folders: WeakValueDictionary[tuple[str, str], _Folder] = WeakValueDictionary()
        self._waiting: dict[Log, _Folder] = {}
        self._progress = asyncio.Event()
        self._room = asyncio.Event()

    async def run(self) -> None:
        async with self._tasks:
            self._tasks.create_task(self._watch())
            self._tasks.create_task(self._save())
            await self._recover()
            self._tasks.create_task(self._report())
            await self._read()

    async def _recover(self) -> None:
        logs = list(self._backlog.flowing)
        for first in range(0, len(logs), _MAX_STARTS):
            await self._until(lambda: self._backlog.flowing.isdisjoint(self._writing))
            for log in logs[first : first + _MAX_STARTS]:
                self._start(log)

    async def _read(self) -> None:
        backlog = self._backlog
        while True:
            await self._until(lambda: backlog.load < _MAX_LOAD)
            for entry_id, entry in await self._store.read(backlog.cursor, block=True):
                backlog.add(entry_id, entry, time.monotonic())
            for log in backlog.flowing.difference(self._writing):
                self._start(log)
            self._progress.set()

    async def _report(self) -> None:
        reported: EntryId | None = None
        while True:
            self._progress.clear()
            logged = self._backlog.logged()
            if reported is None or logged > reported:
                reported = logged
                self._on_logged(str(logged))
            await self._progress.wait()

    async def _save(self) -> None:
        while True:
            await asyncio.sleep(SAVE_SECONDS)
            await self._store.save(self._backlog.checkpoint())
            await self._store.follow_flushing()
            await self._store.trim()

    async def _watch(self) -> None:
        backlog = self._backlog
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            now = time.monotonic()
            for log, task in self._writing.items():
                progressed = max(log.progressed, self._waiting.get(log, log).progressed)
                if now - progressed > STALL_SECONDS and not task.cancelling():
                    self._stick(log, "it does not answer")
            self._bound_stuck()
            due = (log for log in backlog.stuck() if log.retry_at <= now)
            idle = [log for log in due if log not in self._writing]
            for log in heapq.nsmallest(_MAX_STARTS, idle, key=lambda log: log.retry_at):
                self._start(log)

    async def _until(self, ready: Callable[[], bool]) -> None:
        while not ready():
            self._room.clear()
            await self._room.wait()

    def _start(self, log: Log) -> None:
        log.progressed = time.monotonic()
        self._writing[log] = self._tasks.create_task(self._write(log))

    async def _write(self, log: Log) -> None:
        owner, path, _ = log.target
        folder = self._folders.setdefault((owner, os.path.dirname(path)), _Folder())
        done = partial(self._done, log, folder)
        writer = LogWriter(log, self._agents.for_user(owner), self._store, done)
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
                self._on_stuck(Stuck(owner, path))
        finally:
            del self._writing[log]
            self._waiting.pop(log, None)

    def _done(self, log: Log, folder: _Folder, items: int) -> None:
        folder.progressed = time.monotonic()
        self._backlog.written(log, items, folder.progressed)
        self._moved()

    def _failed(self, log: Log, error: OSError) -> None:
        log.unsure = True
        self._stick(log, str(error))
        now = time.monotonic()
        stuck_for = now - (log.stuck_since or now)
        log.retry_at = now + min(stuck_for / 4, _MAX_RETRY_SECONDS)
        if error.errno in _HOPELESS and stuck_for > FOLDERLESS_SECONDS:
            self._give_up(log, str(error))

    def _bound_stuck(self) -> None:
        sizes = {log: len(log.items) for log in self._backlog.stuck()}
        if sum(sizes.values()) > MAX_STUCK_ENTRIES:
            largest = max(sizes, key=sizes.__getitem__)
            if task := self._writing.get(largest):
                task.cancel()
            self._give_up(largest, "too many events wait for logs that cannot be written")

    def _stick(self, log: Log, reason: str) -> None:
        if log.stuck_since is None:
            owner, path, _ = log.target
            logger.warning("event_log_stuck", owner=owner, path=path, reason=reason)
            self._on_stuck(Stuck(owner, path, reason))
            self._backlog.stick(log, time.monotonic())
            self._moved()

    def _give_up(self, log: Log, reason: str) -> None:
        owner, path, _ = log.target
        lost = len(log.items)
        logger.warning("event_log_given_up", owner=owner, path=path, reason=reason, entries=lost)
        self._on_stuck(Stuck(owner, path))
        self._backlog.drop(log)

    def _moved(self) -> None:
        self._progress.set()
        self._room.set()
