"""The job queue: the one place where jobs enter and change."""

import asyncio
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse
from operator import attrgetter

from ....shared.classad import ClassAd, literal
from ....shared.classad.limits import meter
from ....shared.daemon.faults import StateError
from ....shared.eventlog.events import EventType
from ....shared.job.ids import JobId
from ....shared.job.status import HoldCode, JobStatus
from ....shared.job.validation import MAX_ROUTINE_STEPS
from ....shared.protocol.client.jobs import Selection
from ...event_stream import StreamEntry
from ..history import History
from ..jobs import (
    Attempt,
    AttemptChange,
    Job,
    JobPlace,
    QueuedCluster,
    partition_by,
    size_of,
    wants_mail,
)
from ..lifecycle import log_entries, table
from ..lifecycle.events import (
    AttemptFinished,
    HoldJob,
    JobAtRest,
    JobChange,
    JobEvent,
    JobJoined,
    Refusal,
    ReleaseJob,
    RemoveJob,
)
from ..like_jobs import evaluate_by_class
from ..monitoring import JobLogger
from ..pacing import Turn, run_in_turns
from ..storage.departures import Departures
from ..storage.journal import QueueJournal
from ..storage.layout import QueueMeta, RedisLayout
from .cluster_ids import ClusterIds
from .faults import FaultBoundary, decide_or_hold
from .gangs import Gangs
from .index import JobIndex
from .intake import SubmissionIntake

_JOBS_PER_STEP = 250
_BYTES_PER_STEP = 2**19
_MAX_SHARED_CHANGE_BYTES = 2**11
_LAST_EVENTS = (EventType.JOB_TERMINATED, EventType.JOB_ABORTED)

AppliedEvent = tuple[Refusal | None, list[Job]]  # any refusal, and the jobs that gave it


@dataclass(eq=False)
class JobQueue:
    """Applies events to jobs: asks the life cycle, updates memory and Redis, and tells observers.

    It also admits new clusters, and materializes jobs that `max_materialize` or `max_idle` held
    back.
    """

    index: JobIndex
    history: History
    journal: QueueJournal
    layout: RedisLayout
    meta: QueueMeta
    address: str

    def __post_init__(self) -> None:
        # Called once the change is stored, so that they may tell the outside world.
        self.on_attempt_change: list[Callable[[AttemptChange], None]] = []
        # Called at once, so that what they write is stored with the change. Several jobs are of
        # one cluster and status, and have no attempt.
        self.on_change: list[Callable[[list[Job], JobChange], None]] = []
        # Called before the cluster's jobs join the queue.
        self.on_publish: list[Callable[[QueuedCluster], None]] = []
        # Such jobs leave without an event or a change.
        self.on_unmaterialized_removal: list[Callable[[QueuedCluster], None]] = []
        self.dags_under_way: Counter[JobId] = Counter()  # their nodes have yet to follow them
        self.faults = FaultBoundary(self.index, self.journal, self.apply)
        self.gangs = Gangs(self, self.layout)
        self.intake = SubmissionIntake(
            self.index.sizes, self.journal, self.layout, self.address, self._admit
        )
        self.cluster_ids = ClusterIds(self.journal, self.meta.last_cluster)
        self.departures = Departures(self.journal, self.layout.keys)
        self._logger = JobLogger()
        self._last_attempt = self.meta.last_attempt
        self._unlogged = self.meta.unpublished
        self._unpublished: list[tuple[QueuedCluster, list[Job]]] = []
        self._interrupted_dags = self.meta.dags_under_way
        self.index.autoclusters.on_fault = self.faults.hold_job

    def new_attempt_number(self) -> int:
        self._last_attempt += 1
        self.journal.count("last_attempt", self._last_attempt)
        return self._last_attempt

    def restore(self, cluster: QueuedCluster, jobs: list[Job]) -> None:
        """Take in a cluster that an earlier schedd stored."""
        self.departures.restore(cluster, jobs)
        queued = sum(job.size for job in jobs if job.place is not JobPlace.HISTORY)
        self.index.sizes.add(cluster, size_of(cluster.ad.own()) + queued)
        if cluster.id in self._unlogged:
            self._unpublished.append((cluster, jobs))
            return
        self._add_cluster(cluster, jobs, is_new=False)
        self.history.add([job for job in jobs if job.place is JobPlace.HISTORY])
        self.gangs.restore(cluster)
        if cluster.unmaterialized:
            self.journal.when_stored(partial(self._materialize, cluster))

    async def finish_publishing(self) -> None:
        """Publish what an earlier schedd had only committed. Observers must be in place by now."""
        while self._unpublished:
            cluster, jobs = self._unpublished.pop(0)
            await self.intake.publish(cluster, jobs, self._unlogged[cluster.id])

    def revise_cluster(self, cluster: QueuedCluster, values: Mapping[str, object]) -> bool:
        """Change the cluster's ad, and so all its jobs, with one write.

        Returns whether anything changed, in which case the caller may have to regroup the jobs.
        """
        texts = ((name, literal(value)) for name, value in values.items())
        changed = {name: text for name, text in texts if cluster.ad.text(name) != text}
        if not changed or not cluster.stored:
            return False
        cluster.ad.update(changed)
        self.index.autoclusters.significant.forget(cluster)
        self.journal.write(*self.layout.save_cluster(cluster, changed))
        return True

    def apply(self, job: Job, event: JobEvent) -> Refusal | None:
        """Apply an event to a job, and to its nodes if it is a DAG. Returns any refusal."""
        refusal = self._apply(job, event)
        if not refusal and job.id.cluster in self.index.nodes and concerns_nodes(job, event):
            run_in_turns(self._pass_to_nodes(job), self.journal.when_stored)
        return refusal

    def apply_to_all(self, jobs: list[Job], event: JobEvent) -> Iterator[AppliedEvent]:
        """Apply an order, other than an edit, to jobs of one cluster. Like jobs share one change.

        Jobs that have left the queue by their turn are skipped. The caller may stop after any
        step. To go on after a pause, it must call this anew.
        """
        cluster = jobs[0].cluster
        is_plain = not (cluster.is_gang or cluster.id in self.index.nodes)
        if (
            cluster.unmaterialized
            and isinstance(event, RemoveJob)
            and (hidden := [job for job in jobs if job.place is JobPlace.UNMATERIALIZED])
        ):
            self._remove_unmaterialized(hidden)
            yield None, hidden
            jobs = list(filterfalse(set(hidden).__contains__, jobs))
        groups: defaultdict[int | Job, list[Job]] = defaultdict(list)
        queued = JobPlace.QUEUE
        for job in jobs:
            is_at_rest = is_plain and job.attempt is None and job.place is queued
            groups[job.status if is_at_rest else job].append(job)
        for group in groups.values():
            if len(group) > 1:
                yield from self._apply_by_class(sorted(group, key=attrgetter("id")), event)
            elif group[0].place is not JobPlace.HISTORY:
                yield self.apply(group[0], event), group

    def _apply_by_class(self, jobs: list[Job], event: JobEvent) -> Iterator[AppliedEvent]:
        now, status = time.time(), jobs[0].status

        def decide(ad: ClassAd) -> JobChange | Refusal | None:
            """None leaves the jobs to `apply`, a step each: for faults, and for costly work."""
            if _has_costly_events(ad):
                return None
            steps = meter.steps
            try:
                decision = table.decide(JobAtRest(ad, status), event, now)
                if not isinstance(decision, str):
                    log_entries.logs_of(decision.ad)  # so that a class has the same logs
            except Exception:
                return None
            size = 0 if isinstance(decision, str) else size_of(decision.ad.own())
            is_cheap = meter.steps - steps <= MAX_ROUTINE_STEPS and size <= _MAX_SHARED_CHANGE_BYTES
            return decision if is_cheap else None

        for decision, job_class in evaluate_by_class(jobs, decide):
            if decision is None:
                yield from ((self.apply(job, event), [job]) for job in job_class)
            elif isinstance(decision, str):
                yield decision, job_class
            else:
                self._change(job_class, event, decision, now)
                self._follow_late_materialization(job_class[0].cluster, decision, now)
                yield None, job_class

    def resume_dags(self) -> None:
        """Finish the DAGs whose nodes an earlier schedd left half held, released or removed."""
        while self._interrupted_dags:
            stored = self._interrupted_dags.pop()
            dag = self.index.find(stored.id) or stored
            run_in_turns(self._pass_to_nodes(dag), self.journal.when_stored)

    def _pass_to_nodes(self, outermost: Job) -> Iterator[None]:
        """Have nodes follow their DAG. It may take several commits, so Redis lists each DAG."""
        dags: list[Job] = []

        def begin(dag: Job) -> None:
            dags.append(dag)
            self.dags_under_way[dag.id] += 1
            self.journal.write(self.layout.dag_under_way(dag))

        begin(outermost)
        for dag in dags:  # which grows by the inner DAGs
            for node, order in orders_for_nodes(dag, self.index):
                if self._apply(node, order) is None and node.id.cluster in self.index.nodes:
                    begin(node)
                yield
        self.dags_under_way -= Counter(dag.id for dag in dags)
        done = (dag for dag in dags if dag.id not in self.dags_under_way)
        self.journal.write(*map(self.layout.dag_followed, done))

    def _apply(self, job: Job, event: JobEvent) -> Refusal | None:
        if job.place is JobPlace.HISTORY:
            return "wrong_state"
        if job.place is JobPlace.UNMATERIALIZED and isinstance(event, RemoveJob):
            self._remove_unmaterialized([job])
            return None
        if job.cluster.is_gang:
            return self.gangs.apply(job, event)
        now = time.time()
        steps = meter.steps
        change = self.change(job, event, now)
        if meter.steps - steps > MAX_ROUTINE_STEPS and not isinstance(event, HoldJob):
            self.faults.hold_if_costly(job)
        if isinstance(change, str):
            return change
        self._follow_late_materialization(job.cluster, change, now)
        return None

    def _follow_late_materialization(
        self, cluster: QueuedCluster, change: JobChange, now: float
    ) -> None:
        if cluster.is_materialized_late:
            if cluster.unmaterialized:
                self._materialize(cluster)
            elif any(logged in _LAST_EVENTS for logged, _ in change.events):
                self._log_if_over(cluster, now)

    def change(self, job: Job, event: JobEvent, now: float) -> JobChange | Refusal:
        """Apply an event to this one job, without regard to its gang or DAG. Only gangs call it."""
        change = decide_or_hold(job, event, now)
        if not isinstance(change, str):
            self._change([job], event, change, now)
        return change

    def _change(self, jobs: list[Job], event: JobEvent, change: JobChange, now: float) -> None:
        job = jobs[0]
        before = job.attempt
        try:
            if len(jobs) == 1:
                self._store_change(job, change, now)
            else:
                self._store_shared_change(jobs, change, now)
        except Exception as error:
            raise StateError(f"job {job.id} is half changed") from error
        try:
            self._logger.changed(jobs, event, before, change, now)
            for observer in self.on_change:
                observer(jobs, change)
        except Exception as error:
            self.faults.hold_jobs(jobs, error)
        if job.attempt is not before:
            self.announce(job, before)
        if change.leaves:
            self.history.add(jobs)

    def announce(self, job: Job, before: Attempt | None) -> None:
        """Tell the listeners that the job's attempt has changed, once that is stored."""
        self.journal.when_stored(
            partial(self._tell_listeners, AttemptChange(job, before, job.attempt))
        )

    def pause_matching(self, job: Job, seconds: float) -> None:
        """Keep a waiting job from the negotiator for a while."""
        self.index.autoclusters.discard(job)
        asyncio.get_running_loop().call_later(seconds, self._resume_matching, job)

    def drop(self, jobs: list[Job]) -> None:
        """Delete jobs from Redis, such as those that the history file now has."""
        self.journal.write(*self.layout.drop_jobs(jobs))
        self.departures.forget(jobs)
        emptied = []
        for cluster, count in Counter(map(attrgetter("cluster"), jobs)).items():
            cluster.stored -= count
            if not cluster.stored:
                self.index.drop_cluster(cluster)
                emptied.append(cluster.id)
        self.journal.write(*self.layout.drop_clusters(emptied))

    def _store_change(self, job: Job, change: JobChange, now: float) -> None:
        before = job.attempt
        self.index.apply(job, change)
        if change.leaves and not change.is_edit:  # an edit may set a private attribute
            self.departures.save([job], change)
        else:
            changed, moved = change.ad.own(), change.leaves or job.attempt is not before
            self.journal.write(*self.layout.save_job(job, changed, change.unset, moved=moved))
        if change.events:
            self._record(*log_entries.job_entries(job, change.events, now))

    def _store_shared_change(self, jobs: list[Job], change: JobChange, now: float) -> None:
        self.index.apply_to_all(jobs, change)
        if change.leaves:
            self.departures.save(jobs, change)
        else:
            self.journal.write(*self.layout.save_jobs(jobs, change.ad.own(), change.unset))
        if change.events:
            self._record(*log_entries.shared_entries(jobs, change.events, now))

    def _tell_listeners(self, change: AttemptChange) -> None:
        for listener in self.on_attempt_change:
            listener(change)

    def _resume_matching(self, job: Job) -> None:
        if job.is_waiting:
            self.index.autoclusters.add(job)

    def _remove_unmaterialized(self, jobs: list[Job]) -> None:
        """Drop jobs of one cluster without a trace, since no event log has heard of them."""
        cluster, rest = jobs[0].cluster, set(jobs)
        while rest and cluster.unmaterialized[0] in rest:
            rest.remove(cluster.unmaterialized.popleft())
        if rest:
            cluster.unmaterialized = deque(filterfalse(rest.__contains__, cluster.unmaterialized))
        for job in jobs:
            job.place = JobPlace.HISTORY
            self.index.resize(job)
        self.drop(jobs)
        for observer in self.on_unmaterialized_removal:
            observer(cluster)

    def _admit(self, cluster: QueuedCluster, jobs: list[Job]) -> None:
        """Make a new cluster part of the queue."""
        now = time.time()
        self._logger.submitted(cluster, now)
        cluster.stored = len(jobs)
        for observer in self.on_publish:
            with self.faults.around_cluster(cluster):
                observer(cluster)
        self._add_cluster(cluster, jobs, is_new=True)
        if cluster.is_materialized_late:
            details = {"SubmitHost": self.address}
            self._record(log_entries.cluster_entry(cluster, EventType.CLUSTER_SUBMIT, details, now))
            self._materialize(cluster)

    def _add_cluster(self, cluster: QueuedCluster, jobs: list[Job], *, is_new: bool) -> None:
        """Show the jobs at once. They may match once `_check_jobs` has come to them."""
        queued = [job for job in jobs if job.place is JobPlace.QUEUE]
        if queued and not cluster.is_gang:
            cluster.unchecked = range(queued[0].id.proc, queued[-1].id.proc + 1)
        self.index.add_cluster(cluster, jobs)
        if not cluster.is_gang:
            run_in_turns(self._check_jobs(cluster, queued, is_new=is_new), self.journal.when_stored)
        elif is_new:
            for job in filter(lambda job: table.is_noop_or_deferred(job.ad), queued):
                self.change(job, JobJoined(), time.time())

    def _check_jobs(
        self, cluster: QueuedCluster, jobs: list[Job], *, is_new: bool
    ) -> Iterator[None]:
        """Handle no-op and cron jobs, and add the waiting ones to autoclusters, in steps."""
        for piece in _small_pieces(jobs):
            for job_class in partition_by(piece, table.NOOP_OR_DEFERRED_KEYS):
                for job in job_class if table.is_noop_or_deferred(job_class.ad) else ():
                    if job.is_waiting and (is_new or table.needs_idle_rules(job.ad)):
                        self.change(job, JobJoined(), time.time())
                    yield
            cluster.unchecked = range(piece[-1].id.proc + 1, cluster.unchecked.stop)
            self.index.autoclusters.add_all([job for job in piece if job.is_waiting])
            yield

    def _materialize(self, cluster: QueuedCluster) -> None:
        if not cluster.is_materializing:
            cluster.is_materializing = True
            run_in_turns(self._materialize_steps(cluster), self.journal.when_stored)

    def _materialize_steps(self, cluster: QueuedCluster) -> Iterator[None]:
        """Let jobs in while there is room. One that ends as it joins makes room for more."""
        while cluster.unmaterialized and cluster.has_room():
            added: list[Job] = []
            now, turn = time.time(), Turn()
            while cluster.unmaterialized and cluster.has_room() and len(added) < _JOBS_PER_STEP:
                added.append(job := cluster.unmaterialized.popleft())
                self.index.admit(job)
                self.journal.write(*self.layout.save_job(job, {}, moved=True))
                if turn.is_over:
                    break
            self._record(*log_entries.submit_entries(added, self.address, now))
            for job in filter(lambda job: table.is_noop_or_deferred(job.ad), added):
                self.change(job, JobJoined(), now)
            self._log_if_over(cluster, now)
            yield
        cluster.is_materializing = False

    def _log_if_over(self, cluster: QueuedCluster, now: float) -> None:
        """Log the cluster's end, which tells whoever waits on a log that no more jobs come."""
        if cluster.has_ended and not any(job.attempt for job in cluster.jobs.values()):
            details = {"NextProcId": cluster.size, "NextRow": cluster.size, "Completion": 1}
            self._record(log_entries.cluster_entry(cluster, EventType.CLUSTER_REMOVE, details, now))

    def _record(self, *new_entries: StreamEntry) -> None:
        self.journal.write(*map(self.layout.event, new_entries))


def _has_costly_events(job: ClassAd) -> bool:
    """Whether a mail or a list of attributes is made from this very job's ad at its events."""
    return wants_mail(job) or bool(job.find("jobadinformationattrs"))


def _small_pieces(jobs: list[Job]) -> Iterator[list[Job]]:
    for start in range(0, len(jobs), _JOBS_PER_STEP):
        piece = jobs[start : start + _JOBS_PER_STEP]
        if sum(job.size for job in piece) <= _BYTES_PER_STEP:
            yield piece
        else:
            yield from ([job] for job in piece)


def concerns_nodes(dag: Job, event: JobEvent) -> bool:
    """Whether an event that was just applied to a DAG must be passed on to its nodes."""
    if dag.status in (JobStatus.REMOVED, JobStatus.HELD):
        # Again at the end of its run, for the nodes that it submitted as it was being stopped.
        return isinstance(event, HoldJob | RemoveJob | AttemptFinished)
    return isinstance(event, ReleaseJob)


def orders_for_nodes(dag: Job, index: JobIndex) -> Iterator[tuple[Job, JobEvent]]:
    """Yield the events that bring the nodes in line with the DAG, which may change meanwhile."""
    if not (clusters := index.nodes.get(dag.id.cluster)):
        return
    held_with_it = f"held with its DAG, job {dag.id}"
    for node in index.select(Selection(clusters=list(clusters)), unmaterialized=True):
        if node.cluster.owner != dag.cluster.owner:
            continue
        if dag.status == JobStatus.REMOVED:
            yield node, RemoveJob(f"removed with its DAG, job {dag.id}")
        elif dag.status == JobStatus.HELD:
            # A node's own hold is to outlast the DAG's.
            if node.id.proc in node.cluster.jobs and node.status != JobStatus.HELD:
                yield node, HoldJob(HoldCode.USER_REQUEST, held_with_it)
        elif node.ad.string("HoldReason") == held_with_it:
            yield node, ReleaseJob(f"released with its DAG, job {dag.id}")
