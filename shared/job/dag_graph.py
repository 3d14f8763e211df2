"""NAME.dag.graph: a DAG's shape and the state of each node, as JSON, for the web pages."""

import json
from typing import Literal, NamedTuple

import msgspec

from ...shared.errors import KunturError
from ...shared.job.status import JobStatus
from .graph import Node
from .jobs import Jobs
from .states import Phase
from .workflow import Workflow

FORMAT_VERSION = 1

# DAGMan never writes "removed". Readers tell that from the state of the DAG's job.
NodeState = Literal[
    "done", "running", "script", "idle", "held", "failed", "waiting", "futile", "removed"
]

_STATES: dict[Phase, NodeState] = {
    Phase.NOT_READY: "waiting",
    Phase.READY: "idle",
    Phase.PRERUN: "script",
    Phase.POSTRUN: "script",
    Phase.DONE: "done",
    Phase.ERROR: "failed",
    Phase.FUTILE: "futile",
}


class GraphNode(NamedTuple):
    name: str
    state: NodeState
    cluster: int  # of its latest try, or 0
    retries: int
    problem: str  # why it failed, or why it is ready and not submitted


class Graph(NamedTuple):
    format: int
    dag: int  # the cluster of the DAGMan job that wrote it
    nodes: list[GraphNode]
    # The children of each node, as indexes. Further entries are junctions, which only join.
    children: list[list[int]]


class GraphWriter:
    def __init__(self, workflow: Workflow, jobs: Jobs, dag: int) -> None:
        self._workflow = workflow
        self._jobs = jobs
        self._dag = dag

    def text(self) -> str:
        dag = self._workflow.dag
        index = {vertex: number for number, vertex in enumerate(dag.vertices())}
        children = [[index[child] for child in vertex.children] for vertex in index]
        nodes = [self._described(node) for node in dag.nodes.values()]
        graph = Graph(FORMAT_VERSION, self._dag, nodes, children)
        return json.dumps(graph, separators=(",", ":"))

    def _described(self, node: Node) -> GraphNode:
        progress = self._workflow.progress[node]
        state = _STATES.get(progress.phase, "idle")
        if progress.phase is Phase.SUBMITTED and (
            jobs := self._jobs.clusters.get(progress.cluster)
        ):
            live = set(jobs.live.values())
            if JobStatus.HELD in live:
                state = "held"
            elif JobStatus.RUNNING in live:
                state = "running"
        problem = progress.problem if state == "failed" else ""
        if progress.phase is Phase.READY:
            problem = self._workflow.hindrance(node, self._jobs.idle)
        return GraphNode(node.name, state, progress.cluster, progress.retries, problem)


def read_graph(data: bytes) -> Graph:
    """The file is its owner's, so it may hold anything."""
    try:
        graph = msgspec.convert(json.loads(data), Graph)
        vertices = range(len(graph.children))
        is_whole = all(child in vertices for children in graph.children for child in children)
        if graph.format == FORMAT_VERSION and is_whole and len(graph.nodes) <= len(vertices):
            return graph
    except (ValueError, RecursionError, msgspec.ValidationError):
        pass
    raise KunturError("The DAG's .graph file is damaged, too large, or of another release.")
