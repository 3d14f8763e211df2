"""Redis keys as plain data, which any version of Redis can take back."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Literal, NamedTuple

from redis.asyncio import Redis

from ...scheduler.schedd.storage.layout import RESTORING
from ...shared.brokers.keys import QueueKeys

NEGOTIATOR_PREFIXES = ("negotiator:",)

_COMMANDS_PER_PIECE = 2000
_WORDS_PER_COMMAND = 1000  # even, to keep fields with their values


class Record(NamedTuple):
    type: Literal["string", "hash", "set", "list", "zset", "stream"]
    content: list[Any]  # as Redis lists it


Records = dict[str, Record]  # by key


def queue_prefixes(schedd: str) -> tuple[str, str]:
    return f"queue:{schedd}:", f"private:{schedd}:"


def fields(records: Records, key: str) -> dict[str, str]:
    flat = records[key].content if key in records else []
    return dict(zip(flat[::2], flat[1::2], strict=True))


def beneath(prefixes: tuple[str, ...], records: Records) -> Records:
    return {key: record for key, record in records.items() if key.startswith(prefixes)}


def renamed(records: Records, schedd: str) -> Records:
    """A queue's keys, as the schedd of that name has them."""
    parts = ((key.split(":", 2), record) for key, record in records.items())
    return {f"{space}:{schedd}:{rest}": record for (space, _, rest), record in parts}


async def replace(redis: Redis, old: Iterable[str], new: Records) -> None:
    """All at once or not at all."""
    await _transaction(redis, _replacing(old, new))


async def replace_queue(redis: Redis, schedd: str, old: Records, new: Records) -> None:
    """In pieces, between which Redis serves others. No schedd opens the queue before the last."""
    meta = QueueKeys(schedd).meta
    await redis.hset(meta, RESTORING, "1")
    rest = {key: record for key, record in new.items() if key != meta}
    commands = _replacing(old.keys() - {meta}, rest)
    while piece := list(islice(commands, _COMMANDS_PER_PIECE)):
        await _transaction(redis, piece)
    await replace(redis, [], {meta: new[meta]})


async def _transaction(redis: Redis, commands: Iterable[list[str]]) -> None:
    async with redis.pipeline() as pipeline:
        for command in commands:
            pipeline.execute_command(*command)
        await pipeline.execute()


def _replacing(old: Iterable[str], new: Records) -> Iterator[list[str]]:
    yield from (["UNLINK", key] for key in {*old, *new})
    for key, record in new.items():
        yield from _commands(key, record)


def _commands(key: str, record: Record) -> Iterator[list[str]]:
    match record.type:
        case "stream":
            yield from (["XADD", key, entry, *flat] for entry, flat in record.content)
        case "zset":
            yield ["ZADD", key, *reversed(record.content)]  # each score before its member
        case kind:
            writers = {"string": "SET", "hash": "HSET", "set": "SADD", "list": "RPUSH"}
            for first in range(0, len(record.content), _WORDS_PER_COMMAND):
                yield [writers[kind], key, *record.content[first : first + _WORDS_PER_COMMAND]]
