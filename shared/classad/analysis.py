"""Finds what an expression depends on, without evaluating it."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from . import tree
from .limits import Budget
from .parser import ParsedText, parse_text
from .tree import Node
from .values import BaseAd

# The names that have a value although no ad defines them: the clock, and whole ads.
PREDEFINED = {"currenttime", "self", "my", "root", "toplevel", "target", "other", "parent"}

_VOLATILE_FUNCTIONS = frozenset(
    {"time", "currenttime", "daytime", "timezoneoffset", "abstime", "formattime", "random"}
)
_SCOPES = {
    **dict.fromkeys(["my", "self", "parent", "root", "toplevel"], "my"),
    **dict.fromkeys(["target", "other"], "target"),
}


def references(ad: BaseAd, names_or_exprs: Iterable[str]) -> tuple[set[str], set[str]]:
    """The lower-case names that the expressions use in `ad`, and those they seek in the target.

    References are followed through the ad's attributes. A bare name that the ad lacks is sought
    in the target; `MY.name` is internal whether or not the ad has it.
    """
    internal, external = spelled_references(ad, names_or_exprs)
    return set(internal), set(external)


def is_volatile(text: str) -> bool:
    """Whether the expression itself may read the clock or draw a random number.

    References are not followed, nor is text that it builds for `eval`.
    """
    return "currenttime" in text.lower() or not _VOLATILE_FUNCTIONS.isdisjoint(functions_in(text))


def functions_in(text: str) -> frozenset[str]:
    """The lower-case names of the functions that the expression itself calls."""
    return _functions_in(parse_text(text)) if "(" in text else frozenset()


@lru_cache(maxsize=256)
def _functions_in(parsed: ParsedText) -> frozenset[str]:
    nodes = [parsed.tree]
    for node in nodes:
        nodes += tree.children(node)
    return frozenset(node.name.lower() for node in nodes if isinstance(node, tree.FunctionCall))


def sole_inputs(ad: BaseAd, text: str) -> frozenset[str] | None:
    """The lower-case names that alone decide the expression's value in `ad`.

    None if a function or a subscript takes part, which may draw a number or make up a name.
    """
    names = frozenset().union(*references(ad, [text]))
    texts = (text, *filter(None, map(ad.find, names)))
    return names if all(_is_transparent(parse_text(each).tree) for each in texts) else None


def _is_transparent(node: Node) -> bool:
    """Whether all that the node reads can be seen from its references."""
    match node:
        case tree.Select(base, _):
            return tree.bare_name(base) in _SCOPES
        case tree.Reference(name, _):
            return name.lower() not in _SCOPES
        case tree.FunctionCall() | tree.Subscript() | tree.AdLiteral():
            return False
    return all(map(_is_transparent, tree.children(node)))


def spelled_references(
    ad: BaseAd, texts: Iterable[str], budget: Budget | None = None
) -> tuple[dict[str, str], dict[str, str]]:
    """As `references`, with each name mapped to a spelling that an expression gave it."""
    internal: dict[str, str] = {}
    external: dict[str, str] = {}
    pending = list(texts)
    while pending:
        parsed = parse_text(pending.pop())
        if budget:
            budget.spend(parsed.weight)
        for side, name in _direct_references(parsed) if parsed.constant is None else ():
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
def _direct_references(parsed: ParsedText) -> tuple[tuple[str, str], ...]:
    return tuple(dict.fromkeys(_walk(parsed.tree)))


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
            case tree.FunctionCall(name, (tree.Literal(str(text)),)) if name.lower() == "eval":
                pending.append((parse_text(text).tree, nested))
            case tree.AdLiteral(attributes):
                nested = (*nested, {name.lower() for name, _ in attributes})
        pending += [(child, nested) for child in tree.children(node)]
