"""What is known of the jobs in the queue, from their events or, failing those, their ads."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from ...shared.classad import ClassAd
from ...shared.eventlog.events import Event, EventType
from ...shared.job.status import JobStatus
from .graph import Node
from .states import REMOVED, Phase, outcome
from .workflow import Workflow

ATTRIBUTES = (
    *("ClusterId", "ProcId", "JobStatus", "DAGNodeName", "DAGManJobId"),
    *("ExitBySignal", "ExitCode", "ExitSignal"),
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


class NodeCluster:
    __slots__ = ("code", "exits", "id", "live", "node", "problem")

    def __init__(self, cluster: int, node: Node, jobs: int) -> None:
        self.id = cluster
        self.node = node
        self.live = dict.fromkeys(range(jobs), JobStatus.IDLE)  # by ProcId
        self.code = 0  # of the first job that failed
        self.problem = ""
        self.exits: list[int] = []


class Jobs:
    """Tells the workflow when the last job of a node has ended. Old news changes nothing."""

    def __init__(self, workflow: Workflow, dag_id: int) -> None:
        self.clusters: dict[int, NodeCluster] = {}
        self.counts: Counter[JobStatus] = Counter()
        self.spoilt: list[int] = []  # clusters in which a job failed, for the driver to remove
        self._workflow = workflow
        self._dag_id = dag_id
        for node, progress in workflow.progress.items():
            if progress.phase is Phase.SUBMITTED:
                self.track(node)

    @property
    def idle(self) -> int:
        return self.counts[JobStatus.IDLE] + self.counts[JobStatus.HELD]

    def track(self, node: Node) -> None:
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
        job = f"{cluster.node.name} ({event.cluster}.{event.proc}.0)"
        if event.type is EventType.SUBMIT or event.type in _STATUS_AFTER:
            self._note(f"Event: ULOG_{event.type.name} for HTCondor Node {job}")
        if event.type is EventType.JOB_HELD:
            self._note(f"  Hold reason: {event.details.get('HoldReason', '')}")
        if event.type is EventType.CLUSTER_REMOVE:
            self._lose(cluster)  # jobs that were removed before they were made have no events
        elif event.type in _STATUS_AFTER:
            code = _event_code(event.details) if event.type is EventType.JOB_TERMINATED else REMOVED
            self._move(cluster, event.proc, _STATUS_AFTER[event.type], code)

    def observe_ads(self, ads: Iterable[ClassAd]) -> dict[int, set[int]]:
        """Returns the jobs that were seen, as ProcIds by cluster."""
        seen: dict[int, set[int]] = {}
        for ad in ads:
            cluster, proc = self.clusters.get(ad.integer("ClusterId")), ad.integer("ProcId")
            # A journal may outlive its pool, whose successor uses the ids again.
            if cluster is None or ad.string("DAGNodeName") != cluster.node.name:
                continue
            seen.setdefault(cluster.id, set()).add(proc)
            status = JobStatus(ad.integer("JobStatus"))
            if status is JobStatus.REMOVED and ad.integer("DAGManJobId") != self._dag_id:
                self._start_over(cluster)  # it went with an earlier submission of this DAG
                continue
            if self._workflow.progress[cluster.node].phase is Phase.SUBMITTED:
                self._workflow.confirmed(cluster.node)
            if status in (JobStatus.SUSPENDED, JobStatus.TRANSFERRING_OUTPUT):
                status = JobStatus.RUNNING
            code = _ad_code(ad) if status is JobStatus.COMPLETED else REMOVED
            self._move(cluster, proc, status, code)
        return seen

    def vanished(self, cluster_id: int) -> None:
        """What is left of the cluster is in neither the queue nor the history."""
        cluster = self.clusters[cluster_id]
        if self._workflow.progress[cluster.node].confirmed:
            self._note(f"Cluster {cluster_id} of node {cluster.node.name} left no record.")
            self._lose(cluster)
        else:
            self._start_over(cluster)

    def _start_over(self, cluster: NodeCluster) -> None:
        self.forget(cluster.id)
        if self._workflow.progress[cluster.node].phase is Phase.SUBMITTED:
            self._workflow.not_submitted(cluster.node, now=0)

    def _lose(self, cluster: NodeCluster) -> None:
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
        failure = "was removed" if code == REMOVED else f"failed with {outcome(code)}"
        self._note(f"Node {name} job {job} {failure if code else 'completed successfully'}.")
        # A job that was removed may have been so because of the failure of another.
        if code and (not cluster.code or (cluster.code == REMOVED and code != REMOVED)):
            if cluster.live and not cluster.code:
                self.spoilt.append(cluster.id)
            cluster.code, cluster.problem = code, f"Job {job} {failure}"
        if not cluster.live:
            del self.clusters[cluster.id]
            self._note(f"Node {name} job completed")
            self._workflow.job_ended(cluster.node, cluster.code, cluster.problem, cluster.exits)

    def _note(self, line: str) -> None:
        self._workflow.notes.append(line)


def _event_code(details: dict[str, Any]) -> int:
    if details.get("TerminatedNormally"):
        return int(details.get("ReturnValue", 0))
    return -int(details.get("TerminatedBySignal", 1))


def _ad_code(ad: ClassAd) -> int:
    return -ad.integer("ExitSignal", 1) if ad.boolean("ExitBySignal") else ad.integer("ExitCode")
