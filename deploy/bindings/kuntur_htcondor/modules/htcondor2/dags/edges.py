"""The ways in which the nodes of one layer can depend on those of another."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass

from .exceptions import IncompatibleGrouper, OneToOneEdgeNeedsSameNumberOfVars

_EVERY_NODE = slice(None)


@dataclass(frozen=True)
class JoinNode:
    """A node that runs nothing. Between n parents and m children it makes n + m edges of n * m."""

    id: int


class JoinFactory:
    """Numbers the join nodes of one DAG file."""

    def __init__(self) -> None:
        self.joins: list[JoinNode] = []

    def get_join_node(self) -> JoinNode:
        self.joins.append(JoinNode(len(self.joins)))
        return self.joins[-1]


Side = tuple[int, ...] | JoinNode
Dependency = tuple[Side, Side]


class BaseEdge(ABC):
    """Says which nodes of a child layer wait for which nodes of its parent."""

    @abstractmethod
    def get_edges(
        self, parent: Sized, child: Sized, join_factory: JoinFactory
    ) -> Iterable[Dependency]:
        """Pairs of parents and children. Each side is a tuple of indexes, or a join node."""

    def __repr__(self) -> str:
        options = ", ".join(f"{name} = {value}" for name, value in vars(self).items())
        return type(self).__name__ + (f"({options})" if options else "")


def _joined(parents: range, children: range, join_factory: JoinFactory) -> Iterator[Dependency]:
    join = join_factory.get_join_node()
    yield tuple(parents), join
    yield join, tuple(children)


class ManyToMany(BaseEdge):
    """Every child waits for every parent. This is the default."""

    def get_edges(
        self, parent: Sized, child: Sized, join_factory: JoinFactory
    ) -> Iterable[Dependency]:
        parents, children = range(len(parent)), range(len(child))
        if len(parents) > 1 and len(children) > 1:
            return _joined(parents, children, join_factory)
        return [(tuple(parents), tuple(children))]


class OneToOne(BaseEdge):
    """Each child waits for the parent of the same index."""

    def get_edges(
        self, parent: Sized, child: Sized, join_factory: JoinFactory
    ) -> Iterable[Dependency]:
        if len(parent) != len(child):
            raise OneToOneEdgeNeedsSameNumberOfVars(
                f"{parent} has {len(parent)} nodes, and its child {child} has {len(child)}."
            )
        return [((index,), (index,)) for index in range(len(parent))]


class Grouper(BaseEdge):
    """Cuts both layers into chunks. Each chunk of children waits for one chunk of parents."""

    def __init__(self, parent_chunk_size: int = 1, child_chunk_size: int = 1) -> None:
        self.parent_chunk_size = parent_chunk_size
        self.child_chunk_size = child_chunk_size

    def get_edges(
        self, parent: Sized, child: Sized, join_factory: JoinFactory
    ) -> Iterable[Dependency]:
        parents = self._chunks(parent, self.parent_chunk_size)
        children = self._chunks(child, self.child_chunk_size)
        if len(parents) != len(children):
            raise IncompatibleGrouper(
                f"{self} cuts {parent} into {len(parents)} chunks, "
                f"and {child} into {len(children)}."
            )
        return itertools.chain.from_iterable(
            _joined(*pair, join_factory) for pair in zip(parents, children, strict=True)
        )

    def _chunks(self, layer: Sized, size: int) -> list[range]:
        if size < 1 or len(layer) % size:
            raise IncompatibleGrouper(
                f"The {len(layer)} nodes of {layer} do not make whole chunks of {size}."
            )
        return [range(start, start + size) for start in range(0, len(layer), size)]


class Slicer(BaseEdge):
    """Pairs a slice of the parents with a slice of the children, until the shorter one ends."""

    def __init__(self, parent_slice: slice = _EVERY_NODE, child_slice: slice = _EVERY_NODE) -> None:
        self.parent_slice = parent_slice
        self.child_slice = child_slice

    def get_edges(
        self, parent: Sized, child: Sized, join_factory: JoinFactory
    ) -> Iterable[Dependency]:
        parents, children = range(len(parent)), range(len(child))
        pairs = zip(parents[self.parent_slice], children[self.child_slice], strict=False)
        return [((before,), (after,)) for before, after in pairs]
