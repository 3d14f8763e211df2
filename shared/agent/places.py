"""Where an agent's files lie."""

from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

_JOURNAL_SUFFIX = ".agent"


class Place(NamedTuple):
    folder: Path
    user: str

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

    def _file(self, suffix: str) -> Path:
        return self.folder / (quote(self.user, safe="") + suffix)


def places_in(folder: Path) -> list[Place]:
    """The agents, live or dead, that have a journal anywhere beneath `folder`."""
    journals = sorted(folder.rglob("*" + _JOURNAL_SUFFIX))
    return [Place(path.parent, unquote(path.stem)) for path in journals if path.is_file()]
