"""The table of a cluster's results: a row for each job, as values, as text and as CSV."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...macros import MacroError
from .. import Schedd
from ..text import csv_text
from .fields import MAX_FIELDS, TableCell, read_fields
from .files import FileReader, read_here, result_files
from .runs import LatestRun, latest_runs

NOTE = "note"
_FACTS = ("outcome", "exit_code", "seconds", "memory_mb", "machine")
# As JSON has them. So 007 stays text, and so does an id with more digits than a float keeps.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_EXPONENT = "[eE][-+]?[0-9]{1,2}|[eE]-[12][0-9]{2}"  # a p-value may be tiny, but 5E123 is an id
_REAL = re.compile(rf"(?:{_INTEGER.pattern}|-0)(?:\.[0-9]+)?(?:{_EXPONENT})?")
_MISSING = frozenset({"", "NA", "NaN", "nan"})  # as R and Python write it among numbers


class ResultTable(NamedTuple):
    """A table in columns, each with a cell for every job. None is an empty cell."""

    columns: dict[str, list[object]]
    variables: list[str]  # the columns that came from the queue statement
    fields: list[str]  # and those that came from the jobs' files

    def values(self, name: str) -> list[object]:
        """A column for a program. Its text becomes numbers only if all of it can, with no loss."""
        cells = self.columns[name]
        texts = {cell for cell in cells if type(cell) is TableCell}
        if not texts:
            return cells
        numbers = _as_numbers(texts - _MISSING)
        plain = {text: numbers.get(text) if numbers else str(text) for text in texts}
        return [plain[cell] if type(cell) is TableCell else cell for cell in cells]

    def rows(self) -> list[dict[str, object]]:
        cells = zip(*map(self.values, self.columns), strict=True)
        return [dict(zip(self.columns, row, strict=True)) for row in cells]

    def text_rows(self) -> Iterator[tuple[str, ...]]:
        """The rows as they were written."""
        return zip(*map(_column_text, self.columns.values()), strict=True)

    def to_csv(self) -> str:
        return csv_text([tuple(self.columns), *self.text_rows()])

    def notes(self) -> list[str]:
        return [str(note) for note in self.columns.get(NOTE, ()) if note]


def _column_text(cells: list[object]) -> Iterable[str]:
    """`cell_text` for each, without a call for each cell of a column that has one plain type."""
    return map(str if set(map(type, cells)) <= {str, int, float} else cell_text, cells)


def cell_text(cell: object) -> str:
    if isinstance(cell, str):
        return cell
    if type(cell) in (int, float):
        return repr(cell)
    return "" if cell is None else json.dumps(cell, ensure_ascii=False)


def _as_numbers(texts: Iterable[str]) -> dict[str, float]:
    """Empty if a text is no number, or if two would become one, as versions 1.1 and 1.10 would."""
    numbers: dict[str, float] = {}
    for text in texts:
        if not _REAL.fullmatch(text):
            return {}
        numbers[text] = int(text) if _INTEGER.fullmatch(text) else float(text)
    return numbers if len(set(numbers.values())) == len(numbers) else {}


def result_table(
    schedd: Schedd,
    cluster: int,
    patterns: Sequence[str] = (),
    read: FileReader = read_here,
    *,
    anyway: bool = False,
) -> ResultTable:
    """The table of a cluster. Each of `patterns` names a file of each job, whose fields it gets."""
    runs: Sequence[LatestRun] = latest_runs(schedd, cluster)
    if patterns and schedd.is_remote:
        from .remote import locate_results

        runs, read = locate_results(schedd, runs)
    columns: dict[str, list[object]] = {"job": [str(run.job) for run in runs]}
    taken = {"job", *_FACTS, NOTE}
    if has_reused := any(run.reused for run in runs):
        taken.add("reused")
    variables = _named_apart(_variables_of(runs), "queue.", taken)
    for name, cells in variables.items():
        columns[name] = [None if cell is None else TableCell(cell) for cell in cells]
    columns |= {name: [getattr(run, name) for run in runs] for name in _FACTS}
    columns["machine"] = [run.machine or None for run in runs]
    if has_reused:
        columns["reused"] = [run.reused or None for run in runs]
    fields: dict[str, list[object]] = {}
    notes: dict[object, list[str]] = {}
    for pattern in patterns:
        found = _read_results(schedd, runs, pattern, read, anyway, notes)
        fields |= _named_apart(_columns_of(found), "result.", taken)
    columns |= fields
    if notes:
        columns[NOTE] = ["; ".join(notes.get(run.job, ())) or None for run in runs]
    return ResultTable(columns, list(variables), list(fields))


def _variables_of(runs: Sequence[LatestRun]) -> dict[str, list[object]]:
    """What tells the jobs apart. Their ids do not, since a rerun has another."""
    variables = _columns_of([run.variables for run in runs])
    if any(run.node for run in runs):
        return {"node": [run.node for run in runs], **_named_apart(variables, "queue.", {"node"})}
    if not variables and len(runs) > 1:
        return {"Process": [run.original.proc for run in runs]}
    return variables


def _read_results(
    schedd: Schedd,
    runs: Sequence[LatestRun],
    pattern: str,
    read: FileReader,
    anyway: bool,
    notes: dict[object, list[str]],
) -> list[Mapping[str, object]]:
    """Each job's fields. For a file that gives none, the reason is added to the job's notes."""
    found: dict[object, dict[str, object]] = {}
    names: set[str] = set()
    for job, name, file in result_files(schedd, runs, pattern, read, anyway=anyway):
        try:
            if file.error:
                raise MacroError(f"{name}: {file.error}")
            fields = read_fields(file.data, name)
            if not names.issuperset(fields) and len(names | fields.keys()) > MAX_FIELDS:
                raise MacroError(f"{name}: the table would pass its limit of {MAX_FIELDS} fields")
        except MacroError as error:
            notes.setdefault(job, []).append(str(error))
        else:
            names.update(fields)
            found[job] = fields
    return [found.get(run.job, {}) for run in runs]


def _columns_of(rows: Sequence[Mapping[str, object]]) -> dict[str, list[object]]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}


def _named_apart(
    columns: dict[str, list[object]], prefix: str, taken: set[str]
) -> dict[str, list[object]]:
    """Put `prefix` before the names that are taken, so that no column hides another."""
    renamed = {}
    for wanted, cells in columns.items():
        name = wanted
        while name in taken or (name != wanted and name in columns):
            name = prefix + name
        taken.add(name)
        renamed[name] = cells
    return renamed
