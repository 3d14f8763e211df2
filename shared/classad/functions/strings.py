"""Functions that join, cut and compare strings, and that compare versions."""

import operator
import re
from collections.abc import Callable, Sequence
from itertools import takewhile

from ..calls import CallContext, builtin
from ..limits import check_length
from ..values import ERROR, UNDEFINED, Special, Value, from_bytes, to_bytes
from .conversions import text_of

_DIGITS = b"0123456789"


def _joined(context: CallContext, separator: str, values: Sequence[Value]) -> str:
    pieces = [text_of(value, context.budget) for value in values]
    check_length(sum(map(len, pieces)) + len(separator) * (len(pieces) - 1))
    joined = separator.join(pieces)
    # The halves of a character that `substr` cut in two may have met again.
    return joined if joined.isascii() else from_bytes(to_bytes(joined))


@builtin("strcat", context=True)
def strcat(context: CallContext, *values: Value) -> Value:
    for value in values:
        if isinstance(value, Special):
            return value
    return _joined(context, "", values)


@builtin("join", context=True)
def join(context: CallContext, separator: Value = "", *rest: Value) -> Value:
    values: Sequence[Value] = rest
    if not rest and isinstance(separator, list):
        separator, values = "", separator
    elif len(rest) == 1 and isinstance(rest[0], list):
        values = rest[0]
    if separator is ERROR or ERROR in values:
        return ERROR
    defined = [value for value in values if value is not UNDEFINED]
    if not defined and (values or separator is UNDEFINED):
        return UNDEFINED
    return _joined(
        context, "" if separator is UNDEFINED else text_of(separator, context.budget), defined
    )


@builtin("substr")
def substr(text: Value, offset: Value, length: Value = 2**63) -> Value:
    if not isinstance(text, str) or type(offset) is not int or type(length) is not int:
        return UNDEFINED if UNDEFINED in (text, offset, length) else ERROR
    return from_bytes(to_bytes(text)[offset:][:length])


def _case_changer(change: Callable[[bytes], bytes]) -> Callable[[CallContext, Value], Value]:
    def apply(context: CallContext, value: Value) -> Value:
        if isinstance(value, Special):
            return value
        return from_bytes(change(to_bytes(text_of(value, context.budget))))

    return apply


builtin("toUpper", context=True)(_case_changer(bytes.upper))
builtin("toLower", context=True)(_case_changer(bytes.lower))


def _comparer(order: Callable[[bytes, bytes], int]) -> Callable[[CallContext, Value, Value], Value]:
    """A function that orders any two values by their text."""

    def apply(context: CallContext, left: Value, right: Value) -> Value:
        if isinstance(left, Special) or isinstance(right, Special):
            return UNDEFINED if UNDEFINED in (left, right) else ERROR
        return order(
            to_bytes(text_of(left, context.budget)), to_bytes(text_of(right, context.budget))
        )

    return apply


def _byte_order(left: bytes, right: bytes) -> int:
    return (left > right) - (left < right)


builtin("strcmp", context=True)(_comparer(_byte_order))
builtin("stricmp", context=True)(
    _comparer(lambda left, right: _byte_order(left.lower(), right.lower()))
)


def separator_class(separators: str) -> bytes:
    """The inside of a regular expression's [...]; no string holds the NUL that keeps it valid."""
    return re.escape(bytes(sorted({0, *to_bytes(separators)})))


@builtin("split", context=True)
def split(context: CallContext, text: Value, separators: Value = ", \t") -> Value:
    """Separators run together, but one that repeats, white space aside, marks an empty item."""
    if not isinstance(text, str) or not isinstance(separators, str):
        return ERROR
    items: list[Value] = []
    previous = b""
    pattern = b"([%s])|[^%s]+" % ((separator_class(separators),) * 2)
    for match in re.finditer(pattern, to_bytes(text)):
        context.budget.spend(1)
        if not match[1]:
            items.append(from_bytes(match[0]))
            previous = b""
        elif not match[1].isspace():
            if match[1] == previous:
                items.append("")
            previous = match[1]
    return items


@builtin("splitUserName")
def split_user_name(name: Value) -> Value:
    return [*name.partition("@")[::2]] if isinstance(name, str) else ERROR


@builtin("splitSlotName")
def split_slot_name(name: Value) -> Value:
    return ["", name] if isinstance(name, str) and "@" not in name else split_user_name(name)


def _version_order(left: bytes, right: bytes) -> int:
    """Compares versions: text order, except that runs of digits compare as numbers.

    It orders 000, 00, 01, 010, 09, 0, 1, 9, 10: more leading zeros mean a smaller number.
    """
    shared = left[: sum(takewhile(bool, map(operator.eq, left, right)))]
    # HTCondor's result is a difference of characters or of lengths, not just a sign.
    difference = (left + b"\0")[len(shared)] - (right + b"\0")[len(shared)]
    start = len(shared.rstrip(_DIGITS))
    first, second = (re.split(rb"\D", text[start:], maxsplit=1)[0] for text in (left, right))
    if not first or not second or first == second:
        return difference
    if _leading_zeros(first) or _leading_zeros(second):
        return _leading_zeros(second) - _leading_zeros(first) or difference
    return len(first) - len(second) or difference


def _leading_zeros(digits: bytes) -> int:
    return len(digits) - len(digits.lstrip(b"0") or b"0")


_compare_versions = builtin("versioncmp", context=True)(_comparer(_version_order))


def _relation(holds: Callable[[int, int], bool]) -> Callable[[CallContext, Value, Value], Value]:
    def apply(context: CallContext, left: Value, right: Value) -> Value:
        order = _compare_versions(context, left, right)
        return holds(order, 0) if isinstance(order, int) else order

    return apply


builtin("versionGT", context=True)(_relation(operator.gt))
builtin("versionGE", context=True)(_relation(operator.ge))
builtin("versionLT", context=True)(_relation(operator.lt))
builtin("versionEQ", context=True)(_relation(operator.eq))
_at_most = builtin("versionLE", context=True)(_relation(operator.le))


@builtin("version_in_range", context=True)
def version_in_range(context: CallContext, version: Value, lowest: Value, highest: Value) -> Value:
    if UNDEFINED in (lowest, highest):
        return UNDEFINED
    if version is UNDEFINED or ERROR in (version, lowest, highest):
        return ERROR
    return _at_most(context, lowest, version) and _at_most(context, version, highest)
