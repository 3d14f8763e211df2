"""Starting, watching and stopping agents. The functions here block."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from ..ipc import sockets
from ..system import pidfd
from .paths import AgentPaths, find_agents
from .process.processes import status_of
from .types import AgentError
from .wire import GREETING

# A silent agent is continued first, since a signal may have stopped it. If that is no help it is
# killed, and its successor ends its jobs.
WAKE_SECONDS = 10.0
HUNG_SECONDS = 90.0
POLL_SECONDS = 2.0
_START_TIMEOUT_SECONDS = 60
_RETRY_SECONDS = 0.05
# All that the agent inherits: what its interpreter may need in order to start.
_INTERPRETER_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "LD_LIBRARY_PATH")
_STOP_ROUNDS = 3
_STOP_SECONDS = 10


class AgentWatchdog:
    """Kills an agent that stops answering, so that it is replaced.

    It counts polls, not seconds, so that a paused daemon does not blame its agents.
    """

    def __init__(self, pid: int) -> None:
        """A `pid` of 0 stands for a process that cannot be seen from here."""
        self._pid = pid
        self._silence = 0.0

    def note_answer(self) -> None:
        self._silence = 0.0

    def note_silence(self) -> None:
        """Call every POLL_SECONDS."""
        self._silence += POLL_SECONDS
        if self._silence >= HUNG_SECONDS:
            self._signal(signal.SIGKILL)
        elif self._silence >= WAKE_SECONDS:
            self.continue_if_stopped()

    @property
    def needs_ping(self) -> bool:
        """Whether the agent should be asked for a sign of life."""
        return self._silence > POLL_SECONDS

    def continue_if_stopped(self) -> bool:
        """Continue the agent, and say whether it had been stopped."""
        status = status_of(self._pid)
        if was_stopped := status is not None and status.stopped:
            self._signal(signal.SIGCONT)
        return was_stopped

    def _signal(self, number: int) -> None:
        if self._pid:
            with contextlib.suppress(OSError):
                os.kill(self._pid, number)


def interpreter_environment() -> dict[str, str]:
    """The variables with which to start another of Kuntur's programs for a user."""
    inherited = {name: os.environ[name] for name in _INTERPRETER_VARIABLES if name in os.environ}
    # Python would choose this locale anyway. The process title needs some variable.
    return {"LC_CTYPE": "C.UTF-8"} | inherited


def connect_to_agent(paths: AgentPaths) -> socket.socket:
    """Connect, starting the agent if there is none. It stays for as long as the connection does."""
    deadline = time.monotonic() + HUNG_SECONDS + _START_TIMEOUT_SECONDS
    try:
        while (connection := _try_connect(paths)) is None:
            if time.monotonic() > deadline:
                raise TimeoutError("it does not answer")
            if not start_agent(paths):
                time.sleep(_RETRY_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise AgentError(f"cannot act as the user {paths.user}: {error}") from error
    return connection


def start_agent(paths: AgentPaths) -> bool:
    """Start an agent, and return once it listens. False if another one runs already."""
    paths.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    module = f"{__package__}.process"
    arguments = [str(paths.folder.absolute()), paths.user, *["machine"] * paths.for_machine]
    arguments += ["tied"] * paths.is_tied
    with paths.log.open("ab") as log:
        report = subprocess.run(
            [sys.executable, "-P", "-X", "utf8", "-m", module, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            env=interpreter_environment(),
            start_new_session=True,
            timeout=_START_TIMEOUT_SECONDS,
        ).stdout.decode(errors="replace")
    if report not in ("ready", "taken"):
        raise AgentError(report or f"its agent failed to start; see {paths.log}")
    return report == "ready"


def _try_connect(paths: AgentPaths) -> socket.socket | None:
    try:
        connection = sockets.connect(paths.socket)
    except (FileNotFoundError, ConnectionError):
        return None
    greeting = _read_greeting(connection)
    if greeting == GREETING:
        return connection
    with connection:
        if greeting:
            _stop_outdated(sockets.peer_pid(connection), greeting)
    return None


def _stop_outdated(pid: int, greeting: bytes) -> None:
    """End an agent that has outlived an upgrade. Its jobs end with it, and will run again."""
    is_older = (len(greeting), greeting) < (len(GREETING), GREETING)
    if not (is_older and pid):
        raise AgentError("its agent is of another release; stop the pool and start it again")
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGTERM)


def _read_greeting(connection: socket.socket) -> bytes:
    """Empty if the agent has gone. One that hangs is killed."""
    watchdog = AgentWatchdog(sockets.peer_pid(connection))
    connection.settimeout(POLL_SECONDS)
    deadline = time.monotonic() + HUNG_SECONDS + _START_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        watchdog.continue_if_stopped()
        try:
            return connection.recv(len(GREETING))
        except TimeoutError:
            watchdog.note_silence()
        except OSError:
            break
    return b""


def stop_all(run_folder: Path) -> None:
    """Stop every agent whose files are beneath `run_folder`, and their jobs."""
    for paths in find_agents(run_folder):
        stop_agent(paths)


def stop_agent(paths: AgentPaths) -> None:
    # An agent that is told to stop empties its journal as it leaves. After any other end, a
    # successor is needed to find and kill what may still run.
    for _ in range(_STOP_ROUNDS):
        if paths.is_unused():
            return
        pid = _listener_pid(paths)
        if pid is None:
            start_agent(paths)
            pid = _listener_pid(paths)
        if pid is not None:
            _terminate(pid)


def _listener_pid(paths: AgentPaths) -> int | None:
    try:
        with sockets.connect(paths.socket) as connection:
            return sockets.peer_pid(connection)
    except (FileNotFoundError, ConnectionError):
        return None


def _terminate(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError), open(pidfd.open_process(pid), "rb", 0) as process:
        gone = select.poll()
        gone.register(process, select.POLLIN)
        for number in (signal.SIGTERM, signal.SIGKILL):
            pidfd.send_signal(process.fileno(), number)
            if gone.poll(_STOP_SECONDS * 1000):
                return
