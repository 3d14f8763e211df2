"""Scratch folders that pass from one brief job to the next, renamed: that costs a quarter of
making and removing one. Only a folder with a few small files does, and only within an account.
"""

import asyncio
import os
from collections import defaultdict, deque
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from ...shared.agent.client import Agent
from ...shared.agent.types import boot_time
from ...shared.job.launch import JOB_AD_FILE, MACHINE_AD_FILE
from . import sandbox

_KEEP_SECONDS = 0.25
# So many starts within that time make it likely that more will follow.
_STREAM_JOBS, _STREAM_SECONDS = 16, 1.0


class Spares:
    def __init__(self, spawn: Callable[[Coroutine[Any, Any, None]], object]) -> None:
        self._spawn = spawn
        self._wanted: deque[float] = deque(maxlen=_STREAM_JOBS)
        self._kept: defaultdict[Agent, deque[tuple[str, float]]] = defaultdict(deque)
        self._is_expiring = False

    def provide(self, agent: Agent, scratch: str) -> None:
        """As `sandbox.provide`, but the folder may be one that an earlier job has left."""
        self._wanted.append(boot_time())
        if kept := self._kept.get(agent):
            spare, _ = kept.popleft()
            try:
                os.rename(spare, scratch)
            except OSError:
                self._spawn(sandbox.remove(agent, spare))
            else:
                return
        sandbox.provide(agent, scratch)

    async def take_back(self, agent: Agent, scratch: str, folders: Sequence[str] = ()) -> None:
        """As `sandbox.remove`, for a folder from `provide`. `folders` are its job's `Launch`'s."""
        wanted = self._wanted
        is_stream = len(wanted) == _STREAM_JOBS and wanted[0] > boot_time() - _STREAM_SECONDS
        if not (is_stream and await _clear(agent, scratch, folders)):
            await sandbox.remove(agent, scratch)
            return
        self._kept[agent].append((scratch, boot_time()))
        if not self._is_expiring:
            self._is_expiring = True
            self._spawn(self._expire())

    async def _expire(self) -> None:
        while any(self._kept.values()):
            await asyncio.sleep(_KEEP_SECONDS)
            stale = boot_time() - _KEEP_SECONDS
            for agent, kept in self._kept.items():
                while kept and kept[0][1] <= stale:
                    self._spawn(sandbox.remove(agent, kept.popleft()[0]))
        self._is_expiring = False


async def _clear(agent: Agent, scratch: str, folders: Sequence[str]) -> bool:
    inside = [f"{os.path.basename(folder)}/" for folder in folders if folder != scratch]
    try:
        return await agent.clear_for_reuse(scratch, (JOB_AD_FILE, MACHINE_AD_FILE, *inside))
    except OSError:
        return False
