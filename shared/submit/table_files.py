"""Reads the file of `queue from table` into headings and rows.

The file could be split at any of several separators. The macros that the description uses tell
which one is meant, and which row holds the headings.
"""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from ..macros import Location, masking
from ..macros.source import excerpt
from .item_lists import FIELD_SEPARATOR, Lines
from .values import SubmitError

MAX_ROWS_ABOVE_HEADINGS = 100

_SPACE = " "
_SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars", "\x1f": "separators"}
_EXCEL_HINT = re.compile(r'"?sep=([\t,;|])"?[,; \t]*', re.IGNORECASE)
_FENCE = re.compile(r"```\w*\s*")
_RULE = re.compile(r"(?=.*(?:---|===))[-=+|:\s]+")
_WORD = re.compile(r'"((?:[^"\\]|""|\\.)*+)"(?!\S)|(\S+)')
_GAP = re.compile(r"\s{2,}")
_QUOTE_IN_WORD = re.compile(r'["\\]"')
_UNIT = re.compile(r"(\s*[(\[\uff08]|\.\.).*", re.DOTALL)  # R writes `dose (mg)` as `dose..mg.`
_UNIT_WORD = re.compile(r"\(.+\)|\[.+\]")
_TOTAL = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)


class TableRow(NamedTuple):
    """The cells of one row, and the line on which it starts."""

    line: int
    text: str
    cells: list[str]


class ParsedTable(NamedTuple):
    """A table's headings, and rows that have one masked cell for each."""

    headings: TableRow
    rows: list[TableRow]
    warnings: list[str]


class _Dialect(NamedTuple):
    """One way to split a table into cells."""

    separator: str
    escaped: bool = False  # R writes \" for a quote inside quotes, and other backslashes singly
    padded: bool = False  # with spaces after closing quotes
    quotes: bool = True  # without them, as most programs write tab-separated text


def spellings(heading: str) -> list[str]:
    """The folded names by which a column can be asked for: with its unit, and without."""
    return [folded(heading), folded(_UNIT.sub("", heading))]


def folded(name: str) -> str:
    """The name without case or punctuation, for comparing headings with macros."""
    return re.sub(r"[\W_]+", "", name).lower()


def read_table_file(lines: Lines, name: str, wanted: set[str], names: Sequence[str]) -> ParsedTable:
    """Read a table. It may supply the macros `wanted`, and `names` may replace its headings."""
    return _TableReader(lines, name, {folded(each) for each in wanted}, names).read()


def is_total(last: TableRow, others: Sequence[TableRow]) -> bool:
    """Whether a row is labelled as a total, and adds up a column."""
    if not has_total_label(last):
        return False
    for column, cell in enumerate(last.cells):
        if (total := _number(cell)) is not None:
            parts = (_number(row.cells[column]) or 0 for row in others)
            if math.isclose(total, sum(parts)):
                return True
    return False


def has_total_label(row: TableRow) -> bool:
    return _TOTAL.fullmatch(next(filter(None, map(masking.unmask, row.cells)), "")) is not None


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def _filled(record: TableRow) -> int:
    return sum(map(bool, record.cells))


def _is_widest(record: TableRow, records: list[TableRow]) -> bool:
    """Whether a line has more words than any below it, as a title may."""
    return all(len(each.cells) < len(record.cells) for each in records if each.line > record.line)


class _TableReader:
    """Finds a table's separator and headings, and tries its dialects, the likeliest first."""

    def __init__(self, lines: Lines, name: str, wanted: set[str], names: Sequence[str]) -> None:
        self._name = name
        self._wanted = wanted
        self._names = names
        self._separators = [*_SEPARATORS, _SPACE]
        written = [at for at, (_, text) in enumerate(lines) if text.strip()]
        if written and _FENCE.fullmatch(lines[written[0]][1]):
            closed = _FENCE.fullmatch(lines[written[-1]][1])
            lines = lines[written[0] + 1 : written[-1] if closed else None]
        if lines and (hint := _EXCEL_HINT.fullmatch(lines[0][1])):
            lines, self._separators = lines[1:], [hint[1]]
        self._lines = lines

    def read(self) -> ParsedTable:
        found = [(each, self._headings(each)) for each in self._separators]
        candidates = [(each, headings) for each, headings in found if headings]
        if not candidates:
            return ParsedTable(TableRow(0, "", []), [], [])
        separator, headings = max(candidates, key=lambda pair: self._likelihood(*pair))
        if separator == _SPACE:
            return self._lined_up(headings) or self._spaced(headings)
        dialects = [
            _Dialect(separator),
            _Dialect(separator, escaped=True),
            _Dialect(separator, padded=True),
        ]
        if separator == "\t":
            dialects.append(_Dialect(separator, quotes=False))
        errors = []
        for dialect in dialects:
            try:
                return self._separated(dialect, headings)
            except SubmitError as error:
                errors.append(error)
        if self._is_typed_with_spaces(separator, headings):
            table = self._spaced(headings._replace(cells=_words(headings.text, separator)))
            odd = [row for row in table.rows if separator not in row.text]
            if 0 < len(odd) < len(table.rows):
                problem = f"has no {_SEPARATORS[separator]}, so spaces part its cells"
                table.warnings.append(str(self._error(odd[0], problem)))
            return table
        raise errors[0]

    def _likelihood(self, separator: str, headings: TableRow) -> tuple[int, bool, bool, int, int]:
        several = _filled(headings) > 1 or len(headings.cells) > 1
        # A single column is read as CSV if its heading is quoted, and else as whole lines.
        width = _filled(headings) if several else separator == "," and '"' in headings.text
        separated = several and separator != _SPACE
        return self._matches(headings), separated, several, width, -headings.line

    def _matches(self, record: TableRow) -> int:
        return len(self._wanted & {name for cell in record.cells for name in spellings(cell)})

    def _headings(self, separator: str) -> TableRow | None:
        """The row that names the most wanted macros, or else the first that is no title."""
        lines = self._lines[: MAX_ROWS_ABOVE_HEADINGS + 2]
        top = [
            TableRow(number, text, _loose_cells(text.strip().removeprefix("#"), separator))
            if text.lstrip().startswith("#")
            else TableRow(number, text, _loose_cells(text, separator))
            for number, text in lines
        ]
        if separator != _SPACE:  # a heading may have a line break in it
            whole = self._records(_Dialect(separator), lines, strict=False)
            joined = {record.line: record for record in whole if "\n" in record.text}
            top = [joined.get(record.line, record) for record in top]
        top = [record for record in top if any(record.cells)]
        plain = [record for record in top if not record.text.lstrip().startswith("#")]
        if (most := max(map(self._matches, top), default=0)) > 0:
            best = [record for record in plain if self._matches(record) == most]
            best = best or [record for record in top if self._matches(record) == most][-1:]
            if separator == _SPACE:
                best = [record for record in best if not _is_widest(record, top)] or best
            if separator == _SPACE and len(best) > 1 and most == 1:
                # A title may use the one wanted word too, but a blank line follows it.
                starts = {record.line for record in top}
                best = [record for record in best if record.line + 1 in starts] or best
            return max(best, key=lambda record: _filled(record) > 1)
        if separator == _SPACE or not plain:
            return next(iter(plain), None)
        wide = [record for record in plain if _filled(record) > 1]
        is_titled = len(wide) > 1 and (separator in plain[0].text or len(wide) * 2 > len(plain))
        is_indexed = not plain[0].cells[0] and len(plain[0].cells) == 2
        return wide[0] if is_titled and not is_indexed else plain[0]

    def _records(self, dialect: _Dialect, lines: Lines, strict: bool = True) -> Iterator[TableRow]:
        if dialect.padded:
            padding = re.compile(rf'(?<=[^\s"{dialect.separator}]") ++(?=[{dialect.separator}]|$)')
            lines = [(number, padding.sub("", text)) for number, text in lines]
        if dialect.escaped:
            lines = [(number, text.replace('\\"', '""')) for number, text in lines]
        reader = csv.reader(
            (f"{text}\n" for _, text in lines),
            delimiter=dialect.separator,
            quoting=csv.QUOTE_MINIMAL if dialect.quotes else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )
        start = 0
        try:
            for cells in reader:
                number, text = lines[start]
                if reader.line_num > start + 1:
                    text = "\n".join(text for _, text in lines[start : reader.line_num])
                start = reader.line_num
                yield TableRow(number, text, _trimmed(cells, text))
        except csv.Error as error:
            if strict:
                problem = f"cannot be read ({error}); look at its quotes"
                raise self._error(TableRow(*lines[start], []), problem) from None

    def _below(self, headings: TableRow) -> Lines:
        start = next(at for at, (number, _) in enumerate(self._lines) if number == headings.line)
        return self._lines[start + 1 + headings.text.count("\n") :]

    def _separated(self, dialect: _Dialect, headings: TableRow) -> ParsedTable:
        """Read cells that commas, tabs or the like separate."""
        cells = list(headings.cells)
        while not cells[-1]:
            cells.pop()
        width = len(cells)
        records = [
            record
            for record in self._records(dialect, self._below(headings))
            if any(record.cells) and not _is_decoration(record, headings)
        ]
        if _has_row_names(records, headings, counted=dialect.separator == "\t"):
            records = [record._replace(cells=record.cells[1:]) for record in records]
        rows = []
        for record in records:
            if len(record.cells) >= width and not any(record.cells[len(headings.cells) :]):
                rows.append(_masked_row(record, width))
            elif not record.text.lstrip().startswith("#"):
                separators = _SEPARATORS[dialect.separator]
                advice = (
                    f"put a cell that holds {separators} in double quotes"
                    if len(record.cells) > width
                    else f"an empty cell needs its {separators} too"
                )
                count = f"{len(record.cells)} cell(s), but line {headings.line} has {width}"
                raise self._error(record, f"has {count} heading(s); {advice}")
        return ParsedTable(headings._replace(cells=cells), rows, self._warnings(headings, rows))

    def _is_typed_with_spaces(self, separator: str, headings: TableRow) -> bool:
        """Whether columns are lined up with tabs, or only the headings have commas."""
        width = len(_words(headings.text, separator))
        texts = [text for _, text in self._below(headings) if text.strip()]
        return (
            separator in "\t,"
            and width == _filled(headings)
            and all(len(_words(text, separator)) == width for text in texts)
            and not any(_is_mixed(text, separator, width) for text in texts)
        )

    def _lined_up(self, headings: TableRow) -> ParsedTable | None:
        """Read columns that wide gaps separate, so that a single space is inside a cell."""
        if not _GAP.search(headings.text.strip()):
            return None
        top, *records = (
            TableRow(number, text, _GAP.split(text.strip()))
            for number, text in [headings[:2], *self._below(headings)]
            if text.strip()
        )
        records = [record for record in records if not _is_decoration(record, top)]
        spaced = [*top.cells, *(cell for record in records for cell in record.cells[:-1])]
        if (
            not any(" " in cell for cell in spaced)
            or any(len(record.cells) != len(top.cells) or '"' in record.text for record in records)
            or self._matches(top) < self._matches(headings)
            or len(top.cells) < max(2, len(self._names))
            or all(len(record.text.split()) == len(headings.cells) for record in records)
        ):
            return None
        rows = [_masked_row(record, len(top.cells)) for record in records]
        return ParsedTable(top, rows, self._warnings(top, rows))

    def _spaced(self, headings: TableRow) -> ParsedTable:
        """Read cells that spaces separate. The last takes the rest of the line, or is missing."""
        named = {name for cell in headings.cells for name in spellings(cell)}
        renamed = self._names and not named.issuperset(map(folded, self._names))
        width = len(self._names if renamed else headings.cells)
        records = [
            TableRow(number, text, _words(text))
            for number, text in self._below(headings)
            if text.strip().strip(",") and text.split()[0] != "#"
        ]
        records = [record for record in records if not _is_decoration(record, headings)]
        is_indented = headings.text[0] == " " and any(row.text[0] != " " for row in records)
        if _has_row_names(records, headings, counted=is_indented):
            records = [record._replace(cells=record.cells[1:]) for record in records]
        if len(records) > 1 and all(len(_words(row.text, ",")) < width for row in records):
            problem = "has more words than any row has cells; part the columns with commas or tabs"
            raise self._error(headings, problem)
        rows, warnings = [], list[str]()
        for record in records:
            cells = record.cells
            if len(cells) == width and not any(cell.endswith(",") for cell in cells[:-1]):
                rows.append(_masked_row(record, width))
                continue
            cells = _leading_fields(record.text.strip(), width)
            if not warnings and (len(cells) < width or FIELD_SEPARATOR.search(cells[-1])):
                shown = ", ".join(map(" = ".join, zip(headings.cells, cells, strict=False)))
                advice = "part the cells with commas or tabs if that is wrong"
                warnings.append(str(self._error(record, f"gives {excerpt(shown)}; {advice}")))
            *leading, rest = cells + [""] * (width - len(cells))
            masked = [cell and masking.mask(cell) for cell in leading]
            rows.append(TableRow(*record[:2], [*masked, _mask_words(rest)]))
        if renamed:
            headings = headings._replace(cells=[*headings.cells, *[""] * width][:width])
        return ParsedTable(headings, rows, warnings + self._warnings(headings, rows))

    def _warnings(self, headings: TableRow, rows: list[TableRow]) -> list[str]:
        warnings = []
        if any(_number(cell) is not None for cell in headings.cells) and not self._matches(
            headings
        ):
            warnings.append(self._error(headings, "is taken for the headings, and makes no job"))
        if comment := next((row for row in rows if row.text.lstrip().startswith("#")), None):
            warnings.append(self._error(comment, "makes a job; delete it if it is a comment"))
        if len(rows) > 1 and _has_units(rows):
            advice = "if it holds units, write `from table [1:]`"
            warnings.append(self._error(rows[0], f"makes a job; {advice}"))
        if len(rows) > 1 and _is_footnote(rows[-1], rows[-2]):
            advice = "if it is a note, write `from table [:-1]`"
            warnings.append(self._error(rows[-1], f"makes a job; {advice}"))
        return list(map(str, warnings))

    def _error(self, record: TableRow, problem: str) -> SubmitError:
        where = Location(self._name, record.line)
        return SubmitError(f"`{excerpt(record.text.strip())}` {problem}", where)


def _masked_row(record: TableRow, width: int) -> TableRow:
    record.cells[:] = masking.mask_all(record.cells[:width])
    return record


def _loose_cells(text: str, separator: str) -> list[str]:
    """The cells of a line that may be no part of the table."""
    if separator == _SPACE:
        words: list[str] = []
        for word in _words(text):
            words.append(f"{words.pop()} {word}" if words and _UNIT_WORD.fullmatch(word) else word)
        return words
    try:
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _trimmed(cells: list[str], text: str) -> list[str]:
    """The cells without the spaces around them, unless those are inside quotes."""
    trimmed = list(map(str.strip, cells))
    if trimmed == cells or '"' not in text:
        return trimmed
    return [cell if '"' + cell.replace('"', '""') + '"' in text else cell.strip() for cell in cells]


def _words(text: str, separator: str = _SPACE) -> list[str]:
    text = text.replace(separator, " ")
    if '"' not in text:
        return text.split()
    return [bare or _QUOTE_IN_WORD.sub('"', quoted) for quoted, bare in _WORD.findall(text)]


def _leading_fields(text: str, width: int) -> list[str]:
    """At most `width` fields, of which the last is the rest of the line."""
    fields: list[str] = []
    while len(fields) < width - 1:
        quoted = _WORD.match(text) if text.startswith('"') else None
        start = quoted.end() if quoted and quoted[1] is not None else 0
        if not (separator := FIELD_SEPARATOR.search(text, start)):
            break
        field, text = text[: separator.start()], text[separator.end() :]
        fields.append(_words(field)[0] if start else field)
    return [*fields, text]


def _mask_words(text: str) -> str:
    return re.sub(r"\S+", lambda word: masking.mask(word[0]), text)


def _is_mixed(text: str, separator: str, width: int) -> bool:
    """Whether a line has the separator, and cells that spaces would part in another way."""
    if separator not in text:
        return False
    if separator == "," and text.count(",") != width - 1:
        return True
    return re.search(r'"|[^\s,] [^\s,]', text) is not None


def _is_decoration(record: TableRow, headings: TableRow) -> bool:
    """Whether a row is a rule under the headings, or the headings again in joined files."""
    if record.line == headings.line + 1 and _RULE.fullmatch(record.text):
        return True
    return len(record.cells) > 1 and record.cells == headings.cells


def _has_row_names(records: list[TableRow], headings: TableRow, counted: bool) -> bool:
    """Whether each row starts with a name or number that has no heading, as R and pandas write."""
    width = len(headings.cells) + 1
    if not records or any(len(record.cells) != width for record in records):
        return False
    if not any(record.cells[-1] for record in records):
        return False
    names = [record.cells[0] for record in records]
    if all(record.text.startswith('"') for record in (headings, *records)):
        return len(set(names)) == len(names) and not any(name.endswith("\\") for name in names)
    if counted and headings.text[0] == " ":  # pandas keeps the numbers of the rows it has picked
        return all(map(str.isdecimal, names))
    counts = ([str(first + at) for at in range(len(names))] for first in (0, 1))
    return counted and names in counts


def _is_footnote(row: TableRow, above: TableRow) -> bool:
    """Whether a row stands apart, and has only its first cell."""
    is_alone = len(row.cells) > 1 and not any(map(masking.unmask, row.cells[1:]))
    return is_alone and row.line > above.line + 1 + above.text.count("\n")


def _has_units(rows: list[TableRow]) -> bool:
    """Whether the first row has only dashes, or words above numbers."""
    filled = [at for at, cell in enumerate(rows[0].cells) if masking.unmask(cell) not in ("", "-")]
    return len(filled) < len(rows[0].cells) and all(
        _number(rows[0].cells[at]) is None
        and all(_number(row.cells[at]) is not None for row in islice(rows, 1, 20))
        for at in filled
    )
