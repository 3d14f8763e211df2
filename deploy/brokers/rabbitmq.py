"""Runs a pool's own RabbitMQ under the master, and changes the accounts of any running RabbitMQ."""

import asyncio
import base64
import contextlib
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from ...shared.brokers.credentials import BrokerUrl, tls_context
from ..home import PoolError, write_private
from ..master.supervisor import READY, Service
from .accounts import (
    BROKER_CONFIG,
    VHOST,
    BrokerAccount,
    queues_of,
    rabbitmq_definitions,
    rabbitmq_user,
    uses_rabbitmq,
)
from .programs import AFTER_DAEMONS, IDENTITY_FILE, LOOPBACK, Hosting, RabbitPrograms

_EPMD_NAMES_REQUEST = b"\x00\x01n"
_START_SECONDS = 1800  # it declares two queues for each machine before it sends a notification
_API_SECONDS = 120
_ERLANG_PORT_FILE = "erlang_port"


class ManagementApi(NamedTuple):
    """The HTTP API, on loopback, through which accounts change while the broker runs."""

    account: BrokerAccount
    port: int


@dataclass
class RabbitServer:
    """A RabbitMQ that the master runs, with its own epmd. Its methods match `RedisServer`'s."""

    folder: Path
    programs: RabbitPrograms
    hosting: Hosting
    port: int
    management_api: ManagementApi | None = None

    def write_files(self, accounts: Sequence[BrokerAccount]) -> None:
        # It stores nothing that must last, and an empty folder suits any version and any accounts.
        shutil.rmtree(self.folder, ignore_errors=True)
        self.hosting.prepare(self.folder)
        settings = [(BROKER_CONFIG / "rabbitmq.conf").read_text(), *self._settings()]
        plugins = "rabbitmq_management" if self.management_api else ""
        write_private(self.folder / "rabbitmq.conf", "\n".join(settings) + "\n")
        write_private(self.folder / "enabled_plugins", f"[{plugins}].\n")
        write_private(self.folder / ".erlang.cookie", secrets.token_hex(24))
        write_private(self.folder / _ERLANG_PORT_FILE, str(self._port_of("erlang")))
        self.write_accounts(accounts)

    def write_accounts(self, accounts: Sequence[BrokerAccount]) -> None:
        definitions = rabbitmq_definitions(accounts)
        if self.management_api:
            definitions["users"].append(rabbitmq_user(self.management_api.account, "administrator"))
        write_private(self.folder / "definitions.json", json.dumps(definitions, indent=1))

    def _settings(self) -> list[str]:
        lines = [
            f"distribution.listener.interface = {LOOPBACK}",
            "load_definitions = definitions.json",
        ]
        if self.hosting.identity:
            places = [f"{each}:{self.port}" for each in self.hosting.addresses] or [str(self.port)]
            lines += [f"listeners.ssl.{number} = {each}" for number, each in enumerate(places, 1)]
            lines += ["listeners.tcp = none", *_tls_settings("ssl_options")]
        else:
            lines.append(f"listeners.tcp.1 = {LOOPBACK}:{self.port}")
        if self.management_api:
            lines += [
                f"management.ssl.ip = {LOOPBACK}",
                f"management.ssl.port = {self.management_api.port}",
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

    def services(self, logs: Path) -> list[Service]:
        # RabbitMQ would otherwise start Erlang's name server detached, for all to reach.
        epmd = os.path.join(self.programs.erlang, "epmd")
        name_server = Service(
            kind="epmd",
            label="epmd",
            command=[epmd, "-address", LOOPBACK, "-port", str(self._port_of("epmd"))],
            environment={},
            folder=self.folder,
            log=logs / "epmd.log",
            stop_signal=signal.SIGKILL,
            stop_order=AFTER_DAEMONS + 1,
            probe=self._probe_epmd,
            user=self.hosting.user,
        )
        broker = Service(
            kind="rabbitmq",
            label="rabbitmq",
            command=[self.programs.server],
            environment=self._environment(),
            folder=self.folder,
            log=logs / "rabbitmq.log",
            stop_order=AFTER_DAEMONS,
            after=["epmd"],
            start_seconds=_START_SECONDS,
            repair=self._discard_data,
            user=self.hosting.user,
        )
        return [name_server, broker]

    def _discard_data(self) -> str:
        """Delete its data, which need not last. A full disk can leave files that stop its start."""
        shutil.rmtree(self.folder / "data", ignore_errors=True)
        return ""  # which leaves the next start to the usual delay

    def _environment(self) -> dict[str, str]:
        # RabbitMQ puts its paths into shell commands and patterns, so it is not told the real one.
        folder = "/proc/self/cwd"
        return {
            "PATH": f"{self.programs.erlang}:{os.defpath}",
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


class RabbitAccounts:
    """Makes and deletes accounts and queues in a running RabbitMQ, through its management API."""

    def __init__(self, url: str, apis: Sequence[str], authority: str) -> None:
        """`url` gives the administrator and the virtual host. Any one of `apis` will do."""
        self._url = BrokerUrl.parse(url)
        self._apis = apis
        self._authority = authority

    async def users(self) -> set[str]:
        return {user["name"] for user in await self._call("GET", "users")}

    async def change(
        self, remove: Sequence[BrokerAccount], add: Sequence[BrokerAccount]
    ) -> list[str]:
        """Delete accounts, then make or update others. A cluster spreads this to all its nodes."""
        for account in filter(uses_rabbitmq, remove):
            await self._remove(account)
        if add := [account for account in add if uses_rabbitmq(account)]:
            replicated = len(self._url.servers) > 1 or len(await self._call("GET", "nodes")) > 1
            definitions = rabbitmq_definitions(add, self._url.path, replicated)
            await self._call("POST", "definitions", body=definitions)
        return []

    async def _remove(self, account: BrokerAccount) -> None:
        vhost = self._url.path
        await self._call("DELETE", "users", account.user)  # which closes its connections
        everything = dict.fromkeys(("configure", "write", "read"), ".*")
        await self._call("PUT", "vhosts", vhost, body={})
        await self._call("PUT", "permissions", vhost, self._url.user, body=everything)
        for address in queues_of(account):
            await self._call("DELETE", "queues", vhost, address.queue)

    async def _call(self, method: str, *parts: str, body: object = None) -> Any:
        path = "/api/" + "/".join(quote(part, safe="") for part in parts)
        failures = []
        for api in self._apis:
            try:
                status, answer = await asyncio.to_thread(self._request, api, method, path, body)
                if status < HTTPStatus.MULTIPLE_CHOICES:
                    return json.loads(answer or "null")
            except (OSError, HTTPException, ValueError) as error:
                failures.append(f"RabbitMQ's management API at {api}: {error}")
                continue
            if (method, status) == ("DELETE", HTTPStatus.NOT_FOUND):
                return None
            if status == HTTPStatus.UNAUTHORIZED:
                answer = f"{self._url.user} has another password, or lacks the administrator tag"
            failures.append(f"RabbitMQ's management API at {api}: {status} {answer[:300]}")
        raise PoolError("\n".join(failures))

    def _request(self, api: str, method: str, path: str, body: object) -> tuple[int, str]:
        url = urlsplit(api)
        connection = HTTPConnection(url.netloc, timeout=_API_SECONDS)
        if url.scheme == "https":
            context = tls_context(self._authority)
            connection = HTTPSConnection(url.netloc, timeout=_API_SECONDS, context=context)
        login = base64.b64encode(f"{self._url.user}:{self._url.password}".encode()).decode()
        headers = {"Authorization": f"Basic {login}", "Content-Type": "application/json"}
        text = None if body is None else json.dumps(body)
        with contextlib.closing(connection):
            connection.request(method, url.path.rstrip("/") + path, text, headers)
            response = connection.getresponse()
            return response.status, response.read().decode(errors="replace")


# These are the functions that rabbitmqctl calls. What is already gone counts as deleted.
_CHANGE_ACCOUNTS = """
[catch rabbit_auth_backend_internal:delete_user(User, <<"kuntur">>) || User <- [{users}]],
[rabbit_amqqueue:delete(Queue, false, false, <<"kuntur">>) || Name <- [{queues}],
    {{ok, Queue}} <- [rabbit_amqqueue:lookup(rabbit_misc:r({vhost}, queue, Name))]],
rabbit_definitions:import_raw(base64:decode({definitions})).
"""


@dataclass
class LocalRabbitAccounts:
    """Makes and deletes accounts and queues in a `RabbitServer` that has no management API.

    That API would slow the start of every personal pool, and rabbitmqctl takes seconds.
    """

    folder: Path
    programs: RabbitPrograms

    async def change(self, remove: Sequence[BrokerAccount], add: Sequence[BrokerAccount]) -> None:
        """Delete accounts, then make or update others."""
        definitions = json.dumps(rabbitmq_definitions(add)).encode()
        script = _CHANGE_ACCOUNTS.format(
            users=_binaries(*(account.user for account in remove)),
            queues=_binaries(*(each.queue for account in remove for each in queues_of(account))),
            vhost=_binaries(VHOST),
            definitions=_binaries(base64.b64encode(definitions).decode()),
        )
        await asyncio.to_thread(self._evaluate, script)

    def _evaluate(self, script: str) -> None:
        program = Path(self.programs.erlang, "erl").resolve().with_name("erl_call")
        port = (self.folder / _ERLANG_PORT_FILE).read_text()
        result = subprocess.run(
            [program, "-address", f"{LOOPBACK}:{port}", "-R", "-e", "-timeout", str(_API_SECONDS)],
            input=script,
            env={"HOME": str(self.folder)},  # which has the cookie
            capture_output=True,
            text=True,
        )
        if result.stdout.strip() != "{ok, ok}":
            said = (result.stderr or result.stdout).strip()[:300]
            raise PoolError(f"RabbitMQ does not take a change of accounts: {said}")


def _binaries(*texts: str) -> str:
    """Erlang's spelling of names or base64, in which nothing needs an escape."""
    return ", ".join(f'<<"{text}">>' for text in texts)
