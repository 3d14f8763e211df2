"""The state of a pool's sources of borrowed workers, such as an ssh host or a batch system."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from redis.asyncio import Redis

from ..brokers import keys
from ..classad import Attributes

LIFETIME_SECONDS = 60

# A source is `waiting` while it has asked for workers that have yet to come.
SourceState = Literal["starting", "ready", "waiting", "failed"]


class SourceStatus(msgspec.Struct, frozen=True):
    """What a source says of itself."""

    name: str
    kind: str
    state: SourceState
    text: str  # for users
    workers: int  # how many are advertising
    slot: Attributes = {}  # that a new worker would have, if the source asks for them on demand


async def publish_sources(redis: Redis, statuses: Sequence[SourceStatus]) -> None:
    await redis.set(keys.SOURCES, msgspec.json.encode(statuses), ex=LIFETIME_SECONDS)


async def read_sources(redis: Redis) -> list[SourceStatus]:
    return msgspec.json.decode(await redis.get(keys.SOURCES) or "[]", type=list[SourceStatus])
