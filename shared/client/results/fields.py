"""Reads the fields of one job's result: a JSON object, or a table of one row."""

import json
import math
import re
from collections.abc import Iterator, Sequence

import msgspec

from ...macros import Location, MacroError, Source, masking
from ...macros.source import decode

MAX_FIELDS = 1000
MAX_NESTING = 20

# Headings and one row, split by commas alone. Most tables are so, and need no more thought.
_PLAIN_CELL = r"(?:[\w.+/:-]+(?: [\w.+/:-]+)*)"
_PLAIN_TABLE = re.compile(
    rf"([A-Za-z_]\w*(?:,[A-Za-z_]\w*)+)\r?\n(\w{_PLAIN_CELL}?(?:,{_PLAIN_CELL}?)+)\s*", re.ASCII
)
_CONTAINERS = frozenset({dict, list})
_NUMBER = re.compile(r"\s*-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?\s*")
_DECIMAL_COMMA = re.compile(r"-?[0-9]+,[0-9]+([eE][-+]?[0-9]+)?")


class TableCell(str):
    """Text from a table or a queue statement, which may stand for a number."""

    __slots__ = ()


def read_fields(data: bytes, name: str) -> dict[str, object]:
    """A nested object's fields are named like `test.loss`. Raises MacroError for a bad file."""
    text = decode(data)
    if not text.strip():
        raise MacroError("the file is empty", Location(name))
    is_json = text.lstrip().startswith(("{", "[")) or name.lower().endswith(".json")
    is_json = is_json or bool(_NUMBER.fullmatch(text))
    fields = _json_fields(text, name) if is_json else _table_fields(text, name)
    if len(fields) > MAX_FIELDS:
        raise MacroError(f"more fields than the limit of {MAX_FIELDS}", Location(name))
    return fields


def _json_fields(text: str, name: str) -> dict[str, object]:
    try:
        value = _decoded(text)
        if isinstance(value, list) and len(value) == 1:  # as R and pandas write one row
            value = value[0]
        fields = value if isinstance(value, dict) else {"value": value}
        is_flat = _CONTAINERS.isdisjoint(map(type, fields.values()))
        return fields if is_flat else _by_name(list(_flattened(fields, "", 0)), name)
    except json.JSONDecodeError as error:
        raise MacroError(f"not JSON: {error.msg}", Location(name, error.lineno)) from None
    except RecursionError:
        raise MacroError(f"nested deeper than the limit of {MAX_NESTING}", Location(name)) from None
    except ValueError:
        raise MacroError("a number has too many digits", Location(name)) from None


def _decoded(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (
        msgspec.DecodeError,
        UnicodeError,
    ):  # the slower reader takes NaN, and tells the line of a mistake
        return _JSON.decode(text)


def _finite(text: str) -> float | None:
    """JSON has no NaN or infinity, though Python writes them. They count as missing."""
    return number if math.isfinite(number := float(text)) else None


_JSON = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def _flattened(value: dict[str, object], prefix: str, depth: int) -> Iterator[tuple[str, object]]:
    for key, member in value.items():
        if type(member) is dict and depth < MAX_NESTING:
            yield from _flattened(member, f"{prefix}{key}.", depth + 1)
        else:
            _check_nesting(member, depth)
            yield prefix + key, member


def _check_nesting(value: object, depth: int) -> None:
    if isinstance(value, list | dict):
        if depth >= MAX_NESTING:
            raise RecursionError
        for member in value.values() if isinstance(value, dict) else value:
            _check_nesting(member, depth + 1)


def _table_fields(text: str, name: str) -> dict[str, object]:
    plain = _PLAIN_TABLE.fullmatch(text)
    if plain and plain[1].count(",") == plain[2].count(","):
        headings, cells = plain[1].split(","), plain[2].split(",")
    else:
        headings, cells = _one_row(text, name)
    # A column with no heading holds the row's number, from R or pandas.
    pairs = zip(headings, map(TableCell, cells), strict=True)
    return _by_name([pair for pair in pairs if pair[0]], name)


def _by_name(pairs: Sequence[tuple[str, object]], file: str) -> dict[str, object]:
    if len(fields := dict(pairs)) < len(pairs):
        raise MacroError("two columns have the same heading", Location(file))
    return fields


def _one_row(text: str, name: str) -> tuple[list[str], list[str]]:
    from ...submit.table_files import read_table_file  # slow to import

    headings, rows, _ = read_table_file(list(Source(text, name).rows()), name, set(), ())
    if len(rows) != 1:
        where = Location(name, rows[1].line if rows else headings.line)
        raise MacroError(f"a result has headings and one row, but this has {len(rows)}", where)
    if len(headings.cells) == 2 and _NUMBER.fullmatch(headings.cells[1]):
        problem = "a result has its names in the first row, but this has them in a column"
        raise MacroError(problem, Location(name, headings.line))
    cells = list(map(masking.unmask, rows[0].cells))
    if headings.text.split() == headings.cells and len(rows[0].text.split()) == 1:
        return [headings.text.strip()], cells[:1]  # one column, though its heading has spaces
    if ";" in headings.text and "," not in headings.text:  # then the comma is the decimal mark
        cells = [c.replace(",", ".") if _DECIMAL_COMMA.fullmatch(c) else c for c in cells]
    return headings.cells, cells
