"""How clusters, jobs and events lie in Redis: the commands that write them, and their inverse."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, groupby
from operator import attrgetter

import msgspec

from ....shared.brokers.keys import QueueKeys
from ....shared.classad import Attributes, ClassAd, literal
from ...event_stream import Entry
from ..job import PRIVATE_NAMES, Attempt, Job, Place, QueuedCluster, is_private, public_part
from ..rows import SEPARATOR, with_common_texts
from .journal import Command

FORMAT_VERSION = 1
RESTORING = "restoring"  # a field of `meta` while the queue is being replaced

# No attribute's name starts with "@".
_ATTEMPT = "@attempt"
_PLACE = "@place"  # absent while in the queue
_NODE = "@node:"  # and its number, while a gang holds slots
_DAG = "dag:"  # and its job's id, in `meta`
_WHOLE_CLUSTER = "*"
_KEYS_PER_COMMAND = 1000  # Lua unpacks at most 8000 arguments. It is even, to keep pairs whole.


class Layout:
    def __init__(self, keys: QueueKeys) -> None:
        self.keys = keys

    def event(self, entry: Entry) -> Command:
        return ["XADD", self.keys.events, "*", *chain.from_iterable(entry.to_fields().items())]

    def stage_cluster(self, cluster: QueuedCluster) -> Iterator[Command]:
        yield self.staged_size(cluster)
        yield from self.save_cluster(cluster, cluster.ad.own())

    def save_cluster(self, cluster: QueuedCluster, changed: Attributes) -> Iterator[Command]:
        return self._set(self.keys.cluster(cluster.id), cluster.id, _WHOLE_CLUSTER, changed)

    def staged_size(self, cluster: QueuedCluster) -> Command:
        return ["HSET", self.keys.staged, str(cluster.id), str(cluster.size)]

    def commit_cluster(self, cluster: QueuedCluster) -> Iterator[Command]:
        yield ["HDEL", self.keys.staged, str(cluster.id)]
        yield ["HSET", self.keys.clusters, str(cluster.id), str(cluster.size)]
        yield self.logged_before(cluster, 0)

    def logged_before(self, cluster: QueuedCluster, proc: int) -> Command:
        return ["HSET", self.keys.unpublished, str(cluster.id), str(proc)]

    def published(self, cluster: QueuedCluster) -> Command:
        return ["HDEL", self.keys.unpublished, str(cluster.id)]

    def dag_under_way(self, dag: Job) -> Command:
        """With all that its nodes need to know, as it may leave the queue before them."""
        return ["HSET", self.keys.meta, f"{_DAG}{dag.id}", f"{dag.status:d} {dag.cluster.owner}"]

    def dag_followed(self, dag: Job) -> Command:
        return ["HDEL", self.keys.meta, f"{_DAG}{dag.id}"]

    def drop_procs(self, cluster: int, procs: range) -> Iterator[Command]:
        for first in range(0, len(procs), _KEYS_PER_COMMAND):
            some = procs[first : first + _KEYS_PER_COMMAND]
            yield ["DEL", *(self.keys.job(cluster, proc) for proc in some)]

    def drop_cluster(self, cluster: int) -> Iterator[Command]:
        yield ["DEL", self.keys.cluster(cluster), self.keys.environments(cluster)]
        yield ["HDEL", self.keys.staged, str(cluster)]
        yield ["HDEL", self.keys.clusters, str(cluster)]
        yield ["HDEL", self.keys.unpublished, str(cluster)]

    def new_jobs(self, jobs: list[Job]) -> Iterator[Command]:
        for shape, run in groupby(jobs, attrgetter("shape")):
            if shape is None or not shape.keys.isdisjoint(PRIVATE_NAMES):
                for job in run:
                    yield from self.save_job(job, job.own(), moved=job.place is not Place.QUEUE)
                continue
            blank = ["HSET", "", *chain.from_iterable((name, "") for name in shape.names)]
            for job in run:
                command = blank.copy()
                command[1], command[3::2] = self.keys.job(*job.id), job.row.split(SEPARATOR)
                yield command if job.place is Place.QUEUE else [*command, _PLACE, job.place.value]

    def save_job(
        self, job: Job, changed: Attributes, unset: Iterable[str] = (), *, moved: bool = False
    ) -> Iterator[Command]:
        """The job may have lost those of `changed` that are `unset`. `moved`: place or attempt."""
        key, fields = self.keys.job(*job.id), dict(changed)
        dropped = [name for name in dict.fromkeys(unset) if name not in job.ad]
        for name in dropped:
            fields.pop(name, None)
        if moved:
            if job.attempt:
                fields[_ATTEMPT] = json.dumps(msgspec.to_builtins(job.attempt))
            else:
                dropped.append(_ATTEMPT)
            if job.place is Place.QUEUE:
                dropped.append(_PLACE)
            else:
                fields[_PLACE] = job.place.value
        yield from self._set(key, job.id.cluster, str(job.id.proc), fields)
        if dropped:
            yield from _in_parts("HDEL", key, dropped)

    def save_node(self, job: Job, number: int, text: str | None) -> Command:
        key, field = self.keys.job(*job.id), f"{_NODE}{number}"
        return ["HDEL", key, field] if text is None else ["HSET", key, field, text]

    def drop_jobs(self, jobs: list[Job]) -> Iterator[Command]:
        for first in range(0, len(jobs), _KEYS_PER_COMMAND):
            some = jobs[first : first + _KEYS_PER_COMMAND]
            yield ["DEL", *(self.keys.job(*job.id) for job in some)]

    def _set(self, key: str, cluster: int, holder: str, fields: Attributes) -> Iterator[Command]:
        if not PRIVATE_NAMES.isdisjoint(map(str.lower, fields)):
            for name in filter(is_private, fields):
                yield ["HSET", self.keys.environments(cluster), f"{holder} {name}", fields[name]]
            fields = public_part(fields)
        if fields:
            yield from _in_parts("HSET", key, [*chain.from_iterable(fields.items())])


def _in_parts(command: str, key: str, arguments: list[str]) -> Iterator[Command]:
    for first in range(0, len(arguments), _KEYS_PER_COMMAND):
        yield [command, key, *arguments[first : first + _KEYS_PER_COMMAND]]


def read_environments(fields: Mapping[str, str]) -> dict[str, Attributes]:
    """By holder: a ProcId, or the whole cluster."""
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
            yield Job(QueuedCluster(cluster, ad), proc, {}, Place.HISTORY)


def read_cluster(
    cluster_id: int, size: int, fields: Attributes, environments: dict[str, Attributes]
) -> QueuedCluster:
    shared = with_common_texts(fields | environments.get(_WHOLE_CLUSTER, {}))
    cluster = QueuedCluster(cluster_id, ClassAd(shared))
    cluster.size = size
    return cluster


def read_job(
    cluster: QueuedCluster, proc: int, fields: Attributes, environments: dict[str, Attributes]
) -> Job:
    place = Place(fields.pop(_PLACE)) if _PLACE in fields else Place.QUEUE
    if cluster.is_gang:
        for name in [name for name in fields if name.startswith(_NODE)]:
            cluster.stored_nodes[int(name.removeprefix(_NODE))] = fields.pop(name)
    stored = fields.pop(_ATTEMPT, None)
    attempt = msgspec.convert(json.loads(stored), Attempt) if stored else None
    if environments:
        fields |= environments.get(str(proc), {})
    return Job(cluster, proc, fields, place, attempt)
