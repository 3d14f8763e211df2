"""A DAG as a graph, and a table of its nodes."""

from typing import get_args

from starlette.exceptions import HTTPException
from starlette.responses import Response

from ....scheduler.dagman.graph_file import Graph, NodeState, read_graph
from ....shared.errors import KunturError
from ..dag_layout import BOX_HEIGHT, BOX_WIDTH, URGENCY, count_states, lay_out
from ..jobs import Row, row
from ..visits import Visit
from .acting import notice

_MAX_GRAPH_BYTES = 64 * 2**20
_NODES_PER_PAGE = 50
_NODES_PER_SECOND = 5000  # a larger graph is redrawn less often


def graph(visit: Visit) -> Response:
    job = row(visit.job)
    try:
        _, data = visit.schedd.kept_file(job.id, "graph", 0, _MAX_GRAPH_BYTES)
        if not data:
            raise KunturError("DAGMan has not begun yet." if job.is_dag else "This is not a DAG.")
        dag = _as_of_now(read_graph(data), job)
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
    return visit.show(
        "graph.html",
        job=job,
        notice=notice(visit),
        problem=problem,
        layout=layout,
        box_size=(BOX_WIDTH, BOX_HEIGHT),
        counts=count_states(dag.nodes),
        total=len(dag.nodes),
        seconds=3 + len(dag.nodes) // _NODES_PER_SECOND,
        state=state,
        chosen=box,
        nodes=nodes[skip:][:_NODES_PER_PAGE],
        paging=(skip, _NODES_PER_PAGE, len(nodes)),
    )


def _as_of_now(dag: Graph, job: Row) -> Graph:
    """A DAGMan that is held writes nothing, and its nodes' jobs are held with it."""
    if dag.dag != job.id.cluster:
        raise KunturError(f"The graph file is that of another run of this DAG, job {dag.dag}.0.")
    if job.state != "held":
        return dag
    queued = ("idle", "running")
    nodes = [n._replace(state="held") if n.cluster and n.state in queued else n for n in dag.nodes]
    return dag._replace(nodes=nodes)
