"""Keeping what an output file held before a run. `client.Agent` says what each one promises."""

import contextlib
import os
import stat
from collections.abc import Callable, Sequence
from zlib import crc32

from ..contents import regular, set_mode, set_time
from .files import closing, naming, open_now, unlink

# A copy leaves the file in place for `tail -f`. A larger file is moved, or its job would wait.
_MOST_COPIED_BYTES = 64 * 2**20
_STEP_BYTES = 2**24


def keep_each(pairs: Sequence[Sequence[str]], is_renamed_over: bool) -> None:
    for path, copy in pairs:
        keep(path, copy, is_renamed_over)


def keep(path: str, copy: str, is_renamed_over: bool = False) -> None:
    try:
        status = os.stat(path)
    except OSError:
        return  # whoever writes the file reports what is wrong with its path
    if not stat.S_ISREG(status.st_mode) or not status.st_size or os.path.lexists(copy):
        return
    ways: list[Callable[[str, str], None]]
    if is_renamed_over:
        ways = [os.link, _copy, _move]
    else:
        ways = [_copy, _move] if status.st_size <= _MOST_COPIED_BYTES else [_move, _copy]
    for way in ways[:-1]:
        with contextlib.suppress(OSError):
            way(path, copy)
            return
    # The user may be allowed to write this one file, and nothing beside it.
    with naming(copy), contextlib.suppress(PermissionError):
        ways[-1](path, copy)


def discard(paths: Sequence[str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError, ValueError):
            os.unlink(path)


def concatenate(sources: Sequence[str], path: str) -> None:
    # Never truncated: a repeat writes the same bytes, perhaps into a file that is being committed.
    flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW
    with closing(open_now(path, flags, 0o600)) as target:
        for source in sources:
            _pour(source, target)
        os.fsync(target)


def _move(path: str, copy: str) -> None:
    os.rename(os.path.realpath(path), copy)


def _copy(path: str, copy: str) -> None:
    partial = f"{os.path.dirname(copy)}/.kuntur-{crc32(os.fsencode(copy)):08x}.part"
    try:
        unlink(partial)
        with closing(open_now(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)) as target:
            _pour(path, target)
        os.rename(partial, copy)
    except OSError:
        discard([partial])
        raise


def _pour(path: str, target: int) -> None:
    """Add a file's bytes to `target`, which also takes its mode and time."""
    with closing(open_now(path, os.O_RDONLY)) as source:
        status = regular(os.fstat(source))
        left = status.st_size
        while left and (sent := os.sendfile(target, source, None, min(left, _STEP_BYTES))):
            left -= sent
    set_mode(target, status.st_mode)
    set_time(target, status.st_mtime_ns)
