"""Reads the queue statement: `queue [count] [variables] [in|from|matching [slice] items]`."""

import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

from ..macros import Location, Source, masking
from ..macros.hints import likely_mistake
from ..macros.source import excerpt
from . import values
from .description import Item, ItemTable, macro_text
from .item_lists import Lines, split_items, warning_about
from .macro_table import SubmitTable, macro_name
from .values import SubmitError

T = TypeVar("T")

_KEYWORD = re.compile(r"(?<![^\s,])(in|from|matching)(?=[\s(\[]|$)", re.IGNORECASE)
_VARIABLE = re.compile(r"[^\W\d][\w.]*")
_FILTER = re.compile(r"(files|dirs|any)(?=[\s(\[])", re.IGNORECASE)
_TABLE = re.compile(r"table(?=\s*[(\[]|\s+\S)", re.IGNORECASE)
_SLICE = re.compile(r"\[((?:\s*+(?:-?[0-9]{1,18})?\s*+:?){1,3})\](?=[\s(]|(?<=[:\d]\])[^*?.])")
_REFERENCE = re.compile(r"(?<!\$)\$(?=\(([\w./]+)\))")

Row = tuple[int, Mapping[str, str]]  # an item's index, and its macros under lower-case names


class QueueStatement(NamedTuple):
    """A queue statement that has been read: its rows of macros, and how many jobs each makes."""

    steps: int  # jobs for each row
    variables: list[str]
    rows: Sequence[Row]
    warnings: Sequence[str] = ()  # warnings about rows that may not mean what they seem to
    optional: Collection[str] = ()  # the variables that need not be used


def read_queue(
    text: str, source: Source, table: SubmitTable, where: Location, limit: int
) -> QueueStatement:
    """Read a statement, taking any list in parentheses from `source`; at most `limit` items."""
    keyword = _KEYWORD.search(text)
    if not keyword:
        return QueueStatement(_count(text), [], [(0, {})])
    steps, variables = _count_and_variables(text[: keyword.start()])
    form, rest = keyword[1].lower(), text[keyword.end() :].strip()
    modifier = {"matching": _FILTER, "from": _TABLE}[form].match(rest) if form != "in" else None
    rest = rest[modifier.end() :].strip() if modifier else rest
    selection, rest = _slice(rest)
    if not rest:
        raise SubmitError(f"queue: nothing follows `{form}`")
    warnings = []
    if rest.startswith("(") or form != "from":
        file, lines = source.name or where.file, _inline(rest, source, where.line)
    else:
        external = _external(rest, table.directory)
        file, lines = external.name, _at_most(limit, external.rows(), slack=limit)
    if form == "from" and modifier:
        queue = _from_table(lines, file, variables, selection, table)
        _at_most(limit, queue.rows)
        return queue._replace(steps=steps)
    if form != "from":
        found = ((number, line, likely_mistake(line)) for number, line in lines)
        warnings = [
            f"{Location(file, number)}: queue: `{excerpt(line)}`: {cause}"
            for number, line, cause in found
            if cause
        ][:1]
        words: Iterable[str] = (word for _, line in lines for word in values.names(line))
        if form == "matching":
            words = _matches(words, table.directory, modifier[1].lower() if modifier else "any")
        lines = [(where.line, word) for word in _at_most(limit, words)]
    variables = variables or ["Item"]
    items = _at_most(limit, split_items(lines, [name.lower() for name in variables], file))
    chosen = list(enumerate(items))[selection]
    if form == "from" and (warning := warning_about([item for _, item in chosen], file)):
        warnings.append(warning)
    return QueueStatement(
        steps, variables, [(index, item.fields) for index, item in chosen], warnings
    )


def skip_queue(text: str, source: Source) -> None:
    """Pass over the lines of `source` that hold a statement's list."""
    keyword = _KEYWORD.search(text)
    if keyword and (opening := re.search(r"(?<!\$)\([^)]*$", text[keyword.end() :])):
        _inline(opening[0], source, 0)


def _from_table(
    lines: Lines, file: str, variables: list[str], selection: slice, table: SubmitTable
) -> QueueStatement:
    from . import (
        table_columns,
        table_files,  # most descriptions have no table
    )

    wanted = set(variables) or {name for name in table.references() if not table.is_assigned(name)}
    headings, records, warnings = table_files.read_table_file(lines, file, wanted, variables)
    if not headings.cells:
        return QueueStatement(1, [], [])
    where = Location(file, headings.line)
    if variables:
        places = table_columns.place_variables(variables, headings.cells, where)
    else:
        places = table_columns.name_columns(headings.cells, table, where, warnings.append)
    if len(records) > 1 and selection == slice(None) and table_files.has_total_label(records[-1]):
        last = records[-1]
        row = f"{Location(file, last.line)}: `{excerpt(last.text)}`"
        if table_files.is_total(last, records[:-1]):
            records.pop()
            warnings.append(f"{row} is the total, and makes no job; `from table [0:]` keeps it")
        else:
            warnings.append(f"{row} makes a job; if it is a total, write `from table [:-1]`")
    rows = list(enumerate(table_columns.row_macros((record.cells for record in records), places)))
    optional = set() if variables else table_columns.optional_columns(places)
    return QueueStatement(1, list(places), rows[selection], warnings, optional)


def queue_of_table(text: str, items: ItemTable, table: SubmitTable) -> QueueStatement:
    """The statement for a table from a program; `text` is only a count."""
    from . import table_columns

    if not items.rows:
        return QueueStatement(_count(text), [], [])
    warnings: list[str] = []
    places = table_columns.name_columns(items.headings, table, Location("items"), warnings.append)
    rows = table_columns.row_macros(map(masking.mask_all, items.rows), places)
    return QueueStatement(
        _count(text),
        list(places),
        list(enumerate(rows)),
        warnings,
        table_columns.optional_columns(places),
    )


def queue_of_items(
    text: str, items: Iterable[Item], table: SubmitTable, limit: int
) -> QueueStatement:
    """The statement for item data from a program; `text` is only a count."""
    variables: dict[str, str] = {}
    rows: list[Row] = []
    for index, item in enumerate(islice(items, limit + 1)):
        given = item if isinstance(item, Mapping) else {"Item": item}
        row = {}
        for name, value in given.items():
            if name not in variables:
                variables[name] = macro_name(str(name))
            row[variables[name].lower()] = value if isinstance(value, str) else macro_text(value)
        for name, value in row.items():
            if "$(" in value:
                row[name] = _with_known_macros(value, table, row.keys() - {name})
        rows.append((index, row))
    return QueueStatement(_count(text), list(variables.values()), rows)


def _with_known_macros(value: str, table: SubmitTable, others: set[str]) -> str:
    """An item's value, in which a `$(name)` that names no macro will stay as it was typed."""

    def dollar(match: re.Match[str]) -> str:
        return "$" if match[1].lower() in others or table.knows(match[1]) else masking.DOLLAR

    return _REFERENCE.sub(dollar, value)


def _at_most(limit: int, items: Iterable[T], slack: int = 0) -> list[T]:
    """The items, if within the limit. `slack` allows for lines that will prove to be no items."""
    found = list(islice(items, limit + slack + 1))
    if len(found) > limit + slack:
        raise SubmitError(f"queue: more items than the limit of {limit}")
    return found


def _count(text: str) -> int:
    try:
        return values.count(text.strip()) if text.strip() else 1
    except SubmitError:
        raise SubmitError(
            f"queue: `{excerpt(text.strip())}` is not a number of jobs, "
            "nor variables followed by in, from or matching"
        ) from None


def _count_and_variables(text: str) -> tuple[int, list[str]]:
    start = len(text)
    variables: list[str] = []
    for word in reversed(list(re.finditer(r"[^\s,]+", text))):
        if not _VARIABLE.fullmatch(word[0].removeprefix("+")):
            break
        variables.append(macro_name(word[0]))
        start = word.start()
    return _count(text[:start].strip().rstrip(",")), variables[::-1]


def _slice(text: str) -> tuple[slice, str]:
    match = _SLICE.match(text)
    if not match:
        return slice(None), text
    try:
        bounds = [int(bound) if bound.strip() else None for bound in match[1].split(":")]
        start, stop, step = bounds + [None] * (3 - len(bounds))
    except ValueError:
        raise SubmitError(f"queue: {match[0]} is not a slice like [start:stop:step]") from None
    if step is not None and step < 1:
        raise SubmitError(f"queue: the step of {match[0]} must be above zero")
    return slice(start, stop, step), text[match.end() :].strip()


def _inline(text: str, source: Source, number: int) -> Lines:
    if not text.startswith("("):
        return [(number, text)]
    if text.endswith(")"):
        return [(number, text[1:-1].strip())]
    lines = [(number, text[1:].strip())]
    for line in source:
        if line.text.startswith(")"):
            return lines
        lines.append((line.location.line, line.text))
    raise SubmitError("queue: the list needs a `)` at the start of a line to close it")


def _external(name: str, directory: str) -> Source:
    if name.endswith("|"):
        return Source.from_command(name[:-1].strip(), directory)
    if name == "-":
        return Source.from_stream(sys.stdin.buffer, "<stdin>")
    path = os.path.join("" if directory == "." else directory, name)
    if not os.path.exists(path):  # a name with spaces is often put in quotes
        path = os.path.join("" if directory == "." else directory, values.unquoted(name))
    return Source.from_file(path)


def _matches(patterns: Iterable[str], directory: str, kind: str) -> Iterator[str]:
    from glob import glob

    seen: set[str] = set()
    for pattern in patterns:
        for path in sorted(glob(pattern, root_dir=directory)):
            is_folder = os.path.isdir(os.path.join(directory, path))
            item = os.path.join(path, "") if is_folder else path
            if item not in seen and kind in ("any", "dirs" if is_folder else "files"):
                seen.add(item)
                yield item
