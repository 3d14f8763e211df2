"""Ends what a master that was killed has left running."""

import signal

from ...shared.supervision import processes
from .status import Status

_PATIENCE_SECONDS = 30
_DAEMONS = ("schedd", "shadow", "negotiator", "startd")


def end_services(status: Status, keep_jobs: bool) -> None:
    """With `keep_jobs`, agents and their jobs stay for the next startds to adopt."""
    for order in sorted({entry.stop_order for entry in status.entries}):
        entries = [entry for entry in status.entries if entry.stop_order == order]
        final = not keep_jobs and all(entry.kind in _DAEMONS for entry in entries)
        processes.end(
            [entry.process for entry in entries if entry.process],
            signal.SIGQUIT if final else signal.SIGTERM,
            _PATIENCE_SECONDS,
        )
