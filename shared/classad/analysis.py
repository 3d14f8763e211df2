"""Questions about expressions that are answered without evaluating them."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from . import tree
from .ad import ClassAd
from .expr import Expr, load
from .limits import Budget
from .tree import Node

_SCOPES = {
    **dict.fromkeys(["my", "self", "parent", "root", "toplevel"], "my"),
    **dict.fromkeys(["target", "other"], "target"),
}


def references(ad: ClassAd, names_or_exprs: Iterable[str]) -> tuple[set[str], set[str]]:
    """The lower-case names that the expressions use in `ad`, and those they seek in the target.

    References are followed through the ad's attributes. A bare name that the ad lacks is sought
    in the target; `MY.name` is internal whether or not the ad has it.
    """
    internal, external = spelled_references(ad, names_or_exprs)
    return set(internal), set(external)


def sole_inputs(ad: ClassAd, text: str) -> frozenset[str] | None:
    """Lower-case names such that ads which agree with `ad` in them give the expression one value.

    None if a function or a subscript takes part, which may draw a number or make up a name.
    """
    names = frozenset().union(*references(ad, [text]))
    texts = (text, *filter(None, map(ad.find, names)))
    return names if all(_is_transparent(load(each).tree) for each in texts) else None


def _is_transparent(node: Node) -> bool:
    match node:
        case tree.Select(base, _):
            return tree.bare_name(base) in _SCOPES
        case tree.Reference(name, _):
            return name.lower() not in _SCOPES
        case tree.Call() | tree.Subscript() | tree.Record():
            return False
    return all(map(_is_transparent, tree.children(node)))


def spelled_references(
    ad: ClassAd, texts: Iterable[str], budget: Budget | None = None
) -> tuple[dict[str, str], dict[str, str]]:
    """As `references`, with each name mapped to a spelling that an expression gave it."""
    internal: dict[str, str] = {}
    external: dict[str, str] = {}
    pending = list(texts)
    while pending:
        expr = load(pending.pop())
        if budget:
            budget.spend(expr.weight)
        for side, name in _direct_references(expr) if expr.constant is None else ():
            key = name.lower()
            text = ad.find(key)
            if side == "target" or (not side and text is None):
                external.setdefault(key, name)
            elif key not in internal:
                internal[key] = name
                if text is not None:
                    pending.append(text)
    return internal, external


@lru_cache(maxsize=256)
def _direct_references(expr: Expr) -> tuple[tuple[str, str], ...]:
    return tuple(dict.fromkeys(_walk(expr.tree)))


def _walk(root: Node) -> Iterator[tuple[str, str]]:
    """Yield (side, name), where the side is "my", "target", or "" for a bare name."""
    # Each node goes with the names that the nested ads around it define.
    pending: list[tuple[Node, tuple[set[str], ...]]] = [(root, ())]
    while pending:
        node, nested = pending.pop()
        match node:
            case tree.Reference(name, absolute):
                if absolute or not any(name.lower() in names for names in nested):
                    yield "my" if absolute else "", name
            case tree.Select(base, name) | tree.Subscript(base, tree.Literal(str(name))):
                if side := _SCOPES.get(tree.bare_name(base) or ""):
                    yield side, name
                    continue
            case tree.Call(name, (tree.Literal(str(text)),)) if name.lower() == "eval":
                pending.append((load(text).tree, nested))
            case tree.Record(attributes):
                nested = (*nested, {name.lower() for name, _ in attributes})
        pending += [(child, nested) for child in tree.children(node)]


def clauses(expr: Expr) -> list[Expr]:
    """The conditions that `&&` joins at the top of an expression, however they are bracketed."""
    return [Expr(node, expr.weight) for node in _conjuncts(expr.tree)]


def _conjuncts(node: Node) -> list[Node]:
    node = tree.without_parentheses(node)
    if isinstance(node, tree.ShortCircuit) and node.operator == "&&":
        return [clause for operand in node.operands for clause in _conjuncts(operand)]
    return [node]
