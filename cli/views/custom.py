"""The table that a print format file describes, for condor_q, condor_history and condor_status."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from ...shared.classad import UNDEFINED, ClassAd, Value, references
from ...shared.client.job_ads import job_id
from ...shared.client.match_analysis import group_like_jobs
from ...shared.client.text import printable
from ..output.ads import REAL_WIDTH, OutputTerm, PrintfFormat
from .jobs import Clock
from .print_as import PrintAsFunction, print_as_functions
from .print_format import PrintColumn, load_print_format

# Columns are fitted to so many rows at a time, so that a long history is shown as it is read.
_ROWS_PER_FIT = 10_000
_NUMBER = re.compile(r"\s*-?[0-9]+(\.[0-9]*)?\s*")
_TEXT_LETTERS = "svVrR"


class CustomView:
    """Shows ads as a print format file says."""

    def __init__(self, path: str, clock: Clock = "current", of_dags: bool = False) -> None:
        functions = print_as_functions(clock, of_dags)
        self.format = load_print_format(path, functions)
        self._columns = [_ColumnLayout(column, functions) for column in self.format.columns]
        self._needs = [need for column in self._columns for need in column.needs]
        self._needs += [key.expression for key in self.format.order]

    @property
    def projection(self) -> Sequence[str] | None:
        """What `write` needs of each job; None for everything."""
        is_whole = self.format.grouping == "AUTOCLUSTER"
        return None if is_whole else ["ClusterId", "ProcId", *self._needs]

    def write(self, ads: Iterable[ClassAd], width: int | None) -> None:
        for record in self._records(self._sorted(self._grouped(ads))):
            sys.stdout.write("\n".join(line[:width] for line in record.split("\n")))

    def _records(self, ads: Iterable[ClassAd]) -> Iterator[str]:
        columns = self._columns
        if not columns:
            return
        rows = ([column.cell(ad) for column in columns] for ad in ads)
        if self.format.has_labels:
            between = self.format.separators["SEPARATOR"]
            for row in rows:
                pairs = zip(columns, row, strict=True)
                yield self._joined(
                    c.heading + between + c.placed(cell, c.least) for c, cell in pairs
                )
            return
        widths = [column.least or len(column.heading) for column in columns]
        needs_headings = self.format.has_headings
        while (some := list(islice(rows, _ROWS_PER_FIT))) or needs_headings:
            for index, cells in enumerate(zip(*some, strict=True)):
                if columns[index].grows:
                    widths[index] = max(widths[index], *(cell.room for cell in cells))
            if needs_headings:
                needs_headings = False
                yield self._joined(map(str.ljust, (each.heading for each in columns), widths))
            for row in some:
                yield self._joined(map(_ColumnLayout.placed, columns, row, widths))

    def _joined(self, texts: Iterable[str]) -> str:
        """One record. Its first field has no prefix, and its last no suffix."""
        marks, last = self.format.separators, len(self._columns) - 1
        parts = [marks["RECORDPREFIX"]]
        for index, (column, text) in enumerate(zip(self.format.columns, texts, strict=True)):
            prefix = marks["FIELDPREFIX"] if index and "NOPREFIX" not in column.flags else ""
            suffix = marks["FIELDSUFFIX"] if index < last and "NOSUFFIX" not in column.flags else ""
            parts += [prefix, text, suffix]
        return "".join([*parts, marks["RECORDSUFFIX"]])

    def _grouped(self, ads: Iterable[ClassAd]) -> Iterable[ClassAd]:
        """For UNIQUE and AUTOCLUSTER, an ad that stands for each group of like jobs."""
        if not self.format.grouping:
            return ads
        if self.format.grouping == "AUTOCLUSTER":
            groups = group_like_jobs(ads, [])
        else:
            by_values: dict[frozenset[tuple[str, str]], list[ClassAd]] = {}
            for ad in ads:
                names = references(ad, self._needs)[0] - {"servertime"}
                key = frozenset((name, ad.text(name) or "") for name in names)
                by_values.setdefault(key, []).append(ad)
            groups = list(by_values.values())
        return [_group_ad(number, group) for number, group in enumerate(groups, 1)]

    def _sorted(self, ads: Iterable[ClassAd]) -> Iterable[ClassAd]:
        for key in reversed(self.format.order):
            term = OutputTerm(key.expression)
            ads = sorted(ads, key=term.sort_key, reverse=key.descending)
        return ads


def _group_ad(number: int, jobs: Sequence[ClassAd]) -> ClassAd:
    ad = ClassAd(parent=jobs[0])
    ends = dict.fromkeys(str(job_id(job)) for job in (jobs[0], jobs[-1]))
    ad.set("AutoClusterId", number)
    ad.set("JobCount", len(jobs))
    ad.set("JobIds", (" ... " if len(jobs) > 2 else " ").join(ends))
    return ad


class _PrintedCell(NamedTuple):
    """A column's text for one ad, or None if it has no value, and the width that it asks for."""

    text: str | None
    room: int


class _FunctionTerm(OutputTerm):
    """A column's expression, whose value has gone through a PRINTAS function."""

    def __init__(self, column: PrintColumn, function: PrintAsFunction) -> None:
        super().__init__(column.expression)
        self._compute = function.compute
        self._is_always = "ALWAYS" in column.flags

    def value(self, ad: ClassAd) -> Value:
        value = super().value(ad)
        return self._compute(0 if self._is_always and value is UNDEFINED else value, ad)

    def raw(self, ad: ClassAd) -> str:
        return self.plain(ad)

    def is_attribute_of(self, ad: ClassAd) -> bool:
        return self.value(ad) is not UNDEFINED


class _ColumnLayout:
    """Works out a column's text for each ad, and fits it to a width."""

    def __init__(self, column: PrintColumn, functions: Mapping[str, PrintAsFunction]) -> None:
        function = functions.get(column.function)
        self.heading = column.heading
        self.least = abs(column.width)
        self.grows = not column.width or "FIT" in column.flags
        self.needs = [column.expression, *(function.needs if function else ())]
        self._column = column
        self._term = _FunctionTerm(column, function) if function else OutputTerm(column.expression)
        typed = column.printf or (function.printf if function else "%v")
        self._printf = PrintfFormat(typed, self._term)
        self._is_numeric = self._printf.conversion.letter not in _TEXT_LETTERS and "%" in typed

    def cell(self, ad: ClassAd) -> _PrintedCell:
        conversion, filler = self._printf.conversion, self._column.filler
        argument = self._printf.argument(ad)
        if argument is None or (filler and self._term.value(ad) is UNDEFINED):
            return _PrintedCell(None, conversion.width)
        text = conversion.fill(printable(argument) if isinstance(argument, str) else argument)
        is_real = conversion.letter == "v" and isinstance(self._term.value(ad), float)
        return _PrintedCell(text, max(len(text), REAL_WIDTH * is_real))

    def placed(self, cell: _PrintedCell, width: int) -> str:
        text, flags, filler = cell.text, self._column.flags, self._column.filler
        is_right = self._column.width > 0 or (self._is_numeric and text is not None)
        if text is None:
            text = f"[{filler[0] * (width - 2)}]" if filler[1:] and width > 2 else filler[:1]
        # A number that has lost digits, such as a job's id, would pass for another.
        elif not self.grows and ("TRUNCATE" in flags or not _NUMBER.fullmatch(text)):
            text = text[:width]
        if "RIGHT" in flags or (is_right and "LEFT" not in flags):
            return text.rjust(width)
        return text.ljust(width)
