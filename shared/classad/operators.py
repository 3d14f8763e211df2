"""The operators that need the values of all their operands."""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from .values import (
    ERROR,
    MAX_INTEGER,
    MIN_INTEGER,
    UNDEFINED,
    AbsTime,
    BaseAd,
    RelTime,
    Special,
    Value,
    to_bytes,
    truth,
    wrap,
)

Operator: TypeAlias = Callable[[Value, Value], Value]

_NUMBER = (int, float)
_TIME_RANGE = 2**55  # the C library cannot name the year of an instant much further off


def wrong_type(*operands: Value) -> Special:
    """The result for operands of the wrong types: UNDEFINED spreads, unless ERROR does."""
    return UNDEFINED if UNDEFINED in operands and ERROR not in operands else ERROR


def absolute_time(seconds: float, offset: float) -> Value:
    valid = abs(seconds) < _TIME_RANGE and abs(offset) < 2**31
    return AbsTime(int(seconds), int(offset)) if valid else ERROR


def relative_time(seconds: float) -> Value:
    return RelTime(float(seconds)) if abs(seconds) < _TIME_RANGE else ERROR


def _comparison(compare: Callable[[Any, Any], bool]) -> Operator:
    def apply(left: Value, right: Value) -> Value:
        if isinstance(left, _NUMBER) and isinstance(right, _NUMBER):
            if type(left) is type(right):
                return compare(left, right)
            return compare(float(left), float(right))
        if isinstance(left, str) and isinstance(right, str):
            if left.isascii() and right.isascii():
                return compare(left.lower(), right.lower())
            return compare(to_bytes(left).lower(), to_bytes(right).lower())
        if isinstance(left, (AbsTime, RelTime)) and isinstance(right, type(left)):
            return compare(left.seconds, right.seconds)
        return wrong_type(left, right)

    return apply


def identical(left: Value, right: Value) -> Value:
    if type(left) is not type(right):
        return False
    return ERROR if isinstance(left, (list, BaseAd)) else left == right


def _not_identical(left: Value, right: Value) -> Value:
    same = identical(left, right)
    return ERROR if same is ERROR else not same


def _arithmetic(
    symbol: str,
    on_integers: Callable[[int, int], int | None],
    on_reals: Callable[[float, float], float | None],
) -> Operator:
    def apply(left: Value, right: Value) -> Value:
        if isinstance(left, int) and isinstance(right, int):
            whole = on_integers(left, right)
            return ERROR if whole is None else wrap(whole)
        if isinstance(left, _NUMBER) and isinstance(right, _NUMBER):
            real = on_reals(float(left), float(right))
            # HTCondor takes only a positive infinity for an overflow.
            return ERROR if real is None or real == math.inf else real
        return _time_arithmetic(left, symbol, right)

    return apply


def _time_arithmetic(left: Value, symbol: str, right: Value) -> Value:
    match left, symbol, right:
        case (AbsTime(at, zone), "+", RelTime(span)) | (RelTime(span), "+", AbsTime(at, zone)):
            return absolute_time(at + int(span), zone)
        case AbsTime(at, zone), "-", RelTime(span):
            return absolute_time(at - int(span), zone)
        case AbsTime(at, _), "-", AbsTime(earlier, _):
            return relative_time(at - earlier)
        case RelTime(span), "+" | "-", RelTime(other):
            return relative_time(span + other if symbol == "+" else span - other)
        case RelTime(span), "*", int() | float() if not isinstance(right, bool):
            return relative_time(span * right)
        case int() | float(), "*", RelTime(span) if not isinstance(left, bool):
            return relative_time(left * span)
        case RelTime(span), "/", int() | float() if right and right is not True:
            return relative_time(span / right)
    return wrong_type(left, right)


def _quotient(left: int, right: int) -> int | None:
    if not right:
        return None
    size = abs(left) // abs(right)
    return min(size, MAX_INTEGER) if (left < 0) == (right < 0) else -size


def _remainder(left: int, right: int) -> int | None:
    if not right:
        return None
    size = abs(left) % abs(right)
    return -size if left < 0 else size


def _divide(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def _bitwise(combine: Callable[[int, int], int]) -> Operator:
    def apply(left: Value, right: Value) -> Value:
        if type(left) is int and type(right) is int:
            return wrap(combine(left, right))
        return wrong_type(left, right)

    return apply


def _shift_right(number: int, places: int) -> int:
    return number >> (places & 63 if number >= 0 else min(max(places, 0), 63))


def _shift_right_unsigned(number: int, places: int) -> int:
    if number >= 0:
        return number >> (places & 63)
    return (number >> 1 & MAX_INTEGER) >> (places - 1 & 63)


def _negate(value: Value) -> Value:
    if type(value) is int:
        return value if value == MIN_INTEGER else -value
    if isinstance(value, float):
        return -value
    return RelTime(-value.seconds) if isinstance(value, RelTime) else wrong_type(value)


def _not(value: Value) -> Value:
    known = truth(value)
    return not known if isinstance(known, bool) else known


COMPARISONS: dict[str, Operator] = {
    "<": _comparison(operator.lt),
    "<=": _comparison(operator.le),
    ">": _comparison(operator.gt),
    ">=": _comparison(operator.ge),
    "==": _comparison(operator.eq),
    "!=": _comparison(operator.ne),
    "=?=": identical,
    "=!=": _not_identical,
}
BINARY: dict[str, Operator] = {
    **COMPARISONS,
    "+": _arithmetic("+", operator.add, operator.add),
    "-": _arithmetic("-", operator.sub, operator.sub),
    "*": _arithmetic("*", operator.mul, operator.mul),
    "/": _arithmetic("/", _quotient, _divide),
    "%": _arithmetic("%", _remainder, lambda _left, _right: None),
    "&": _bitwise(operator.and_),
    "|": _bitwise(operator.or_),
    "^": _bitwise(operator.xor),
    "<<": _bitwise(lambda number, places: number << (places & 63)),
    ">>": _bitwise(_shift_right),
    ">>>": _bitwise(_shift_right_unsigned),
}
UNARY: dict[str, Callable[[Value], Value]] = {
    "-": _negate,
    "+": lambda value: value if type(value) in (int, float, RelTime) else wrong_type(value),
    "!": _not,
    "~": lambda value: ~value if type(value) is int else wrong_type(value),
}
