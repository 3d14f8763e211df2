"""What an attempt has put in its owner's folders, so that a new shadow can go on or clean up.

One file for each attempt, of JSON lines: a heading, then `[key, temporary, final, mode, ...]`.
"""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

from ....shared.errors import NO_ROOM, SPOOL_FULL

_FORMAT = 1
LIVE_KEYS = {"stdout": "live stdout", "stderr": "live stderr"}


class OutputPaths(NamedTuple):
    """Where one output is written, and where it ends up. It is stored in this order."""

    temporary: str  # empty: the file is written in place, or there is nothing to write
    final: str  # a folder's ends in a slash
    mode: int | None = None  # overrides the one that the machine gives
    start: int = 0  # of this attempt's part, in a file that is written in place
    wanted: str = ""  # its own path, if a link there may not be followed
    time_ns: int = 0  # when the attempt's first output arrived, which is its newest one's time


class OutputJournal:
    """One attempt's journal in SPOOL."""

    def __init__(self, folder: Path, attempt: int) -> None:
        self.owner = ""
        self.outputs: dict[str, OutputPaths] = {}
        self.temporaries: dict[str, bool] = {}  # those not renamed; whether each is a folder
        self._path = f"{folder}/{attempt}"
        self._exists = False

    @classmethod
    def read_all(cls, folder: Path) -> dict[int, Self]:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        journals = {}
        for path in folder.glob("[0-9]*"):
            if path.name.isdecimal():
                journal = journals[int(path.name)] = cls(folder, int(path.name))
                journal._load(path.read_bytes())
        return journals

    def add(self, outputs: dict[str, OutputPaths]) -> None:
        """Record outputs. Call it before their temporary files are made."""
        if not outputs:
            return
        lines = [] if self.outputs else [json.dumps({"format": _FORMAT, "owner": self.owner})]
        lines += [json.dumps([key, *paths]) for key, paths in outputs.items()]
        self._exists = True
        with _full_spool_is_transient(), open(self._path, "ab") as file:
            # The first newline ends a line that a crash or a full disk may have cut short.
            file.write(("\n" + "\n".join(lines)).encode())
        for key, paths in outputs.items():
            self._remember(key, paths)

    def written_in_place(self) -> list[str]:
        """The files of the attempt's live streams."""
        return [paths.final for key in LIVE_KEYS.values() if (paths := self.outputs.get(key))]

    def put_files(self) -> list[OutputPaths]:
        """The files that the job has put with Chirp. Only their keys are absolute paths."""
        return [paths for key, paths in self.outputs.items() if key.startswith("/")]

    def flush(self) -> None:
        """Flush the journal, which blocks. Call it before telling a machine that a file arrived."""
        if self._exists:
            with _full_spool_is_transient(), open(self._path, "rb") as file:
                os.fsync(file.fileno())

    def delete(self) -> None:
        if self._exists:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._path)

    def _load(self, content: bytes) -> None:
        self._exists = True
        for line in content.splitlines():
            with contextlib.suppress(ValueError):
                match json.loads(line):
                    case {"format": version, "owner": owner} if version == _FORMAT:
                        self.owner = owner
                    case [key, temporary, final, mode, *rest] if self.owner:
                        self._remember(key, OutputPaths(temporary, final, mode, *rest))

    def _remember(self, key: str, paths: OutputPaths) -> None:
        self.outputs[key] = paths
        if paths.temporary:
            self.temporaries[paths.temporary] = paths.final.endswith("/")


@contextlib.contextmanager
def _full_spool_is_transient() -> Iterator[None]:
    """A full SPOOL is no fault of the job's. Its machine keeps the outputs, and tries again."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM:
            raise OSError(SPOOL_FULL, error.strerror) from error
        raise
