"""posix_spawn, and calls that Python lacks, straight from the C library.

`subprocess` takes twice the time. `os.posix_spawn` keeps every thread waiting while an exec hangs,
and leaves the library's own two signals ignored in the child.
"""

import ctypes
import errno
import os
import weakref
from collections.abc import Mapping, Sequence
from functools import lru_cache

from ...errors import os_error

LIBC = ctypes.CDLL(None, use_errno=True)
_OPAQUE_BYTES = 1024  # more than any C library needs for its structures
_PATH_BYTES = 4096
_SETSIGDEF, _SETSID, _SETCGROUP = 0x04, 0x80, 0x100

_realpath = LIBC.realpath
_realpath.restype = ctypes.c_void_p

CAN_SPAWN_INTO_CGROUP = hasattr(LIBC, "posix_spawnattr_setcgroup_np")  # from glibc 2.39


@lru_cache(maxsize=256)
def _attributes(cgroup: int | None) -> "ctypes.Array[ctypes.c_char]":
    attributes = ctypes.create_string_buffer(_OPAQUE_BYTES)
    LIBC.posix_spawnattr_init(attributes)
    LIBC.posix_spawnattr_setsigdefault(attributes, b"\xff" * _OPAQUE_BYTES)
    flags = _SETSIGDEF | _SETSID
    if cgroup is not None:
        LIBC.posix_spawnattr_setcgroup_np(attributes, cgroup)
        flags |= _SETCGROUP
    LIBC.posix_spawnattr_setflags(attributes, flags)
    return attributes


class _StandardFiles:
    """The file actions that make three descriptors a child's standard files."""

    def __init__(self, streams: tuple[int, ...]) -> None:
        self.actions = actions = ctypes.create_string_buffer(_OPAQUE_BYTES)
        _check(LIBC.posix_spawn_file_actions_init(actions))
        weakref.finalize(self, LIBC.posix_spawn_file_actions_destroy, actions)
        for number, descriptor in enumerate(streams):
            failure = LIBC.posix_spawn_file_actions_adddup2(actions, descriptor, number)
            # It says EBADF of an open descriptor that lies above a limit lowered since.
            _check(errno.EMFILE if failure == errno.EBADF else failure)


# They hold only the descriptors' numbers, which come up again and again.
_standard_files = lru_cache(maxsize=256)(_StandardFiles)


def posix_spawn(
    program: str,
    argv: Sequence[str],
    env: Mapping[str, str],
    streams: Sequence[int],
    cgroup: int | None = None,
) -> int:
    """Start a program in a new session, with default signals and these three standard files.

    `cgroup` is the open folder of a version 2 cgroup to start it in, if `CAN_SPAWN_INTO_CGROUP`.
    """
    if "=" in "".join(env):
        raise ValueError("illegal environment variable name")
    path, arguments = _strings([program])[0], _strings(argv)
    variables = _strings(list(map("=".join, env.items())))
    pid, files = ctypes.c_int(), _standard_files(tuple(streams))
    _check(
        LIBC.posix_spawn(
            ctypes.byref(pid), path, files.actions, _attributes(cgroup), arguments, variables
        )
    )
    return pid.value


def real_path(path: str) -> str:
    """As `os.path.realpath`, which takes five times as long over a path that exists."""
    found = ctypes.create_string_buffer(_PATH_BYTES)
    if "\0" not in path and _realpath(os.fsencode(path), found):
        return os.fsdecode(found.value)
    return os.path.realpath(path)


def call(function: str, *arguments: object) -> None:
    """Call a function that returns 0, or else sets errno, which is raised as an OSError."""
    if getattr(LIBC, function)(*arguments):
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")


def _strings(texts: Sequence[str]) -> "ctypes.Array[ctypes.c_char_p]":
    encoded = os.fsencode("\0".join(texts)).split(b"\0") if texts else []
    if len(encoded) != len(texts):
        raise ValueError("embedded null byte")
    return (ctypes.c_char_p * (len(encoded) + 1))(*encoded)


def _check(number: int) -> None:
    if number:
        raise os_error(number)
