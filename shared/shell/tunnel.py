"""Carries a session's bytes: from one socket to another, or between a socket and RabbitMQ."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any

from ..protocol.tunnel import CloseTunnel, TunnelMessage, TunnelSegment
from .launch import Connection
from .stream import SEGMENT_BYTES, ReliableStream

TICK_SECONDS = 1.0
_SILENT_TICKS = 120  # long enough for RabbitMQ to restart


class Tunnel:
    """The shadow's or the machine's end of one session."""

    def __init__(self, number: int, send: Callable[[TunnelMessage], None]) -> None:
        self.is_answered = asyncio.Event()  # by the other end
        self.closed_by_peer: CloseTunnel | None = None
        self._number = number
        self._send = send
        self._stream = ReliableStream(number)
        self._silent_ticks = 0
        self._may_send = asyncio.Event()
        self._may_deliver = asyncio.Event()

    def receive(self, message: TunnelMessage) -> None:
        self._silent_ticks = 0
        if isinstance(message, CloseTunnel):
            self.closed_by_peer = message
        else:
            self._send_all(self._stream.receive(message))
        for event in (self.is_answered, self._may_send, self._may_deliver):
            event.set()

    async def carry(self, connection: Connection) -> None:
        """Return when either end's socket has ended and its bytes are delivered, or on silence."""
        reader, writer = connection
        try:
            await _until_first_ends(self._read(reader), self._deliver(writer), self._tick())
        finally:
            writer.transport.abort()
            self._send(CloseTunnel(self._number))

    async def _read(self, reader: asyncio.StreamReader) -> None:
        while True:
            while not self._stream.room:
                self._may_send.clear()
                await self._may_send.wait()
            self._send_all(self._stream.send(data := await _read(reader, self._stream.room)))
            if not data:
                await asyncio.Event().wait()  # the other end closes once it has everything

    async def _deliver(self, writer: asyncio.StreamWriter) -> None:
        stream = self._stream
        while not (stream.is_at_end or self.closed_by_peer):
            if data := bytes(stream.arrived[:SEGMENT_BYTES]):
                await _write(writer, data)
                self._send_all(stream.consume(len(data)))
            else:
                self._may_deliver.clear()
                await self._may_deliver.wait()

    async def _tick(self) -> None:
        while self._silent_ticks < _SILENT_TICKS and not self.closed_by_peer:
            self._silent_ticks += 1
            self._send_all(self._stream.tick())
            await asyncio.sleep(TICK_SECONDS)

    def _send_all(self, segments: list[TunnelSegment]) -> None:
        for segment in segments:
            self._send(segment)


async def splice(one: Connection, other: Connection) -> None:
    """Copy both ways, until one connection has ended and its bytes are delivered."""

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while data := await _read(reader, SEGMENT_BYTES):
            await _write(writer, data)

    await _until_first_ends(copy(one[0], other[1]), copy(other[0], one[1]))


async def _read(reader: asyncio.StreamReader, count: int) -> bytes:
    try:
        return await reader.read(count)
    except OSError:
        return b""


async def _write(writer: asyncio.StreamWriter, data: bytes) -> None:
    """Return once the kernel has all of it. If nobody listens, the socket's reader will tell."""
    if not writer.is_closing():
        writer.transport.set_write_buffer_limits(0)
        writer.write(data)
        with contextlib.suppress(OSError):
            await writer.drain()


async def _until_first_ends(*works: Coroutine[Any, Any, None]) -> None:
    tasks = [asyncio.create_task(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
