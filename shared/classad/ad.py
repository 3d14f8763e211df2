"""Ads: expression texts under names that ignore case."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache
from sys import intern
from typing import TypeAlias

from .expr import load
from .limits import MAX_REFERENCE_DEPTH, MAX_STEPS, Budget, TooCostlyError, meter
from .unparse import literal
from .values import ERROR, UNDEFINED, Value

Attributes: TypeAlias = dict[str, str]

# The bounds of the typed accessors. Sums of such numbers stay finite, and fit in a message.
LARGEST_INTEGER = 2**53
LARGEST_REAL = 1e30
MAX_SHORT_STRING = 1024

_MAX_SHAPE = 200


@lru_cache(maxsize=4096)
def key_of(name: str) -> str:
    """The lower-case name, as one object that every ad shares."""
    return intern(name.lower())


@lru_cache(maxsize=128)
def _shape(names: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
    """The keys and spellings that like ads share. None if two names differ only in case."""
    keys = tuple(map(key_of, names))
    return (keys, tuple(map(intern, map(str, names)))) if len(set(keys)) == len(keys) else None


class ClassAd:
    """Attributes, parsed only when evaluated. What the ad lacks, its parent supplies.

    Text that does not parse evaluates to ERROR. Anyone may have written an ad, so Kuntur's own
    code reads it through the typed accessors, which give their default for a value of another type.
    """

    __slots__ = ("_names", "_texts", "parent")

    def __init__(
        self, attributes: Mapping[str, str] | None = None, parent: ClassAd | None = None
    ) -> None:
        self.parent = parent
        self._texts: dict[str, str] = {}  # by key
        self._names: list[str] = []  # as first spelled, in the order of _texts
        if not attributes:
            return
        if len(attributes) <= _MAX_SHAPE and (shape := _shape(tuple(attributes))):
            self._texts = dict(zip(shape[0], attributes.values(), strict=True))
            self._names = list(shape[1])
        else:
            self.update(attributes)

    def evaluate(self, name: str, target: ClassAd | None = None) -> Value:
        """The value of this ad's attribute; UNDEFINED if it has none, whatever the target has."""
        key, ad = key_of(name), self
        while (text := ad._texts.get(key)) is None:  # find, without a call
            if ad.parent is None:
                return UNDEFINED
            ad = ad.parent
        constant = load(text).constant
        if constant is not None:
            return constant
        try:
            value = self.run(key, text, target, budget := Budget())
        except (TooCostlyError, RecursionError):
            meter.overrun()
            return ERROR
        meter.steps += MAX_STEPS - budget.steps
        return value

    def string(self, name: str, default: str = "", *, target: ClassAd | None = None) -> str:
        value = self.evaluate(name, target)
        return value if isinstance(value, str) else default

    def short_string(self, name: str, default: str = "", *, target: ClassAd | None = None) -> str:
        """For a name or a list of names, which daemons copy into other ads and messages."""
        return self.string(name, default, target=target)[:MAX_SHORT_STRING]

    def integer(self, name: str, default: int = 0, *, target: ClassAd | None = None) -> int:
        """Reals are truncated, booleans count as 0 and 1, and a huge number is the largest."""
        value = self.evaluate(name, target)
        if type(value) is int and abs(value) <= LARGEST_INTEGER:
            return value
        if isinstance(value, (int, float)) and math.isfinite(value):
            return max(-LARGEST_INTEGER, min(int(value), LARGEST_INTEGER))
        return default

    def real(self, name: str, default: float = 0.0, *, target: ClassAd | None = None) -> float:
        """NaN counts as missing, and a huge or infinite number is the largest."""
        value = self.evaluate(name, target)
        if not isinstance(value, (int, float)) or math.isnan(value):
            return default
        return float(value) if abs(value) <= LARGEST_REAL else math.copysign(LARGEST_REAL, value)

    def boolean(self, name: str, default: bool = False, *, target: ClassAd | None = None) -> bool:
        value = self.evaluate(name, target)
        return value != 0 if isinstance(value, (int, float)) else default

    def text(self, name: str) -> str | None:
        return self.find(key_of(name))

    def texts_under(self, keys: tuple[str, ...]) -> tuple[object, ...]:
        """Equal only for ads that agree in these lower-case names."""
        inherited = self.parent.texts_under(keys) if self.parent else None
        return inherited, *map(self._texts.get, keys)

    def set(self, name: str, value: object) -> None:
        self.set_text(name, literal(value))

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

    def absorb(self, other: ClassAd) -> None:
        """`update` with another ad's own attributes, whose names need no second look."""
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

    def __str__(self) -> str:
        return literal(self)

    def __repr__(self) -> str:
        return f"ClassAd({self.attributes()!r})"

    def find(self, key: str) -> str | None:
        """`text`, for compiled code, which has the key already."""
        ad = self
        while (text := ad._texts.get(key)) is None and ad.parent is not None:
            ad = ad.parent
        return text

    def run(self, key: str, text: str, target: ClassAd | None, budget: Budget) -> Value:
        """Evaluate what `find` gave, as a part of a larger evaluation."""
        expr = load(text)
        budget.steps -= expr.weight
        if budget.steps < 0:
            raise TooCostlyError
        if expr.constant is not None:
            return expr.constant
        active = budget.active
        mark = (id(self._texts), id(target), key)
        if mark in active:
            return UNDEFINED  # it depends on itself
        if len(active) >= MAX_REFERENCE_DEPTH:
            raise TooCostlyError
        active.add(mark)
        value = (expr.code or expr.compile())(self, target, budget)
        active.remove(mark)
        return value


class NestedAd(ClassAd):
    """An ad that an expression produced. It keeps the scope in which it was written."""

    __slots__ = ("outer", "sees_target", "shared", "target")

    def __init__(
        self,
        content: ClassAd,
        outer: ClassAd | None,
        target: ClassAd | None,
        sees_target: bool = False,
    ) -> None:
        self.parent, self._texts, self._names = content.parent, content._texts, content._names
        self.shared = True
        self.outer = outer
        self.target = target
        self.sees_target = sees_target  # whether bare names fall back to the target

    def evaluate(self, name: str, target: ClassAd | None = None) -> Value:
        return super().evaluate(name, target or self.target)

    def set_text(self, name: str, text: str) -> None:
        self.update({name: text})

    def update(self, attributes: Mapping[str, str]) -> None:
        self._detach()
        super().update(attributes)

    def absorb(self, other: ClassAd) -> None:
        self.update(other.own())

    def delete(self, name: str) -> None:
        self._detach()
        super().delete(name)

    def _detach(self) -> None:
        """The content belongs to a cached expression, which a change must not reach."""
        if self.shared:
            self._texts, self._names, self.shared = dict(self._texts), list(self._names), False
