"""The state of each job, as its events tell it, and the conditions that end a watch."""

import re
from collections import Counter
from typing import NamedTuple, Self

from ...shared.eventlog.events import Event, EventType
from ...shared.eventlog.statuses import STATUS_AFTER
from ...shared.job.status import JobStatus

ACTIVE = frozenset([JobStatus.IDLE, JobStatus.RUNNING, JobStatus.HELD, JobStatus.SUSPENDED])
_STATUSES_CALLED = {
    "active": ACTIVE,
    "done": frozenset([JobStatus.COMPLETED]),
    "idle": frozenset([JobStatus.IDLE]),
    "held": frozenset([JobStatus.HELD]),
}


class TrackedCluster:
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


class Tracker:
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
