"""Rounding, powers and random numbers."""

import math
from collections.abc import Callable

from ..values import ERROR, Special, Value, truncate, wrap
from .conversions import to_real
from .registry import builtin

_NEGLIGIBLE_STEP = 1e-8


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
