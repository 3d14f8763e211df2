"""Functions of lists, and of strings that hold lists, such as "a, b, c"."""

import re
from collections.abc import Callable, Sequence
from functools import reduce

from ..calls import CallContext, builtin
from ..limits import CHARACTERS_PER_STEP
from ..operators import BINARY, COMPARISONS, wrong_type
from ..values import ERROR, UNDEFINED, BaseAd, Value, from_bytes, to_bytes, truncate
from .conversions import to_real
from .strings import separator_class

_COMPARISON_NAMES = {**COMPARISONS, "is": COMPARISONS["=?="], "isnt": COMPARISONS["=!="]}

DELIMITERS = ", "


@builtin("size", context=True)
def size(context: CallContext, value: Value) -> Value:
    if isinstance(value, BaseAd):
        count = len(value.attributes())
        context.budget.spend(count)
        return count
    if isinstance(value, str):
        return len(to_bytes(value))
    return len(value) if isinstance(value, list) else wrong_type(value)


def _summary(summarize: Callable[[Sequence[float]], Value]) -> Callable[[Value], Value]:
    def apply(items: Value) -> Value:
        if not isinstance(items, list):
            return wrong_type(items)
        numbers = [item for item in items if isinstance(item, (int, float))]
        return summarize(numbers) if len(numbers) + items.count(UNDEFINED) == len(items) else ERROR

    return apply


def total(numbers: Sequence[Value]) -> Value:
    return reduce(BINARY["+"], numbers) if numbers else 0


def extreme(pick: Callable[[Sequence[float]], float], numbers: Sequence[float]) -> Value:
    """The least or greatest number, as a real if any of them is one."""
    if not numbers:
        return UNDEFINED
    best = pick(numbers)
    if any(isinstance(number, float) for number in numbers):
        return float(best)
    return int(best) if len(numbers) > 1 else best


def _average(numbers: Sequence[float]) -> Value:
    return BINARY["/"](total(numbers), float(len(numbers))) if numbers else 0


builtin("sum")(_summary(total))
builtin("avg")(_summary(_average))
builtin("min")(_summary(lambda numbers: extreme(min, numbers)))
builtin("max")(_summary(lambda numbers: extreme(max, numbers)))


def _pay_for_comparisons(context: CallContext, items: list[Value], other: Value) -> None:
    if isinstance(other, str):
        context.budget.spend(len(items) * (len(other) // CHARACTERS_PER_STEP))


@builtin("member", context=True)
def member(context: CallContext, wanted: Value, items: Value) -> Value:
    return UNDEFINED if wanted is UNDEFINED else _contains(context, items, "==", wanted)


@builtin("identicalMember", context=True)
def identical_member(context: CallContext, wanted: Value, items: Value) -> Value:
    return _contains(context, items, "=?=", wanted)


def _contains(context: CallContext, items: Value, symbol: str, wanted: Value) -> Value:
    if not isinstance(items, list):
        return wrong_type(items)
    if isinstance(wanted, (list, BaseAd)) or (wanted is ERROR and symbol == "=="):
        return ERROR
    _pay_for_comparisons(context, items, wanted)
    compare = COMPARISONS[symbol]
    return any(compare(item, wanted) is True for item in items)


def _quantifier(decisive: bool) -> Callable[[CallContext, Value, Value, Value], Value]:
    def apply(context: CallContext, symbol: Value, items: Value, other: Value) -> Value:
        if not isinstance(symbol, str) or symbol not in _COMPARISON_NAMES:
            return wrong_type(symbol)
        if not isinstance(items, list):
            return wrong_type(items)
        _pay_for_comparisons(context, items, other)
        for item in items:
            outcome = _COMPARISON_NAMES[symbol](item, other)
            if outcome is ERROR:
                return ERROR
            if (outcome is True) == decisive:
                return decisive
        return not decisive

    return apply


builtin("anyCompare", context=True)(_quantifier(decisive=True))
builtin("allCompare", context=True)(_quantifier(decisive=False))


def items_of(context: CallContext, text: str, delimiters: str) -> list[bytes]:
    """The items, without the white space around them; none is empty."""
    pieces = re.findall(b"[^%s]+" % separator_class(delimiters), to_bytes(text))
    context.budget.spend(len(pieces))
    return [item for piece in pieces if (item := piece.strip())]


@builtin("stringListSize", context=True)
def string_list_size(context: CallContext, text: Value, delimiters: Value = DELIMITERS) -> Value:
    if not isinstance(text, str) or not isinstance(delimiters, str):
        return ERROR
    return len(items_of(context, text, delimiters))


def _string_list_summary(summarize: Callable[[Sequence[float]], Value]) -> Callable[..., Value]:
    def apply(context: CallContext, text: Value, delimiters: Value = DELIMITERS) -> Value:
        if not isinstance(text, str) or not isinstance(delimiters, str):
            return ERROR
        items = items_of(context, text, delimiters)
        numbers = [real for item in items if isinstance(real := to_real(from_bytes(item)), float)]
        if len(numbers) < len(items):
            return ERROR
        result = summarize(numbers)
        whole = items and not any(item.strip(b"+-0123456789") for item in items)
        return truncate(result) if whole and isinstance(result, float) else result

    return apply


def _string_list_average(numbers: Sequence[float]) -> Value:
    return BINARY["/"](total(numbers), len(numbers)) if numbers else 0.0


builtin("stringListSum", context=True)(_string_list_summary(lambda numbers: sum(numbers, 0.0)))
builtin("stringListAvg", context=True)(_string_list_summary(_string_list_average))
builtin("stringListMin", context=True)(_string_list_summary(lambda numbers: extreme(min, numbers)))
builtin("stringListMax", context=True)(_string_list_summary(lambda numbers: extreme(max, numbers)))


def _containment(*, subset: bool, ignore_case: bool) -> Callable[..., Value]:
    def apply(
        context: CallContext, wanted: Value, text: Value, delimiters: Value = DELIMITERS
    ) -> Value:
        both_undefined = wanted is UNDEFINED and text is UNDEFINED
        wanted, text = ("" if value is UNDEFINED else value for value in (wanted, text))
        delimiters = DELIMITERS if delimiters is UNDEFINED else delimiters
        if not (isinstance(wanted, str) and isinstance(text, str) and isinstance(delimiters, str)):
            return ERROR
        if both_undefined:
            return UNDEFINED
        needed = items_of(context, wanted, delimiters) if subset else [to_bytes(wanted)]
        present = items_of(context, text, delimiters)
        if wanted and not needed:  # nothing but delimiters
            return False
        if ignore_case:
            return set(map(bytes.lower, present)).issuperset(map(bytes.lower, needed))
        return set(present).issuperset(needed)

    return apply


builtin("stringListMember", context=True)(_containment(subset=False, ignore_case=False))
builtin("stringListIMember", context=True)(_containment(subset=False, ignore_case=True))
builtin("stringListSubsetMatch", context=True)(_containment(subset=True, ignore_case=False))
builtin("stringListISubsetMatch", context=True)(_containment(subset=True, ignore_case=True))


@builtin("stringListsIntersect", context=True)
def intersect(
    context: CallContext, left: Value, right: Value, delimiters: Value = DELIMITERS
) -> Value:
    if not (isinstance(left, str) and isinstance(right, str) and isinstance(delimiters, str)):
        return wrong_type(left, right, delimiters)
    return not set(items_of(context, left, delimiters)).isdisjoint(
        items_of(context, right, delimiters)
    )
