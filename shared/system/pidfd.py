"""Descriptors that refer to processes.

These are system calls, because a Python built against old kernel headers, as conda-forge's is,
lacks `os.pidfd_open` and `signal.pidfd_send_signal`.
"""

import ctypes
import os

# The same on every architecture.
_PIDFD_SEND_SIGNAL = 424
_PIDFD_OPEN = 434

_LIBC = ctypes.CDLL(None, use_errno=True)


def open_process(pid: int) -> int:
    """A descriptor that becomes readable when the process has exited."""
    return _syscall(_PIDFD_OPEN, pid, 0)


def send_signal(descriptor: int, number: int) -> None:
    """Unlike `os.kill`, this cannot reach a later process that has the same id."""
    _syscall(_PIDFD_SEND_SIGNAL, descriptor, number, 0, 0)


def _syscall(*arguments: int) -> int:
    result: int = _LIBC.syscall(*map(ctypes.c_long, arguments))
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result
