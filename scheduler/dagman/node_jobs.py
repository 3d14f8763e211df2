"""Tracks the nodes' jobs from their events, or from their ads when events were missed."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from ...shared.classad import ClassAd
from ...shared.eventlog.events import Event, EventType
from ...shared.job.status import JobStatus
from .graph import DagNode
from .states import REMOVED, NodeStatus, describe_exit
from .workflow import Workflow

ATTRIBUTES = (
    *("ClusterId", "ProcId", "JobStatus", "DAGNodeName", "DAGManJobId"),
    *("ExitBySignal", "ExitCode", "ExitSignal"),
    *("JobCurrentStartDate", "EnteredCurrentStatus"),
)

_ENDED = (JobStatus.COMPLETED, JobStatus.REMOVED)
_STATUS_AFTER = {
    EventType.EXECUTE: JobStatus.RUNNING,
    EventType.JOB_EVICTED: JobStatus.IDLE,
    EventType.SHADOW_EXCEPTION: JobStatus.IDLE,
    EventType.JOB_RELEASED: JobStatus.IDLE,
    EventType.JOB_HELD: JobStatus.HELD,
    EventType.JOB_TERMINATED: JobStatus.COMPLETED,
    EventType.JOB_ABORTED: JobStatus.REMOVED,
}
_JOBSTATE_EVENTS = {*_STATUS_AFTER, EventType.JOB_SUSPENDED, EventType.JOB_UNSUSPENDED}
_EVENT_BEFORE = {
    JobStatus.RUNNING: EventType.EXECUTE,
    JobStatus.HELD: EventType.JOB_HELD,
    JobStatus.COMPLETED: EventType.JOB_TERMINATED,
    JobStatus.REMOVED: EventType.JOB_ABORTED,
}


class NodeCluster:
    """The cluster that was submitted for one node, and the state of each of its jobs."""

    __slots__ = ("code", "exits", "id", "live", "node", "problem")

    def __init__(self, cluster: int, node: DagNode, jobs: int) -> None:
        self.id = cluster
        self.node = node
        self.live = dict.fromkeys(range(jobs), JobStatus.IDLE)  # by ProcId
        self.code = 0  # of the first job that failed
        self.problem = ""
        self.exits: list[int] = []


class NodeJobs:
    """Tells the workflow when the last job of a node has ended. A repeated event is ignored."""

    def __init__(self, workflow: Workflow, dag_id: int) -> None:
        self.clusters: dict[int, NodeCluster] = {}
        self.counts: Counter[JobStatus] = Counter()
        self.failed_clusters: list[int] = []  # in which a job failed, for the manager to remove
        self._workflow = workflow
        self._log_line = workflow.log_lines.append
        self._dag_id = dag_id
        for node, progress in workflow.progress.items():
            if progress.status is NodeStatus.SUBMITTED:
                self.track(node)

    @property
    def idle(self) -> int:
        return self.counts[JobStatus.IDLE] + self.counts[JobStatus.HELD]

    def track(self, node: DagNode) -> None:
        progress = self._workflow.progress[node]
        self.clusters[progress.cluster] = NodeCluster(progress.cluster, node, progress.jobs)
        self.counts[JobStatus.IDLE] += progress.jobs

    def forget(self, cluster_id: int) -> None:
        if cluster := self.clusters.pop(cluster_id, None):
            self.counts.subtract(cluster.live.values())

    def observe(self, event: Event) -> None:
        cluster = self.clusters.get(event.cluster)
        if cluster is None:
            return
        self._confirm(cluster)
        if event.type in _JOBSTATE_EVENTS:
            self._add_event(cluster, event.proc, event.type, event.time)
        job = f"{cluster.node.name} ({event.cluster}.{event.proc}.0)"
        if event.type is EventType.SUBMIT or event.type in _STATUS_AFTER:
            self._log_line(f"Event: ULOG_{event.type.name} for HTCondor Node {job}")
        if event.type is EventType.JOB_HELD:
            self._log_line(f"  Hold reason: {event.details.get('HoldReason', '')}")
        if event.type is EventType.CLUSTER_REMOVE:
            # Jobs that were removed before they were materialized have no events.
            self._mark_removed(cluster)
        elif event.type in _STATUS_AFTER:
            code = _event_code(event.details) if event.type is EventType.JOB_TERMINATED else REMOVED
            self._move(cluster, event.proc, _STATUS_AFTER[event.type], code)

    def observe_ads(self, ads: Iterable[ClassAd]) -> dict[int, set[int]]:
        """Update the jobs from their ads. Returns those that were seen, as ProcIds by cluster."""
        seen: dict[int, set[int]] = {}
        for ad in ads:
            cluster, proc = self.clusters.get(ad.integer("ClusterId")), ad.integer("ProcId")
            # A journal may outlive its pool, and a new pool uses the same ids again.
            if cluster is None or ad.string("DAGNodeName") != cluster.node.name:
                continue
            seen.setdefault(cluster.id, set()).add(proc)
            status = JobStatus(ad.integer("JobStatus"))
            if status is JobStatus.REMOVED and ad.integer("DAGManJobId") != self._dag_id:
                self._resubmit(cluster)  # it was removed with an earlier submission of this DAG
                continue
            self._confirm(cluster)
            if status in (JobStatus.SUSPENDED, JobStatus.TRANSFERRING_OUTPUT):
                status = JobStatus.RUNNING
            if cluster.live.get(proc, status) is not status:
                self._add_missed_events(cluster, proc, status, ad)
            code = _ad_code(ad) if status is JobStatus.COMPLETED else REMOVED
            self._move(cluster, proc, status, code)
        return seen

    def vanished(self, cluster_id: int) -> None:
        """Handle a cluster whose remaining jobs are in neither the queue nor the history."""
        cluster = self.clusters[cluster_id]
        if self._workflow.progress[cluster.node].confirmed:
            self._log_line(f"Cluster {cluster_id} of node {cluster.node.name} left no record.")
            self._mark_removed(cluster)
        else:
            self._resubmit(cluster)

    def _confirm(self, cluster: NodeCluster) -> None:
        if self._workflow.progress[cluster.node].status is NodeStatus.SUBMITTED:
            self._workflow.confirmed(cluster.node)

    def _add_event(self, cluster: NodeCluster, proc: int, event: EventType, time: float) -> None:
        if proc in cluster.live:
            self._workflow.add_event(cluster.node, event.name, f"{cluster.id}.{proc}", time)

    def _add_missed_events(
        self, cluster: NodeCluster, proc: int, status: JobStatus, ad: ClassAd
    ) -> None:
        """Add the events that a job's new status implies."""
        if status is JobStatus.COMPLETED:
            self._add_event(cluster, proc, EventType.EXECUTE, ad.integer("JobCurrentStartDate"))
        was_held = cluster.live[proc] is JobStatus.HELD
        to_idle = EventType.JOB_RELEASED if was_held else EventType.JOB_EVICTED
        event = _EVENT_BEFORE.get(status, to_idle)
        self._add_event(cluster, proc, event, ad.integer("EnteredCurrentStatus"))

    def _resubmit(self, cluster: NodeCluster) -> None:
        self.forget(cluster.id)
        if self._workflow.progress[cluster.node].status is NodeStatus.SUBMITTED:
            self._workflow.not_submitted(cluster.node, now=0)

    def _mark_removed(self, cluster: NodeCluster) -> None:
        for proc in list(cluster.live):
            self._move(cluster, proc, JobStatus.REMOVED, REMOVED)

    def _move(self, cluster: NodeCluster, proc: int, status: JobStatus, code: int) -> None:
        before = cluster.live.get(proc)
        if before is None or before is status:
            return
        self.counts[before] -= 1
        self.counts[status] += 1
        cluster.live[proc] = status
        if status is JobStatus.HELD:
            self._workflow.job_held(cluster.node)
        elif status in _ENDED:
            self._end(cluster, proc, code)

    def _end(self, cluster: NodeCluster, proc: int, code: int) -> None:
        del cluster.live[proc]
        cluster.exits.append(code)
        name, job = cluster.node.name, f"proc ({cluster.id}.{proc}.0)"
        failure = "was removed" if code == REMOVED else f"failed with {describe_exit(code)}"
        self._log_line(f"Node {name} job {job} {failure if code else 'completed successfully'}.")
        # A job's own failure is a better reason than a removal, which it may have caused.
        if code and (not cluster.code or (cluster.code == REMOVED and code != REMOVED)):
            if cluster.live and not cluster.code:
                self.failed_clusters.append(cluster.id)
            cluster.code, cluster.problem = code, f"Job {job} {failure}"
        if not cluster.live:
            del self.clusters[cluster.id]
            self._log_line(f"Node {name} job completed")
            self._workflow.job_ended(cluster.node, cluster.code, cluster.problem, cluster.exits)


def _event_code(details: dict[str, Any]) -> int:
    if details.get("TerminatedNormally"):
        return int(details.get("ReturnValue", 0))
    return -int(details.get("TerminatedBySignal", 1))


def _ad_code(ad: ClassAd) -> int:
    return -ad.integer("ExitSignal", 1) if ad.boolean("ExitBySignal") else ad.integer("ExitCode")
