"""A pool's own RabbitMQ, as services for the master."""

import asyncio
import contextlib
import json
import os
import secrets
import shutil
import signal
import socket
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ...shared.supervision.service import READY, Service
from .accounts import BROKER_CONFIG, Account, rabbitmq_definitions, rabbitmq_user
from .home import write_private
from .hosting import AFTER_DAEMONS, IDENTITY_FILE, LOOPBACK, Hosting
from .programs import RabbitPrograms

_EPMD_NAMES_REQUEST = b"\x00\x01n"
_START_SECONDS = 1800  # it declares two queues for each machine before it says a word


class Administration(NamedTuple):
    """The HTTP API, on loopback, through which accounts change while the broker runs."""

    account: Account
    port: int


class RabbitServer:
    def __init__(
        self,
        folder: Path,
        programs: RabbitPrograms,
        hosting: Hosting,
        port: int,
        administration: Administration | None = None,
    ) -> None:
        self._folder = folder
        self._programs = programs
        self._hosting = hosting
        self._port = port
        self._administration = administration

    def write_files(self, accounts: Sequence[Account]) -> None:
        # It stores nothing that must last, and an empty folder suits any version and any accounts.
        shutil.rmtree(self._folder, ignore_errors=True)
        self._hosting.prepare(self._folder)
        settings = [(BROKER_CONFIG / "rabbitmq.conf").read_text(), *self._settings()]
        plugins = "rabbitmq_management" if self._administration else ""
        write_private(self._folder / "rabbitmq.conf", "\n".join(settings) + "\n")
        write_private(self._folder / "enabled_plugins", f"[{plugins}].\n")
        write_private(self._folder / ".erlang.cookie", secrets.token_hex(24))
        self.write_accounts(accounts)

    def write_accounts(self, accounts: Sequence[Account]) -> None:
        definitions = rabbitmq_definitions(accounts)
        if self._administration:
            definitions["users"].append(
                rabbitmq_user(self._administration.account, "administrator")
            )
        write_private(self._folder / "definitions.json", json.dumps(definitions, indent=1))

    def services(self, logs: Path) -> list[Service]:
        return [self._epmd_service(logs), self._rabbitmq_service(logs)]

    def _settings(self) -> list[str]:
        lines = [
            f"distribution.listener.interface = {LOOPBACK}",
            "load_definitions = definitions.json",
        ]
        if self._hosting.identity:
            lines += ["listeners.tcp = none", f"listeners.ssl.1 = {self._port}"]
            lines += _tls_settings("ssl_options")
        else:
            lines.append(f"listeners.tcp.1 = {LOOPBACK}:{self._port}")
        if self._administration:
            lines += [
                f"management.ssl.ip = {LOOPBACK}",
                f"management.ssl.port = {self._administration.port}",
                *_tls_settings("management.ssl"),
                "management.disable_stats = true",
                "management_agent.disable_metrics_collector = true",
            ]
        return lines

    @cached_property
    def _reserved(self) -> dict[str, socket.socket]:
        return {use: reserve_port() for use in ("epmd", "erlang")}

    def _port_of(self, use: str) -> int:
        return int(self._reserved[use].getsockname()[1])

    def _epmd_service(self, logs: Path) -> Service:
        """Erlang's name server, which RabbitMQ would otherwise start detached, for all to reach."""
        epmd = os.path.join(self._programs.erlang, "epmd")
        return Service(
            kind="epmd",
            label="epmd",
            command=[epmd, "-address", LOOPBACK, "-port", str(self._port_of("epmd"))],
            environment={},
            folder=self._folder,
            log=logs / "epmd.log",
            stop_signal=signal.SIGKILL,
            stop_order=AFTER_DAEMONS + 1,
            probe=self._probe_epmd,
            user=self._hosting.user,
        )

    def _rabbitmq_service(self, logs: Path) -> Service:
        return Service(
            kind="rabbitmq",
            label="rabbitmq",
            command=[self._programs.server],
            environment=self._environment(),
            folder=self._folder,
            log=logs / "rabbitmq.log",
            stop_order=AFTER_DAEMONS,
            after=["epmd"],
            start_seconds=_START_SECONDS,
            repair=self._discard_data,
            user=self._hosting.user,
        )

    def _discard_data(self) -> str:
        """A full disk can leave files that it cannot start from, and none of them must last."""
        shutil.rmtree(self._folder / "data", ignore_errors=True)
        return ""  # which leaves the next start to the usual delay

    def _environment(self) -> dict[str, str]:
        # RabbitMQ puts its paths into shell commands and patterns, so it is not told the real one.
        folder = "/proc/self/cwd"
        return {
            "PATH": f"{self._programs.erlang}:{os.defpath}",
            "HOME": folder,
            "LANG": "C.UTF-8",
            "RABBITMQ_NODENAME": "kuntur@localhost",
            "RABBITMQ_DIST_PORT": str(self._port_of("erlang")),
            "RABBITMQ_CONF_ENV_FILE": f"{folder}/none",
            "RABBITMQ_CONFIG_FILE": f"{folder}/rabbitmq.conf",
            "RABBITMQ_CONFIG_FILES": f"{folder}/none",
            "RABBITMQ_ADVANCED_CONFIG_FILE": f"{folder}/advanced.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{folder}/enabled_plugins",
            "RABBITMQ_MNESIA_BASE": f"{folder}/data",
            "RABBITMQ_LOG_BASE": f"{folder}/log",
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",
            "ERL_EPMD_ADDRESS": LOOPBACK,
            "ERL_EPMD_PORT": str(self._port_of("epmd")),
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            # Every minute it would boot a second Erlang, only to make sure of an epmd. Once its own
            # boot is over, any other that it starts just prints its version.
            "ERL_ZFLAGS": """-eval 'os:putenv("ERL_ZFLAGS","+V")'""",
            "ERL_CRASH_DUMP_SECONDS": "0",
        }

    async def _probe_epmd(self) -> str:
        with contextlib.suppress(OSError):
            reader, writer = await asyncio.open_connection(LOOPBACK, self._port_of("epmd"))
            with contextlib.closing(writer):
                writer.write(_EPMD_NAMES_REQUEST)
                if await reader.read():
                    return READY
        return ""


def reserve_port(port: int = 0) -> socket.socket:
    """A free port, which the kernel hands to no one else while a server may still listen on it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, port != 0)
    holder.bind((LOOPBACK, port))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return holder


def _tls_settings(prefix: str) -> list[str]:
    return [f"{prefix}.{part} = {IDENTITY_FILE}" for part in ("certfile", "keyfile")]
