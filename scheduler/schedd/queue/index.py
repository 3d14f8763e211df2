"""The jobs in memory, and the indexes that spare the schedd from scanning them."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from itertools import groupby
from operator import attrgetter

from ....shared.job.ids import JobId
from ....shared.job.status import JobStatus
from ....shared.protocol.client.jobs import Selection
from ..jobs import AttemptState, Job, JobPlace, QueuedCluster, partition_by
from ..lifecycle.events import JobChange
from ..lifecycle.policy import POLICY_KEYS, has_periodic_policy
from ..like_jobs import change_rows
from ..options import SizeLimits
from .autoclusters import Autoclusters

_SETTINGS_KEYS = POLICY_KEYS | {"jobbatchname"}


class QueueSizes:
    """The bytes that jobs' ads take, by owner and cluster, from staging until they leave."""

    def __init__(self) -> None:
        self.by_owner: Counter[str] = Counter()
        self._total = 0
        self._by_cluster: dict[int, tuple[str, int]] = {}

    def add(self, cluster: QueuedCluster, size: int) -> None:
        owner, before = self._by_cluster.get(cluster.id, (cluster.owner, 0))
        self._by_cluster[cluster.id] = owner, before + size
        self.by_owner[owner] += size
        self._total += size

    def drop(self, cluster_id: int) -> None:
        if entry := self._by_cluster.pop(cluster_id, None):
            self.by_owner[entry[0]] -= entry[1]
            self._total -= entry[1]

    def objection(self, growth: Mapping[str, int], limits: SizeLimits) -> str:
        """Say why the owners' ads may not grow by so many bytes; empty if there is room."""
        for owner, more in growth.items():
            if more > 0 and self.by_owner[owner] + more > limits.per_owner * 2**20:
                return (
                    f"The ads of {owner}'s queued jobs would take over {limits.per_owner} MiB "
                    "(MAX_QUEUE_MB_PER_OWNER). Let some jobs finish, or put large values in files."
                )
        more = sum(growth.values())
        if more > 0 and self._total + more > limits.in_all * 2**20:
            return (
                f"The ads of all queued jobs would take over {limits.in_all} MiB (MAX_QUEUE_MB). "
                "Try again when some jobs have finished."
            )
        return ""


class JobIndex:
    """The jobs by id, attempt, machine and owner. Anyone reads it; only `JobQueue` changes it."""

    def __init__(self, autoclusters: Autoclusters) -> None:
        self.autoclusters = autoclusters
        self.clusters: dict[int, QueuedCluster] = {}
        self.counts: defaultdict[str, Counter[int]] = defaultdict(Counter)  # by owner, by status
        self.attempts: dict[int, Job] = {}
        self.backlogged: dict[int, Job] = {}  # those of the attempts that have no slot
        self.on_machine: dict[str, dict[int, Job]] = {}
        self.with_policy: defaultdict[str, set[Job]] = defaultdict(set)  # by owner
        self.sizes = QueueSizes()
        self.nodes: dict[int, set[int]] = {}  # by a DAG's cluster, the clusters of its nodes

    def find(self, job: JobId) -> Job | None:
        cluster = self.clusters.get(job.cluster)
        return cluster.jobs.get(job.proc) if cluster else None

    def totals(self) -> Counter[int]:
        return sum(self.counts.values(), Counter())

    def whole_clusters(self, selection: Selection) -> list[QueuedCluster]:
        """Return the clusters that the selection names outright, in order."""
        if selection.owners or not (selection.clusters or selection.jobs):
            owners, named = set(selection.owners), set(selection.clusters)
            ids = {
                cluster.id
                for cluster in self.clusters.values()
                if not owners or cluster.owner in owners or cluster.id in named
            }
        else:
            ids = set(selection.clusters) & self.clusters.keys()
        return [self.clusters[cluster] for cluster in sorted(ids)]

    def select(self, selection: Selection, *, unmaterialized: bool = False) -> Iterator[Job]:
        """Yield the jobs that the selection names, in order, ignoring its constraint.

        The queue may change meanwhile: jobs that have left it by their turn are skipped.
        """
        whole = {cluster.id for cluster in self.whole_clusters(selection)}
        singles: defaultdict[int, set[int]] = defaultdict(set)
        for cluster_id, proc in selection.jobs:
            singles[cluster_id].add(proc)
        for cluster_id in sorted(whole | singles.keys()):
            if (cluster := self.clusters.get(cluster_id)) is None:
                continue
            hidden = cluster.unmaterialized if unmaterialized else ()
            if cluster_id in whole:
                # Unmaterialized jobs come first, or removing the others would let them in.
                jobs = [*hidden, *cluster.jobs.values()]
            else:
                procs = dict.fromkeys(sorted(singles[cluster_id]))
                jobs = [job for job in hidden if job.id.proc in procs]
                jobs += [cluster.jobs[proc] for proc in procs if proc in cluster.jobs]
            yield from (job for job in jobs if job.place is not JobPlace.HISTORY)

    def add_cluster(self, cluster: QueuedCluster, jobs: list[Job]) -> None:
        self.clusters[cluster.id] = cluster
        cluster.stored = len(jobs)
        if cluster.dag:
            self.nodes.setdefault(cluster.dag, set()).add(cluster.id)
        for place, run in groupby(jobs, attrgetter("place")):
            if place is JobPlace.QUEUE:
                self._admit_all(cluster, list(run))
            elif place is JobPlace.UNMATERIALIZED:
                cluster.unmaterialized = deque([*cluster.unmaterialized, *run])
        if cluster.is_gang:
            self.autoclusters.review_gang(cluster)

    def drop_cluster(self, cluster: QueuedCluster) -> None:
        del self.clusters[cluster.id]
        self.sizes.drop(cluster.id)
        if cluster.dag:
            self.nodes[cluster.dag].remove(cluster.id)
            if not self.nodes[cluster.dag]:
                del self.nodes[cluster.dag]

    def admit(self, job: Job) -> None:
        job.place = JobPlace.QUEUE
        job.cluster.jobs[job.id.proc] = job
        self._note_settings([job])
        self._index(job)

    def _admit_all(self, cluster: QueuedCluster, jobs: list[Job]) -> None:
        """`admit`, quick enough for a million jobs in one turn of the event loop."""
        cluster.jobs.update(zip(map(attrgetter("id.proc"), jobs), jobs, strict=True))
        for job_class in partition_by(jobs, _SETTINGS_KEYS):
            self._note_settings(job_class)
        counts = Counter(map(attrgetter("status"), jobs))
        cluster.counts.update(counts)
        self.counts[cluster.owner].update(counts)
        for job in filter(attrgetter("attempt"), jobs):
            self.index_attempt(job)
        if not cluster.is_gang:
            idle = JobStatus.IDLE
            self.autoclusters.add_all(
                [job for job in jobs if job.status == idle and not job.attempt]
            )

    def apply(self, job: Job, change: JobChange) -> None:
        in_queue = job.place is JobPlace.QUEUE
        if in_queue:
            self._unindex(job)
        ad = job.open_ad()
        ad.absorb(change.ad)
        for name in change.dropped(job.cluster.ad):
            ad.delete(name)
        job.status, job.attempt = change.status, change.attempt
        if change.leaves:
            job.place = JobPlace.HISTORY
            del job.cluster.jobs[job.id.proc]
            self.with_policy[job.cluster.owner].discard(job)
        elif in_queue:
            if change.is_edit:
                self._note_settings([job])
            self._index(job)
        job.repack()
        if change.leaves or change.is_edit or job.shape:
            self.resize(job)
        if job.cluster.is_gang:
            self.autoclusters.review_gang(job.cluster)

    def apply_to_all(self, jobs: list[Job], change: JobChange) -> None:
        """`apply` for queued jobs of one cluster and status, that have no attempt and get none."""
        cluster, before = jobs[0].cluster, jobs[0].status
        self.autoclusters.discard_all(jobs)
        change_rows(jobs, change.ad.own(), change.dropped(cluster.ad))
        for counts in (cluster.counts, self.counts[cluster.owner]):
            counts[before] -= len(jobs)
            counts[change.status] += 0 if change.leaves else len(jobs)
        size = sum(map(attrgetter("size"), jobs))
        if change.leaves:
            history = JobPlace.HISTORY
            for job in jobs:
                job.status, job.place, job.size = change.status, history, 0
                del cluster.jobs[job.id.proc]
            self.with_policy[cluster.owner].difference_update(jobs)
        else:
            for job in jobs:
                job.status, job.size = change.status, job.measure()
        self.sizes.add(cluster, sum(map(attrgetter("size"), jobs)) - size)
        if jobs[0].is_waiting:
            self.autoclusters.add_all(jobs)

    def resize(self, job: Job) -> None:
        size = 0 if job.place is JobPlace.HISTORY else job.measure()
        self.sizes.add(job.cluster, size - job.size)
        job.size = size

    def index_attempt(self, job: Job) -> None:
        if attempt := job.attempt:
            self.attempts[attempt.number] = job
            if attempt.state is AttemptState.BACKLOGGED:
                self.backlogged[attempt.number] = job
            self.on_machine.setdefault(attempt.machine, {})[attempt.number] = job

    def unindex_attempt(self, job: Job) -> None:
        if attempt := job.attempt:
            del self.attempts[attempt.number]
            self.backlogged.pop(attempt.number, None)
            del self.on_machine[attempt.machine][attempt.number]
            if not self.on_machine[attempt.machine]:
                del self.on_machine[attempt.machine]

    def _note_settings(self, job_class: list[Job]) -> None:
        """Index the periodic policy and batch name of jobs that agree in those."""
        ad, cluster = job_class[0].ad, job_class[0].cluster
        if has_periodic_policy(ad):
            self.with_policy[cluster.owner].update(job_class)
        if ad.find("jobbatchname") != cluster.ad.find("jobbatchname"):
            cluster.has_one_batch_name = False

    def _index(self, job: Job) -> None:
        job.cluster.counts[job.status] += 1
        self.counts[job.cluster.owner][job.status] += 1
        if job.attempt:
            self.index_attempt(job)
        elif job.is_waiting and not job.cluster.is_gang:
            self.autoclusters.add(job)

    def _unindex(self, job: Job) -> None:
        job.cluster.counts[job.status] -= 1
        self.counts[job.cluster.owner][job.status] -= 1
        if job.attempt:
            self.unindex_attempt(job)
        else:
            self.autoclusters.discard(job)
