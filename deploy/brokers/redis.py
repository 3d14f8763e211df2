"""Accounts in Redis. They are not replicated, so each node is told."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import ResponseError

from ....shared.brokers.redis_link import OUTAGES, connect_redis
from ....shared.brokers.redis_servers import Sentinels
from ....shared.brokers.urls import BrokerUrl, Server, tls_context
from ...pool.accounts import Account, redis_rules
from ...pool.home import PoolError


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


async def _replicas(url: BrokerUrl, direct: BrokerUrl, authority: str) -> list[Server]:
    user, password = (url.options.get(f"sentinel_{each}", "") for each in ("user", "password"))
    for server in url.servers:
        sentinel = direct._replace(user=user, password=password, servers=(server,))
        try:
            async with redis_session(str(sentinel), authority) as redis:
                states = await redis.sentinel_slaves(url.path)
        except PoolError as error:
            failure = error
        else:
            return [Server(state["ip"], int(state["port"])) for state in states]
    raise failure


class RedisAccounts:
    def __init__(self, url: str, authority: str, save: bool) -> None:
        """Without `save`, someone else sees to it that the accounts survive a restart."""
        self._url = url
        self._authority = authority
        self._save = save

    async def users(self) -> set[str]:
        async with redis_session(self._url, self._authority) as redis:
            return set(await _command(redis, "ACL USERS"))

    async def change(self, remove: Sequence[Account], add: Sequence[Account]) -> list[str]:
        primary, *replicas = await data_nodes(self._url, self._authority)
        await self._change_at(primary, remove, add)
        missed = []
        for replica in replicas:
            try:
                await self._change_at(replica, remove, add)
            except PoolError as error:
                missed.append(str(error))
        return missed

    async def _change_at(self, url: str, remove: Sequence[Account], add: Sequence[Account]) -> None:
        async with redis_session(url, self._authority) as redis:
            for account in remove:
                await _command(redis, "ACL DELUSER", account.user)
            for account in add:
                rules = ["reset", "resetchannels", *redis_rules(account)]
                await _command(redis, "ACL SETUSER", account.user, *rules)
            if self._save:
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
