"""Splits the lines of `queue from` by HTCondor's rules, and warns where those may surprise."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..macros import Location
from ..macros.hints import likely_mistake
from ..macros.source import excerpt
from .values import SubmitError

FIELD_SEPARATOR = re.compile(r"[ \t]*+,[ \t]*+|[ \t]++")

_TOTAL = re.compile(r"(grand )?totals?:?[,\t ]", re.IGNORECASE)
_UNIT_SEPARATOR = "\x1f"
_UNUSUAL_CHARACTER = re.compile(r"[^\w./:=+-]", re.ASCII)
_PLAIN_LINE = re.compile(r"(?!sep=)[\w./:=+-]++(?:([ ,\t])[\w./:=+-]++(?:\1[\w./:=+-]++)*+)?", re.A)
_USE_A_TABLE = "for a spreadsheet's rules, add a line of headings and write `queue from table`"

Lines = list[tuple[int, str]]  # each with its number


class ItemLine(NamedTuple):
    """A line of an item list, and the value that it gives each variable."""

    number: int
    text: str
    fields: dict[str, str]


def split_items(lines: Lines, names: list[str], file: str) -> Iterator[ItemLine]:
    """The items of the lines. The last variable takes the rest, and one with no field is empty."""
    if len(names) == 1:
        for number, text in lines:
            if item := text.strip():
                yield ItemLine(number, text, {names[0]: item})
        return
    # Spreadsheets save an empty row as bare separators.
    lines = [(number, text) for number, text in lines if text.strip().strip(",; \t")]
    by_semicolons = _needs_semicolons(lines, len(names), file)
    for number, text in lines:
        if by_semicolons or _UNIT_SEPARATOR in text:
            fields = [
                part.strip() for part in text.split(";" if by_semicolons else _UNIT_SEPARATOR)
            ]
        else:
            fields = FIELD_SEPARATOR.split(text.strip(), len(names) - 1)
        yield ItemLine(number, text, dict(zip(names, fields + [""] * len(names), strict=False)))


def _needs_semicolons(lines: Lines, count: int, file: str) -> bool:
    """Whether a line has a field for each variable only if semicolons separate them."""
    if not any(
        text.count(";") >= count - 1 and len(FIELD_SEPARATOR.split(text.strip())) < count
        for _, text in lines
    ):
        return False
    for number, text in lines:
        fields = text.split(";")
        if len(fields) < count or "".join(fields[count:]).strip() or '"' in text:
            problem = f"`{excerpt(text)}` is not {count} plain fields between semicolons"
            raise SubmitError(f"queue: {problem}; {_USE_A_TABLE}", Location(file, number))
    return True


def warning_about(items: Sequence[ItemLine], file: str) -> str | None:
    """A warning about the first line that a spreadsheet would read differently."""
    for item in items:
        if not _PLAIN_LINE.fullmatch(item.text) and (reason := _reason(item)):
            shown = ", ".join(f"{name} = {value}" for name, value in item.fields.items())
            problem = f"`{excerpt(item.text.strip())}` gives {excerpt(shown)}: {reason}"
            return f"{Location(file, item.number)}: {problem}"
    return _warning_about_ends(items, file)


def _reason(item: ItemLine) -> str | None:
    """Why a spreadsheet would read the line differently, if it would."""
    text, fields = item.text, list(item.fields.values())
    if text.startswith(("#", "sep=", "```")):
        return "every line of an item file is an item"
    if _UNIT_SEPARATOR in text or not any(map(_UNUSUAL_CHARACTER.search, fields)):
        return _shifted(text, fields) if "\t" in text or " " in text else None
    if cause := likely_mistake(text.strip()):
        return cause
    *leading, last = fields
    is_quoted = last[:1] == last[-1:] == '"' and not any(map(str.isspace, last))
    if is_quoted or any(field.startswith('"') for field in leading):
        return f"quotes are kept, and do not group fields; {_USE_A_TABLE}"
    if last.endswith((",", ";")):
        return f"the last variable takes the rest of the line; {_USE_A_TABLE}"
    return _shifted(text, fields)


def _shifted(text: str, fields: list[str]) -> str | None:
    """A reason if one separator alone would give as many fields, but different ones."""
    for separator, reason in (
        ("\t", "a run of tabs and spaces is one separator, and so is a comma"),
        (";", "semicolons do not part fields"),
        (",", "spaces part fields, as commas do"),
    ):
        cells = [cell.strip() for cell in text.split(separator)]
        if len(cells) == len(fields) > 1:
            return None if cells == fields else f"{reason}; {_USE_A_TABLE}"
    return None


def _warning_about_ends(items: Sequence[ItemLine], file: str) -> str | None:
    """A warning if the first or last line seems to be headings, a title or a total.

    Such a line makes a job, as it does in HTCondor.
    """
    if len(items) < 2:
        return None
    first, second = items[0].fields, items[1].fields
    several = len(first) > 1
    if all(name == value.lower() for name, value in first.items()):
        item, kind, rest = items[0], "headings", "[1:]"
    elif several and all(second.values()) and not re.search(r"[,;\s]", items[0].text.strip()):
        item, kind, rest = items[0], "a title", "[1:]"
    elif several and _TOTAL.match(items[-1].text):
        item, kind, rest = items[-1], "a total", "[:-1]"
    else:
        return None
    advice = f"if it is {kind}, write `from {rest}` to skip it"
    return f"{Location(file, item.number)}: `{excerpt(item.text)}` makes a job; {advice}"
