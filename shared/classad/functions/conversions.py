"""Type tests, conversions between types, and functions of numbers."""

import math
import re
from collections.abc import Callable

from ..calls import CallContext, builtin
from ..limits import Budget
from ..operators import wrong_type
from ..parser import parse_text
from ..unparse import HTCONDOR, time_text
from ..values import (
    ERROR,
    UNDEFINED,
    AbsTime,
    BaseAd,
    RelTime,
    Special,
    Value,
    truncate,
    truth,
    wrap,
)

_LEADING_NUMBER = r"""(?xia) \s*+ (?:
      (?P<hex> [-+]? 0x (?: [\da-f]++ \.? [\da-f]*+ | \.[\da-f]++ ) (?: p[-+]?\d++ )? )
    | [-+]? (?: (?: \d++ \.? \d*+ | \.\d++ ) (?: e[-+]?\d++ )? | inf | nan ) )"""

_TYPE_TESTS: dict[str, Callable[[Value], bool]] = {
    "isUndefined": lambda value: value is UNDEFINED,
    "isError": lambda value: value is ERROR,
    "isBoolean": lambda value: isinstance(value, bool),
    "isInteger": lambda value: type(value) is int,
    "isReal": lambda value: isinstance(value, float),
    "isString": lambda value: isinstance(value, str),
    "isList": lambda value: isinstance(value, list),
    "isClassAd": lambda value: isinstance(value, BaseAd),
    "isAbsTime": lambda value: isinstance(value, AbsTime),
    "isRelTime": lambda value: isinstance(value, RelTime),
}
for _name, _test in _TYPE_TESTS.items():
    builtin(_name)(_test)

_NEGLIGIBLE_STEP = 1e-8


@builtin("debug")
def debug(value: Value) -> Value:
    return value


@builtin("real")
def to_real(value: Value) -> float | Special:
    """A string gives the number that it starts with, as C's `strtod` reads it."""
    if isinstance(value, (int, float)):
        return float(value)
    if isinstance(value, (AbsTime, RelTime)):
        return float(value.seconds)
    if isinstance(value, str) and (match := re.match(_LEADING_NUMBER, value)):
        try:
            return float.fromhex(match["hex"]) if match["hex"] else float(match[0])
        except OverflowError:
            return -math.inf if match["hex"].startswith("-") else math.inf
    return wrong_type(value)


@builtin("int")
def to_integer(value: Value) -> int | Special:
    if isinstance(value, int):
        return int(value)
    real = to_real(value)
    return real if isinstance(real, Special) else truncate(real)


@builtin("bool")
def to_boolean(value: Value) -> Value:
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower(), UNDEFINED)
    if isinstance(value, RelTime):
        return value.seconds != 0
    return truth(value)


@builtin("string", context=True)
def to_string(context: CallContext, value: Value) -> str | Special:
    return value if isinstance(value, Special) else text_of(value, context.budget)


def text_of(value: Value, budget: Budget) -> str:
    """The value as `string()` writes it."""
    if isinstance(value, str):
        return value
    if isinstance(value, (AbsTime, RelTime)):
        return time_text(value)
    _pay_for_ads(value, budget)
    return HTCONDOR.value(value)


def _pay_for_ads(value: Value, budget: Budget) -> None:
    """Charge for writing out ads, since `MY` costs one step however large its ad is."""
    if isinstance(value, BaseAd):
        for text in value.attributes().values():
            budget.spend(2 + parse_text(text).weight)
    elif isinstance(value, list):
        for item in value:
            _pay_for_ads(item, budget)


def _rounding(method: Callable[[float], int]) -> Callable[[Value], Value]:
    def apply(value: Value) -> Value:
        if type(value) is int:
            return value
        real = to_real(value)
        if isinstance(real, Special):
            return ERROR
        return truncate(method(real) if math.isfinite(real) else real)

    return apply


builtin("floor")(_rounding(math.floor))
builtin("ceiling", "ceil")(_rounding(math.ceil))
builtin("round")(_rounding(round))


@builtin("pow")
def power(base: Value, exponent: Value) -> Value:
    if type(base) is int and type(exponent) is int and exponent >= 0:
        # Past 64, a larger exponent changes nothing but the sign or the size of an overflow.
        return truncate(base ** min(exponent, 64 + exponent % 2))
    x, y = to_real(base), to_real(exponent)
    if isinstance(x, Special) or isinstance(y, Special):
        return ERROR
    try:
        return math.pow(x, y)
    except (OverflowError, ValueError):
        if x < 0 and not y.is_integer():
            return math.nan
        return math.copysign(math.inf, x) if y % 2 == 1 else math.inf


@builtin("quantize")
def quantize(value: Value, steps: Value) -> Value:
    """The first listed step that is large enough, or else the next multiple of the last."""
    amount = to_real(value)
    if isinstance(amount, Special):
        return ERROR
    step: Value = 0
    size = 0.0
    for step in steps if isinstance(steps, list) else [steps]:
        converted = to_real(step)
        if isinstance(converted, Special):
            return ERROR
        size = converted
        if isinstance(steps, list) and size >= amount:
            return step
    if abs(size) <= _NEGLIGIBLE_STEP:
        return value
    if type(value) is int and type(step) is int:
        return wrap(-(-value // step) * step)
    count = amount / size
    return (math.copysign(math.ceil(count), count) if math.isfinite(count) else count) * size


@builtin("random")
def random_below(limit: Value = 1.0) -> Value:
    import random  # slow to load, and seldom wanted

    if type(limit) is int and limit > 0:
        return random.randrange(limit)
    if isinstance(limit, float) and limit > 0:
        return random.random() * limit
    return ERROR
