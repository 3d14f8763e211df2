"""Taking over a queue: fence off any earlier schedd, then read all that it stored."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator
from functools import partial
from importlib.resources import files
from itertools import islice
from typing import Any, NamedTuple

from redis.asyncio import Redis

from ....shared.brokers.keys import QueueKeys
from ....shared.brokers.redis_link import persistently
from ....shared.errors import KunturError
from ..job import Job, QueuedCluster
from .batches import finish_commit
from .layout import (
    FORMAT_VERSION,
    RESTORING,
    read_cluster,
    read_dags_under_way,
    read_environments,
    read_job,
)
from .witness import Position, parse_position

_SCRIPT = (files(__package__) / "read.lua").read_text()
_KEYS_PER_READ = 2000
_SENDING_SECONDS = 0.001  # a request takes a few turns of the event loop to leave


class Takeover(NamedTuple):
    epoch: int
    position: Position  # of the last batch stored
    last_cluster: int
    last_attempt: int
    last_event: str
    sizes: dict[int, int]  # of the visible clusters
    staged: dict[int, int]  # of submissions that never finished
    unpublished: dict[int, int]  # the first ProcId that lacks its submit event
    dags_under_way: list[Job]  # as they were when their nodes began to follow them


async def take_over(redis: Redis, keys: QueueKeys, above: int) -> Takeover:
    """The new epoch is `above` one that Redis may have forgotten."""

    async def claim() -> list[Any]:
        behind = max(0, above - int(await redis.hget(keys.meta, "epoch") or 0))
        async with redis.pipeline() as commands:
            commands.hsetnx(keys.meta, "format", str(FORMAT_VERSION))
            commands.hincrby(keys.meta, "epoch", behind + 1)
            for key in (keys.meta, keys.clusters, keys.staged, keys.unpublished):
                commands.hgetall(key)
            return list(await commands.execute())

    *_, meta, sizes, staged, unpublished = await persistently(claim)
    if int(meta["format"]) > FORMAT_VERSION:
        raise KunturError(
            f"the queue has format {meta['format']}, written by a newer Kuntur; upgrade this one"
        )
    if RESTORING in meta:
        raise KunturError("a restore was interrupted; run `kuntur restore FILE --force` again")
    if "unfinished" in meta:
        await finish_commit(redis, keys, int(meta["epoch"]))
        return await take_over(redis, keys, above)
    return Takeover(
        int(meta["epoch"]),
        parse_position(meta.get("batch")),
        int(meta.get("last_cluster", 0)),
        int(meta.get("last_attempt", 0)),
        meta.get("last_event", ""),
        _by_cluster(sizes),
        _by_cluster(staged),
        _by_cluster(unpublished),
        list(read_dags_under_way(meta)),
    )


def _by_cluster(fields: dict[str, str]) -> dict[int, int]:
    return {int(cluster): int(number) for cluster, number in fields.items()}


async def read_clusters(
    redis: Redis, keys: QueueKeys, sizes: dict[int, int]
) -> AsyncIterator[tuple[QueuedCluster, list[Job]]]:
    def every_key() -> Iterator[str]:
        for cluster, size in sorted(sizes.items()):
            yield from (keys.cluster(cluster), keys.environments(cluster))
            yield from map(partial(keys.job, cluster), range(size))

    hashes = _read_hashes(redis, every_key())
    for cluster_id, size in sorted(sizes.items()):
        fields = await anext(hashes)
        environments = read_environments(await anext(hashes))
        cluster = read_cluster(cluster_id, size, fields, environments)
        jobs = [
            read_job(cluster, proc, own, environments)
            for proc in range(size)
            if (own := await anext(hashes))
        ]
        yield cluster, jobs


async def _read_hashes(redis: Redis, names: Iterator[str]) -> AsyncIterator[dict[str, str]]:
    """Redis reads one page while the schedd takes in the page before."""
    script = redis.register_script(_SCRIPT)

    def next_page() -> asyncio.Task[str] | None:
        some = list(islice(names, _KEYS_PER_READ))
        read = partial(script, args=[json.dumps(some)])
        return asyncio.create_task(persistently(read)) if some else None

    coming = next_page()
    while coming:
        page = await coming
        coming = next_page()
        await asyncio.sleep(_SENDING_SECONDS)
        for flat in json.loads(page):
            words = iter(flat)
            yield dict(zip(words, words, strict=True))
