"""The lines of condor_q's default view, from the clusters' counts wherever those suffice."""

from collections import Counter
from collections.abc import Mapping

from ....shared.client.requests import Batch
from ....shared.job.ids import JobId
from ....shared.job.status import JobStatus, Universe
from ..job import Job, QueuedCluster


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
    """Jobs are added in order of id."""

    def __init__(self) -> None:
        self.totals: Counter[int] = Counter()
        self._lines: dict[tuple[str, str, int], _Line] = {}

    def add_cluster(self, cluster: QueuedCluster) -> None:
        jobs = cluster.jobs.values()
        if cluster.has_one_batch_name and jobs:
            self._add(next(iter(jobs)), next(reversed(jobs)), cluster.counts)
        else:
            for job in jobs:
                self.add_job(job)

    def add_job(self, job: Job) -> None:
        self._add(job, job, {job.status: 1})

    def lines(self) -> list[Batch]:
        return [_batch(owner, name, line) for (owner, name, _), line in self._lines.items()]

    def _add(self, first: Job, last: Job, counts: Mapping[int, int]) -> None:
        cluster = first.cluster
        name = first.ad.string("JobBatchName")
        key = (cluster.owner, name, 0 if name else cluster.id)
        if key not in self._lines:
            self._lines[key] = _Line()
        line = self._lines[key]
        line.clusters[cluster.id] = cluster
        self.totals.update(counts)
        if is_manager(first):
            self.totals[JobStatus.RUNNING] -= counts.get(JobStatus.RUNNING, 0)
        if first is last and "DAG_NodesTotal" in first.ad:
            line.dags[cluster.id] = first
            if first.status == JobStatus.RUNNING:  # as in HTCondor, its nodes stand for it
                return
        line.counts.update(counts)
        line.span = (line.span[0] if line.span else first.id, last.id)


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
