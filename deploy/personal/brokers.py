"""A personal pool's own Redis and RabbitMQ, on loopback."""

import shutil
import socket
from collections.abc import Sequence

import structlog

from ...shared.brokers.urls import BrokerUrl, Server
from .accounts import VHOST, Account, credentials_of, new_accounts, write_credentials
from .guests import GuestList
from .home import ADMIN, Home
from .hosting import LOOPBACK, BrokerServer, Hosting
from .programs import Programs
from .rabbitmq_server import RabbitServer, reserve_port
from .redis_server import RedisServer

log = structlog.get_logger()


class PrivateBrokers:
    """Ports and passwords are new with each start of the pool, but for those that guests know."""

    def __init__(
        self, home: Home, programs: Programs, machines: Sequence[str], schedds: Sequence[str]
    ) -> None:
        self._home = home
        accounts, guests = new_accounts(machines, schedds), GuestList.read(home)
        self._accounts = [*accounts, *guests.accounts]
        self._reserved = [_reserve(port) for port in guests.ports]
        redis, amqp = (Server(LOOPBACK, held.getsockname()[1]) for held in self._reserved)
        urls = (
            BrokerUrl("redis", "", "", (redis,), "", {}),
            BrokerUrl("amqp", "", "", (amqp,), VHOST, {}),
        )
        self._credentials = {each.user: credentials_of(each, *urls) for each in accounts}
        admin = self._credentials[ADMIN].collector
        self.servers = servers_of(home, programs, admin, amqp.port, self._accounts)

    def write_files(self) -> None:
        shutil.rmtree(self._home.credentials(ADMIN).parent, ignore_errors=True)
        write_credentials(self._home, self._credentials)
        for server in self.servers:
            server.write_files(self._accounts)


def servers_of(
    home: Home, programs: Programs, admin_url: str, amqp_port: int, accounts: Sequence[Account]
) -> tuple[BrokerServer, BrokerServer]:
    return (
        RedisServer(home.redis, programs.redis.server, Hosting(), admin_url, "", lambda: accounts),
        RabbitServer(home.rabbitmq, programs.rabbitmq, Hosting(), amqp_port),
    )


def _reserve(port: int) -> socket.socket:
    try:
        return reserve_port(port)
    except OSError:
        log.warning("port_taken", port=port, hint="admit this pool's guests again")
        return reserve_port()
