"""One page of the queue or the history, at a cost that does not grow with either."""

import time
from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import dropwhile
from typing import Annotated

import msgspec

from ....shared.classad import ClassAd
from ....shared.client.browsing import STATUS_OF, JobFilter, state_of
from ....shared.client.requests import Selection
from ....shared.job.ids import JobId
from ..job import QueuedCluster
from ..pacing import in_turns
from ..storage.history_file import PastJob
from .session import Session
from .visibility import AdSender, Condition

# A search that finds little answers with what it has, and says where to go on.
_SEARCH_SECONDS = 1.5
_SEARCHED = ("jobbatchname", "dagnodename", "cmd", "args", "arguments")


async def page(
    session: Session,
    past: bool,
    wanted: JobFilter,
    projection: list[str],
    size: Annotated[int, msgspec.Meta(ge=1, le=1000)],
    after: JobId | None,
    backwards: bool,
) -> tuple[int | None, int, JobId | None]:
    """Sends the ads; returns the rest of a `JobPage`."""
    condition = Condition(session, wanted.constraint)
    sender = AdSender(session, projection)
    if past:
        total = None
        owners = Selection(owners=[wanted.owner] if wanted.owner else [])
        history = session.services.clerk.history
        jobs: AsyncIterator[PastJob] = history.named(owners, forwards=backwards, after=after)
    else:
        clusters = _clusters(session, wanted)
        total = _total(clusters, wanted)
        jobs = in_turns(_queued(clusters, wanted, after, backwards))
    deadline = time.monotonic() + _SEARCH_SECONDS
    looked_at, last, resume = 0, None, None
    async for job in jobs:
        is_wanted = _meets(job, wanted) and condition.holds(job.ad, job.owner)
        if last and ((is_wanted and sender.count == size) or time.monotonic() > deadline):
            resume = last
            break
        looked_at, last = looked_at + 1, job.id
        if is_wanted:
            await sender.add(job.ad, private=session.may_touch(job.owner))
    await sender.flush()
    return total, looked_at, resume


def _meets(job: PastJob, wanted: JobFilter) -> bool:
    return (
        (not wanted.cluster or wanted.cluster in (job.id.cluster, job.ad.integer("DAGManJobId")))
        and (not wanted.state or state_of(job.ad) == wanted.state)
        and (not wanted.text or _mentions(job.ad, wanted.text))
    )


def _mentions(ad: ClassAd, text: str) -> bool:
    return text.lower() in " ".join(ad.string(name) for name in _SEARCHED if ad.find(name)).lower()


def _clusters(session: Session, wanted: JobFilter) -> list[QueuedCluster]:
    """Those that may have such jobs, newest first."""
    clusters = (
        cluster
        for cluster in session.services.clerk.queue.clusters.values()
        if wanted.owner in ("", cluster.owner) and wanted.cluster in (0, cluster.id, cluster.dag)
        if _count(cluster, wanted)
    )
    return sorted(clusters, key=lambda cluster: -cluster.id)


def _count(cluster: QueuedCluster, wanted: JobFilter) -> int:
    return cluster.counts[STATUS_OF[wanted.state]] if wanted.state else len(cluster.jobs)


def _total(clusters: Sequence[QueuedCluster], wanted: JobFilter) -> int | None:
    if wanted.text or wanted.constraint or wanted.state in ("succeeded", "failed"):
        return None
    return sum(_count(cluster, wanted) for cluster in clusters)


def _queued(
    clusters: Sequence[QueuedCluster], wanted: JobFilter, after: JobId | None, backwards: bool
) -> Iterator[PastJob]:
    """Each cluster's jobs are in order of ProcId. The job `after` need not exist any more."""
    way = -1 if backwards else 1
    status = STATUS_OF[wanted.state] if wanted.state else None
    for cluster in clusters[::way]:
        if after and (cluster.id - after.cluster) * way > 0:
            continue
        procs = iter(list(cluster.jobs)[::way])
        if after and cluster.id == after.cluster:
            procs = dropwhile(after.proc.__le__ if backwards else after.proc.__ge__, procs)
        for proc in procs:
            if (job := cluster.jobs.get(proc)) and status in (None, job.status):
                yield PastJob(job.id, cluster.owner, job.ad)
