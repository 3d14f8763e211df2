"""kuntur results: prints the table that `shared.client.results` makes."""

import json
import sys
from collections.abc import Sequence

import click

from ...shared.client import Schedd
from ...shared.client.dropped import missing_rows_warnings
from ...shared.client.results.table import NOTE, ResultTable, result_table
from ...shared.client.text import plural, printable, truncate
from ..options import CondorCommand, flag, option
from ..output.table import Column, print_lines, table
from ..output.warnings import warn

_CELL_CHARACTERS = 60


@click.command(cls=CondorCommand)
@click.argument("cluster", type=click.IntRange(0, 2**53), metavar="CLUSTER")
@option(
    "--from",
    "patterns",
    multiple=True,
    metavar="PATTERN",
    help="Add the fields of each job's own JSON or one-row CSV file, such as '$(name).json'. "
    "May be repeated.",
)
@flag("--csv", "as_csv", help="Print CSV.")
@flag("--json", "as_json", help="Print a JSON list, with an object for each job.")
@flag("--anyway", help="Also read the files that seem to be another job's.")
def command(
    cluster: int, patterns: Sequence[str], as_csv: bool, as_json: bool, anyway: bool
) -> None:
    """Print a row for each job of a cluster: its variables, outcome, time, memory and machine.

    After `kuntur rerun`, a row shows the job's latest run. A DAG has the rows of its nodes. A
    PATTERN starts from the job's folder, and has the macros of a submit file; put it in single
    quotes. If a job's file cannot be used, its row has a note that says why.
    """
    if as_csv and as_json:
        raise click.UsageError("--csv cannot go with --json")
    with Schedd() as schedd:
        results = result_table(schedd, cluster, patterns, anyway=anyway)
        for warning in missing_rows_warnings(schedd, cluster):
            warn(warning)
    if as_json:
        print("[\n" + ",\n".join(map(json.dumps, results.rows())) + "\n]")
    elif as_csv:
        print(results.to_csv(), end="")
    else:
        print_lines(_lines(results))
    if notes := results.notes():
        summary = (
            f"Results are missing for {plural(len(notes), 'job')}; the column `{NOTE}` says why"
        )
        print(printable(f"{summary}. The first: {notes[0]}"), file=sys.stderr)


def _lines(results: ResultTable) -> list[str]:
    limits = [sys.maxsize if name == NOTE else _CELL_CHARACTERS for name in results.columns]
    rows = (map(truncate, row, limits) for row in results.text_rows())
    padded = [[f"{cell} " for cell in row] for row in rows]
    return [line.rstrip() for line in table([Column(f"{n} ") for n in results.columns], padded)]
