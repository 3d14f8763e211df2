"""Handles the requests that list and count jobs, for condor_q, condor_history and the web pages.

The cost of a page grows with neither the queue nor the history.
"""

import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile

from ....shared.classad import ClassAd
from ....shared.job.ids import JobId
from ....shared.job.status import JobStatus, Universe
from ....shared.protocol.client.jobs import (
    GetLatestClusters,
    JobBatch,
    NoteWatched,
    QueryHistory,
    QueryJobs,
    QueueSummary,
    Selection,
    SummarizeQueue,
)
from ....shared.protocol.client.web import STATUS_OF, GetJobPage, JobFilter, state_of
from ..attempts.reports import ShadowConnection
from ..history import SEARCHED, PastJob, plain_word, prefilter_for, selection_filter
from ..jobs import SUBMIT_HOST, Job, JobPlace, QueuedCluster, in_pieces, partition_by
from ..pacing import Turn, in_turns
from ..queue.index import JobIndex
from ..queue.job_queue import JobQueue
from ..queue.outcomes import cluster_ad, node_clusters
from .session import RequestError, Routes, Session
from .visibility import AdSender, JobConstraint, selected_pieces

# A script that sees a job gone from the queue expects its log to say so.
_LOG_TIMEOUT_SECONDS = 0.5
_MAX_LATEST_CLUSTERS = 1000
_LINE_KEYS = frozenset({"jobbatchname", "jobuniverse"})


@dataclass
class QueryHandlers:
    """Reads the queue and the history."""

    queue: JobQueue
    shadow: ShadowConnection
    # Clusters, by user. A restart forgets them, after which a failure may be reported once more.
    _watched: dict[str, list[int]] = field(default_factory=dict)

    def routes(self) -> Routes:
        return [
            QueryJobs.handled_by(self.query),
            QueryHistory.handled_by(self.history),
            SummarizeQueue.handled_by(self.summarize),
            GetLatestClusters.handled_by(self.latest_clusters),
            NoteWatched.handled_by(self.note_watched),
        ]

    async def query(self, session: Session, request: QueryJobs) -> None:
        await self.shadow.logs_written(_LOG_TIMEOUT_SECONDS)
        sender = AdSender(session, request, request.projection, as_stored=request.as_stored)
        limit = request.limit
        async for jobs in selected_pieces(session, self.queue.index, request.selection):
            if wanted := jobs if limit is None or limit < 0 else jobs[: limit - sender.count]:
                await sender.add_jobs(wanted)
            if sender.count == limit:
                break
        await sender.flush()

    async def history(self, session: Session, request: QueryHistory) -> None:
        await self.shadow.logs_written(_LOG_TIMEOUT_SECONDS)
        selection, limit, scan_limit = request.selection, request.limit, request.scan_limit
        wanted = JobConstraint(session, selection.constraint)
        stop = JobConstraint(session, request.since, when_empty=False)
        # Where to stop is told by every job, also by those that the selection does not name.
        scanned = Selection() if request.since or scan_limit is not None else selection
        is_named = selection_filter(selection)
        sender = AdSender(session, request, request.projection, as_stored=request.as_stored)
        seen, turn = 0, Turn()
        async for job in self.queue.history.select(scanned, forwards=request.forwards):
            if sender.count == limit or seen == scan_limit or stop.holds(job.ad, job.owner):
                break
            seen += 1
            if turn.is_over:
                await turn.give_way()
            if is_named(job) and wanted.holds(job.ad, job.owner):
                await sender.add(job.ad, private=session.may_touch(job.owner))
        await sender.flush()

    async def summarize(self, session: Session, request: SummarizeQueue) -> QueueSummary:
        """Work from the clusters' counts wherever those suffice, and not from their jobs."""
        await self.shadow.logs_written(_LOG_TIMEOUT_SECONDS)
        index, selection = self.queue.index, request.selection
        batches = _BatchCounter()
        if selection.constraint or selection.jobs:
            async for jobs in selected_pieces(session, index, selection):
                batches.add_jobs(jobs)
        elif request.totals_only and not selection.clusters:
            batches.totals = _counts_of(index, selection.owners)
        else:
            async for cluster in in_turns(index.whole_clusters(selection)):
                if cluster.has_one_batch_name:
                    batches.add_cluster(cluster)
                    continue
                async for jobs in selected_pieces(session, index, Selection(clusters=[cluster.id])):
                    batches.add_jobs(jobs)
        counts = (+batches.totals, _counts_of(index, [session.user]), _counts_of(index, ()))
        return QueueSummary([] if request.totals_only else batches.lines(), *map(dict, counts))

    async def latest_clusters(
        self, session: Session, _: GetLatestClusters
    ) -> tuple[list[int], list[int]]:
        user, queued = session.user, self.queue.index.clusters.values()
        found = {each.id for each in queued if each.owner == user and not each.dag}
        found.update(await self.queue.history.latest_clusters(user, _MAX_LATEST_CLUSTERS))
        return sorted(found, reverse=True)[:_MAX_LATEST_CLUSTERS], self._watched.get(user, [])

    async def note_watched(self, session: Session, request: NoteWatched) -> None:
        watched = {*self._watched.get(session.user, []), *request.clusters}
        self._watched[session.user] = sorted(watched)[-_MAX_LATEST_CLUSTERS:]


def _counts_of(index: JobIndex, owners: Collection[str]) -> Counter[int]:
    """Count by status the jobs of these owners, or of all if none is named."""
    named = index.counts.keys() & owners if owners else index.counts.keys()
    counts = sum((index.counts[owner] for owner in named), Counter[int]())
    for job in index.on_machine.get(SUBMIT_HOST, {}).values():
        is_counted = job.status == JobStatus.RUNNING and job.cluster.owner in named
        if is_counted and _is_scheduler_job(job):
            counts[job.status] -= 1
    return +counts


def _is_scheduler_job(job: Job) -> bool:
    """As in HTCondor, the totals leave out such a job while it runs."""
    return job.ad.integer("JobUniverse") == Universe.SCHEDULER


class _BatchLine:
    """What has been counted for one `JobBatch`."""

    def __init__(self) -> None:
        self.counts: Counter[int] = Counter()
        self.clusters: dict[int, QueuedCluster] = {}
        self.dags: dict[int, Job] = {}  # DAGMan's own jobs, by cluster
        self.span: tuple[JobId, JobId] | None = None  # the first and last of the counted jobs


class _BatchCounter:
    """Adds jobs and clusters up into the lines of condor_q's default view."""

    def __init__(self) -> None:
        self.totals: Counter[int] = Counter()
        self._lines: dict[tuple[str, str, int], _BatchLine] = defaultdict(_BatchLine)

    def add_cluster(self, cluster: QueuedCluster) -> None:
        """Count a cluster whose jobs have one batch name."""
        if jobs := cluster.jobs.values():
            self._add(next(iter(jobs)), next(reversed(jobs)), cluster.counts)

    def add_jobs(self, jobs: list[Job]) -> None:
        """Count some jobs of one cluster."""
        for job_class in partition_by(jobs, _LINE_KEYS):
            self._add(job_class[0], job_class[-1], Counter(job.status for job in job_class))

    def lines(self) -> list[JobBatch]:
        return [_batch(owner, name, line) for (owner, name, _), line in self._lines.items()]

    def _add(self, first: Job, last: Job, counts: Mapping[int, int]) -> None:
        cluster, ad = first.cluster, first.ad
        name = ad.string("JobBatchName")
        key = (cluster.owner, name, 0 if name else cluster.id)
        line = self._lines[key]
        line.clusters[cluster.id] = cluster
        self.totals.update(counts)
        if counts.get(JobStatus.RUNNING) and _is_scheduler_job(first):
            self.totals[JobStatus.RUNNING] -= counts[JobStatus.RUNNING]
        if first is last and "DAG_NodesTotal" in ad:
            line.dags[cluster.id] = first
            if first.status == JobStatus.RUNNING:  # as in HTCondor, its nodes stand for it
                return
        line.counts.update(counts)
        low, high = line.span or (first.id, last.id)
        line.span = (min(low, first.id), max(high, last.id))


def _batch(owner: str, name: str, line: _BatchLine) -> JobBatch:
    """Finish a line. A DAG's progress is counted in nodes, most of which are not in the queue."""
    dags = list(line.dags.values())
    plain = [each for each in line.clusters.values() if not {each.id, each.dag} & line.dags.keys()]
    total = sum(cluster.size for cluster in plain)
    finished = total - sum(len(cluster.jobs) + len(cluster.unmaterialized) for cluster in plain)
    total += sum(dag.ad.integer("DAG_NodesTotal") for dag in dags)
    finished += sum(dag.ad.integer("DAG_NodesDone") for dag in dags)
    submitted = min(cluster.ad.integer("QDate") for cluster in line.clusters.values())
    first, last = line.span or (dags[0].id, dags[-1].id)
    return JobBatch(owner, name, submitted, dict(+line.counts), total, finished, first, last)


# A search that finds little answers with what it has, and says where to go on.
_SEARCH_SECONDS = 1.5
_MAX_PAGE_JOBS = 1000


@dataclass
class PageHandlers:
    """Finds the jobs of one page of a list, for the web pages."""

    queue: JobQueue

    def routes(self) -> Routes:
        return [GetJobPage.handled_by(self.page)]

    async def page(self, session: Session, request: GetJobPage) -> tuple[int | None, JobId | None]:
        wanted, size = request.wanted, request.size
        after, backwards = request.after, request.backwards
        if not 1 <= size <= _MAX_PAGE_JOBS:
            raise RequestError(f"A page has from 1 to {_MAX_PAGE_JOBS} jobs.")
        constraint = JobConstraint(session, wanted.constraint)
        sender = AdSender(session, request, request.projection)
        if request.past:
            total, named = None, await _indexed_selection(self.queue, wanted)
            prefilter = prefilter_for(wanted) if wanted.state or wanted.text else None
            jobs = self.queue.history.select(
                named, forwards=backwards, after=after, prefilter=prefilter
            )
        else:
            clusters = _clusters(self.queue.index, wanted)
            total = _total(clusters, wanted)
            jobs = _candidates(_pieces(clusters, after, backwards), wanted, constraint)
        deadline = time.monotonic() + _SEARCH_SECONDS
        last = resume = None
        async for job in jobs:
            is_wanted = _meets(job, wanted) and constraint.holds(job.ad, job.owner)
            if last and ((is_wanted and sender.count == size) or time.monotonic() > deadline):
                resume = last
                break
            last = job.id
            if is_wanted:
                await sender.add(job.ad, private=session.may_touch(job.owner))
        await sender.flush()
        return total, resume


async def _indexed_selection(queue: JobQueue, wanted: JobFilter) -> Selection:
    """As much of the filter as the history's indexes serve."""
    if not wanted.cluster:
        return Selection(owners=[wanted.owner] if wanted.owner else [])
    shared = await cluster_ad(queue, wanted.cluster)
    owner = "" if shared is None else shared.string("Owner")
    nodes = await node_clusters(queue, wanted.cluster, owner)
    return Selection(clusters=[wanted.cluster, *nodes])


def _meets(job: PastJob, wanted: JobFilter) -> bool:
    return (
        wanted.owner in ("", job.owner)
        and (not wanted.state or state_of(job.ad) == wanted.state)
        and (not wanted.text or _mentions(job.ad, wanted.text))
    )


def _mentions(ad: ClassAd, text: str) -> bool:
    return text.lower() in " ".join(ad.string(name) for name in SEARCHED if ad.find(name)).lower()


def _clusters(index: JobIndex, wanted: JobFilter) -> list[QueuedCluster]:
    """The clusters that may have such jobs, newest first."""
    clusters = (
        cluster
        for cluster in index.clusters.values()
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
    """Yield each cluster's jobs in order of ProcId. The job `after` need not exist any more."""
    way = -1 if backwards else 1
    for cluster in clusters[::way]:
        if after and (cluster.id - after.cluster) * way > 0:
            continue
        procs = iter(list(cluster.jobs)[::way])
        if after and cluster.id == after.cluster:
            procs = dropwhile(after.proc.__le__ if backwards else after.proc.__ge__, procs)
        yield from in_pieces(filter(None, map(cluster.jobs.get, procs)))


async def _candidates(
    pieces: Iterator[list[Job]], wanted: JobFilter, constraint: JobConstraint
) -> AsyncIterator[PastJob]:
    """Skip most unwanted jobs without making their ads. A piece's last job marks progress."""
    word, keys = plain_word(wanted.text), frozenset(SEARCHED)
    async for piece in in_turns(pieces):
        cluster, jobs = piece[0].cluster, piece
        if wanted.state:
            jobs = [job for job in jobs if job.status == STATUS_OF[wanted.state]]
        if word and not _mentions(cluster.ad, word):
            jobs = [job for job in jobs if word in " ".join(job.own_among(keys).values()).lower()]
        for job in dict.fromkeys([*await constraint.among(jobs), piece[-1]]):
            if job.place is JobPlace.QUEUE:
                yield PastJob(job.id, cluster.owner, job.ad)
