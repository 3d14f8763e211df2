"""Version comparison: text order, except that runs of digits compare as numbers."""

import operator
import re
from collections.abc import Callable
from itertools import takewhile

from ..values import ERROR, UNDEFINED, Value
from .registry import Site, builtin
from .strings import comparer

_DIGITS = b"0123456789"


def _order(left: bytes, right: bytes) -> int:
    """Orders 000, 00, 01, 010, 09, 0, 1, 9, 10: more leading zeros mean a smaller number."""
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


_compare = builtin("versioncmp", site=True)(comparer(_order))


def _relation(holds: Callable[[int, int], bool]) -> Callable[[Site, Value, Value], Value]:
    def apply(site: Site, left: Value, right: Value) -> Value:
        order = _compare(site, left, right)
        return holds(order, 0) if isinstance(order, int) else order

    return apply


builtin("versionGT", site=True)(_relation(operator.gt))
builtin("versionGE", site=True)(_relation(operator.ge))
builtin("versionLT", site=True)(_relation(operator.lt))
builtin("versionEQ", site=True)(_relation(operator.eq))
_at_most = builtin("versionLE", site=True)(_relation(operator.le))


@builtin("version_in_range", site=True)
def version_in_range(site: Site, version: Value, lowest: Value, highest: Value) -> Value:
    if UNDEFINED in (lowest, highest):
        return UNDEFINED
    if version is UNDEFINED or ERROR in (version, lowest, highest):
        return ERROR
    return _at_most(site, lowest, version) and _at_most(site, version, highest)
