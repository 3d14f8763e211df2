"""Connections to Redis."""

import asyncio
import re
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
    complained, retries = False, Retries()
    while True:
        try:
            result = await _cancellably(action)
        except OUTAGES as error:
            _raise_unless_outage(error)
            if not complained:
                log.warning("redis_unavailable", error=str(error))
            complained = True
            await asyncio.sleep(retries.next_pause())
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
        except OUTAGES as error:
            _raise_unless_outage(error)
            await asyncio.sleep(retries.next_pause())


def _raise_unless_outage(error: Exception) -> None:
    if not is_outage(error):
        raise RedisRefusedError(f"Redis refuses a command: {error}") from error
