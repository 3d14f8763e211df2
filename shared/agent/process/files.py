"""Operations on the user's files. `client.Agent` says what each one promises."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator, Sequence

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
    _allow(descriptor, mode)
    return descriptor


def may_replace(path: str) -> bool:
    try:
        is_writable = bool(os.stat(path).st_mode & 0o222) and os.access(path, os.W_OK)
    except FileNotFoundError:
        is_writable = True
    return is_writable and os.access(os.path.dirname(path), os.W_OK | os.X_OK)


def _allow(file: int | str, mode: int) -> None:
    """Give a new file those bits of `mode` that the agent's own umask took from it."""
    if mode & OWN_UMASK:
        with contextlib.suppress(OSError):  # not every file system has modes
            os.chmod(file, stat.S_IMODE(os.stat(file).st_mode) | mode & OWN_UMASK)


def open_file(path: str, beneath: str | None, flags: int, mode: int) -> int:
    if beneath is None:
        return open_now(path, flags, mode)
    with naming(os.path.join(beneath, path)):
        *above, name = _parts(path)
        with _descend(beneath, above) as folder:
            return open_now(name, flags | os.O_NOFOLLOW, mode, folder)


def stat_file(path: str, beneath: str | None, follow_links: bool) -> FileInfo:
    if beneath is None:
        return describe(path, os.stat(path, follow_symlinks=follow_links))
    with naming(os.path.join(beneath, path)):
        *above, name = _parts(path)
        with _descend(beneath, above) as folder:
            return describe(path, os.lstat(name, dir_fd=folder))


def describe(name: str, status: os.stat_result) -> FileInfo:
    return FileInfo(name, status.st_mode, status.st_size, status.st_mtime_ns)


def make_folders(path: str, beneath: str | None, mode: int) -> None:
    if beneath is None:
        _make_missing(path, mode)
        return
    with naming(os.path.join(beneath, path)), _descend(beneath, _parts(path), create=mode):
        pass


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
            _allow(folder, mode)


def write_file(path: str, content: bytes, mode: int = 0o666) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK
    with naming(path), closing(open_now(path, flags, mode)) as descriptor:
        write_all(descriptor, content)


def overwrite(path: str, content: bytes) -> None:
    """As `write_file`, but never emptying the file, for which ext4 would flush it."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    try:
        write_all(descriptor, content)
        if os.lseek(descriptor, 0, os.SEEK_END) > len(content):
            os.ftruncate(descriptor, len(content))
    finally:
        os.close(descriptor)


def append(path: str, content: bytes, umask: int | None = None) -> None:
    flags, is_new = _APPEND | os.O_NONBLOCK, umask is not None
    with naming(path):
        opened = open_output(
            path, flags, OWN_UMASK if umask is None else umask, makes_folders=is_new
        )
        with closing(opened) as descriptor:
            write_all(descriptor, content)


def appended_tail(path: str, limit: int) -> bytes:
    with naming(path), contextlib.suppress(FileNotFoundError):
        os.close(open_now(path, _APPEND))
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return b""
    with naming(path), closing(open_now(path, os.O_RDONLY)) as descriptor:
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


def symlink(target: str, path: str) -> None:
    with naming(path):
        os.symlink(target, path)


def make_link(target: str, path: str, beneath: str) -> None:
    with naming(os.path.join(beneath, path)):
        *above, name = _parts(path)
        with _descend(beneath, above) as folder:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
            os.symlink(target, name, dir_fd=folder)


def unlink(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def rename_all(renames: Sequence[Sequence[str]]) -> None:
    for old, new in renames:
        with naming(new):
            try:
                os.rename(old, new)
            except FileNotFoundError:
                if not os.path.lexists(new):
                    raise
    for folder in {os.path.dirname(path) for pair in renames for path in pair}:
        _flush_folder(folder)


def _flush_folder(path: str) -> None:
    try:
        with naming(path), closing(os.open(path, os.O_RDONLY | os.O_DIRECTORY)) as folder:
            os.fsync(folder)
    except OSError as error:
        # A folder may be a write-only drop box, or on a file system that cannot flush one.
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOENT):
            raise


def write_all(descriptor: int, content: bytes) -> None:
    rest = memoryview(content)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def _parts(path: str) -> list[str]:
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/") or ".." in parts:
        raise OSError(errno.EXDEV, "The name leads out of its folder")
    return parts or ["."]


@contextlib.contextmanager
def _descend(top: str, names: Sequence[str], create: int | None = None) -> Iterator[int]:
    """Go down one open folder at a time, so that no link can be slipped in on the way."""
    folder = os.open(top, _STEP)
    try:
        for name in names:
            if create is not None:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, create, dir_fd=folder)
            above, folder = folder, _step_into(name, folder)
            os.close(above)
        yield folder
    finally:
        os.close(folder)


def _step_into(name: str, folder: int) -> int:
    try:
        return os.open(name, _STEP | os.O_NOFOLLOW, dir_fd=folder)
    except NotADirectoryError:
        if stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
            raise OSError(errno.ELOOP, "The name leads through a link") from None
        raise


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error.filename = path
        raise


@contextlib.contextmanager
def closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)
