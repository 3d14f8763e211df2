"""Warnings about lines that had no effect, which are usually misspelt keys."""

from collections.abc import Iterable, Iterator

from ..macros import Location
from ..macros.source import excerpt
from .keys import BY_NAME
from .table import SubmitTable

_MOST_WARNINGS = 50


def unused_warnings(table: SubmitTable, variables: Iterable[tuple[str, Location]]) -> Iterator[str]:
    unused = [
        (macro.name, f"the line '{macro.name} = {excerpt(macro.value)}'", macro.location)
        for macro in table
        if macro.value and not macro.used and macro.name.lower() not in table.variables_read
    ]
    unused += [
        (name, f"the queue variable '{name}'", location)
        for name, location in variables
        if name.lower() not in table.variables_read
    ]
    for name, subject, location in unused[:_MOST_WARNINGS]:
        place = f"{location}: " if location else ""
        yield f"{place}{subject} was unused by condor_submit. {_advice(name.lower())}"
    if len(unused) > _MOST_WARNINGS:
        yield f"{len(unused) - _MOST_WARNINGS} more lines were unused by condor_submit."


def _advice(name: str) -> str:
    from difflib import get_close_matches

    if name in BY_NAME:
        return "It has no effect on this job."
    likely = get_close_matches(name[:64], BY_NAME, 1, 0.75)
    return f"Did you mean {BY_NAME[likely[0]].name}?" if likely else "Is it a typo?"
