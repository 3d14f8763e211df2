"""Reads a print format file: the columns, constraint and order that -print-format asks for."""

import re
import sys
from collections import deque
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ...shared.client.selection import all_of, expression
from ...shared.errors import KunturError
from ...shared.macros.source import Location, MacroError, Source, excerpt
from ..output.ads import printf_conversion, unescaped

_SECTIONS = ("SELECT", "WHERE", "AND", "GROUP", "SUMMARY", "JOIN")
_COLUMN_KEYWORDS = (
    *("AS", "PRINTF", "PRINTAS", "ALWAYS", "WIDTH", "FIT", "TRUNCATE"),
    *("LEFT", "RIGHT", "NOPREFIX", "NOSUFFIX", "OR"),
)
# HTCondor's manual long had the second spelling.
_DESCENDING = ("DESCENDING", "DECENDING")
_ORDER_KEYWORDS = ("AS", "ASCENDING", *_DESCENDING)
_KEYWORDS = frozenset([*_SECTIONS, *_COLUMN_KEYWORDS, *_ORDER_KEYWORDS])
_SEPARATORS = ("SEPARATOR", "RECORDPREFIX", "RECORDSUFFIX", "FIELDPREFIX", "FIELDSUFFIX")
_FILLERS = " ?*.-_#0"
_EXPRESSION_WORD = re.compile(r'(?:"(?:\\"|[^"])*"|\S)+')
_OPTION_WORD = re.compile(r"""'[^']*'|"[^"]*"|\S+""")


@dataclass
class PrintColumn:
    """One formatting line: an expression, and how its value is shown."""

    expression: str
    heading: str
    printf: str = ""
    function: str = ""  # of PRINTAS
    width: int = 0  # 0 for AUTO, and negative to align on the left
    filler: str = ""  # of OR
    flags: set[str] = field(default_factory=set)  # the keywords that take no value


class SortKey(NamedTuple):
    """One line of GROUP BY."""

    expression: str
    descending: bool


@dataclass
class PrintFormat:
    """All that a print format file says."""

    columns: list[PrintColumn] = field(default_factory=list)
    constraint: str = ""
    order: list[SortKey] = field(default_factory=list)
    grouping: Literal["", "UNIQUE", "AUTOCLUSTER"] = ""
    has_title: bool = True
    has_headings: bool = True
    has_summary: bool = False
    has_labels: bool = False
    separators: dict[str, str] = field(
        default_factory=lambda: dict(zip(_SEPARATORS, (" = ", "", "\n", " ", ""), strict=True))
    )


class _Words:
    """The keywords and strings that end a line."""

    def __init__(self, text: str) -> None:
        self._words = deque(_OPTION_WORD.findall(text))

    def keyword(self) -> str:
        """The next word. Empty at the end of the line or at a comment."""
        return self._words.popleft() if self._words and self._words[0][0] != "#" else ""

    def string(self, keyword: str) -> str:
        """The value of the keyword that was just read."""
        if not self._words:
            raise MacroError(f"{keyword} needs a value")
        word: str = self._words.popleft()
        if word[0] not in "'\"":
            return word
        if len(word) < 2 or word[-1] != word[0]:
            raise MacroError(f"the value of {keyword} lacks its closing quote")
        return word[1:-1]


def load_print_format(path: str, functions: Container[str]) -> PrintFormat:
    """Read a file, or stdin for `-`. `functions` are the names that PRINTAS takes."""
    if path == "-":
        return read_print_format(Source.from_stream(sys.stdin.buffer, "<stdin>"), functions)
    return read_print_format(Source.from_file(path), functions)


def read_print_format(source: Source, functions: Container[str]) -> PrintFormat:
    result, section = PrintFormat(), ""
    conditions: list[tuple[Location, list[str]]] = []
    for text, location in source:
        try:
            first, rest = _first_word(text)
            if (first == "SELECT") == bool(section):
                raise MacroError("a print format has one SELECT line, and begins with it")
            is_opening = first in _SECTIONS
            section, text = (first, rest) if is_opening else (section, text)
            if section == "SELECT" and is_opening:
                _read_select(_Words(text), result)
            elif section == "SELECT":
                result.columns.append(_column(text, functions))
            elif section in ("WHERE", "AND"):
                if is_opening:
                    conditions.append((location, []))
                conditions[-1][1].append(_split(text, ())[0])
            elif section == "GROUP":
                if is_opening and _first_word(text)[0] == "BY":
                    text = _first_word(text)[1]
                result.order += [_sort_key(text)] if text else []
            elif section == "SUMMARY" and is_opening:
                result.has_summary = _read_summary(_Words(text))
            else:
                what = "JOIN" if section == "JOIN" else "columns after SUMMARY"
                raise MacroError(f"Kuntur does not support {what}")
        except MacroError as error:
            raise error.at(location) from None
    if not section:
        raise MacroError("a print format begins with a SELECT line", Location(source.name))
    result.constraint = all_of(_checked(" ".join(lines), place) for place, lines in conditions)
    return result


def _first_word(text: str) -> tuple[str, str]:
    first, rest, *_ = *text.split(maxsplit=1), "", ""
    return first, rest


def _read_select(words: _Words, result: PrintFormat) -> None:
    while keyword := words.keyword():
        if keyword == "FROM":
            if (name := words.string(keyword)) != "AUTOCLUSTER":
                raise MacroError(f"FROM takes only AUTOCLUSTER, not {excerpt(name)}")
            result.grouping = "AUTOCLUSTER"
        elif keyword == "UNIQUE":
            result.grouping = "UNIQUE"
        elif keyword in ("BARE", "NOTITLE", "NOHEADER", "NOSUMMARY"):
            # Only a SUMMARY line gives a summary, so NOSUMMARY has nothing to turn off.
            result.has_title &= keyword not in ("BARE", "NOTITLE")
            result.has_headings &= keyword not in ("BARE", "NOHEADER")
        elif keyword == "LABEL":
            result.has_labels, result.has_headings = True, False
        elif keyword in _SEPARATORS:
            result.separators[keyword] = unescaped(words.string(keyword))
        else:
            raise _unexpected(keyword, "SELECT")


def _read_summary(words: _Words) -> bool:
    is_wanted = True
    while keyword := words.keyword():
        if keyword not in ("STANDARD", "NONE"):
            raise MacroError(f"SUMMARY takes STANDARD or NONE, not {excerpt(keyword)}")
        is_wanted = keyword == "STANDARD"
    return is_wanted


def _column(text: str, functions: Container[str]) -> PrintColumn:
    typed, words = _split(text, _COLUMN_KEYWORDS)
    column = PrintColumn(_checked(typed), typed)
    while keyword := words.keyword():
        match keyword:
            case "AS":
                column.heading = unescaped(words.string(keyword)) or typed
            case "PRINTF":
                column.printf = words.string(keyword)
                if not printf_conversion(column.printf):
                    raise MacroError(
                        f"PRINTF takes one conversion, such as %d, not {excerpt(column.printf)}"
                    )
            case "PRINTAS":
                column.function = words.string(keyword).upper()
                if column.function not in functions:
                    raise MacroError(f"PRINTAS has no function named {excerpt(column.function)}")
            case "WIDTH":
                width = words.string(keyword)
                if not re.fullmatch("AUTO|[-+]?[0-9]{1,4}", width):
                    raise MacroError(f"WIDTH takes AUTO or -9999 to 9999, not {excerpt(width)}")
                column.width = 0 if width == "AUTO" else int(width)
            case "OR":
                column.filler = filler = words.string(keyword)
                if not filler or filler[0] not in _FILLERS or filler[1:] not in ("", filler[0]):
                    raise MacroError(f"OR takes a space or one of {_FILLERS[1:]}, once or twice")
            case _ if keyword in _COLUMN_KEYWORDS:
                column.flags.add(keyword)
            case _:
                raise _unexpected(keyword, "a column")
    return column


def _sort_key(text: str) -> SortKey:
    typed, words = _split(text, _ORDER_KEYWORDS)
    descending = False
    while keyword := words.keyword():
        if keyword == "AS":
            words.string(keyword)  # a name, which nothing shows
        elif keyword in _ORDER_KEYWORDS:
            descending = keyword in _DESCENDING
        else:
            raise _unexpected(keyword, "GROUP BY")
    return SortKey(_checked(typed), descending)


def _split(text: str, keywords: Container[str]) -> tuple[str, _Words]:
    """The expression that opens a line, and the words from its first keyword or comment on."""
    for word in _EXPRESSION_WORD.finditer(text):
        if word[0][0] == "#" or (word.start() and word[0] in keywords):
            return text[: word.start()].strip(), _Words(text[word.start() :])
    return text, _Words("")


def _checked(typed: str, location: Location | None = None) -> str:
    if not typed.strip():
        raise MacroError("an expression is missing", location)
    try:
        return expression(typed)
    except KunturError:
        miswritten = [word for word in typed.split() if word.upper() in _KEYWORDS - {word}]
        hint = f"; the keyword is {miswritten[0].upper()}, in capitals" if miswritten else ""
        raise MacroError(f"`{excerpt(typed)}` is not an expression{hint}", location) from None


def _unexpected(word: str, place: str) -> MacroError:
    hint = "Keywords are in capitals" if word.islower() else "Quote a string that has spaces"
    return MacroError(f"{excerpt(word)} is not a keyword of {place}. {hint}.")
