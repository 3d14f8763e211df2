"""Work on many jobs, done after the change that calls for it and in turns."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterable
from functools import partial
from typing import Any

from ..clerk import Clerk
from ..job import QueuedCluster
from ..pacing import in_turns

Spawn = Callable[[Coroutine[Any, Any, None]], object]
Work = Callable[[], Awaitable[None]]

_JOBS_PER_PIECE = 2000
_LONGEST_REST_SECONDS = 1


class Chores:
    def __init__(self, clerk: Clerk, spawn: Spawn) -> None:
        self._queue = clerk.queue
        self._spawn = spawn
        self._due: dict[Hashable, Work] = {}
        self._busy: set[Hashable] = set()

    def soon(self, key: Hashable, work: Work) -> None:
        """However often it is asked for, it runs once, and once more if asked for meanwhile."""
        self._due[key] = work
        if key not in self._busy:
            self._busy.add(key)
            self._spawn(self._do(key))

    def regroup_soon(self, cluster: QueuedCluster) -> None:
        self.soon(("regroup", cluster), partial(self.regroup, [cluster]))

    async def regroup(self, clusters: Iterable[QueuedCluster]) -> None:
        """Memory alone changes: no job is rewritten."""
        async for cluster in in_turns(clusters):
            jobs = list(cluster.jobs.values())
            async for first in in_turns(range(0, len(jobs), _JOBS_PER_PIECE)):
                self._queue.demand.reconsider(jobs[first : first + _JOBS_PER_PIECE])

    async def _do(self, key: Hashable) -> None:
        while work := self._due.pop(key, None):
            began = time.monotonic()
            await work()
            await asyncio.sleep(min(time.monotonic() - began, _LONGEST_REST_SECONDS))
        self._busy.remove(key)
