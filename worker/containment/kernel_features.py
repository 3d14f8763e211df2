"""Finds which cgroups and namespaces a startd can use, and records that for `kuntur doctor`."""

import contextlib
import os
from pathlib import Path
from zlib import crc32

import msgspec
import psutil
import structlog

from ...shared.config import Config
from ...shared.config.settings import pool, startd
from ...shared.config.settings import starter as settings
from .cgroups import CgroupPool, find_hierarchy
from .isolation import Isolator

_RETRY_SECONDS = 5
_MIB = 2**20
_MAX_RESERVED_BYTES = 512 * _MIB  # for the system, the daemons and the brokers

log = structlog.get_logger()


class ContainmentStatus(msgspec.Struct):
    """What one startd confines its jobs with, as its status file says."""

    pid: int
    cgroups: str  # their version and controllers; empty if limits are checked by sampling
    cgroup_error: str  # why the cgroup that it has been given cannot be used just now
    isolation_error: str  # why the jobs of a shared pool have no /tmp of their own


def read_statuses(config: Config) -> dict[int, ContainmentStatus]:
    """The startds' statuses, by process id. A startd that was killed may have left one."""
    found = []
    for path in config[pool.RUN].glob("containment.*.json"):
        with contextlib.suppress(OSError, msgspec.DecodeError):
            found.append(msgspec.json.decode(path.read_bytes(), type=ContainmentStatus))
    return {status.pid: status for status in found}


class KernelFeatures:
    """A machine's cgroups and namespaces. Cgroups that fail at first are tried again."""

    def __init__(self, machine: str, config: Config) -> None:
        self.isolator = Isolator(config)
        self.cgroups: CgroupPool | None = None
        self._stem = config[settings.BASE_CGROUP]
        # Machines of the same name in two pools may share a host.
        self._base = f"{self._stem}.{machine}.{crc32(os.fsencode(config[pool.RUN])):08x}"
        self._status_file = config[pool.RUN] / f"containment.{machine}.json"
        self._error = ""
        self._retry_at = 0.0
        self.configure(config)
        self._open_cgroups()

    def configure(self, config: Config) -> None:
        self.isolator.configure(config)
        self._cpus = config[startd.NUM_CPUS]
        host = psutil.virtual_memory().total
        offered = (config[startd.MEMORY] - config[startd.RESERVED_MEMORY]) * _MIB
        is_limited = config[settings.CGROUP_MEMORY_LIMIT_POLICY] != "none"
        self._total_bytes = total_memory_limit(offered if is_limited else host, host)

    def tick(self, now: float, *, has_jobs: bool) -> None:
        if self._error and now >= self._retry_at:
            self._retry_at = now + _RETRY_SECONDS
            self._open_cgroups()
        if self.cgroups:
            self.cgroups.limit_total(self._total_bytes, has_jobs=has_jobs)

    def close(self) -> None:
        if self.cgroups:
            self.cgroups.close()
        with contextlib.suppress(OSError):
            self._status_file.unlink()

    def _open_cgroups(self) -> None:
        earlier, self._error = self._error, ""
        try:
            texts = (Path("/proc/self", name).read_bytes() for name in ("cgroup", "mountinfo"))
            if self._stem and (hierarchy := find_hierarchy(*map(os.fsdecode, texts))):
                self.cgroups = CgroupPool(hierarchy, self._base, self._cpus)
        except OSError as error:
            self._error = str(error)
        if self.cgroups:
            self.cgroups.limit_total(self._total_bytes, has_jobs=bool(self.cgroups.existing()))
            folders = self.cgroups.hierarchy.folders(self._base)
            log.info("limits_by_cgroups", folders=list(map(str, folders)))
        elif not self._error:
            why = "none is delegated to the startd" if self._stem else "BASE_CGROUP is empty"
            log.info("limits_by_sampling", reason=why)
        elif self._error != earlier:
            log.warning("limits_by_sampling", reason=self._error)
        cgroups = self.cgroups.hierarchy.describe() if self.cgroups else ""
        status = ContainmentStatus(os.getpid(), cgroups, self._error, self.isolator.obstacle)
        with contextlib.suppress(OSError):  # the doctor then says that it cannot tell
            self._status_file.touch(0o600)
            self._status_file.write_bytes(msgspec.json.encode(status))


def total_memory_limit(offered_bytes: int, host_bytes: int) -> int:
    """For a machine's jobs together: what it offers, but never the last of the host's memory."""
    ceiling = host_bytes - min(_MAX_RESERVED_BYTES, host_bytes // 8)
    return min(offered_bytes, ceiling) if offered_bytes > 0 else ceiling
