"""Connections to Redis that wait out its outages, and follow a failover by Sentinel."""

import asyncio
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import structlog
from redis import exceptions
from redis.asyncio import Connection, ConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from ..errors import KunturError
from .backoff import ReconnectBackoff
from .credentials import BrokerUrl, HostPort, tls_context

Result = TypeVar("Result")

# Every way in which a call can fail, for callers that can do without it. Those that repeat a call
# until it works must ask `is_outage`.
OUTAGES = (exceptions.RedisError, OSError)

_UNAVAILABLE = (
    OSError,
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.OutOfMemoryError,
    exceptions.MasterDownError,
)
# redis-py has no class for these replies, and in a pipeline it puts the command before them.
_UNAVAILABLE_REPLY = re.compile(r"(^|caused error: \W*)(BUSY|MISCONF|NOREPLICAS|UNBLOCKED) ")

_QUIET_SECONDS = 10

log = structlog.get_logger()


class RedisRefusedError(KunturError):
    """Redis is up, and answered a command with an error."""


def connect_redis(url: str, authority: str = "") -> Redis:
    """A client that speaks text and never repeats a command by itself."""
    return Redis.from_pool(connection_pool(BrokerUrl.parse(url), authority))


def is_outage(error: Exception) -> bool:
    """Whether Redis is down, loading, frozen, failing over, or out of disk or memory."""
    return isinstance(error, _UNAVAILABLE) or _UNAVAILABLE_REPLY.search(str(error)) is not None


async def persistently(action: Callable[[], Awaitable[Result]]) -> Result:
    """Do `action`, which must be safe to repeat, waiting out any outage.

    Raises RedisRefusedError for any other error, which a repeat would only meet again.
    """
    complained, backoff = False, ReconnectBackoff()
    while True:
        try:
            result = await _cancellably(action)
        except OUTAGES as error:
            _raise_unless_outage(error)
            if not complained:
                log.warning("redis_unavailable", error=str(error))
            complained = True
            await asyncio.sleep(backoff.next_pause())
        else:
            if complained:
                log.info("redis_available")
            return result


async def _cancellably(action: Callable[[], Awaitable[Result]]) -> Result:
    """redis-py uses `asyncio.wait_for`, which in Python 3.11 can swallow a cancellation."""
    task = asyncio.current_task()
    assert task is not None
    before = task.cancelling()
    try:
        return await action()
    finally:
        if task.cancelling() > before:
            raise asyncio.CancelledError


async def listen(redis: Redis, *patterns: str) -> AsyncIterator[tuple[str, str] | None]:
    """Yield (channel, text) for ever, and None on each (re)subscription: time to catch up."""
    backoff = ReconnectBackoff()
    while True:
        try:
            async with redis.pubsub() as subscription:
                await subscription.psubscribe(*patterns)
                silences = 0
                # A connection that was dropped on the way gives no error, and no answer to a ping.
                while silences < 2:
                    message = await subscription.get_message(timeout=_QUIET_SECONDS)
                    silences = silences + 1 if message is None else 0
                    if message is None:
                        await subscription.ping()
                    elif message["type"] == "pmessage":
                        yield message["channel"], message["data"]
                    elif message["type"] == "psubscribe" and message["data"] == len(patterns):
                        backoff = ReconnectBackoff()
                        yield None
        except OUTAGES as error:
            _raise_unless_outage(error)
            await asyncio.sleep(backoff.next_pause())


def _raise_unless_outage(error: Exception) -> None:
    if not is_outage(error):
        raise RedisRefusedError(f"Redis refuses a command: {error}") from error


_TIMEOUT_SECONDS = 20
_SENTINEL_TIMEOUT_SECONDS = 3
_SENTINEL_POLL_SECONDS = 1
_SHORT_COMMAND_BYTES = 2**16

# Or users who follow events would take all of a daemon's connections, and stop its commits.
_UNBOUNDED = 2**31


def connection_pool(url: BrokerUrl, authority: str) -> ConnectionPool:
    tls = tls_context(authority) if url.uses_tls else None
    options = _options(url.user, url.password, tls, _TIMEOUT_SECONDS)
    if url.uses_sentinel:
        # A connection that is being made to a dead primary cannot be abandoned.
        options["socket_connect_timeout"] = _SENTINEL_TIMEOUT_SECONDS
        return _FollowingPool(Sentinels(url, tls), options)
    return _pool_at(url.servers[0], {**options, "db": int(url.path or 0)})


def _options(user: str, password: str, tls: ssl.SSLContext | None, seconds: int) -> dict[str, Any]:
    return {
        "username": user or None,
        "password": password or None,
        "tls": tls,
        "decode_responses": True,
        "encoding_errors": "surrogateescape",
        "protocol": 2,
        "retry": Retry(NoBackoff(), 0),
        "socket_timeout": seconds,
        "socket_connect_timeout": seconds,
    }


def _pool_at(server: HostPort, options: dict[str, Any]) -> ConnectionPool:
    return ConnectionPool(_TlsConnection, _UNBOUNDED, host=server.host, port=server.port, **options)


class _TlsConnection(Connection):
    """A connection with our own TLS context: redis-py's would also trust the system's CAs."""

    def __init__(self, tls: ssl.SSLContext | None, **options: Any) -> None:
        super().__init__(**options)
        self._tls = tls

    def _connection_arguments(self) -> Mapping[str, Any]:
        return {**super()._connection_arguments(), "ssl": self._tls}

    async def send_packed_command(
        self, command: bytes | str | Iterable[bytes], check_health: bool = True
    ) -> None:
        """Write a short command at once: to time the write, redis-py would make a task for it.

        Reading the answer has a timeout too, and meets any failure of the connection.
        """
        writer = self._writer if self._writer and not self._writer.is_closing() else None
        if writer and isinstance(command, list) and sum(map(len, command)) <= _SHORT_COMMAND_BYTES:
            writer.write(b"".join(command))
        else:
            await super().send_packed_command(command, check_health)


class Primary(NamedTuple):
    """The server that a Sentinel names as the primary."""

    epoch: int  # rises with each failover
    server: HostPort


class Sentinels:
    """Finds the primary. It asks all Sentinels, since one that was cut off names the old one."""

    def __init__(self, url: BrokerUrl, tls: ssl.SSLContext | None) -> None:
        self._service = url.path
        user, password = (url.options.get(f"sentinel_{each}", "") for each in ("user", "password"))
        options = _options(user, password, tls, _SENTINEL_TIMEOUT_SECONDS)
        self._clients = [Redis.from_pool(_pool_at(each, options)) for each in url.servers]

    async def primary(self) -> Primary:
        answers = await asyncio.gather(*map(self._ask, self._clients))
        if known := [each for each in answers if isinstance(each, Primary)]:
            return max(known)
        causes = "; ".join(map(str, answers))
        raise exceptions.ConnectionError(
            f"no Sentinel names a primary for {self._service}: {causes}"
        )

    async def close(self) -> None:
        for client in self._clients:
            await client.aclose()

    async def _ask(self, client: Redis) -> Primary | Exception:
        try:
            state: Any = await client.sentinel_master(self._service)
        except (exceptions.RedisError, OSError) as error:
            return error
        if "failover_in_progress" in state["flags"]:
            # It may give the new epoch with the old address.
            return exceptions.ConnectionError("a failover is in progress")
        return Primary(int(state["config-epoch"]), HostPort(state["ip"], int(state["port"])))


class _FollowingPool(ConnectionPool):
    """Connections to the primary, which are dropped when Sentinels name another.

    It keeps asking, since a replaced primary may be frozen, or go on accepting writes.
    """

    def __init__(self, sentinels: Sentinels, options: dict[str, Any]) -> None:
        super().__init__(_FollowingConnection, _UNBOUNDED, pool=self, **options)
        self._sentinels = sentinels
        self._primary: Primary | None = None
        self._watcher: asyncio.Task[None] | None = None

    async def server(self) -> HostPort:
        if self._primary is None:
            self._primary = await self._sentinels.primary()
        if self._watcher is None:
            self._watcher = asyncio.create_task(self._watch())
        return self._primary.server

    async def aclose(self) -> None:
        await self.disconnect()

    async def disconnect(self, inuse_connections: bool = True) -> None:
        if self._watcher is not None:
            self._watcher.cancel()
        self._primary = self._watcher = None
        await self._sentinels.close()
        await super().disconnect(inuse_connections)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_SENTINEL_POLL_SECONDS)
            try:
                await self._follow(await self._sentinels.primary())
            except exceptions.RedisError:
                continue  # without Sentinels there is no failover, so the primary stays

    async def _follow(self, named: Primary) -> None:
        known = self._primary
        if known is None or named.epoch < known.epoch:
            return
        self._primary = named
        if named.server != known.server:
            log.warning("redis_failed_over", old=str(known.server), new=str(named.server))
            for connection in (*self._available_connections, *self._in_use_connections):
                assert isinstance(connection, _FollowingConnection)
                connection.abandon()


class _FollowingConnection(_TlsConnection):
    """A connection to whichever server is the primary when it is made."""

    def __init__(self, pool: _FollowingPool, **options: Any) -> None:
        super().__init__(**options)
        self._pool = pool

    def abandon(self) -> None:
        """Whoever waits for an answer gets the error of a broken connection."""
        if self._writer is not None:
            self._writer.transport.abort()

    async def _connect(self) -> None:
        self.host, self.port = server = await self._pool.server()
        await super()._connect()  # type: ignore[no-untyped-call]
        if await self._pool.server() != server:
            self.abandon()
