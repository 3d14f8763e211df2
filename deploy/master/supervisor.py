"""Starts the master's services, restarts those that end or hang, and stops them in order."""

import asyncio
import contextlib
import ctypes
import os
import pwd
import secrets
import signal
import socket
import struct
import subprocess
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol, Self

import psutil
import structlog

from ...shared.config import Config
from ...shared.config.settings import master as settings
from ...shared.daemon.processes import Process
from ...shared.errors import KunturError
from . import logfiles

# The two notifications that count. Each is also a sign of life.
READY = "READY=1"
ALIVE = "WATCHDOG=1"


@dataclass(frozen=True)
class Service:
    """A broker or daemon, as the supervisor needs to know it."""

    kind: str  # such as "startd"
    label: str  # unique on its host
    command: Sequence[str]
    environment: Mapping[str, str]
    folder: Path
    log: Path
    stop_signal: signal.Signals = signal.SIGTERM  # for a final stop; a restart uses SIGTERM
    stop_order: int = 0  # lower ones have ended before higher ones are asked to
    reloads: bool = False  # whether SIGHUP makes it read its configuration again
    after: Sequence[str] = ()  # the labels of services that must be ready before it first starts
    # For a program that sends no notifications: asks it, and returns READY, ALIVE or nothing.
    probe: Callable[[], Awaitable[str]] | None = None
    # Called in a thread if it ends before it is ready. Returns what it has repaired, if anything.
    repair: Callable[[], str] | None = None
    user: str | None = None  # to run as, in place of the supervisor's own
    start_seconds: float = 120  # how long it may be silent before it is first ready


class ServiceProvider(Protocol):
    """A broker, which takes one or more processes to run."""

    def services(self, logs: Path) -> list[Service]: ...


@dataclass(frozen=True)
class SupervisionPolicy:
    """The master's settings for timeouts, restarts and log sizes."""

    silence_seconds: float
    backoff_factor: float
    backoff_ceiling: float
    recover_seconds: float
    stop_seconds: float
    log_bytes: int
    graceful_seconds: float = 0

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(
            silence_seconds=config[settings.NOT_RESPONDING_TIMEOUT],
            backoff_factor=config[settings.MASTER_BACKOFF_FACTOR],
            backoff_ceiling=config[settings.MASTER_BACKOFF_CEILING],
            recover_seconds=config[settings.MASTER_RECOVER_FACTOR],
            stop_seconds=config[settings.SHUTDOWN_FAST_TIMEOUT],
            log_bytes=config[settings.MAX_DEFAULT_LOG],
            graceful_seconds=config[settings.SHUTDOWN_GRACEFUL_TIMEOUT],
        )

    def restart_delay(self, previous: float | None, served_seconds: float | None) -> float:
        """The wait before a restart, given the last one and how long the process was ready."""
        if previous is None:
            return 0
        if served_seconds is not None and served_seconds >= self.recover_seconds:
            return 0
        return min(max(1, previous * self.backoff_factor), self.backoff_ceiling)


_PR_SET_CHILD_SUBREAPER = 36
_KILL_ROUNDS = 250
_KILL_ROUND_SECONDS = 0.02
_CREDENTIALS = struct.Struct("iII")
_OUTPUT_BYTES = 2**23
_DATAGRAM_BYTES = 4096
_CHECKS_PER_SILENCE = 4
_STARTING_PROBE_SECONDS = 0.05

log = structlog.get_logger()


class CommandOutput(NamedTuple):
    """How a command ended, and what it printed."""

    status: int
    stdout: str
    stderr: str


class ChildProcesses:
    """Starts and reaps all children of the master, and adopts their orphans. There is only one."""

    def __init__(self) -> None:
        self._running: dict[int, tuple[subprocess.Popen[bytes], asyncio.Future[int]]] = {}
        # Orphans then stay descendants, where `kill_all` finds them.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)

    def start(self, service: Service, extra: Mapping[str, str]) -> tuple[int, asyncio.Future[int]]:
        """Return the new process's id and its future exit status, negative for a signal."""
        account = _account(service.user) if service.user else None
        # A file and not a pipe, so that the process can outlive its supervisor.
        with service.log.open("ab") as log:
            process = subprocess.Popen(
                service.command,
                env={**service.environment, **extra},
                cwd=service.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                user=account.pw_uid if account else None,
                group=account.pw_gid if account else None,
                extra_groups=[] if account else None,
            )
        return process.pid, self._watch(process)

    async def output_of(
        self, command: Sequence[str], environment: Mapping[str, str], seconds: float
    ) -> CommandOutput:
        """Run a command to its end, or kill it after `seconds`."""
        with _memory_file() as out, _memory_file() as err:
            process = subprocess.Popen(  # noqa: ASYNC220 (this class reaps it, as it does all)
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
            status = self._watch(process)
            await asyncio.wait([status], timeout=seconds)
            if not status.done():
                os.kill(process.pid, signal.SIGKILL)
                return CommandOutput(1, "", f"ERROR: the command did not end in {seconds:g} s.")
            stdout, stderr = (os.pread(each.fileno(), _OUTPUT_BYTES, 0) for each in (out, err))
        return CommandOutput(
            status.result(), stdout.decode(errors="replace"), stderr.decode(errors="replace")
        )

    def _watch(self, process: "subprocess.Popen[bytes]") -> asyncio.Future[int]:
        status: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._running[process.pid] = process, status
        return status

    async def kill_all(self) -> None:
        """Kill every descendant, again and again in case they fork meanwhile."""
        for _ in range(_KILL_ROUNDS):
            descendants = psutil.Process().children(recursive=True)
            if not descendants:
                return
            for process in descendants:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            await asyncio.sleep(_KILL_ROUND_SECONDS)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if ended.si_pid not in self._running:
                    os.waitpid(ended.si_pid, 0)
                    continue
                process, status = self._running.pop(ended.si_pid)
                # Its helpers go with it. Until it is reaped, no other group can have this number.
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                status.set_result(process.wait())


def _memory_file() -> BinaryIO:
    """A file that needs no room on a disk, so that a full host can still be given orders."""
    return open(os.memfd_create("output"), "w+b")


def _account(user: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(user)
    except KeyError:
        raise OSError(f"there is no user {user}") from None


class NotifySocket:
    """The receiving end of systemd's notification protocol, for one process."""

    def __init__(self, receive: Callable[[int, str], None]) -> None:
        """`receive` is given the sender's process id, as the kernel reports it, and a line."""
        self._on_line = receive
        name = f"kuntur-{secrets.token_hex(12)}"
        self.address = f"@{name}"  # abstract, since a deep folder does not fit in an address
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._socket.bind(f"\0{name}")
        asyncio.get_running_loop().add_reader(self._socket, self._receive)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._socket)
        self._socket.close()

    def _receive(self) -> None:
        room = socket.CMSG_SPACE(_CREDENTIALS.size)
        data, [(_, _, credentials)], _, _ = self._socket.recvmsg(_DATAGRAM_BYTES, room)
        pid, _, _ = _CREDENTIALS.unpack(credentials)
        for line in data.decode(errors="replace").splitlines():
            self._on_line(pid, line)


class ServiceProcess:
    """One process of a service, from its start to its end."""

    def __init__(
        self,
        service: Service,
        children: ChildProcesses,
        silence: float,
        on_ready: Callable[[], None],
    ) -> None:
        """Start the process. It counts as hung after `silence` seconds without a notification."""
        self.service = service
        self.ready_at: float | None = None
        self.was_stopped = False
        self._silence = silence
        self._on_ready = on_ready
        self._silent_seconds = 0.0
        self._has_notified = False  # until then it may not be handling signals
        self._reload_pending = False
        self._log_start = logfiles.size(service.log)
        self._socket = NotifySocket(self._on_notification)
        variables = {
            "NOTIFY_SOCKET": self._socket.address,
            "WATCHDOG_USEC": str(int(silence * 1e6)),
        }
        try:
            pid, self._status = children.start(service, {} if service.probe else variables)
        except OSError:
            self._socket.close()
            raise
        self.process = Process.of(pid)

    async def watch(self) -> str:
        """Wait for the process to end, killing it if it hangs, and say how it ended."""
        probing = asyncio.create_task(self._probe())
        try:
            hung = await self._hangs()
            if hung:
                _continue_descendants(self.process.pid)
                self.process.send(signal.SIGKILL)
            await asyncio.wait([self._status])
        finally:
            probing.cancel()
            self._socket.close()
        if hung:
            return f"gave no sign of life for {self._silent_seconds:g} s"
        status = self._status.result()
        return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"

    @property
    def exit_status(self) -> int:
        """Negative for a signal. The process must have ended."""
        return self._status.result()

    def last_error(self) -> str:
        return logfiles.last_error(self.service.log, self._log_start)

    def reload(self) -> None:
        self._reload_pending = self.service.reloads and not self._has_notified
        if self.service.reloads and self._has_notified:
            self.process.send(signal.SIGHUP)

    async def stop(self, seconds: float, final: bool) -> None:
        self.was_stopped = True
        if self._has_notified:
            self.process.send(self.service.stop_signal if final else signal.SIGTERM)
            self.process.send(signal.SIGCONT)
            await asyncio.wait([self._status], timeout=seconds)
            if not self._status.done():
                log.warning("process_lingered", process=self.service.label, seconds=seconds)
        self.process.send(signal.SIGKILL)
        await asyncio.wait([self._status], timeout=seconds)

    async def _hangs(self) -> bool:
        # It counts checks and reads no clock, so a pause of the master is not taken for silence.
        step = self._silence / _CHECKS_PER_SILENCE
        starting = max(self._silence, self.service.start_seconds)
        while self._silent_seconds <= (starting if self.ready_at is None else self._silence):
            await asyncio.wait([self._status], timeout=step)
            if self._status.done():
                return False
            self._silent_seconds += step
        return True

    async def _probe(self) -> None:
        while self.service.probe:
            self._record_notification(await self.service.probe())
            step = self._silence / _CHECKS_PER_SILENCE
            await asyncio.sleep(_STARTING_PROBE_SECONDS if self.ready_at is None else step)

    def _on_notification(self, pid: int, line: str) -> None:
        if pid == self.process.pid:
            self._record_notification(line)

    def _record_notification(self, line: str) -> None:
        if line not in (READY, ALIVE):
            return
        self._silent_seconds = 0
        self._has_notified = True
        if self._reload_pending:
            self.reload()
        if line == READY and self.ready_at is None:
            self.ready_at = time.monotonic()
            self._on_ready()


def _continue_descendants(pid: int) -> None:
    """Resume its descendants. Erlang's helpers exit after it, but not while they are stopped."""
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.resume()


class StartError(KunturError):
    """A service did not get as far as being ready."""

    def __init__(self, service: Service, how: str, last_error: str = "") -> None:
        quoted = "".join(f"\n    {line}" for line in last_error.splitlines())
        super().__init__(
            f"{service.label} {how}{':' if quoted else '.'}{quoted}\nIts log is {service.log}"
        )


class ServiceSupervisor:
    """Runs the master's services, each in a task that restarts it with a growing delay."""

    def __init__(
        self, services: Sequence[Service], policy: SupervisionPolicy, on_change: Callable[[], None]
    ) -> None:
        """`on_change` is called when a process starts, becomes ready or ends."""
        self.services = services
        self.policy = policy
        self.runs: dict[str, ServiceProcess] = {}  # by label
        self.repairs: dict[str, str] = {}  # the latest, by label
        self.off: dict[str, asyncio.Event] = {}  # by label; it is set by `turn_on`
        self._on_change = on_change
        self.children = ChildProcesses()
        self._tasks: dict[str, asyncio.Task[None]] = {}  # by label
        self._was_ready = {service.label: asyncio.Event() for service in services}
        self._started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._stopping = False

    async def start(self, seconds: float, must_be_ready: bool = True) -> None:
        """Return when every service is ready. Until then none is restarted: its end is an error.

        Without `must_be_ready`, it also returns after `seconds`, and goes on supervising them all.
        """
        self._tasks = {e.label: asyncio.create_task(self._supervise(e)) for e in self.services}
        await asyncio.wait([self._started], timeout=seconds)
        if not self._started.done() and not must_be_ready:
            self._started.set_result(None)
        if not self._started.done():
            late = next(each for each in self.services if not self._was_ready[each.label].is_set())
            run = self.runs.get(late.label)
            how = f"was not ready after {seconds:g} s"
            raise StartError(late, how, run.last_error() if run else "")
        self._started.result()

    def add(self, service: Service) -> None:
        """Run one more service, after `start`."""
        self.services = [*self.services, service]
        self._was_ready[service.label] = asyncio.Event()
        self._tasks[service.label] = asyncio.create_task(self._supervise(service))

    async def remove(self, label: str) -> None:
        """Stop a service for good, and forget it."""
        self._tasks.pop(label).cancel()
        if run := self.runs.get(label):
            await run.stop(self.policy.stop_seconds, final=True)
        self.runs.pop(label, None)
        self.services = [each for each in self.services if each.label != label]
        self._on_change()

    def reload(self, policy: SupervisionPolicy) -> None:
        self.policy = policy
        for run in self.runs.values():
            run.reload()

    async def turn_off(self, label: str, final: bool) -> None:
        """Stop a service, and leave it stopped until `turn_on`."""
        self.off.setdefault(label, asyncio.Event())
        if run := self.runs.get(label):
            await run.stop(self.policy.stop_seconds, final)
        self._on_change()

    def turn_on(self, label: str) -> None:
        if turned_on := self.off.pop(label, None):
            turned_on.set()
            self._on_change()

    async def stop(self, final: bool = True) -> None:
        self._stopping = True
        for order in sorted({service.stop_order for service in self.services}):
            runs = [run for run in self.runs.values() if run.service.stop_order == order]
            await asyncio.gather(*(run.stop(self.policy.stop_seconds, final) for run in runs))
        for task in self._tasks.values():
            task.cancel()

    async def kill_descendants(self) -> None:
        """End the services and whatever they started, and restart none."""
        self._stopping = True
        await self.children.kill_all()

    async def _supervise(self, service: Service) -> None:
        for label in service.after:
            await self._was_ready[label].wait()
        delay = None
        while not self._stopping:
            if turned_on := self.off.get(service.label):
                await turned_on.wait()
                delay = None
                continue
            how, run = await self._run_once(service)
            if run and run.was_stopped:
                continue
            if run and run.ready_at is None and not self._stopping:
                try:
                    if await self._repair(service):
                        continue
                except (KunturError, OSError) as failure:
                    how += f", and cannot be repaired ({failure})"
            if self._stopping:
                return
            if not self._started.done():
                self._stopping = True
                error = StartError(service, how, run.last_error() if run else "")
                self._started.set_exception(error)
                return
            served = time.monotonic() - run.ready_at if run and run.ready_at else None
            delay = self.policy.restart_delay(delay, served)
            log.warning("process_ended", process=service.label, how=how, restart_in=delay)
            await asyncio.sleep(delay)

    async def _repair(self, service: Service) -> bool:
        done = await asyncio.to_thread(service.repair) if service.repair else ""
        if done:
            log.warning("process_repaired", process=service.label, repair=done)
            self.repairs[service.label] = done
        return bool(done)

    async def _run_once(self, service: Service) -> tuple[str, ServiceProcess | None]:
        silence = self.policy.silence_seconds
        try:
            run = ServiceProcess(
                service, self.children, silence, lambda: self._became_ready(service)
            )
        except OSError as error:
            return f"could not be started ({error})", None
        log.info("process_started", process=service.label, pid=run.process.pid)
        self.runs[service.label] = run
        self._on_change()
        how = await run.watch()
        del self.runs[service.label]
        self._on_change()
        return how, run

    def _became_ready(self, service: Service) -> None:
        log.info("process_ready", process=service.label)
        self._was_ready[service.label].set()
        if not self._started.done() and all(each.is_set() for each in self._was_ready.values()):
            self._started.set_result(None)
        self._on_change()
