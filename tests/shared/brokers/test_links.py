"""The links to the real brokers: batching, and mending after an outage."""

import asyncio
import contextlib

import pika
import pytest
from pika.adapters.utils import io_services_utils
from support.waiting import eventually

from kuntur.shared.brokers import addresses
from kuntur.shared.brokers.amqp_link import AmqpLink, Inbox
from kuntur.shared.brokers.redis_link import connect_redis, listen, persistently
from kuntur.shared.errors import KunturError
from kuntur.shared.ipc.packing import pack
from kuntur.shared.protocol.codec import Message, batch_to_plain

TO_SHADOW = addresses.shadow_data("s2")
TO_MACHINE = addresses.machine_data("m2")


class Note(Message):
    number: int
    data: bytes = b""


class End:
    def __init__(self, credentials, address):
        self.batches = []
        self.times_ready = 0
        self.link = AmqpLink(credentials, Inbox(address, Note, self._receive), self._ready)

    @property
    def numbers(self):
        return [number for _, numbers in self.batches for number in numbers]

    def _receive(self, sender, notes):
        self.batches.append((sender, [note.number for note in notes]))

    def _ready(self):
        self.times_ready += 1


@pytest.fixture(autouse=True)
def empty_queues(brokers):
    brokers.clear_queues()


@contextlib.asynccontextmanager
async def both_ends(brokers):
    ends = End(brokers.machine("m2"), TO_MACHINE), End(brokers.schedd("s2"), TO_SHADOW)
    try:
        for end in ends:
            await end.link.open()
        yield ends
    finally:
        for end in ends:
            await end.link.close()


def test_pika_still_has_the_private_read_limits_that_a_link_raises():
    transport = io_services_utils._AsyncTransportBase
    assert {"_MAX_RECV_BYTES", "_MAX_CONSUME_BYTES"} <= vars(transport).keys()


def test_one_turn_of_the_loop_is_one_batch_with_its_sender(brokers):
    async def scenario():
        async with both_ends(brokers) as (machine, shadow):
            for number in range(3):
                machine.link.send(TO_SHADOW, Note(number))
            await asyncio.sleep(0)
            machine.link.send(TO_SHADOW, Note(3))
            await eventually(lambda: len(shadow.numbers) == 4)
            assert shadow.batches == [("machine.m2", [0, 1, 2]), ("machine.m2", [3])]

    asyncio.run(scenario())


@pytest.mark.parametrize(
    "sizes", [[700_000] * 30, [2**20] * 2, [10] * 500 + [3_000_000] + [10] * 500]
)
def test_a_large_batch_is_split_and_keeps_its_order(brokers, sizes):
    async def scenario():
        async with both_ends(brokers) as (machine, shadow):
            for number, size in enumerate(sizes):
                shadow.link.send(TO_MACHINE, Note(number, bytes(size)))
            await eventually(lambda: len(machine.numbers) == len(sizes))
            assert machine.numbers == list(range(len(sizes)))
            assert len(machine.batches) > 1

    asyncio.run(scenario())


def test_closing_sends_what_is_waiting(brokers):
    async def scenario():
        async with both_ends(brokers) as (machine, shadow):
            machine.link.send(TO_SHADOW, Note(7))
            await machine.link.close()
            assert await eventually(lambda: shadow.numbers) == [7]

    asyncio.run(scenario())


@pytest.mark.filterwarnings("ignore:.*BlockingConnection:DeprecationWarning")
def test_unsigned_and_malformed_messages_are_dropped(brokers):
    signed = pika.BasicProperties(user_id="machine.m2")
    with pika.BlockingConnection(pika.URLParameters(brokers.machine("m2").amqp)) as connection:
        channel = connection.channel()
        channel.basic_publish(*TO_SHADOW, pack(batch_to_plain([Note(1)])))
        for body in (b"", b"\xc1", pack([99, []]), pack([1, [{"type": "Other"}]])):
            channel.basic_publish(*TO_SHADOW, body, signed)
        channel.basic_publish(*TO_SHADOW, pack(batch_to_plain([Note(2)])), signed)

    async def scenario():
        async with both_ends(brokers) as (_, shadow):
            assert await eventually(lambda: shadow.numbers) == [2]

    asyncio.run(scenario())


def test_a_second_consumer_waits_for_the_first_to_leave(brokers):
    async def scenario():
        async with both_ends(brokers) as (machine, shadow):
            successor = End(brokers.machine("m2"), TO_MACHINE)
            opening = asyncio.create_task(successor.link.open())
            shadow.link.send(TO_MACHINE, Note(1))
            await eventually(lambda: machine.numbers)
            await machine.link.close()
            await opening
            shadow.link.send(TO_MACHINE, Note(2))
            assert await eventually(lambda: successor.numbers) == [2]
            await successor.link.close()

    asyncio.run(scenario())


def test_the_link_mends_itself_after_rabbitmq_is_killed(brokers):
    async def scenario():
        async with both_ends(brokers) as (machine, shadow):
            brokers.kill("rabbitmq")
            await eventually(lambda: not machine.link.is_ready)
            machine.link.send(TO_SHADOW, Note(1))
            await eventually(lambda: machine.times_ready == shadow.times_ready == 2, seconds=120)
            machine.link.send(TO_SHADOW, Note(2))
            assert await eventually(lambda: shadow.numbers) == [2]

    asyncio.run(scenario())
    brokers.wait_until_ready()


def test_data_and_subscriptions_outlast_a_killed_redis(brokers):
    async def scenario():
        async with connect_redis(brokers.negotiator.collector) as redis:
            heard = listen(redis, "negotiator:*")
            assert await anext(heard) is None
            # A transaction, since Redis checks rights when it replays one.
            await (
                redis.pipeline()
                .set("negotiator:kept", "no")
                .set("negotiator:kept", "yes")
                .execute()
            )
            brokers.kill("redis")
            assert await anext(heard) is None
            assert await persistently(lambda: redis.getdel("negotiator:kept")) == "yes"
            await redis.publish("negotiator:news", "back")
            assert await anext(heard) == ("negotiator:news", "back")
            await heard.aclose()

    asyncio.run(scenario())
    brokers.wait_until_ready()


def test_a_refused_subscription_is_not_taken_for_an_outage(brokers):
    async def scenario():
        async with connect_redis(brokers.negotiator.collector) as redis:
            await anext(listen(redis, "queue:*"))

    with pytest.raises(KunturError, match="Redis refuses a command"):
        asyncio.run(scenario())


def test_a_cancellation_that_the_client_swallows_still_ends_the_call():
    async def swallowing():
        asyncio.current_task().cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(0)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(persistently(swallowing))
