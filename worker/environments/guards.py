"""Shows an environment only to its owner's jobs, and notices if one has changed it."""

import ctypes
import os
import select
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

from blake3 import blake3

from ...shared.agent.process.libc import LIBC
from ...shared.errors import os_error
from ..probes.pythons import ACL_ATTRIBUTE

# inotify's events for a write, a change of attributes, a move, a new entry and a removal.
_CHANGES = 0x2 | 0x4 | 0x8 | 0xC0 | 0x100 | 0x200 | 0x400 | 0x800
_ACL_VERSION, _NO_ID = 2, 2**32 - 1
_OWNER, _USER, _GROUP, _MASK, _OTHERS = 0x1, 0x2, 0x4, 0x10, 0x20


def admit_only(folder: Path, uids: Iterable[int]) -> None:
    """Let these accounts pass through the folder, and no others. Slot users take turns at it."""
    users = [(_USER, 0o1, uid) for uid in sorted(set(uids))]
    rest = [(_GROUP, 0, _NO_ID), (_MASK, 0o1, _NO_ID), (_OTHERS, 0, _NO_ID)]
    entries = (struct.pack("<HHI", *entry) for entry in [(_OWNER, 0o7, _NO_ID), *users, *rest])
    acl = struct.pack("<I", _ACL_VERSION) + b"".join(entries)
    os.setxattr(folder, ACL_ATTRIBUTE, acl)


def make_read_only(root: Path) -> None:
    """Its files are so already. Packages such as numba keep caches in any folder that allows it."""
    for folder, _ in _folders(root):
        os.chmod(folder, 0o555)


def fingerprint(root: Path) -> str:
    """A text that differs after any change beneath a folder. This call blocks."""
    digest = blake3()
    for folder, names in _folders(root):
        for name in sorted(names):
            status = os.lstat(path := f"{folder}/{name}")
            digest.update(os.fsencode(f"{path} {status.st_size} {status.st_ctime_ns}\0"))
    return digest.hexdigest()


def _folders(root: Path) -> Iterator[tuple[str, list[str]]]:
    for folder, folders, files in os.walk(root):
        folders.sort()
        yield folder, folders + files


def _checked(result: int) -> int:
    if result < 0:
        raise os_error(ctypes.get_errno())
    return result


class ChangeWatch:
    """Tells at once whether anything has changed beneath a folder, where a walk would be slow."""

    def __init__(self, root: Path) -> None:
        """Blocks. Raises OSError if the kernel's limit on watches is reached."""
        self._events = os.fdopen(_checked(LIBC.inotify_init1(os.O_CLOEXEC)), "rb", buffering=0)
        try:
            for folder, _ in _folders(root):
                _checked(
                    LIBC.inotify_add_watch(self._events.fileno(), os.fsencode(folder), _CHANGES)
                )
        except OSError:
            self.close()
            raise

    def has_seen_change(self) -> bool:
        poll = select.poll()
        poll.register(self._events, select.POLLIN)
        return bool(poll.poll(0))

    def close(self) -> None:
        self._events.close()
