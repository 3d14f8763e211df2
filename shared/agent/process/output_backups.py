"""Backs up an output file before a run replaces it, and restores it if the run is stopped.

A marker beside the file says which job writes it now. `client.Agent` says what each call promises.
"""

import contextlib
import os
import stat
from collections.abc import Callable, Sequence
from zlib import crc32

from ..open_files import closing, require_regular, set_mode, set_time, write_all
from .files import errors_naming, open_now, open_output, unlink

# Copying leaves the file in place for `tail -f`. A larger file is moved, or its job would wait.
_MAX_COPIED_BYTES = 64 * 2**20
_STEP_BYTES = 2**24
_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL


def back_up_each(pairs: Sequence[Sequence[str]]) -> None:
    for path, backup in pairs:
        back_up(path, backup, is_renamed_over=True)


def begin_output(path: str, backup: str | None, umask: int) -> None:
    if backup:
        back_up_in_place(path, backup)
    os.close(open_output(path, os.O_WRONLY, umask))


def back_up_in_place(path: str, backup: str) -> None:
    """Back up a file that a run is about to write in place, and mark which job writes it now."""
    if not os.path.isfile(path):
        return
    back_up(path, backup)
    if os.path.lexists(backup):
        with contextlib.suppress(OSError):
            if not os.path.exists(path):  # it was moved
                with closing(open_now(path, os.O_WRONLY | os.O_CREAT, 0o600)) as fresh:
                    set_mode(fresh, os.stat(backup).st_mode)
            unlink(_marker_path(path))
            with closing(open_now(_marker_path(path), _NEW, 0o644)) as marker:
                write_all(marker, _marker_text(path, backup))
            return
    discard([_marker_path(path)])


def release_each(files: Sequence[Sequence[str]], has_succeeded: bool) -> None:
    for path, backup, stopped in files:
        discard([stopped])
        if os.access(backup, os.F_OK):
            discard([_marker_path(path), backup] if has_succeeded else [_marker_path(path)])


def restore_each(files: Sequence[Sequence[str]]) -> list[str]:
    moved = []
    for path, backup, stopped in files:
        with contextlib.suppress(OSError):
            with closing(open_now(_marker_path(path), os.O_RDONLY)) as marker:
                is_ours = os.read(marker, 1024) == _marker_text(path, backup)
            # A job that was submitted while this one was leaving may have the file by now.
            if not is_ours or not os.path.isfile(backup):
                continue
            if has_written := os.path.getsize(path) > 0:
                unlink(stopped)
                back_up(path, stopped)
            _restore(backup, path)
            unlink(_marker_path(path))
            if has_written:
                moved.append(path)
    return moved


def back_up(path: str, backup: str, is_renamed_over: bool = False) -> None:
    """Save a regular file that is not empty as `backup`, unless that exists already."""
    try:
        status = os.stat(path)
    except OSError:
        return  # whoever writes the file reports what is wrong with its path
    if not stat.S_ISREG(status.st_mode) or not status.st_size or os.path.lexists(backup):
        return
    methods: list[Callable[[str, str], None]]
    if is_renamed_over:
        methods = [os.link, _copy, _move]
    else:
        methods = [_copy, _move] if status.st_size <= _MAX_COPIED_BYTES else [_move, _copy]
    for method in methods[:-1]:
        with contextlib.suppress(OSError):
            method(path, backup)
            return
    # The user may be allowed to write this one file, and nothing beside it.
    with errors_naming(backup), contextlib.suppress(PermissionError):
        methods[-1](path, backup)


def discard(paths: Sequence[str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError, ValueError):
            os.unlink(path)


def concatenate(sources: Sequence[str], path: str) -> None:
    # Never truncated: a repeat writes the same bytes, perhaps into a file that is being committed.
    flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW
    with closing(open_now(path, flags, 0o600)) as target:
        for source in sources:
            _append_file(source, target)
        os.fsync(target)


def _marker_path(path: str) -> str:
    folder, name = os.path.split(path)
    return f"{folder}/.kuntur-{crc32(os.fsencode(name)):08x}.writer"


def _marker_text(path: str, backup: str) -> bytes:
    return b"%d %s" % (os.stat(path).st_ino, os.fsencode(os.path.basename(backup)))


def _restore(backup: str, path: str) -> None:
    # A rename would part a file from its other names, or give it another owner.
    with contextlib.suppress(OSError):
        status = os.stat(path) if os.path.exists(path) else None
        if not status or (status.st_nlink, status.st_uid) == (1, os.stat(backup).st_uid):
            os.rename(backup, os.path.realpath(path))
            return
    with closing(open_now(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)) as target:
        _append_file(backup, target)
        os.fsync(target)
    os.unlink(backup)


def _move(path: str, backup: str) -> None:
    os.rename(os.path.realpath(path), backup)


def _copy(path: str, backup: str) -> None:
    partial = f"{os.path.dirname(backup)}/.kuntur-{crc32(os.fsencode(backup)):08x}.part"
    try:
        unlink(partial)
        with closing(open_now(partial, _NEW, 0o600)) as target:
            _append_file(path, target)
        os.rename(partial, backup)
    except OSError:
        discard([partial])
        raise


def _append_file(path: str, target: int) -> None:
    """Add a file's bytes to `target`, which also takes its mode and time."""
    with closing(open_now(path, os.O_RDONLY)) as source:
        status = require_regular(os.fstat(source))
        left = status.st_size
        while left and (sent := os.sendfile(target, source, None, min(left, _STEP_BYTES))):
            left -= sent
    set_mode(target, status.st_mode)
    set_time(target, status.st_mtime_ns)
