"""How a master obeys condor_off, condor_on and condor_restart."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import structlog

from ...shared.ipc import sockets
from ...shared.ipc.packing import pack, unpacker
from ...shared.protocol.client.pool import ShutdownSpeed, WindDown
from .control import DaemonOrder
from .supervisor import ServiceSupervisor

_REPLY_SECONDS = 20  # for which the reply waits for the order's effect
_PEACEFUL_REPLY_SECONDS = 2
_FAST_SECONDS = 5  # to kill jobs and report that
_SILENT_SECONDS = 20  # after which a daemon that cannot be asked is taken to have no jobs
_ASK_SECONDS = 10
_POLL_SECONDS = 0.25
_READ_BYTES = 2**16

log = structlog.get_logger()


class ControlledDaemon(NamedTuple):
    """A daemon as orders see it. A schedd and its shadow count as one."""

    kind: str
    labels: tuple[str, ...]  # of its services, in the order in which they stop
    machine: str = ""
    socket: Path | None = None  # where it takes `WindDown`

    def is_meant(self, order: DaemonOrder) -> bool:
        is_of_kind = order.kind in ("", "master", self.kind)
        return is_of_kind and (not order.machines or self.machine in order.machines)


@dataclass(eq=False)
class DaemonControl:
    """Stops and starts daemons on request. A later order for a daemon replaces an earlier one."""

    _supervisor: ServiceSupervisor
    _daemons: Sequence[ControlledDaemon]
    _end_master: Callable[[bool], None]  # given whether it is to start again

    def __post_init__(self) -> None:
        self._wanted_off: set[ControlledDaemon] = set()
        self._tasks: dict[ControlledDaemon | None, asyncio.Task[None]] = {}  # None: the master

    async def converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, msgspec.DecodeError):
            order = msgspec.json.decode(await reader.readline(), type=DaemonOrder)
            writer.write(msgspec.json.encode(await self.obey(order)))
            await writer.drain()

    def cancel(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    async def obey(self, order: DaemonOrder) -> list[str]:
        log.info("ordered", **msgspec.structs.asdict(order))
        daemons = [each for each in self._daemons if each.is_meant(order)]
        if order.action == "on" and None in self._tasks:
            self._tasks.pop(None).cancel()
        if order.action == "restart" and order.kind != "master":
            daemons = [each for each in daemons if each not in self._wanted_off]
        if order.action == "off":
            self._wanted_off.update(daemons)
        elif order.action == "on":
            self._wanted_off.difference_update(daemons)
        for daemon in daemons:
            self._replace(daemon, self._carry_out(daemon, order))
        is_last = order.kind == "master" and order.action != "on"
        if is_last:
            self._replace(None, self._end(order.action == "restart"))
        seconds = _PEACEFUL_REPLY_SECONDS if order.speed == "peaceful" else _REPLY_SECONDS
        deadline = time.monotonic() + seconds
        while True:
            pending = [text for each in daemons if (text := self._pending(each, is_last))]
            if not pending or time.monotonic() > deadline:
                return pending
            await asyncio.sleep(_POLL_SECONDS)

    def _pending(self, daemon: ControlledDaemon, is_last: bool) -> str:
        name = daemon.labels[-1]
        if not self._tasks[daemon].done():
            verb = "stops" if daemon in self._wanted_off else "restarts"
            return f"The {name} {verb} once its jobs have left."
        runs = map(self._supervisor.runs.get, daemon.labels)
        if is_last or daemon in self._wanted_off or all(run and run.ready_at for run in runs):
            return ""
        return f"The {name} is not ready yet. `kuntur doctor` may say why."

    def _replace(self, daemon: ControlledDaemon | None, work: Coroutine[Any, Any, None]) -> None:
        if earlier := self._tasks.get(daemon):
            earlier.cancel()
        self._tasks[daemon] = asyncio.create_task(work)

    async def _carry_out(self, daemon: ControlledDaemon, order: DaemonOrder) -> None:
        if order.action == "on":
            await _ask_to_wind_down(daemon, None)
        else:
            await self._stop(daemon, order)
        if order.action == "on" or (order.action == "restart" and order.kind != "master"):
            for label in daemon.labels:
                self._supervisor.turn_on(label)

    async def _stop(self, daemon: ControlledDaemon, order: DaemonOrder) -> None:
        # Jobs outlive a restart, so it disturbs them only if it is asked to.
        evicts = daemon.kind == "startd" and (order.action == "off" or order.speed == "fast")
        if evicts or (order.speed == "peaceful" and daemon.socket):
            limits = {"fast": _FAST_SECONDS, "graceful": self._supervisor.policy.graceful_seconds}
            with suppress(TimeoutError):
                async with asyncio.timeout(limits.get(order.speed)):
                    await self._wind_down(daemon, order.speed)
        if daemon.kind == "schedd":  # it hears what became of the startds' jobs
            await self._await_tasks(("startd",))
        for label in daemon.labels:
            await self._supervisor.turn_off(label, final=evicts or order.action == "off")

    async def _wind_down(self, daemon: ControlledDaemon, speed: ShutdownSpeed) -> None:
        """Return once it has no jobs. Asking again also reaches one that restarted meanwhile."""
        heard = time.monotonic()
        while daemon.labels[-1] not in self._supervisor.off:
            has_jobs = await _ask_to_wind_down(daemon, speed)
            if has_jobs or speed == "peaceful":
                heard = time.monotonic()
            if has_jobs is False or time.monotonic() > heard + _SILENT_SECONDS:
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def _end(self, starts_again: bool) -> None:
        await self._await_tasks([each.kind for each in self._daemons])
        self._end_master(starts_again)

    async def _await_tasks(self, kinds: Sequence[str]) -> None:
        """Wait for those daemons' tasks, and for any that replace them meanwhile."""
        while tasks := [
            task
            for daemon, task in self._tasks.items()
            if daemon and daemon.kind in kinds and not task.done()
        ]:
            await asyncio.wait(tasks)


async def _ask_to_wind_down(daemon: ControlledDaemon, speed: ShutdownSpeed | None) -> bool | None:
    """Whether the daemon has jobs. None if it does not say."""
    if daemon.socket is None:
        return None
    with suppress(OSError):
        async with asyncio.timeout(_ASK_SECONDS):
            connection = await asyncio.to_thread(sockets.connect, daemon.socket)
            reader, writer = await asyncio.open_connection(sock=connection)
            with closing(writer):
                writer.write(pack(WindDown(speed).to_frame()))
                frames = unpacker()
                while data := await reader.read(_READ_BYTES):
                    frames.feed(data)
                    for kind, value in frames:
                        return bool(value) if kind == "done" else None
    return None
