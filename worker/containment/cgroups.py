"""Makes, limits, reuses and removes the cgroups of a machine's jobs, in version 1 or 2.

A cgroup's name is a path relative to the daemon's own cgroup.
"""

import asyncio
import contextlib
import errno
import os
import secrets
import signal
import time
from abc import ABC, abstractmethod
from collections import OrderedDict
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import NamedTuple

import structlog

from ...shared.agent.open_files import Descriptor
from ...shared.system.own_cgroup import own_folders

# Each cgroup has up to nine files open, so they take about a seventh of what the daemon may open.
_DESCRIPTORS_PER_OPEN_CGROUP = 64
_MAX_OPEN_CGROUPS = 512
_READ_BYTES = 4096
_CONTROLLERS = ("memory", "cpu", "pids")
_PERIOD_MICROSECONDS = 100_000
_WITH_SWAP, _PEAK = "memory.memsw.limit_in_bytes", "memory.max_usage_in_bytes"  # in version 1
_LEAF = "daemons"  # the unit's DelegateSubgroup
_MOVING_TRIES = 20
_MOVING_PAUSE_SECONDS = 0.01
_MAX_IDLE = 64
# A cgroup that is charged more may hold what cannot be reclaimed, such as files in /dev/shm.
_LEFTOVER_BYTES = 8 * 2**20
_REMOVAL_TRIES = 100
_REMOVAL_PAUSE_SECONDS = 0.05

log = structlog.get_logger()


class CgroupFiles:
    """Keeps the files of the latest cgroups open from one job to the next."""

    def __init__(self) -> None:
        self._open: OrderedDict[str, dict[tuple[str, str, int], Descriptor]] = OrderedDict()
        self._room = 1 + os.sysconf("SC_OPEN_MAX") // _DESCRIPTORS_PER_OPEN_CGROUP

    def descriptor(self, top: str, cgroup: str, file: str, flags: int) -> Descriptor:
        try:
            self._open.move_to_end(cgroup)
            return self._open[cgroup][top, file, flags]
        except KeyError:
            descriptor = Descriptor(os.open(f"{top}/{cgroup}/{file}", flags))
        self._open.setdefault(cgroup, {})[top, file, flags] = descriptor
        if len(self._open) > min(self._room, _MAX_OPEN_CGROUPS):
            self._open.popitem(last=False)
        return descriptor

    def close(self, cgroup: str) -> None:
        self._open.pop(cgroup, None)


class CgroupLimits(NamedTuple):
    """The limits of one cgroup."""

    memory_kib: int  # 0: none
    cpus: int
    caps_cpus: bool
    threads: int


class CgroupHierarchy(ABC):
    """Reads and writes cgroups' files. A subclass knows their names in one version."""

    MEMBERS: str  # the file that the agent writes to, to enter a cgroup and to leave it
    MEMORY_LIMIT: str
    MEMORY_USED: str
    MEMORY_EVENTS: str
    VERSION: int

    def __init__(self, tops: dict[str, Path]) -> None:
        self.tops = tops  # by controller
        self.files = CgroupFiles()
        self._paths = {controller: str(top) for controller, top in tops.items()}
        self._trees = list(dict.fromkeys(self._paths.values()))

    def describe(self) -> str:
        return f"v{self.VERSION}, with {', '.join(self.tops)}"

    def limit_memory(self, name: str, size: int) -> None:
        self._write(name, self.MEMORY_LIMIT, size)

    def change_memory_limit(self, name: str, earlier: int, size: int) -> None:
        """Change the limit of a cgroup that has one."""
        self._rewrite(name, self.MEMORY_LIMIT, size)

    def reset_peak(self, name: str) -> None:  # noqa: B027
        """Make `reached_memory_limit` forget the cgroup's earlier jobs."""

    def folders(self, name: str) -> list[Path]:
        return [top / name for top in dict.fromkeys(self.tops.values())]

    def member_lists(self, name: str) -> list[int]:
        """Descriptors of the cgroup's lists of members, in the order of `folders`."""
        return [self.files.descriptor(top, name, self.MEMBERS, os.O_WRONLY) for top in self._trees]

    def is_empty(self, name: str) -> bool:
        """Whether it has no process. Also False if that cannot be told cheaply."""
        return "pids" in self.tops and self._read("pids", name, "pids.current") == "0\n"

    def daemon_folders(self) -> list[Path]:
        """Where the daemon and its agents are."""
        return self.folders("")

    @abstractmethod
    def prepare(self, base: str, cpus: int) -> None:
        """Make `base`, which exists, fit to hold the jobs of a machine with so many cores."""

    @abstractmethod
    def retire(self, base: str) -> None:
        """Undo `prepare`, when the daemon leaves with no jobs."""

    @abstractmethod
    def freeze(self, name: str, is_frozen: bool) -> None: ...

    @abstractmethod
    def limit(self, name: str, limits: CgroupLimits) -> None: ...

    def memory_bytes(self, name: str) -> int:
        """The memory that it is charged, with cached files."""
        return int(self._read("memory", name, self.MEMORY_USED) or 0)

    def memory_kills(self, name: str) -> int:
        return self._count(name, self.MEMORY_EVENTS, "oom_kill")

    @abstractmethod
    def reached_memory_limit(self, name: str) -> bool: ...

    def _read(self, controller: str, name: str, file: str) -> str:
        """Read a small file. Empty if the cgroup or the file is not there."""
        try:
            descriptor = self.files.descriptor(self._paths[controller], name, file, os.O_RDONLY)
            return os.pread(descriptor, _READ_BYTES, 0).decode()
        except OSError:
            return ""

    def _count(self, name: str, file: str, key: str) -> int:
        words = self._read("memory", name, file).split()
        return int(words[words.index(key) + 1]) if key in words else 0

    def _write(self, name: str, file: str, value: object) -> None:
        if top := self.tops.get(file.partition(".")[0]):
            (top / name / file).write_text(str(value))

    def _rewrite(self, name: str, file: str, value: int) -> None:
        """Write to a file of the memory controller, and keep it open for the next time."""
        top = self._paths["memory"]
        os.pwrite(self.files.descriptor(top, name, file, os.O_WRONLY), b"%d" % value, 0)

    def _write_if_offered(self, name: str, file: str, value: object) -> None:
        if (self.tops["memory"] / name / file).exists():
            self._write(name, file, value)


class CgroupV1(CgroupHierarchy):
    """Version 1, which has a tree for each controller."""

    MEMBERS = "tasks"  # moves one thread alone, which is much quicker than a whole process
    MEMORY_LIMIT = "memory.limit_in_bytes"
    MEMORY_USED = "memory.usage_in_bytes"
    MEMORY_EVENTS = "memory.oom_control"
    VERSION = 1

    @cached_property
    def _limits_swap(self) -> bool:
        return (self.tops["memory"] / _WITH_SWAP).exists()

    def prepare(self, base: str, cpus: int) -> None:
        self._write(base, "cpu.shares", _shares(cpus))

    def retire(self, base: str) -> None:
        pass

    def freeze(self, name: str, is_frozen: bool) -> None:
        """Do nothing: SIGKILL does not end a process frozen here, so no lease could."""

    def limit(self, name: str, limits: CgroupLimits) -> None:
        if limits.memory_kib:
            self.limit_memory(name, limits.memory_kib * 1024)
            self._write_if_offered(name, _WITH_SWAP, limits.memory_kib * 1024)
        self._write(name, "cpu.shares", _shares(limits.cpus))
        if limits.caps_cpus:
            self._write(name, "cpu.cfs_period_us", _PERIOD_MICROSECONDS)
            self._write(name, "cpu.cfs_quota_us", limits.cpus * _PERIOD_MICROSECONDS)
        self._write(name, "pids.max", limits.threads)

    def change_memory_limit(self, name: str, earlier: int, size: int) -> None:
        # The limit that includes swap may never be the lower one.
        files = [self.MEMORY_LIMIT, *[_WITH_SWAP] * self._limits_swap]
        for file in reversed(files) if size > earlier else files:
            self._rewrite(name, file, size)

    def reset_peak(self, name: str) -> None:
        self._rewrite(name, _PEAK, 0)

    def reached_memory_limit(self, name: str) -> bool:
        files = (_PEAK, self.MEMORY_LIMIT)
        peak, limit = (int(self._read("memory", name, file) or 0) for file in files)
        return peak >= limit * 0.9


class CgroupV2(CgroupHierarchy):
    """Version 2, which has one tree. The daemons move to a leaf of it, beside the jobs."""

    MEMBERS = "cgroup.procs"
    MEMORY_LIMIT = "memory.max"
    MEMORY_USED = "memory.current"
    MEMORY_EVENTS = "memory.events"
    VERSION = 2

    def __init__(self, top: Path) -> None:
        offered = (top / "cgroup.controllers").read_text().split()
        super().__init__({name: top for name in _CONTROLLERS if name in offered})
        self._top = top

    def daemon_folders(self) -> list[Path]:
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
                self._set_subtree_control(self._top, "+")
                break
            except OSError as error:
                if error.errno != errno.EBUSY or not tries_left:
                    raise
                time.sleep(_MOVING_PAUSE_SECONDS)
        self._set_subtree_control(self._top / base, "+")
        self._write(base, "cpu.weight", _weight(cpus))

    def retire(self, base: str) -> None:
        # Or an older systemd could not start the service again, in a cgroup that agents keep alive.
        for folder in (self._top / base, self._top):
            with contextlib.suppress(OSError):
                self._set_subtree_control(folder, "-")

    def freeze(self, name: str, is_frozen: bool) -> None:
        (self._top / name / "cgroup.freeze").write_text(str(int(is_frozen)))

    def limit(self, name: str, limits: CgroupLimits) -> None:
        if limits.memory_kib:
            self.limit_memory(name, limits.memory_kib * 1024)
            self._write_if_offered(name, "memory.swap.max", 0)
        self._write(name, "cpu.weight", _weight(limits.cpus))
        if limits.caps_cpus:
            quota = limits.cpus * _PERIOD_MICROSECONDS
            self._write(name, "cpu.max", f"{quota} {_PERIOD_MICROSECONDS}")
        self._write(name, "pids.max", limits.threads)

    def reached_memory_limit(self, name: str) -> bool:
        return self._count(name, "memory.events", "oom") > 0

    def _set_subtree_control(self, folder: Path, sign: str) -> None:
        (folder / "cgroup.subtree_control").write_text(" ".join(sign + name for name in self.tops))


def find_hierarchy(memberships: str, mounts: str) -> CgroupHierarchy | None:
    """Find ours from /proc/self/cgroup and mountinfo. None unless memory can be limited."""
    own = dict(own_folders(memberships, mounts))
    writable = {name: folder for name, folder in own.items() if os.access(folder, os.W_OK)}
    if "memory" in writable:
        return CgroupV1({name: writable[name] for name in _CONTROLLERS if name in writable})
    if (folder := own.get("")) is None:
        return None
    top = folder.parent if folder.name == _LEAF else folder
    if not os.access(top, os.W_OK) or not _is_delegated(top):
        return None
    found = CgroupV2(top)
    return found if "memory" in found.tops else None


def _is_delegated(top: Path) -> bool:
    """Whether systemd gave it to us. Root could write to any, even its login session's."""
    for mark in ("user.delegate", "trusted.delegate"):
        with contextlib.suppress(OSError):
            return os.getxattr(top, mark) == b"1"
    # systemd before 251 leaves no mark.
    return top.name.startswith("kuntur") and top.suffix in (".service", ".scope")


def _shares(cpus: int) -> int:
    return min(1024 * cpus, 2**18)


def _weight(cpus: int) -> int:
    return min(100 * cpus, 10_000)


class CgroupPool:
    """Hands out a cgroup for each job, and keeps empty ones for later jobs with like limits."""

    def __init__(self, hierarchy: CgroupHierarchy, base: str, cpus: int) -> None:
        """Raises OSError if the hierarchy cannot be used after all."""
        self.hierarchy = hierarchy
        self._base = base
        self._stem = f"{base}/job_{secrets.token_hex(3)}_"
        self._numbers = count(1)
        self._idle: dict[str, CgroupLimits] = {}
        self._total_bytes = 0
        try:
            self._make(base)
            hierarchy.prepare(base, cpus)
            self._daemon_members = [
                Descriptor(os.open(folder / hierarchy.MEMBERS, os.O_WRONLY))
                for folder in hierarchy.daemon_folders()
            ]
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

    def take(self, limits: CgroupLimits) -> str:
        """The name of an empty cgroup with these limits."""
        if (name := self._best_idle(limits)) and self._reuse(name, limits):
            return name
        name = f"{self._stem}{next(self._numbers)}"
        try:
            self._make(name)
            self.hierarchy.limit(name, limits)
        except OSError:
            self._remove(name)
            raise
        return name

    def member_descriptors(self, name: str) -> list[int]:
        """Descriptors for `Launch.cgroups`. Each stays open while anything refers to it."""
        pairs = zip(self.hierarchy.member_lists(name), self._daemon_members, strict=True)
        return [descriptor for pair in pairs for descriptor in pair]

    def kill(self, name: str) -> bool:
        """Kill the cgroup's processes, and say whether it may have had any."""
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

    async def give_back(self, name: str, limits: CgroupLimits | None) -> None:
        """Keep a cgroup for another job with these limits. Without `limits`, remove it."""
        is_empty = limits and (self.hierarchy.is_empty(name) or not self.kill(name))
        if limits and is_empty and self.hierarchy.memory_bytes(name) < _LEFTOVER_BYTES:
            self._idle[name] = limits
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
        self._daemon_members.clear()

    def _best_idle(self, limits: CgroupLimits) -> str | None:
        """An idle cgroup with these limits, or else one that differs in the size of its memory."""
        for name, earlier in reversed(self._idle.items()):
            if earlier == limits:
                return name
        for name, earlier in reversed(self._idle.items()) if limits.memory_kib else ():
            if earlier.memory_kib and earlier._replace(memory_kib=limits.memory_kib) == limits:
                return name
        return None

    def _reuse(self, name: str, limits: CgroupLimits) -> bool:
        """Ready an idle cgroup for a job, which costs a tenth of making one. Or else remove it."""
        earlier = self._idle.pop(name)
        try:
            if earlier != limits:
                sizes = earlier.memory_kib * 1024, limits.memory_kib * 1024
                self.hierarchy.change_memory_limit(name, *sizes)
            self.hierarchy.reset_peak(name)
        except OSError:
            self._remove(name)
            return False
        return True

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
