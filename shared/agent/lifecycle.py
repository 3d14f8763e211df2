"""Reaching an agent, and starting it if there is none. These calls block."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

from ..local import sockets
from . import vigil
from .places import Place
from .types import AgentError
from .wire import GREETING

_PATIENCE_SECONDS = 60
_RETRY_SECONDS = 0.05

# All that the agent inherits: what its interpreter may need in order to start.
_INTERPRETER_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "LD_LIBRARY_PATH")


def reach(place: Place) -> socket.socket:
    """A connection that the agent has accepted, after which it will not leave for being idle."""
    deadline = time.monotonic() + vigil.HUNG_SECONDS + _PATIENCE_SECONDS
    try:
        while (connection := _greeted(place)) is None:
            if time.monotonic() > deadline:
                raise TimeoutError("it does not answer")
            if not start(place):
                time.sleep(_RETRY_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise AgentError(f"cannot act as the user {place.user}: {error}") from error
    return connection


def start(place: Place) -> bool:
    """Start an agent, and return once it listens. False if another holds its place."""
    place.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    module = f"{__package__}.process"
    arguments = [str(place.folder.absolute()), place.user, *["machine"] * place.for_machine]
    with place.log.open("ab") as log:
        report = subprocess.run(
            [sys.executable, "-P", "-X", "utf8", "-m", module, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            env={name: os.environ[name] for name in _INTERPRETER_VARIABLES if name in os.environ},
            start_new_session=True,
            timeout=_PATIENCE_SECONDS,
        ).stdout.decode(errors="replace")
    if report not in ("ready", "taken"):
        raise AgentError(report or f"its agent failed to start; see {place.log}")
    return report == "ready"


def _greeted(place: Place) -> socket.socket | None:
    try:
        connection = sockets.connect(place.socket)
    except (FileNotFoundError, ConnectionError):
        return None
    greeting = _greeting(connection)
    if greeting == GREETING:
        return connection
    with connection:
        if greeting:
            _retire(sockets.peer_pid(connection), greeting)
    return None


def _retire(pid: int, greeting: bytes) -> None:
    """End an agent that has outlived an upgrade. Its jobs end with it, and will run again."""
    is_older = (len(greeting), greeting) < (len(GREETING), GREETING)
    if not (is_older and pid):
        raise AgentError("its agent is of another release; stop the pool and start it again")
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGTERM)


def _greeting(connection: socket.socket) -> bytes:
    """Empty if the agent has gone, as one that hangs is made to."""
    watch = vigil.Vigil(sockets.peer_pid(connection))
    connection.settimeout(vigil.LOOK_SECONDS)
    deadline = time.monotonic() + vigil.HUNG_SECONDS + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        watch.wake()
        try:
            return connection.recv(len(GREETING))
        except TimeoutError:
            watch.unheard()
        except OSError:
            break
    return b""
