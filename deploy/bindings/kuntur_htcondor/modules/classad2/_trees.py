"""The two things that only the bindings do with a syntax tree: indent it, and flatten it."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from kuntur.shared import classad as core
from kuntur.shared.classad import tree
from kuntur.shared.classad.ad import load
from kuntur.shared.classad.analysis import is_volatile
from kuntur.shared.classad.unparse import CANONICAL, HTCONDOR

T = TypeVar("T")


def in_print_order(attributes: Iterable[tuple[str, T]]) -> list[tuple[str, T]]:
    """HTCondor lists an ad's attributes by the length of their names first."""
    return sorted(attributes, key=lambda pair: (len(pair[0]), pair[0].lower()))


def indented(node: tree.Node, margin: int = 0) -> str:
    """The text with a line for each attribute and list item, laid out as HTCondor does."""
    if isinstance(node, tree.AdLiteral):
        step, opening, separator, closing = 4, "[", "; ", "]"
        lines = [
            f"{HTCONDOR.name(name)} = {indented(value, margin + 2 * step)}"
            for name, value in in_print_order(node.attributes)
        ]
    elif isinstance(node, tree.ListLiteral):
        step, opening, separator, closing = 3, "{", ",", "}"
        lines = [indented(item, margin + 2 * step) for item in node.items]
    else:
        return HTCONDOR.node(node)
    outer, inner = "\n" + " " * (margin + step), "\n" + " " * (margin + 2 * step)
    return outer + opening + separator.join(inner + line for line in lines) + outer + closing


def flattened(node: tree.Node, ad: core.ClassAd) -> tree.Node:
    """The tree, with each part that reads only `ad` replaced by its value."""
    text = CANONICAL.node(node)
    internal, external = core.references(ad, [text])
    texts = [text, *(ad.find(name) for name in internal)]
    if not external and not any(each is None or is_volatile(each) for each in texts):
        return load(core.literal(load(text).evaluate(ad))).tree
    if isinstance(node, tree.Select | tree.AdLiteral):  # their names belong to another scope
        return node
    flat: tree.Node = _with_children(node, lambda child: flattened(child, ad))
    return flat


def _with_children(node: tree.Node, change: Callable[[tree.Node], tree.Node]) -> Any:
    def visit(part: Any) -> Any:
        if isinstance(part, tree.Node):
            return change(part)
        return tuple(map(visit, part)) if isinstance(part, tuple) else part

    return type(node)._make(map(visit, node))
