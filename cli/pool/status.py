"""The file in which the master says what it is running."""

import json
import os
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ...shared.supervision.hosts import elsewhere, other_host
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
    host: str = ""
    repairs: Sequence[str] = ()  # what it has mended, in words

    @property
    def is_ready(self) -> bool:
        return self.phase == "running" and all(
            entry.ready and entry.process and entry.process.is_alive for entry in self.entries
        )

    def write(self, home: Home) -> None:
        entries = [entry._asdict() for entry in self.entries]
        text = json.dumps({**self._asdict(), "entries": entries})
        try:
            write_private(home.status, text)
        except OSError:
            if not home.status.exists():
                raise
            # A full disk takes no new file, but this one has room in the blocks that it holds.
            with home.status.open("r+b") as file:
                file.write(text.encode().ljust(os.fstat(file.fileno()).st_size))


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
    if host := other_host(home.path):
        return PoolError(elsewhere(home.path, host))
    return PoolError(f"No pool is running in {home.path}. Start one with: {home.start_command}")
