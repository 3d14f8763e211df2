"""Answers the commands on the startd's own host, which may have no schedd for them to ask."""

import asyncio
import os
import secrets
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgpack
import structlog

from ...shared.agent.types import AgentError
from ...shared.classad import Attributes
from ...shared.daemon.faults import report_fault
from ...shared.daemon.folders import PASSABLE
from ...shared.errors import KunturError
from ...shared.ipc import sockets
from ...shared.ipc.packing import pack, unpacker
from ...shared.protocol import orders
from ...shared.protocol.client.pool import (
    CancelMachineDrain,
    DrainMachine,
    QueryAds,
    VacateMachine,
    WindDown,
)
from ...shared.protocol.client.startd import ListClaimedSlots, socket_path
from ...shared.system.accounts import DirectoryError, fetch_account, own_account
from .attempts import AttemptTable
from .dispatcher import MessageDispatcher
from .policy import PolicyEnforcer
from .resources.machine import ExecuteMachine
from .resources.machine_ad import literals

# Any user or job on the host can connect, so what each may cost is bounded.
_MAX_CONNECTIONS_PER_USER = 8
_MAX_REQUEST_BYTES = 2**16
_CONNECTION_SECONDS = 10
_REST_SECONDS = 0.1  # between two answers to users
_AGENT_SECONDS = 2
_UNREADABLE = (ValueError, TypeError, msgpack.UnpackException)

log = structlog.get_logger()


@dataclass(eq=False)
class LocalRequestServer:
    """Serves the startd's socket. A connection carries one request."""

    _machine: ExecuteMachine
    _attempts: AttemptTable
    _policy: PolicyEnforcer
    _dispatcher: MessageDispatcher

    def __post_init__(self) -> None:
        self._connections: Counter[int] = Counter()  # by user id
        self._users_turn = asyncio.Lock()

    async def serve(self, run_folder: Path, is_shared: bool) -> None:
        path = socket_path(run_folder, self._machine.name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.parent.chmod(PASSABLE)
            listener = sockets.listen(path, 0o666 if is_shared else 0o600)
        except OSError as error:  # a full disk must not keep the startd from its jobs
            log.warning("socket_not_made", path=str(path), error=error.strerror)
            return
        with closing(await asyncio.start_server(self._converse, sock=listener)):
            await asyncio.Event().wait()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        uid = sockets.peer_uid(writer.get_extra_info("socket"))
        is_admin = uid == os.geteuid()
        self._connections[uid] += 1
        try:
            with suppress(OSError, *_UNREADABLE):
                if not is_admin and self._connections[uid] > _MAX_CONNECTIONS_PER_USER:
                    writer.write(pack(["error", "You have too many connections to the startd."]))
                    return
                async with asyncio.timeout(_CONNECTION_SECONDS):
                    frame = await _read_frame(reader)
                    if not is_admin:
                        async with self._users_turn:
                            await asyncio.sleep(_REST_SECONDS)
                    writer.writelines(map(pack, await self._reply(frame, uid)))
                    await reader.read(1)  # it hangs up once it has read all
        finally:
            self._connections[uid] -= 1
            writer.transport.abort()

    async def _reply(self, frame: object, uid: int) -> list[object]:
        """The frames that answer a request. This is its fault boundary."""
        try:
            match frame:
                case [_, QueryAds.wire_name, _]:  # the caller applies its constraint itself
                    slots = self._machine.slots.ads()
                case [_, ListClaimedSlots.wire_name, _]:
                    slots = await self._claimed_slots(uid)
                case [_, str(name), dict(fields)] if uid == os.geteuid():
                    return [["done", self._obey(name, fields)]]
                case _:
                    raise KunturError("Only root may give orders to this machine. Use sudo.")
            return [["part", [(self._machine.ad.own(), slots)]], ["done", None]]
        except KunturError as error:
            return [["error", str(error)]]
        except Exception as error:
            return [["error", report_fault(error)]]

    def _obey(self, name: str, fields: dict[str, Any]) -> object:
        number = secrets.randbits(31)
        order: orders.AdminOrder
        match name:
            case WindDown.wire_name:
                self._policy.wind_down(fields["speed"])
                return bool(self._attempts.unconfirmed())
            case DrainMachine.wire_name:
                reason = fields["reason"] or f"by user {own_account()}"
                order = orders.Drain(number, "", fields["speed"], reason, fields["then"])
            case CancelMachineDrain.wire_name:
                order = orders.CancelDrain(number, "", fields["drain_id"])
            case VacateMachine.wire_name:
                order = orders.VacateSlots(number, "", fields["slots"], fields["at_once"])
            case _:
                raise KunturError("This host has no schedd. Use one of the pool's submit hosts.")
        error = self._dispatcher.carry_out(order)
        log.info("directed", kind=type(order).__name__, error=error or None)
        if error:
            raise KunturError(f"{self._machine.name} refuses: {error}.")
        return str(number) if isinstance(order, orders.Drain) else None

    async def _claimed_slots(self, uid: int) -> list[Attributes]:
        pids: dict[str, int] = {}
        caller = None
        with suppress(DirectoryError):
            caller = await fetch_account(uid)
        shown = [
            starter
            for starter in self._attempts
            if uid == os.geteuid() or (caller and caller.pw_name == starter.agent.user)
        ]
        for agent in {starter.agent for starter in shown}:
            with suppress(AgentError, OSError):
                async with asyncio.timeout(_AGENT_SECONDS):
                    pids |= {job.key: job.pid for job in await agent.jobs() if job.exit is None}
        slots, now = [], time.time()
        for starter in self._attempts:
            details: dict[str, object] = {"TotalJobRunTime": starter.run_seconds(now)}
            if starter in shown:
                details |= {"Cmd": starter.job.string("Cmd"), "JobPid": pids.get(starter.key, 0)}
            slot = self._machine.slots.claimed_ad(starter.assignment.claim.name)
            slots.append(slot | literals(details))
        return slots


async def _read_frame(reader: asyncio.StreamReader) -> object:
    frames, room = unpacker(), _MAX_REQUEST_BYTES
    while room and (data := await reader.read(room)):
        room -= len(data)
        frames.feed(data)
        for frame in frames:
            return frame
    raise ValueError("the request is cut short, or too long")
