"""A DAG in memory: its layers, the edges between them, and the ways to walk them."""

from __future__ import annotations

import fnmatch
import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any, Self, TypeVar

from .._submit import Submit
from .edges import BaseEdge, ManyToMany
from .exceptions import DuplicateNodeName, UnrecognizedWalkOrder
from .options import DAGAbortCondition, DotConfig, NodeStatusFile, Script

_Node = TypeVar("_Node", bound="BaseNode")


class WalkOrder(StrEnum):
    """Whether a walk visits a layer's children before its siblings, or after them."""

    DEPTH_FIRST = "DEPTH"
    BREADTH_FIRST = "BREADTH"


class _Connectable:
    """The methods that connect one layer, or each layer of a `Nodes`, to others."""

    def __iter__(self) -> Iterator[BaseNode]:
        raise NotImplementedError

    def child_layer(self, edge: BaseEdge | None = None, **options: Any) -> NodeLayer:
        """Adds a layer that waits for this. The options are those of `NodeLayer`."""
        edge = options.pop("type", edge)
        return self._own_dag().layer(**options).add_parents(self, edge=edge)

    def parent_layer(self, edge: BaseEdge | None = None, **options: Any) -> NodeLayer:
        """Adds a layer for which this waits."""
        edge = options.pop("type", edge)
        return self._own_dag().layer(**options).add_children(self, edge=edge)

    def child_subdag(self, edge: BaseEdge | None = None, **options: Any) -> SubDAG:
        """Adds a sub-DAG that waits for this. The options are those of `SubDAG`."""
        edge = options.pop("type", edge)
        return self._own_dag().subdag(**options).add_parents(self, edge=edge)

    def parent_subdag(self, edge: BaseEdge | None = None, **options: Any) -> SubDAG:
        """Adds a sub-DAG for which this waits."""
        edge = options.pop("type", edge)
        return self._own_dag().subdag(**options).add_children(self, edge=edge)

    # HTCondor's interface calls the edge `edge` for one layer, and `type` for several.
    def add_children(
        self, *nodes: Iterable[Any], edge: BaseEdge | None = None, type: BaseEdge | None = None
    ) -> Self:
        for parent in self:
            for child in Nodes(*nodes):
                parent._children[child] = child._parents[parent] = edge or type or ManyToMany()
        return self

    def add_parents(
        self, *nodes: Iterable[Any], edge: BaseEdge | None = None, type: BaseEdge | None = None
    ) -> Self:
        Nodes(*nodes).add_children(self, edge=edge or type)
        return self

    def remove_children(self, *nodes: Iterable[Any]) -> Self:
        for parent in self:
            for child in Nodes(*nodes):
                parent._children.pop(child, None)
                child._parents.pop(parent, None)
        return self

    def remove_parents(self, *nodes: Iterable[Any]) -> Self:
        Nodes(*nodes).remove_children(self)
        return self

    def walk_ancestors(self, order: WalkOrder = WalkOrder.DEPTH_FIRST) -> Iterator[BaseNode]:
        return _walk(Nodes(node._parents for node in self), order, lambda node: node._parents)

    def walk_descendants(self, order: WalkOrder = WalkOrder.DEPTH_FIRST) -> Iterator[BaseNode]:
        return _walk(Nodes(node._children for node in self), order, lambda node: node._children)

    def _own_dag(self) -> DAG:
        for node in self:
            return node._dag
        raise ValueError("No layer is selected, so there is nothing to connect a new one to.")


def _walk(
    first: Iterable[BaseNode], order: WalkOrder, following: Callable[[BaseNode], Iterable[BaseNode]]
) -> Iterator[BaseNode]:
    if not isinstance(order, WalkOrder):
        raise UnrecognizedWalkOrder(f"{order!r} is not a WalkOrder.")
    waiting, seen = deque(first), set[BaseNode]()
    while waiting:
        node = waiting.pop() if order is WalkOrder.DEPTH_FIRST else waiting.popleft()
        if node not in seen:
            seen.add(node)
            waiting.extend(following(node))
            yield node


@functools.total_ordering
class BaseNode(_Connectable):
    """What layers, sub-DAGs and the final node have in common.

    `noop` and `done` are true or false for every node of a layer, or map indexes to that.
    """

    def __init__(
        self,
        dag: DAG,
        *,
        name: str,
        dir: str | Path | None = None,
        noop: bool | Mapping[int, bool] = False,
        done: bool | Mapping[int, bool] = False,
        retries: int | None = None,
        retry_unless_exit: int | None = None,
        pre: Script | None = None,
        post: Script | None = None,
        pre_skip_exit_code: int | None = None,
        priority: int = 0,
        category: str | None = None,
        abort: DAGAbortCondition | None = None,
    ) -> None:
        self._dag = dag
        self._parents: dict[BaseNode, BaseEdge] = {}
        self._children: dict[BaseNode, BaseEdge] = {}
        self.name = name
        self.dir = None if dir is None else Path(dir)
        self.noop = self._by_index(noop)
        self.done = self._by_index(done)
        self.retries = retries
        self.retry_unless_exit = retry_unless_exit
        self.pre = pre
        self.post = post
        self.pre_skip_exit_code = pre_skip_exit_code
        self.priority = priority
        self.category = category
        self.abort = abort

    def _by_index(self, flag: bool | Mapping[int, bool]) -> dict[int, bool]:
        return dict(flag) if isinstance(flag, Mapping) else dict.fromkeys(range(len(self)), flag)

    @property
    def parents(self) -> Nodes:
        return Nodes(self._parents)

    @property
    def children(self) -> Nodes:
        return Nodes(self._children)

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[BaseNode]:
        yield self

    def __lt__(self, other: BaseNode) -> bool:
        return self.name < other.name

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name = {self.name})"


class NodeLayer(BaseNode):
    """Nodes that share a submit description: one for each mapping of macros in `vars`."""

    def __init__(
        self,
        dag: DAG,
        *,
        submit_description: Submit | Path | None = None,
        vars: Iterable[Mapping[str, object]] | None = None,
        **options: Any,
    ) -> None:
        self.submit_description = Submit() if submit_description is None else submit_description
        self.vars = [{}] if vars is None else list(vars)
        super().__init__(dag, **options)

    def __len__(self) -> int:
        return len(self.vars)


class SubDAG(BaseNode):
    """A node that runs another DAG file."""

    def __init__(self, dag: DAG, *, dag_file: str | Path, **options: Any) -> None:
        super().__init__(dag, **options)
        self.dag_file = dag_file


class FinalNode(BaseNode):
    """The node that runs last, whatever became of the others."""

    def __init__(
        self, dag: DAG, submit_description: Submit | Path | None = None, **options: Any
    ) -> None:
        super().__init__(dag, **options)
        self.submit_description = Submit() if submit_description is None else submit_description


class Nodes(_Connectable):
    """Several layers of one DAG, on which a method acts together."""

    def __init__(self, *nodes: Iterable[Any]) -> None:
        self._nodes = dict.fromkeys(_flattened(nodes))

    def __len__(self) -> int:
        return len(self._nodes)

    def __iter__(self) -> Iterator[BaseNode]:
        return iter(self._nodes)

    def __contains__(self, node: object) -> bool:
        return node in self._nodes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Nodes) and self._nodes == other._nodes

    def __repr__(self) -> str:
        return f"Nodes({', '.join(map(repr, sorted(self)))})"


def _flattened(nodes: Iterable[Any]) -> Iterator[BaseNode]:
    for each in nodes:
        if isinstance(each, str):
            raise TypeError(f"Give the layer itself, not its name {each!r}.")
        yield from each if isinstance(each, BaseNode) else _flattened(each)


class DAG:
    """Layers of nodes and their dependencies, with the settings for the DAG as a whole."""

    def __init__(
        self,
        dagman_config: Mapping[str, Any] | None = None,
        dagman_job_attributes: Mapping[str, Any] | None = None,
        max_jobs_by_category: Mapping[str, int] | None = None,
        dot_config: DotConfig | None = None,
        jobstate_log: str | Path | None = None,
        node_status_file: NodeStatusFile | None = None,
    ) -> None:
        self._nodes: dict[str, BaseNode] = {}
        self._final_node: FinalNode | None = None
        self.dagman_config = dict(dagman_config or {})
        self.dagman_job_attrs = dict(dagman_job_attributes or {})
        self.max_jobs_per_category = dict(max_jobs_by_category or {})
        self.dot_config = dot_config
        self.jobstate_log = jobstate_log
        self.node_status_file = node_status_file

    def layer(self, **options: Any) -> NodeLayer:
        """Adds a layer that waits for nothing. The options are those of `NodeLayer`."""
        return self._add(NodeLayer(self, **options))

    def subdag(self, **options: Any) -> SubDAG:
        """Adds a sub-DAG that waits for nothing. The options are those of `SubDAG`."""
        return self._add(SubDAG(self, **options))

    def final(self, **options: Any) -> FinalNode:
        """Sets the final node, in place of any earlier one."""
        node = FinalNode(self, **options)
        self._check_name(node)
        self._final_node = node
        return node

    def _add(self, node: _Node) -> _Node:
        self._check_name(node)
        self._nodes[node.name] = node
        return node

    def _check_name(self, node: BaseNode) -> None:
        if node.name in self._nodes or (self._final_node and self._final_node.name == node.name):
            raise DuplicateNodeName(f"The DAG has a layer called {node.name} already.")

    def __contains__(self, node: object) -> bool:
        return node in self._nodes or node in self._nodes.values()

    @property
    def nodes(self) -> Nodes:
        return Nodes(self._nodes.values())

    @property
    def roots(self) -> Nodes:
        return self.select(lambda node: not node._parents)

    @property
    def leaves(self) -> Nodes:
        return self.select(lambda node: not node._children)

    @property
    def edges(self) -> Iterator[tuple[BaseNode, BaseNode]]:
        return ((parent, child) for parent in self.nodes for child in parent._children)

    @property
    def node_to_children(self) -> dict[BaseNode, Nodes]:
        return {node: node.children for node in self.nodes}

    @property
    def node_to_parents(self) -> dict[BaseNode, Nodes]:
        return {node: node.parents for node in self.nodes}

    def select(self, selector: Callable[[BaseNode], bool]) -> Nodes:
        return Nodes(filter(selector, self._nodes.values()))

    def glob(self, pattern: str) -> Nodes:
        return self.select(lambda node: fnmatch.fnmatchcase(node.name, pattern))

    def walk(self, order: WalkOrder = WalkOrder.DEPTH_FIRST) -> Iterator[BaseNode]:
        """Every layer once, from the roots down. A layer may come before its other parents."""
        return _walk(self.roots, order, lambda node: node._children)

    def walk_ancestors(
        self, node: BaseNode, order: WalkOrder = WalkOrder.DEPTH_FIRST
    ) -> Iterator[BaseNode]:
        return node.walk_ancestors(order)

    def walk_descendants(
        self, node: BaseNode, order: WalkOrder = WalkOrder.DEPTH_FIRST
    ) -> Iterator[BaseNode]:
        return node.walk_descendants(order)

    def describe(self) -> str:
        """A table of the layers, for people to read."""
        rows = [("Type", "Name", "# Nodes", "# Children", "Parents")]
        for node in self.walk(WalkOrder.BREADTH_FIRST):
            kind = "Layer" if isinstance(node, NodeLayer) else "SubDAG"
            parents = ", ".join(f"{parent.name}[{edge}]" for parent, edge in node._parents.items())
            rows.append((kind, node.name, str(len(node)), str(len(node._children)), parents))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
