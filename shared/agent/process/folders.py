"""Listing, measuring, clearing and removing whole trees of files."""

import contextlib
import errno
import os
import stat
from typing import NamedTuple

from ..types import MOUNT_POINT_MODE, FileInfo
from .files import file_info

MAX_LISTED = 1_000_000

_BLOCK_BYTES = 512
_FEW_FILES, _SMALL_BYTES = 16, 2**20
_NEW_FOLDER, _NEW_FILE = stat.S_IFDIR | 0o700, stat.S_IFREG | 0o644
_Identity = tuple[int, int]
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def list_tree(top: str, depth: int | None, follow_links: bool) -> list[FileInfo]:
    found: list[FileInfo] = []
    waiting: list[tuple[str, tuple[_Identity, ...]]] = [("", (_identity(os.stat(top)),))]
    while waiting:
        folder, ancestors = waiting.pop()
        for name, status in _entries(os.path.join(top, folder), follow_links, ancestors):
            found.append(file_info(folder + name, status))
            if stat.S_ISDIR(status.st_mode) and (depth is None or len(ancestors) < depth):
                waiting.append((f"{folder}{name}/", (*ancestors, _identity(status))))
        if len(found) > MAX_LISTED:
            raise OSError(errno.E2BIG, f"The folder holds more than {MAX_LISTED:,} files", top)
    return sorted(found)


def _entries(
    folder: str, follow_links: bool, ancestors: tuple[_Identity, ...]
) -> list[tuple[str, os.stat_result]]:
    found = []
    with os.scandir(folder.rstrip("/") or "/") as entries:
        for entry in entries:
            try:
                status = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            if follow_links and entry.is_symlink():
                with contextlib.suppress(OSError):
                    if _identity(entry.stat()) not in ancestors:
                        status = entry.stat()
            found.append((entry.name, status))
    return found


def disk_used(top: str) -> int:
    sizes: dict[_Identity, int] = {}
    waiting = [top]
    while waiting and len(sizes) <= MAX_LISTED:
        folder = waiting.pop()
        with contextlib.suppress(OSError):  # the job may be moving things about
            for name, status in _entries(folder, False, ()):
                if stat.S_ISDIR(status.st_mode):
                    waiting.append(os.path.join(folder, name))
                elif stat.S_ISREG(status.st_mode):
                    sizes[_identity(status)] = min(status.st_size, status.st_blocks * _BLOCK_BYTES)
    return sum(sizes.values())


def clear_for_reuse(folder: str, names: list[str]) -> bool:
    """Delete a few small files, if that leaves the folder as a `Launch` makes it with `names`.

    Says whether it did. A name that ends in a slash is that of a folder with nothing in it but
    mount points.
    """
    expected = {name.rstrip("/") for name in names}
    if not _is_pristine(folder) or not expected <= (found := set(os.listdir(folder))):
        return False
    others = [f"{folder}/{name}" for name in found - expected]
    if len(others) > _FEW_FILES or not all(map(_is_small_file, others)):
        return False
    for name in names:
        path = f"{folder}/{name.rstrip('/')}"
        if name.endswith("/"):
            if not _is_pristine(path):
                return False
            if not all(_is_mount_point(path, entry) for entry in os.listdir(path)):
                return False
        elif (status := os.lstat(path)).st_mode != _NEW_FILE or status.st_nlink != 1:
            return False
    for path in others:
        os.unlink(path)
    return True


def _is_small_file(path: str) -> bool:
    status = os.lstat(path)
    return stat.S_ISREG(status.st_mode) and status.st_size <= _SMALL_BYTES


def remove_mount_points(folder: str, kept: set[str]) -> None:
    """Remove those that a reused folder's last job left, except for the `kept` ones."""
    for name in set(os.listdir(folder)) - kept:
        if _is_mount_point(folder, name):
            os.rmdir(f"{folder}/{name}")


def _is_mount_point(folder: str, name: str) -> bool:
    path = f"{folder}/{name}"
    return os.lstat(path).st_mode == stat.S_IFDIR | MOUNT_POINT_MODE and not os.listdir(path)


def _is_pristine(folder: str) -> bool:
    if os.lstat(folder).st_mode != _NEW_FOLDER:
        return False
    # A default ACL would pass to the next job's files.
    return all(name.startswith("security.") for name in os.listxattr(folder))


class _RemovalLevel(NamedTuple):
    """A folder on the way down from the top of a tree that is being removed."""

    name: str
    identity: _Identity
    folders: list[str]  # within it, still to be removed


def remove_tree(path: str) -> None:
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass
    except (IsADirectoryError, PermissionError):
        # A folder inside one that is not the user's can still be emptied.
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            raise
        try:
            _empty(path)
            os.rmdir(path)
        except FileNotFoundError:
            if os.path.lexists(path):
                raise OSError(errno.EBUSY, "The folder is changing", path) from None
        except OSError as error:
            error.filename = path
            raise


def _empty(path: str) -> None:
    """Remove all that is in a folder. One folder is open at a time, so any depth will do."""
    folder = _enter(path, None)
    try:
        levels = [_clear_files(path, folder)]
        while len(levels) > 1 or levels[0].folders:
            left = folder
            if levels[-1].folders:
                name = levels[-1].folders.pop()
                folder = _enter(name, left)
                os.close(left)
                levels.append(_clear_files(name, folder))
            else:
                name = levels.pop().name
                folder = os.open("..", _FOLDER, dir_fd=left)
                os.close(left)
                if _identity(os.fstat(folder)) != levels[-1].identity:
                    raise OSError(errno.EBUSY, "A folder was moved while it was being removed")
                os.rmdir(name, dir_fd=folder)
    finally:
        os.close(folder)


def _enter(name: str, above: int | None) -> int:
    try:
        return os.open(name, _FOLDER, dir_fd=above)
    except PermissionError:
        if os.geteuid() == 0:  # no mode stops root, and chmod would follow a link
            raise
        os.chmod(name, stat.S_IRWXU, dir_fd=above)
        return os.open(name, _FOLDER, dir_fd=above)


def _clear_files(name: str, folder: int) -> _RemovalLevel:
    status = os.fstat(folder)
    if status.st_mode & stat.S_IRWXU != stat.S_IRWXU:
        os.fchmod(folder, stat.S_IRWXU)
    folders = []
    for entry in os.listdir(folder):
        try:
            os.unlink(entry, dir_fd=folder)
        except IsADirectoryError:
            folders.append(entry)
    return _RemovalLevel(name, _identity(status), folders)


def _identity(status: os.stat_result) -> _Identity:
    return status.st_dev, status.st_ino
