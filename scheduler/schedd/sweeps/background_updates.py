"""Runs updates of many jobs in the background, after the change that calls for them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterable
from functools import partial
from typing import Any

from ..jobs import QueuedCluster, in_pieces
from ..pacing import in_turns
from ..queue.autoclusters import Autoclusters

Spawn = Callable[[Coroutine[Any, Any, None]], object]
Work = Callable[[], Awaitable[None]]

_MAX_REST_SECONDS = 1


class BackgroundUpdates:
    """Runs at most one update for each key at a time, with a rest between them."""

    def __init__(self, autoclusters: Autoclusters, spawn: Spawn) -> None:
        self._autoclusters = autoclusters
        self._spawn = spawn
        self._due: dict[Hashable, Work] = {}
        self._busy: set[Hashable] = set()

    def soon(self, key: Hashable, work: Work) -> None:
        """Run `work` once however often it is asked for, and once more if asked for meanwhile."""
        self._due[key] = work
        if key not in self._busy:
            self._busy.add(key)
            self._spawn(self._do(key))

    def regroup_soon(self, cluster: QueuedCluster) -> None:
        self.soon(("regroup", cluster), partial(self.regroup, [cluster]))

    async def regroup(self, clusters: Iterable[QueuedCluster]) -> None:
        """Move the clusters' jobs to their new autoclusters. Nothing is written to Redis."""
        async for cluster in in_turns(clusters):
            async for piece in in_turns(in_pieces(list(cluster.jobs.values()))):
                self._autoclusters.reconsider(piece)

    async def _do(self, key: Hashable) -> None:
        while work := self._due.pop(key, None):
            began = time.monotonic()
            await work()
            await asyncio.sleep(min(time.monotonic() - began, _MAX_REST_SECONDS))
        self._busy.remove(key)
