"""Functions of lists."""

from collections.abc import Callable, Sequence
from functools import reduce

from ..ad import ClassAd
from ..limits import CHARACTERS_PER_STEP
from ..operators import BINARY, COMPARISONS, unfit
from ..values import ERROR, UNDEFINED, Value, to_bytes
from .registry import Site, builtin

_COMPARISON_NAMES = {**COMPARISONS, "is": COMPARISONS["=?="], "isnt": COMPARISONS["=!="]}


@builtin("size", site=True)
def size(site: Site, value: Value) -> Value:
    if isinstance(value, ClassAd):
        count = len(value.attributes())
        site.budget.spend(count)
        return count
    if isinstance(value, str):
        return len(to_bytes(value))
    return len(value) if isinstance(value, list) else unfit(value)


def _summary(summarize: Callable[[Sequence[float]], Value]) -> Callable[[Value], Value]:
    def apply(items: Value) -> Value:
        if not isinstance(items, list):
            return unfit(items)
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


def _pay_for_comparisons(site: Site, items: list[Value], other: Value) -> None:
    if isinstance(other, str):
        site.budget.spend(len(items) * (len(other) // CHARACTERS_PER_STEP))


@builtin("member", site=True)
def member(site: Site, wanted: Value, items: Value) -> Value:
    return UNDEFINED if wanted is UNDEFINED else _contains(site, items, "==", wanted)


@builtin("identicalMember", site=True)
def identical_member(site: Site, wanted: Value, items: Value) -> Value:
    return _contains(site, items, "=?=", wanted)


def _contains(site: Site, items: Value, symbol: str, wanted: Value) -> Value:
    if not isinstance(items, list):
        return unfit(items)
    if isinstance(wanted, (list, ClassAd)) or (wanted is ERROR and symbol == "=="):
        return ERROR
    _pay_for_comparisons(site, items, wanted)
    compare = COMPARISONS[symbol]
    return any(compare(item, wanted) is True for item in items)


def _quantifier(decisive: bool) -> Callable[[Site, Value, Value, Value], Value]:
    def apply(site: Site, symbol: Value, items: Value, other: Value) -> Value:
        if not isinstance(symbol, str) or symbol not in _COMPARISON_NAMES:
            return unfit(symbol)
        if not isinstance(items, list):
            return unfit(items)
        _pay_for_comparisons(site, items, other)
        for item in items:
            outcome = _COMPARISON_NAMES[symbol](item, other)
            if outcome is ERROR:
                return ERROR
            if (outcome is True) == decisive:
                return decisive
        return not decisive

    return apply


builtin("anyCompare", site=True)(_quantifier(decisive=True))
builtin("allCompare", site=True)(_quantifier(decisive=False))
