"""Runs and repairs a pool's own Redis, and changes the accounts of any running Redis."""

import mmap
import os
import re
import shutil
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import BusyLoadingError, ResponseError

from ...shared.brokers.credentials import BrokerUrl, HostPort, tls_context
from ...shared.brokers.redis_link import OUTAGES, Sentinels, connect_redis
from ..home import PoolError, write_private
from ..master.supervisor import ALIVE, READY, Service
from .accounts import BROKER_CONFIG, MEMBER_SETS, BrokerAccount, redis_acl, redis_rules
from .programs import AFTER_DAEMONS, IDENTITY_FILE, LOOPBACK, Hosting


@dataclass(eq=False)
class RedisServer:
    """A Redis that the master runs: its files, its command line and its readiness probe."""

    _folder: Path
    _program: str
    _hosting: Hosting
    _admin_url: str
    _authority: str
    _members: Callable[[], Sequence[BrokerAccount]]

    def __post_init__(self) -> None:
        self._port = str(BrokerUrl.parse(self._admin_url).servers[0].port)
        self._redis = connect_redis(self._admin_url, self._authority)
        self._enrolled = False

    def write_files(self, accounts: Sequence[BrokerAccount]) -> None:
        """Write all that it needs in order to start. It must not be running."""
        self._hosting.prepare(self._folder)
        write_private(self._folder / "redis.conf", (BROKER_CONFIG / "redis.conf").read_text())
        self.write_accounts(accounts)

    def write_accounts(self, accounts: Sequence[BrokerAccount]) -> None:
        """Store the accounts that it will have from its next start."""
        write_private(self._folder / "users.acl", redis_acl(accounts))

    def services(self, logs: Path) -> list[Service]:
        service = Service(
            kind="redis",
            label="redis",
            command=[self._program, "redis.conf", *self._listening(), "--aclfile", "users.acl"],
            environment={"LANG": "C"},
            folder=self._folder,
            log=logs / "redis.log",
            stop_order=AFTER_DAEMONS,
            probe=self._probe,
            repair=partial(repair, self._folder),
            user=self._hosting.user,
        )
        return [service]

    def _listening(self) -> list[str]:
        if not self._hosting.identity:
            return ["--bind", LOOPBACK, "--port", self._port]
        return [
            *(("--bind", *self._hosting.addresses) if self._hosting.addresses else ()),
            *("--port", "0", "--tls-port", self._port, "--tls-auth-clients", "no"),
            *("--tls-cert-file", IDENTITY_FILE, "--tls-key-file", IDENTITY_FILE),
        ]

    async def _probe(self) -> str:
        """Redis is ready once it knows the pool's members."""
        try:
            await self._redis.ping()
            if not self._enrolled:
                await store_members(self._redis, self._members())
                self._enrolled = True
        except BusyLoadingError:
            return ALIVE
        except OUTAGES:
            return ""
        return READY


async def store_members(redis: Redis, accounts: Sequence[BrokerAccount]) -> None:
    """Make the sets of the pool's machines and schedds agree with its accounts."""
    async with redis.pipeline() as commands:
        for role, key in MEMBER_SETS.items():
            commands.delete(key)
            if names := [account.name for account in accounts if account.role == role]:
                commands.sadd(key, *names)
        await commands.execute()


@asynccontextmanager
async def redis_session(url: str, authority: str) -> AsyncIterator[Redis]:
    """A client whose failures are explained to the user."""
    try:
        async with connect_redis(url, authority) as redis:
            yield redis
    except OUTAGES as error:
        servers = ",".join(map(str, BrokerUrl.parse(url).servers))
        raise PoolError(f"Redis at {servers}: {error}") from error


async def data_nodes(url: str, authority: str) -> list[str]:
    """A URL for each server that holds the data, the primary first."""
    parts = BrokerUrl.parse(url)
    if not parts.uses_sentinel:
        return [url]
    sentinels = Sentinels(parts, tls_context(authority) if parts.uses_tls else None)
    try:
        servers = [(await sentinels.primary()).server]
    except OUTAGES as error:
        raise PoolError(f"Redis: {error}") from error
    finally:
        await sentinels.close()
    direct = parts._replace(scheme=parts.scheme.removesuffix("+sentinel"), path="", options={})
    servers += await _replicas(parts, direct, authority)
    return [str(direct._replace(servers=(server,))) for server in dict.fromkeys(servers)]


async def _replicas(url: BrokerUrl, direct: BrokerUrl, authority: str) -> list[HostPort]:
    user, password = (url.options.get(f"sentinel_{each}", "") for each in ("user", "password"))
    for server in url.servers:
        sentinel = direct._replace(user=user, password=password, servers=(server,))
        try:
            async with redis_session(str(sentinel), authority) as redis:
                states = await redis.sentinel_slaves(url.path)
        except PoolError as error:
            failure = error
        else:
            return [HostPort(state["ip"], int(state["port"])) for state in states]
    raise failure


@dataclass
class RedisAccounts:
    """Makes and deletes accounts in a running Redis. They are not replicated: each node is told."""

    url: str
    authority: str
    save: bool  # False if something else makes the accounts survive a restart

    async def users(self) -> set[str]:
        async with redis_session(self.url, self.authority) as redis:
            return set(await _command(redis, "ACL USERS"))

    async def change(
        self, remove: Sequence[BrokerAccount], add: Sequence[BrokerAccount]
    ) -> list[str]:
        """Delete accounts, then make or update others. Returns what failed at replicas."""
        primary, *replicas = await data_nodes(self.url, self.authority)
        await self._change_at(primary, remove, add)
        missed = []
        for replica in replicas:
            try:
                await self._change_at(replica, remove, add)
            except PoolError as error:
                missed.append(str(error))
        return missed

    async def _change_at(
        self, url: str, remove: Sequence[BrokerAccount], add: Sequence[BrokerAccount]
    ) -> None:
        async with redis_session(url, self.authority) as redis:
            for account in remove:
                await _command(redis, "ACL DELUSER", account.user)
            for account in add:
                rules = ["reset", "resetchannels", *redis_rules(account)]
                await _command(redis, "ACL SETUSER", account.user, *rules)
            if self.save:
                await _save(redis)


async def _save(redis: Redis) -> None:
    has_file = (await redis.config_get("aclfile")).get("aclfile")
    try:
        await _command(redis, "ACL SAVE" if has_file else "CONFIG REWRITE")
    except ResponseError as error:
        raise ResponseError(
            f"it cannot save accounts, so give it an aclfile that it may write ({error})"
        ) from None


async def _command(redis: Redis, *words: str) -> Any:
    return await redis.execute_command(*words)  # type: ignore[no-untyped-call]


_COMMAND = re.compile(rb"\*(\d{1,9})\r\n")
_WORD = re.compile(rb"\$(\d{1,10})\r\n")
_MULTI = b"*1\r\n$5\r\nMULTI\r\n"
_EXEC = b"*1\r\n$4\r\nEXEC\r\n"
_COMMIT = b"$10\r\nlast_event\r\n"  # the last write of each of a schedd's commits
_KEPT_COPIES = 3

Content = bytes | mmap.mmap


def intact_length(content: Content) -> int:
    """How many of the leading bytes are complete commands and transactions."""
    intact = start = 0
    in_transaction = False
    while end := _end_of_command(content, start):
        opening = content[start : start + len(_MULTI)]
        in_transaction = opening == _MULTI or (in_transaction and not opening.startswith(_EXEC))
        start = end
        intact = intact if in_transaction else end
    return intact


def _end_of_command(content: Content, start: int) -> int | None:
    if not (command := _COMMAND.match(content, start)):
        return None
    end = command.end()
    for _ in range(int(command[1])):
        if not (word := _WORD.match(content, end)):
            return None
        end = word.end() + int(word[1]) + 2
        if content[end - 2 : end] != b"\r\n":
            return None
    return end


def repair(folder: Path) -> str:
    """Cut the torn end that a power cut left off a stopped Redis's file. Returns what was done."""
    path = _latest_file(folder / "appendonlydir")
    if path is None:
        return ""
    with path.open("r+b") as file:
        status = os.fstat(file.fileno())
        # The master may be root, and the folder's owner may have left a link there.
        if not status.st_size or status.st_uid != folder.stat().st_uid:
            return ""
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            intact = intact_length(content)
            if intact == status.st_size:
                return ""
            # Each commit is flushed before the next begins, so a power cut tears at most one.
            if content.find(_COMMIT, max(intact, content.find(_COMMIT, intact)) + 1) >= 0:
                raise PoolError(
                    f"{path} is damaged at byte {intact}, and later changes to the queue follow. "
                    f"To go on without them, copy the file, and run: truncate -s {intact} {path}"
                )
        for old in sorted(folder.glob("damaged-*.aof"))[: 1 - _KEPT_COPIES]:
            old.unlink()
        copy = folder / f"damaged-{time.time_ns()}.aof"
        try:
            with copy.open("xb") as kept:
                shutil.copyfileobj(file, kept)
                kept.flush()
                os.fsync(kept.fileno())
        except OSError:
            copy.unlink(missing_ok=True)
            raise
        file.truncate(intact)
        os.fsync(file.fileno())
    return (
        f"Redis's file ended in {status.st_size - intact} bytes of an unfinished write, which "
        f"were cut off. A copy of the file as it was is {copy}"
    )


def _latest_file(files: Path) -> Path | None:
    try:
        manifest = (files / "appendonly.aof.manifest").read_text(errors="replace")
    except FileNotFoundError:
        return None
    names = re.findall(r"^file ([\w.]+\.incr\.aof) seq \d+ type i\b", manifest, re.MULTILINE)
    return files / names[-1] if names else None
