"""Keeping the memory of chunks for the next ones."""

import contextlib
import ctypes

from .limits import CHUNK_BYTES, MAX_WINDOW_BYTES

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def reuse_buffers() -> None:
    """Left to itself, glibc gives each chunk's copies back to the kernel, which clears them anew.

    With one arena for all threads, what is kept stays within a single bound.
    """
    with contextlib.suppress(AttributeError):  # another C library
        set_option = ctypes.CDLL(None).mallopt
        set_option(_M_MMAP_THRESHOLD, 4 * CHUNK_BYTES)
        set_option(_M_TRIM_THRESHOLD, 2 * MAX_WINDOW_BYTES)
        set_option(_M_ARENA_MAX, 1)
