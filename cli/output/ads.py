"""Prints ads in the forms of -long, -json, -jsonl, -xml, -autoformat and -format."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from ...shared.classad import Attributes, ClassAd, Value, formats, parse
from ...shared.classad.tree import bare_name
from ...shared.classad.unparse import HTCONDOR, OLD
from ...shared.client.job_ads import job_id
from ...shared.client.selection import expression
from ...shared.errors import KunturError
from ...shared.macros.printf import REAL_LETTERS, Conversion, read_format
from ..options import OptionUse
from .table import date, duration

_ESCAPE = r"\\([abfnrtv\\'\"?]|[0-7]{1,3}|x[0-9A-Fa-f]{1,2})"
_LETTERS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_MODIFIERS = "jlhVro,tng"
_CACHED_LINES = 4096
REAL_WIDTH = 21  # under headings, HTCondor leaves room for every digit of a real


def format_ads(ads: Iterable[ClassAd], form: str, names: Sequence[str] = ()) -> Iterator[str]:
    """Whole ads in one of the forms; with `names`, only those attributes."""
    wanted = {name.lower() for name in names}
    chosen = (_sorted_attributes(ad, wanted) for ad in ads)
    match form:
        case "json":
            return _listed(map(formats.json_object, chosen), "[", "]")
        case "jsonl":
            return (formats.json_object(ad, indent=None) + "\n" for ad in chosen)
        case "xml":
            return iter([formats.write_xml(chosen)])
        case "new":
            return _listed(map(_bracketed, chosen), "{", "}")
    return _in_old_form(ads, wanted)


def _in_old_form(ads: Iterable[ClassAd], wanted: set[str]) -> Iterator[str]:
    """Ads that follow each other under one parent share its lines, and mostly their order."""
    line_of = lru_cache(maxsize=_CACHED_LINES)(formats.old_line)
    for parent, children in groupby(ads, attrgetter("parent")):
        inherited = parent.attributes() if parent else {}
        spellings = dict(zip(map(str.lower, inherited), inherited, strict=True))
        shared = {
            key: line_of(name, inherited[name])
            for key, name in spellings.items()
            if key in wanted or not wanted
        }
        names: tuple[str, ...] | None = None
        for ad in children:
            if ad.own_names() != names:
                names = ad.own_names()
                keys = list(map(str.lower, names))
                spelled = list(map(spellings.get, keys, names))
                order = sorted(
                    wanted.intersection([*shared, *keys]) if wanted else {*shared, *keys}
                )
            lines = shared | dict(zip(keys, map(line_of, spelled, ad.own_texts()), strict=True))
            if order:
                yield "".join(map(lines.__getitem__, order)) + "\n"


def _sorted_attributes(ad: ClassAd, wanted: set[str]) -> Attributes:
    pairs = [pair for pair in ad.attributes().items() if not wanted or pair[0].lower() in wanted]
    return dict(sorted(pairs, key=lambda pair: pair[0].lower()))


def _bracketed(ad: Attributes) -> str:
    members = (f"{HTCONDOR.name(name)} = {HTCONDOR.member(text)}" for name, text in ad.items())
    return f"[ {'; '.join(members)} ]"


def _listed(items: Iterable[str], opening: str, closing: str) -> Iterator[str]:
    """Join items into a list. An empty one prints nothing, as HTCondor's clients expect."""
    before = opening
    for item in items:
        yield f"{before}\n{item}\n"
        before = ","
    if before == ",":
        yield f"{closing}\n"


class OutputTerm:
    """An expression of -autoformat or -format, which is shown for each ad."""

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

    def sort_key(self, ad: ClassAd) -> tuple[int, float, str]:
        """Numbers come first, then strings whatever their case, then the rest."""
        value = self.value(ad)
        if isinstance(value, int | float):
            return 0, value, ""
        return (1, 0, value.lower()) if isinstance(value, str) else (2, 0, "")


class PrintfFormat:
    """The FORMAT of `-format FORMAT EXPR`: C's printf, for one ClassAd value."""

    def __init__(self, typed: str, term: OutputTerm) -> None:
        self._term = term
        conversion = printf_conversion(typed)
        if not conversion:
            raise KunturError(f"Error: -format takes one conversion, such as %d or %s, not {typed}")
        self.conversion = conversion
        self._letter = conversion.letter

    def __call__(self, ad: ClassAd) -> str:
        """Format an ad's value. One of the wrong type gives only spaces, of the format's width."""
        argument = self.argument(ad)
        return " " * self.conversion.width if argument is None else self.conversion.fill(argument)

    def argument(self, ad: ClassAd) -> str | float | None:
        """What the conversion is filled with. None if the value has the wrong type."""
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


def printf_conversion(typed: str) -> Conversion | None:
    text = unescaped(typed)
    if "%" not in text.replace("%%", ""):
        text += "%.0v"  # nothing to fill in, so it is printed for every ad
    return read_format(text, "csvVrRTY")


def unescaped(typed: str) -> str:
    return re.sub(_ESCAPE, _unescape, typed)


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


class _CustomField(NamedTuple):
    """One column of -autoformat or -format."""

    heading: str
    show: Callable[[ClassAd], str]
    term: OutputTerm | None = None


class CustomColumns:
    """The columns that a command line asks for with -autoformat and -format."""

    def __init__(self, requests: Sequence[OptionUse], of_jobs: bool) -> None:
        self.projection: list[str] = []
        self._fields: list[_CustomField] = []
        self._headed = any("h" in request.modifiers for request in requests)
        self._start = self._between = self._end = ""
        for request in requests:
            if request.name == "-format":
                template, typed = request.values
                self._fields.append(_CustomField("", PrintfFormat(template, self._term(typed))))
            else:
                self._add_automatic(request, of_jobs)

    def texts(self, ads: Iterable[ClassAd]) -> Iterator[str]:
        if self._headed:
            return self._under_headings(list(ads))
        return (self._join([field.show(ad) for field in self._fields]) for ad in ads)

    def _term(self, typed: str) -> OutputTerm:
        self.projection.append(expression(typed, "output"))
        return OutputTerm(self.projection[-1])

    def _add_automatic(self, request: OptionUse, of_jobs: bool) -> None:
        letters = request.modifiers
        if unknown := letters.strip(_MODIFIERS):
            raise KunturError(f"Error: -af takes the modifiers {_MODIFIERS}, not {unknown[0]}")
        self._set_separators(letters)
        labelled = "l" in letters and not self._headed
        if "j" in letters and of_jobs:
            self.projection += ["ClusterId", "ProcId"]
            pattern = "{:4}.{:<3}" if self._headed else "ID = " * labelled + "{}.{}"
            self._fields.append(_CustomField(" ID", lambda job: pattern.format(*job_id(job))))
        for typed in request.values:
            term = self._term(typed)
            raw = "r" in letters or "o" in letters
            show = term.raw if raw else term.quoted if "V" in letters else term.plain
            self._fields.append(
                _CustomField(typed, _labelled(typed, show) if labelled else show, term)
            )

    def _set_separators(self, letters: str) -> None:
        before = after = ""
        for letter in f" {letters}":  # of two that disagree, the later one wins
            before = {" ": " ", "t": "\t", "g": ""}.get(letter, before)
            after = {",": ",", "n": "\n"}.get(letter, after)
        self._start, self._between, self._end = "\n" * ("g" in letters), after + before, "\n"

    def _under_headings(self, ads: list[ClassAd]) -> Iterator[str]:
        rows = [[field.heading for field in self._fields]]
        rows += ([field.show(ad) for field in self._fields] for ad in ads)
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        for index, field in enumerate(self._fields):
            if ads and field.term and isinstance(field.term.value(ads[0]), float):
                widths[index] = max(widths[index], REAL_WIDTH)
        for row in rows:
            yield self._join(map(str.ljust, row, widths))

    def _join(self, cells: Iterable[str]) -> str:
        return self._start + self._between.join(cells) + self._end


def _labelled(label: str, show: Callable[[ClassAd], str]) -> Callable[[ClassAd], str]:
    return lambda ad: f"{label} = {show(ad)}"
