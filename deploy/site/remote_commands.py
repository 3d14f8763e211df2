"""Runs an administrator's command on other hosts: the manager's side, and each master's.

Only Redis's administrator can store an order, and only its host can read it. The host takes it with
GETDEL, and the sender deletes what was not taken in time. So an order is obeyed at once or never,
and never twice. A message on a channel tells the host to look.
"""

import asyncio
import json
import secrets
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress

import msgspec
import structlog
from redis.asyncio import Redis

from ...shared.agent.types import boot_time
from ...shared.brokers.keys import MasterKeys
from ...shared.brokers.redis_link import OUTAGES, connect_redis, listen
from ...shared.daemon.runtime import end_tasks
from ..brokers.redis import redis_session
from ..home import SiteHome
from ..master.supervisor import CommandOutput
from .central_settings import stored_copy
from .records import HostRecord, Roster

RunCommand = Callable[[Sequence[str], dict[str, str], float], Awaitable[CommandOutput]]

_COMMANDS = ("config_val", "off", "on", "reconfig", "restart")
_TAKE_SECONDS = 10
_RUN_SECONDS = 150
_REPLY_SECONDS = _RUN_SECONDS + 10
_MAX_REPLY_BYTES = 2**22
_POLL_SECONDS = 0.1
_POLLS_PER_CALL = 10  # a host that was reconnecting has missed the earlier calls
_LAST_REPLY_SECONDS = 10
_REMEMBERED_ORDERS = 100

log = structlog.get_logger()


async def run_on_hosts(
    home: SiteHome, hosts: Collection[str], words: Sequence[str]
) -> dict[str, CommandOutput]:
    """Run `kuntur WORDS` on the hosts at once. One that does not answer counts as having failed."""
    async with redis_session(Roster.read(home).brokers.redis, str(home.trusted)) as redis:
        return await RemoteOrder(redis, hosts).send(words)


class RemoteOrder:
    """One command for several hosts, from its sending until the last reply."""

    def __init__(self, redis: Redis, hosts: Collection[str]) -> None:
        self._redis = redis
        self._id = secrets.token_hex(16)
        self._waiting = [MasterKeys(host) for host in hosts]
        self._replies: dict[str, CommandOutput] = {}

    async def send(self, words: Sequence[str]) -> dict[str, CommandOutput]:
        try:
            async with self._redis.pipeline() as commands:
                for host in self._waiting:
                    commands.set(host.order(self._id), json.dumps(words), ex=3 * _TAKE_SECONDS)
                await commands.execute()
            await self._collect(_TAKE_SECONDS, calls=True)
        finally:
            await self._withdraw()
        await self._collect(_REPLY_SECONDS, calls=False)
        for host in list(self._waiting):
            self._fail(host, "took the order but did not answer, so it may have obeyed")
        return self._replies

    async def _collect(self, seconds: float, calls: bool) -> None:
        deadline, polls = time.monotonic() + seconds, 0
        while self._waiting and time.monotonic() < deadline:
            hosts = list(self._waiting)
            async with self._redis.pipeline(transaction=False) as commands:
                for host in hosts:
                    commands.getrange(host.reply(self._id), 0, _MAX_REPLY_BYTES)
                for host in hosts if calls and polls % _POLLS_PER_CALL == 0 else ():
                    commands.publish(host.orders, self._id)
                texts = await commands.execute()
            for host, text in zip(hosts, texts, strict=False):
                if text:
                    self._take_reply(host, text)
            polls += 1
            await asyncio.sleep(_POLL_SECONDS)

    def _take_reply(self, host: MasterKeys, text: str) -> None:
        try:
            self._replies[host.name] = msgspec.convert(json.loads(text), CommandOutput)
        except (ValueError, RecursionError, msgspec.ValidationError):
            self._fail(host, "gave an answer that is too long, or cannot be read")
        else:
            self._waiting.remove(host)

    async def _withdraw(self) -> None:
        for host in list(self._waiting):
            if await self._redis.delete(host.order(self._id)):
                self._fail(host, "did not answer, and will not get this order later")

    def _fail(self, host: MasterKeys, how: str) -> None:
        self._waiting.remove(host)
        self._replies[host.name] = CommandOutput(1, "", f"ERROR: its master {how}.")


class OrderListener:
    """In a host's master: runs the manager's orders, and catches up with the central settings."""

    def __init__(self, home: SiteHome, host: HostRecord, run: RunCommand) -> None:
        credentials = host.credentials(home)
        self._home = home
        self._keys = MasterKeys(host.name)
        self._redis = connect_redis(credentials.collector, credentials.authority)
        self._run = run
        self._orders: set[asyncio.Task[None]] = set()
        self._taken: deque[str] = deque(maxlen=_REMEMBERED_ORDERS)
        self._tried: str | None = None  # the latest settings that it has had `reconfig` look at

    async def listen(self) -> None:
        async for message in listen(self._redis, self._keys.orders):
            task = asyncio.create_task(self._answer(message[1] if message else ""))
            self._orders.add(task)
            task.add_done_callback(self._orders.discard)

    async def finish(self) -> None:
        """Let the orders under way send their replies. One of them may be why the master stops."""
        if self._orders:
            await asyncio.wait(self._orders, timeout=_LAST_REPLY_SECONDS)
        await end_tasks(self._orders)
        await self._redis.aclose()

    async def _answer(self, order: str) -> None:
        with suppress(*OUTAGES):
            asked = boot_time()
            text = await self._redis.getdel(self._keys.order(order)) if order else None
            if not text:
                if order not in self._taken:  # as opposed to a repeated call
                    await self._catch_up()
                return
            self._taken.append(order)
            words = json.loads(text)
            if boot_time() > asked + _TAKE_SECONDS:  # as on a host that was suspended meanwhile
                output = CommandOutput(1, "", "ERROR: the order came late, and was not obeyed.")
            elif words[0] not in _COMMANDS:
                output = CommandOutput(1, "", "ERROR: this host has an older release of Kuntur.")
            else:
                output = await self._command(words)
            await self._redis.set(self._keys.reply(order), json.dumps(output), ex=_REPLY_SECONDS)

    async def _catch_up(self) -> None:
        """After a new connection or a missed order, the published settings may be newer."""
        text = await self._redis.get(self._keys.settings)
        if text is not None and text not in (self._tried, stored_copy(self._home)):
            self._tried = str(text)
            await self._command(["reconfig"])

    async def _command(self, words: Sequence[str]) -> CommandOutput:
        # With no state folder, a personal pool of root's cannot stand in for the shared one.
        environment = {**self._home.environment(), "XDG_STATE_HOME": "/nonexistent"}
        command = [sys.executable, "-P", "-m", "kuntur.cli", *words]
        output = await self._run(command, environment, _RUN_SECONDS)
        log.info("command_run", words=words, status=output.status, error=output.stderr or None)
        return output
