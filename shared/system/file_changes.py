"""Tells whether a file's content has changed since some moment, without reading it."""

import os
import posixpath
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from zlib import crc32


def stamp_of(path: str, size: int, mtime_ns: int) -> str:
    """A short word that an edit or a replacement changes, and a chmod or a new link does not."""
    return f"{crc32(os.fsencode(f'{posixpath.basename(path)} {size} {mtime_ns}')):08x}"


class Baseline(NamedTuple):
    """A moment, and the stamps that some files had then."""

    time: float = 0.0  # zero: no file counts as changed
    stamps: str = ""  # with spaces between them

    def changed_at(self, path: str, size: int, mtime_ns: int, ctime_ns: int) -> float:
        """When a changed file was modified, which is always positive. Zero if it has not changed.

        The ctime decides, since `mv`, `cp -p` and `rsync` bring an older modification time along.
        """
        if 0 < self.time < ctime_ns / 1e9 and stamp_of(path, size, mtime_ns) not in self.stamps:
            return max(mtime_ns / 1e9, 1.0)
        return 0.0

    def changed_files(self, paths: Iterable[str]) -> Iterator[tuple[str, float]]:
        """The regular files among these that have changed, with when each was modified."""
        for path in paths if self.time else ():
            try:
                found = os.stat(path)
            except (OSError, ValueError):
                continue
            modified = self.changed_at(path, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
            if modified and stat.S_ISREG(found.st_mode):
                yield path, modified
