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
from ..job import Job, Place, QueuedCluster
from ..likeness import in_pieces
from ..pacing import in_turns
from ..storage.history_file import PastJob
from ..storage.sieve import SEARCHED, plain_word, sieve_for
from .session import Session
from .visibility import AdSender, Condition

# A search that finds little answers with what it has, and says where to go on.
_SEARCH_SECONDS = 1.5


async def page(
    session: Session,
    past: bool,
    wanted: JobFilter,
    projection: list[str],
    size: Annotated[int, msgspec.Meta(ge=1, le=1000)],
    after: JobId | None,
    backwards: bool,
) -> tuple[int | None, JobId | None]:
    """Sends the ads; returns the rest of a `JobPage`."""
    condition = Condition(session, wanted.constraint)
    sender = AdSender(session, projection)
    if past:
        total = None
        history, named = session.services.clerk.history, await _narrowed(session, wanted)
        sieve = sieve_for(wanted) if wanted.state or wanted.text else None
        jobs = history.named(named, forwards=backwards, after=after, sieve=sieve)
    else:
        clusters = _clusters(session, wanted)
        total = _total(clusters, wanted)
        jobs = _likely(_pieces(clusters, after, backwards), wanted, condition)
    deadline = time.monotonic() + _SEARCH_SECONDS
    last = resume = None
    async for job in jobs:
        is_wanted = _meets(job, wanted) and condition.holds(job.ad, job.owner)
        if last and ((is_wanted and sender.count == size) or time.monotonic() > deadline):
            resume = last
            break
        last = job.id
        if is_wanted:
            await sender.add(job.ad, private=session.may_touch(job.owner))
    await sender.flush()
    return total, resume


async def _narrowed(session: Session, wanted: JobFilter) -> Selection:
    """As much of the filter as the history's indexes serve."""
    if not wanted.cluster:
        return Selection(owners=[wanted.owner] if wanted.owner else [])
    clerk, own = session.services.clerk, Selection(clusters=[wanted.cluster])
    nodes = set(clerk.queue.nodes.get(wanted.cluster, ()))
    past = await anext(clerk.history.named(own, forwards=True), None)
    if found := clerk.queue.clusters.get(wanted.cluster) or past:
        nodes.update(await clerk.history.later_clusters(wanted.cluster, found.owner, "DAGManJobId"))
    return Selection(clusters=[wanted.cluster, *nodes])


def _meets(job: PastJob, wanted: JobFilter) -> bool:
    return (
        wanted.owner in ("", job.owner)
        and (not wanted.state or state_of(job.ad) == wanted.state)
        and (not wanted.text or _mentions(job.ad, wanted.text))
    )


def _mentions(ad: ClassAd, text: str) -> bool:
    return text.lower() in " ".join(ad.string(name) for name in SEARCHED if ad.find(name)).lower()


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


def _pieces(
    clusters: Sequence[QueuedCluster], after: JobId | None, backwards: bool
) -> Iterator[list[Job]]:
    """Each cluster's jobs are in order of ProcId. The job `after` need not exist any more."""
    way = -1 if backwards else 1
    for cluster in clusters[::way]:
        if after and (cluster.id - after.cluster) * way > 0:
            continue
        procs = iter(list(cluster.jobs)[::way])
        if after and cluster.id == after.cluster:
            procs = dropwhile(after.proc.__le__ if backwards else after.proc.__ge__, procs)
        yield from in_pieces(filter(None, map(cluster.jobs.get, procs)))


async def _likely(
    pieces: Iterator[list[Job]], wanted: JobFilter, condition: Condition
) -> AsyncIterator[PastJob]:
    """Passes over most unwanted jobs without making their ads. A piece's last marks progress."""
    word, keys = plain_word(wanted.text), frozenset(SEARCHED)
    async for piece in in_turns(pieces):
        cluster, jobs = piece[0].cluster, piece
        if wanted.state:
            jobs = [job for job in jobs if job.status == STATUS_OF[wanted.state]]
        if word and not _mentions(cluster.ad, word):
            jobs = [job for job in jobs if word in " ".join(job.own_among(keys).values()).lower()]
        for job in dict.fromkeys([*await condition.among(jobs), piece[-1]]):
            if job.place is Place.QUEUE:
                yield PastJob(job.id, cluster.owner, job.ad)
