"""posix_spawn, and calls that Python lacks, straight from the C library.

`subprocess` takes twice the time. `os.posix_spawn` keeps every thread waiting while an exec hangs,
and leaves the library's own two signals ignored in the child.
"""

import ctypes
import errno
import os
from collections.abc import Mapping, Sequence

from ...errors import os_error

LIBC = ctypes.CDLL(None, use_errno=True)
_OPAQUE_BYTES = 1024  # more than any C library needs for its structures
_SETSIGDEF, _SETSID = 0x04, 0x80

_attributes = ctypes.create_string_buffer(_OPAQUE_BYTES)
LIBC.posix_spawnattr_init(_attributes)
LIBC.posix_spawnattr_setsigdefault(_attributes, b"\xff" * _OPAQUE_BYTES)
LIBC.posix_spawnattr_setflags(_attributes, _SETSIGDEF | _SETSID)

_Actions = ctypes.c_char * _OPAQUE_BYTES


def posix_spawn(
    program: str, argv: Sequence[str], env: Mapping[str, str], streams: Sequence[int]
) -> int:
    """Start a program in a new session, with default signals and these three standard files."""
    if "=" in "".join(env):
        raise ValueError("illegal environment variable name")
    path, arguments = _strings([program])[0], _strings(argv)
    variables = _strings(list(map("=".join, env.items())))
    pid, actions = ctypes.c_int(), _Actions()
    _check(LIBC.posix_spawn_file_actions_init(actions))
    try:
        for number, descriptor in enumerate(streams):
            failure = LIBC.posix_spawn_file_actions_adddup2(actions, descriptor, number)
            # It says EBADF of an open descriptor that lies above a limit lowered since.
            _check(errno.EMFILE if failure == errno.EBADF else failure)
        _check(
            LIBC.posix_spawn(ctypes.byref(pid), path, actions, _attributes, arguments, variables)
        )
    finally:
        LIBC.posix_spawn_file_actions_destroy(actions)
    return pid.value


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
