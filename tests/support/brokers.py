"""Real Redis and RabbitMQ with a pool's accounts and queues, but none of its daemons."""

import signal
import warnings

import pika
import redis

from kuntur.deploy.brokers.programs import find_programs
from kuntur.deploy.home import ADMIN, READER, Home
from kuntur.deploy.master.control import running_status
from kuntur.deploy.personal import lifecycle
from kuntur.deploy.personal.lifecycle import PoolPlan, UpOptions, config_text
from kuntur.shared.brokers import addresses, keys
from kuntur.shared.brokers.credentials import Credentials
from kuntur.shared.config.settings.master import BROKER_SOURCE

from .needs import check_mark
from .waiting import wait_until

MACHINES = ["m1", "m2"]
SCHEDDS = ["s1", "s2"]


class Brokers:
    """Each account's `Credentials`: `machine("m1")`, `schedd("s1")`, `negotiator` and so on."""

    def __init__(self, folder):
        self.home = Home(folder)

    def __enter__(self):
        check_mark("brokers")
        self.home.create()
        self.home.lock.touch()
        self.home.config.write_text(config_text(UpOptions(), 1, 1, ""))
        logs = self.home.path / "log"
        logs.mkdir(exist_ok=True)
        programs = find_programs(self.home.load_config()[BROKER_SOURCE], False, print)
        lifecycle.start_master(self.home, PoolPlan(programs, MACHINES, SCHEDDS, daemons=[]), logs)
        self.negotiator = self._read(addresses.NEGOTIATOR_ACCOUNT)
        self.reader = self._read(READER)
        self.admin = self._read(ADMIN)
        return self

    def __exit__(self, *_):
        lifecycle.down(self.home, print)

    def machine(self, name=MACHINES[0]):
        return self._read(addresses.machine_account(name))

    def schedd(self, name=SCHEDDS[0]):
        return self._read(addresses.submit_account(name))

    def clear_redis(self):
        """Leave only the sets of the pool's members."""
        with redis.Redis.from_url(self.admin.collector) as admin:
            admin.flushall()
            admin.sadd(keys.MACHINES, *MACHINES)
            admin.sadd(keys.SCHEDDS, *SCHEDDS)

    def clear_queues(self):
        """Of machines and shadows. A test that stops a transfer leaves messages in them."""
        for name in MACHINES:
            _purge(
                self.machine(name), addresses.machine_control(name), addresses.machine_data(name)
            )
        for name in SCHEDDS:
            _purge(self.schedd(name), addresses.shadow_control(name), addresses.shadow_data(name))

    def kill(self, kind):
        """Kill "redis" or "rabbitmq", which the master then restarts."""
        [process] = [
            each.process for each in running_status(self.home).entries if each.kind == kind
        ]
        process.send(signal.SIGKILL)
        wait_until(lambda: not process.is_alive, f"the end of {kind}")

    def wait_until_ready(self):
        wait_until(lambda: running_status(self.home).is_ready, "the brokers", timeout=120)

    def _read(self, account):
        return Credentials.read(self.home.credentials(account))


def _purge(credentials, *inboxes):
    with (
        warnings.catch_warnings(action="ignore", category=DeprecationWarning),
        pika.BlockingConnection(pika.URLParameters(credentials.amqp)) as connection,
    ):
        channel = connection.channel()
        for inbox in inboxes:
            channel.queue_purge(inbox.queue)
