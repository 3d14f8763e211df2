"""Copying the history file while a schedd writes to it."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from ....shared.errors import KunturError
from ....shared.job.ids import JobId


def copy_history(source: Path, target: Path, queued: Iterable[JobId], last_cluster: int) -> None:
    """Leave out what came after an earlier copy of the queue, so that no job is in both."""
    target.touch(0o600)
    try:
        with closing(sqlite3.connect(source)) as live, closing(sqlite3.connect(target)) as copy:
            live.backup(copy)
            with copy:
                copy.executemany("DELETE FROM jobs WHERE cluster = ? AND proc = ?", queued)
                copy.execute("DELETE FROM jobs WHERE cluster > ?", [last_cluster])
                copy.execute("DELETE FROM clusters WHERE id > ?", [last_cluster])
    except sqlite3.Error as error:
        raise KunturError(f"cannot copy the history in {source}: {error}") from None


def count_history(path: Path) -> int:
    """A file that is missing or damaged has no jobs."""
    if not path.exists():
        return 0
    try:
        with closing(sqlite3.connect(path)) as database:
            [(count,)] = database.execute("SELECT count(*) FROM jobs")
    except sqlite3.Error:
        return 0
    return int(count)
