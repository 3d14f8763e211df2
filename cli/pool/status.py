"""The file in which the master says what it is running."""

import json
from typing import Literal, NamedTuple

from ...shared.supervision.processes import Process
from .home import Home, PoolError, file_errors_explained, write_private

Phase = Literal["starting", "running", "stopping"]


class Entry(NamedTuple):
    kind: str
    label: str
    process: Process | None  # None while it waits to be started or restarted
    ready: bool
    stop_order: int


class Status(NamedTuple):
    master: Process
    phase: Phase
    entries: list[Entry]
    reconfigs: int  # how many it has passed on
    failure: str  # why the pool did not start
    run_folder: str  # where its agents are, whatever the configuration says by now

    @property
    def is_ready(self) -> bool:
        return self.phase == "running" and all(
            entry.ready and entry.process and entry.process.is_alive for entry in self.entries
        )

    def write(self, home: Home) -> None:
        entries = [entry._asdict() for entry in self.entries]
        write_private(home.status, json.dumps({**self._asdict(), "entries": entries}))


def read_status(home: Home) -> Status | None:
    """What the latest master wrote last. That master may be gone."""
    with file_errors_explained():
        try:
            fields = json.loads(home.status.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
    entries = [
        Entry(**{**entry, "process": entry["process"] and Process(*entry["process"])})
        for entry in fields["entries"]
    ]
    return Status(**{**fields, "master": Process(*fields["master"]), "entries": entries})


def running_status(home: Home) -> Status:
    status = read_status(home)
    if status is None or not status.master.is_alive:
        raise no_pool(home)
    return status


def no_pool(home: Home) -> PoolError:
    return PoolError(f"No pool is running in {home.path}. Start one with: {home.start_command}")
