"""The one place where jobs change: it asks the life cycle, then updates memory and Redis."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from ...shared.classad import literal
from ...shared.classad.limits import meter
from ...shared.daemon.faults import StateError, report_fault
from ...shared.eventlog.events import EventType
from ...shared.job.cost import MAX_ROUTINE_STEPS, costly_attribute, too_costly
from ...shared.job.hold_codes import HoldCode
from ...shared.job.ids import JobId
from ..event_stream import Entry
from .dag_nodes import concerns_nodes, orders_for_nodes
from .gangs.gangs import Gangs
from .intake import Intake
from .job import Attempt, Job, Place, QueuedCluster, alike
from .lifecycle import entries, faults, waiting
from .lifecycle.change import FINAL, Change, Refusal
from .lifecycle.happenings import Faulted, Happening, Hold, Joined, Remove
from .lifecycle.table import decide
from .pacing import Turn, run_in_turns
from .queue import Queue
from .storage.history import History
from .storage.journal import Journal
from .storage.layout import Layout
from .storage.loading import Takeover
from .trail import Trail

_JOBS_PER_STEP = 250
_BYTES_PER_STEP = 2**19
_LAST_EVENTS = (EventType.JOB_TERMINATED, EventType.JOB_ABORTED)


class AttemptChange(NamedTuple):
    job: Job
    before: Attempt | None
    after: Attempt | None


class Clerk:
    def __init__(
        self,
        queue: Queue,
        history: History,
        journal: Journal,
        layout: Layout,
        takeover: Takeover,
        address: str,
    ) -> None:
        self.queue = queue
        self.history = history
        self.journal = journal
        self.address = address
        # Called once the change is stored, so that they may tell the outside world.
        self.on_attempt_change: list[Callable[[AttemptChange], None]] = []
        # Called at once, so that what they write is stored with the change.
        self.on_change: list[Callable[[Job, Change], None]] = []
        # Called before the cluster's jobs join the queue.
        self.on_publish: list[Callable[[QueuedCluster], None]] = []
        self.dags_under_way: Counter[JobId] = Counter()  # their nodes have yet to follow them
        self.gangs = Gangs(self, layout)
        self.intake = Intake(self, layout, takeover.unpublished)
        self._layout = layout
        self._trail = Trail()
        self._last_cluster = takeover.last_cluster
        self._last_attempt = takeover.last_attempt
        self._interrupted_dags = takeover.dags_under_way
        queue.demand.on_fault = self.fault

    def new_cluster_id(self) -> int:
        self._last_cluster += 1
        self.journal.count("last_cluster", self._last_cluster)
        return self._last_cluster

    def new_attempt_number(self) -> int:
        self._last_attempt += 1
        self.journal.count("last_attempt", self._last_attempt)
        return self._last_attempt

    def restore(self, cluster: QueuedCluster, jobs: list[Job]) -> None:
        """Take in what an earlier schedd stored."""
        self._add_cluster(cluster, jobs, is_new=False)
        for job in jobs:
            if job.place is Place.HISTORY:
                self.history.add(job)
        self.gangs.restore(cluster)
        if cluster.unborn:
            self.journal.then(partial(self._materialize, cluster))

    def admit(self, cluster: QueuedCluster, jobs: list[Job]) -> None:
        """Make a new cluster part of the queue."""
        now = time.time()
        self._trail.submitted(cluster, now)
        cluster.stored = len(jobs)
        for observer in self.on_publish:
            with self.cluster_boundary(cluster):
                observer(cluster)
        self._add_cluster(cluster, jobs, is_new=True)
        if cluster.is_materialized_late:
            details = {"SubmitHost": self.address}
            self._record(entries.cluster_entry(cluster, EventType.CLUSTER_SUBMIT, details, now))
            self._materialize(cluster)

    def revise_cluster(self, cluster: QueuedCluster, values: Mapping[str, object]) -> bool:
        """One write for all its jobs. Says whether the caller has any to regroup."""
        texts = ((name, literal(value)) for name, value in values.items())
        changed = {name: text for name, text in texts if cluster.ad.text(name) != text}
        if not changed or not cluster.stored:
            return False
        cluster.ad.update(changed)
        self.queue.demand.kinds.forget(cluster)
        self.journal.write(*self._layout.save_cluster(cluster, changed))
        return True

    def apply(self, job: Job, happening: Happening) -> Refusal | None:
        """What befalls a DAG befalls its nodes too, and theirs."""
        refusal = self._apply(job, happening)
        if not refusal and job.id.cluster in self.queue.nodes and concerns_nodes(job, happening):
            run_in_turns(self._pass_to_nodes(job), self.journal.then)
        return refusal

    def resume_dags(self) -> None:
        """Those whose nodes an earlier schedd left half held, released or removed."""
        while self._interrupted_dags:
            stored = self._interrupted_dags.pop()
            dag = self.queue.find(stored.id) or stored
            run_in_turns(self._pass_to_nodes(dag), self.journal.then)

    def _pass_to_nodes(self, outermost: Job) -> Iterator[None]:
        """This may take several commits, so Redis lists each DAG until its nodes have followed."""
        dags: list[Job] = []

        def begin(dag: Job) -> None:
            dags.append(dag)
            self.dags_under_way[dag.id] += 1
            self.journal.write(self._layout.dag_under_way(dag))

        begin(outermost)
        for dag in dags:  # which grows by the inner DAGs
            for node, order in orders_for_nodes(dag, self.queue):
                if self._apply(node, order) is None and node.id.cluster in self.queue.nodes:
                    begin(node)
                yield
        self.dags_under_way -= Counter(dag.id for dag in dags)
        done = (dag for dag in dags if dag.id not in self.dags_under_way)
        self.journal.write(*map(self._layout.dag_followed, done))

    def _apply(self, job: Job, happening: Happening) -> Refusal | None:
        if job.place is Place.HISTORY:
            return "wrong_state"
        if job.place is Place.UNBORN and isinstance(happening, Remove):
            self._abort_unborn(job)
            return None
        if job.cluster.is_gang:
            return self.gangs.apply(job, happening)
        now = time.time()
        steps = meter.steps
        change = self.change(job, happening, now)
        if meter.steps - steps > MAX_ROUTINE_STEPS and not isinstance(happening, Hold):
            self._hold_if_costly(job)
        if isinstance(change, str):
            return change
        if job.cluster.is_materialized_late:
            if job.cluster.unborn:
                self._materialize(job.cluster)
            elif any(event in _LAST_EVENTS for event, _ in change.events):
                self._log_if_over(job.cluster, now)
        return None

    def change(self, job: Job, happening: Happening, now: float) -> Change | Refusal:
        """This job alone. All but gangs call `apply`."""
        change = _decide_or_hold(job, happening, now)
        if isinstance(change, str):
            return change
        before = job.attempt
        try:
            self._carry_out(job, change, now)
        except Exception as error:
            raise StateError(f"job {job.id} is half changed") from error
        try:
            self._trail.changed(job, happening, before, change, now)
            for observer in self.on_change:
                observer(job, change)
        except Exception as error:
            self.fault(job, error)
        if job.attempt is not before:
            self.announce(job, before)
        if change.leaves:
            self.history.add(job)
        return change

    def fault(self, job: Job, error: Exception, ended: int | None = None) -> None:
        """The schedd's fault boundary: hold the job whose work raised `error`.

        `ended` is the number of its attempt, if that is over.
        """
        self.hold_faulted(job, Faulted(report_fault(error, job=str(job.id)), ended))

    @contextlib.contextmanager
    def cluster_boundary(self, cluster: QueuedCluster) -> Iterator[None]:
        """An error in work for a whole cluster holds those of its jobs that have not started."""
        try:
            yield
        except Exception as error:
            fault = Faulted(report_fault(error, cluster=cluster.id))
            asyncio.get_running_loop().call_soon(self._hold_waiting, cluster, fault)

    def hold_faulted(self, job: Job, fault: Faulted) -> None:
        """In a later turn, as the caller may be in the middle of another change."""
        # For a node of a gang, this finds the job that it belongs to.
        if queued := self.queue.find(job.id):
            asyncio.get_running_loop().call_soon(self.apply, queued, fault)

    def hold_costly(self, jobs: list[Job], attribute: str) -> None:
        """Those that still wait when their turn comes."""
        self._apply_to_waiting(jobs, costly_hold(attribute))

    def announce(self, job: Job, before: Attempt | None) -> None:
        self.journal.then(partial(self._tell_listeners, AttemptChange(job, before, job.attempt)))

    def pause_matching(self, job: Job, seconds: float) -> None:
        """Keep a waiting job from the negotiator for a while."""
        self.queue.demand.discard(job)
        asyncio.get_running_loop().call_later(seconds, self._resume_matching, job)

    def drop(self, jobs: list[Job]) -> None:
        """Redis need keep these no longer."""
        self.journal.write(*self._layout.drop_jobs(jobs))
        for job in jobs:
            cluster = job.cluster
            cluster.stored -= 1
            if not cluster.stored:
                self.queue.drop_cluster(cluster)
                self.journal.write(*self._layout.drop_cluster(cluster.id))

    def _carry_out(self, job: Job, change: Change, now: float) -> None:
        before = job.attempt
        self.queue.apply(job, change)
        moved = change.leaves or job.attempt is not before
        self.journal.write(*self._layout.save_job(job, change.ad.own(), change.unset, moved=moved))
        if change.events:
            self._record(*entries.job_entries(job, change.events, now))

    def _hold_waiting(self, cluster: QueuedCluster, fault: Faulted) -> None:
        self._apply_to_waiting(list(cluster.jobs.values()), fault)

    def _apply_to_waiting(
        self, jobs: list[Job], happening: Happening, only: Callable[[Job], bool] = lambda _: True
    ) -> None:
        def steps() -> Iterator[None]:
            for job in jobs:
                if job.is_waiting and only(job):
                    self.apply(job, happening)
                yield

        run_in_turns(steps(), self.journal.then)

    def _hold_if_costly(self, job: Job) -> None:
        """A change of this job was costly, and so would be that of each job like it."""
        if name := costly_attribute(job.ad, most=MAX_ROUTINE_STEPS):
            jobs, text = list(job.cluster.jobs.values()), job.ad.text(name)
            hold = partial(self._apply_to_waiting, jobs, costly_hold(name))
            self.journal.then(partial(hold, lambda other: other.ad.text(name) == text))

    def _tell_listeners(self, change: AttemptChange) -> None:
        for listener in self.on_attempt_change:
            listener(change)

    def _resume_matching(self, job: Job) -> None:
        if job.is_waiting:
            self.queue.demand.add(job)

    def _abort_unborn(self, job: Job) -> None:
        """No log has heard of it, so it leaves no trace."""
        job.cluster.unborn.remove(job)
        job.place = Place.HISTORY
        self.queue.resize(job)
        self.drop([job])

    def _add_cluster(self, cluster: QueuedCluster, jobs: list[Job], *, is_new: bool) -> None:
        """Its jobs show at once. What takes time for each is done in turns, before it may match."""
        queued = [job for job in jobs if job.place is Place.QUEUE]
        if queued and not cluster.is_gang:
            cluster.unwelcomed = range(queued[0].id.proc, queued[-1].id.proc + 1)
        self.queue.add_cluster(cluster, jobs)
        if not cluster.is_gang:
            run_in_turns(self._welcome(cluster, queued, is_new=is_new), self.journal.then)
        elif is_new:
            for job in filter(lambda job: waiting.needs_attention(job.ad), queued):
                self.change(job, Joined(), time.time())

    def _welcome(self, cluster: QueuedCluster, jobs: list[Job], *, is_new: bool) -> Iterator[None]:
        for piece in _small_pieces(jobs):
            for like in alike(piece, waiting.ATTENTION_KEYS):
                for job in like if waiting.needs_attention(like[0].ad) else ():
                    if job.is_waiting and (is_new or waiting.was_passed_over(job.ad)):
                        self.change(job, Joined(), time.time())
                    yield
            cluster.unwelcomed = range(piece[-1].id.proc + 1, cluster.unwelcomed.stop)
            self.queue.demand.add_all([job for job in piece if job.is_waiting])
            yield

    def _materialize(self, cluster: QueuedCluster) -> None:
        if not cluster.is_materializing:
            cluster.is_materializing = True
            run_in_turns(self._births(cluster), self.journal.then)

    def _births(self, cluster: QueuedCluster) -> Iterator[None]:
        """A job that ends as it joins makes room for more."""
        while cluster.unborn and cluster.has_room():
            born: list[Job] = []
            now, turn = time.time(), Turn()
            while cluster.unborn and cluster.has_room() and len(born) < _JOBS_PER_STEP:
                born.append(job := cluster.unborn.popleft())
                self.queue.admit(job)
                self.journal.write(*self._layout.save_job(job, {}, moved=True))
                if turn.is_over:
                    break
            self._record(*entries.submit_entries(born, self.address, now))
            for job in filter(lambda job: waiting.needs_attention(job.ad), born):
                self.change(job, Joined(), now)
            self._log_if_over(cluster, now)
            yield
        cluster.is_materializing = False

    def _log_if_over(self, cluster: QueuedCluster, now: float) -> None:
        """Whoever waits on a log cannot tell otherwise that no more jobs will join."""
        ended = sum(cluster.counts[status] for status in FINAL)
        if cluster.unborn or ended < len(cluster.jobs):
            return
        if not any(job.attempt for job in cluster.jobs.values()):
            details = {"NextProcId": cluster.size, "NextRow": cluster.size, "Completion": 1}
            self._record(entries.cluster_entry(cluster, EventType.CLUSTER_REMOVE, details, now))

    def _record(self, *new_entries: Entry) -> None:
        self.journal.write(*map(self._layout.event, new_entries))


def _small_pieces(jobs: list[Job]) -> Iterator[list[Job]]:
    for start in range(0, len(jobs), _JOBS_PER_STEP):
        piece = jobs[start : start + _JOBS_PER_STEP]
        if sum(job.size for job in piece) <= _BYTES_PER_STEP:
            yield piece
        else:
            yield from ([job] for job in piece)


def costly_hold(attribute: str) -> Hold:
    return Hold(HoldCode.TOO_COSTLY, too_costly(attribute))


def _decide_or_hold(job: Job, happening: Happening, now: float) -> Change | Refusal:
    try:
        return decide(job, happening, now)
    except Exception as error:
        reason = report_fault(error, job=str(job.id), happening=type(happening).__name__)
    if job.place is Place.UNBORN:
        return "wrong_state"
    return decide(job, faults.in_place_of(happening, job, reason), now)
