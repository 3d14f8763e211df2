"""What each account may and may not do, asked of the real brokers."""

import asyncio
import contextlib
from urllib.parse import urlsplit

import pika
import pytest
import redis
from pika.exceptions import AMQPError, ChannelClosedByBroker

from kuntur.deploy.brokers.accounts import new_accounts, rabbitmq_definitions, redis_acl
from kuntur.deploy.home import PoolError
from kuntur.shared.brokers import addresses, keys
from kuntur.shared.brokers.redis_link import connect_redis
from kuntur.shared.collector.machines import (
    Heartbeat,
    advertise,
    count_machines,
    read_machines,
    withdraw,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*BlockingConnection:DeprecationWarning")

ACCESS_REFUSED = 403
PRECONDITION_FAILED = 406


@pytest.fixture
def accounts(brokers):
    brokers.clear_redis()
    return {
        "machine": brokers.machine("m1"),
        "schedd": brokers.schedd("s1"),
        "negotiator": brokers.negotiator,
        "reader": brokers.reader,
    }


def ask_redis(credentials, command):
    with redis.Redis.from_url(credentials.collector, protocol=2) as client:
        return client.execute_command(*command.split())


@contextlib.contextmanager
def channel_of(credentials):
    with pika.BlockingConnection(pika.URLParameters(credentials.amqp)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel


@pytest.mark.parametrize(
    ("who", "command"),
    [
        ("machine", "SET machine:m2:heartbeat x"),
        ("machine", "SET machine:m10:heartbeat x"),
        ("machine", "DEL machine:m2:ad"),
        ("machine", "PUBLISH machine:m2:heartbeat x"),
        ("machine", "PUBLISH negotiator:significant x"),
        ("machine", "SADD pool:machines m3"),
        ("machine", "HSET queue:s1:job:1.0 JobStatus 4"),
        ("machine", "HGETALL queue:s1:job:1.0"),
        ("machine", "PSUBSCRIBE schedd:*:demand"),
        ("machine", "SCAN 0"),
        ("machine", "GET master:m2:settings"),
        ("machine", "SET master:m1:settings x"),
        ("machine", "SET master:m2:order:1 x"),
        ("machine", "GETDEL master:m2:order:1"),
        ("machine", "SET master:m2:reply:1 x"),
        ("machine", "PSUBSCRIBE master:m2:orders"),
        ("schedd", "GET master:m1:settings"),
        ("schedd", "SET master:m1:order:1 x"),
        ("schedd", "PUBLISH master:m1:orders 1"),
        ("schedd", "PSUBSCRIBE enrol:*:requests"),
        ("machine", "EVAL return(1) 0"),
        ("schedd", "HGETALL queue:s2:meta"),
        ("schedd", "HGETALL private:s2:environments:1"),
        ("schedd", "HSET schedd:s2:ad a b"),
        ("schedd", "SET machine:m1:heartbeat x"),
        ("schedd", "PUBLISH machine:m1:heartbeat x"),
        ("schedd", "PUBLISH schedd:s2:demand x"),
        ("schedd", "PUBLISH negotiator:significant x"),
        ("schedd", "FLUSHALL"),
        ("negotiator", "HGETALL queue:s1:meta"),
        ("negotiator", "HSET schedd:s1:demand a b"),
        ("negotiator", "PUBLISH schedd:s1:demand x"),
        ("negotiator", "SCAN 0"),
        ("reader", "HGETALL private:s1:environments:1"),
        ("reader", "DEL queue:s1:meta"),
        ("reader", "PUBLISH schedd:s1:demand x"),
        ("reader", "CONFIG GET dir"),
        ("reader", "EVAL return(1) 0"),
    ],
)
def test_redis_refuses(accounts, who, command):
    with pytest.raises(redis.exceptions.NoPermissionError):
        ask_redis(accounts[who], command)


@pytest.mark.parametrize(
    ("who", "command"),
    [
        ("schedd", "XADD queue:s1:events * a b"),
        ("schedd", "HSET private:s1:environments:1 a b"),
        ("schedd", "EVAL return(redis.call('INCR',KEYS[1])) 1 queue:s1:n"),
        ("schedd", "SCAN 0 MATCH queue:s1:*"),
        ("schedd", "PUBLISH schedd:s1:demand x"),
        ("schedd", "HGETALL schedd:s2:ad"),
        ("schedd", "PSUBSCRIBE negotiator:significant"),
        ("schedd", "PSUBSCRIBE machine:*:heartbeat"),
        ("negotiator", "INCR negotiator:epoch"),
        ("negotiator", "PUBLISH negotiator:significant x"),
        ("negotiator", "PSUBSCRIBE machine:*:heartbeat schedd:*:demand"),
        ("reader", "HGETALL queue:s1:meta"),
        ("reader", "SCAN 0"),
        ("reader", "INFO memory"),
    ],
)
def test_redis_allows(accounts, who, command):
    assert ask_redis(accounts[who], command) is not None


def test_a_machine_advertises_to_the_others(accounts):
    async def scenario():
        async with (
            connect_redis(accounts["machine"].collector) as machine,
            connect_redis(accounts["negotiator"].collector) as negotiator,
        ):
            await advertise(machine, "m1", Heartbeat("i", 1, 1, [], {}), {"Cpus": "2"}, 60)
            assert [each.ad for each in await read_machines(negotiator)] == [{"Cpus": "2"}]
            assert await count_machines(machine) == 2
            await withdraw(machine, "m1")
            assert await read_machines(negotiator) == []

    asyncio.run(scenario())


def test_no_default_account_lets_anyone_in(brokers):
    port = urlsplit(brokers.reader.collector).port
    for login in ({}, {"username": "default", "password": "any"}):
        with pytest.raises(redis.exceptions.AuthenticationError):
            redis.Redis("127.0.0.1", port, retry=None, **login).get(keys.NEGOTIATOR_EPOCH)
    port = urlsplit(brokers.negotiator.amqp).port
    with pytest.raises(AMQPError, match="ACCESS_REFUSED"):
        pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", port))


@pytest.mark.parametrize(
    ("sender", "receiver", "address"),
    [
        ("machine", "schedd", addresses.shadow_control("s1")),
        ("machine", "schedd", addresses.shadow_data("s1")),
        ("negotiator", "schedd", addresses.schedd("s1")),
        ("negotiator", "machine", addresses.machine_control("m1")),
        ("schedd", "machine", addresses.machine_data("m1")),
        ("schedd", "negotiator", addresses.NEGOTIATOR),
    ],
)
def test_rabbitmq_carries(accounts, sender, receiver, address):
    with channel_of(accounts[sender]) as out, channel_of(accounts[receiver]) as into:
        into.queue_purge(address.queue)
        out.basic_publish(address.exchange, address.queue, b"hello", mandatory=True)
        assert into.basic_get(address.queue, auto_ack=True)[2] == b"hello"


@pytest.mark.parametrize(
    ("who", "method", "arguments"),
    [
        ("machine", "basic_get", ["startd.m2.control"]),
        ("machine", "basic_get", ["shadow.s1.control"]),
        ("machine", "basic_publish", ["machines", "startd.m2.control", b""]),
        ("machine", "basic_publish", ["offers", "schedd.s1", b""]),
        ("machine", "basic_publish", ["", "negotiator", b""]),
        ("machine", "queue_declare", ["mine", False, True]),
        ("machine", "queue_bind", ["startd.m1.data", "machines", "startd.m2.data"]),
        ("machine", "queue_delete", ["startd.m1.data"]),
        ("schedd", "basic_get", ["schedd.s2"]),
        ("schedd", "basic_publish", ["reports", "shadow.s2.control", b""]),
        ("negotiator", "basic_get", ["startd.m1.data"]),
        ("negotiator", "basic_publish", ["reports", "shadow.s1.control", b""]),
    ],
)
def test_rabbitmq_refuses(accounts, who, method, arguments):
    with channel_of(accounts[who]) as channel, pytest.raises(ChannelClosedByBroker) as refusal:
        getattr(channel, method)(*arguments)
    assert refusal.value.reply_code == ACCESS_REFUSED


def test_a_machine_cannot_sign_as_another(accounts):
    forged = pika.BasicProperties(user_id=addresses.machine_account("m2"))
    with (
        channel_of(accounts["machine"]) as channel,
        pytest.raises(ChannelClosedByBroker) as refusal,
    ):
        channel.basic_publish(*addresses.shadow_control("s1"), b"", forged)
    assert refusal.value.reply_code == PRECONDITION_FAILED


@pytest.mark.parametrize("name", ["", "*", "a b", "a:b", "a\nuser x on", "../a", "a" * 201])
def test_a_name_that_would_widen_a_rule_is_refused(name):
    with pytest.raises(PoolError, match="a name starts with"):
        new_accounts([name], ["s"])


def test_the_brokers_files_hold_no_password():
    accounts = new_accounts(["m"], ["s"])
    written = redis_acl(accounts) + str(rabbitmq_definitions(accounts))
    assert not any(account.password in written for account in accounts)
