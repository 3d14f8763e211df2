"""The FORMAT of `-format FORMAT EXPRESSION`: C's printf, for one ClassAd value."""

import math
import re

from ...shared.classad import ClassAd, Value, parse
from ...shared.classad.tree import bare_name
from ...shared.classad.unparse import OLD
from ...shared.errors import KunturError
from ...shared.printf import REAL_LETTERS, read_format
from .table import date, duration

_ESCAPE = r"\\([abfnrtv\\'\"?]|[0-7]{1,3}|x[0-9A-Fa-f]{1,2})"
_LETTERS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))


class Term:
    """An expression to be shown for each ad."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._expr = parse(text)
        self._name = bare_name(self._expr.tree)

    def value(self, ad: ClassAd) -> Value:
        if self._name and self._name in ad:
            return ad.evaluate(self._name)
        return self._expr.evaluate(ad)

    def plain(self, ad: ClassAd) -> str:
        value = self.value(ad)
        return value if isinstance(value, str) else OLD.value(value)

    def quoted(self, ad: ClassAd) -> str:
        return OLD.value(self.value(ad))

    def raw(self, ad: ClassAd) -> str:
        """Not evaluated: an attribute as the ad spells it, and an expression as it is."""
        if self._name:
            return OLD.member(ad.text(self._name) or "undefined")
        return OLD.node(self._expr.tree)

    def is_attribute_of(self, ad: ClassAd) -> bool:
        return self._name is not None and self._name in ad


class Format:
    def __init__(self, typed: str, term: Term) -> None:
        text = re.sub(_ESCAPE, _unescape, typed)
        self._term = term
        if "%" not in text.replace("%%", ""):
            text += "%.0v"  # nothing to fill in, so it is printed for every ad
        conversion = read_format(text, "csvVrRTY")
        if not conversion:
            raise KunturError(f"Error: -format takes one conversion, such as %d or %s, not {typed}")
        self._conversion = conversion
        self._letter = conversion.letter

    def __call__(self, ad: ClassAd) -> str:
        """A value of the wrong type prints nothing of the format but its width."""
        argument = self._argument(ad)
        return " " * self._conversion.width if argument is None else self._conversion.fill(argument)

    def _argument(self, ad: ClassAd) -> str | float | None:
        term = self._term
        match self._letter:
            case "v":
                return term.plain(ad)
            case "V":
                return term.quoted(ad)
            case "r" | "R":
                return term.raw(ad)
        value = term.value(ad)
        if self._letter != "s":
            return _number(value, self._letter) if isinstance(value, int | float) else None
        if isinstance(value, str):
            return value
        return term.raw(ad) if term.is_attribute_of(ad) else None


def _number(number: float, letter: str) -> str | float | None:
    if letter in REAL_LETTERS:
        return number
    if not math.isfinite(number):
        return None
    whole = int(number)
    match letter:
        case "T":
            return duration(whole).rjust(12)
        case "Y":
            return date(whole)
        case "c":
            return chr(whole % 128)
    return whole


def _unescape(found: re.Match[str]) -> str:
    code = found[1]
    if code[0] not in "x01234567":
        return _LETTERS.get(code, code)
    byte = int(code[1:], 16) if code[0] == "x" else int(code, 8) % 256
    return bytes([byte]).decode(errors="surrogateescape")
