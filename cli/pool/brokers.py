"""A personal pool's own Redis and RabbitMQ, on loopback."""

import shutil
from collections.abc import Sequence

from ...shared.brokers.urls import BrokerUrl, Server
from .accounts import VHOST, credentials_of, new_accounts, write_credentials
from .home import ADMIN, Home
from .hosting import LOOPBACK, BrokerServer, Hosting
from .programs import Programs
from .rabbitmq_server import RabbitServer, reserve_port
from .redis_server import RedisServer


class PrivateBrokers:
    """Ports and passwords are new with each start of the pool."""

    def __init__(
        self, home: Home, programs: Programs, machines: Sequence[str], schedds: Sequence[str]
    ) -> None:
        self._home = home
        self._accounts = accounts = new_accounts(machines, schedds)
        self._reserved = reserve_port(), reserve_port()
        redis, amqp = (Server(LOOPBACK, held.getsockname()[1]) for held in self._reserved)
        urls = (
            BrokerUrl("redis", "", "", (redis,), "", {}),
            BrokerUrl("amqp", "", "", (amqp,), VHOST, {}),
        )
        self._credentials = {each.user: credentials_of(each, *urls) for each in accounts}
        admin = self._credentials[ADMIN].collector
        self.servers: list[BrokerServer] = [
            RedisServer(home.redis, programs.redis.server, Hosting(), admin, "", lambda: accounts),
            RabbitServer(home.rabbitmq, programs.rabbitmq, Hosting(), amqp.port),
        ]

    def write_files(self) -> None:
        shutil.rmtree(self._home.credentials(ADMIN).parent, ignore_errors=True)
        write_credentials(self._home, self._credentials)
        for server in self.servers:
            server.write_files(self._accounts)
