"""Writes syntax trees and values as text, in Kuntur's spelling or in either of HTCondor's."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Iterable, Mapping

from . import tree
from .parser import CONSTANTS, WORD_OPERATORS, parse_text
from .tree import Node
from .values import MAX_INTEGER, MIN_INTEGER, AbsTime, BaseAd, RelTime, Special, to_bytes

_ESCAPES = {
    **{code: f"\\{code:03o}" for code in (*range(1, 32), 127)},
    **{0xDC00 + code: f"\\{code:03o}" for code in range(128, 256)},  # bytes that are not UTF-8
    **{ord(raw): f"\\{name}" for raw, name in zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True)},
}
_UNWRITABLE = "[\0\ud800-\udc7f\udd00-\udfff]"


class Unparser:
    """Writes canonical text: one line, in new syntax, which parses back to the same value."""

    before_prefix = ""

    def string(self, text: str) -> str:
        if text.isprintable():
            return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
        return '"' + re.sub(_UNWRITABLE, "\ufffd", text).translate(_ESCAPES) + '"'

    def finite(self, number: float) -> str:
        return repr(number)

    def operator(self, symbol: str) -> str:
        return symbol

    def real(self, number: float) -> str:
        if math.isfinite(number):
            return self.finite(number)
        return 'real("NaN")' if math.isnan(number) else f'real("{"-" * (number < 0)}INF")'

    def name(self, name: str) -> str:
        word = name.lower()
        reserved = word in CONSTANTS or word in WORD_OPERATORS
        if name.isascii() and name.isidentifier() and not reserved:
            return name
        return "'" + CANONICAL.string(name)[1:-1].replace("'", "\\'") + "'"

    def member(self, text: str) -> str:
        """An ad's attribute, given the text that the ad stores."""
        return text

    def record(self, attributes: Iterable[tuple[str, str]]) -> str:
        return "[ " + "; ".join(f"{self.name(name)} = {text}" for name, text in attributes) + " ]"

    def value(self, value: object) -> str:
        match value:
            case str():
                return self.string(str.__str__(value))
            case bool():
                return "true" if value else "false"
            case int() if MIN_INTEGER <= value <= MAX_INTEGER:
                return str(int(value))
            case int() | float():
                return self.real(float(value))
            case None:
                return "undefined"
            case Special():
                return value.value
            case AbsTime():
                return f'absTime("{time_text(value)}")'
            case RelTime():
                return f'relTime("{time_text(value)}")'
            case list() | tuple():
                return "{ " + ",".join(map(self.value, value)) + " }"
            case Mapping():
                return self.record((name, self.value(item)) for name, item in value.items())
            case BaseAd():
                texts = value.attributes().items()
                return self.record((name, self.member(text)) for name, text in texts)
        raise TypeError(f"a {type(value).__name__} has no ClassAd literal")

    def node(self, node: Node) -> str:
        write = self.node
        match node:
            case tree.Literal(value):
                return self.value(value)
            case tree.Reference(name, absolute):
                return "." * absolute + self.name(name)
            case tree.Select(base, name):
                return f"{write(base)}.{self.name(name)}"
            case tree.Subscript(base, key):
                return f"{write(base)}[{write(key)}]"
            case tree.Parentheses(inner):
                return f"({write(inner)})"
            case tree.Unary(symbol, operand):
                return f"{self.before_prefix}{symbol}{write(operand)}"
            case tree.Binary(first, rest):
                tail = [f" {self.operator(symbol)} {write(operand)}" for symbol, operand in rest]
                return write(first) + "".join(tail)
            case tree.ShortCircuit(symbol, operands):
                return f" {symbol} ".join(map(write, operands))
            case tree.Conditional(branches, otherwise):
                head = [f"{write(test)} ? {write(result)} : " for test, result in branches]
                return "".join(head) + write(otherwise)
            case tree.FunctionCall(name, arguments):
                return f"{self.name(name)}({','.join(map(write, arguments))})"
            case tree.ListLiteral(items):
                return "{ " + ",".join(map(write, items)) + " }"
            case tree.AdLiteral(attributes):
                return self.record([(name, write(value)) for name, value in attributes])


class _HTCondorUnparser(Unparser):
    """Writes new syntax exactly as HTCondor does, which functions such as `string()` show."""

    before_prefix = " "

    def string(self, text: str) -> str:
        return super().string(to_bytes(text).decode("ascii", "surrogateescape"))

    def finite(self, number: float) -> str:
        return f"{number:.15E}" if number else repr(number)

    def operator(self, symbol: str) -> str:
        return {"=?=": "is", "=!=": "isnt"}.get(symbol, symbol)

    def member(self, text: str) -> str:
        return self.node(parse_text(text).tree)

    def record(self, attributes: Iterable[tuple[str, str]]) -> str:
        return super().record(sorted(attributes, key=lambda pair: (len(pair[0]), pair[0].lower())))


class _OldUnparser(_HTCondorUnparser):
    """Writes old syntax, as in `condor_q -long`: a backslash escapes nothing but a quote."""

    def string(self, text: str) -> str:
        # The syntax cannot say a line break, and a raw one would start a forged attribute.
        return '"' + text.replace('"', '\\"').replace("\n", "\\n").replace("\r", "\\r") + '"'

    def finite(self, number: float) -> str:
        text = f"{number:.16G}"
        return text if "." in text or "E" in text else f"{text}.0"

    def operator(self, symbol: str) -> str:
        return symbol


CANONICAL = Unparser()
HTCONDOR = _HTCondorUnparser()
OLD = _OldUnparser()


def literal(value: object) -> str:
    """The expression text for a value. None is undefined, and a mapping of values is an ad."""
    if type(value) is int and MIN_INTEGER <= value <= MAX_INTEGER:  # by far the commonest
        return str(value)
    if type(value) is float and math.isfinite(value):
        return repr(value)
    return CANONICAL.value(value)


def time_text(value: AbsTime | RelTime) -> str:
    if isinstance(value, AbsTime):
        hours, minutes = divmod(abs(value.offset) // 60, 60)
        moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(value.seconds + value.offset))
        return f"{moment}{'+' if value.offset > 0 else '-'}{hours:02}:{minutes:02}"
    return interval_text(int(value.seconds), width=2)


def interval_text(seconds: int, width: int = 1) -> str:
    """`days+hh:mm:ss` without its leading zero fields; the first is padded to `width`."""
    sign = "-" * (seconds < 0)
    minutes, seconds = divmod(abs(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{sign}{days}+{hours:02}:{minutes:02}:{seconds:02}"
    if hours:
        return f"{sign}{hours:0{width}}:{minutes:02}:{seconds:02}"
    return f"{sign}{minutes:0{width}}:{seconds:02}" if minutes else f"{sign}{seconds:0{width}}"
