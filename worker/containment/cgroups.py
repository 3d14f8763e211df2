"""A machine's cgroups: one for each running job, kept for the next job of the same shape."""

import asyncio
import contextlib
import os
import secrets
import signal
from itertools import count

import structlog

from .hierarchies import Hierarchy, Shape

_MAX_IDLE = 64
# A cgroup that is charged more may hold what cannot be reclaimed, such as files in /dev/shm.
_LEFTOVER_BYTES = 8 * 2**20
_REMOVAL_TRIES = 100
_REMOVAL_PAUSE_SECONDS = 0.05

log = structlog.get_logger()


class Cgroups:
    def __init__(self, hierarchy: Hierarchy, base: str, cpus: int) -> None:
        """Raises OSError if the hierarchy cannot be used after all."""
        self.hierarchy = hierarchy
        self._base = base
        self._stem = f"{base}/job_{secrets.token_hex(3)}_"
        self._numbers = count(1)
        self._idle: dict[str, Shape] = {}
        self._total_bytes = 0
        try:
            self._make(base)
            hierarchy.prepare(base, cpus)
            self._homes = [os.open(f / hierarchy.MEMBERS, os.O_WRONLY) for f in hierarchy.homes()]
        except OSError:
            self._remove(base)
            raise

    def limit_total(self, size: int, *, has_jobs: bool) -> None:
        """Limit the memory of all jobs together, unless that would kill one. Cheap to repeat."""
        if size == self._total_bytes:
            return
        if not has_jobs or self.hierarchy.memory_bytes(self._base) <= size:
            with contextlib.suppress(OSError):
                self.hierarchy.limit_memory(self._base, size)
                self._total_bytes = size

    def take(self, shape: Shape) -> str:
        """The name of an empty cgroup with these limits."""
        name = next((name for name in reversed(self._idle) if self._idle[name] == shape), None)
        if name is not None:
            del self._idle[name]
            return name
        name = f"{self._stem}{next(self._numbers)}"
        try:
            self._make(name)
            self.hierarchy.limit(name, shape)
        except OSError:
            self._remove(name)
            raise
        return name

    def doors(self, name: str) -> list[int]:
        """For `Launch.cgroups`. They are borrowed, and good until the caller next waits."""
        pairs = zip(self.hierarchy.member_lists(name), self._homes, strict=True)
        return [descriptor for pair in pairs for descriptor in pair]

    def kill(self, name: str) -> bool:
        """Say whether anything was in it."""
        try:
            with open(f"{self.hierarchy.tops['memory']}/{name}/cgroup.procs", "rb", 0) as members:
                pids = members.readall().split()
        except FileNotFoundError:
            return False
        except OSError:  # there is no descriptor to look with, so there may be anything
            return True
        for pid in filter(None, map(int, pids)):  # 0 stands for one in another namespace
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        return bool(pids)

    async def give_back(self, name: str, shape: Shape | None) -> None:
        """Without a `shape` it is not used again."""
        is_empty = shape and (self.hierarchy.is_empty(name) or not self.kill(name))
        if shape and is_empty and self.hierarchy.memory_bytes(name) < _LEFTOVER_BYTES:
            self._idle[name] = shape
            if len(self._idle) <= _MAX_IDLE:
                return
            name = next(iter(self._idle))
            del self._idle[name]
        for _ in range(_REMOVAL_TRIES):
            if self._remove(name):
                return
            self.kill(name)
            await asyncio.sleep(_REMOVAL_PAUSE_SECONDS)
        log.warning("cgroup_not_removed", cgroup=name)

    def made(self, name: str) -> bool:
        """Whether it is this startd's, and not an earlier one's."""
        return name.startswith(self._stem)

    def existing(self) -> set[str]:
        folders = (each for base in self.hierarchy.folders(self._base) for each in base.glob("*/"))
        return {f"{self._base}/{folder.name}" for folder in folders}

    def close(self) -> None:
        """Remove all that hold no process. The others keep their limits and their counts."""
        for name in self.existing():
            self._remove(name)
        if not self.existing():
            self.hierarchy.retire(self._base)
            self._remove(self._base)
        for home in self._homes:
            os.close(home)

    def _make(self, name: str) -> None:
        for folder in self.hierarchy.folders(name):
            folder.mkdir(0o755, exist_ok=True)

    def _remove(self, name: str) -> bool:
        self.hierarchy.files.close(name)
        folders = self.hierarchy.folders(name)
        for folder in folders:
            with contextlib.suppress(OSError):
                folder.rmdir()
        return not any(folder.exists() for folder in folders)
