"""How a cluster has fared, from its jobs in the queue and the history, and from their reruns."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import count, filterfalse
from typing import NamedTuple

from ....shared.classad import ClassAd
from ....shared.job.dropped import dropped_failures_notice
from ....shared.job.ids import JobId
from ....shared.job.status import JobStatus
from ....shared.job.submission import RERUN_OF_CLUSTER, RERUN_OF_PROC
from ....shared.job.sweeps import has_succeeded
from ....shared.protocol.client.jobs import Selection
from ..history import History
from ..lifecycle.events import FINAL
from ..pacing import in_turns
from .index import JobIndex
from .job_queue import JobQueue

_ENDING = ("JobStatus", "LastJobStatus", "ExitCode", "ExitSignal", "JobSuccessExitCode")
_NUMBERS = re.compile(r"[0-9]+")


class ClusterOutcome(NamedTuple):
    """How a cluster stands. A job that has been queued again counts as its copy does."""

    failure: str = ""  # a sentence about one job that did not succeed
    queued: frozenset[int] = frozenset()  # the cluster and its reruns, while they have not ended

    @property
    def is_success(self) -> bool:
        return not self.failure and not self.queued


def exit_failure(job: ClassAd) -> str:
    if job.boolean("ExitBySignal"):
        return f"signal {job.integer('ExitSignal')}"
    return f"exit code {job.integer('ExitCode')}"


def how_it_failed(job: ClassAd) -> str:
    """Words for how a job that has ended failed; empty if it succeeded."""
    # A job that leave_in_queue has kept is removed after its end.
    if JobStatus.COMPLETED not in (job.integer("JobStatus"), job.integer("LastJobStatus")):
        return "was removed"
    return "" if has_succeeded(job) else f"failed with {exit_failure(job)}"


async def read_outcome(
    queue: JobQueue, first: int, on_visit: Callable[[int], None]
) -> ClusterOutcome:
    """Read a cluster and its reruns. `on_visit` is told of each before it is read."""
    failure, queued, clusters = "", set(), [first]
    for number in clusters:  # which grows by the reruns
        on_visit(number)
        cluster = queue.index.clusters.get(number)
        if cluster and not cluster.has_ended:
            queued.add(number)
        shared, failed, unknown = await _read_failures(queue, number)
        if unknown:
            failure = failure or dropped_failures_notice(number, unknown)
        if shared is None:
            failure = failure or f"Cluster {number} has left no trace in the history."
        elif failed:
            reruns = await read_reruns(queue.index, queue.history, number, shared.string("Owner"))
            clusters += sorted(set(reruns.values()))
            if not failure and (left := failed.keys() - reruns.keys()):
                failure = f"Job {number}.{min(left)} {failed[min(left)]}."
    return ClusterOutcome(failure, frozenset(queued))


async def _read_failures(
    queue: JobQueue, number: int
) -> tuple[ClassAd | None, dict[int, str], int]:
    """Return a cluster's ad, by ProcId how its jobs failed, and how many failures were dropped."""
    cluster, selection = queue.index.clusters.get(number), Selection(clusters=[number])
    shared = cluster.ad if cluster else None
    endings: dict[int, str] = {}
    async for job in in_turns(queue.index.select(selection, unmaterialized=True)):
        endings[job.id.proc] = how_it_failed(job.ad) if job.status in FINAL else ""
    # The history comes second, so that a job which leaves the queue meanwhile is not missed.
    alike: defaultdict[str, list[JobId]] = defaultdict(list)
    async for job_id, texts in queue.history.texts(selection, _ENDING):
        alike[texts].append(job_id)
    if firsts := {jobs[0]: jobs for jobs in alike.values()}:
        async for past in queue.history.select(Selection(jobs=list(firsts)), forwards=True):
            procs = (each.proc for each in firsts[past.id])
            endings.update(dict.fromkeys(procs, how_it_failed(past.ad)))
            shared = past.ad.parent
    # A job that is removed before it is materialized is in neither place. One is enough to tell.
    missing = next(filterfalse(endings.__contains__, count()))
    dropped, unknown = await queue.history.dropped(number)
    if shared is not None and len(endings) + dropped < shared.integer("TotalSubmitProcs"):
        endings[missing] = "was removed"
    return shared, {proc: how for proc, how in endings.items() if how}, unknown


async def cluster_ad(queue: JobQueue, number: int) -> ClassAd | None:
    """The ad that a cluster's jobs share, from the queue or else from the history."""
    if cluster := queue.index.clusters.get(number):
        return cluster.ad
    past = await anext(queue.history.select(Selection(clusters=[number]), forwards=True), None)
    return (past.ad.parent or past.ad) if past else None


async def rerun_clusters(index: JobIndex, history: History, cluster: int, owner: str) -> list[int]:
    """The clusters in which its owner has queued jobs of this one again, in order."""
    later = [each for each in index.clusters.values() if each.id > cluster]
    ids = {
        each.id
        for each in later
        if each.owner == owner and each.ad.text(RERUN_OF_CLUSTER) == str(cluster)
    }
    ids.update(await history.later_clusters(cluster, owner, RERUN_OF_CLUSTER))
    return sorted(ids)


async def node_clusters(queue: JobQueue, dag: int, owner: str) -> list[int]:
    """The clusters of a DAG's nodes, queued or past, in order."""
    queued = queue.index.nodes.get(dag, ())
    ids = {each for each in queued if queue.index.clusters[each].owner == owner}
    ids.update(await queue.history.later_clusters(dag, owner, "DAGManJobId"))
    return sorted(ids)


async def read_reruns(
    index: JobIndex, history: History, cluster: int, owner: str
) -> dict[int, int]:
    """By ProcId, the cluster in which each job of this one has been queued again."""
    if not (ids := await rerun_clusters(index, history, cluster, owner)):
        return {}
    reruns, key = Selection(clusters=ids), frozenset([RERUN_OF_PROC.lower()])
    found: list[tuple[JobId, Iterable[str]]] = [
        (job.id, job.own_among(key).values())
        async for job in in_turns(index.select(reruns, unmaterialized=True))
    ]
    found += [(job, [texts]) async for job, texts in history.texts(reruns, [RERUN_OF_PROC])]
    return {
        int(proc): job.cluster
        for job, texts in found
        for proc in _NUMBERS.findall("".join(texts)[:20])
    }
