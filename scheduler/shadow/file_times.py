"""When a file's times can be trusted to show every later change of its content."""

import fcntl
import os
import signal
from pathlib import Path

import psutil

# File times move in ticks, so a second change within one leaves no trace.
TICK_SECONDS = 0.02
_COARSE_TICK_SECONDS = 2.0  # where they have no fractions
_SKEW_SECONDS = 5.0  # between this host's clock and a file server's

# These keep no ctime of their own, or do not note a write through a memory map.
_UNRELIABLE = ("tmpfs", "ramfs", "hugetlbfs", "fuse", "vfat", "msdos", "exfat", "cifs", "smb", "9p")


def seconds_to_settle(ctime_ns: int, now: float) -> float:
    """How long to wait, after seeing this ctime, until no change could be given the same."""
    tick = TICK_SECONDS if ctime_ns % 10**9 else _COARSE_TICK_SECONDS
    return 0.0 if now - ctime_ns / 1e9 > tick + _SKEW_SECONDS else tick


def shows_every_change(descriptor: int) -> bool:
    """Blocks. Whoever has the file open for writing may change it without touching its times."""
    kind = _file_system(descriptor)
    if not kind or kind.startswith(_UNRELIABLE):
        return False
    if not kind.startswith("nfs"):  # which refuses leases for reasons of its own
        try:
            return not _has_writers(descriptor)
        except OSError:  # only a file's owner may ask, and not on every file system
            pass
    try:
        os.fdatasync(descriptor)  # the next write to a mapped page is noted, once it is clean
    except OSError:
        return bool(os.fstatvfs(descriptor).f_flag & os.ST_RDONLY)
    return True


def _has_writers(descriptor: int) -> bool:
    # A writer who comes during the lease causes a signal, and the usual one would be fatal.
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def _file_system(descriptor: int) -> str:
    path = Path(os.readlink(f"/proc/self/fd/{descriptor}"))
    kinds = {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
    return next((kinds[above] for above in map(str, [path, *path.parents]) if above in kinds), "")
