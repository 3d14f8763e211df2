"""Reads ads from text and from open files, and quotes strings."""

import io
import os
import re
from collections.abc import Iterator
from enum import IntEnum
from typing import IO, Any, TypeVar

from kuntur.shared import classad as core
from kuntur.shared.classad import formats
from kuntur.shared.classad.unparse import HTCONDOR

from ._ad import ClassAd
from ._errors import ClassAdEnumError, ClassAdParseError, latest, parse_errors

Input = str | IO[Any]
Ad = TypeVar("Ad", bound=ClassAd)

# Strings, quoted names and comments, in which a bracket is only text. Each may still be open.
_TEXT = re.compile(r"""(?s)"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|/\*.*?(?:\*/|\Z)|//[^\n]*+""")


class ParserType(IntEnum):
    """The syntax of the input. `Auto` tells it from the first character."""

    Auto = -1
    Old = 0
    XML = 1
    JSON = 2
    New = 3
    FileAuto = 4


Parser = ParserType


class _AdReader:
    """Takes one ad at a time from a stream, and leaves the stream just after it."""

    def __init__(self, input: Input, parser: IntEnum) -> None:
        if parser.name == "XML":
            raise ClassAdEnumError("Kuntur reads no ads in XML. Save them with -long or -json.")
        self._stream = io.StringIO(input) if isinstance(input, str) else input
        self._syntax = parser.name
        self._source = str(getattr(input, "name", "input"))
        self._lines_before = 0

    def __iter__(self) -> Iterator[core.Attributes]:
        while text := self._next_text():
            with parse_errors():
                try:
                    ads = self._parse(text)
                except core.ClassAdSyntaxError:  # again, for a message with the right line
                    ads = self._parse("\n" * self._lines_before + text)
            self._lines_before += text.count("\n")
            yield from ads

    def _parse(self, text: str) -> list[core.Attributes]:
        read = {"Old": formats.read_old, "New": formats.read_new, "JSON": formats.read_json}
        return read.get(self._syntax, formats.read_ads)(text, self._source)

    def _next_text(self) -> str:
        text = ""
        while (first := self._read(1)).isspace() or first == "\ufeff":
            text += first
        if first == "{" or self._syntax == "JSON":
            return first and text + first + self._read(-1)
        return first and text + (self._bracketed(first) if first in "[/" else self._lines(first))

    def _bracketed(self, first: str) -> str:
        characters = [first]
        while character := self._read(1):
            characters.append(character)
            if character == "]":
                syntax = _TEXT.sub("", "".join(characters))
                if 0 < syntax.count("[") <= syntax.count("]"):
                    break
        return "".join(characters)

    def _lines(self, first: str) -> str:
        lines = [first + os.fsdecode(self._stream.readline())]
        while lines[-1].strip() and not lines[-1].startswith("***"):
            lines.append(os.fsdecode(self._stream.readline()))
        return "".join(lines)

    def _read(self, size: int) -> str:
        return os.fsdecode(self._stream.read(size))


def read_each(kind: type[Ad], input: Input, parser: IntEnum) -> Iterator[Ad]:
    return map(kind._of, _AdReader(input, parser))


def read_merged(kind: type[Ad], input: Input, parser: IntEnum) -> Ad:
    merged = kind()
    for attributes in _AdReader(input, parser):
        merged._ad.update(attributes)
    return merged


def parseAds(input: Input, parser: ParserType = ParserType.Auto) -> Iterator[ClassAd]:
    """Each ad of the text or the open file."""
    return read_each(ClassAd, input, parser)


def parseNext(input: Input, parser: ParserType = ParserType.Auto) -> ClassAd | None:
    """The next ad of an open file, or the first of a text. None if there is no more."""
    return next(read_each(ClassAd, input, parser), None)


def parseOne(input: Input, parser: ParserType = ParserType.Auto) -> ClassAd:
    """One ad with the attributes of all those in the input."""
    return read_merged(ClassAd, input, parser)


def quote(input: str) -> str:
    """The ClassAd string whose value is this text."""
    return HTCONDOR.string(input)


def unquote(input: str) -> str:
    """The value of a ClassAd string."""
    with parse_errors():
        value = core.parse(input).constant
    if not isinstance(value, str):
        raise ClassAdParseError(f"{input} is not a string in double quotes.")
    return value


def lastError() -> str:
    """The message of this thread's latest syntax error."""
    return str(getattr(latest, "problem", ""))
