"""Keeping what an output file held before a run. `client.Agent` says what each one promises."""

import contextlib
import os
import stat
from collections.abc import Callable, Sequence
from zlib import crc32

from ..contents import regular, set_mode, set_time
from .files import closing, naming, open_now, open_output, unlink, write_all

# A copy leaves the file in place for `tail -f`. A larger file is moved, or its job would wait.
_MOST_COPIED_BYTES = 64 * 2**20
_STEP_BYTES = 2**24
_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL


def keep_each(pairs: Sequence[Sequence[str]]) -> None:
    for path, copy in pairs:
        keep(path, copy, is_renamed_over=True)


def begin_output(path: str, copy: str | None, umask: int) -> None:
    if copy:
        take_over(path, copy)
    os.close(open_output(path, os.O_WRONLY, umask))


def take_over(path: str, copy: str) -> None:
    """Keep the file that a run is about to write in place, and note which job writes it now."""
    if not os.path.isfile(path):
        return
    keep(path, copy)
    if os.path.lexists(copy):
        with contextlib.suppress(OSError):
            if not os.path.exists(path):  # it was moved
                with closing(open_now(path, os.O_WRONLY | os.O_CREAT, 0o600)) as fresh:
                    set_mode(fresh, os.stat(copy).st_mode)
            unlink(_note_of(path))
            with closing(open_now(_note_of(path), _NEW, 0o644)) as note:
                write_all(note, _writer(path, copy))
            return
    discard([_note_of(path)])


def release_each(files: Sequence[Sequence[str]], has_succeeded: bool) -> None:
    for path, copy, stopped in files:
        discard([stopped])
        if os.access(copy, os.F_OK):
            discard([_note_of(path), copy] if has_succeeded else [_note_of(path)])


def restore_each(files: Sequence[Sequence[str]]) -> list[str]:
    moved = []
    for path, copy, stopped in files:
        with contextlib.suppress(OSError):
            with closing(open_now(_note_of(path), os.O_RDONLY)) as note:
                # A job that was submitted while this one was leaving may have the file by now.
                if os.read(note, 1024) != _writer(path, copy) or not os.path.isfile(copy):
                    continue
            if has_written := os.path.getsize(path) > 0:
                unlink(stopped)
                keep(path, stopped)
            _put_back(copy, path)
            unlink(_note_of(path))
            if has_written:
                moved.append(path)
    return moved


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


def _note_of(path: str) -> str:
    folder, name = os.path.split(path)
    return f"{folder}/.kuntur-{crc32(os.fsencode(name)):08x}.writer"


def _writer(path: str, copy: str) -> bytes:
    return b"%d %s" % (os.stat(path).st_ino, os.fsencode(os.path.basename(copy)))


def _put_back(copy: str, path: str) -> None:
    # A rename would part a file from its other names, or give it another owner.
    with contextlib.suppress(OSError):
        status = os.stat(path) if os.path.exists(path) else None
        if not status or (status.st_nlink, status.st_uid) == (1, os.stat(copy).st_uid):
            os.rename(copy, os.path.realpath(path))
            return
    with closing(open_now(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)) as target:
        _pour(copy, target)
        os.fsync(target)
    os.unlink(copy)


def _move(path: str, copy: str) -> None:
    os.rename(os.path.realpath(path), copy)


def _copy(path: str, copy: str) -> None:
    partial = f"{os.path.dirname(copy)}/.kuntur-{crc32(os.fsencode(copy)):08x}.part"
    try:
        unlink(partial)
        with closing(open_now(partial, _NEW, 0o600)) as target:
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
