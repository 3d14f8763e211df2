"""Redis keys as plain data, which any version of Redis can take back."""

from collections.abc import Iterable, Iterator
from importlib.resources import files
from typing import Any, Literal, NamedTuple

from redis.asyncio import Redis

NEGOTIATOR_PREFIXES = ("negotiator:",)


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


async def snapshot(redis: Redis, prefixes: Iterable[str]) -> Records:
    script = redis.register_script((files(__package__) / "snapshot.lua").read_text())
    found = await script(args=[f"{prefix}*" for prefix in prefixes])
    return {key: Record(kind, content) for key, kind, content in sorted(found)}


async def replace(redis: Redis, old: Iterable[str], new: Records) -> None:
    """All at once or not at all."""
    async with redis.pipeline() as commands:
        for key in {*old, *new}:
            commands.delete(key)
        for key, record in new.items():
            for command in _commands(key, record):
                commands.execute_command(*command)
        await commands.execute()


def _commands(key: str, record: Record) -> Iterator[list[str]]:
    match record.type:
        case "stream":
            yield from (["XADD", key, entry, *flat] for entry, flat in record.content)
        case "zset":
            yield ["ZADD", key, *reversed(record.content)]  # each score before its member
        case kind:
            writers = {"string": "SET", "hash": "HSET", "set": "SADD", "list": "RPUSH"}
            yield [writers[kind], key, *record.content]
