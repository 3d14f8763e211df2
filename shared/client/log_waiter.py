"""Waits on an event log, for condor_wait, condor_run and condor_watch_q.

A log may lack events that have happened, as on a full disk. Only the schedd can tell.
"""

import math
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from ..config.detected import named_host
from ..errors import KunturError
from ..eventlog.reader import LogReader
from ..protocol.client.pool import GetStuckLogs

# Most waits end sooner than this.
_QUIET_SECONDS = 1.0
_POOL_CHECK_SECONDS = 15.0
_RESTART_SECONDS = 10


def log_reader(
    path: str | os.PathLike[str], position: int = 0, beginning: bytes = b""
) -> LogReader:
    """A reader of a user's log. On a laptop it also fetches the log's events from the host."""
    if not named_host():
        return LogReader(path, position, beginning)
    from .remote_log import RemoteLogReader

    return RemoteLogReader(path, position, beginning)


def why_behind(logs: Sequence[str], timeout: float = _RESTART_SECONDS) -> str:
    """Why one of the logs may lack events that have happened. Empty if they have them all."""
    from .connection import ask_briefly, client_config, lacks_room

    named = {os.path.realpath(log): log for log in logs}
    try:
        paths = [*named, *map(os.path.abspath, logs)]
        stuck = ask_briefly(client_config(), GetStuckLogs(paths), timeout)
    except KunturError:
        stuck = [(path, "its disk is full") for path in named if lacks_room(Path(path).parent, 1)]
    for path, reason in stuck:
        if log := named.get(os.path.realpath(path)):
            return f"{log} may lack events that cannot be written yet: {reason}"
    return ""


class LogWaiter:
    """Waits for a log to grow, and says once on stderr what keeps it from growing."""

    def __init__(self, reader: LogReader, seconds: float = math.inf) -> None:
        self._reader = reader
        self._deadline = time.monotonic() + seconds
        self._quiet_seconds = _QUIET_SECONDS
        self._said: set[str] = set()

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self._deadline

    def wait_until_made(self) -> None:
        """Wait for the log to exist. A submit returns without it if it is slow to be made."""
        while not os.path.exists(self._reader.path) and self.is_behind() and not self.is_over:
            pass

    def wait_for_more(self) -> bool:
        """Wait until the log has grown. False if the time runs out first."""
        while (left := self._deadline - time.monotonic()) > 0:
            if self._reader.wait(min(left, self._quiet_seconds)):
                return True
            self._quiet_seconds = _POOL_CHECK_SECONDS
            if not (self.is_over or named_host()):  # there the reader says what is wrong
                self._say(self._trouble())
        return False

    def is_behind(self) -> bool:
        """Whether the log lacks events. If so, it says why and lets a moment pass."""
        left = max(0, self._deadline - time.monotonic())
        if reason := why_behind([self._reader.path], min(left, _RESTART_SECONDS)):
            self._say(reason)
            self._reader.wait(min(left, _QUIET_SECONDS))
        return bool(reason)

    def _trouble(self) -> str:
        from .connection import client_config, reason_for_delay

        try:
            return reason_for_delay(client_config()) or why_behind([self._reader.path], timeout=0)
        except KunturError as error:
            return str(error)

    def _say(self, reason: str) -> None:
        if reason and reason not in self._said:
            self._said.add(reason)
            print(f"{reason}\nStill waiting for the jobs.", file=sys.stderr)
