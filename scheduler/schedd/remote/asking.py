"""Passing a request to another schedd, and its answer back."""

import asyncio
import itertools
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from ....shared.errors import KunturError
from ....shared.local.packing import pack, unpacker
from ....shared.protocol.remote import Ask, Credit, HangUp, Piece
from .flow import MAX_REQUEST_BYTES, WINDOW_BYTES, Send, pulsing

TakePart = Callable[[object], Awaitable[None]]


class RemoteError(KunturError):
    """Another schedd cannot be reached, or refuses."""


class _Call:
    def __init__(self, schedd: str) -> None:
        self.taken = 0
        self._schedd = schedd
        self._unread = bytearray()
        self._is_broken = False
        self._heard = asyncio.Event()

    def add(self, piece: Piece) -> None:
        arrived = self.taken + len(self._unread)
        if piece.offset > arrived or len(self._unread) + len(piece.data) > WINDOW_BYTES:
            self._is_broken = True
        elif piece.offset == arrived:
            self._unread += piece.data
        self._heard.set()

    async def read(self, patience: float) -> bytes:
        while not self._unread:
            if self._is_broken:
                raise RemoteError(
                    f"Part of the answer of schedd {self._schedd} was lost. Ask again."
                )
            self._heard.clear()
            try:
                async with asyncio.timeout(patience):
                    await self._heard.wait()
            except TimeoutError:
                raise RemoteError(
                    f"Failed to fetch ads from schedd {self._schedd}: no answer in {patience:g} "
                    "seconds. It may be down, or RabbitMQ may be."
                ) from None
        data, self._unread = bytes(self._unread), bytearray()
        self.taken += len(data)
        return data


class Asker:
    def __init__(self, send: Send) -> None:
        self._send = send
        # An answer meant for an earlier schedd must not pass for one of these.
        self._numbers = itertools.count(secrets.randbits(48))
        self._calls: dict[tuple[str, int], _Call] = {}

    async def ask(
        self, schedd: str, user: str, request: object, take_part: TakePart, patience: float
    ) -> Any:
        """The answer's final value. The other schedd goes no faster than `take_part`."""
        packed = pack(request)
        if len(packed) > MAX_REQUEST_BYTES:
            raise RemoteError(f"A request to another schedd has at most {MAX_REQUEST_BYTES} bytes.")
        number = next(self._numbers)
        call = self._calls[schedd, number] = _Call(schedd)
        replies = unpacker()

        def give_credit() -> None:
            self._send(schedd, Credit(number, call.taken))

        self._send(schedd, Ask(number, user, packed))
        try:
            with pulsing(give_credit):
                while True:
                    replies.feed(await call.read(patience))
                    give_credit()
                    for kind, value in replies:
                        if kind == "done":
                            return value
                        if kind != "part":
                            raise RemoteError(f"{schedd}: {value}")
                        await take_part(value)
        finally:
            del self._calls[schedd, number]
            self._send(schedd, HangUp(number))

    def receive(self, schedd: str, piece: Piece) -> None:
        if call := self._calls.get((schedd, piece.call)):
            call.add(piece)
        else:
            self._send(schedd, HangUp(piece.call))
