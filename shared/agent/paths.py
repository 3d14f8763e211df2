"""Where an agent's files lie."""

from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

_JOURNAL_SUFFIX = ".agent"


class Place(NamedTuple):
    folder: Path
    user: str
    for_machine: bool = False  # whether it runs a startd's jobs

    @property
    def socket(self) -> Path:
        return self._file(".sock")

    @property
    def journal(self) -> Path:
        """The record of its jobs. The agent holds a lock on it for as long as it lives."""
        return self._file(_JOURNAL_SUFFIX)

    @property
    def log(self) -> Path:
        return self._file(".log")

    def is_vacant(self) -> bool:
        """Whether there is neither an agent nor anything that one left unfinished."""
        return not self.journal.is_file() or not self.journal.stat().st_size

    def _file(self, suffix: str) -> Path:
        return self.folder / (quote(self.user, safe="") + suffix)


def places_in(folder: Path) -> list[Place]:
    """The agents, live or dead, that have a journal anywhere beneath `folder`."""
    journals = sorted(folder.rglob("*" + _JOURNAL_SUFFIX))
    places = (Place(path.parent, unquote(path.stem)) for path in journals)
    return [place for place in places if not place.is_vacant()]
