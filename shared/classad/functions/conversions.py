"""Type tests and conversions."""

import math
import re
from collections.abc import Callable

from ..ad import ClassAd
from ..expr import load
from ..limits import Budget
from ..operators import unfit
from ..unparse import HTCONDOR, time_text
from ..values import ERROR, UNDEFINED, AbsTime, RelTime, Special, Value, truncate, truth
from .registry import Site, builtin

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
    "isClassAd": lambda value: isinstance(value, ClassAd),
    "isAbsTime": lambda value: isinstance(value, AbsTime),
    "isRelTime": lambda value: isinstance(value, RelTime),
}
for _name, _test in _TYPE_TESTS.items():
    builtin(_name)(_test)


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
    return unfit(value)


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


@builtin("string", site=True)
def to_string(site: Site, value: Value) -> str | Special:
    return value if isinstance(value, Special) else text_of(value, site.budget)


def text_of(value: Value, budget: Budget) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, (AbsTime, RelTime)):
        return time_text(value)
    _pay_for_ads(value, budget)
    return HTCONDOR.value(value)


def _pay_for_ads(value: Value, budget: Budget) -> None:
    """`MY` costs one step to say, however large the ad that must now be written out."""
    if isinstance(value, ClassAd):
        for text in value.attributes().values():
            budget.spend(2 + load(text).weight)
    elif isinstance(value, list):
        for item in value:
            _pay_for_ads(item, budget)
