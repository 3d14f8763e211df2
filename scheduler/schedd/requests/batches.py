"""The lines of condor_q's default view, from the clusters' counts wherever those suffice."""

from collections import Counter
from collections.abc import Mapping

from ....shared.client.requests import Batch
from ....shared.job.ids import JobId
from ....shared.job.status import JobStatus, Universe
from ..job import Job, QueuedCluster, alike

_LINE_KEYS = frozenset({"jobbatchname", "jobuniverse"})


def is_manager(job: Job) -> bool:
    """As in HTCondor, the totals leave out such a job while it runs."""
    return job.ad.integer("JobUniverse") == Universe.SCHEDULER


class _Line:
    def __init__(self) -> None:
        self.counts: Counter[int] = Counter()
        self.clusters: dict[int, QueuedCluster] = {}
        self.dags: dict[int, Job] = {}  # DAGMan's own jobs, by cluster
        self.span: tuple[JobId, JobId] | None = None  # the first and last of the counted jobs


class Batches:
    def __init__(self) -> None:
        self.totals: Counter[int] = Counter()
        self._lines: dict[tuple[str, str, int], _Line] = {}

    def add_cluster(self, cluster: QueuedCluster) -> None:
        """One whose jobs have one batch name."""
        if jobs := cluster.jobs.values():
            self._add(next(iter(jobs)), next(reversed(jobs)), cluster.counts)

    def add_jobs(self, jobs: list[Job]) -> None:
        """Some of one cluster."""
        for like in alike(jobs, _LINE_KEYS):
            self._add(like[0], like[-1], Counter(job.status for job in like))

    def lines(self) -> list[Batch]:
        return [_batch(owner, name, line) for (owner, name, _), line in self._lines.items()]

    def _add(self, first: Job, last: Job, counts: Mapping[int, int]) -> None:
        cluster, ad = first.cluster, first.ad
        name = ad.string("JobBatchName")
        key = (cluster.owner, name, 0 if name else cluster.id)
        if key not in self._lines:
            self._lines[key] = _Line()
        line = self._lines[key]
        line.clusters[cluster.id] = cluster
        self.totals.update(counts)
        if counts.get(JobStatus.RUNNING) and is_manager(first):
            self.totals[JobStatus.RUNNING] -= counts[JobStatus.RUNNING]
        if first is last and "DAG_NodesTotal" in ad:
            line.dags[cluster.id] = first
            if first.status == JobStatus.RUNNING:  # as in HTCondor, its nodes stand for it
                return
        line.counts.update(counts)
        low, high = line.span or (first.id, last.id)
        line.span = (min(low, first.id), max(high, last.id))


def _batch(owner: str, name: str, line: _Line) -> Batch:
    """A DAG's progress is counted in nodes, most of which are not in the queue."""
    dags = list(line.dags.values())
    plain = [each for each in line.clusters.values() if not {each.id, each.dag} & line.dags.keys()]
    total = sum(cluster.size for cluster in plain)
    finished = total - sum(len(cluster.jobs) + len(cluster.unborn) for cluster in plain)
    total += sum(dag.ad.integer("DAG_NodesTotal") for dag in dags)
    finished += sum(dag.ad.integer("DAG_NodesDone") for dag in dags)
    submitted = min(cluster.ad.integer("QDate") for cluster in line.clusters.values())
    first, last = line.span or (dags[0].id, dags[-1].id)
    return Batch(owner, name, submitted, dict(+line.counts), total, finished, first, last)
