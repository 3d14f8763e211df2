"""Functions of strings that hold lists, such as "a, b, c"."""

import re
from collections.abc import Callable, Sequence

from ..operators import BINARY, unfit
from ..values import ERROR, UNDEFINED, Value, from_bytes, to_bytes, truncate
from .conversions import to_real
from .lists import extreme, total
from .registry import Site, builtin
from .strings import separator_class

DELIMITERS = ", "


def items_of(site: Site, text: str, delimiters: str) -> list[bytes]:
    """The items, without the white space around them; none is empty."""
    pieces = re.findall(b"[^%s]+" % separator_class(delimiters), to_bytes(text))
    site.budget.spend(len(pieces))
    return [item for piece in pieces if (item := piece.strip())]


@builtin("stringListSize", site=True)
def size(site: Site, text: Value, delimiters: Value = DELIMITERS) -> Value:
    if not isinstance(text, str) or not isinstance(delimiters, str):
        return ERROR
    return len(items_of(site, text, delimiters))


def _summary(summarize: Callable[[Sequence[float]], Value]) -> Callable[..., Value]:
    def apply(site: Site, text: Value, delimiters: Value = DELIMITERS) -> Value:
        if not isinstance(text, str) or not isinstance(delimiters, str):
            return ERROR
        items = items_of(site, text, delimiters)
        numbers = [real for item in items if isinstance(real := to_real(from_bytes(item)), float)]
        if len(numbers) < len(items):
            return ERROR
        result = summarize(numbers)
        whole = items and not any(item.strip(b"+-0123456789") for item in items)
        return truncate(result) if whole and isinstance(result, float) else result

    return apply


def _average(numbers: Sequence[float]) -> Value:
    return BINARY["/"](total(numbers), len(numbers)) if numbers else 0.0


builtin("stringListSum", site=True)(_summary(lambda numbers: sum(numbers, 0.0)))
builtin("stringListAvg", site=True)(_summary(_average))
builtin("stringListMin", site=True)(_summary(lambda numbers: extreme(min, numbers)))
builtin("stringListMax", site=True)(_summary(lambda numbers: extreme(max, numbers)))


def _containment(*, subset: bool, ignore_case: bool) -> Callable[..., Value]:
    def apply(site: Site, wanted: Value, text: Value, delimiters: Value = DELIMITERS) -> Value:
        both_undefined = wanted is UNDEFINED and text is UNDEFINED
        wanted, text = ("" if value is UNDEFINED else value for value in (wanted, text))
        delimiters = DELIMITERS if delimiters is UNDEFINED else delimiters
        if not (isinstance(wanted, str) and isinstance(text, str) and isinstance(delimiters, str)):
            return ERROR
        if both_undefined:
            return UNDEFINED
        needed = items_of(site, wanted, delimiters) if subset else [to_bytes(wanted)]
        present = items_of(site, text, delimiters)
        if wanted and not needed:  # nothing but delimiters
            return False
        if ignore_case:
            return set(map(bytes.lower, present)).issuperset(map(bytes.lower, needed))
        return set(present).issuperset(needed)

    return apply


builtin("stringListMember", site=True)(_containment(subset=False, ignore_case=False))
builtin("stringListIMember", site=True)(_containment(subset=False, ignore_case=True))
builtin("stringListSubsetMatch", site=True)(_containment(subset=True, ignore_case=False))
builtin("stringListISubsetMatch", site=True)(_containment(subset=True, ignore_case=True))


@builtin("stringListsIntersect", site=True)
def intersect(site: Site, left: Value, right: Value, delimiters: Value = DELIMITERS) -> Value:
    if not (isinstance(left, str) and isinstance(right, str) and isinstance(delimiters, str)):
        return unfit(left, right, delimiters)
    return not set(items_of(site, left, delimiters)).isdisjoint(items_of(site, right, delimiters))
