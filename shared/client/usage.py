"""The usage report: jobs' runs, cut to a period and summed under labels."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...shared.classad import ClassAd, Expr, literal
from ...shared.job.runs import runs_of
from ...shared.job.status import JobStatus
from ..output.table import Column, printable, table

_HEADINGS = ("Jobs", "Runs", "Core-hours", "Evicted core-hours", "Percent")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


class Period(NamedTuple):
    start: float
    end: float


@dataclass
class Total:
    jobs: int = 0
    runs: int = 0
    core_seconds: float = 0.0
    evicted: float = 0.0  # of those, in runs after which the job had to start again


Totals = dict[tuple[str, ...], Total]


def add_up(jobs: Iterable[ClassAd], keys: Sequence[Expr], period: Period, now: int) -> Totals:
    totals: Totals = {}
    for job in jobs:
        runs = runs_of(job, job.integer("ServerTime", now))
        is_settled = job.integer("ShadowBday") or job.integer("CompletionDate")
        total = None
        for number, run in enumerate(runs, 1):
            inside = min(run.end, period.end) - max(run.start, period.start)
            if inside <= 0 and not period.start <= run.start < period.end:
                continue
            if total is None:
                total = totals.setdefault(tuple(_label(key, job) for key in keys), Total())
                total.jobs += 1
            used = run.core_seconds * inside / (run.end - run.start) if inside > 0 else 0.0
            total.runs += run.times
            total.core_seconds += used
            if number < len(runs) or not (
                is_settled or job.integer("JobStatus") == JobStatus.REMOVED
            ):
                total.evicted += used
    return totals


def usage_table(totals: Totals, names: Sequence[str]) -> Iterator[str]:
    whole = Total(*(sum(column) for column in zip(*map(_values, totals.values()), strict=True)))
    last = ("Total", *[""] * (len(names) - 1), *_cells(whole, whole.core_seconds, 2))
    columns = [*map(Column, names), *(Column(heading, align=">") for heading in _HEADINGS)]
    return table(columns, [*_rows(totals, 2), last])


def usage_csv(totals: Totals, names: Sequence[str]) -> str:
    text = io.StringIO()
    rows = [(*names, *_HEADINGS), *_rows(totals, 4)]
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def _rows(totals: Totals, decimals: int) -> Iterator[tuple[str, ...]]:
    whole = sum(total.core_seconds for total in totals.values())
    for labels, total in sorted(totals.items(), key=lambda row: (-row[1].core_seconds, row[0])):
        yield (*labels, *_cells(total, whole, decimals))


def _values(total: Total) -> Iterable[int]:
    return vars(total).values()


def _cells(total: Total, whole: float, decimals: int) -> tuple[str, ...]:
    hours = (f"{seconds / 3600:.{decimals}f}" for seconds in (total.core_seconds, total.evicted))
    percent = 100 * total.core_seconds / whole if whole else 0
    return str(total.jobs), str(total.runs), *hours, f"{percent:.1f}"


def _label(key: Expr, job: ClassAd) -> str:
    value = key.evaluate(job)
    return value if isinstance(value, str) else literal(value)


def _inert(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula, and users write these."""
    cell = printable(cell)
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
