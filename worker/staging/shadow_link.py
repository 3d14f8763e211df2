"""A machine's link to the shadows, for bulk data."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from itertools import count
from typing import TypeVar

from ...shared.brokers import addresses
from ...shared.brokers.amqp_link import Inbox, Link
from ...shared.brokers.credentials import Credentials
from ...shared.errors import KunturError
from ...shared.protocol.codec import Message
from ...shared.protocol.transfer import (
    Again,
    Answer,
    Failed,
    Inputs,
    ListInputs,
    Probe,
    Request,
    ToMachineData,
    Working,
)
from ...shared.transfer.buffers import reuse_buffers
from ...shared.transfer.errors import TransferError
from ...shared.transfer.limits import CHUNK_BYTES, LEAST_COST_BYTES, SMALL_FILE_BYTES
from ...shared.transfer.sharing import Credit
from ...shared.transfer.window import Unanswered
from .read_ahead import ReadAhead

Expected = TypeVar("Expected", bound=Answer)

_PROBE_SECONDS = 0.5
_LONGEST_PROBE_SECONDS = 5.0


class RefusedError(KunturError):
    pass


class FailedError(TransferError):
    """A file could not be read or written on the submit host."""

    def __init__(self, answer: Failed) -> None:
        super().__init__(answer.errno, answer.reason)
        self.files = answer.files


class Shadows:
    """One for the whole startd. It connects when a job first has a file to move."""

    def __init__(self, credentials: Credentials) -> None:
        reuse_buffers()
        inbox = Inbox(addresses.machine_data(credentials.name), ToMachineData, self._receive)
        self._link = Link(credentials, inbox, self._probe_all)
        self._conversations: dict[str, Conversation] = {}

    def conversation(self, schedd: str) -> "Conversation":
        if schedd not in self._conversations:
            self._conversations[schedd] = Conversation(self._link, schedd)
        return self._conversations[schedd]

    async def close(self) -> None:
        for conversation in self._conversations.values():
            conversation.read_ahead.close()
        await self._link.close()

    def _receive(self, sender: str, messages: list[ToMachineData]) -> None:
        if conversation := self._conversations.get(addresses.schedd_of(sender) or ""):
            for message in messages:
                conversation.receive(message)

    def _probe_all(self) -> None:
        for conversation in self._conversations.values():
            conversation.probe()


class Conversation:
    """Requests to one shadow, each repeated until it is answered."""

    def __init__(self, link: Link, schedd: str) -> None:
        self.credit = Credit(CHUNK_BYTES)
        self.read_ahead = ReadAhead(lambda attempt: Shadow(self, attempt).list_inputs(0))
        self._link = link
        self._address = addresses.shadow_data(schedd)
        # Answers to an earlier startd may still be in the queue.
        self._ids = count(secrets.randbits(62))
        self._unanswered = Unanswered()
        self._open: dict[int, tuple[Request, asyncio.Future[Answer]]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._pause = _PROBE_SECONDS

    async def ask(self, build: Callable[[int], Request]) -> Answer:
        await self._link.open()
        request = build(next(self._ids))
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._open[request.id] = request, answer
        self._unanswered.sent(request.id)
        self._link.send(self._address, request)
        self._probe_later()
        try:
            return await answer
        finally:
            del self._open[request.id]
            self._unanswered.settled(request.id)

    def receive(self, message: Message) -> None:
        self._pause = _PROBE_SECONDS
        if isinstance(message, Working):
            for lost in self._unanswered.lost(message.number, set(message.requests)):
                self._link.send(self._address, self._open[lost][0])
        elif isinstance(message, Answer) and message.id in self._open:
            self._unanswered.settled(message.id)
            answer = self._open[message.id][1]
            if not answer.done():
                answer.set_result(message)
                self.credit.resize(max(message.window, CHUNK_BYTES))

    def probe(self) -> None:
        if self._unanswered:
            self._link.send(self._address, Probe(self._unanswered.probe()))

    def _probe_later(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self._pause, self._probe_due)

    def _probe_due(self) -> None:
        self._timer = None
        if self._unanswered:
            self.probe()
            # Probes wait in the queue of a shadow that is down, so they had better be few.
            self._pause = min(self._pause * 1.5, _LONGEST_PROBE_SECONDS)
            self._probe_later()


class Shadow:
    """The shadow, as one attempt speaks to it."""

    def __init__(self, conversation: Conversation, attempt: int) -> None:
        self._conversation = conversation
        self._attempt = attempt

    @property
    def window(self) -> int:
        """The bytes that all of this machine's jobs may have under way with this shadow."""
        return self._conversation.credit.size

    def turn(self, size: int) -> AbstractAsyncContextManager[None]:
        """Hold this from before `size` bytes are read until they are written."""
        return self._conversation.credit.using(self._attempt, max(size, LEAST_COST_BYTES))

    async def list_inputs(self, start: int) -> Inputs | Again:
        async with self.turn(4 * SMALL_FILE_BYTES):
            return await self.ask(Inputs, ListInputs, start)

    async def inputs_read_ahead(self) -> Inputs | None:
        return await self._conversation.read_ahead.take(self._attempt)

    async def ask(
        self, expected: type[Expected], kind: Callable[..., Request], *fields: object
    ) -> Expected | Again:
        answer = await self._conversation.ask(lambda id_: kind(id_, self._attempt, *fields))
        if isinstance(answer, (expected, Again)):
            return answer
        if isinstance(answer, Failed):
            raise FailedError(answer)
        raise RefusedError("the submit host no longer knows this run of the job")
