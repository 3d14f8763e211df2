"""A DAG as a graph, and a table of its nodes."""

from typing import get_args

from starlette.exceptions import HTTPException
from starlette.responses import Response

from ....shared.client import Selection
from ....shared.errors import KunturError
from ....shared.job.dag_graph import Graph, GraphNode, NodeState, read_graph
from ....shared.job.ids import JobId
from ....shared.protocol.client.web import JobState, state_of
from ..dag_layout import BOX_HEIGHT, BOX_WIDTH, URGENCY, count_states, lay_out
from ..job_rows import JobRow, job_row
from ..page_request import PageRequest, redirect
from .job import show_job_page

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


def graph(request: PageRequest) -> Response:
    job = job_row(request.job)
    try:
        _, data = request.schedd.read_file(job.id, "graph", 0, _MAX_GRAPH_BYTES)
        if not data:
            raise KunturError("DAGMan has not begun yet." if job.is_dag else "This is not a DAG.")
        dag = _as_of_now(request, read_graph(data), job)
        layout, problem = lay_out(dag), ""
    except KunturError as error:
        if not request.owns(job.ad):
            raise HTTPException(403, str(error)) from None
        dag = Graph(0, 0, [], [])
        layout, problem = lay_out(dag), str(error)
    state, skip = request.choice("state", get_args(NodeState)), request.number("skip")
    box = next((each for each in layout.boxes if each.number == request.number("box")), None)
    nodes = [node for node in (box or dag).nodes if state in ("", node.state)]
    nodes.sort(key=lambda node: URGENCY.index(node.state))
    is_settled = _has_ended(job) and not any(node.state in _UNDER_WAY for node in dag.nodes)
    return show_job_page(
        request,
        "graph.html",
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


def node(request: PageRequest) -> Response:
    """Go to the job that best explains the state of a node, which may have many."""
    cluster = request.number("cluster")
    if not (found := _representative_jobs(request, [cluster])):
        raise HTTPException(404, f"Cluster {cluster} is in neither the queue nor the history.")
    return redirect(f"/jobs/{found[cluster][1]}")


def _representative_jobs(
    request: PageRequest, clusters: list[int]
) -> dict[int, tuple[NodeState, JobId]]:
    classes = request.schedd.classify(Selection(clusters=clusters), 0)
    classes.sort(key=lambda job_class: list(_NODE_STATES).index(state_of(job_class.ad)))
    found: dict[int, tuple[NodeState, JobId]] = {}
    for job_class in classes:
        for job in job_class.jobs:
            found.setdefault(job.cluster, (_NODE_STATES[state_of(job_class.ad)], job))
    return found


def _has_ended(dag: JobRow) -> bool:
    """Whether DAGMan is gone. A removed DAG stays in the queue while it runs its FINAL node."""
    return dag.state in ("succeeded", "failed") or "EnteredHistoryTime" in dag.ad


def _as_of_now(request: PageRequest, dag: Graph, job: JobRow) -> Graph:
    """Update a graph from its nodes' jobs, unless a running DAGMan keeps the file current."""
    if dag.dag != job.id.cluster:
        raise KunturError(f"The graph file is that of another run of this DAG, job {dag.dag}.0.")
    has_ended = _has_ended(job)
    if job.state in ("running", "removed") and not has_ended:
        return dag
    clusters = [node.cluster for node in dag.nodes if node.cluster and node.state in _UNDER_WAY]
    found = _representative_jobs(request, clusters)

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
