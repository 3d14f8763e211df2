"""Small files, as they pass whole between a daemon and an agent."""

import contextlib
import errno
import os
import stat
from typing import NamedTuple

from .types import FileInfo


class Content(NamedTuple):
    """A regular file, as it was at one moment."""

    info: FileInfo
    version: str
    ctime_ns: int
    data: bytes | None  # None: it is too large, or was changing


class Whole(NamedTuple):
    """A file to write."""

    path: str
    mode: int
    data: bytes | None  # None: a folder
    mtime_ns: int = 0  # for `land_each`; 0 is now
    link: str = ""  # for `fill_folder`: it is a link with this text


class Look(NamedTuple):
    """The arguments of `Agent.stat`."""

    path: str
    beneath: str | None = None
    follow_links: bool = True


def version_of(status: os.stat_result) -> str:
    """Differs after any change that the file system notes: no user can set a ctime."""
    identity = f"{status.st_dev}:{status.st_ino}"
    return f"{identity}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def set_mode(descriptor: int, mode: int) -> None:
    """Keep the permission bits alone, where the file system has any."""
    with contextlib.suppress(PermissionError):
        os.fchmod(descriptor, mode & 0o777)


def set_time(descriptor: int, mtime_ns: int) -> None:
    """Some file servers let only a file's nominal owner set it."""
    if mtime_ns:
        with contextlib.suppress(PermissionError):
            os.utime(descriptor, ns=(mtime_ns, mtime_ns))


def regular(status: os.stat_result) -> os.stat_result:
    if not stat.S_ISREG(status.st_mode):
        raise not_a_file(stat.S_ISDIR(status.st_mode))
    return status


def not_a_file(is_folder: bool) -> OSError:
    if is_folder:
        return OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    return OSError(errno.EINVAL, "Not a regular file")
