"""The lock file, which also holds all that a DAG needs to resume.

Its first line describes the run. Each further line is one step's changes, as JSON, so a step is
stored whole or not at all.
"""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...shared.macros import Location
from ...shared.system.atomic import flush_folder
from .graph import DagError
from .states import DagStatus, DagStop, NodeProgress, NodeStatus

_VERSION = 1
_DONE = NodeProgress(NodeStatus.DONE)


class RescueNumbers(NamedTuple):
    """The rescue file that a run reads and the one that it may write, or 0 for none.

    They are fixed at the start, so that a rescue file written meanwhile is not taken for an input.
    """

    rescue_read: int
    rescue_written: int


def is_locked(path: str) -> bool:
    import fcntl  # here, since condor_submit_dag also runs on Windows

    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


class DagJournal:
    """The open lock file. It loads what an earlier condor_dagman stored, and appends changes."""

    def __init__(self, path: str) -> None:
        import fcntl

        self.run: RescueNumbers | None = None
        self.saved: dict[str, NodeProgress] = {}
        self.stop: DagStop | None = None
        self._path = path
        self._file = open(path, "a+b")  # noqa: SIM115 (held, with its lock, until the end)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._load()
        except BlockingIOError:
            self.close()
            raise DagError(f"another condor_dagman is running this DAG: it holds {path}") from None
        except DagError:
            self.close()
            raise

    def begin(self, run: RescueNumbers, done: Sequence[str] = ()) -> None:
        """Start a run. `done` has the nodes from a save file, which the run may replace."""
        self.run, self.saved = run, dict.fromkeys(done, _DONE)
        self._append({"version": _VERSION, **run._asdict(), "done": done})
        self.sync()
        flush_folder(Path(self._path).parent)

    def record(self, nodes: Mapping[str, NodeProgress], stop: DagStop | None) -> None:
        if nodes or stop != self.stop:
            self.stop = stop
            self._append({"nodes": nodes, "stop": stop})

    def sync(self) -> None:
        os.fdatasync(self._file)

    def close(self) -> None:
        self._file.close()

    def discard(self) -> None:
        os.unlink(self._path)
        self.close()

    def _append(self, entry: object) -> None:
        self._file.write(json.dumps(entry, separators=(",", ":")).encode() + b"\n")
        self._file.flush()

    def _load(self) -> None:
        self._file.seek(0)
        complete = 0
        for number, line in enumerate(self._file, 1):
            if not line.endswith(b"\n"):  # cut short by a crash, so never acted on
                break
            try:
                self._replay(line)
            except (ValueError, TypeError, KeyError, AttributeError):
                raise DagError(
                    "this is not a lock file that Kuntur can resume from; use -force to start over",
                    Location(self._path, number),
                ) from None
            complete += len(line)
        self._file.truncate(complete)

    def _replay(self, line: bytes) -> None:
        entry = json.loads(line)
        if self.run is None:
            if entry.pop("version") != _VERSION:
                raise ValueError
            self.saved = dict.fromkeys(entry.pop("done", ()), _DONE)
            self.run = RescueNumbers(**entry)
            return
        for name, (node_status, *rest) in entry["nodes"].items():
            self.saved[name] = NodeProgress(NodeStatus(node_status), *rest)
        if entry["stop"]:
            self.stop = DagStop(DagStatus(entry["stop"][0]), entry["stop"][1])
