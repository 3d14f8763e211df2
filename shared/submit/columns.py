"""Gives a table's columns their macro names, and checks them against the description."""

import re
from collections.abc import Callable, Sequence

from ..macros import Location, data
from ..macros.source import excerpt
from . import values
from .keys import BY_NAME
from .sheets import folded, spellings
from .table import SubmitTable, macro_name
from .values import SubmitError


def name_columns(
    headings: Sequence[str], table: SubmitTable, where: Location, warn: Callable[[str], None]
) -> dict[str, int]:
    """The column for each macro that the table supplies."""
    references = table.references()
    columns: dict[str, int] = {}
    for column, heading in enumerate(headings):
        name = _own_name(heading)
        if name and (name.lower() not in map(str.lower, columns) or _is_used(name, references)):
            _add(columns, name, column, where)
        elif heading and table.mentions(f"$({heading})"):
            usual = column_name(heading)
            raise SubmitError(f"write $({usual}) for the column `{excerpt(heading)}`", where)
    exact = {name.lower() for name in columns}
    missing = []
    for name, required in references.items():
        if name in exact or table.knows(name) or not folded(name):
            continue
        for column in _columns_called(name, headings):
            _add(columns, name, column, where)
        if required and name not in columns:
            missing.append(name)
    used = {column for name, column in columns.items() if _is_used(name, references)}
    for name in missing:
        _report_missing(name, headings, used, where, warn)
    for name in filter(table.knows, references.keys() - exact):
        for column in set(_columns_called(name, headings)) - used:
            advice = f"write $({column_name(headings[column])}) for that"
            warn(f"{where}: $({name}) is not the column `{excerpt(headings[column])}`; {advice}")
    for name in columns:
        key = BY_NAME.get(name.lower())
        line = table.definition(name) if key else None
        if line and line.value:
            hidden = f"`{line.name} = {excerpt(line.value)}`"
            warn(f"{where}: the column `{name}` replaces {hidden}; rename it if it should not")
    return columns


def place_variables(
    variables: Sequence[str], headings: Sequence[str], where: Location
) -> dict[str, int]:
    """The statement's own variables take the columns of their names, or else all in order."""
    called = {name: _columns_called(name, headings) for name in variables}
    if all(len(found) == 1 for found in called.values()):
        return {name: found[0] for name, found in called.items()}
    named = [at for at, heading in enumerate(headings) if heading]
    order = range(len(headings)) if len(headings) == len(variables) else named
    if len(order) != len(variables):
        problem = f"{len(variables)} variable(s) for the columns {excerpt(', '.join(headings))}"
        raise SubmitError(f"{problem}; give one for each, or use the headings as names", where)
    return dict(zip(variables, order, strict=True))


def _columns_called(name: str, headings: Sequence[str]) -> list[int]:
    """A whole heading is preferred to one less its unit."""
    for form in (0, 1):
        found = [at for at, text in enumerate(headings) if spellings(text)[form] == folded(name)]
        if found:
            return found
    return []


def column_name(heading: str) -> str:
    """`dose_mg` for `dose (mg)`."""
    return _own_name(heading) or re.sub(r"\W+", "_", heading).strip("_") or "_"


def holds_arguments(name: str) -> bool:
    """Whether a column such as `arguments` holds a whole list, and not one word."""
    key = BY_NAME.get(name.lower())
    return key is not None and key.kind is values.argument_list


def as_list(cell: str) -> str:
    return data.mask_dollars(data.unmask(cell))


def _own_name(heading: str) -> str | None:
    """A heading that is a macro's name as it stands, or a key such as `Request memory`."""
    try:
        return macro_name(heading)
    except SubmitError:
        joined = "_".join(heading.split())
        return joined if joined.lower() in BY_NAME else None


def _is_used(name: str, references: dict[str, bool]) -> bool:
    lower = name.lower()
    return lower in references or lower in BY_NAME or lower.startswith(("my.", "request_"))


def resembles_key(name: str) -> bool:
    """A table may have columns for other purposes, but a misspelt key is worth a warning."""
    return bool(_closest(name, [key for key in BY_NAME if "_" in key], 0.85))


def _add(columns: dict[str, int], name: str, column: int, where: Location) -> None:
    if name.lower() in map(str.lower, columns):
        raise SubmitError(f"two columns could be $({name}); rename one", where)
    columns[name] = column


def _report_missing(
    name: str, headings: Sequence[str], used: set[int], where: Location, warn: Callable[[str], None]
) -> None:
    listed = excerpt(", ".join(filter(None, headings)))
    problem = f"no column is called {name}; the headings are {listed}"
    spare = [folded(heading) for at, heading in enumerate(headings) if at not in used]
    if not used or _closest(folded(name), spare, 0.7):
        raise SubmitError(f"{problem}. Write $({name}:) if it may be empty", where)
    warn(f"{where}: $({name}) is empty, since {problem}")


def _closest(name: str, candidates: list[str], cutoff: float) -> list[str]:
    from difflib import get_close_matches

    return get_close_matches(name[:64].lower(), candidates, 1, cutoff)
