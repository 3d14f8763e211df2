"""Operations on the user's files. `client.Agent` says what each one promises."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator, Sequence

from ..open_files import closing, write_all
from ..types import FileInfo

_STEP = os.O_PATH | os.O_DIRECTORY
_BLOCK_BYTES = 2**16
_APPEND = os.O_WRONLY | os.O_APPEND
OWN_UMASK = 0o022


def open_now(path: str, flags: int, mode: int = 0o666, folder: int | None = None) -> int:
    """Open without waiting for a FIFO's other end. The descriptor is as `flags` asked."""
    descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, mode, dir_fd=folder)
    if not flags & (os.O_NONBLOCK | os.O_PATH):
        os.set_blocking(descriptor, True)
    return descriptor


def open_output(path: str, flags: int, umask: int, *, makes_folders: bool = True) -> int:
    """Open a file, which is made as under `umask` if it is missing."""
    with contextlib.suppress(FileNotFoundError):
        return open_now(path, flags)
    mode = 0o666 & ~umask
    try:
        descriptor = open_now(path, flags | os.O_CREAT, mode)
    except FileNotFoundError:
        if not makes_folders:
            raise
        make_folders(os.path.dirname(path), None, 0o777 & ~umask)
        descriptor = open_now(path, flags | os.O_CREAT, mode)
    _undo_umask(descriptor, mode)
    return descriptor


def may_replace(path: str) -> bool:
    try:
        is_writable = bool(os.stat(path).st_mode & 0o222) and os.access(path, os.W_OK)
    except FileNotFoundError:
        is_writable = True
    return is_writable and os.access(os.path.dirname(path), os.W_OK | os.X_OK)


def _undo_umask(file: int | str, mode: int) -> None:
    """Give a new file those bits of `mode` that the agent's own umask took from it."""
    if mode & OWN_UMASK:
        with contextlib.suppress(OSError):  # not every file system has modes
            os.chmod(file, stat.S_IMODE(os.stat(file).st_mode) | mode & OWN_UMASK)


def open_file(path: str, beneath: str | None, flags: int, mode: int) -> int:
    if beneath is None:
        return open_now(path, flags, mode)
    with _parent_of(path, beneath) as (folder, name):
        return open_now(name, flags | os.O_NOFOLLOW, mode, folder)


def stat_file(path: str, beneath: str | None, follow_links: bool) -> FileInfo:
    if beneath is None:
        return file_info(path, os.stat(path, follow_symlinks=follow_links))
    with _parent_of(path, beneath) as (folder, name):
        return file_info(path, os.lstat(name, dir_fd=folder))


def file_info(name: str, status: os.stat_result) -> FileInfo:
    return FileInfo(name, status.st_mode, status.st_size, status.st_mtime_ns)


def make_folders(path: str, beneath: str | None, mode: int) -> None:
    if beneath is None:
        _make_missing(path, mode)
        return
    with _parent_of(path, beneath, create=mode) as (folder, name):
        os.close(_step_into(name, folder, mode))


def _make_missing(path: str, mode: int) -> None:
    missing = []
    while path and not os.path.isdir(path):
        missing.append(path)
        path = os.path.dirname(path)
    for folder in reversed(missing):
        try:
            os.mkdir(folder, mode)
        except FileExistsError:
            if not os.path.isdir(folder):
                raise
        else:
            _undo_umask(folder, mode)


def write_file(path: str, content: bytes, mode: int = 0o666) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK
    with errors_naming(path), closing(open_now(path, flags, mode)) as descriptor:
        write_all(descriptor, content)


def overwrite(path: str, content: bytes) -> None:
    """Write a file without emptying it first, for which ext4 would flush it."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    try:
        write_all(descriptor, content)
        if os.lseek(descriptor, 0, os.SEEK_END) > len(content):
            os.ftruncate(descriptor, len(content))
    finally:
        os.close(descriptor)


def append(path: str, content: bytes, umask: int | None = None) -> None:
    flags, is_new = _APPEND | os.O_NONBLOCK, umask is not None
    with errors_naming(path):
        opened = open_output(
            path, flags, OWN_UMASK if umask is None else umask, makes_folders=is_new
        )
        with closing(opened) as descriptor:
            write_all(descriptor, content)


def appended_tail(path: str, limit: int) -> bytes:
    with errors_naming(path), contextlib.suppress(FileNotFoundError):
        os.close(open_now(path, _APPEND))
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return b""
    with errors_naming(path), closing(open_now(path, os.O_RDONLY)) as descriptor:
        size = _without_final_zeros(descriptor)
        if size is not None:
            with contextlib.suppress(PermissionError):
                os.truncate(path, size)
        return os.pread(descriptor, limit, max(0, os.fstat(descriptor).st_size - limit))


def _without_final_zeros(descriptor: int) -> int | None:
    """The file's size less the zeros that a power cut has left at its end, if there are any."""
    size = end = os.fstat(descriptor).st_size
    while end:
        start = max(0, end - _BLOCK_BYTES)
        end = start + len(os.pread(descriptor, end - start, start).rstrip(b"\0"))
        if end > start:
            break
    return end if end < size else None


def make_link(target: str, path: str, beneath: str) -> None:
    with _parent_of(path, beneath) as (folder, name):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)
        os.symlink(target, name, dir_fd=folder)


def unlink(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def rename_all(renames: Sequence[Sequence[str]]) -> None:
    for old, new in renames:
        with errors_naming(new):
            try:
                os.rename(old, new)
            except FileNotFoundError:
                if not os.path.lexists(new):
                    raise
    for folder in {os.path.dirname(path) for pair in renames for path in pair}:
        _flush_folder(folder)


def _flush_folder(path: str) -> None:
    try:
        with errors_naming(path), closing(os.open(path, os.O_RDONLY | os.O_DIRECTORY)) as folder:
            os.fsync(folder)
    except OSError as error:
        # A folder may be a write-only drop box, or on a file system that cannot flush one.
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOENT):
            raise


@contextlib.contextmanager
def _parent_of(path: str, beneath: str, create: int | None = None) -> Iterator[tuple[int, str]]:
    """Open the folder that holds `path`, and give it with the path's last name.

    It goes down one open folder at a time, so that no link can be slipped in on the way.
    """
    *names, last = [name for name in path.split("/") if name not in ("", ".")] or ["."]
    with errors_naming(os.path.join(beneath, path)):
        if path.startswith("/") or ".." in (*names, last):
            raise OSError(errno.EXDEV, "The name leads out of its folder")
        folder = os.open(beneath, _STEP)
        try:
            for name in names:
                above, folder = folder, _step_into(name, folder, create)
                os.close(above)
            yield folder, last
        finally:
            os.close(folder)


def _step_into(name: str, folder: int, create: int | None) -> int:
    """Open a folder within another. With `create`, a missing one is made with that mode."""
    if create is not None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, create, dir_fd=folder)
    try:
        return os.open(name, _STEP | os.O_NOFOLLOW, dir_fd=folder)
    except NotADirectoryError:
        if stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
            raise OSError(errno.ELOOP, "The name leads through a link") from None
        raise


@contextlib.contextmanager
def errors_naming(path: str) -> Iterator[None]:
    """Make an OSError from the block name this path."""
    try:
        yield
    except OSError as error:
        error.filename = path
        raise
