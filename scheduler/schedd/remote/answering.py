"""Answering the requests that other schedds pass on."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from functools import partial

from ....shared.local.packing import pack
from ....shared.protocol.remote import Ask, Credit, HangUp, Piece, Question
from .flow import PIECE_BYTES, WINDOW_BYTES, Send, pulsing

MAX_CALLS_PER_USER = 16
_MAX_CALLS_PER_SCHEDD = 128
_ABANDONED_SECONDS = 60
_BUSY = pack(["error", "Too many requests from your host are open. Try again later."])


class Reply:
    """Takes an answer as a socket's writer does, and sends it within the asker's credit."""

    def __init__(self, ask: Ask, send: Callable[[Piece], None]) -> None:
        self.user = ask.user
        self.heard = time.monotonic()
        self._call = ask.call
        self._send = send
        self._unsent = bytearray()
        self._sent = 0
        self._taken = 0
        self._credited = asyncio.Event()

    def write(self, data: bytes) -> None:
        self._unsent += data

    async def drain(self) -> None:
        while self._unsent:
            if size := min(PIECE_BYTES, self._taken + WINDOW_BYTES - self._sent):
                data = bytes(self._unsent[:size])
                del self._unsent[:size]
                self._send(Piece(self._call, self._sent, data))
                self._sent += len(data)
            else:
                self._credited.clear()
                await self._credited.wait()

    def credit(self, taken: int) -> None:
        self.heard = time.monotonic()
        self._taken = max(self._taken, min(taken, self._sent))
        self._credited.set()

    def show_life(self) -> None:
        self._send(Piece(self._call, self._sent))


Answer = Callable[[str, bytes, Reply], Awaitable[None]]  # user, packed request, where to


class Answerer:
    def __init__(self, send: Send, answer: Answer) -> None:
        self._send = send
        self._answer = answer
        self._calls: dict[str, dict[int, tuple[Reply, asyncio.Task[None]]]] = {}

    def receive(self, schedd: str, message: Question) -> None:
        calls = self._calls.setdefault(schedd, {})
        match message, calls.get(message.call):
            case Ask() as ask, None:
                self._begin(schedd, ask)
            case Credit(taken=taken), (reply, _):
                reply.credit(taken)
            case HangUp(), (_, task):
                task.cancel()

    def _begin(self, schedd: str, ask: Ask) -> None:
        calls = self._calls[schedd]
        own = sum(reply.user == ask.user for reply, _ in calls.values())
        if own >= MAX_CALLS_PER_USER or len(calls) >= _MAX_CALLS_PER_SCHEDD:
            self._send(schedd, Piece(ask.call, 0, _BUSY))
            return
        reply = Reply(ask, partial(self._send, schedd))
        task = asyncio.create_task(self._serve(ask, reply))
        task.add_done_callback(lambda _: calls.pop(ask.call))
        calls[ask.call] = reply, task

    async def _serve(self, ask: Ask, reply: Reply) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as limit:

                def pulse() -> None:
                    if time.monotonic() - reply.heard > _ABANDONED_SECONDS:
                        limit.reschedule(0)
                    reply.show_life()

                with pulsing(pulse):
                    await self._answer(ask.user, ask.request, reply)
