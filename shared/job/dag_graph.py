"""The format of NAME.dag.graph, from which the web pages and `kuntur why` read a DAG's state."""

import json
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from ..errors import KunturError

FORMAT_VERSION = 1

# DAGMan never writes "removed". Readers tell that from the state of the DAG's job.
NodeState = Literal[
    "done", "running", "script", "idle", "held", "failed", "waiting", "futile", "removed"
]


class GraphNode(NamedTuple):
    """The state of one node of a DAG."""

    name: str
    state: NodeState
    cluster: int  # of its latest try, or 0
    retries: int
    problem: str  # why it failed, or why it is ready and not submitted


class Graph(NamedTuple):
    """A DAG's shape and the state of its nodes, as DAGMan writes them in JSON."""

    format: int
    dag: int  # the cluster of the DAGMan job that wrote it
    nodes: list[GraphNode]
    # The children of each node, as indexes. Further entries are join nodes, which do no work.
    children: list[list[int]]
    weak_edges: Sequence[tuple[int, int]] = ()  # the parent's index and the child's


def read_graph(data: bytes) -> Graph:
    """Read and check the file, which is its owner's and so may hold anything."""
    try:
        graph = msgspec.convert(json.loads(data), Graph)
        vertices = range(len(graph.children))
        is_whole = all(child in vertices for children in graph.children for child in children)
        if graph.format == FORMAT_VERSION and is_whole and len(graph.nodes) <= len(vertices):
            return graph
    except (ValueError, RecursionError, msgspec.ValidationError):
        pass
    raise KunturError("The DAG's .graph file is damaged, too large, or of another release.")
