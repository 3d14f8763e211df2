"""Finds what names refer to: nested ads from the inside out, then MY, then TARGET."""

import time

from .ad import ClassAd, NestedAd
from .limits import Budget
from .values import ERROR, UNDEFINED, Value

PREDEFINED = {"currenttime", "self", "my", "root", "toplevel", "target", "other", "parent"}


def outermost(ad: ClassAd | None) -> ClassAd | None:
    while isinstance(ad, NestedAd) and ad.outer is not None:
        ad = ad.outer
    return ad


def holder(key: str, ad: ClassAd | None) -> ClassAd | None:
    """The innermost ad, from `ad` outwards, that has the attribute."""
    while ad is not None and ad.find(key) is None:
        ad = ad.outer if isinstance(ad, NestedAd) else None
    return ad


def attribute(key: str, ad: ClassAd | None, target: ClassAd | None, budget: Budget) -> Value:
    """The value of an attribute of exactly this ad."""
    if ad is None or (text := ad.find(key)) is None:
        return UNDEFINED
    return ad.run(key, text, target, budget)


def within(key: str, ad: ClassAd | None, target: ClassAd | None, budget: Budget) -> Value:
    """The value of `ad.key`, which may come from an enclosing ad but never from the target."""
    if owner := holder(key, ad):
        return attribute(key, owner, target, budget)
    return UNDEFINED if ad is None else _predefined(key, ad, target)


def resolve(key: str, my: ClassAd | None, target: ClassAd | None, budget: Budget) -> Value:
    """The value of a bare name."""
    if owner := holder(key, my):
        return attribute(key, owner, target, budget)
    visible = not isinstance(my, NestedAd) or my.sees_target
    if visible and target is not None and (text := target.find(key)) is not None:
        return target.run(key, text, outermost(my), budget)
    return _predefined(key, my, target)


def _predefined(key: str, my: ClassAd | None, target: ClassAd | None) -> Value:
    match key:
        case "currenttime":
            return int(time.time())
        case "my" | "self":
            return _as_value(my, target)
        case "root" | "toplevel":
            return _as_value(outermost(my), target)
        case "target" | "other":
            return _as_value(target, outermost(my))
        case "parent" if isinstance(my, NestedAd):
            return _as_value(my.outer, target)
    return UNDEFINED


def _as_value(ad: ClassAd | None, target: ClassAd | None) -> Value:
    if ad is None:
        return UNDEFINED
    return ad if isinstance(ad, NestedAd) else NestedAd(ad, None, target, sees_target=True)


def select(base: Value, key: str, budget: Budget) -> Value:
    """`base.key`. On a list, it selects from each element."""
    if isinstance(base, NestedAd):
        return within(key, base, base.target, budget)
    if isinstance(base, list):
        budget.spend(len(base))
        return [select(item, key, budget) for item in base]
    return UNDEFINED if base is UNDEFINED else ERROR


def subscript(base: Value, index: Value, budget: Budget) -> Value:
    if isinstance(base, list) and type(index) is int:
        return base[index] if 0 <= index < len(base) else ERROR
    if isinstance(base, NestedAd) and isinstance(index, str):
        return attribute(index.lower(), base, base.target, budget)
    if base is ERROR or index is ERROR:
        return ERROR
    return UNDEFINED if base is UNDEFINED or index is UNDEFINED else ERROR
