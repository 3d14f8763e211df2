"""Many small files in one call. `client.Agent` says what each operation promises."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .. import wire
from ..contents import Content, Whole, regular, set_mode, set_time, version_of
from ..types import FileInfo
from .files import (
    closing,
    describe,
    make_folders,
    make_link,
    naming,
    open_file,
    stat_file,
    write_all,
)
from .folders import list_tree

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
# Never truncated: a repeat writes the same bytes, perhaps into a file that is being committed.
_LAND = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW
_MOST_SKIMMED = 32

Outcome = tuple[int, object]  # a kind of answer, and its value


def stat_each(looks: Sequence[Sequence[Any]]) -> list[Outcome]:
    return [_outcome(stat_file, *look) for look in looks]


def read_each(paths: Sequence[str], limit: int) -> list[Outcome]:
    return [_outcome(_read, path, limit) for path in paths]


def skim(
    folder: str, names: Sequence[str] | None, unread: Sequence[str], room: int
) -> tuple[list[FileInfo], dict[str, bytes]]:
    found = list_tree(folder, 1, True) if names is None else _existing(folder, names)
    files = [info for info in found if stat.S_ISREG(info.st_mode)]
    contents: dict[str, bytes] = {}
    for info in sorted(files, key=lambda info: -info.mtime_ns)[:_MOST_SKIMMED]:
        if 0 < info.size <= room and info.name not in unread:
            with contextlib.suppress(OSError), closing(_open_in(folder, info.name)) as descriptor:
                if len(data := os.read(descriptor, info.size + 1)) == info.size:
                    contents[info.name] = data
                    room -= info.size
    return files, contents


def fill_folder(folder: str, files: Sequence[Sequence[Any]], mtime: int) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    for name, mode, data, _, link in files:
        if link:
            make_link(link, name, folder)
            continue
        if data is None:
            make_folders(name, folder, mode)
            continue
        with naming(f"{folder}/{name}"), closing(open_file(name, folder, _CREATE, 0o600)) as file:
            write_all(file, data)
            set_mode(file, mode)
            os.utime(file, (mtime, mtime))


def land_each(files: Sequence[Sequence[Any]]) -> list[Outcome]:
    """All are written before any is flushed, so that they share the file system's own writes."""
    opened: dict[int, int] = {}

    def write(index: int, file: Whole) -> None:
        opened[index] = open_file(file.path, None, _LAND, 0o600)
        write_all(opened[index], file.data or b"")
        set_mode(opened[index], file.mode)
        set_time(opened[index], file.mtime_ns)

    def flush(index: int) -> None:
        with closing(opened.pop(index)) as descriptor:
            os.fsync(descriptor)

    try:
        written = [_outcome(write, index, Whole(*file)) for index, file in enumerate(files)]
        return [
            outcome if outcome[0] == wire.FAILURE else _outcome(flush, index)
            for index, outcome in enumerate(written)
        ]
    finally:
        for descriptor in opened.values():
            os.close(descriptor)


def _outcome(work: Callable[..., object], *arguments: object) -> Outcome:
    try:
        return wire.VALUE, work(*arguments)
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):  # no fault of this file's
            raise
        return wire.FAILURE, wire.error_to_plain(error)
    except ValueError as error:  # such as a NUL in its name
        return wire.FAILURE, wire.error_to_plain(OSError(errno.EINVAL, str(error)))


def _read(path: str, limit: int) -> Content:
    regular(os.stat(path))  # merely opening a pipe or a device may have effects
    with closing(open_file(path, None, os.O_RDONLY | os.O_NONBLOCK, 0)) as descriptor:
        status = regular(os.fstat(descriptor))
        version, data = version_of(status), None
        if status.st_size <= limit:
            data = b""
            while len(data) < limit and (more := os.read(descriptor, limit - len(data))):
                data += more
            if version_of(os.fstat(descriptor)) != version:
                data = None
    return Content(describe(path, status), version, status.st_ctime_ns, data)


def _existing(folder: str, names: Iterable[str]) -> list[FileInfo]:
    found = []
    for name in names:
        with contextlib.suppress(OSError, ValueError):
            found.append(describe(name, os.stat(os.path.join(folder, name))))
    return found


def _open_in(folder: str, name: str) -> int:
    return open_file(os.path.join(folder, name), None, os.O_RDONLY | os.O_NONBLOCK, 0)
