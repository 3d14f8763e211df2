"""kuntur usage: prints the sums of `shared.client.usage` as a table or as CSV."""

import itertools
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from datetime import datetime

import click

from ...shared.classad import parse
from ...shared.client import Schedd
from ...shared.client.selection import expression, select
from ...shared.client.text import csv_text, printable
from ...shared.client.usage import Totals, UsagePeriod, UsageTotal, add_up, jobs_that_ran
from ...shared.errors import KunturError
from ..common_options import constraint_option, schedd_options
from ..options import CondorCommand, flag, option
from ..output.table import Column, print_lines, table

_SHORTHANDS = {"user": "AcctGroupUser ?: Owner", "group": 'AcctGroup ?: "<none>"'}
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_HEADINGS = ("Jobs", "Runs", "Core-hours", "Evicted core-hours", "Percent")


@click.command(cls=CondorCommand)
@click.argument("words", nargs=-1, metavar="[CLUSTER | CLUSTER.PROC | USER]...")
@option(
    "-by",
    multiple=True,
    metavar="user|group|EXPR",
    help="A row for each user (the default), group, or value of a job attribute or expression. "
    "May be repeated.",
)
@option(
    "-since",
    shortest="-s",
    metavar="WHEN",
    help="The period's start: a date such as 2031-03-01 or 2031-03-01T08:00, or an age such as "
    "12h, 30d or 4w.",
)
@option("-until", shortest="-u", metavar="WHEN", help="The period's end, which is not part of it.")
@constraint_option("-co")
@flag("-csv", "as_csv", help="Print CSV, without a row of totals.")
@flag("-global", "everywhere", shortest="-g", help="Of every submit host.")
@schedd_options
def command(
    words: Sequence[str],
    by: Sequence[str],
    since: str | None,
    until: str | None,
    constraints: Sequence[str],
    as_csv: bool,
    everywhere: bool,
    name: str | None,
    pool: str | None,
) -> None:
    """Report the core-hours that jobs held, by user, group or any job attribute.

    Every run counts, whether it finished, was evicted or is still going, as far as it falls in the
    period. For research against the rest: kuntur usage -by 'Research =?= true' -since 30d
    """
    now = int(time.time())
    period = UsagePeriod(
        _moment(since, now) if since else 0, _moment(until, now) if until else now + 1
    )
    if period.start >= period.end:
        raise KunturError("The period is empty: -since must be before -until, and in the past.")
    names = by or ["user"]
    keys = [expression(_SHORTHANDS.get(typed.lower(), typed), "-by") for typed in names]
    selection = select(words, constraints)
    hosts = [name]
    if everywhere:
        with Schedd(pool=pool) as local:
            hosts = [ad.string("Name") for ad in local.ads("schedds")]
    jobs = itertools.chain.from_iterable(
        jobs_that_ran(Schedd(host, pool), selection, keys, period) for host in hosts
    )
    totals = add_up(jobs, [parse(key) for key in keys], period, now)
    headings = [typed.capitalize() if typed.lower() in _SHORTHANDS else typed for typed in names]
    if as_csv:
        print(usage_csv(totals, headings), end="")
    else:
        print_lines(usage_table(totals, headings))


def _moment(typed: str, now: int) -> float:
    if age := re.fullmatch(r"([0-9]{1,9})([smhdw])", typed):
        return now - int(age[1]) * _UNITS[age[2]]
    try:
        return datetime.fromisoformat(typed).timestamp()
    except (ValueError, OverflowError):
        raise KunturError(
            f"{typed} is neither a date like 2031-03-01 nor an age like 30d."
        ) from None


def usage_table(totals: Totals, names: Sequence[str]) -> Iterator[str]:
    overall = UsageTotal(*map(sum, zip(*map(astuple, totals.values()), strict=True)))
    last = ("Total", *[""] * (len(names) - 1), *_cells(overall, overall.core_seconds, 2))
    columns = [*map(Column, names), *(Column(heading, align=">") for heading in _HEADINGS)]
    return table(columns, [*_rows(totals, 2), last])


def usage_csv(totals: Totals, names: Sequence[str]) -> str:
    return csv_text(map(printable, row) for row in [(*names, *_HEADINGS), *_rows(totals, 4)])


def _rows(totals: Totals, decimals: int) -> Iterator[tuple[str, ...]]:
    overall = sum(total.core_seconds for total in totals.values())
    for labels, total in sorted(totals.items(), key=lambda row: (-row[1].core_seconds, row[0])):
        yield (*labels, *_cells(total, overall, decimals))


def _cells(total: UsageTotal, overall: float, decimals: int) -> tuple[str, ...]:
    hours = (f"{seconds / 3600:.{decimals}f}" for seconds in (total.core_seconds, total.evicted))
    percent = 100 * total.core_seconds / overall if overall else 0
    return str(total.jobs), str(total.runs), *hours, f"{percent:.1f}"
