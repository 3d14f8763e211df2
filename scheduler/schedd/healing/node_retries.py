"""A DAG's RETRY is a new job, which inherits where the node's earlier ones failed."""

from weakref import WeakKeyDictionary

from ..clerk import Clerk
from ..job import QueuedCluster
from ..lifecycle.retries import FailedRun, attributes_after


class NodeRetries:
    """In memory alone: the next job is submitted within moments, and stores what it inherits."""

    def __init__(self, clerk: Clerk) -> None:
        self._clerk = clerk
        self._by_dag: WeakKeyDictionary[QueuedCluster, dict[str, list[FailedRun]]]
        self._by_dag = WeakKeyDictionary()

    def failed(self, node: QueuedCluster, runs: list[FailedRun]) -> bool:
        """Says whether the cluster is a node of one job, and so whether this is remembered."""
        if dag := self._dag_of(node):
            # The new job has retries of its own, if any, and has spent none of them.
            free = [run._replace(is_charged=False) for run in runs]
            self._by_dag.setdefault(dag, {})[node.ad.string("DAGNodeName")] = free
        return dag is not None

    def welcome(self, node: QueuedCluster, *, prefers_elsewhere: bool) -> bool:
        """Says whether it is a retry."""
        dag = self._dag_of(node)
        runs = self._by_dag.get(dag, {}).pop(node.ad.string("DAGNodeName"), None) if dag else None
        if runs:
            self._clerk.revise_cluster(node, attributes_after(runs, prefers_elsewhere))
        return bool(runs)

    def _dag_of(self, node: QueuedCluster) -> QueuedCluster | None:
        dag = self._clerk.queue.clusters.get(node.dag) if node.size == 1 else None
        return dag if dag and dag.owner == node.owner else None
