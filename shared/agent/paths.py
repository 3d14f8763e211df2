"""Where agents keep their sockets, journals and logs."""

from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

_JOURNAL_SUFFIX = ".agent"


class AgentPaths(NamedTuple):
    """Identifies an agent by its daemon's folder and its user, and gives its files' paths."""

    folder: Path
    user: str
    for_machine: bool = False  # whether it runs a startd's jobs
    is_tied: bool = False  # whether it and its jobs end with the daemon, however that ends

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

    def is_unused(self) -> bool:
        """Whether there is neither an agent nor anything that one left unfinished."""
        return not self.journal.is_file() or not self.journal.stat().st_size

    def _file(self, suffix: str) -> Path:
        return self.folder / (quote(self.user, safe="") + suffix)


def find_agents(folder: Path) -> list[AgentPaths]:
    """The agents, live or dead, that have a journal anywhere beneath `folder`."""
    journals = sorted(folder.rglob("*" + _JOURNAL_SUFFIX))
    agents = (AgentPaths(path.parent, unquote(path.stem)) for path in journals)
    return [agent for agent in agents if not agent.is_unused()]
