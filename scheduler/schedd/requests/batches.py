"""The lines of condor_q's default view, from the clusters' counts wherever those suffice."""

from collections import Counter
from collections.abc import Mapping

from ....shared.client.requests import Batch
from ....shared.job.ids import JobId
from ..job import Job, QueuedCluster


class _Line:
    def __init__(self, first: JobId) -> None:
        self.counts: Counter[int] = Counter()
        self.clusters: dict[int, QueuedCluster] = {}
        self.first = self.last = first


class Batches:
    """Jobs are added in order of id."""

    def __init__(self) -> None:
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
            self._lines[key] = _Line(first.id)
        line = self._lines[key]
        line.counts.update(counts)
        line.clusters[cluster.id] = cluster
        line.last = last.id


def _batch(owner: str, name: str, line: _Line) -> Batch:
    clusters = line.clusters.values()
    total = sum(cluster.size for cluster in clusters)
    remaining = sum(len(cluster.jobs) + len(cluster.unborn) for cluster in clusters)
    submitted = min(cluster.ad.integer("QDate") for cluster in clusters)
    counts = dict(+line.counts)
    return Batch(owner, name, submitted, counts, total, total - remaining, line.first, line.last)
