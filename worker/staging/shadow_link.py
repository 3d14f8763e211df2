"""A machine's requests to the shadows for file data, and the errors that they can end in."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from itertools import count
from typing import TypeVar

from ...shared.agent.types import AgentError
from ...shared.brokers import addresses
from ...shared.brokers.amqp_link import AmqpLink, Inbox
from ...shared.brokers.credentials import Credentials
from ...shared.errors import NO_ROOM, KunturError
from ...shared.job.status import HoldCode
from ...shared.protocol.codec import Message
from ...shared.protocol.reports import Exit, Hold
from ...shared.protocol.transfer import (
    InputList,
    ListInputs,
    ListPending,
    OutputFile,
    PendingRequests,
    ToMachineData,
    TransferDone,
    TransferFailed,
    TransferReply,
    TransferRequest,
    TryAgain,
)
from ...shared.protocol.tunnel import TunnelMessage
from ...shared.transfer.chunks import reuse_buffers
from ...shared.transfer.concurrency import AsyncCreditWindow, UnansweredRequests
from ...shared.transfer.errors import TransferError
from ...shared.transfer.limits import CHUNK_BYTES, MIN_COST_BYTES, SMALL_FILE_BYTES

Expected = TypeVar("Expected", bound=TransferReply)

MAX_READ_AHEAD = 32
# A job must get its files as they are about when it starts, so an older answer is thrown away.
FRESH_SECONDS = 0.5
_PROBE_SECONDS = 0.5
_LONGEST_PROBE_SECONDS = 5.0


class ReadAhead:
    """Requests the small inputs of backlogged jobs just before they start, many in one message."""

    def __init__(self, first_page: Callable[[int], Awaitable[InputList | TryAgain]]) -> None:
        """`first_page` asks for the inputs of the attempt with that number."""
        self._first_page = first_page
        self._pages: dict[int, asyncio.Task[InputList | None]] = {}

    def expect(self, attempts: Sequence[int]) -> None:
        """These start next, in this order. More are asked for only when few are left."""
        if all(attempt in self._pages for attempt in attempts[: len(attempts) // 4 + 1]):
            return
        new = [attempt for attempt in attempts if attempt not in self._pages]
        self._pages |= {attempt: asyncio.create_task(self._ask(attempt)) for attempt in new}
        asyncio.get_running_loop().call_later(FRESH_SECONDS, self._drop, new)

    async def take(self, attempt: int) -> InputList | None:
        """None if the attempt must ask for itself."""
        page = self._pages.pop(attempt, None)
        return await page if page else None

    def close(self) -> None:
        self._drop(list(self._pages))

    async def _ask(self, attempt: int) -> InputList | None:
        try:
            page = await self._first_page(attempt)
        except KunturError:  # it may be mended by the time that the job starts
            return None
        if isinstance(page, TryAgain) or sum(file.size for file in page.files) > SMALL_FILE_BYTES:
            return None
        return page

    def _drop(self, attempts: Sequence[int]) -> None:
        for attempt in attempts:
            if page := self._pages.pop(attempt, None):
                page.cancel()


class UnknownAttemptError(KunturError):
    """The shadow no longer knows the attempt that made the request."""


class ShadowFileError(TransferError):
    """A file could not be read or written on the submit host."""

    def __init__(self, answer: TransferFailed) -> None:
        super().__init__(answer.errno, answer.reason)
        self.files = answer.files


class TransferLink:
    """The startd's connection for files and shells. It opens when a job first needs it."""

    def __init__(self, credentials: Credentials) -> None:
        reuse_buffers()
        inbox = Inbox(addresses.machine_data(credentials.name), ToMachineData, self._receive)
        self._link = AmqpLink(credentials, inbox, self._probe_all)
        self._channels: dict[str, ShadowChannel] = {}
        self.on_tunnel_message: Callable[[str, TunnelMessage], None] = lambda *_: None

    async def open(self) -> None:
        await self._link.open()

    def send(self, schedd: str, message: TunnelMessage) -> None:
        self._link.send(addresses.shadow_data(schedd), message)

    def channel(self, schedd: str) -> "ShadowChannel":
        if schedd not in self._channels:
            self._channels[schedd] = ShadowChannel(self._link, schedd)
        return self._channels[schedd]

    async def close(self) -> None:
        for channel in self._channels.values():
            channel.read_ahead.close()
        await self._link.close()

    def _receive(self, sender: str, messages: list[ToMachineData]) -> None:
        if not (schedd := addresses.schedd_of(sender)):
            return
        for message in messages:
            if isinstance(message, TunnelMessage):
                self.on_tunnel_message(schedd, message)
            elif channel := self._channels.get(schedd):
                channel.receive(message)

    def _probe_all(self) -> None:
        for channel in self._channels.values():
            channel.probe()


class ShadowChannel:
    """The requests to one schedd's shadow. Probes find the lost ones, which are sent again."""

    def __init__(self, link: AmqpLink, schedd: str) -> None:
        self.credit = AsyncCreditWindow(CHUNK_BYTES)
        self.read_ahead = ReadAhead(lambda attempt: ShadowClient(self, attempt).list_inputs(0))
        self._link = link
        self._address = addresses.shadow_data(schedd)
        # Answers to an earlier startd may still be in the queue.
        self._ids = count(secrets.randbits(62))
        self._unanswered = UnansweredRequests()
        self._open: dict[int, tuple[TransferRequest, asyncio.Future[TransferReply]]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._pause = _PROBE_SECONDS

    async def ask(self, build: Callable[[int], TransferRequest]) -> TransferReply:
        await self._link.open()
        request = build(next(self._ids))
        answer: asyncio.Future[TransferReply] = asyncio.get_running_loop().create_future()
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
        if isinstance(message, PendingRequests):
            for lost in self._unanswered.lost(message.number, set(message.requests)):
                self._link.send(self._address, self._open[lost][0])
        elif isinstance(message, TransferReply) and message.id in self._open:
            self._unanswered.settled(message.id)
            answer = self._open[message.id][1]
            if not answer.done():
                answer.set_result(message)
                self.credit.resize(max(message.window, CHUNK_BYTES))

    def probe(self) -> None:
        if self._unanswered:
            self._link.send(self._address, ListPending(self._unanswered.probe()))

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


class ShadowClient:
    """Makes one attempt's requests to its shadow."""

    def __init__(self, channel: ShadowChannel, attempt: int) -> None:
        self._channel = channel
        self.attempt = attempt

    @property
    def window(self) -> int:
        """The bytes that all of this machine's jobs may have under way with this shadow."""
        return self._channel.credit.size

    def reserve(self, size: int) -> AbstractAsyncContextManager[None]:
        """Take room in the window, from before `size` bytes are read until they are written."""
        return self._channel.credit.using(self.attempt, max(size, MIN_COST_BYTES))

    async def list_inputs(self, start: int) -> InputList | TryAgain:
        async with self.reserve(4 * SMALL_FILE_BYTES):
            return await self.ask(InputList, ListInputs, start)

    async def inputs_read_ahead(self) -> InputList | None:
        return await self._channel.read_ahead.take(self.attempt)

    async def ask(
        self, expected: type[Expected], kind: Callable[..., TransferRequest], *fields: object
    ) -> Expected | TryAgain:
        """Send a request and return the answer. Raises ShadowFileError if it failed."""
        answer = await self._channel.ask(lambda id_: kind(id_, self.attempt, *fields))
        if isinstance(answer, (expected, TryAgain)):
            return answer
        if isinstance(answer, TransferFailed):
            raise ShadowFileError(answer)
        raise UnknownAttemptError("the submit host no longer knows this run of the job")

    async def ask_until_done(self, kind: Callable[..., TransferRequest], *fields: object) -> None:
        """Repeat a request for as long as it is damaged on the way."""
        while not isinstance(await self.ask(TransferDone, kind, *fields), TransferDone):
            pass


class StagingError(KunturError):
    """A transfer failed. With a `hold` that is the job's fault, and without one the machine's."""

    def __init__(self, reason: str, hold: Hold | None, outputs: tuple[OutputFile, ...] = ()):
        super().__init__(reason)
        self.hold = hold
        self.outputs = outputs  # for `Ended`: what came back all the same


@contextmanager
def hold_on_error(
    code: HoldCode | None, ended: Exit | None = None, outputs: tuple[OutputFile, ...] = ()
) -> Iterator[None]:
    """Raise StagingError for a failure: with a hold of this code, unless the machine caused it."""
    try:
        yield
    except TransferError as error:
        # Another machine may have room for the inputs.
        lacks_room = code is HoldCode.TRANSFER_INPUT_ERROR and error.number in NO_ROOM
        if code is None or lacks_room or isinstance(error.__cause__, AgentError):
            raise StagingError(str(error), None) from error
        hold = error.to_hold(code, ended, on_submit_host=isinstance(error, ShadowFileError))
        raise StagingError(hold.reason, hold, outputs) from error
    except (UnknownAttemptError, OSError) as error:
        raise StagingError(str(error), None) from error
