"""Where a DAG's nodes are drawn: in columns by depth, and gathered where they are too many."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from statistics import fmean
from typing import NamedTuple, get_args

from ...scheduler.dagman.graph_file import Graph, GraphNode, NodeState
from ...shared.errors import KunturError

BOX_WIDTH, BOX_HEIGHT = 168, 52
MAX_ROWS, MAX_COLUMNS, MAX_EDGES = 10, 40, 4000

_GAP_ACROSS, _GAP_DOWN, _MARGIN = 56, 18, 14
# A box of several nodes takes the first of these states that any has.
URGENCY = ("failed", "held", "running", "script", "idle", "waiting", "removed", "futile", "done")


@dataclass(eq=False)
class Box:
    label: str
    nodes: list[GraphNode]
    parents: set["Box"] = field(default_factory=set)
    number: int = 0
    x: int = 0
    y: int = 0

    @property
    def counts(self) -> dict[NodeState, int]:
        return count_states(self.nodes)

    @property
    def state(self) -> NodeState:
        return min(self.counts, key=URGENCY.index)


class Layout(NamedTuple):
    boxes: list[Box]
    edges: list[str]  # SVG paths
    width: int
    height: int


def count_states(nodes: Sequence[GraphNode]) -> dict[NodeState, int]:
    counts = Counter(node.state for node in nodes)
    return {state: counts[state] for state in get_args(NodeState) if counts[state]}


def lay_out(graph: Graph) -> Layout:
    parents: dict[int, list[int]] = {vertex: [] for vertex in range(len(graph.children))}
    for parent, children in enumerate(graph.children):
        for child in children:
            parents[child].append(parent)
    try:
        order = list(TopologicalSorter(parents).static_order())
    except CycleError:
        raise KunturError("The DAG's .graph file is damaged: it has a cycle.") from None
    columns: list[list[Box]] = []
    drawn_as: dict[int, set[Box]] = {}  # a junction stands for its parents' boxes
    for members in _columns(graph, parents, order):
        columns.append([])
        for label, indexes in _gathered(graph, members).items():
            columns[-1].append(box := Box(label, [graph.nodes[index] for index in indexes]))
            drawn_as |= dict.fromkeys(indexes, {box})  # noqa: RUF024 (only read)
    for vertex in order:
        above = set[Box]().union(*(drawn_as[parent] for parent in parents[vertex]))
        if vertex < len(graph.nodes):
            [box] = drawn_as[vertex]
            box.parents |= above
        else:
            drawn_as[vertex] = above
    return _placed(columns)


def _columns(graph: Graph, parents: dict[int, list[int]], order: list[int]) -> list[list[int]]:
    """In a very deep DAG, neighbouring depths share a column."""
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


def _gathered(graph: Graph, members: list[int]) -> dict[str, list[int]]:
    """Nodes whose names differ only in their numbers share a box, if they must."""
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


def _placed(columns: list[list[Box]]) -> Layout:
    down, across = BOX_HEIGHT + _GAP_DOWN, BOX_WIDTH + _GAP_ACROSS
    rows = max(map(len, columns), default=0)
    boxes: list[Box] = []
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
    edges = sorted(_edge(parent, box, columns) for parent, box in _joins(boxes))
    width, height = len(columns) * across - _GAP_ACROSS, rows * down - _GAP_DOWN
    return Layout(boxes, edges, width + 2 * _MARGIN, height + 2 * _MARGIN)


def _joins(boxes: Sequence[Box]) -> list[tuple[Box, Box]]:
    """If they are too many to follow, the shortest."""
    joins = [(parent, box) for box in boxes for parent in box.parents]
    return sorted(joins, key=lambda join: (join[1].x - join[0].x, join[0].number))[:MAX_EDGES]


def _edge(parent: Box, child: Box, columns: Sequence[Sequence[Box]]) -> str:
    """It passes a column through the nearest gap, so that it does not seem to end there."""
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
