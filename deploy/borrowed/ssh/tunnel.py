"""Carries many connections, and a few notes, over one stream of bytes.

ssh's own forwarding is often forbidden, and would open ports to all users of the host.
"""

import asyncio
import contextlib
import itertools
import struct
from asyncio import StreamReader, StreamWriter
from collections.abc import Callable, Sequence
from enum import IntEnum

import msgspec

from ....shared.brokers.credentials import HostPort
from ....shared.daemon.runtime import end_tasks
from ....shared.errors import KunturError
from ..records import WorkerGrant

_HEADER = struct.Struct("!BII")  # the frame's kind, its connection's number, and its length
_PING_SECONDS = 5
_SILENT_PINGS = 8
# The other side is not trusted.
_FRAME_BYTES = 2**17
_MAX_CONNECTIONS = 32
_MAX_UNREAD_BYTES = 2**26


class JoinPool(msgspec.Struct, tag=True):
    """The pool tells the worker to run with this grant."""

    grant: WorkerGrant


class LeavePool(msgspec.Struct, tag=True):
    """The pool tells the worker to evict its jobs and end."""


class WorkerReady(msgspec.Struct, tag=True):
    """The worker says that its startd is in the pool."""


class WorkerEnded(msgspec.Struct, tag=True):
    """The worker says that it has left nothing behind."""

    failure: str = ""


Note = JoinPool | LeavePool | WorkerReady | WorkerEnded


class _Frame(IntEnum):
    """The kinds of frame. Workers outlive an upgrade of their pool, so the numbers stay."""

    PING = 0
    NOTE = 1
    OPEN = 2  # it holds the target's position in a list
    DATA = 3
    CLOSE = 4


class TunnelError(KunturError):
    """The other end of a tunnel is silent, or talks nonsense."""


class BrokerTunnel:
    """One end of a tunnel. The other end may open connections to its `targets`, and no others."""

    def __init__(
        self,
        reader: StreamReader,
        writer: StreamWriter,
        on_note: Callable[[Note], None],
        targets: Sequence[HostPort] = (),
    ) -> None:
        self._reader, self._writer = reader, writer
        self._on_note = on_note
        self._targets = targets
        self._connections: dict[int, StreamWriter] = {}
        self._numbers = itertools.count(1)
        self._tasks: set[asyncio.Task[None]] = set()
        self._silent_pings = 0

    async def run(self) -> None:
        """Return when the stream ends. All connections end with it."""
        self._tasks.add(asyncio.create_task(self._ping()))
        try:
            with contextlib.suppress(OSError, asyncio.IncompleteReadError):
                while True:
                    await self._receive()
            if self._silent_pings > _SILENT_PINGS:
                raise TunnelError(f"no answer for {_SILENT_PINGS * _PING_SECONDS} s")
        finally:
            for writer in (self._writer, *self._connections.values()):
                writer.transport.abort()
            await end_tasks(self._tasks)

    def close(self) -> None:
        self._writer.transport.abort()

    def tell(self, note: Note) -> None:
        self._send(_Frame.NOTE, 0, msgspec.json.encode(note))

    def carry(self, target: int, reader: StreamReader, writer: StreamWriter) -> None:
        """Join a connection on this side to one of the other side's targets."""
        if self._writer.is_closing():
            writer.close()
            return
        number = next(self._numbers)
        self._send(_Frame.OPEN, number, bytes([target]))
        self._attach(number, reader, writer)

    def _send(self, kind: _Frame, number: int, data: bytes = b"") -> None:
        if not self._writer.is_closing():
            self._writer.write(_HEADER.pack(kind, number, len(data)) + data)

    async def _receive(self) -> None:
        kind, number, length = _HEADER.unpack(await self._reader.readexactly(_HEADER.size))
        if length > _FRAME_BYTES:
            raise TunnelError("something else writes to the login's output")
        data = await self._reader.readexactly(length)
        self._silent_pings = 0
        if kind == _Frame.NOTE:
            with contextlib.suppress(msgspec.DecodeError):  # as one of a later release
                self._on_note(msgspec.json.decode(data, type=Note))
        elif kind == _Frame.OPEN:
            await self._open(number, int.from_bytes(data[:1]))
        elif (writer := self._connections.get(number)) and not writer.is_closing():
            if kind == _Frame.DATA:
                # It is not drained, or a broker that stops reading would hold up all the others.
                writer.write(data)
                if writer.transport.get_write_buffer_size() > _MAX_UNREAD_BYTES:
                    writer.transport.abort()
            elif kind == _Frame.CLOSE:
                writer.close()

    async def _open(self, number: int, target: int) -> None:
        has_room = len(self._connections) < _MAX_CONNECTIONS and number not in self._connections
        if has_room and target < len(self._targets):
            with contextlib.suppress(OSError):
                return self._attach(number, *await asyncio.open_connection(*self._targets[target]))
        self._send(_Frame.CLOSE, number)
        return await self._writer.drain()

    def _attach(self, number: int, reader: StreamReader, writer: StreamWriter) -> None:
        self._connections[number] = writer
        task = asyncio.create_task(self._forward(number, reader))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _forward(self, number: int, reader: StreamReader) -> None:
        with contextlib.suppress(OSError):
            while data := await reader.read(_FRAME_BYTES):
                self._send(_Frame.DATA, number, data)
                await self._writer.drain()
        self._send(_Frame.CLOSE, number)
        self._connections.pop(number).close()

    async def _ping(self) -> None:
        # It counts pings and reads no clock, so a pause of this process is not taken for silence.
        while self._silent_pings <= _SILENT_PINGS:
            self._send(_Frame.PING, 0)
            await asyncio.sleep(_PING_SECONDS)
            self._silent_pings += 1
        self.close()
