"""The two versions of Linux's cgroups: where this process may make some, and what their files are.

A cgroup's name is a path relative to the daemon's own cgroup.
"""

import contextlib
import errno
import os
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple

from ...shared.own_cgroup import own_folders
from .open_files import OpenFiles

_CONTROLLERS = ("memory", "cpu", "pids")
_PERIOD_MICROSECONDS = 100_000
_LEAF = "daemons"  # the unit's DelegateSubgroup
_MOVING_TRIES = 20
_MOVING_PAUSE_SECONDS = 0.01


class Shape(NamedTuple):
    """The limits of one cgroup."""

    memory_kib: int  # 0: none
    cpus: int
    caps_cpus: bool
    threads: int


class Hierarchy(ABC):
    MEMBERS: str  # the file that the agent writes to, to enter a cgroup and to leave it
    MEMORY_LIMIT: str
    VERSION: int

    def __init__(self, tops: dict[str, Path]) -> None:
        self.tops = tops  # by controller
        self.files = OpenFiles()
        self._paths = {controller: str(top) for controller, top in tops.items()}

    def describe(self) -> str:
        return f"v{self.VERSION}, with {', '.join(self.tops)}"

    def limit_memory(self, name: str, size: int) -> None:
        self._write(name, self.MEMORY_LIMIT, size)

    def folders(self, name: str) -> list[Path]:
        return [top / name for top in dict.fromkeys(self.tops.values())]

    def member_lists(self, name: str) -> list[int]:
        """Descriptors, in the order of `folders`."""
        paths = [f"{top}/{name}/{self.MEMBERS}" for top in dict.fromkeys(self._paths.values())]
        return [self.files.descriptor(name, path, os.O_WRONLY) for path in paths]

    def is_empty(self, name: str) -> bool:
        """False if it cannot be told so cheaply."""
        return "pids" in self.tops and self._read("pids", name, "pids.current") == "0\n"

    def homes(self) -> list[Path]:
        """Where the daemon and its agents are."""
        return self.folders("")

    @abstractmethod
    def prepare(self, base: str, cpus: int) -> None:
        """Make `base`, which exists, fit to hold the jobs of a machine with so many cores."""

    @abstractmethod
    def retire(self, base: str) -> None:
        """The daemon is leaving, and has no jobs."""

    @abstractmethod
    def freeze(self, name: str, is_frozen: bool) -> None: ...

    @abstractmethod
    def limit(self, name: str, shape: Shape) -> None: ...

    @abstractmethod
    def memory_bytes(self, name: str) -> int:
        """With the files that are cached for it."""

    @abstractmethod
    def memory_kills(self, name: str) -> int: ...

    @abstractmethod
    def reached_memory_limit(self, name: str) -> bool: ...

    def _read(self, controller: str, name: str, file: str) -> str:
        return self.files.read(name, f"{self._paths[controller]}/{name}/{file}")

    def _count(self, name: str, file: str, key: str) -> int:
        words = self._read("memory", name, file).split()
        return int(words[words.index(key) + 1]) if key in words else 0

    def _write(self, name: str, file: str, value: object) -> None:
        if top := self.tops.get(file.partition(".")[0]):
            (top / name / file).write_text(str(value))

    def _write_if_offered(self, name: str, file: str, value: object) -> None:
        if (self.tops["memory"] / name / file).exists():
            self._write(name, file, value)


class Version1(Hierarchy):
    MEMBERS = "tasks"  # moves one thread alone, which is much quicker than a whole process
    MEMORY_LIMIT = "memory.limit_in_bytes"
    VERSION = 1

    def prepare(self, base: str, cpus: int) -> None:
        self._write(base, "cpu.shares", _shares(cpus))

    def retire(self, base: str) -> None:
        pass

    def freeze(self, name: str, is_frozen: bool) -> None:
        """Not done: SIGKILL does not end a process frozen here, so no lease could."""

    def limit(self, name: str, shape: Shape) -> None:
        if shape.memory_kib:
            self.limit_memory(name, shape.memory_kib * 1024)
            self._write_if_offered(name, "memory.memsw.limit_in_bytes", shape.memory_kib * 1024)
        self._write(name, "cpu.shares", _shares(shape.cpus))
        if shape.caps_cpus:
            self._write(name, "cpu.cfs_period_us", _PERIOD_MICROSECONDS)
            self._write(name, "cpu.cfs_quota_us", shape.cpus * _PERIOD_MICROSECONDS)
        self._write(name, "pids.max", shape.threads)

    def memory_bytes(self, name: str) -> int:
        return int(self._read("memory", name, "memory.usage_in_bytes") or 0)

    def memory_kills(self, name: str) -> int:
        return self._count(name, "memory.oom_control", "oom_kill")

    def reached_memory_limit(self, name: str) -> bool:
        files = ("memory.max_usage_in_bytes", "memory.limit_in_bytes")
        peak, limit = (int(self._read("memory", name, file) or 0) for file in files)
        return peak >= limit * 0.9


class Version2(Hierarchy):
    MEMBERS = "cgroup.procs"
    MEMORY_LIMIT = "memory.max"
    VERSION = 2

    def __init__(self, top: Path) -> None:
        offered = (top / "cgroup.controllers").read_text().split()
        super().__init__({name: top for name in _CONTROLLERS if name in offered})
        self._top = top

    def homes(self) -> list[Path]:
        return [self._top / _LEAF]

    def prepare(self, base: str, cpus: int) -> None:
        (self._top / _LEAF).mkdir(exist_ok=True)
        # A cgroup that hands controllers down may hold no process itself. One that is forking or
        # exiting escapes the move.
        for tries_left in reversed(range(_MOVING_TRIES)):
            for pid in (self._top / self.MEMBERS).read_text().split():
                with contextlib.suppress(ProcessLookupError):
                    (self._top / _LEAF / self.MEMBERS).write_text(pid)
            try:
                self._hand_down(self._top, "+")
                break
            except OSError as error:
                if error.errno != errno.EBUSY or not tries_left:
                    raise
                time.sleep(_MOVING_PAUSE_SECONDS)
        self._hand_down(self._top / base, "+")
        self._write(base, "cpu.weight", _weight(cpus))

    def retire(self, base: str) -> None:
        # Or an older systemd could not start the service again, in a cgroup that agents keep alive.
        for folder in (self._top / base, self._top):
            with contextlib.suppress(OSError):
                self._hand_down(folder, "-")

    def freeze(self, name: str, is_frozen: bool) -> None:
        (self._top / name / "cgroup.freeze").write_text(str(int(is_frozen)))

    def limit(self, name: str, shape: Shape) -> None:
        if shape.memory_kib:
            self.limit_memory(name, shape.memory_kib * 1024)
            self._write_if_offered(name, "memory.swap.max", 0)
        self._write(name, "cpu.weight", _weight(shape.cpus))
        if shape.caps_cpus:
            quota = shape.cpus * _PERIOD_MICROSECONDS
            self._write(name, "cpu.max", f"{quota} {_PERIOD_MICROSECONDS}")
        self._write(name, "pids.max", shape.threads)

    def memory_bytes(self, name: str) -> int:
        return int(self._read("memory", name, "memory.current") or 0)

    def memory_kills(self, name: str) -> int:
        return self._count(name, "memory.events", "oom_kill")

    def reached_memory_limit(self, name: str) -> bool:
        return self._count(name, "memory.events", "oom") > 0

    def _hand_down(self, folder: Path, sign: str) -> None:
        (folder / "cgroup.subtree_control").write_text(" ".join(sign + name for name in self.tops))


def find_hierarchy(memberships: str, mounts: str) -> Hierarchy | None:
    """From /proc/self/cgroup and /proc/self/mountinfo. None unless memory can be limited."""
    own = dict(own_folders(memberships, mounts))
    writable = {name: folder for name, folder in own.items() if os.access(folder, os.W_OK)}
    if "memory" in writable:
        return Version1({name: writable[name] for name in _CONTROLLERS if name in writable})
    if (folder := own.get("")) is None:
        return None
    top = folder.parent if folder.name == _LEAF else folder
    if not os.access(top, os.W_OK) or not _is_delegated(top):
        return None
    found = Version2(top)
    return found if "memory" in found.tops else None


def _is_delegated(top: Path) -> bool:
    """Root could write to any cgroup, even that of the login session that it was started from."""
    for mark in ("user.delegate", "trusted.delegate"):
        with contextlib.suppress(OSError):
            return os.getxattr(top, mark) == b"1"
    # systemd before 251 leaves no mark.
    return top.name.startswith("kuntur") and top.suffix in (".service", ".scope")


def _shares(cpus: int) -> int:
    return min(1024 * cpus, 2**18)


def _weight(cpus: int) -> int:
    return min(100 * cpus, 10_000)
