"""The queue statement: `queue [count] [variables] [in|from|matching [slice] items]`."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from ..macros import Source
from ..macros.source import excerpt
from . import values
from .description import Item, macro_text
from .table import macro_name
from .values import SubmitError

_KEYWORD = re.compile(r"(?<![^\s,])(in|from|matching)(?=[\s(\[]|$)", re.IGNORECASE)
_VARIABLE = re.compile(r"[^\W\d][\w.]*")
_FILTER = re.compile(r"(files|dirs|any)(?=[\s(\[])", re.IGNORECASE)
_TABLE = re.compile(r"table(?=\s*[(\[]|\s+\S)", re.IGNORECASE)
_SLICE = re.compile(r"\[((?:\s*+(?:-?[0-9]{1,18})?\s*+:?){1,3})\](?=[\s(]|(?<=[:\d]\])[^*?.])")
_SEPARATOR = re.compile(r"[ \t]*+,[ \t]*+|[ \t]++")
_TOTAL = re.compile(r"(grand )?totals?:?[,\t ]", re.IGNORECASE)
_UNIT_SEPARATOR = "\x1f"

Row = tuple[int, Mapping[str, str]]  # an item's index, and its macros under lower-case names


class Queue(NamedTuple):
    steps: int  # jobs for each row
    variables: list[str]
    rows: list[Row]
    doubt: str | None = None  # a warning about a row that may not mean what it seems to


def read_queue(text: str, source: Source, directory: str, limit: int) -> Queue:
    """Read a statement, taking any list in parentheses from `source`; at most `limit` items."""
    keyword = _KEYWORD.search(text)
    if not keyword:
        return Queue(_count(text), [], [(0, {})])
    steps, variables = _count_and_variables(text[: keyword.start()])
    form, rest = keyword[1].lower(), text[keyword.end() :].strip()
    modifier = {"matching": _FILTER, "from": _TABLE}[form].match(rest) if form != "in" else None
    rest = rest[modifier.end() :].strip() if modifier else rest
    selection, rest = _slice(rest)
    if not rest:
        raise SubmitError(f"queue: nothing follows `{form}`")
    if form == "from":
        lines = _inline(rest, source) if rest.startswith("(") else _external(rest, directory)
        if modifier:
            header = values.names(next(lines, ""))
            variables = variables or [macro_name(name) for name in header]
    else:
        lines = _words(_inline(rest, source) if rest.startswith("(") else [rest])
        if form == "matching":
            lines = _matches(lines, directory, modifier[1].lower() if modifier else "any")
    variables = variables or ["Item"]
    names = [name.lower() for name in variables]
    if len(names) > 1:  # spreadsheets save an empty row as bare commas
        lines = (line for line in lines if line.strip(", \t"))
    items = list(enumerate(_at_most(limit, lines)))[selection]
    rows: list[Row] = [(index, _fields(item, names)) for index, item in items]
    doubts = (_doubt(item, row) for (_, item), (_, row) in zip(items, rows, strict=True))
    doubt = next(filter(None, doubts), None)
    if form == "from" and not doubt:
        doubt = _doubt_about_ends([item for _, item in items], [row for _, row in rows])
    return Queue(steps, variables, rows, doubt)


def queue_of_items(text: str, items: Iterable[Item], limit: int) -> Queue:
    """The statement for item data from a program; `text` is only a count."""
    variables: dict[str, str] = {}
    rows: list[Row] = []
    for index, item in enumerate(islice(items, limit + 1)):
        given = item if isinstance(item, Mapping) else {"Item": item}
        row = {}
        for name, value in given.items():
            if name not in variables:
                variables[name] = macro_name(str(name))
            row[variables[name].lower()] = macro_text(value)
        rows.append((index, row))
    return Queue(_count(text), list(variables.values()), rows)


def _at_most(limit: int, items: Iterator[str]) -> list[str]:
    found = list(islice(items, limit + 1))
    if len(found) > limit:
        raise SubmitError(f"queue: more items than the limit of {limit}")
    return found


def _count(text: str) -> int:
    try:
        return values.count(text.strip()) if text.strip() else 1
    except SubmitError:
        hint = "; a comment needs a line of its own" if "#" in text else ""
        raise SubmitError(
            f"queue: `{excerpt(text.strip())}` is not a number of jobs, "
            f"nor variables followed by in, from or matching{hint}"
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


def _inline(text: str, source: Source) -> Iterator[str]:
    if text.endswith(")"):
        yield from filter(None, [text[1:-1].strip()])
        return
    yield from filter(None, [text[1:].strip()])
    for line in source:
        if line.text.startswith(")"):
            return
        yield line.text
    raise SubmitError("queue: the list needs a `)` at the start of a line to close it")


def _external(name: str, directory: str) -> Iterator[str]:
    if name.endswith("|"):
        return Source.from_command(name[:-1].strip(), directory).rows()
    if name == "-":
        return Source.from_stream(sys.stdin.buffer, "<stdin>").rows()
    return Source.from_file(name if directory == "." else os.path.join(directory, name)).rows()


def _words(lines: Iterable[str]) -> Iterator[str]:
    for line in lines:
        yield from values.names(line)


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


def _fields(item: str, names: list[str]) -> dict[str, str]:
    """The last variable takes the rest of the line; those without a field are empty."""
    if len(names) == 1:
        return {names[0]: item}
    if _UNIT_SEPARATOR in item:
        fields = [field.strip() for field in item.split(_UNIT_SEPARATOR)]
    else:
        fields = _SEPARATOR.split(item, len(names) - 1)
        if len(fields) < len(names) and item.count(";") >= len(names) - 1:
            raise SubmitError(
                f"queue: `{excerpt(item)}` is parted by semicolons; use commas or spaces"
            )
    return dict(zip(names, fields + [""] * len(names), strict=False))


def _doubt(item: str, row: Mapping[str, str]) -> str | None:
    """Item files look like CSV, but HTCondor's rules for them differ."""
    *leading, last = row.values()
    if item.startswith(("#", "sep=")):
        reason = "every line of an item file is an item"
    elif not leading or _UNIT_SEPARATOR in item:
        return None
    elif any(field.startswith('"') for field in leading):
        reason = "quotes do not group fields"
    elif last.endswith(","):
        reason = "the last variable takes the rest of the line"
    elif "," in last and item.count(",") == len(leading):
        reason = "spaces part fields, as commas do"
    else:
        return None
    shown = ", ".join(f"{name} = {value}" for name, value in row.items())
    return f"queue: `{excerpt(item)}` gives {excerpt(shown)}, since {reason}"


def _doubt_about_ends(items: list[str], rows: list[Mapping[str, str]]) -> str | None:
    """A spreadsheet's headings, title or total make jobs too, as they do in HTCondor."""
    if len(rows) < 2:
        return None
    first, second = rows[:2]
    if all(name == value.lower() for name, value in first.items()):
        item, kind, rest = items[0], "headings", "[1:]"
    elif all(second.values()) and len(first) > 1 and not _SEPARATOR.search(items[0]):
        item, kind, rest = items[0], "a title", "[1:]"
    elif len(first) > 1 and _TOTAL.match(items[-1]):
        item, kind, rest = items[-1], "a total", "[:-1]"
    else:
        return None
    return f"queue: `{excerpt(item)}` makes a job; if it is {kind}, write `from {rest}` to skip it"
