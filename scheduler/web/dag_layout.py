"""Places a DAG's nodes for drawing: in columns by depth, and grouped where they are too many."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from statistics import fmean
from typing import NamedTuple, get_args

from ...shared.errors import KunturError
from ...shared.job.dag_graph import Graph, GraphNode, NodeState

BOX_WIDTH, BOX_HEIGHT = 168, 52
MAX_ROWS, MAX_COLUMNS, MAX_EDGES = 10, 40, 4000

_GAP_ACROSS, _GAP_DOWN, _MARGIN = 56, 18, 14
# A box of several nodes takes the first of these states that any has.
URGENCY = ("failed", "held", "running", "script", "idle", "waiting", "removed", "futile", "done")


@dataclass(eq=False)
class NodeBox:
    """A box of the drawing, which stands for one node or for several."""

    label: str
    nodes: list[GraphNode]
    parents: set["NodeBox"] = field(default_factory=set)
    strong_parents: set["NodeBox"] = field(default_factory=set)  # the others are WEAK
    number: int = 0
    x: int = 0
    y: int = 0

    @property
    def counts(self) -> dict[NodeState, int]:
        return count_states(self.nodes)

    @property
    def state(self) -> NodeState:
        return min(self.counts, key=URGENCY.index)


class DagLayout(NamedTuple):
    """A DAG's drawing: its boxes, its edges and its size."""

    boxes: list[NodeBox]
    edges: list[tuple[str, bool]]  # an SVG path, and whether the edge is weak
    width: int
    height: int


def count_states(nodes: Sequence[GraphNode]) -> dict[NodeState, int]:
    counts = Counter(node.state for node in nodes)
    return {state: counts[state] for state in get_args(NodeState) if counts[state]}


def lay_out(graph: Graph) -> DagLayout:
    parents: dict[int, list[int]] = {vertex: [] for vertex in range(len(graph.children))}
    for parent, children in enumerate(graph.children):
        for child in children:
            parents[child].append(parent)
    try:
        order = list(TopologicalSorter(parents).static_order())
    except CycleError:
        raise KunturError("The DAG's .graph file is damaged: it has a cycle.") from None
    columns: list[list[NodeBox]] = []
    drawn_as: dict[int, set[NodeBox]] = {}  # a join node stands for its parents' boxes
    for members in _columns(graph, parents, order):
        columns.append([])
        for label, indexes in _group_nodes(graph, members).items():
            columns[-1].append(box := NodeBox(label, [graph.nodes[index] for index in indexes]))
            drawn_as |= dict.fromkeys(indexes, {box})  # noqa: RUF024 (only read)
    needs_success = dict(drawn_as)  # the same, without the boxes behind weak edges
    weak_edges = set(graph.weak_edges)
    for vertex in order:
        above = set[NodeBox]().union(*(drawn_as[parent] for parent in parents[vertex]))
        strong = set[NodeBox]().union(
            *(needs_success[each] for each in parents[vertex] if (each, vertex) not in weak_edges)
        )
        if vertex < len(graph.nodes):
            [box] = drawn_as[vertex]
            box.parents |= above
            box.strong_parents |= strong
        else:
            drawn_as[vertex], needs_success[vertex] = above, strong
    return _placed(columns)


def _columns(graph: Graph, parents: dict[int, list[int]], order: list[int]) -> list[list[int]]:
    """The nodes of each column. In a very deep DAG, neighbouring depths share one."""
    depths: dict[int, int] = {}
    for vertex in order:
        deepest = max((depths[parent] for parent in parents[vertex]), default=-1)
        depths[vertex] = deepest + (vertex < len(graph.nodes))
    levels = max(depths.values(), default=0) + 1
    together = 1 if levels <= MAX_COLUMNS else -(-levels * 2 // MAX_COLUMNS)
    columns = defaultdict(list)
    for index in range(len(graph.nodes)):
        columns[depths[index] // together].append(index)
    return [columns[column] for column in sorted(columns)]


def _group_nodes(graph: Graph, members: list[int]) -> dict[str, list[int]]:
    """A column's boxes by label. If it is too full, names that differ only in numbers share one."""
    if len(members) <= MAX_ROWS:
        return {graph.nodes[index].name: [index] for index in members}
    alike = defaultdict(list)
    for index in members:
        alike[re.sub(r"[0-9]+", "*", graph.nodes[index].name)].append(index)
    kinds = sorted(alike.items(), key=lambda item: -len(item[1]))
    if len(kinds) > MAX_ROWS:
        kept = [kind for kind in kinds[: MAX_ROWS - 1] if len(kind[1]) > 1]
        rest = sorted(index for _, indexes in kinds[len(kept) :] for index in indexes)
        kinds = [*kept, (f"{graph.nodes[rest[0]].name}, …", rest)]
    return {graph.nodes[each[0]].name if len(each) == 1 else stem: each for stem, each in kinds}


def _placed(columns: list[list[NodeBox]]) -> DagLayout:
    down, across = BOX_HEIGHT + _GAP_DOWN, BOX_WIDTH + _GAP_ACROSS
    rows = max(map(len, columns), default=0)
    boxes: list[NodeBox] = []
    for number, column in enumerate(columns):
        for box in column:
            box.parents -= set(column)
        # Beside their parents, so that few edges cross.
        column.sort(key=lambda box: fmean([parent.y for parent in box.parents] or [0]))
        for place, box in enumerate(column):
            box.x = _MARGIN + number * across
            box.y = _MARGIN + place * down + (rows - len(column)) * down // 2
            box.number = len(boxes) + 1
            boxes.append(box)
    edges = sorted(
        (_edge(parent, box, columns), parent not in box.strong_parents)
        for parent, box in _joins(boxes)
    )
    width, height = len(columns) * across - _GAP_ACROSS, rows * down - _GAP_DOWN
    return DagLayout(boxes, edges, width + 2 * _MARGIN, height + 2 * _MARGIN)


def _joins(boxes: Sequence[NodeBox]) -> list[tuple[NodeBox, NodeBox]]:
    """The pairs of boxes to join by edges; only the shortest, if they are too many to follow."""
    joins = [(parent, box) for box in boxes for parent in box.parents]
    return sorted(joins, key=lambda join: (join[1].x - join[0].x, join[0].number))[:MAX_EDGES]


def _edge(parent: NodeBox, child: NodeBox, columns: Sequence[Sequence[NodeBox]]) -> str:
    """An SVG path. It passes a column through the nearest gap, so as not to seem to end there."""
    x, y = parent.x + BOX_WIDTH, parent.y + BOX_HEIGHT // 2
    path = f"M{x},{y}"
    for column in columns:
        if parent.x < (left := column[0].x) <= child.x:
            level = child.y + BOX_HEIGHT // 2
            if left < child.x:
                gaps = [box.y - _GAP_DOWN // 2 for box in column]
                gaps.append(column[-1].y + BOX_HEIGHT + _GAP_DOWN // 2)
                level = min((abs(2 * gap - y - level), gap) for gap in gaps)[1]
                level += parent.number % 3 * 3 - 3  # edges that share a gap stay apart
            middle = (x + left) // 2
            path += f"C{middle},{y} {middle},{level} {left},{level}"
            x, y = left + BOX_WIDTH, level
            path += f"H{x}" if left < child.x else ""
    return path
