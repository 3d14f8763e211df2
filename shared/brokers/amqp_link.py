"""A connection to RabbitMQ that mends itself and carries batches of typed messages."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import msgpack
import pika
import structlog
from pika.adapters.asyncio_connection import AsyncioConnection
from pika.channel import Channel

from ..ipc.packing import pack_in_parts, unpack
from ..protocol.codec import BadMessageError, Message, batch_from_plain, batch_to_plain
from .addresses import Address
from .backoff import ReconnectBackoff
from .credentials import BrokerUrl, Credentials, tls_context

_MAX_NAME_CHARACTERS = 255
_HEARTBEAT_SECONDS = 30
_CLOSE_SECONDS = 2
_READ_BYTES = 2**17 - 2**10  # a larger buffer would be mapped afresh for each read
_BODY_BYTES = 2**20  # a larger batch is split: RabbitMQ 4 refuses bodies over 16 MiB

log = structlog.get_logger()


def amqp_parameters(url: str, authority: str = "") -> list[pika.ConnectionParameters]:
    """How to reach each node that `url` lists."""
    parts = BrokerUrl.parse(url)
    return [
        pika.ConnectionParameters(
            host=server.host,
            port=server.port,
            virtual_host=parts.path or "/",
            credentials=pika.PlainCredentials(parts.user, parts.password),
            heartbeat=_HEARTBEAT_SECONDS,
            ssl_options=pika.SSLOptions(tls_context(authority), server.host)
            if parts.uses_tls
            else None,
        )
        for server in parts.servers
    ]


def _read_in_large_pieces(connection: Any) -> None:
    """Raise pika's read size, with which one file chunk would take a dozen turns of the loop.

    pika has no setting for it. This is the only use of its private attributes, and the reason why
    pyproject.toml caps its version.
    """
    transport = connection._transport
    transport._MAX_RECV_BYTES, transport._MAX_CONSUME_BYTES = _READ_BYTES, _BODY_BYTES


class Inbox(NamedTuple):
    """The queue that a link consumes, and what it does with the messages."""

    address: Address
    expected: object  # a message class, or a union of them
    # Called with the sender's account, as RabbitMQ validated it, and the batch.
    receive: Callable[[str, list[Any]], None]


class AmqpLink:
    """A daemon's connection to RabbitMQ, which reconnects by itself.

    Messages sent while it is down or blocked by an alarm are dropped: see `on_ready`.
    """

    def __init__(
        self, credentials: Credentials, inbox: Inbox, on_ready: Callable[[], None] = lambda: None
    ) -> None:
        """`on_ready` is called each time the link becomes usable, to repeat what matters."""
        nodes = amqp_parameters(credentials.amqp, credentials.authority)
        self._nodes = itertools.cycle(nodes)
        url = BrokerUrl.parse(credentials.amqp)
        self._properties = pika.BasicProperties(user_id=url.user)
        self._may_be_cluster = url.uses_tls or len(url.servers) > 1
        self._inbox = inbox
        self._on_ready = on_ready
        self._connection: AsyncioConnection | None = None
        self._channel: Channel | None = None
        self._outbox: defaultdict[Address, list[Message]] = defaultdict(list)
        self._ready = asyncio.Event()
        self._closing = False
        self._closed = asyncio.Event()
        self._complained = False
        self._backoff = ReconnectBackoff()

    @property
    def is_ready(self) -> bool:
        return self._ready.is_set()

    async def open(self) -> None:
        """Connect unless already connected, and return once the link is usable."""
        if self._connection is None:
            self._connect()
        await self._ready.wait()

    async def close(self) -> None:
        self._flush()
        self._closing = True
        if self._connection is not None and self._connection.is_open:
            self._connection.close()
            closed = asyncio.ensure_future(self._closed.wait())
            await asyncio.wait([closed], timeout=_CLOSE_SECONDS)
            closed.cancel()

    def send(self, address: Address, message: Message) -> None:
        """Messages sent to one address in one turn of the event loop travel together, in order."""
        if not self._outbox:
            asyncio.get_running_loop().call_soon(self._flush)
        self._outbox[address].append(message)

    def _flush(self) -> None:
        outbox, self._outbox = self._outbox, defaultdict(list)
        for address, messages in outbox.items():
            self._publish(address, messages)

    def _publish(self, address: Address, messages: list[Message]) -> None:
        if self._channel is None or not self._channel.is_open or not self.is_ready:
            return
        if not address.queue.isascii() or len(address.queue) > _MAX_NAME_CHARACTERS:
            return  # another pool made this name up, and no queue can have it
        version, plain = batch_to_plain(messages)
        for body in pack_in_parts(version, plain, _BODY_BYTES):
            self._channel.basic_publish(address.exchange, address.queue, body, self._properties)

    def _connect(self) -> None:
        if self._closing:
            return
        self._connection = AsyncioConnection(
            next(self._nodes),
            on_open_callback=self._connected,
            on_open_error_callback=self._disconnected,
            on_close_callback=self._disconnected,
            custom_ioloop=asyncio.get_running_loop(),
        )

    def _connected(self, connection: Any) -> None:
        if self._closing:
            connection.close()
            return
        _read_in_large_pieces(connection)
        connection.add_on_connection_blocked_callback(self._blocked)
        connection.add_on_connection_unblocked_callback(self._became_ready)
        connection.channel(on_open_callback=self._channel_opened)

    def _channel_opened(self, channel: Channel) -> None:
        self._channel = channel
        channel.add_on_close_callback(self._channel_lost)
        channel.add_on_cancel_callback(self._channel_lost)
        if self._may_be_cluster:
            channel.confirm_delivery(self._confirmed)
        channel.basic_consume(
            self._inbox.address.queue,
            self._delivered,
            auto_ack=True,
            exclusive=True,
            callback=self._became_ready,
        )

    def _became_ready(self, *_: object) -> None:
        log.info("rabbitmq_ready", queue=self._inbox.address.queue)
        self._complained = False
        self._backoff = ReconnectBackoff()
        self._ready.set()
        self._on_ready()

    def _confirmed(self, frame: Any) -> None:
        # A channel opened during an election may hold on to a queue's dead leader for good.
        if isinstance(frame.method, pika.spec.Basic.Nack):
            self._channel_lost("RabbitMQ refused a message")

    def _blocked(self, *_: object) -> None:
        log.warning("rabbitmq_blocked", hint="the broker has a memory or disk alarm")
        self._ready.clear()

    def _channel_lost(self, *cause: object) -> None:
        self._complain(cause[-1])
        if self._connection is not None and self._connection.is_open:
            self._connection.close()

    def _disconnected(self, _: object, cause: object) -> None:
        self._ready.clear()
        self._channel = None
        if self._closing:
            self._closed.set()
        else:
            self._complain(cause)
            asyncio.get_running_loop().call_later(self._backoff.next_pause(), self._connect)

    def _complain(self, cause: object) -> None:
        if not self._complained and not self._closing:
            log.warning("rabbitmq_unavailable", queue=self._inbox.address.queue, error=repr(cause))
        self._complained = True

    def _delivered(self, _channel: object, _method: object, properties: Any, body: bytes) -> None:
        # RabbitMQ checks user_id only when there is one.
        sender = properties.user_id
        try:
            if not sender:
                raise BadMessageError("it names no sender")
            messages = batch_from_plain(unpack(body), self._inbox.expected)
        except (BadMessageError, ValueError, TypeError, msgpack.UnpackException) as error:
            log.warning("message_dropped", sender=sender, error=str(error))
        else:
            # Outside pika's stack, which would take an exception for a broken connection.
            asyncio.get_running_loop().call_soon(self._inbox.receive, sender, messages)
