"""A DAG as a graph, and a table of its nodes."""

from typing import get_args

from starlette.exceptions import HTTPException
from starlette.responses import Response

from ....scheduler.dagman.graph_file import Graph, GraphNode, NodeState, read_graph
from ....shared.client import Selection
from ....shared.client.browsing import JobState, state_of
from ....shared.errors import KunturError
from ....shared.job.ids import JobId
from ..dag_layout import BOX_HEIGHT, BOX_WIDTH, URGENCY, count_states, lay_out
from ..jobs import Row, row
from ..visits import Visit, redirect
from .acting import notice

_MAX_GRAPH_BYTES = 64 * 2**20
_NODES_PER_PAGE = 50
_NODES_PER_SECOND = 5000  # a larger graph is redrawn less often
# A node's state by that of its jobs. The first that any of them has is the one that matters.
_NODE_STATES: dict[JobState, NodeState] = {
    "failed": "failed",
    "held": "held",
    "suspended": "running",
    "running": "running",
    "idle": "idle",
    "removed": "removed",
    "succeeded": "done",
}
_UNDER_WAY = ("running", "script", "idle", "held", "waiting")


def graph(visit: Visit) -> Response:
    job = row(visit.job)
    try:
        _, data = visit.schedd.kept_file(job.id, "graph", 0, _MAX_GRAPH_BYTES)
        if not data:
            raise KunturError("DAGMan has not begun yet." if job.is_dag else "This is not a DAG.")
        dag = _as_of_now(visit, read_graph(data), job)
        layout, problem = lay_out(dag), ""
    except KunturError as error:
        if not visit.owns(job.ad):
            raise HTTPException(403, str(error)) from None
        dag = Graph(0, 0, [], [])
        layout, problem = lay_out(dag), str(error)
    state, skip = visit.choice("state", get_args(NodeState)), visit.number("skip")
    box = next((each for each in layout.boxes if each.number == visit.number("box")), None)
    nodes = [node for node in (box or dag).nodes if state in ("", node.state)]
    nodes.sort(key=lambda node: URGENCY.index(node.state))
    is_settled = _has_ended(job) and not any(node.state in _UNDER_WAY for node in dag.nodes)
    return visit.show(
        "graph.html",
        job=job,
        notice=notice(visit),
        problem=problem,
        layout=layout,
        box_size=(BOX_WIDTH, BOX_HEIGHT),
        counts=count_states(dag.nodes),
        total=len(dag.nodes),
        seconds=0 if is_settled else 3 + len(dag.nodes) // _NODES_PER_SECOND,
        state=state,
        chosen=box,
        nodes=nodes[skip:][:_NODES_PER_PAGE],
        paging=(skip, _NODES_PER_PAGE, len(nodes)),
    )


def node(visit: Visit) -> Response:
    """Goes to the job that best explains the state of a node, which may have many."""
    cluster = visit.number("cluster")
    if not (found := _telling_jobs(visit, [cluster])):
        raise HTTPException(404, f"Cluster {cluster} is in neither the queue nor the history.")
    return redirect(f"/jobs/{found[cluster][1]}")


def _telling_jobs(visit: Visit, clusters: list[int]) -> dict[int, tuple[NodeState, JobId]]:
    crowds = visit.schedd.census(Selection(clusters=clusters), 0)
    crowds.sort(key=lambda crowd: list(_NODE_STATES).index(state_of(crowd.ad)))
    found: dict[int, tuple[NodeState, JobId]] = {}
    for crowd in crowds:
        for job in crowd.jobs:
            found.setdefault(job.cluster, (_NODE_STATES[state_of(crowd.ad)], job))
    return found


def _has_ended(dag: Row) -> bool:
    """A removed DAG stays in the queue while it cleans up and runs its FINAL node."""
    return dag.state in ("succeeded", "failed") or "EnteredHistoryTime" in dag.ad


def _as_of_now(visit: Visit, dag: Graph, job: Row) -> Graph:
    """Only a DAGMan that runs keeps the file current. Otherwise the nodes' jobs are asked."""
    if dag.dag != job.id.cluster:
        raise KunturError(f"The graph file is that of another run of this DAG, job {dag.dag}.0.")
    has_ended = _has_ended(job)
    if job.state in ("running", "removed") and not has_ended:
        return dag
    clusters = [node.cluster for node in dag.nodes if node.cluster and node.state in _UNDER_WAY]
    found = _telling_jobs(visit, clusters)

    def now(node: GraphNode) -> NodeState:
        if node.state not in _UNDER_WAY:
            return node.state
        if node.state == "script":
            return "removed" if has_ended else "held" if job.state == "held" else "idle"
        if node.cluster in found and node.state != "waiting":
            return found[node.cluster][0]
        if has_ended:
            return "removed" if node.cluster else "futile"
        return node.state

    return dag._replace(nodes=[node._replace(state=now(node)) for node in dag.nodes])
