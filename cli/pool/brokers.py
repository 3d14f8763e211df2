"""A personal pool's own Redis and RabbitMQ, on loopback, as services for the master."""

import asyncio
import contextlib
import json
import os
import secrets
import shutil
import signal
import socket
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import msgspec
from redis.exceptions import BusyLoadingError

from ...shared.brokers import keys
from ...shared.brokers.credentials import Credentials
from ...shared.brokers.redis_link import OUTAGES, connect_redis
from ...shared.supervision.service import ALIVE, READY, Service
from . import accounts
from .accounts import BROKER_CONFIG, Account
from .home import ADMIN, Home, write_private
from .programs import Programs

_LOOPBACK = "127.0.0.1"
_EPMD_NAMES_REQUEST = b"\x00\x01n"
_AFTER_DAEMONS = 10  # their place in the order of stopping


class PrivateBrokers:
    """Ports and passwords are new with each start of the pool."""

    def __init__(
        self, home: Home, programs: Programs, machines: Sequence[str], schedds: Sequence[str]
    ) -> None:
        self._home = home
        self._programs = programs
        self._members = {keys.MACHINES: machines, keys.SCHEDDS: schedds}
        self._accounts = accounts.new_accounts(machines, schedds)
        self._reserved = {use: _reserve_port() for use in ("redis", "amqp", "epmd", "erlang")}
        self._ports = {use: held.getsockname()[1] for use, held in self._reserved.items()}
        admin = next(each for each in self._accounts if each.user == ADMIN)
        self._redis = connect_redis(self._credentials(admin).collector)
        self._enrolled = False

    def write_files(self) -> None:
        shutil.rmtree(self._home.credentials(ADMIN).parent, ignore_errors=True)
        for account in self._accounts:
            text = msgspec.json.encode(self._credentials(account)).decode()
            write_private(self._home.credentials(account.user), text)
        write_private(self._home.redis / "users.acl", accounts.redis_acl(self._accounts))
        self._write_rabbitmq_files()

    def services(self, logs: Path) -> list[Service]:
        return [self._redis_service(logs), self._epmd_service(logs), self._rabbitmq_service(logs)]

    def _credentials(self, account: Account) -> Credentials:
        login = f"{quote(account.user, safe='')}:{account.password}@{_LOOPBACK}"
        redis = f"redis://{login}:{self._ports['redis']}"
        amqp = f"amqp://{login}:{self._ports['amqp']}/{accounts.VHOST}"
        return Credentials(
            name=account.name,
            amqp=amqp if accounts.uses_rabbitmq(account) else "",
            collector=redis,
            queue=redis if account.role == "submit" else "",
        )

    def _write_rabbitmq_files(self) -> None:
        folder = self._home.rabbitmq
        # It stores nothing that must last, and an empty folder suits any version and any accounts.
        shutil.rmtree(folder, ignore_errors=True)
        settings = (BROKER_CONFIG / "rabbitmq.conf").read_text() + (
            f"\nlisteners.tcp.1 = {_LOOPBACK}:{self._ports['amqp']}"
            f"\ndistribution.listener.interface = {_LOOPBACK}"
            "\nload_definitions = definitions.json\n"
        )
        definitions = accounts.rabbitmq_definitions(self._accounts)
        write_private(folder / "rabbitmq.conf", settings)
        write_private(folder / "definitions.json", json.dumps(definitions, indent=1))
        write_private(folder / "enabled_plugins", "[].\n")
        write_private(folder / ".erlang.cookie", secrets.token_hex(24))

    def _redis_service(self, logs: Path) -> Service:
        return Service(
            kind="redis",
            label="redis",
            command=[
                *(self._programs.redis.server, str(BROKER_CONFIG / "redis.conf")),
                *("--bind", _LOOPBACK, "--port", str(self._ports["redis"])),
                *("--aclfile", "users.acl"),
            ],
            environment={"LANG": "C"},
            folder=self._home.redis,
            log=logs / "redis.log",
            stop_order=_AFTER_DAEMONS,
            probe=self._probe_redis,
        )

    def _epmd_service(self, logs: Path) -> Service:
        """Erlang's name server, which RabbitMQ would otherwise start detached, for all to reach."""
        epmd = os.path.join(self._programs.rabbitmq.erlang, "epmd")
        return Service(
            kind="epmd",
            label="epmd",
            command=[epmd, "-address", _LOOPBACK, "-port", str(self._ports["epmd"])],
            environment={},
            folder=self._home.rabbitmq,
            log=logs / "epmd.log",
            stop_signal=signal.SIGKILL,
            stop_order=_AFTER_DAEMONS + 1,
            probe=self._probe_epmd,
        )

    def _rabbitmq_service(self, logs: Path) -> Service:
        return Service(
            kind="rabbitmq",
            label="rabbitmq",
            command=[self._programs.rabbitmq.server],
            environment=self._rabbitmq_environment(),
            folder=self._home.rabbitmq,
            log=logs / "rabbitmq.log",
            stop_order=_AFTER_DAEMONS,
            after=["epmd"],
        )

    def _rabbitmq_environment(self) -> dict[str, str]:
        # RabbitMQ puts its paths into shell commands and patterns, so it is not told the real one.
        folder = "/proc/self/cwd"
        return {
            "PATH": f"{self._programs.rabbitmq.erlang}:{os.defpath}",
            "HOME": folder,
            "LANG": "C.UTF-8",
            "RABBITMQ_NODENAME": "kuntur@localhost",
            "RABBITMQ_DIST_PORT": str(self._ports["erlang"]),
            "RABBITMQ_CONF_ENV_FILE": f"{folder}/none",
            "RABBITMQ_CONFIG_FILE": f"{folder}/rabbitmq.conf",
            "RABBITMQ_CONFIG_FILES": f"{folder}/none",
            "RABBITMQ_ADVANCED_CONFIG_FILE": f"{folder}/advanced.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{folder}/enabled_plugins",
            "RABBITMQ_MNESIA_BASE": f"{folder}/data",
            "RABBITMQ_LOG_BASE": f"{folder}/log",
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",
            "ERL_EPMD_ADDRESS": _LOOPBACK,
            "ERL_EPMD_PORT": str(self._ports["epmd"]),
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "ERL_CRASH_DUMP_SECONDS": "0",
        }

    async def _probe_redis(self) -> str:
        """Redis is ready once it knows the pool's members."""
        try:
            await self._redis.ping()
            if not self._enrolled:
                await self._enrol()
        except BusyLoadingError:
            return ALIVE
        except OUTAGES:
            return ""
        return READY

    async def _enrol(self) -> None:
        async with self._redis.pipeline() as commands:
            for key, names in self._members.items():
                commands.delete(key)
                commands.sadd(key, *names)
            await commands.execute()
        self._enrolled = True

    async def _probe_epmd(self) -> str:
        with contextlib.suppress(OSError):
            reader, writer = await asyncio.open_connection(_LOOPBACK, self._ports["epmd"])
            with contextlib.closing(writer):
                writer.write(_EPMD_NAMES_REQUEST)
                if await reader.read():
                    return READY
        return ""


def _reserve_port() -> socket.socket:
    """A free port, which the kernel hands to no one else while a server may still listen on it."""
    holder = socket.socket()
    holder.bind((_LOOPBACK, 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return holder
