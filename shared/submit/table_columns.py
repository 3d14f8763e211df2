"""Gives a table's columns their macro names, and checks them against the description."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from ..macros import Location, masking
from ..macros.hints import closest_name
from ..macros.source import excerpt
from . import values
from .keys import BY_NAME
from .macro_table import SubmitTable, macro_name
from .table_files import folded, spellings
from .values import SubmitError


def name_columns(
    headings: Sequence[str], table: SubmitTable, where: Location, warn: Callable[[str], None]
) -> dict[str, int]:
    """The column for each macro that the table supplies."""
    references = table.references()
    columns: dict[str, int] = {}
    exact: set[str] = set()
    for column, heading in enumerate(headings):
        if name := _own_name(heading):
            if name.lower() in exact and _is_used(name, references):
                raise _ambiguous(name, where)
            exact.add(name.lower())
            columns[name] = column
        elif heading and table.mentions(f"$({heading})"):
            usual = _usual_name(heading)
            raise SubmitError(f"write $({usual}) for the column `{excerpt(heading)}`", where)
    missing = []
    for name, required in references.items():
        if name in exact or not folded(name):
            continue
        found = _columns_called(name, headings)
        if table.knows(name):  # only a column's usual name overrides what the description sets
            found = [at for at in found if _usual_name(headings[at]).lower() == name]
            required = False
        if len(found) > 1:
            raise _ambiguous(name, where)
        if found:
            usual = _usual_name(headings[found[0]])
            columns[usual if usual.lower() == name else name] = found[0]
        elif required:
            missing.append(name)
    used = {column for name, column in columns.items() if _is_used(name, references)}
    for name in missing:
        _report_missing(name, headings, used, where, warn)
    for name in filter(table.knows, references.keys() - exact):
        for column in set(_columns_called(name, headings)) - used:
            advice = f"write $({_usual_name(headings[column])}) for that"
            warn(f"{where}: $({name}) is not the column `{excerpt(headings[column])}`; {advice}")
    for name in columns:
        key = BY_NAME.get(name.lower())
        line = table.definition(name) if key else None
        if line and line.value:
            hidden = f"`{line.name} = {excerpt(line.value)}`"
            warn(f"{where}: the column `{name}` replaces {hidden}; rename it if it should not")
    for column in set(range(len(headings))) - set(columns.values()):
        # Named for the table of results alone, so it must mean nothing to the description.
        name = _usual_name(headings[column])
        is_taken = name.lower() in map(str.lower, columns) or table.knows(name)
        if name and not (is_taken or _is_used(name, references)):
            columns[name] = column
    return dict(sorted(columns.items(), key=lambda pair: pair[1]))


def place_variables(
    variables: Sequence[str], headings: Sequence[str], where: Location
) -> dict[str, int]:
    """The column for each of the statement's variables: that of its name, or else by position."""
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
    """The columns with this name. A whole heading is preferred to one without its unit."""
    for form in (0, 1):
        found = [at for at, text in enumerate(headings) if spellings(text)[form] == folded(name)]
        if found:
            return found
    return []


def row_macros(rows: Iterable[list[str]], places: dict[str, int]) -> Iterator[dict[str, str]]:
    """The macros of each row of masked cells. A column such as `arguments` is a whole list."""
    lowered = [(name.lower(), column) for name, column in places.items()]
    keys = {name: BY_NAME[name] for name, _ in lowered if name in BY_NAME}
    lists = [name for name, key in keys.items() if key.kind is values.argument_list]
    for cells in rows:
        row = {name: cells[column] for name, column in lowered}
        for name in lists:
            words = map(masking.unmask, row[name].split(masking.WORD_BREAK))
            row[name] = masking.mask_dollars(masking.WORD_BREAK.join(words))
        yield row


def optional_columns(names: Iterable[str]) -> set[str]:
    """The columns that need not be used: all but those that look like a misspelt key."""
    keys = [key for key in BY_NAME if "_" in key]
    return {name for name in names if "_" not in name or not closest_name(name.lower(), keys, 0.85)}


def _usual_name(heading: str) -> str:
    """`dose_mg` for `dose (mg)`."""
    return re.sub(r"\W+", "_", heading).strip("_")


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


def _ambiguous(name: str, where: Location) -> SubmitError:
    return SubmitError(f"two columns could be $({name}); rename one", where)


def _report_missing(
    name: str, headings: Sequence[str], used: set[int], where: Location, warn: Callable[[str], None]
) -> None:
    listed = excerpt(", ".join(filter(None, headings)))
    problem = f"no column is called {name}; the headings are {listed}"
    unused = [folded(heading) for at, heading in enumerate(headings) if at not in used]
    if not used or closest_name(folded(name), unused, 0.7):
        raise SubmitError(f"{problem}. Write $({name}:) if it may be empty", where)
    warn(f"{where}: $({name}) is empty, since {problem}")
