"""Operations on open files that both daemons and agents need."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator

from ..errors import os_error


class Descriptor(int):
    """A file descriptor that is closed when the last reference to it goes."""

    __slots__ = ()

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self)


def file_version(status: os.stat_result) -> str:
    """A text that differs after any change to the file, since no user can set a ctime."""
    identity = f"{status.st_dev}:{status.st_ino}"
    return f"{identity}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def set_mode(descriptor: int, mode: int) -> None:
    """Set only the permission bits, if the file system has any."""
    with contextlib.suppress(PermissionError):
        os.fchmod(descriptor, mode & 0o777)


def set_time(descriptor: int, mtime_ns: int) -> None:
    """Set the modification time, if allowed: some file servers let only the nominal owner do so."""
    if mtime_ns:
        with contextlib.suppress(PermissionError):
            os.utime(descriptor, ns=(mtime_ns, mtime_ns))


def require_regular(status: os.stat_result) -> os.stat_result:
    if not stat.S_ISREG(status.st_mode):
        raise not_a_file(stat.S_ISDIR(status.st_mode))
    return status


def not_a_file(is_folder: bool) -> OSError:
    return os_error(errno.EISDIR) if is_folder else OSError(errno.EINVAL, "Not a regular file")


def write_all(descriptor: int, content: bytes) -> None:
    rest = memoryview(content)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


@contextlib.contextmanager
def closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)
