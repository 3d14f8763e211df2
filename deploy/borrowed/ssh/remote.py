"""The worker on a host that is borrowed over ssh: `python -m ...remote LISTENER`, in its folder.

Each login reaches it through the Unix socket whose descriptor is LISTENER, and becomes its tunnel.
"""

import asyncio
import contextlib
import os
import socket
import sys
from asyncio import StreamReader, StreamWriter
from functools import partial
from pathlib import Path

import psutil
from msgspec.structs import replace

from ....shared.brokers.credentials import BrokerUrl, HostPort
from ....shared.daemon.logs import configure_logging
from ....shared.errors import KunturError
from ...brokers.programs import LOOPBACK
from ..records import WorkerGrant
from ..worker import BorrowedWorker
from .tunnel import BrokerTunnel, JoinPool, LeavePool, Note, TunnelError, WorkerEnded, WorkerReady

_LAST_WORD_SECONDS = 5


class RemoteWorker:
    """A borrowed worker whose brokers are behind whichever tunnel came last."""

    def __init__(self) -> None:
        self._worker = BorrowedWorker(Path.cwd(), self._tell_if_ready)
        self._tunnel: BrokerTunnel | None = None
        self._has_no_tunnel = asyncio.Event()
        self._ports: list[int] = []  # that stand for Redis and RabbitMQ
        self._has_grant = False

    async def run(self, listener: socket.socket) -> None:
        for target in range(2):
            server = await asyncio.start_server(partial(self._carry, target), LOOPBACK, 0)
            self._ports.append(server.sockets[0].getsockname()[1])
        await asyncio.start_unix_server(self._serve_login, sock=listener)
        failure = ""
        try:
            await self._worker.run()
        except (KunturError, OSError) as error:
            failure = str(error)
        if self._tunnel:
            self._tunnel.tell(WorkerEnded(failure))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_no_tunnel.wait(), _LAST_WORD_SECONDS)

    async def _serve_login(self, reader: StreamReader, writer: StreamWriter) -> None:
        if self._tunnel:
            self._tunnel.close()
        tunnel = self._tunnel = BrokerTunnel(reader, writer, self._obey)
        self._has_no_tunnel.clear()
        with contextlib.suppress(TunnelError):
            await tunnel.run()
        if self._tunnel is tunnel:
            self._tunnel = None
            self._has_no_tunnel.set()
            if not self._has_grant:  # so no startd will ever decide to leave
                self._worker.stop()

    def _obey(self, note: Note) -> None:
        if isinstance(note, JoinPool):
            self._has_grant = True
            self._worker.use(self._through_tunnel(note.grant))
            self._tell_if_ready()
        elif isinstance(note, LeavePool):
            self._worker.stop()

    def _through_tunnel(self, grant: WorkerGrant) -> WorkerGrant:
        redis, amqp = (
            str(BrokerUrl.parse(url)._replace(servers=(HostPort(LOOPBACK, port),)))
            for url, port in zip(
                (grant.credentials.collector, grant.credentials.amqp), self._ports, strict=True
            )
        )
        return replace(grant, credentials=replace(grant.credentials, collector=redis, amqp=amqp))

    def _tell_if_ready(self) -> None:
        if self._tunnel and self._worker.is_ready:
            self._tunnel.tell(WorkerReady())

    def _carry(self, target: int, reader: StreamReader, writer: StreamWriter) -> None:
        if self._tunnel and comes_from(self._worker.startd_pid, writer):
            self._tunnel.carry(target, reader, writer)
        else:
            writer.close()


def comes_from(pid: int | None, connection: StreamWriter) -> bool:
    """Whether that process made it. A port is open to all users, and pika takes no Unix socket."""
    ends = connection.get_extra_info("peername"), connection.get_extra_info("sockname")
    try:
        its_own = psutil.Process(pid).net_connections("tcp4") if pid else []
    except psutil.Error:
        return False
    return any((each.laddr, each.raddr) == ends for each in its_own)


async def main() -> None:
    await RemoteWorker().run(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)  # its files are gone, and its locks must go at once


if __name__ == "__main__":
    configure_logging("master")
    asyncio.run(main())
