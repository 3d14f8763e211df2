"""The master daemon: it keeps a host's brokers and daemons running, and writes the status file.

SIGHUP is passed on to the daemons. SIGQUIT and SIGINT stop everything, jobs included. So does
SIGTERM in a personal pool; under systemd it leaves jobs running for the next master to adopt.
condor_off, condor_on and condor_restart come through a socket: see `daemon_orders`.
"""

import asyncio
import contextlib
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import structlog

from ...shared.agent.lifecycle import stop_all
from ...shared.brokers.addresses import machine_of
from ...shared.config.settings import pool as settings
from ...shared.daemon.notify import notify
from ...shared.daemon.processes import Process
from ...shared.errors import KunturError
from ...shared.ipc import sockets
from ...shared.protocol.client import request, startd
from ...shared.system.process_title import set_process_title
from ..home import Home, file_errors_explained, locked
from . import logfiles
from .control import SOCKET_NAME, MasterStatus, Phase, ServiceStatus, read_status
from .daemon_orders import ControlledDaemon, DaemonControl
from .supervisor import Service, ServiceProvider, ServiceSupervisor, SupervisionPolicy

SOURCES = "sources"  # the daemon that gets borrowed workers
_MODULES = {
    SOURCES: "kuntur.deploy.borrowed",
    "schedd": "kuntur.scheduler.schedd",
    "shadow": "kuntur.scheduler.shadow",
    "negotiator": "kuntur.scheduler.negotiator",
    "startd": "kuntur.worker.startd",
}
# A startd reports its evicted jobs to the shadow, which hands them to the schedd.
_STOP_ORDER = {"startd": 0, SOURCES: 0, "negotiator": 0, "shadow": 1, "schedd": 2}
_START_SECONDS = 300
_SYSTEMD_START_SECONDS = 90  # a host whose manager is down must still finish booting
_POLL_SECONDS = 2
_RELAY_SECONDS = 0.5

log = structlog.get_logger()


def _label(kind: str, account: str, several_machines: bool) -> str:
    machine = machine_of(account)
    return f"{kind}.{machine}" if machine and several_machines else kind


class Master:
    """The base of `PersonalMaster` and `SystemdMaster`."""

    def __init__(
        self,
        home: Home,
        brokers: Sequence[ServiceProvider],
        daemons: Sequence[tuple[str, str]],
        write_files: Callable[[], None],
    ) -> None:
        """`daemons` has each one's kind and broker account. `write_files` prepares the brokers."""
        config = home.load_config()
        self._home = home
        self._logs = config[settings.LOG]
        self._run_folder = config[settings.RUN]
        self._write_files = write_files
        services = [service for broker in brokers for service in broker.services(self._logs)]
        after = [service.label for service in services if service.kind == "redis"]
        several = sum(kind == "startd" for kind, _ in daemons) > 1
        services += [self._daemon(kind, account, several, after) for kind, account in daemons]
        self._supervisor = ServiceSupervisor(
            services, SupervisionPolicy.from_config(config), self._publish
        )
        controlled = list(self._controlled(daemons, several))
        self._control = DaemonControl(self._supervisor, controlled, self._end)
        self.starts_again = False  # after condor_restart -master
        self._process = Process.of(os.getpid())
        self._phase: Phase = "starting"
        self._reconfigs = 0
        self._failure = ""
        self._final = False  # whether jobs end with it
        self._is_published = True  # whether the status file is up to date
        self._is_replaced = False
        self._server: asyncio.Server | None = None

    async def run(self) -> int:
        self._serving = serving = asyncio.create_task(self._serve())

        def stop(number: signal.Signals) -> None:
            self.starts_again = False
            self._final |= self._ends_jobs(number)
            serving.cancel()

        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
            loop.add_signal_handler(number, stop, number)
        loop.add_signal_handler(signal.SIGHUP, self._reconfig)
        try:
            await serving
        except asyncio.CancelledError:
            log.info("stopping", ends_jobs=self._final)
        except KunturError as error:
            log.error("failed", error=str(error))
            self._failure = str(error)
        finally:
            self._control.cancel()
            if self._server:
                self._server.close()
            await self._stop(self._final or (self._ends_jobs(None) and not self.starts_again))
        return int(bool(self._failure))

    def _ends_jobs(self, cause: signal.Signals | None) -> bool:
        """Whether jobs go with the master, when a signal stops it or it stops by itself."""
        return True

    def _end(self, starts_again: bool) -> None:
        """Obey `condor_off -master` or `condor_restart -master`."""
        self.starts_again, self._final = starts_again, not starts_again
        self._serving.cancel()

    async def _start(self) -> None:
        await self._supervisor.start(_START_SECONDS)

    def _controlled(
        self, daemons: Sequence[tuple[str, str]], several_machines: bool
    ) -> Iterator[ControlledDaemon]:
        for kind, account in daemons:
            if machine := machine_of(account):
                path = startd.socket_path(self._run_folder, machine)
                label = _label(kind, account, several_machines)
                yield ControlledDaemon(kind, (label,), machine, path)
            elif kind == "schedd":
                path = self._run_folder / request.SOCKET_NAME
                yield ControlledDaemon(kind, ("shadow", kind), socket=path)
            elif kind == "negotiator":
                yield ControlledDaemon(kind, (kind,))

    async def _take_orders(self) -> None:
        try:
            listener = sockets.listen(self._run_folder / SOCKET_NAME)
        except OSError as error:  # a full disk is no reason to stop supervising
            log.warning("socket_not_made", path=str(self._run_folder), error=error.strerror)
        else:
            self._server = await asyncio.start_server(self._control.converse, sock=listener)

    def _daemon(self, kind: str, account: str, several_machines: bool, after: list[str]) -> Service:
        label = _label(kind, account, several_machines)
        credentials = self._home.credentials(account)
        return Service(
            kind=kind,
            label=label,
            # -P keeps files in the working directory from standing in for modules.
            command=[sys.executable, "-P", "-m", _MODULES[kind], str(credentials)],
            environment=self._home.environment(),
            folder=self._home.path,
            log=self._logs / f"{label}.log",
            stop_signal=signal.SIGQUIT,
            stop_order=_STOP_ORDER[kind],
            reloads=True,
            after=after,
        )

    async def _serve(self) -> None:
        with file_errors_explained():
            self._status().write(self._home)
            self._write_files()
        await self._start()
        await self._take_orders()
        self._enter("running")
        # With its folder deleted, no command could reach the pool or stop it.
        while self._home.status.exists() and not self._is_replaced:
            self._touch_status()
            for path in (self._logs / "master.log", *(s.log for s in self._supervisor.services)):
                self._rotate(path)
            await asyncio.sleep(_POLL_SECONDS)
        log.warning("stopping", reason=f"{self._home.status} is gone, or is another host's")

    def _touch_status(self) -> None:
        """Touch the status file. This tells hosts that share the folder that the pool runs."""
        if not self._is_published:
            self._publish()
        elif self._owns_status():
            with contextlib.suppress(OSError):
                os.utime(self._home.status)

    def _owns_status(self) -> bool:
        """False once another host has taken the pool over, as it does after a long silence."""
        with contextlib.suppress(KunturError):
            if (status := read_status(self._home)) and status.master != self._process:
                self._is_replaced = True
        return not self._is_replaced

    async def _stop(self, final: bool) -> None:
        self._enter("stopping")
        if self._is_replaced:  # an orderly end would write to files that are now the other's
            await self._supervisor.kill_descendants()
            return
        try:
            await self._supervisor.stop(final)
            if final:
                await asyncio.to_thread(stop_all, self._run_folder)
        except (KunturError, OSError) as error:
            log.warning("agents_not_stopped", error=str(error))
        finally:
            if final:
                await self._supervisor.kill_descendants()
        log.info("stopped")

    def _reconfig(self) -> None:
        try:
            self._supervisor.reload(SupervisionPolicy.from_config(self._home.load_config()))
        except KunturError as error:
            log.error("reconfig_refused", error=str(error))
        self._reconfigs += 1
        self._publish()

    def _rotate(self, path: Path) -> None:
        try:
            logfiles.rotate(path, self._supervisor.policy.log_bytes)
        except OSError as error:
            log.warning("log_not_rotated", path=str(path), error=error.strerror)

    def _enter(self, phase: Phase) -> None:
        self._phase = phase
        self._publish()

    def _publish(self) -> None:
        try:
            if self._home.status.exists() and self._owns_status():
                self._status().write(self._home)
            self._is_published = True
        except OSError as error:  # a full disk is no reason to stop supervising
            if self._is_published:
                log.warning("status_not_written", error=error.strerror)
            self._is_published = False

    def _status(self) -> MasterStatus:
        entries = []
        for service in self._supervisor.services:
            run = self._supervisor.runs.get(service.label)
            process, ready = (run.process, run.ready_at is not None) if run else (None, False)
            kind, label, is_off = service.kind, service.label, service.label in self._supervisor.off
            entries.append(ServiceStatus(kind, label, process, ready, service.stop_order, is_off))
        return MasterStatus(
            self._process,
            self._phase,
            entries,
            self._reconfigs,
            self._failure,
            str(self._run_folder),
            socket.gethostname(),
            list(self._supervisor.repairs.values()),
        )


class SystemdMaster(Master):
    """The master of a shared pool's host. It reports to systemd, and relays logs to its stderr."""

    async def run(self) -> int:
        services = self._supervisor.services
        self._relays = {each.log: logfiles.LogRelay(each.log, each.label) for each in services}
        reporting = asyncio.create_task(self._report_to_systemd())
        try:
            return await super().run()
        finally:
            reporting.cancel()
            self._relay_logs()

    def _ends_jobs(self, cause: signal.Signals | None) -> bool:
        return cause in (signal.SIGQUIT, signal.SIGINT)

    async def _start(self) -> None:
        await self._supervisor.start(_SYSTEMD_START_SECONDS, must_be_ready=False)
        notify("READY=1")

    async def _stop(self, final: bool) -> None:
        if not self.starts_again:  # systemd would wait for this process to end
            notify("STOPPING=1")
        await super()._stop(final)

    def _publish(self) -> None:
        super()._publish()
        late = ", ".join(entry.label for entry in self._status().late)
        notify(f"STATUS=Not ready: {late}" if late else "STATUS=Ready")

    def _rotate(self, path: Path) -> None:
        if relay := self._relays.get(path):
            relay.copy_to(sys.stderr)
        super()._rotate(path)

    async def _report_to_systemd(self) -> None:
        while True:
            notify("WATCHDOG=1")
            self._relay_logs()
            await asyncio.sleep(_RELAY_SECONDS)

    def _relay_logs(self) -> None:
        for relay in self._relays.values():
            relay.copy_to(sys.stderr)


def run_master(home: Home, set_up: Callable[[], Master], on_locked: Callable[[], None]) -> int:
    """Be the master process, and return its exit status.

    `set_up` is called under the master's lock. `on_locked` is called if another process holds it.
    """

    async def serve() -> int | None:
        master = set_up()
        status = await master.run()
        return None if master.starts_again else status

    set_process_title("master", home.path)
    try:
        with file_errors_explained():
            home.master_lock.touch(0o600)
            with locked(home.master_lock, on_locked):
                status = asyncio.run(serve())
    except KunturError as error:
        log.error("failed", error=str(error))
        return 1
    if status is None:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the new master handles it
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ)
    return status
