"""Calls that handle many small files at once. `client.Agent` says what each one promises."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ...errors import SHORTAGES
from .. import wire
from ..open_files import closing, file_version, require_regular, set_mode, set_time, write_all
from ..types import FileContent, FileInfo, NewFile
from .files import errors_naming, file_info, make_folders, make_link, open_file, open_now, stat_file
from .folders import list_tree

_READ = os.O_RDONLY | os.O_NONBLOCK
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
# Never truncated: a repeat writes the same bytes, perhaps into a file that is being committed.
_OVERWRITE = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW
_MAX_SCANNED_CONTENTS = 32

Outcome = tuple[int, object]  # a kind of answer, and its value


def stat_each(requests: Sequence[Sequence[Any]]) -> list[Outcome]:
    return [_outcome(stat_file, *request) for request in requests]


def read_each(paths: Sequence[str], limit: int) -> list[Outcome]:
    return [_outcome(_read, path, limit) for path in paths]


def scan_folder(
    folder: str, names: Sequence[str] | None, unread: Sequence[str], room: int
) -> tuple[list[FileInfo], dict[str, bytes]]:
    found = list_tree(folder, 1, True) if names is None else _existing(folder, names)
    files = [info for info in found if stat.S_ISREG(info.st_mode)]
    contents: dict[str, bytes] = {}
    for info in sorted(files, key=lambda info: -info.mtime_ns)[:_MAX_SCANNED_CONTENTS]:
        if 0 < info.size <= room and info.name not in unread:
            path = os.path.join(folder, info.name)
            with contextlib.suppress(OSError), closing(open_now(path, _READ)) as descriptor:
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
        with (
            errors_naming(f"{folder}/{name}"),
            closing(open_file(name, folder, _CREATE, 0o600)) as file,
        ):
            write_all(file, data)
            set_mode(file, mode)
            os.utime(file, (mtime, mtime))


def write_each(files: Sequence[Sequence[Any]]) -> list[Outcome]:
    """Write all the files before flushing any, so that they share the file system's own writes."""
    opened: dict[int, int] = {}

    def write(index: int, file: NewFile) -> None:
        opened[index] = open_now(file.path, _OVERWRITE, 0o600)
        write_all(opened[index], file.data or b"")
        set_mode(opened[index], file.mode)
        set_time(opened[index], file.mtime_ns)

    def flush(index: int) -> None:
        with closing(opened.pop(index)) as descriptor:
            os.fsync(descriptor)

    try:
        written = [_outcome(write, index, NewFile(*file)) for index, file in enumerate(files)]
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
        if error.errno in SHORTAGES:  # no fault of this file's
            raise
        return wire.FAILURE, wire.error_to_plain(error)
    except ValueError as error:  # such as a NUL in its name
        return wire.FAILURE, wire.error_to_plain(OSError(errno.EINVAL, str(error)))


def _read(path: str, limit: int) -> FileContent:
    require_regular(os.stat(path))  # merely opening a pipe or a device may have effects
    with closing(open_now(path, _READ)) as descriptor:
        status = require_regular(os.fstat(descriptor))
        version, data = file_version(status), None
        if status.st_size <= limit:
            data = b""
            while len(data) < limit and (more := os.read(descriptor, limit - len(data))):
                data += more
            if file_version(os.fstat(descriptor)) != version:
                data = None
    return FileContent(file_info(path, status), version, status.st_ctime_ns, data)


def _existing(folder: str, names: Iterable[str]) -> list[FileInfo]:
    found = []
    for name in names:
        with contextlib.suppress(OSError, ValueError):
            found.append(file_info(name, os.stat(os.path.join(folder, name))))
    return found
