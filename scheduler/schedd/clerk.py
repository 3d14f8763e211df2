"""The one place where jobs change: it asks the life cycle, then updates memory and Redis."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from ...shared.classad import literal
from ...shared.daemon.faults import StateError, report_fault
from ...shared.eventlog.events import EventType
from ..event_stream import Entry
from .dag_nodes import orders_for_nodes
from .gangs.gangs import Gangs
from .intake import Intake
from .job import Attempt, Job, Place, QueuedCluster, alike
from .lifecycle import entries, faults, waiting
from .lifecycle.change import FINAL, Change, Refusal
from .lifecycle.happenings import Faulted, Happening, Joined, Remove
from .lifecycle.table import decide
from .queue import Queue
from .storage.history import History
from .storage.journal import Journal
from .storage.layout import Layout
from .storage.loading import Takeover
from .trail import Trail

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
        self.gangs = Gangs(self, layout)
        self.intake = Intake(self, layout, takeover.unpublished)
        self._layout = layout
        self._trail = Trail()
        self._last_cluster = takeover.last_cluster
        self._last_attempt = takeover.last_attempt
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
        self.queue.add_cluster(cluster, jobs)
        for job in jobs:
            if job.place is Place.HISTORY:
                self.history.add(job)
        self.gangs.restore(cluster)

    def admit(self, cluster: QueuedCluster, jobs: list[Job]) -> None:
        """Make a new cluster part of the queue."""
        now = time.time()
        self._trail.submitted(cluster, now)
        cluster.stored = len(jobs)
        for observer in self.on_publish:
            with self.cluster_boundary(cluster):
                observer(cluster)
        self.queue.add_cluster(cluster, jobs)
        if cluster.is_materialized_late:
            details = {"SubmitHost": self.address}
            self._record(entries.cluster_entry(cluster, EventType.CLUSTER_SUBMIT, details, now))
            if self._materialize(cluster, now):
                self._log_if_over(cluster, now)
        else:
            self._welcome(jobs, now)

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
        leaders = [] if refusal or job.id.cluster not in self.queue.nodes else [(job, happening)]
        while leaders:
            for node, order in orders_for_nodes(*leaders.pop(), self.queue):
                if self._apply(node, order) is None:
                    leaders.append((node, order))
        return refusal

    def _apply(self, job: Job, happening: Happening) -> Refusal | None:
        if job.place is Place.HISTORY:
            return "wrong_state"
        if job.place is Place.UNBORN and isinstance(happening, Remove):
            self._abort_unborn(job)
            return None
        if job.cluster.is_gang:
            return self.gangs.apply(job, happening)
        now = time.time()
        change = self.change(job, happening, now)
        if isinstance(change, str):
            return change
        if job.cluster.is_materialized_late:
            any_born = self._materialize(job.cluster, now)
            if any_born or any(event in _LAST_EVENTS for event, _ in change.events):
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
        for job in [job for job in cluster.jobs.values() if job.is_waiting]:
            self.apply(job, fault)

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
        self.drop([job])

    def _materialize(self, cluster: QueuedCluster, now: float) -> bool:
        """Say whether any job has joined. One that ends as it joins makes room for more."""
        waited = len(cluster.unborn)
        while cluster.unborn and cluster.has_room():
            born = []
            while cluster.unborn and cluster.has_room():
                born.append(job := cluster.unborn.popleft())
                self.queue.admit(job)
                self.journal.write(*self._layout.save_job(job, {}, moved=True))
            self._record(*entries.submit_entries(born, self.address, now))
            self._welcome(born, now)
        return len(cluster.unborn) < waited

    def _welcome(self, jobs: list[Job], now: float) -> None:
        for like in alike(jobs, waiting.ATTENTION_KEYS):
            for job in like if waiting.needs_attention(like[0].ad) else ():
                self.change(job, Joined(), now)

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


def _decide_or_hold(job: Job, happening: Happening, now: float) -> Change | Refusal:
    try:
        return decide(job, happening, now)
    except Exception as error:
        reason = report_fault(error, job=str(job.id), happening=type(happening).__name__)
    if job.place is Place.UNBORN:
        return "wrong_state"
    return decide(job, faults.in_place_of(happening, job, reason), now)
