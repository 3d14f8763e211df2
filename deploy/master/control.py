"""The master's status file, master.json, and how commands control a master."""

import json
import os
import signal
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from ...shared.agent.lifecycle import stop_all
from ...shared.config.settings import pool as settings
from ...shared.daemon import processes
from ...shared.daemon.hosts import other_host, other_host_message
from ...shared.daemon.processes import Process
from ...shared.ipc import sockets
from ...shared.protocol.client.pool import ShutdownSpeed
from ..home import Home, PoolError, file_errors_explained, write_private

Phase = Literal["starting", "running", "stopping"]
SOCKET_NAME = "master.sock"  # in RUN
DaemonAction = Literal["off", "on", "restart"]


class DaemonOrder(msgspec.Struct, frozen=True):
    """What a command asks of its host's master. The reply lists what is still under way."""

    action: DaemonAction
    speed: ShutdownSpeed = "graceful"
    kind: str = ""  # of daemon, or "master". If empty, all but the master.
    machines: Sequence[str] = ()  # if given, only the startds of these are meant


class ServiceStatus(msgspec.Struct, frozen=True):
    """One broker or daemon in the status file. The field names are stored."""

    kind: str
    label: str
    process: Process | None  # None while it waits to be started or restarted
    ready: bool
    stop_order: int
    is_off: bool = False  # by condor_off

    @property
    def is_alive(self) -> bool:
        return bool(self.process and self.process.is_alive)


class MasterStatus(msgspec.Struct, frozen=True):
    """The content of the status file. The field names are stored."""

    master: Process
    phase: Phase
    entries: list[ServiceStatus]
    reconfigs: int  # how many it has passed on
    failure: str  # why the pool did not start
    run_folder: str  # where its agents are, whatever the configuration says by now
    host: str = ""
    repairs: Sequence[str] = ()  # what it has repaired, in words

    @property
    def is_ready(self) -> bool:
        return self.phase == "running" and not self.late

    @property
    def late(self) -> list[ServiceStatus]:
        """The services that should be ready, and are not."""
        return [e for e in self.entries if not (e.is_off or (e.ready and e.is_alive))]

    @property
    def has_processes(self) -> bool:
        """Whether the master, or anything that it started, is alive."""
        return self.master.is_alive or any(entry.is_alive for entry in self.entries)

    def write(self, home: Home) -> None:
        text = json.dumps(msgspec.to_builtins(self))  # msgspec's encoder takes only valid UTF-8
        try:
            write_private(home.status, text)
        except OSError:
            if not home.status.exists():
                raise
            # A full disk takes no new file, but this one has room in the blocks that it holds.
            with home.status.open("r+b") as file:
                file.write(text.encode().ljust(os.fstat(file.fileno()).st_size))


def read_status(home: Home) -> MasterStatus | None:
    """What the latest master wrote last. That master may be gone."""
    with file_errors_explained():
        try:
            return msgspec.convert(json.loads(home.status.read_bytes()), MasterStatus)
        except (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError):
            return None
        except msgspec.ValidationError as error:
            raise PoolError(f"{home.status} is damaged: {error}") from None


def live_status(home: Home) -> MasterStatus | None:
    """The status, if its master is alive."""
    status = read_status(home)
    return status if status and status.master.is_alive else None


def running_status(home: Home) -> MasterStatus:
    """The status of a master that is alive. Raises PoolError if there is none."""
    if status := live_status(home):
        return status
    raise no_pool(home)


def no_pool(home: Home) -> PoolError:
    if host := other_host(home.path):
        return PoolError(other_host_message(home.path, host))
    return PoolError(f"No pool is running in {home.path}. Start one with: {home.start_command}")


POLL_SECONDS = 0.05
STOP_SECONDS = 180  # for the master, which stops its services one after another
_SERVICE_STOP_SECONDS = 30
_BROKER_STOP_SECONDS = 60
_RECONFIG_SECONDS = 30
_RECOVER_SECONDS = 120
_ORDER_SECONDS = 60
_DAEMONS = ("schedd", "shadow", "negotiator", "startd", "sources")


def stop_everything(home: Home, status: MasterStatus) -> None:
    """End the master, its services and their jobs, whether or not the master is still there."""
    processes.end_processes([status.master], signal.SIGQUIT, STOP_SECONDS)
    end_services(read_status(home) or status, keep_jobs=False)
    stop_all(Path(status.run_folder))


def restart_brokers(home: Home, kinds: Collection[str]) -> None:
    """End the brokers of these kinds, and return once the master has started them again."""
    entries = running_status(home).entries
    running = [entry.process for entry in entries if entry.kind in kinds and entry.process]
    processes.end_processes(running, signal.SIGTERM, _BROKER_STOP_SECONDS)
    await_ready(home)


def end_services(status: MasterStatus, keep_jobs: bool) -> None:
    """End what a dead master left running. With `keep_jobs`, agents and jobs stay to be adopted."""
    for order in sorted({entry.stop_order for entry in status.entries}):
        entries = [entry for entry in status.entries if entry.stop_order == order]
        final = not keep_jobs and all(entry.kind in _DAEMONS for entry in entries)
        processes.end_processes(
            [entry.process for entry in entries if entry.process],
            signal.SIGQUIT if final else signal.SIGTERM,
            _SERVICE_STOP_SECONDS,
        )


def reconfig(home: Home, status: MasterStatus) -> None:
    """Return once the master has told every daemon to read the configuration again."""
    status.master.send(signal.SIGHUP)
    deadline = time.monotonic() + _RECONFIG_SECONDS
    while running_status(home).reconfigs == status.reconfigs:
        if time.monotonic() > deadline:
            raise PoolError(f"The master, process {status.master.pid}, does not answer.")
        time.sleep(POLL_SECONDS)


def send_order(home: Home, order: DaemonOrder) -> list[str]:
    """Give the master an order. Returns what is still under way, in words."""
    deadline = time.monotonic() + _RECOVER_SECONDS
    while (status := running_status(home)).phase != "running":
        if time.monotonic() > deadline:
            raise PoolError(f"The master is still {status.phase}. Try again later.")
        time.sleep(POLL_SECONDS)
    try:
        with sockets.connect(Path(status.run_folder, SOCKET_NAME)) as connection:
            connection.settimeout(_ORDER_SECONDS)
            connection.sendall(msgspec.json.encode(order) + b"\n")
            with connection.makefile("rb") as reply:
                return msgspec.json.decode(reply.read(), type=list[str])
    except (OSError, msgspec.DecodeError):
        raise PoolError(f"The master, process {status.master.pid}, does not answer.") from None


def await_ready(home: Home) -> None:
    """Return once every service is ready."""
    deadline = time.monotonic() + _RECOVER_SECONDS
    while not (status := running_status(home)).is_ready:
        if time.monotonic() > deadline:
            late = ", ".join(entry.label for entry in status.late)
            logs = home.load_config()[settings.LOG]
            raise PoolError(f"The pool is running, but not ready: {late}. The logs are in {logs}")
        time.sleep(POLL_SECONDS)
