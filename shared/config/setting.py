"""How a setting is declared, and the kinds of value that one can have.

A kind is a function from expanded text to a value; it raises ValueError, saying what it expected.
The ClassAd package is imported only when a value needs it, which keeps commands quick to start.
"""

import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from ..durations import EXAMPLES, parse_duration, parse_whole_duration
from ..macros.hints import trailing_comment
from ..macros.reader import BOOLEAN_WORDS

T = TypeVar("T")
Number = TypeVar("Number", int, float)

_PLACEHOLDER = re.compile(r"<(\w+)>")
_A_DURATION = f"a duration such as {EXAMPLES}"
_KEYS = {"N": r"\d+", "DOTTED_NAME": r"\w+(?:\.\w+)*"}


class Setting(Generic[T]):
    """One name in the configuration, or a family of them such as `SLOT_TYPE_<N>`."""

    __slots__ = ("default", "kind", "name")

    def __init__(self, name: str, kind: Callable[[str], T], default: str) -> None:
        self.name = name
        self.kind = kind
        self.default = default

    def __repr__(self) -> str:
        return f"Setting({self.name!r})"

    @property
    def is_family(self) -> bool:
        return "<" in self.name

    def member(self, key: str | int) -> "Setting[T]":
        """The member of this family in whose name `key` stands for the placeholder."""
        name = _PLACEHOLDER.sub(lambda _: str(key), self.name)
        return Setting(name, self.kind, self.default)

    def key_in(self, name: str) -> str | None:
        """What stands for the placeholder in `name`, if it belongs to this family.

        `<N>` stands for a number, `<DOTTED_NAME>` for words joined by dots, and any other
        placeholder for a word.
        """
        before, placeholder, after = _PLACEHOLDER.split(self.name)
        key = _KEYS.get(placeholder, r"\w+")
        found = re.fullmatch(f"{re.escape(before)}({key}){re.escape(after)}", name, re.IGNORECASE)
        return found[1] if found else None


def text(value: str) -> str:
    return value


def unexpanded(value: str) -> str:
    """Text whose macros are not the configuration's to expand."""
    return value


def words(value: str) -> list[str]:
    """A list, separated by commas or spaces."""
    listed = value.replace(",", " ").split()
    if any(word.startswith("#") or word.endswith("#") for word in listed):
        raise ValueError("expected a list without `#`, since the words after it would count")
    return listed


def path(value: str) -> Path:
    if not value or "\0" in value or trailing_comment(value):
        raise ValueError("expected a path")
    return Path(os.path.expanduser(value))


def boolean(value: str) -> bool:
    known = BOOLEAN_WORDS.get(value.lower())
    return bool(_constant(value, "true or false")) if known is None else known


def integer(value: str, expected: str = "a whole number") -> int:
    if re.fullmatch(r"-?[0-9]{1,18}", value):
        return int(value)
    return int(_constant(value, expected))


def real(value: str, expected: str = "a number") -> float:
    if re.fullmatch(r"-?[0-9]{1,18}(\.[0-9]+)?", value):
        return float(value)
    return float(_constant(value, expected))


def duration(value: str) -> int:
    """Whole seconds, which may be written as `2h` or `12:00:00`."""
    seconds = parse_whole_duration(value)
    return integer(value, _A_DURATION) if seconds is None else seconds


def real_duration(value: str) -> float:
    seconds = parse_duration(value)
    return real(value, _A_DURATION) if seconds is None else float(seconds)


real_duration.__name__ = "duration"


def expression(value: str) -> str:
    """The text of a ClassAd expression, checked."""
    from ..classad import ClassAdSyntaxError, parse

    try:
        parse(value)
    except ClassAdSyntaxError as error:
        raise ValueError(f"expected a ClassAd expression ({error})") from None
    return value


def regex(value: str) -> re.Pattern[str]:
    try:
        return re.compile(value)
    except re.error as error:
        raise ValueError(f"expected a regular expression ({error})") from None


def optional(kind: Callable[[str], T]) -> Callable[[str], T | None]:
    """Like `kind`, but None when the value is empty."""

    def convert(value: str) -> T | None:
        return kind(value) if value else None

    convert.__name__ = kind.__name__
    return convert


def at_least(minimum: Number, kind: Callable[[str], Number]) -> Callable[[str], Number]:
    def convert(value: str) -> Number:
        number = kind(value)
        if number < minimum:
            raise ValueError(f"expected at least {minimum}")
        return number

    convert.__name__ = f"{kind.__name__}, at least {minimum}"
    return convert


def one_of(*choices: str) -> Callable[[str], str]:
    """One of some words in any letter case, given back as it is spelt here."""

    def convert(value: str) -> str:
        for choice in choices:
            if choice.lower() == value.lower():
                return choice
        raise ValueError(f"expected one of {', '.join(choices)}")

    convert.__name__ = " or ".join(choices)
    return convert


def _constant(value: str, expected: str) -> float:
    """The number that an expression such as `2*1024` comes to."""
    from ..classad.ad import load

    result = load(value).evaluate()
    if not isinstance(result, int | float) or not math.isfinite(result):
        raise ValueError(f"expected {expected}")
    return result
