"""The values that expressions evaluate to."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING, Final, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from .ad import ClassAd

MAX_INTEGER = 2**63 - 1
MIN_INTEGER = -(2**63)


class Special(Enum):
    """The two values that stand for the lack of one. Both are false in a Python `if`."""

    UNDEFINED = "undefined"
    ERROR = "error"

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return self.value

    __str__ = __repr__


UNDEFINED: Final = Special.UNDEFINED
ERROR: Final = Special.ERROR


class AbsTime(NamedTuple):
    """An instant, and the zone in which to show it, in seconds east of Greenwich."""

    seconds: int
    offset: int = 0


class RelTime(NamedTuple):
    """A length of time."""

    seconds: float


Value: TypeAlias = "bool | int | float | str | list[Value] | ClassAd | Special | AbsTime | RelTime"


def is_true(value: Value) -> bool:
    """Whether a policy or a match acts on this value: true, or a number other than zero."""
    return value is True or (isinstance(value, (int, float)) and value != 0)


def truth(value: Value) -> bool | Special:
    """The value as the logical operators see it."""
    if isinstance(value, (int, float)):
        return value != 0
    return UNDEFINED if value is UNDEFINED else ERROR


def wrap(number: int) -> int:
    """Overflow as a signed 64-bit integer does."""
    if MIN_INTEGER <= number <= MAX_INTEGER:
        return number
    return (number - MIN_INTEGER) % 2**64 + MIN_INTEGER


def truncate(number: float) -> int:
    """The whole part. As in HTCondor, a real that no integer can hold gives the lowest one."""
    return int(number) if MIN_INTEGER <= number <= MAX_INTEGER else MIN_INTEGER


def to_bytes(text: str) -> bytes:
    """ClassAd strings are measured, cut, ordered and matched as bytes."""
    return text.encode("utf-8", "surrogateescape")


def from_bytes(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")
