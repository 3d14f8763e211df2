"""What a DAG file describes: nodes, and which of them wait for which."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import Literal, NamedTuple

from ...shared.macros import Location, MacroError

ScriptKind = Literal["PRE", "POST", "HOLD"]

_NAMES_SHOWN = 12


class DagError(MacroError):
    """A mistake in a DAG, or in how it is submitted."""


class Kind(Enum):
    JOB = auto()
    SUBDAG = auto()
    FINAL = auto()
    SERVICE = auto()
    # Stands between many parents and many children, so that edges number their sum.
    JUNCTION = auto()


class Script(NamedTuple):
    words: list[str]
    defer_status: int | None = None  # after this exit code it runs again...
    defer_seconds: int = 0  # ...this much later
    debug_file: str = ""
    debug_streams: str = ""  # STDOUT, STDERR or ALL


class Variable(NamedTuple):
    name: str
    value: str
    appended: bool | None  # None leaves it to the configuration


class Inline(NamedTuple):
    """A submit description inside the DAG file; its first line follows `location`."""

    text: str
    location: Location


class Node:
    # Defaults live in the class, so a plain node stays small.
    file = ""
    inline: Inline | None = None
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
    variables: Sequence[Variable] = ()
    pre: Script | None = None
    post: Script | None = None
    hold: Script | None = None

    def __init__(self, name: str, kind: Kind, location: Location) -> None:
        self.name = name
        self.kind = kind
        self.location = location
        self.parents: list[Node] = []
        self.children: dict[Node, Location] = {}  # with the line that joined them

    def __repr__(self) -> str:
        return f"Node({self.name!r})"

    @property
    def is_ordinary(self) -> bool:
        """Whether it does work and may have parents and children."""
        return self.kind in (Kind.JOB, Kind.SUBDAG)

    def script(self, kind: ScriptKind) -> Script | None:
        return {"PRE": self.pre, "POST": self.post, "HOLD": self.hold}[kind]

    def parent_names(self) -> Iterator[str]:
        for parent in self.parents:
            if parent.kind is Kind.JUNCTION:
                yield from parent.parent_names()
            else:
                yield parent.name


class DotFile(NamedTuple):
    path: str
    update: bool
    overwrite: bool
    header: str  # a file whose lines go at the top of the graph


class StatusFile(NamedTuple):
    path: str
    seconds: int
    always: bool


class Dag:
    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.junctions: list[Node] = []
        self.final: Node | None = None
        self.category_limits: dict[str, int] = {}
        self.config_file = ""
        self.dot: DotFile | None = None
        self.status_file: StatusFile | None = None
        self.attributes: dict[str, str] = {}  # of DAGMan's own job, as is its environment
        self.inherited: list[str] = []
        self.environment: dict[str, str] = {}
        self.warnings: list[str] = []

    def vertices(self) -> list[Node]:
        return [*self.nodes.values(), *self.junctions]

    def junction(self, location: Location) -> Node:
        name = f"junction {len(self.junctions) + 1}"
        self.junctions.append(Node(name, Kind.JUNCTION, location))
        return self.junctions[-1]

    def join(self, parents: Sequence[Node], children: Sequence[Node], location: Location) -> None:
        if len(parents) > 1 and len(children) > 1:
            between = [self.junction(location)]
            self.join(parents, between, location)
            parents = between
        for parent in parents:
            for child in children:
                if child not in parent.children:
                    parent.children[child] = location
                    child.parents.append(parent)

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


def _cycle_error(stuck: dict[Node, int]) -> DagError:
    """Every stuck node has a stuck parent, so walking upwards must come round."""
    path: dict[Node, int] = {}
    node = next(iter(stuck))
    while node not in path:
        path[node] = len(path)
        node = next(parent for parent in node.parents if parent in stuck)
    cycle = [node, *reversed(list(path)[path[node] + 1 :])]
    edges = zip(cycle, [*cycle[1:], node], strict=True)
    location = max(parent.children[child] for parent, child in edges)
    names = [each.name for each in cycle if each.kind is not Kind.JUNCTION] or ["an empty splice"]
    shown = names if len(names) <= _NAMES_SHOWN else [*names[:_NAMES_SHOWN], "..."]
    return DagError(f"the DAG has a cycle: {' -> '.join([*shown, names[0]])}", location)
