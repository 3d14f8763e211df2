"""What an attempt has put in its owner's folders, kept so that a new shadow can go on or tidy up.

One file for each attempt, of JSON lines: a heading, then `[key, temporary, final, mode, ...]`.
"""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

from ...shared.transfer.errors import NO_ROOM, SPOOL_FULL

_FORMAT = 1
LIVE_KEYS = {"stdout": "live stdout", "stderr": "live stderr"}


class Place(NamedTuple):
    temporary: str  # empty: the file is written in place, or there is nothing to write
    final: str  # a folder's ends in a slash
    mode: int | None = None  # overrides the one that the machine gives
    start: int = 0  # of this attempt's part, in a file that is written in place
    wanted: str = ""  # its own path, if a link there may not be followed
    time_ns: int = 0  # when the attempt's first output arrived, which is its newest one's time


class Journal:
    def __init__(self, folder: Path, attempt: int) -> None:
        self.owner = ""
        self.places: dict[str, Place] = {}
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

    def add(self, places: dict[str, Place]) -> None:
        """Call before the temporaries are made."""
        if not places:
            return
        lines = [] if self.places else [json.dumps({"format": _FORMAT, "owner": self.owner})]
        lines += [json.dumps([key, *place]) for key, place in places.items()]
        self._exists = True
        with _waiting_for_room(), open(self._path, "ab") as file:
            # The first newline ends a line that a crash or a full disk may have cut short.
            file.write(("\n" + "\n".join(lines)).encode())
        for key, place in places.items():
            self._remember(key, place)

    def written_in_place(self) -> list[str]:
        """The files of the attempt's live streams."""
        return [place.final for key in LIVE_KEYS.values() if (place := self.places.get(key))]

    def flush(self) -> None:
        """Blocks. Needed only before a machine is told that something has arrived."""
        if self._exists:
            with _waiting_for_room(), open(self._path, "rb") as file:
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
                        self._remember(key, Place(temporary, final, mode, *rest))

    def _remember(self, key: str, place: Place) -> None:
        self.places[key] = place
        if place.temporary:
            self.temporaries[place.temporary] = place.final.endswith("/")


@contextlib.contextmanager
def _waiting_for_room() -> Iterator[None]:
    """A full SPOOL is no fault of the job's. Its machine keeps the outputs, and tries again."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM:
            raise OSError(SPOOL_FULL, error.strerror) from error
        raise
