"""Functions that treat expressions as data, or evaluate them somewhere else."""

from .. import scope, tree
from ..ad import ClassAd, NestedAd
from ..analysis import spelled_references
from ..expr import load
from ..unparse import HTCONDOR
from ..values import ERROR, UNDEFINED, Special, Value, is_true
from .conversions import text_of
from .regexps import search_any
from .registry import Argument, Site, builtin


@builtin("eval", site=True)
def evaluate_text(site: Site, value: Value) -> Value:
    if isinstance(value, Special):
        return ERROR
    expr = load(text_of(value, site.budget))
    site.budget.spend(expr.weight)
    return (expr.code or expr.compile())(*site)


@builtin("debug")
def debug(value: Value) -> Value:
    return value


def _definition(site: Site, node: tree.Node) -> tuple[ClassAd, str] | None:
    """The ad that holds the attribute which `node` names, and the attribute's text."""
    owner: Value | None = None
    match node:
        case tree.Reference(name, _):
            owner = scope.holder(name.lower(), site.my) or site.target
        case tree.Select(tree.Reference(base, _), name):
            owner = scope.resolve(base.lower(), *site)
    if not isinstance(owner, ClassAd) or (text := owner.text(name)) is None:
        return None
    site.budget.spend(load(text).weight)
    return owner, text


@builtin("unparse", lazy=True)
def unparse(site: Site, attribute: Argument) -> Value:
    if not isinstance(attribute.node, (tree.Reference, tree.Select)):
        return ERROR
    found = _definition(site._replace(target=None), attribute.node)
    return HTCONDOR.member(found[1]) if found and tree.bare_name(attribute.node) else ""


@builtin("unresolved", lazy=True)
def unresolved(site: Site, attribute: Argument, pattern: Argument | None = None) -> Value:
    if not isinstance(attribute.node, (tree.Reference, tree.Select)):
        return ERROR
    found = _definition(site, attribute.node)
    if found is None:
        return UNDEFINED
    owner, text = found
    internal, external = spelled_references(owner, [text], site.budget)
    missing = {key: name for key, name in internal.items() if key not in owner} | external
    names = [name for key, name in sorted(missing.items()) if key != "currenttime"]
    if pattern is None:
        return ",".join(names)
    wanted = pattern.code(*site)
    return search_any(site, wanted, "i", names) if isinstance(wanted, str) else ERROR


@builtin("evalInEachContext", lazy=True)
def eval_in_each_context(site: Site, expression: Argument, contexts: Argument) -> Value:
    """An attribute's name stands for its expression, as in `MY.RequireGPUs`."""
    ads = contexts.code(*site)
    if not isinstance(ads, list):
        return UNDEFINED if ads is UNDEFINED else ERROR
    if found := _definition(site, expression.node):
        expr = load(found[1])
        code, weight = expr.code or expr.compile(), expr.weight
    else:
        code, weight = expression.code, tree.size(expression.node)
    site.budget.spend(weight * (len(ads) + 1))
    return [
        code(NestedAd(ad, ad.outer, ad.target, sees_target=True), ad.target, site.budget)
        if isinstance(ad, NestedAd)
        else (UNDEFINED if ad is UNDEFINED else ERROR)
        for ad in ads
    ]


@builtin("countMatches", lazy=True)
def count_matches(site: Site, expression: Argument, contexts: Argument) -> Value:
    results = eval_in_each_context(site, expression, contexts)
    if isinstance(results, list):
        return sum(map(is_true, results))
    return 0 if results is UNDEFINED else ERROR
