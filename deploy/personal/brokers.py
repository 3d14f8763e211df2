"""A personal pool's own Redis and RabbitMQ, on loopback, and the guests that may log in to them."""

import shutil
import socket
from collections.abc import Sequence
from typing import Self

import msgspec
import structlog

from ...shared.brokers.credentials import BrokerUrl, HostPort
from ..brokers.accounts import VHOST, BrokerAccount, credentials_of, new_accounts, write_credentials
from ..brokers.programs import LOOPBACK, BrokerPrograms, Hosting
from ..brokers.rabbitmq import RabbitServer, reserve_port
from ..brokers.redis import RedisServer
from ..home import ADMIN, Home, read_record, write_record
from .lifecycle import PoolPlan

log = structlog.get_logger()


class GuestList(msgspec.Struct):
    """The accounts of the submit hosts that may flock here, and the ports that they know."""

    accounts: list[BrokerAccount] = []
    ports: tuple[int, int] = (0, 0)  # of Redis and RabbitMQ

    @classmethod
    def read(cls, home: Home) -> Self:
        return read_record(home.guests, cls) or cls()

    def write(self, home: Home) -> None:
        if self.accounts:
            write_record(home.guests, self)
        else:
            home.guests.unlink(missing_ok=True)


class PrivateBrokers:
    """The brokers of one start of the pool. Ports and passwords are new, except guests'."""

    def __init__(self, home: Home, plan: PoolPlan) -> None:
        self._home = home
        accounts, guests = new_accounts(plan.machines, plan.schedds), GuestList.read(home)
        self._accounts = [*accounts, *guests.accounts]
        self._reserved = [_reserve(port) for port in guests.ports]
        redis, amqp = (HostPort(LOOPBACK, held.getsockname()[1]) for held in self._reserved)
        urls = (
            BrokerUrl("redis", "", "", (redis,), "", {}),
            BrokerUrl("amqp", "", "", (amqp,), VHOST, {}),
        )
        self._credentials = {each.user: credentials_of(each, *urls) for each in accounts}
        admin = self._credentials[ADMIN].collector
        self.servers = servers_of(home, plan.programs, admin, amqp.port, self._accounts)

    def write_files(self) -> None:
        shutil.rmtree(self._home.credentials_folder, ignore_errors=True)
        write_credentials(self._home, self._credentials)
        for server in self.servers:
            server.write_files(self._accounts)


def servers_of(
    home: Home,
    programs: BrokerPrograms,
    admin_url: str,
    amqp_port: int,
    accounts: Sequence[BrokerAccount],
) -> tuple[RedisServer, RabbitServer]:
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
