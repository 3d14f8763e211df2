"""A DAG as its file describes it: the nodes, and which of them wait for which."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import Literal, NamedTuple

from ...shared.macros import Location, MacroError

ScriptType = Literal["PRE", "POST", "HOLD"]

_NAMES_SHOWN = 12


class DagError(MacroError):
    """A mistake in a DAG, or in how it is submitted."""


class NodeType(Enum):
    """The command that declared a node, or JOIN for a node that DAGMan adds itself."""

    JOB = auto()
    SUBDAG = auto()
    FINAL = auto()
    SERVICE = auto()
    # Stands between M parents and N children, which then need M + N edges instead of M * N.
    JOIN = auto()


class NodeScript(NamedTuple):
    """A PRE, POST or HOLD script, with the options of its SCRIPT line."""

    words: list[str]
    defer_status: int | None = None  # after this exit code it runs again...
    defer_seconds: int = 0  # ...this much later
    debug_file: str = ""
    debug_streams: str = ""  # STDOUT, STDERR or ALL


class NodeVariable(NamedTuple):
    """A macro that a VARS line gives to a node's submit description."""

    name: str
    value: str
    appended: bool | None  # None leaves it to the configuration


class InlineDescription(NamedTuple):
    """A submit description inside the DAG file; its first line follows `location`."""

    text: str
    location: Location


class DagNode:
    """One node, with all that the DAG file says about it."""

    # Defaults live in the class, so a plain node stays small.
    file = ""
    inline: InlineDescription | None = None
    directory = ""
    noop = False
    done = False
    retries = 0
    unless_exit: int | None = None
    pre_skip: int | None = None
    abort_on: int | None = None
    abort_return: int | None = None
    priority = 0
    category = ""
    save_file = ""  # as `DagFiles.save` takes it
    variables: Sequence[NodeVariable] = ()
    pre: NodeScript | None = None
    post: NodeScript | None = None
    hold: NodeScript | None = None
    # The children that wait only for it to end, and not for it to succeed.
    weak_children: "set[DagNode] | None" = None

    def __init__(self, name: str, kind: NodeType, location: Location) -> None:
        self.name = name
        self.kind = kind
        self.location = location
        self.parents: list[DagNode] = []
        self.children: dict[DagNode, Location] = {}  # with the line that joined them

    def __repr__(self) -> str:
        return f"DagNode({self.name!r})"

    @property
    def is_ordinary(self) -> bool:
        """Whether it does work and may have parents and children."""
        return self.kind in (NodeType.JOB, NodeType.SUBDAG)

    def script(self, kind: ScriptType) -> NodeScript | None:
        return {"PRE": self.pre, "POST": self.post, "HOLD": self.hold}[kind]

    def add_child(self, child: "DagNode", location: Location, *, weak: bool) -> None:
        """Add an edge. One that is declared both weak and strong is strong."""
        if child not in self.children:
            self.children[child] = location
            child.parents.append(self)
            if weak:
                self.weak_children = self.weak_children or set()
                self.weak_children.add(child)
        elif self.weak_children and not weak:
            self.weak_children.discard(child)

    def is_weak_parent_of(self, child: "DagNode") -> bool:
        return self.weak_children is not None and child in self.weak_children


def names_of(parents: Sequence[DagNode]) -> Iterator[str]:
    """The names of a node's parents, among which a join node stands for its own."""
    for parent in parents:
        if parent.kind is NodeType.JOIN:
            yield from names_of(parent.parents)
        else:
            yield parent.name


class DotFile(NamedTuple):
    """The options of a DOT line."""

    path: str
    update: bool
    overwrite: bool
    header: str  # a file whose lines go at the top of the graph


class StatusFile(NamedTuple):
    """The options of a NODE_STATUS_FILE line."""

    path: str
    seconds: int
    always: bool


class Dag:
    """All the nodes and edges of a DAG, and the settings that apply to the whole of it."""

    def __init__(self) -> None:
        self.nodes: dict[str, DagNode] = {}
        self.join_nodes: list[DagNode] = []
        self.final: DagNode | None = None
        self.category_limits: dict[str, int] = {}
        self.config_file = ""
        self.dot: DotFile | None = None
        self.status_file: StatusFile | None = None
        self.jobstate_log = ""
        self.attributes: dict[str, str] = {}  # of DAGMan's own job, as is its environment
        self.inherited: list[str] = []
        self.environment: dict[str, str] = {}
        self.warnings: list[str] = []

    def vertices(self) -> list[DagNode]:
        return [*self.nodes.values(), *self.join_nodes]

    def add_join_node(self, location: Location) -> DagNode:
        name = f"join {len(self.join_nodes) + 1}"
        self.join_nodes.append(DagNode(name, NodeType.JOIN, location))
        return self.join_nodes[-1]

    def add_edges(
        self,
        parents: Sequence[DagNode],
        children: Sequence[DagNode],
        location: Location,
        *,
        weak: bool = False,
    ) -> None:
        """Make the children wait for the parents. A path by join nodes is weak if any edge is."""
        if len(parents) > 1 and len(children) > 1:
            between = [self.add_join_node(location)]
            self.add_edges(parents, between, location)
            parents = between
        for parent in parents:
            for child in children:
                parent.add_child(child, location, weak=weak)

    def refuse_cycles(self) -> None:
        waiting = {node: len(node.parents) for node in self.vertices()}
        free = [node for node, count in waiting.items() if not count]
        while free:
            node = free.pop()
            del waiting[node]
            for child in node.children:
                waiting[child] -= 1
                if not waiting[child]:
                    free.append(child)
        if waiting:
            raise _cycle_error(waiting)


def _cycle_error(stuck: dict[DagNode, int]) -> DagError:
    """An error that names one cycle. Every stuck node has a stuck parent, so going up finds one."""
    path: dict[DagNode, int] = {}
    node = next(iter(stuck))
    while node not in path:
        path[node] = len(path)
        node = next(parent for parent in node.parents if parent in stuck)
    cycle = [node, *reversed(list(path)[path[node] + 1 :])]
    edges = zip(cycle, [*cycle[1:], node], strict=True)
    location = max(parent.children[child] for parent, child in edges)
    names = [each.name for each in cycle if each.kind is not NodeType.JOIN] or ["an empty splice"]
    shown = names if len(names) <= _NAMES_SHOWN else [*names[:_NAMES_SHOWN], "..."]
    return DagError(f"the DAG has a cycle: {' -> '.join([*shown, names[0]])}", location)
