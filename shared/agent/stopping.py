"""Ending agents, and their jobs with them. These calls block."""

import contextlib
import select
import signal
from pathlib import Path

from ..local import pidfd, sockets
from .places import Place, places_in
from .starting import start

_ROUNDS = 3


def stop_all(run_folder: Path) -> None:
    """End every agent that has its place anywhere beneath `run_folder`."""
    for place in places_in(run_folder):
        stop_agent(place)


def stop_agent(place: Place, patience: float = 10.0) -> None:
    # An agent that is told to stop empties its journal as it leaves. After any other end, a
    # successor is needed to find and kill what may still run.
    for _ in range(_ROUNDS):
        if place.is_vacant():
            return
        pid = _listener(place)
        if pid is None:
            start(place)
            pid = _listener(place)
        if pid is not None:
            _end(pid, patience)


def _listener(place: Place) -> int | None:
    try:
        with sockets.connect(place.socket) as connection:
            return sockets.peer_pid(connection)
    except (FileNotFoundError, ConnectionError):
        return None


def _end(pid: int, patience: float) -> None:
    with contextlib.suppress(ProcessLookupError), open(pidfd.open_process(pid), "rb", 0) as process:
        gone = select.poll()
        gone.register(process, select.POLLIN)
        for number in (signal.SIGTERM, signal.SIGKILL):
            pidfd.send_signal(process.fileno(), number)
            if gone.poll(patience * 1000):
                return
