"""Reads Redis's keys as plain data, which any version of Redis can take back, and writes them.

A restored counter jumps past every number that it may have handed out since the backup. Machines
refuse attempt numbers that they have seen, and would take an old run for a new one that had its
number. Daemons ignore an epoch lower than one they know. A cluster id that came again would
overwrite files named after it, and confuse whoever reads an event log.

A queue is read in pages, while its schedd goes on changing it. Redis lists the batches that are
stored meanwhile. Their commands set and delete without reading, so applying them to what was read
gives the queue as it was after the last of them.
"""

import asyncio
import json
import secrets
from collections.abc import Iterable, Iterator
from importlib.resources import files
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

from redis.asyncio import Redis

from ...scheduler.schedd.storage.layout import RESTORING
from ...shared.brokers.keys import NEGOTIATOR_EPOCH, QueueKeys
from ...shared.errors import KunturError
from ...shared.ipc.packing import unpack

NEGOTIATOR_PREFIXES = ("negotiator:",)

_COMMANDS_PER_PIECE = 2000
_WORDS_PER_COMMAND = 1000  # even, to keep fields with their values
_MIN_AGE_SECONDS = 1000  # also allows for a clock that is somewhat behind
_MAX_CLUSTER_JUMP = 10**7  # other programs read cluster ids as 32-bit numbers
_ATTEMPTS_PER_SECOND = 10_000


class BackupError(KunturError):
    """A backup cannot be made or restored."""


class RedisValue(NamedTuple):
    """The type and content of one Redis key."""

    type: Literal["string", "hash", "set", "list", "zset", "stream"]
    content: list[Any]  # as Redis lists it


RedisValues = dict[str, RedisValue]  # by key


def queue_prefixes(schedd: str) -> tuple[str, str]:
    return f"queue:{schedd}:", f"private:{schedd}:"


def fields(records: RedisValues, key: str) -> dict[str, str]:
    flat = records[key].content if key in records else []
    return dict(zip(flat[::2], flat[1::2], strict=True))


def with_prefixes(prefixes: tuple[str, ...], records: RedisValues) -> RedisValues:
    return {key: record for key, record in records.items() if key.startswith(prefixes)}


def renamed(records: RedisValues, schedd: str) -> RedisValues:
    """A queue's keys, as the schedd of that name has them."""
    parts = ((key.split(":", 2), record) for key, record in records.items())
    return {f"{space}:{schedd}:{rest}": record for (space, _, rest), record in parts}


async def replace(redis: Redis, old: Iterable[str], new: RedisValues) -> None:
    """Delete the `old` keys and write the `new` ones, in one transaction."""
    await _transaction(redis, _commands_to_replace(old, new))


async def replace_queue(redis: Redis, schedd: str, old: RedisValues, new: RedisValues) -> None:
    """Replace a queue in pieces, so that Redis serves others. No schedd opens it meanwhile."""
    meta = QueueKeys(schedd).meta
    await redis.hset(meta, RESTORING, "1")
    rest = {key: record for key, record in new.items() if key != meta}
    commands = _commands_to_replace(old.keys() - {meta}, rest)
    while piece := list(islice(commands, _COMMANDS_PER_PIECE)):
        await _transaction(redis, piece)
    await replace(redis, [], {meta: new[meta]})


async def _transaction(redis: Redis, commands: Iterable[list[str]]) -> None:
    async with redis.pipeline() as pipeline:
        for command in commands:
            pipeline.execute_command(*command)
        await pipeline.execute()


def _commands_to_replace(old: Iterable[str], new: RedisValues) -> Iterator[list[str]]:
    yield from (["UNLINK", key] for key in {*old, *new})
    for key, record in new.items():
        yield from _commands_to_write(key, record)


def _commands_to_write(key: str, record: RedisValue) -> Iterator[list[str]]:
    match record.type:
        case "stream":
            yield from (["XADD", key, entry, *flat] for entry, flat in record.content)
        case "zset":
            yield ["ZADD", key, *reversed(record.content)]  # each score before its member
        case kind:
            writers = {"string": "SET", "hash": "HSET", "set": "SADD", "list": "RPUSH"}
            for first in range(0, len(record.content), _WORDS_PER_COMMAND):
                yield [writers[kind], key, *record.content[first : first + _WORDS_PER_COMMAND]]


def with_queue_counters(
    saved: RedisValues, present: RedisValues, schedd: str, age: float
) -> RedisValues:
    """The saved queue with its counters advanced. `age` is the backup's, in seconds."""
    key, seconds = QueueKeys(schedd).meta, _seconds(age)
    jumps = {
        "epoch": seconds,
        "last_cluster": min(seconds, _MAX_CLUSTER_JUMP),
        "last_attempt": seconds * _ATTEMPTS_PER_SECOND,
    }
    meta, now = fields(saved, key), fields(present, key)
    if int(now.get("reserved_cluster", 0)) > int(now.get("last_cluster", 0)):
        now["last_cluster"] = now["reserved_cluster"]
    for name, jump in jumps.items():
        meta[name] = str(max(int(meta.get(name, 0)) + jump, int(now.get(name, 0))))
    return saved | {key: RedisValue("hash", _flat(meta))}


def with_negotiator_epoch(saved: RedisValues, present: RedisValues, age: float) -> RedisValues:
    """The saved keys with a higher epoch, so that a running negotiator reads them afresh."""
    key, absent = NEGOTIATOR_EPOCH, RedisValue("string", ["0"])
    then, now = (int(records.get(key, absent).content[0]) for records in (saved, present))
    return saved | {key: RedisValue("string", [str(max(then + _seconds(age), now + 1))])}


def _seconds(age: float) -> int:
    return _MIN_AGE_SECONDS + max(0, int(age))


_PAGE = 1000
_BATCHES_PER_PAGE = 20
_LIST_SECONDS = 60  # for which the list of batches outlasts the last backup that needs it


async def read_keys(redis: Redis, prefixes: Iterable[str]) -> RedisValues:
    """Keys that change meanwhile are read in any of their states."""
    script = redis.register_script((files(__package__) / "snapshot.lua").read_text())
    records: RedisValues = {}
    for prefix in prefixes:
        cursor = None
        while cursor != "0":
            cursor, found = json.loads(await script(args=[f"{prefix}*", cursor or "0", _PAGE]))
            for key, kind, content in found:
                if content := content or await _read_large(redis, key, kind):
                    records[key] = RedisValue(kind, content)
    return records


async def read_queue(redis: Any, schedd: str) -> RedisValues:
    keys = QueueKeys(schedd)
    # The list's first entry tells it from a later one. Backups that overlap share it.
    begin = redis.pipeline().rpush(keys.backup, f"#{secrets.token_hex(8)}")
    begin.expire(keys.backup, _LIST_SECONDS).lindex(keys.backup, 0).hget(keys.meta, "batch")
    first, _, identity, batch = await begin.execute()
    keep_alive = asyncio.create_task(_keep_from_expiring(redis, keys.backup))
    try:
        records = await read_keys(redis, queue_prefixes(schedd))
        # These are also written outside batches, so they are read at the very instant.
        small = (keys.meta, keys.logs, keys.flushed_logs)
        finish = redis.pipeline().llen(keys.backup).lindex(keys.backup, 0)
        for key in small:
            finish.hgetall(key)
        end, head, *contents = await finish.execute()
        hashes = dict(zip(small, contents, strict=True))
        batches = await _read_batches(redis, keys.backup, first, end)
    finally:
        keep_alive.cancel()
    if head != identity or (hashes[keys.meta].get("batch") != batch and not batches):
        raise BackupError(
            "The queue's changes during the backup were not recorded. Try again; if Kuntur was "
            "upgraded while the pool ran, restart the pool first."
        )
    for key, content in (_changed_hashes(records, batches) | hashes).items():
        records[key] = RedisValue("hash", _flat(content))
    events = records[keys.events].content if keys.events in records else []
    if last_event := hashes[keys.meta].get("last_event"):
        events += await _read_stream(
            redis, keys.events, events[-1][0] if events else None, last_event
        )
    records[keys.events] = RedisValue("stream", events)
    return {key: record for key, record in records.items() if record.content}


def _changed_hashes(records: RedisValues, batches: list[bytes]) -> dict[str, dict[str, str]]:
    changed: dict[str, dict[str, str]] = {}
    for command in chain.from_iterable(map(unpack, batches)):
        match command:
            case ["DEL", *names]:
                changed |= {name: {} for name in names}
            case ["HSET" | "HDEL" as verb, key, *words]:
                if key not in changed:
                    changed[key] = fields(records, key)
                if verb == "HSET":
                    changed[key].update(zip(words[::2], words[1::2], strict=True))
                else:
                    for field in words:
                        changed[key].pop(field, None)
            case ["XADD" | "PING", *_]:
                pass
            case _:
                raise BackupError(f"The schedd has stored a {command[0]}, which is unknown here.")
    return changed


async def _keep_from_expiring(redis: Redis, key: str) -> None:
    while True:
        await asyncio.sleep(_LIST_SECONDS / 4)
        await redis.expire(key, _LIST_SECONDS)


async def _read_batches(redis: Any, key: str, first: int, end: int) -> list[bytes]:
    entries: list[str] = []
    for start in range(first, end, _BATCHES_PER_PAGE):
        entries += await redis.lrange(key, start, min(start + _BATCHES_PER_PAGE, end) - 1)
    if len(entries) != end - first:
        raise BackupError("Redis went back in time during the backup. Try again.")
    return [each.encode(errors="surrogateescape") for each in entries if not each.startswith("#")]


async def _read_large(redis: Any, key: str, kind: str) -> list[Any]:
    if kind == "stream":  # up to its present end, or a busy schedd would keep this going
        newest = await redis.xrevrange(key, count=1)
        return await _read_stream(redis, key, None, newest[0][0]) if newest else []
    return _flat({field: value async for field, value in redis.hscan_iter(key, count=_PAGE)})


async def _read_stream(redis: Any, key: str, after: str | None, last: str) -> list[Any]:
    entries: list[Any] = []
    while page := await redis.xrange(key, f"({after}" if after else "-", last, _PAGE):
        entries += [[name, _flat(content)] for name, content in page]
        after = page[-1][0]
    return entries


def _flat(content: dict[str, str]) -> list[str]:
    return list(chain.from_iterable(content.items()))
