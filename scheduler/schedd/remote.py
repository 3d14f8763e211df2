"""Read-only requests between schedds, since users only ever talk to their own host's."""

import asyncio
import contextlib
import itertools
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from redis.asyncio import Redis

from ...shared.brokers import addresses, keys
from ...shared.brokers.amqp_link import AmqpLink, Inbox
from ...shared.brokers.credentials import Credentials
from ...shared.classad import ClassAd
from ...shared.collector.schedds import read_schedd_ads
from ...shared.errors import KunturError
from ...shared.ipc.packing import pack, unpacker
from ...shared.protocol.codec import Message
from ...shared.protocol.remote import (
    RelayCancel,
    RelayCredit,
    RelayData,
    RelayRequest,
    ToRemoteSchedd,
)

Send = Callable[[str, Message], None]  # to the schedd of that name

PIECE_BYTES = 2**18
WINDOW_BYTES = 2**21  # the most of one answer that RabbitMQ and the caller hold between them
MAX_REQUEST_BYTES = 2**22
_KEEPALIVE_SECONDS = 0.5


@contextlib.contextmanager
def _keepalive(send: Callable[[], None]) -> Iterator[None]:
    """Call `send` regularly, so that the other end can tell a slow call from a dead schedd."""

    async def repeat() -> None:
        while True:
            await asyncio.sleep(_KEEPALIVE_SECONDS)
            send()

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()


TakePart = Callable[[object], Awaitable[None]]


class RemoteError(KunturError):
    """Another schedd cannot be reached, or refuses."""


class _IncomingReply:
    """The bytes of one reply that have arrived, and have not been read yet."""

    def __init__(self, schedd: str) -> None:
        self.taken = 0
        self._schedd = schedd
        self._unread = bytearray()
        self._is_broken = False
        self._heard = asyncio.Event()

    def add(self, piece: RelayData) -> None:
        arrived = self.taken + len(self._unread)
        if piece.offset > arrived or len(self._unread) + len(piece.data) > WINDOW_BYTES:
            self._is_broken = True
        elif piece.offset == arrived:
            self._unread += piece.data
        self._heard.set()

    async def read(self, seconds: float) -> bytes:
        while not self._unread:
            if self._is_broken:
                raise RemoteError(
                    f"Part of the answer of schedd {self._schedd} was lost. Ask again."
                )
            self._heard.clear()
            try:
                async with asyncio.timeout(seconds):
                    await self._heard.wait()
            except TimeoutError:
                raise RemoteError(
                    f"Failed to fetch ads from schedd {self._schedd}: no answer in {seconds:g} "
                    "seconds. It may be down, or RabbitMQ may be."
                ) from None
        data, self._unread = bytes(self._unread), bytearray()
        self.taken += len(data)
        return data


class RemoteCaller:
    """Sends requests to other schedds, and passes their replies on."""

    def __init__(self, send: Send) -> None:
        self._send = send
        # An answer meant for an earlier schedd must not pass for one of these.
        self._numbers = itertools.count(secrets.randbits(48))
        self._calls: dict[tuple[str, int], _IncomingReply] = {}

    async def ask(
        self, schedd: str, user: str, request: object, take_part: TakePart, seconds: float
    ) -> Any:
        """The answer's final value. The other schedd goes no faster than `take_part`."""
        packed = pack(request)
        if len(packed) > MAX_REQUEST_BYTES:
            raise RemoteError(f"A request to another schedd has at most {MAX_REQUEST_BYTES} bytes.")
        number = next(self._numbers)
        call = self._calls[schedd, number] = _IncomingReply(schedd)
        replies = unpacker()

        def give_credit() -> None:
            self._send(schedd, RelayCredit(number, call.taken))

        self._send(schedd, RelayRequest(number, user, packed))
        try:
            with _keepalive(give_credit):
                while True:
                    replies.feed(await call.read(seconds))
                    give_credit()
                    for kind, value in replies:
                        if kind == "done":
                            return value
                        if kind != "part":
                            raise RemoteError(f"{schedd}: {value}")
                        await take_part(value)
        finally:
            del self._calls[schedd, number]
            self._send(schedd, RelayCancel(number))

    def receive(self, schedd: str, piece: RelayData) -> None:
        if call := self._calls.get((schedd, piece.call)):
            call.add(piece)
        else:
            self._send(schedd, RelayCancel(piece.call))


MAX_CALLS_PER_USER = 16
_MAX_CALLS_PER_SCHEDD = 128
_ABANDONED_SECONDS = 60
_BUSY = pack(["error", "Too many requests from your host are open. Try again later."])


class OutgoingReply:
    """Takes a reply as a socket's writer does, and sends it within the caller's credit."""

    def __init__(self, schedd: str, ask: RelayRequest, send: Callable[[RelayData], None]) -> None:
        self.schedd = schedd  # that asks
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
                self._send(RelayData(self._call, self._sent, data))
                self._sent += len(data)
            else:
                self._credited.clear()
                await self._credited.wait()

    def credit(self, taken: int) -> None:
        self.heard = time.monotonic()
        self._taken = max(self._taken, min(taken, self._sent))
        self._credited.set()

    def send_keepalive(self) -> None:
        self._send(RelayData(self._call, self._sent))


# Takes the user, the packed request, and where the reply goes.
RemoteHandler = Callable[[str, bytes, OutgoingReply], Awaitable[None]]


class RemoteResponder:
    """Answers the requests that other schedds relay, a limited number at a time."""

    def __init__(self, send: Send, answer: RemoteHandler) -> None:
        self._send = send
        self._answer = answer
        self._calls: dict[str, dict[int, tuple[OutgoingReply, asyncio.Task[None]]]] = {}

    def receive(self, schedd: str, message: ToRemoteSchedd) -> None:
        calls = self._calls.setdefault(schedd, {})
        match message, calls.get(message.call):
            case RelayRequest() as ask, None:
                self._begin(schedd, ask)
            case RelayCredit(taken=taken), (reply, _):
                reply.credit(taken)
            case RelayCancel(), (_, task):
                task.cancel()

    def _begin(self, schedd: str, ask: RelayRequest) -> None:
        calls = self._calls[schedd]
        own = sum(reply.user == ask.user for reply, _ in calls.values())
        if own >= MAX_CALLS_PER_USER or len(calls) >= _MAX_CALLS_PER_SCHEDD:
            self._send(schedd, RelayData(ask.call, 0, _BUSY))
            return
        reply = OutgoingReply(schedd, ask, partial(self._send, schedd))
        task = asyncio.create_task(self._serve(ask, reply))
        task.add_done_callback(lambda _: calls.pop(ask.call))
        calls[ask.call] = reply, task

    async def _serve(self, ask: RelayRequest, reply: OutgoingReply) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as limit:

                def check_caller() -> None:
                    if time.monotonic() - reply.heard > _ABANDONED_SECONDS:
                        limit.reschedule(0)
                    reply.send_keepalive()

                with _keepalive(check_caller):
                    await self._answer(ask.user, ask.request, reply)


class RemoteSchedd(NamedTuple):
    """Another schedd, and the means to call it."""

    name: str
    caller: RemoteCaller


class ScheddRelay:
    """Finds and calls the other schedds of a pool, and answers their calls.

    It has a queue and a connection of its own, so that no offer waits behind a reply.
    """

    def __init__(self, credentials: Credentials, collector: Redis, answer: RemoteHandler) -> None:
        """`credentials` and `collector` are those of the pool whose schedds it reaches."""
        inbox = Inbox(
            addresses.queries(credentials.name), ToRemoteSchedd | RelayData, self._receive
        )
        self.link = AmqpLink(credentials, inbox)
        self._collector = collector
        self._caller = RemoteCaller(self._send)
        self._responder = RemoteResponder(self._send, answer)

    async def find(self, typed: str) -> RemoteSchedd:
        name = resolve(typed, map(str, await self._collector.smembers(keys.SCHEDDS)))
        if not await self._collector.exists(keys.ScheddKeys(name).ad):
            raise RemoteError(f"Can't find address for schedd {name}: it is not running.")
        return RemoteSchedd(name, self._caller)

    async def find_only(self) -> RemoteSchedd:
        """For one who names a pool, and none of its schedds."""
        ads = await read_schedd_ads(self._collector)
        names = [ClassAd(ad).string("Name") for ad in ads]
        if len(names) != 1:
            found = f"the schedds {', '.join(names)}: add -name" if names else "no schedd running"
            raise RemoteError(f"Can't find address for a schedd. That pool has {found}.")
        return await self.find(names[0])

    def _send(self, schedd: str, message: Message) -> None:
        self.link.send(addresses.queries(schedd), message)

    def _receive(self, sender: str, batch: list[ToRemoteSchedd | RelayData]) -> None:
        if (schedd := addresses.schedd_of(sender)) is None:
            return
        for message in batch:
            if isinstance(message, RelayData):
                self._caller.receive(schedd, message)
            else:
                self._responder.receive(schedd, message)


def resolve(typed: str, names: Iterable[str]) -> str:
    """A schedd goes by its whole name, or by the part before the first dot, in any case."""
    known, wanted = sorted(names), typed.lower()
    found = [name for name in known if name.lower() == wanted] or [
        name for name in known if name.partition(".")[0].lower() == wanted
    ]
    if len(found) == 1:
        return found[0]
    hint = f"It could be {' or '.join(found)}" if found else f"This pool has {', '.join(known)}"
    raise RemoteError(f"Can't find address for schedd {typed}. {hint}.")
