"""The source that keeps one worker on a host, over ssh."""

import asyncio
import contextlib
import inspect
import os
import socket
from asyncio import StreamReader, StreamWriter
from collections.abc import AsyncIterator
from typing import TypeVar

import msgspec

from ....shared.config.settings.pool import FILESYSTEM_DOMAIN
from ....shared.daemon.runtime import end_tasks
from ....shared.system.blocking import in_own_thread
from ...home import PoolError
from ..source import SourceContext
from . import bootstrap
from .bundle import Bundle, HostPlatform, bundle_for
from .options import SshOptions
from .tunnel import BrokerTunnel, JoinPool, LeavePool, Note, WorkerEnded, WorkerReady

Answer = TypeVar("Answer")

_ANSWER_SECONDS = 120
_EXIT_SECONDS = 2
_LEAVE_SECONDS = 10
_PIECE_BYTES = 2**16
_MAX_NOISE_LINES = 10_000
_LAST_LINES = 8


class _BootstrapStep(msgspec.Struct):
    """A line from the bootstrap."""

    step: str


class _LastWords(asyncio.Protocol):
    """Keeps the end of ssh's error output, to which its host can write without limit."""

    _end = b""

    def data_received(self, data: bytes) -> None:
        self._end = (self._end + data)[-_PIECE_BYTES:]

    def text(self) -> str:
        return "\n".join(self._end.decode(errors="replace").strip().splitlines()[-_LAST_LINES:])


class SshSource:
    """Logs in to its host, and again after each break. The worker there outlives a login."""

    def __init__(self, context: SourceContext) -> None:
        self._context = context
        self._session: asyncio.Task[None] | None = None
        self._tunnel: BrokerTunnel | None = None
        self._ended: WorkerEnded | None = None
        self._is_stopping = False

    @property
    def _options(self) -> SshOptions:
        return msgspec.convert(self._context.options, SshOptions)

    async def run(self) -> None:
        # Shielded, since a worker that is told to leave reports its evictions through the tunnel.
        self._session = asyncio.create_task(self._serve())
        await asyncio.shield(self._session)
        raise PoolError((self._ended and self._ended.failure) or "its worker was stopped there")

    async def stop(self) -> None:
        self._is_stopping = True
        try:
            if self._session and self._tunnel:
                self._tunnel.tell(LeavePool())
                await asyncio.wait([self._session], timeout=_LEAVE_SECONDS)
            await end_tasks(filter(None, [self._session]))
            if self._context.workers():  # there was no login, or it has broken unnoticed
                await self._serve()
        finally:
            # A job on copies of its files can deliver nothing once its machine has no account.
            if FILESYSTEM_DOMAIN.name not in self._options.settings.upper():
                await self._dismiss()

    async def _dismiss(self) -> None:
        for machine in self._context.workers():
            await self._context.dismiss(machine)

    async def _serve(self) -> None:
        """Be the worker's tunnel for one login. Returns only if the worker has ended."""
        self._ended = None
        async with self._logged_in() as (reader, writer):
            if not await self._bootstrap(reader, writer):
                return
            tunnel = BrokerTunnel(reader, writer, self._hear, self._context.brokers())
            if self._is_stopping:
                tunnel.tell(LeavePool())
            else:
                self._progress("starting its worker")
                options = self._options
                tunnel.tell(
                    JoinPool(await self._context.admit(self._context.name, options.settings))
                )
            self._tunnel = tunnel
            try:
                await tunnel.run()
            finally:
                self._tunnel = None
            if self._ended is None:
                raise EOFError
        await self._dismiss()

    def _hear(self, note: Note) -> None:
        if isinstance(note, WorkerReady):
            self._context.report("ready", f"connected to {self._options.host}")
        elif isinstance(note, WorkerEnded) and self._tunnel:
            self._ended = note
            self._tunnel.close()

    def _progress(self, text: str) -> None:
        self._context.report("starting", text)

    @contextlib.asynccontextmanager
    async def _logged_in(self) -> AsyncIterator[tuple[StreamReader, StreamWriter]]:
        """ssh's output and input. If they end too soon, the error has ssh's own message."""
        login, environment = self._options.login, dict(os.environ)
        if os.access(login.agent, os.F_OK):
            environment["SSH_AUTH_SOCK"] = login.agent
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        our_errors, their_errors = socket.socketpair()
        errors, said = await asyncio.get_running_loop().create_connection(
            _LastWords, sock=our_errors
        )
        with theirs, their_errors:
            ssh = await asyncio.create_subprocess_exec(
                *self._options.command(),
                cwd=login.folder if os.access(login.folder, os.X_OK) else None,
                env=environment,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=their_errors.fileno(),
            )
        try:
            with contextlib.closing(errors):
                try:
                    yield reader, writer
                finally:
                    writer.transport.abort()
                    await _end(ssh)
        except (EOFError, ConnectionError, TimeoutError) as error:
            how = "no answer" if isinstance(error, TimeoutError) else "the connection has ended"
            raise PoolError(said.text() or how) from None

    async def _bootstrap(self, reader: StreamReader, writer: StreamWriter) -> bool:
        """Send the bootstrap, and answer it. Returns whether there is a worker."""
        arguments = self._options.worker_id, self._options.scratch, not self._is_stopping
        program = f"{inspect.getsource(bootstrap)}\nmain{arguments!r}\n".encode()
        writer.write(b"%d\n%b" % (len(program), program))
        line, step = await _next_step(reader)
        if step == "host":
            host = _decode(line, HostPlatform)
            self._progress(f"gathering packages for {host}")
            bundle = bundle_for(host)
            writer.write(f"{await in_own_thread(bundle.digest)}\n".encode())
            _, step = await _next_step(reader)
            if step == "send":
                await self._send(bundle, writer)
                _, step = await _next_step(reader)
        return step == "joined"

    async def _send(self, bundle: Bundle, writer: StreamWriter) -> None:
        packed = await in_own_thread(bundle.packed)
        self._progress(f"copying Kuntur there ({len(packed) / 1e6:.0f} MB)")
        writer.write(b"%d\n" % len(packed))
        for start in range(0, len(packed), _PIECE_BYTES):
            writer.write(packed[start : start + _PIECE_BYTES])
            await asyncio.wait_for(writer.drain(), _ANSWER_SECONDS)


async def _next_step(reader: StreamReader) -> tuple[bytes, str]:
    mark = bootstrap.MARK.encode()
    async with asyncio.timeout(_ANSWER_SECONDS):
        for _ in range(_MAX_NOISE_LINES):
            with contextlib.suppress(ValueError):  # a line that is too long
                if not (line := await reader.readline()):
                    raise EOFError
                if line.startswith(mark):
                    line = line.removeprefix(mark)
                    return line, _decode(line, _BootstrapStep).step
    raise PoolError("its login prints without end")


def _decode(line: bytes, kind: type[Answer]) -> Answer:
    try:
        return msgspec.json.decode(line, type=kind)
    except msgspec.DecodeError as error:
        raise PoolError(f"its answer makes no sense: {error}") from None


async def _end(ssh: asyncio.subprocess.Process) -> None:
    """Give ssh a moment to say why it ends."""
    try:
        await asyncio.wait_for(ssh.wait(), _EXIT_SECONDS)
    except TimeoutError:
        pass
    finally:
        with contextlib.suppress(ProcessLookupError):
            ssh.kill()
