"""The nodes' dealings with the schedd: submitting, removing, and catching up on missed events."""

import time
import traceback
from collections.abc import Iterator

from ...shared.client import NoPoolError, RefusedError, Schedd, Selection
from ...shared.errors import KunturError
from ...shared.job.cluster import Cluster
from .graph import Kind, Node
from .jobs import ATTRIBUTES, Jobs
from .journal import Journal
from .submitter import Submitter
from .workflow import Workflow

_BATCH_SECONDS = 0.1
_CLUSTERS_PER_REQUEST = 500


class NodeQueue:
    """Any method may raise NoPoolError, after which `compare` settles what is in doubt."""

    def __init__(
        self, schedd: Schedd, workflow: Workflow, jobs: Jobs, journal: Journal, submitter: Submitter
    ) -> None:
        self._schedd = schedd
        self._workflow = workflow
        self._jobs = jobs
        self._journal = journal
        self._submitter = submitter

    def submit_some(self) -> bool:
        """Submit the nodes that can be built in a moment. Says whether there were any."""
        workflow, batch, found = self._workflow, dict[Node, Cluster](), False
        deadline = time.monotonic() + _BATCH_SECONDS
        while time.monotonic() < deadline and (node := workflow.next_job(self._jobs.idle)):
            found = True
            if workflow.submit_failures[node] and batch:
                # The schedd takes a batch whole or not at all, so a suspect goes alone.
                workflow.not_submitted(node, time.monotonic())
                break
            batch |= self._build(node)
            if workflow.submit_failures[node]:
                break
        self._commit({node: cluster for node, cluster in batch.items() if workflow.is_active(node)})
        return found

    def remove_unwanted(self) -> None:
        for cluster in self._workflow.abandoned:
            self._jobs.forget(cluster)
        self._remove(self._workflow.abandoned, "DAG Abort: the DAG is exiting")
        self._remove(self._jobs.spoilt, "DAG Abort: another job of the node failed")

    def compare(self) -> None:
        """Learn from the queue, then the history: a job moves that way, and leaves no gap."""
        jobs = self._jobs
        for clusters in _pieces(list(jobs.clusters)):
            queued = jobs.observe_ads(self._schedd.query(Selection(clusters=clusters), ATTRIBUTES))
            missing = [
                cluster
                for cluster in clusters
                if cluster in jobs.clusters
                and not jobs.clusters[cluster].live.keys() <= queued.get(cluster, set())
            ]
            if not missing:
                continue
            # While a cluster has jobs in the queue, the others may be still to be made.
            waiting = {
                cluster
                for cluster in missing
                if jobs.clusters[cluster].live.keys() & queued.get(cluster, set())
            }
            jobs.observe_ads(self._schedd.history(Selection(clusters=missing), ATTRIBUTES))
            for cluster in missing:
                if cluster in jobs.clusters and cluster not in waiting:
                    jobs.vanished(cluster)

    def _build(self, node: Node) -> dict[Node, Cluster]:
        workflow = self._workflow
        workflow.notes.append(f"Submitting HTCondor Node {node.name} job(s)...")
        if node.noop:
            workflow.notes.append(f"Node {node.name} job completed")
            workflow.job_ended(node, 0)
            return {}
        if node.kind is Kind.SUBDAG and not self._prepare_subdag(node):
            return {}
        try:
            cluster = self._submitter.build(node)
        except NoPoolError:
            workflow.not_submitted(node, time.monotonic())
            raise
        except (KunturError, OSError) as error:
            self._refused(node, error)
            return {}
        except Exception as error:
            self._refused(node, self._fault(error))
            return {}
        workflow.reserved(node, cluster.id, len(cluster.jobs))
        self._jobs.track(node)
        return {node: cluster}

    def _prepare_subdag(self, node: Node) -> bool:
        try:
            self._submitter.prepare_subdag(node)
        except Exception as error:
            problem = error if isinstance(error, KunturError | OSError) else self._fault(error)
            # As if its own DAGMan had found the mistake, and exited.
            self._workflow.notes.append(f"ERROR: {problem}")
            self._workflow.job_ended(node, 1, str(problem))
            return False
        return True

    def _fault(self, error: Exception) -> KunturError:
        """An unexpected error in one node's files fails that node, and not the whole DAG."""
        self._workflow.notes.extend("".join(traceback.format_exception(error)).splitlines())
        return KunturError(f"Internal error in DAGMan ({error!r}). This is Kuntur's fault.")

    def _commit(self, batch: dict[Node, Cluster]) -> None:
        if not batch:
            return
        workflow = self._workflow
        # With the ids on disk, a successor can ask the schedd whether they were used.
        self._journal.record(workflow.take_changes(), workflow.stopped)
        self._journal.sync()
        try:
            self._schedd.submit(list(batch.values()))
        except RefusedError as error:
            self._learn_refusal(batch, error)
            return
        for node, cluster in batch.items():
            workflow.confirmed(node)
            workflow.notes.append(f"\tassigned HTCondor ID ({cluster.id}.0.0) to node {node.name}")

    def _learn_refusal(self, batch: dict[Node, Cluster], error: RefusedError) -> None:
        """An error may come after the jobs were queued, so the schedd is asked."""
        selection = Selection(clusters=[cluster.id for cluster in batch.values()])
        if list(self._schedd.query(selection, ["ProcId"], 1)) or list(
            self._schedd.history(selection, ["ProcId"], 1)
        ):
            return
        for node, cluster in batch.items():
            self._jobs.forget(cluster.id)
            self._refused(node, error)

    def _refused(self, node: Node, error: Exception) -> None:
        self._workflow.notes.append(f"ERROR: node {node.name}: {error}")
        self._workflow.not_submitted(node, time.monotonic(), str(error))

    def _remove(self, clusters: list[int], reason: str) -> None:
        for piece in _pieces(clusters):
            ours = Selection(clusters=piece, constraint="DAGManJobId isnt undefined")
            self._schedd.act("remove", ours, reason)
        clusters.clear()


def _pieces(clusters: list[int]) -> Iterator[list[int]]:
    for start in range(0, len(clusters), _CLUSTERS_PER_REQUEST):
        yield clusters[start : start + _CLUSTERS_PER_REQUEST]
