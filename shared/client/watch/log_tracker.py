"""Finds the event logs that condor_watch_q follows, and tracks each job's status from them."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

from ...classad import ClassAd, literal
from ...eventlog.events import STATUS_AFTER, Event, EventType
from ...job.status import JobStatus
from .. import Schedd, Selection

_PROJECTION = ["ClusterId", "UserLog", "Iwd", "JobBatchName"]
ACTIVE = frozenset([JobStatus.IDLE, JobStatus.RUNNING, JobStatus.HELD, JobStatus.SUSPENDED])
_STATUSES_CALLED = {
    "active": ACTIVE,
    "done": frozenset([JobStatus.COMPLETED]),
    "idle": frozenset([JobStatus.IDLE]),
    "held": frozenset([JobStatus.HELD]),
}


class WatchRequest(NamedTuple):
    """The jobs that a command line asks to watch: those that fit any of these fields."""

    users: Sequence[str] = ()
    clusters: Sequence[int] = ()
    batches: Sequence[str] = ()
    larger_than: int | None = None


class WatchedLogs:
    """The event logs to follow, and the clusters to watch in each."""

    def __init__(self, files: Iterable[str] = (), larger_than: int | None = None) -> None:
        # The clusters to watch in each log; None for all of them, past and future.
        self.logs: dict[str, set[int] | None] = dict.fromkeys(map(os.path.abspath, files))
        self.batch_names: dict[int, str] = {}
        self.without_log: set[int] = set()
        self._log_of: dict[int, str] = {}
        self._lowest = larger_than or 0

    def includes(self, log: str, cluster: int) -> bool:
        chosen = self.logs[log]
        return cluster >= self._lowest if chosen is None else cluster in chosen

    def add(self, jobs: Iterable[ClassAd], whole_logs: bool) -> None:
        for job in jobs:
            cluster = job.integer("ClusterId")
            self.batch_names[cluster] = job.string("JobBatchName")
            log = os.path.abspath(os.path.join(job.string("Iwd"), job.string("UserLog")))
            self._log_of[cluster] = job.string("UserLog")
            if not job.string("UserLog") or log == os.devnull:
                self.without_log.add(cluster)
            elif whole_logs:
                self.logs[log] = None
            elif (chosen := self.logs.setdefault(log, set())) is not None:
                chosen.add(cluster)

    def find(self, schedd: Schedd, wanted: WatchRequest) -> None:
        """Add the logs of the wanted jobs; of the caller's own if none is named."""
        if wanted == WatchRequest():
            wanted = WatchRequest(users=[schedd.info().user])
        for selection, whole_logs in _selections(wanted):
            self.add(schedd.query(selection, _PROJECTION), whole_logs)
        # Short jobs may be over before the watch begins.
        if gone := [cluster for cluster in wanted.clusters if cluster not in self.batch_names]:
            self.add(schedd.history(Selection(clusters=gone), _PROJECTION), whole_logs=False)

    def poll(self, schedd: Schedd, wanted: WatchRequest) -> "LogTracker":
        """The status of the jobs found so far and of new ones, by the schedd and not by logs."""
        self.find(schedd, wanted)
        tracker = LogTracker()
        tracker.clusters = {n: TrackedCluster(n, log) for n, log in self._log_of.items()}
        for jobs, ad, _ in schedd.classify(Selection(clusters=list(self._log_of)), 0):
            status = JobStatus(ad.integer("JobStatus"))
            for cluster, proc in jobs:
                tracker.clusters[cluster].jobs[proc] = status
                tracker.clusters[cluster].counts[status] += 1
        return tracker


def _selections(wanted: WatchRequest) -> Iterator[tuple[Selection, bool]]:
    if wanted.users:
        yield Selection(owners=wanted.users), True
    if wanted.larger_than is not None:
        yield Selection(constraint=f"ClusterId >= {wanted.larger_than}"), True
    if wanted.clusters:
        yield Selection(clusters=wanted.clusters), False
    if wanted.batches:
        names = literal(list(wanted.batches))
        yield Selection(constraint=f"member(JobBatchName, {names})"), False


class TrackedCluster:
    """The status of each job of one cluster, as its events have told it."""

    def __init__(self, number: int, log: str) -> None:
        self.number = number
        self.log = log
        self.jobs: dict[int, JobStatus] = {}
        self.counts: Counter[JobStatus] = Counter()
        self.growing = False  # it will still add jobs

    def note(self, event: Event) -> None:
        if event.type in (EventType.CLUSTER_SUBMIT, EventType.CLUSTER_REMOVE):
            self.growing = event.type is EventType.CLUSTER_SUBMIT
        status, before = STATUS_AFTER.get(event.type), self.jobs.get(event.proc)
        # The end of a run may be logged after the hold or removal that caused it.
        settled = before in (JobStatus.HELD, JobStatus.REMOVED)
        if status is None or (settled and event.type is EventType.JOB_EVICTED):
            return
        if before is not None:
            self.counts[before] -= 1
        self.jobs[event.proc] = status
        self.counts[status] += 1


class LogTracker:
    """All the clusters that have appeared in the watched logs."""

    def __init__(self) -> None:
        self.clusters: dict[int, TrackedCluster] = {}

    def note(self, event: Event, log: str) -> None:
        if event.cluster not in self.clusters:
            self.clusters[event.cluster] = TrackedCluster(event.cluster, log)
        self.clusters[event.cluster].note(event)

    def statuses(self) -> set[JobStatus]:
        """The statuses that any job has; jobs still to be added count as idle."""
        clusters = self.clusters.values()
        present = {status for each in clusters for status, count in each.counts.items() if count}
        return present | {JobStatus.IDLE for each in clusters if each.growing}


class ExitCondition(NamedTuple):
    """A value of -exit, such as `any,held,1`: when a watch ends, and with what status."""

    grouper: str
    status: str
    code: int

    @classmethod
    def parse(cls, text: str) -> Self:
        pattern = rf"(all|any|none),({'|'.join(_STATUSES_CALLED)})(?:,([0-9]{{1,3}}))?"
        found = re.fullmatch(pattern, text.lower().replace(" ", ""))
        if not found or int(found[3] or 0) > 255:
            raise ValueError(
                f"{text} is not all, any or none; then active, done, idle or held; "
                "then perhaps an exit status, as in any,held,1"
            )
        return cls(found[1], found[2], int(found[3] or 0))

    def holds(self, statuses: set[JobStatus]) -> bool:
        wanted = _STATUSES_CALLED[self.status]
        if self.grouper == "all":
            return statuses <= wanted
        return statuses.isdisjoint(wanted) == (self.grouper == "none")
