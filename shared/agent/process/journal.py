"""An agent's record of its jobs, for its successor.

It is never flushed to the disk: it need only outlive the agent, and a job whose exit is missing
after a power cut counts as lost.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ...local.packing import pack, unpacker
from ..types import JobExit, job_exit_from_plain

_VERSION = 1
_SLACK_BYTES = 2**20


class Record(NamedTuple):
    key: str
    note: bytes
    exit: JobExit | None


class Journal:
    def __init__(self, path: Path) -> None:
        """Raises BlockingIOError if another agent has it."""
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self._unwritten = bytearray()
        self._room = 0  # how much more may be added before it is written afresh
        family, self.inherited = _parse(path.read_bytes())
        self.has_predecessor = family is not None
        self.family = family or 1 + int.from_bytes(os.urandom(4)) // 4
        self._header = pack((_VERSION, self.family))
        if family is None:
            self.clear()
            os.write(self._file, self._header)

    def record(self, record: Record) -> None:
        self._unwritten += pack(record)

    def forget(self, key: str) -> None:
        self._unwritten += pack(key)

    def write(self, everything: Iterable[Record]) -> None:
        """Write what is new; or `everything`, when the file is mostly forgotten jobs."""
        if not self._unwritten:
            return
        content, self._unwritten = bytes(self._unwritten), bytearray()
        self._room -= len(content)
        try:
            if self._room < 0:
                content = b"".join(map(pack, everything))
                self._room = len(content) + _SLACK_BYTES
                os.ftruncate(self._file, len(self._header))
            whole = os.write(self._file, content) == len(content)
        except OSError:
            whole = False
        if not whole:  # a full disk must not stop the supervision of jobs
            self._room = 0

    def clear(self) -> None:
        os.ftruncate(self._file, 0)


def _parse(content: bytes) -> tuple[int | None, list[Record]]:
    family = None
    records: dict[str, Record] = {}
    # Whatever follows a damaged entry is left out.
    with contextlib.suppress(ValueError, TypeError):
        stream = unpacker()
        stream.feed(content)
        for entry in stream:
            match entry:
                case [version, int(number)] if version == _VERSION and family is None:
                    family = number
                case [str(key), bytes(note), ended] if family is not None:
                    records[key] = Record(key, note, ended and job_exit_from_plain(ended))
                case str(key) if family is not None:
                    records.pop(key, None)
                case _:
                    break
    return family, list(records.values())
