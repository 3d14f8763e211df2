"""An ssh server for one connection, which is its standard input. It runs inside a job.

It has the job's account, cgroup and mounts, so it can do nothing that the job could not.
"""

import asyncio
import contextlib
import os
import socket
import sys
from typing import Any

import asyncssh

from ..agent.process import processes
from ..agent.process.job import ActivityMeter
from ..ipc.packing import unpacker
from .commands import CommandRunner
from .login import READY, JobContext, Login

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_CIPHERS = ("aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes128-ctr")  # the fastest here
_IDLE_CHECKS = 10  # in the time of the limit


class PortForwarding(asyncssh.SSHServer):
    """Allows ssh's -L and -D, and its -R on the machine's loopback address."""

    def connection_requested(self, *_: object) -> bool:
        return True

    def unix_connection_requested(self, dest_path: str) -> bool:
        return True

    def server_requested(self, listen_host: str, listen_port: int) -> bool:
        return listen_host in _LOOPBACK


class FileServer(asyncssh.SFTPServer):
    """Serves sftp and scp. It ends with an exit status, without which scp reports a failure."""

    def exit(self) -> None:
        self.channel.exit(0)


def main() -> None:
    connection = socket.socket(fileno=os.dup(0))
    context = JobContext(*_read_value(connection))
    if context.fifo:
        with contextlib.suppress(FileExistsError):
            os.mkfifo(context.fifo, 0o600)
        os.open(context.fifo, os.O_WRONLY)
    null = os.open(os.devnull, os.O_RDWR)
    for standard in range(3):
        os.dup2(null, standard)
    connection.sendall(READY)
    asyncio.run(_serve(connection, context, Login(*_read_value(connection))))


def _read_value(connection: socket.socket) -> Any:
    """Read one packed value, and none of what follows it."""
    values, taken = unpacker(), 0
    while data := connection.recv(2**16, socket.MSG_PEEK):
        values.feed(data)
        for value in values:
            connection.recv(values.tell() - taken, socket.MSG_WAITALL)
            return value
        taken += len(connection.recv(len(data), socket.MSG_WAITALL))
    sys.exit()


async def _serve(connection: socket.socket, context: JobContext, login: Login) -> None:
    commands = CommandRunner(context, login.shells)
    server = await asyncssh.run_server(
        connection,
        server_factory=PortForwarding,
        server_host_keys=[asyncssh.import_private_key(login.private_host_key)],
        authorized_client_keys=asyncssh.import_authorized_keys(login.public_user_key),
        session_factory=commands.run,
        sftp_factory=FileServer,
        encoding=None,
        line_editor=False,
        encryption_algs=_CIPHERS,
        agent_forwarding=False,
        gss_host=None,
    )
    limit = context.idle_seconds
    watching = asyncio.create_task(_close_when_idle(server, limit) if limit else asyncio.sleep(0))
    await server.wait_closed()
    watching.cancel()
    commands.hang_up()


async def _close_when_idle(server: asyncssh.SSHServerConnection, limit: int) -> None:
    """Idle means that nothing in the session writes or computes. Each key pressed is a write."""
    meter, step, age = ActivityMeter(), limit / _IDLE_CHECKS, 0.0
    while True:
        pids = processes.with_descendants([os.getpid()])
        found = filter(None, map(processes.status_of, pids))
        cpu = sum(each.user_cpu + each.system_cpu for each in found)
        if meter.quiet_seconds(age, cpu, pids, suspended=False) >= limit:
            reason = f"The session was idle for {limit} seconds (INTERACTIVE_IDLE_LIMIT)."
            server.disconnect(asyncssh.DISC_CONNECTION_LOST, reason)
            return
        await asyncio.sleep(step)
        age += step  # not by the clock, which runs on while the job is suspended


if __name__ == "__main__":
    main()
