"""Functions that join, cut and compare strings."""

import re
from collections.abc import Callable, Sequence

from ..limits import check_length
from ..values import ERROR, UNDEFINED, Special, Value, from_bytes, to_bytes
from .conversions import text_of
from .registry import Site, builtin


def _joined(site: Site, separator: str, values: Sequence[Value]) -> str:
    pieces = [text_of(value, site.budget) for value in values]
    check_length(sum(map(len, pieces)) + len(separator) * (len(pieces) - 1))
    joined = separator.join(pieces)
    # The halves of a character that `substr` cut in two may have met again.
    return joined if joined.isascii() else from_bytes(to_bytes(joined))


@builtin("strcat", site=True)
def strcat(site: Site, *values: Value) -> Value:
    for value in values:
        if isinstance(value, Special):
            return value
    return _joined(site, "", values)


@builtin("join", site=True)
def join(site: Site, separator: Value = "", *rest: Value) -> Value:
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
    return _joined(site, "" if separator is UNDEFINED else text_of(separator, site.budget), defined)


@builtin("substr")
def substr(text: Value, offset: Value, length: Value = 2**63) -> Value:
    if not isinstance(text, str) or type(offset) is not int or type(length) is not int:
        return UNDEFINED if UNDEFINED in (text, offset, length) else ERROR
    return from_bytes(to_bytes(text)[offset:][:length])


def _case_changer(change: Callable[[bytes], bytes]) -> Callable[[Site, Value], Value]:
    def apply(site: Site, value: Value) -> Value:
        if isinstance(value, Special):
            return value
        return from_bytes(change(to_bytes(text_of(value, site.budget))))

    return apply


builtin("toUpper", site=True)(_case_changer(bytes.upper))
builtin("toLower", site=True)(_case_changer(bytes.lower))


def comparer(order: Callable[[bytes, bytes], int]) -> Callable[[Site, Value, Value], Value]:
    """A function that orders any two values by their text."""

    def apply(site: Site, left: Value, right: Value) -> Value:
        if isinstance(left, Special) or isinstance(right, Special):
            return UNDEFINED if UNDEFINED in (left, right) else ERROR
        return order(to_bytes(text_of(left, site.budget)), to_bytes(text_of(right, site.budget)))

    return apply


def _byte_order(left: bytes, right: bytes) -> int:
    return (left > right) - (left < right)


builtin("strcmp", site=True)(comparer(_byte_order))
builtin("stricmp", site=True)(
    comparer(lambda left, right: _byte_order(left.lower(), right.lower()))
)


def separator_class(separators: str) -> bytes:
    """The inside of a regular expression's [...]; no string holds the NUL that keeps it valid."""
    return re.escape(bytes(sorted({0, *to_bytes(separators)})))


@builtin("split", site=True)
def split(site: Site, text: Value, separators: Value = ", \t") -> Value:
    """Separators run together, but one that repeats, white space aside, marks an empty item."""
    if not isinstance(text, str) or not isinstance(separators, str):
        return ERROR
    items: list[Value] = []
    previous = b""
    pattern = b"([%s])|[^%s]+" % ((separator_class(separators),) * 2)
    for match in re.finditer(pattern, to_bytes(text)):
        site.budget.spend(1)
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
