"""Connections to Redis."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

import structlog
from redis import exceptions
from redis.asyncio import Redis

from ..errors import KunturError
from .redis_servers import connection_pool
from .retries import Retries
from .urls import BrokerUrl

Result = TypeVar("Result")

# What an outage looks like: Redis is down, loading, frozen, or out of disk or memory.
OUTAGES = (exceptions.RedisError, OSError)

_QUIET_SECONDS = 10

log = structlog.get_logger()


def connect_redis(url: str, authority: str = "") -> Redis:
    """A client that speaks text and never repeats a command by itself."""
    return Redis.from_pool(connection_pool(BrokerUrl.parse(url), authority))


async def persistently(action: Callable[[], Awaitable[Result]]) -> Result:
    """Do `action`, which must be safe to repeat, waiting out any outage."""
    complained, retries = False, Retries()
    while True:
        try:
            result = await action()
        except OUTAGES as error:
            if not complained:
                log.warning("redis_unavailable", error=str(error))
            complained = True
            await asyncio.sleep(retries.next_pause())
        else:
            if complained:
                log.info("redis_available")
            return result


async def listen(redis: Redis, *patterns: str) -> AsyncIterator[tuple[str, str] | None]:
    """Yield (channel, text) for ever, and None on each (re)subscription: time to catch up."""
    retries = Retries()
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
                        retries = Retries()
                        yield None
        except exceptions.NoPermissionError as error:
            raise KunturError(f"Redis refuses a subscription to {patterns}: {error}") from None
        except OUTAGES:
            await asyncio.sleep(retries.next_pause())
