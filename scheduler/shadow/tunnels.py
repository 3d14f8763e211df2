"""The shadow's end of the tunnels that carry `condor_ssh_to_job` sessions to machines.

The schedd makes a connection for each session, so that none delays the messages between the two.
It sends a line of JSON with the machine and the attempt. The answer is a line of JSON with the
reason for a refusal, or an empty string. The session's bytes follow.
"""

import asyncio
import contextlib
import json
import secrets
from functools import partial
from pathlib import Path

from ...shared.daemon.faults import report_fault
from ...shared.ipc import sockets
from ...shared.protocol.tunnel import CloseTunnel, OpenTunnel, TunnelMessage, TunnelSegment
from ...shared.shell.launch import START_SECONDS
from ...shared.shell.tunnel import TICK_SECONDS, Tunnel
from .links import BrokerLinks, Spawn

_MAX_REASON_CHARACTERS = 300
_SPARE_TICKS = 10


class ShadowTunnels:
    """The open tunnels, by machine and number. No machine can speak in another's."""

    def __init__(self, pools: BrokerLinks, spawn: Spawn) -> None:
        self._pools = pools
        self._spawn = spawn
        self._tunnels: dict[tuple[str, int], Tunnel] = {}

    async def listen(self, path: Path) -> asyncio.Server:
        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._spawn(self._serve(reader, writer))

        return await asyncio.start_server(accept, sock=sockets.listen(path))

    def receive(self, machine: str, message: TunnelMessage) -> None:
        if tunnel := self._tunnels.get((machine, message.tunnel)):
            tunnel.receive(message)
        elif isinstance(message, TunnelSegment):
            self._pools.send(machine, CloseTunnel(message.tunnel))

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """This is a session's fault boundary."""
        machine, number = "", secrets.randbits(62)
        try:
            machine, attempt = json.loads(await reader.readline())
            tunnel = Tunnel(number, partial(self._pools.send, machine))
            self._tunnels[machine, number] = tunnel
            refusal = await self._open(machine, OpenTunnel(number, attempt), tunnel)
            writer.write(f"{json.dumps(refusal[:_MAX_REASON_CHARACTERS])}\n".encode())
            if not refusal:
                await tunnel.carry((reader, writer))
        except Exception as error:
            report_fault(error, machine=machine)
        finally:
            self._tunnels.pop((machine, number), None)
            writer.close()

    async def _open(self, machine: str, order: OpenTunnel, tunnel: Tunnel) -> str:
        """Returns the reason if it stays closed."""
        for _ in range(int(START_SECONDS / TICK_SECONDS) + _SPARE_TICKS):
            self._pools.send_control(machine, order)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(tunnel.is_answered.wait(), TICK_SECONDS)
                closed = tunnel.closed_by_peer
                return (closed.reason or "the job has ended") if closed else ""
        return f"{machine} does not answer, or has an older release of Kuntur"
