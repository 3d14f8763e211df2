"""The loopback port on which a startd serves Chirp to one job, for as long as the job runs."""

import asyncio
import os
import secrets
import socket
import struct
from contextlib import suppress

from ...shared.agent.types import Launch
from ...shared.chirp.wire import CONFIG_VARIABLE
from ...shared.job.job_files import CHIRP_CONFIG_FILE
from ...shared.job.launch import commands_folder
from ...shared.system.accounts import fetch_account, own_account
from ...shared.transfer.user_files import FileOperation, UserFiles
from ..staging.shadow_link import ShadowClient
from .commands import ChirpConversation
from .peers import peer_uid
from .relay import ChirpRelay

MAX_CONNECTIONS = 32  # more wait in the kernel for their turn
_HOST = "127.0.0.1"
_BACKLOG = 1024
_RETRY_SECONDS = 0.25
# After an orderly close, htchirp would read for ever. A reset makes it raise an error.
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class ChirpProxy:
    """Listens for one job. Only the job's own account gets as far as giving the cookie."""

    def __init__(
        self, shadow: ShadowClient, files: UserFiles, scratch: str, address: tuple[int, str] | None
    ) -> None:
        """`address` has the port and the cookie that an earlier startd gave the job."""
        self.relay = ChirpRelay(shadow, files, scratch)
        self._files = files
        self._config = f"{scratch}/{CHIRP_CONFIG_FILE}"
        self._port, self._cookie = address or (0, secrets.token_hex(16))
        self._listener: socket.socket | None = None

    def open(self) -> tuple[int, str]:
        """Listen, on the same port as before if that is free. Returns the port and the cookie."""
        self.close()
        try:
            self._listener = socket.create_server((_HOST, self._port), backlog=_BACKLOG)
        except OSError:
            self._listener = socket.create_server((_HOST, 0), backlog=_BACKLOG)
        self._listener.setblocking(False)
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._port = self._listener.getsockname()[1]
        return self._port, self._cookie

    def offer(self, launch: Launch) -> Launch:
        """Tell the job where to connect, and where `condor_chirp` is."""
        path = dict.fromkeys([*launch.env["PATH"].split(":"), commands_folder()])
        env = launch.env | {CONFIG_VARIABLE: self._config, "PATH": ":".join(path)}
        return launch._replace(env=env, files=[*launch.files, (self._config, self._config_text())])

    async def serve(self) -> None:
        """Serve the job until cancelled."""
        try:
            if self._listener is None:
                self.open()
                with suppress(OSError):  # the job goes on, whatever it has done to the file
                    await self._files.use(FileOperation(self._config, self._rewrite, os.O_WRONLY))
            user = self._files.agent.user
            account = None if user == own_account() else await fetch_account(user)
            await self._accept({None, os.getuid(), account.pw_uid if account else None})
        finally:
            self.close()

    def close(self) -> None:
        if self._listener:
            self._listener.close()
            self._listener = None

    def _config_text(self) -> bytes:
        return f"{_HOST} {self._port:<5} {self._cookie}\n".encode()

    def _rewrite(self, config: int) -> None:
        """The text always has one length, so the job never finds the file empty or cut short."""
        os.pwrite(config, self._config_text(), 0)

    async def _accept(self, allowed: set[int | None]) -> None:
        assert self._listener is not None
        loop, room = asyncio.get_running_loop(), asyncio.Semaphore(MAX_CONNECTIONS)
        async with asyncio.TaskGroup() as conversations:
            while await room.acquire():
                try:
                    connection, _ = await loop.sock_accept(self._listener)
                except OSError:  # such as a shortage of descriptors
                    room.release()
                    await asyncio.sleep(_RETRY_SECONDS)
                    continue
                if peer_uid(connection) in allowed:
                    talk = conversations.create_task(self._converse(connection))
                    talk.add_done_callback(lambda _: room.release())
                else:
                    connection.close()
                    room.release()
                await asyncio.sleep(0)  # a flood of connections must not keep the event loop

    async def _converse(self, connection: socket.socket) -> None:
        try:
            reader, writer = await asyncio.open_connection(sock=connection)
        except OSError:
            connection.close()
            return
        writer.transport.set_write_buffer_limits(0)  # a reply has left before the close
        try:
            await ChirpConversation(reader, writer, self.relay).run(self._cookie)
        finally:
            writer.transport.abort()
