"""The syntax tree. Runs of operators are flat, so a long chain is not a deep tree."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from .limits import CHARACTERS_PER_STEP
from .values import Special


class Literal(NamedTuple):
    """A constant, such as `5`, `"text"` or `undefined`."""

    value: bool | int | float | str | Special


class Reference(NamedTuple):
    """`name`, or `.name`, which looks only in the outermost ad."""

    name: str
    absolute: bool = False


class Select(NamedTuple):
    """`base.name`, which includes `MY.name` and `TARGET.name`."""

    base: Node
    name: str


class Subscript(NamedTuple):
    """`base[key]`."""

    base: Node
    key: Node


class Parentheses(NamedTuple):
    """`(inner)`, kept so that an expression is written back as it was typed."""

    inner: Node


class Unary(NamedTuple):
    """A prefix operator and its operand."""

    operator: str
    operand: Node


class Binary(NamedTuple):
    """Operators that need both operands, applied from left to right."""

    first: Node
    rest: tuple[tuple[str, Node], ...]


class ShortCircuit(NamedTuple):
    """Operands joined by one of `&&`, `||` and `?:`."""

    operator: str
    operands: tuple[Node, ...]


class Conditional(NamedTuple):
    """`a ? b : c ? d : e` has the branches (a, b) and (c, d)."""

    branches: tuple[tuple[Node, Node], ...]
    otherwise: Node


class FunctionCall(NamedTuple):
    """`name(arguments)`."""

    name: str
    arguments: tuple[Node, ...]


class ListLiteral(NamedTuple):
    """`{ a, b }`."""

    items: tuple[Node, ...]


class AdLiteral(NamedTuple):
    """`[ name = value; ... ]`, a nested ad."""

    attributes: tuple[tuple[str, Node], ...]


Node: TypeAlias = (
    Literal
    | Reference
    | Select
    | Subscript
    | Parentheses
    | Unary
    | Binary
    | ShortCircuit
    | Conditional
    | FunctionCall
    | ListLiteral
    | AdLiteral
)


def children(node: Node) -> Sequence[Node]:
    match node:
        case Select(only, _) | Parentheses(only) | Unary(_, only):
            return [only]
        case Subscript(base, key):
            return [base, key]
        case Binary(first, rest):
            return [first, *(operand for _, operand in rest)]
        case ShortCircuit(_, items) | FunctionCall(_, items) | ListLiteral(items):
            return items
        case Conditional(branches, otherwise):
            return [*(part for branch in branches for part in branch), otherwise]
        case AdLiteral(attributes):
            return [value for _, value in attributes]
    return []


def size(node: Node) -> int:
    """Roughly the steps that one pass over the node costs."""
    if isinstance(node, Literal) and isinstance(node.value, str):
        return 1 + len(node.value) // CHARACTERS_PER_STEP
    return 2 + sum(map(size, children(node)))


def without_parentheses(node: Node) -> Node:
    while isinstance(node, Parentheses):
        node = node.inner
    return node


def bare_name(node: Node) -> str | None:
    """The lower-case name, if the node is nothing but one."""
    return node.name.lower() if isinstance(node, Reference) and not node.absolute else None
