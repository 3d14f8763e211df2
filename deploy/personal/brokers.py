"""A personal pool's own Redis and RabbitMQ, and the guests that may log in to them."""

import contextlib
import shutil
import socket
from collections.abc import Sequence
from typing import Self

import msgspec
import structlog

from ...shared.brokers.credentials import BrokerUrl, Credentials, HostPort
from ...shared.errors import KunturError
from ..brokers.accounts import (
    NEGOTIATOR,
    VHOST,
    BrokerAccount,
    credentials_of,
    new_accounts,
    write_credentials,
)
from ..brokers.programs import LOOPBACK
from ..brokers.rabbitmq import RabbitServer, reserve_port
from ..brokers.redis import RedisServer
from ..home import ADMIN, Home, PoolError, read_record, write_record
from .lifecycle import PoolPlan
from .listening import hosting_of, write_certificates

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
    """The brokers of one start of the pool. Ports and passwords that no one knows are new."""

    def __init__(self, home: Home, plan: PoolPlan) -> None:
        self._home = home
        accounts, guests = new_accounts(plan.machines, plan.schedds), GuestList.read(home)
        self._accounts = [*accounts, *guests.accounts]
        if plan.listen:
            write_certificates(home, plan.listen)
        if plan.listen and (port := plan.listen.port):
            self._reserved = [_reserve_chosen(each) for each in (port, port + 1)]
        else:
            self._reserved = [_reserve(port) for port in _ports_of_workers(home) or guests.ports]
        redis, amqp = (HostPort(LOOPBACK, held.getsockname()[1]) for held in self._reserved)
        secure, authority = ("s", str(home.trusted)) if plan.listen else ("", "")
        urls = (
            BrokerUrl(f"redis{secure}", "", "", (redis,), "", {}),
            BrokerUrl(f"amqp{secure}", "", "", (amqp,), VHOST, {}),
        )
        self._credentials = {e.user: credentials_of(e, *urls, authority) for e in accounts}
        self.servers = servers_of(home, plan, self._credentials[ADMIN], amqp.port, self._accounts)

    def write_files(self) -> None:
        shutil.rmtree(self._home.credentials_folder, ignore_errors=True)
        write_credentials(self._home, self._credentials)
        for server in self.servers:
            server.write_files(self._accounts)


def servers_of(
    home: Home,
    plan: PoolPlan,
    admin: Credentials,
    amqp_port: int,
    accounts: Sequence[BrokerAccount],
) -> tuple[RedisServer, RabbitServer]:
    programs, hosting = plan.programs, hosting_of(home, plan.listen)
    login = admin.collector, admin.authority
    return (
        RedisServer(home.redis, programs.redis.server, hosting, *login, lambda: accounts),
        RabbitServer(home.rabbitmq, programs.rabbitmq, hosting, amqp_port),
    )


def _ports_of_workers(home: Home) -> list[int]:
    """The ports of the last start, if there may be borrowed workers that know them."""
    with contextlib.suppress(KunturError):
        if home.source_files():
            last = Credentials.read(home.credentials(NEGOTIATOR))
            return [BrokerUrl.parse(url).servers[0].port for url in (last.collector, last.amqp)]
    return []


def _reserve(port: int) -> socket.socket:
    try:
        return reserve_port(port)
    except OSError:
        log.warning("port_taken", port=port, hint="admit any guests of this pool again")
        return reserve_port()


def _reserve_chosen(port: int) -> socket.socket:
    try:
        return reserve_port(port)
    except OSError as error:
        raise PoolError(
            f"The brokers cannot have port {port}: {error.strerror}. Give another with --listen."
        ) from None
