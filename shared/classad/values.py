"""The values that expressions evaluate to: numbers, strings, lists, times and ads."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum
from functools import lru_cache
from sys import intern
from typing import Any, Final, NamedTuple, Self, TypeAlias

from .limits import Budget

Attributes: TypeAlias = dict[str, str]  # the text of each attribute's expression, by its name

MAX_INTEGER = 2**63 - 1
MIN_INTEGER = -(2**63)

_MAX_SHAPE = 200  # attributes in an ad whose names are worth caching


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


@lru_cache(maxsize=4096)
def key_of(name: str) -> str:
    """The lower-case name, as one object that every ad shares."""
    return intern(name.lower())


@lru_cache(maxsize=128)
def _shape(names: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
    """Keys and spellings for all ads with these names. None if two differ only in case."""
    keys = tuple(map(key_of, names))
    return (keys, tuple(map(intern, map(str, names)))) if len(set(keys)) == len(keys) else None


class BaseAd:
    """Stores an ad's attributes as text, under names that ignore case. `ClassAd` evaluates them.

    What the ad lacks, its parent supplies, as a cluster's ad does for a job's.
    """

    __slots__ = ("_names", "_texts", "parent")

    outer: BaseAd | None = None  # only a NestedAd has one

    def __init__(
        self, attributes: Mapping[str, str] | None = None, parent: Self | None = None
    ) -> None:
        self.parent: Self | None = parent
        self._texts: dict[str, str] = {}  # by key
        self._names: list[str] = []  # as first spelled, in the order of _texts
        if not attributes:
            return
        if len(attributes) <= _MAX_SHAPE and (shape := _shape(tuple(attributes))):
            self._texts = dict(zip(shape[0], attributes.values(), strict=True))
            self._names = list(shape[1])
        else:
            self.update(attributes)

    def text(self, name: str) -> str | None:
        """The attribute's expression, unevaluated; None if the ad lacks it."""
        return self.find(key_of(name))

    def find(self, key: str) -> str | None:
        """`text`, for a caller that has the lower-case name already."""
        ad = self
        while (text := ad._texts.get(key)) is None and ad.parent is not None:
            ad = ad.parent
        return text

    def texts_under(self, keys: tuple[str, ...]) -> tuple[str | None, ...]:
        """The text under each of these lower-case names, or None."""
        if (parent := self.parent) is None:
            return tuple(map(self._texts.get, keys))
        inherited = parent.texts_under(keys) if parent.parent else map(parent._texts.get, keys)
        return tuple(map(self._texts.get, keys, inherited))

    def set_text(self, name: str, text: str) -> None:
        key = key_of(name)
        if key not in self._texts:
            self._names.append(intern(str(name)))
        self._texts[key] = text

    def update(self, attributes: Mapping[str, str]) -> None:
        texts, names = self._texts, self._names
        for name, text in attributes.items():  # set_text, without a call for each attribute
            key = key_of(name)
            if key not in texts:
                names.append(intern(str(name)))
            texts[key] = text

    def absorb(self, other: BaseAd) -> None:
        """`update` with another ad's own attributes, whose keys are known already."""
        texts, keys = self._texts, other._texts
        self._names += [n for key, n in zip(keys, other._names, strict=True) if key not in texts]
        texts.update(keys)

    def has_own(self, name: str) -> bool:
        return key_of(name) in self._texts

    def delete(self, name: str) -> None:
        """Remove the ad's own attribute, if it has one. The parent's then shows through."""
        key = key_of(name)
        if key in self._texts:
            del self._names[list(self._texts).index(key)]
            del self._texts[key]

    def own(self) -> Attributes:
        """The attributes that do not come from the parent."""
        return dict(zip(self._names, self._texts.values(), strict=True))

    def own_names(self) -> tuple[str, ...]:
        return tuple(self._names)

    def own_texts(self) -> tuple[str, ...]:
        return tuple(self._texts.values())

    def attributes(self) -> Attributes:
        """Every attribute, the parent's included."""
        if self.parent is None:
            return self.own()
        merged = self.parent.attributes()
        if not self._texts:
            return merged
        if self.parent.parent is None and self.parent._texts.keys().isdisjoint(self._texts):
            return merged | self.own()
        spellings = dict(zip(map(key_of, merged), merged, strict=True))
        for name, (key, text) in zip(self._names, self._texts.items(), strict=True):
            merged[spellings.get(key, name)] = text
        return merged

    def __contains__(self, name: str) -> bool:
        return self.find(key_of(name)) is not None


class NestedAd(BaseAd):
    """An ad that an expression produced. It keeps the scope in which it was written."""

    __slots__ = ("outer", "sees_target", "target")

    def __init__(
        self,
        content: BaseAd,
        outer: BaseAd | None,
        target: BaseAd | None,
        sees_target: bool = False,
    ) -> None:
        self.parent: Any = content.parent
        self._texts, self._names = content._texts, content._names
        self.outer = outer
        self.target = target
        self.sees_target = sees_target  # whether bare names fall back to the target


Value: TypeAlias = "bool | int | float | str | list[Value] | BaseAd | Special | AbsTime | RelTime"
# A compiled expression: a function of MY, TARGET and the evaluation's budget.
Code: TypeAlias = "Callable[[BaseAd | None, BaseAd | None, Budget], Value]"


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
