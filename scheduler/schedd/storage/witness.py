"""A note outside Redis of how far the queue had got, by which a schedd sees that it went back."""

import asyncio
import os
from pathlib import Path

import msgspec

from ....shared.errors import KunturError

Position = tuple[int, int]  # a schedd's epoch, and the number of one of its batches

WITNESS_FILE = "queue-position.json"  # in SPOOL
_NOTE_BYTES = 512  # one sector, overwritten in place: never torn, and safe from a full disk


class Note(msgspec.Struct):
    schedd: str
    position: Position = (0, 0)
    last_cluster: int = 0
    last_attempt: int = 0
    # If not 0, machines may hold attempts up to this number that Redis has forgotten.
    forgotten: int = 0


def parse_position(text: str | None) -> Position:
    epoch, _, batch = (text or "0.0").partition(".")
    return int(epoch), int(batch)


class Witness:
    def __init__(self, path: Path, schedd: str, *, flushes: bool) -> None:
        """If it `flushes`, the numbers that it has seen outlast a crash of the host as well."""
        self._flushes = flushes
        try:
            self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            text = os.pread(self._file, _NOTE_BYTES, 0)
            note = msgspec.json.decode(text, type=Note) if text.strip(b"\0") else None
        except (OSError, msgspec.DecodeError) as error:
            raise KunturError(f"cannot read {path}: {error}") from None
        self.note = note if note and note.schedd == schedd else Note(schedd)

    async def save(self, *, flush: bool) -> None:
        os.pwrite(self._file, msgspec.json.encode(self.note).ljust(_NOTE_BYTES), 0)
        if flush and self._flushes:
            await asyncio.to_thread(os.fdatasync, self._file)
