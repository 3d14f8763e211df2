"""A two-way stream of typed messages between two daemons of one host."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Generic, Self, TypeVar

from ..ipc import sockets
from ..ipc.packing import pack, unpacker
from .codec import Message, batch_from_plain, batch_to_plain

Incoming = TypeVar("Incoming")

_READ_BYTES = 2**18
_BATCH_MESSAGES = 256


class Channel(Generic[Incoming]):
    """Messages sent in one turn of the event loop travel together."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, incoming: object
    ) -> None:
        """`incoming` is the message class, or union of them, that the other end sends."""
        self._reader = reader
        self._writer = writer
        self._incoming = incoming
        self._outbox: list[Message] = []

    @classmethod
    async def connect(cls, path: Path, incoming: object) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=sockets.connect(path)), incoming)

    def send(self, message: Message) -> None:
        if not self._outbox:
            asyncio.get_running_loop().call_soon(self._flush)
        self._outbox.append(message)

    async def batches(self) -> AsyncIterator[list[Incoming]]:
        """What the other end sends, until it goes away."""
        stream = unpacker()
        try:
            while data := await self._reader.read(_READ_BYTES):
                stream.feed(data)
                for plain in stream:
                    yield batch_from_plain(plain, self._incoming)
        except ConnectionError:
            return

    def close(self) -> None:
        self._flush()
        self._writer.close()

    def _flush(self) -> None:
        messages, self._outbox = self._outbox, []
        if self._writer.is_closing():
            return
        for first in range(0, len(messages), _BATCH_MESSAGES):
            self._writer.write(pack(batch_to_plain(messages[first : first + _BATCH_MESSAGES])))
