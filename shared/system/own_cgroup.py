"""The cgroups that a process is in, and how much memory and CPU they and those above allow."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

_MEMORY_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")


class AllowedResources(NamedTuple):
    """The tightest limits of some cgroups. Infinity is for none."""

    memory_bytes: float
    cpus: float


def own_folders(memberships: str, mounts: str) -> Iterator[tuple[str, Path]]:
    """From /proc/PID/cgroup and mountinfo, by controller; version 2 goes by an empty name."""
    lines = (line.split(":", 2) for line in memberships.splitlines())
    paths = {name: Path(path) for _, names, path in lines for name in names.split(",")}
    for line in mounts.splitlines():
        place, _, system = line.partition(" - ")
        root, point = place.split()[3:5]
        kind, *_, options = system.split()
        for name in {"cgroup": options.split(","), "cgroup2": [""]}.get(kind, []):
            if name in paths and paths[name].is_relative_to(root) and ".." not in paths[name].parts:
                yield name, point / paths[name].relative_to(root)


def folders_of(process: int | str = "self") -> dict[str, Path]:
    texts = (_read(Path("/proc", str(process), name)) for name in ("cgroup", "mountinfo"))
    return dict(own_folders(*texts))


def limits_of(folders: Iterable[Path]) -> AllowedResources:
    memory = cpus = math.inf
    for folder in {each for own in folders for each in (own, *own.parents)}:
        sizes = (_read(folder / name).strip() for name in _MEMORY_FILES)
        memory = min([memory, *(int(size) for size in sizes if size.isdecimal())])
        version_1 = (_read(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
        match (_read(folder / "cpu.max") or " ".join(version_1)).split():
            case [quota, period] if quota.isdecimal():
                cpus = min(cpus, int(quota) / int(period))
    return AllowedResources(memory, cpus)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
