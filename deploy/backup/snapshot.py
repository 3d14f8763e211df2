"""Reading a queue as of one commit, in pages, while its schedd goes on changing it.

Redis lists the batches that are stored meanwhile. Their commands set and delete without reading, so
applying them to what was read gives the queue as it was after the last of them.
"""

import asyncio
import json
import secrets
from collections.abc import Iterable
from importlib.resources import files
from itertools import chain
from typing import Any

from redis.asyncio import Redis

from ...shared.brokers.keys import QueueKeys
from ...shared.local.packing import unpack
from .archive import BackupError
from .records import Record, Records, fields, queue_prefixes

_PAGE = 1000
_BATCHES_PER_PAGE = 20
_LIST_SECONDS = 60  # for which the list of batches outlasts the last backup that needs it


async def read_keys(redis: Redis, prefixes: Iterable[str]) -> Records:
    """Keys that change meanwhile are read in any of their states."""
    script = redis.register_script((files(__package__) / "snapshot.lua").read_text())
    records: Records = {}
    for prefix in prefixes:
        cursor = None
        while cursor != "0":
            cursor, found = json.loads(await script(args=[f"{prefix}*", cursor or "0", _PAGE]))
            for key, kind, content in found:
                if content := content or await _read_large(redis, key, kind):
                    records[key] = Record(kind, content)
    return records


async def read_queue(redis: Any, schedd: str) -> Records:
    keys = QueueKeys(schedd)
    # The list's first entry tells it from a later one. Backups that overlap share it.
    starting = redis.pipeline().rpush(keys.backup, f"#{secrets.token_hex(8)}")
    starting.expire(keys.backup, _LIST_SECONDS).lindex(keys.backup, 0).hget(keys.meta, "batch")
    first, _, identity, batch = await starting.execute()
    keeping = asyncio.create_task(_keep(redis, keys.backup))
    try:
        records = await read_keys(redis, queue_prefixes(schedd))
        # These are also written outside batches, so they are read at the very instant.
        small = (keys.meta, keys.logs, keys.flushed_logs)
        ending = redis.pipeline().llen(keys.backup).lindex(keys.backup, 0)
        for key in small:
            ending.hgetall(key)
        end, head, *contents = await ending.execute()
        hashes = dict(zip(small, contents, strict=True))
        batches = await _read_batches(redis, keys.backup, first, end)
    finally:
        keeping.cancel()
    if head != identity or (hashes[keys.meta].get("batch") != batch and not batches):
        raise BackupError(
            "The queue's changes during the backup were not recorded. Try again; if Kuntur was "
            "upgraded while the pool ran, restart the pool first."
        )
    for key, content in (_changed_hashes(records, batches) | hashes).items():
        records[key] = Record("hash", _flat(content))
    events = records[keys.events].content if keys.events in records else []
    if last_event := hashes[keys.meta].get("last_event"):
        events += await _read_stream(
            redis, keys.events, events[-1][0] if events else None, last_event
        )
    records[keys.events] = Record("stream", events)
    return {key: record for key, record in records.items() if record.content}


def _changed_hashes(records: Records, batches: list[bytes]) -> dict[str, dict[str, str]]:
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


async def _keep(redis: Redis, key: str) -> None:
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
