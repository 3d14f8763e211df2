"""How clusters, jobs and events are stored in Redis: the commands that write them, and loading."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from importlib.resources import files
from itertools import chain, groupby, islice
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from redis.asyncio import Redis

from ....shared.brokers.keys import QueueKeys
from ....shared.brokers.redis_link import persistently
from ....shared.classad import Attributes, ClassAd, literal
from ....shared.errors import KunturError
from ...event_stream import StreamEntry
from ...json_text import to_json
from ..jobs import (
    PRIVATE_NAMES,
    SEPARATOR,
    Attempt,
    Job,
    JobPlace,
    QueuedCluster,
    RowShape,
    intern_texts,
    is_private,
    places,
    public_part,
)
from .common_ads import CommonAd, CommonAds
from .journal import Command, Position, finish_commit, parse_position

FORMAT_VERSION = 2
RESTORING = "restoring"  # a field of `meta` while the queue is being replaced

# No attribute's name starts with "@".
_ATTEMPT = "@attempt"
_PLACE = "@place"  # absent while in the queue
_NODE = "@node:"  # and its number, while a gang holds slots
_COMMON = "@common"  # the id of a cluster's common ad
_DAG = "dag:"  # and its job's id, in `meta`
_WHOLE_CLUSTER = "*"
_KEYS_PER_COMMAND = 1000  # Lua unpacks at most 8000 arguments. It is even, to keep pairs whole.
_SCRIPT = (files(__package__) / "read.lua").read_text()
_KEYS_PER_READ = 2000
_SENDING_SECONDS = 0.001  # a request takes a few turns of the event loop to leave


class RedisLayout:
    """Makes the Redis commands for each change, which the caller gives to the journal."""

    def __init__(self, keys: QueueKeys) -> None:
        self.keys = keys
        self.common_ads = CommonAds()

    def upgrade_format(self) -> Command:
        """A queue of format 1 needs no change, but an older schedd must refuse it from now on."""
        return ["HSET", self.keys.meta, "format", str(FORMAT_VERSION)]

    def event(self, entry: StreamEntry) -> Command:
        return ["XADD", self.keys.events, "*", *chain.from_iterable(entry.to_fields().items())]

    def stage_cluster(self, cluster: QueuedCluster) -> Iterator[Command]:
        yield self.staged_size(cluster)
        common, own = self.common_ads.share(cluster)
        if common:
            own[_COMMON] = str(common.id)
            if common.users == 1:
                yield from self._save_common(common)
        yield from self.save_cluster(cluster, own)

    def _save_common(self, common: CommonAd) -> Iterator[Command]:
        private = {name: text for name, text in common.attributes.items() if is_private(name)}
        field = str(common.id)
        yield ["HSET", self.keys.common_ads, field, json.dumps(public_part(common.attributes))]
        yield ["HSET", self.keys.common_environments, field, json.dumps(private)]

    def release_common(self, common: CommonAd) -> Iterator[Command]:
        """Count one user fewer, and delete the ad if that was the last."""
        common.users -= 1
        if not common.users:
            yield ["HDEL", self.keys.common_ads, str(common.id)]
            yield ["HDEL", self.keys.common_environments, str(common.id)]

    def save_cluster(self, cluster: QueuedCluster, changed: Attributes) -> Iterator[Command]:
        return self._set(self.keys.cluster(cluster.id), cluster.id, _WHOLE_CLUSTER, changed)

    def staged_size(self, cluster: QueuedCluster) -> Command:
        return ["HSET", self.keys.staged, str(cluster.id), str(cluster.size)]

    def commit_clusters(self, clusters: Sequence[QueuedCluster]) -> Iterator[Command]:
        ids = [str(cluster.id) for cluster in clusters]
        sizes = [str(word) for cluster in clusters for word in (cluster.id, cluster.size)]
        unlogged = [word for cluster in ids for word in (cluster, "0")]
        yield from in_parts(["HDEL", self.keys.staged], ids)
        yield from in_parts(["HSET", self.keys.clusters], sizes)
        yield from in_parts(["HSET", self.keys.unpublished], unlogged)

    def logged_before(self, cluster: QueuedCluster, proc: int) -> Command:
        return ["HSET", self.keys.unpublished, str(cluster.id), str(proc)]

    def published(self, cluster: QueuedCluster) -> Command:
        return ["HDEL", self.keys.unpublished, str(cluster.id)]

    def dag_under_way(self, dag: Job) -> Command:
        """Mark a DAG whose nodes must follow it, with all they need: it may leave before them."""
        return ["HSET", self.keys.meta, f"{_DAG}{dag.id}", f"{dag.status:d} {dag.cluster.owner}"]

    def dag_followed(self, dag: Job) -> Command:
        return ["HDEL", self.keys.meta, f"{_DAG}{dag.id}"]

    def drop_procs(self, cluster: int, procs: range) -> Iterator[Command]:
        return in_parts(["DEL"], [self.keys.job(cluster, proc) for proc in procs])

    def drop_clusters(self, clusters: Sequence[int]) -> Iterator[Command]:
        keys, ids = self.keys, list(map(str, clusters))
        yield from in_parts(
            ["DEL"], [*map(keys.cluster, clusters), *map(keys.environments, clusters)]
        )
        for key in (keys.staged, keys.clusters, keys.unpublished):
            yield from in_parts(["HDEL", key], ids)
        for cluster in clusters:
            if common := self.common_ads.by_cluster.pop(cluster, None):
                yield from self.release_common(common)

    def new_jobs(self, jobs: list[Job]) -> Iterator[Command]:
        for shape, run in groupby(jobs, attrgetter("shape")):
            if shape is not None:
                yield from self._new_rows(shape, list(run))
                continue
            for job in run:
                yield from self.save_job(job, job.own(), moved=job.place is not JobPlace.QUEUE)

    def _new_rows(self, shape: RowShape, jobs: list[Job]) -> Iterator[Command]:
        """Save jobs of one cluster straight from their rows, which is far quicker."""
        public = [name for name in shape.names if not is_private(name)]
        blank = ["HSET", "", *chain.from_iterable((name, "") for name in public)]
        hidden, private = places(shape, PRIVATE_NAMES)[::-1], []
        for job in jobs:
            texts = job.row.split(SEPARATOR)
            for name, place in hidden:
                private += [f"{job.id.proc} {name}", texts.pop(place)]
            command = blank.copy()
            command[1], command[3::2] = self.keys.job(*job.id), texts
            yield command if job.place is JobPlace.QUEUE else [*command, _PLACE, job.place.value]
        yield from in_parts(["HSET", self.keys.environments(jobs[0].id.cluster)], private)

    def save_job(
        self, job: Job, changed: Attributes, unset: Iterable[str] = (), *, moved: bool = False
    ) -> Iterator[Command]:
        """Save `changed`, and delete those of `unset` that the job lacks.

        `moved` says that its place or its attempt has changed.
        """
        key, fields = self.keys.job(*job.id), dict(changed)
        dropped = [name for name in dict.fromkeys(unset) if name not in job.ad]
        for name in dropped:
            fields.pop(name, None)
        if moved:
            if job.attempt:
                fields[_ATTEMPT] = to_json(job.attempt)
            else:
                dropped.append(_ATTEMPT)
            if job.place is JobPlace.QUEUE:
                dropped.append(_PLACE)
            else:
                fields[_PLACE] = job.place.value
        yield from self._set(key, job.id.cluster, str(job.id.proc), fields)
        if dropped:
            yield from in_parts(["HDEL", key], dropped)

    def save_jobs(self, jobs: list[Job], changed: Attributes, unset: list[str]) -> list[Command]:
        """`save_job` for one change of many jobs, to public attributes alone."""
        commands = list(self.save_job(jobs[0], changed, unset))
        keys = [self.keys.job(*job.id) for job in jobs]
        return [[verb, key, *words] for verb, _, *words in commands for key in keys]

    def save_node(self, job: Job, number: int, text: str | None) -> Command:
        key, field = self.keys.job(*job.id), f"{_NODE}{number}"
        return ["HDEL", key, field] if text is None else ["HSET", key, field, text]

    def drop_jobs(self, jobs: list[Job]) -> Iterator[Command]:
        return in_parts(["DEL"], [self.keys.job(*job.id) for job in jobs])

    def _set(self, key: str, cluster: int, holder: str, fields: Attributes) -> Iterator[Command]:
        if not PRIVATE_NAMES.isdisjoint(map(str.lower, fields)):
            for name in filter(is_private, fields):
                yield ["HSET", self.keys.environments(cluster), f"{holder} {name}", fields[name]]
            fields = public_part(fields)
        if fields:
            yield from in_parts(["HSET", key], [*chain.from_iterable(fields.items())])


def in_parts(command: Command, arguments: list[str]) -> Iterator[Command]:
    for first in range(0, len(arguments), _KEYS_PER_COMMAND):
        yield [*command, *arguments[first : first + _KEYS_PER_COMMAND]]


def read_environments(fields: Mapping[str, str]) -> dict[str, Attributes]:
    """Return the private attributes by holder: a ProcId, or the whole cluster."""
    environments: dict[str, Attributes] = {}
    for field, text in fields.items():
        holder, name = field.split()
        environments.setdefault(holder, {})[name] = text
    return environments


def read_dags_under_way(meta: dict[str, str]) -> Iterator[Job]:
    for field, text in meta.items():
        if field.startswith(_DAG):
            cluster, proc = map(int, field.removeprefix(_DAG).split("."))
            status, _, owner = text.partition(" ")
            ad = ClassAd({"JobStatus": status, "Owner": literal(owner)})
            yield Job(QueuedCluster(cluster, ad), proc, {}, JobPlace.HISTORY)


async def read_common_ads(redis: Redis, keys: QueueKeys) -> dict[str, CommonAd]:
    """Return them by id. The caller counts as a user of each, and must release it."""

    async def read() -> dict[str, CommonAd]:
        found: dict[str, CommonAd] = {}
        for key in (keys.common_ads, keys.common_environments):
            async for field, text in redis.hscan_iter(key, count=_KEYS_PER_READ):
                common = found.setdefault(field, CommonAd(int(field), {}, users=1))
                common.attributes |= intern_texts(json.loads(text))
        return found

    return await persistently(read)


def read_job(
    cluster: QueuedCluster, proc: int, fields: Attributes, environments: dict[str, Attributes]
) -> Job:
    place = JobPlace(fields.pop(_PLACE)) if _PLACE in fields else JobPlace.QUEUE
    if cluster.is_gang:
        for name in [name for name in fields if name.startswith(_NODE)]:
            cluster.stored_nodes[int(name.removeprefix(_NODE))] = fields.pop(name)
    stored = fields.pop(_ATTEMPT, None)
    attempt = msgspec.convert(json.loads(stored), Attempt) if stored else None
    if environments:
        fields |= environments.get(str(proc), {})
    return Job(cluster, proc, fields, place, attempt)


class QueueMeta(NamedTuple):
    """The counters and the unfinished work that a schedd finds in Redis at its start."""

    epoch: int
    position: Position  # of the last batch stored
    last_cluster: int
    reserved_cluster: int  # ids up to this one may have been given out too
    last_attempt: int
    last_event: str
    sizes: dict[int, int]  # of the visible clusters
    staged: dict[int, int]  # of submissions that never finished
    unpublished: dict[int, int]  # the first ProcId that lacks its submit event
    dags_under_way: list[Job]  # as they were when their nodes began to follow them


async def take_over(redis: Redis, keys: QueueKeys, above: int) -> QueueMeta:
    """Fence off earlier schedds with a new epoch, `above` one that Redis may have forgotten."""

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
    return QueueMeta(
        int(meta["epoch"]),
        parse_position(meta.get("batch")),
        int(meta.get("last_cluster", 0)),
        int(meta.get("reserved_cluster", 0)),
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
    redis: Redis, layout: RedisLayout, sizes: dict[int, int], common_ads: dict[str, CommonAd]
) -> AsyncIterator[tuple[QueuedCluster, list[Job]]]:
    keys = layout.keys

    def every_key() -> Iterator[str]:
        for cluster, size in sorted(sizes.items()):
            yield from (keys.cluster(cluster), keys.environments(cluster))
            yield from map(partial(keys.job, cluster), range(size))

    hashes = _read_hashes(redis, every_key())
    for cluster_id, size in sorted(sizes.items()):
        fields = await anext(hashes)
        environments = read_environments(await anext(hashes))
        common = common_ads.get(fields.pop(_COMMON, ""))
        shared = intern_texts(fields | environments.get(_WHOLE_CLUSTER, {}))
        if common:
            layout.common_ads.use(cluster_id, common)
            shared = common.attributes | shared
        cluster = QueuedCluster(cluster_id, ClassAd(shared))
        cluster.size = size
        jobs = [
            read_job(cluster, proc, own, environments)
            for proc in range(size)
            if (own := await anext(hashes))
        ]
        yield cluster, jobs


async def _read_hashes(redis: Redis, names: Iterator[str]) -> AsyncIterator[dict[str, str]]:
    """Yield the hashes. Redis reads one page while the schedd takes in the page before."""
    script = redis.register_script(_SCRIPT)

    def next_page() -> asyncio.Task[str] | None:
        part = list(islice(names, _KEYS_PER_READ))
        read = partial(script, args=[json.dumps(part)])
        return asyncio.create_task(persistently(read)) if part else None

    coming = next_page()
    while coming:
        page = await coming
        coming = next_page()
        await asyncio.sleep(_SENDING_SECONDS)
        for flat in json.loads(page):
            words = iter(flat)
            yield dict(zip(words, words, strict=True))
