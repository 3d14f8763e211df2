"""The schedd's latest commits, kept in SPOOL to be stored again in a Redis that has lost them.

Nothing here is flushed. It need only be as safe as the event logs that those commits led to.
"""

import contextlib
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .witness import Position

REPLAY_FILES = "queue-replay"  # how their names in SPOOL begin

_FRAME = struct.Struct("<II")  # the size and the CRC-32 of what follows
_NUMBERS = struct.Struct("<5Q")


class Batch(NamedTuple):
    """One commit."""

    previous: Position
    position: Position
    milliseconds: int  # gives its events the same ids each time that it is stored
    commands: bytes


class ReplayLog:
    """Two files of batches. When the newer passes `limit` bytes, it replaces the older."""

    def __init__(self, spool: Path, schedd: str) -> None:
        self.limit = 0
        self._newer = spool / f"{REPLAY_FILES}.{schedd}.new"
        self._older = spool / f"{REPLAY_FILES}.{schedd}.old"
        self._file: int | None = None
        self._size = 0  # of the whole batches; the next one overwrites a torn end
        for _, end in _read(self._newer):
            self._size = end

    def append(self, batch: Batch) -> None:
        """A batch for which the disk has no room is left out."""
        if not self.limit:
            return
        body = _NUMBERS.pack(*batch.previous, *batch.position, batch.milliseconds) + batch.commands
        record = _FRAME.pack(len(body), zlib.crc32(body)) + body
        with contextlib.suppress(OSError):
            if self._size > self.limit:
                self._rotate()
            if self._file is None:
                self._file = os.open(self._newer, os.O_WRONLY | os.O_CREAT, 0o600)
            if os.pwrite(self._file, record, self._size) == len(record):
                self._size += len(record)

    def after(self, position: Position) -> list[Batch]:
        """The batches that follow on from `position`, as far as the first gap."""
        files = (self._older, self._newer)
        following = {batch.previous: batch for path in files for batch, _ in _read(path)}
        chain = []
        while batch := following.pop(position, None):
            chain.append(batch)
            position = batch.position
        return chain

    def _rotate(self) -> None:
        if self._file is not None:
            os.close(self._file)
        self._file, self._size = None, 0
        self._older.unlink(missing_ok=True)  # ext4 flushes a file that is renamed over another
        self._newer.rename(self._older)


def _read(path: Path) -> Iterator[tuple[Batch, int]]:
    """Each whole batch, and the offset of its end."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return
    end = 0
    while end + _FRAME.size <= len(content):
        size, checksum = _FRAME.unpack_from(content, end)
        end += _FRAME.size + size
        body = content[end - size : end]
        if len(body) < _NUMBERS.size or zlib.crc32(body) != checksum:
            return
        numbers = _NUMBERS.unpack_from(body)
        yield Batch(numbers[:2], numbers[2:4], numbers[4], body[_NUMBERS.size :]), end
