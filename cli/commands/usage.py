"""kuntur usage"""

import itertools
import re
import time
from collections.abc import Iterator, Sequence
from datetime import datetime

import click

from ...shared.classad import ClassAd, parse
from ...shared.client import Schedd, Selection
from ...shared.errors import KunturError
from ...shared.job.runs import RUN_ATTRIBUTES
from ...shared.job.status import Universe
from ..options import CondorCommand, option
from ..output.table import show
from ..selecting import constraint_option, expression, job_id, narrowed, schedd_options, select
from ..views.usage import Period, add_up, usage_csv, usage_table

_SHORTHANDS = {"user": "AcctGroupUser ?: Owner", "group": 'AcctGroup ?: "<none>"'}
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_ALSO_NEEDED = ("ClusterId", "ProcId", "JobStatus", "CompletionDate")
_ON_MACHINES = f"JobUniverse != {Universe.LOCAL:d} && JobUniverse != {Universe.SCHEDULER:d}"
# A removed job may run on for a while after its last change of status.
_LONGEST_VACATE_SECONDS = 86400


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
@option("-csv", "as_csv", is_flag=True, help="Print CSV, without a row of totals.")
@option("-global", "everywhere", shortest="-g", is_flag=True, help="Of every submit host.")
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
    period = Period(_moment(since, now) if since else 0, _moment(until, now) if until else now + 1)
    if period.start >= period.end:
        raise KunturError("The period is empty: -since must be before -until, and in the past.")
    names = by or ["user"]
    keys = [expression(_SHORTHANDS.get(typed.lower(), typed), "-by") for typed in names]
    selection = narrowed(select(words, constraints), f"JobCurrentStartDate > 0 && {_ON_MACHINES}")
    hosts = [name]
    if everywhere:
        with Schedd(pool=pool) as local:
            hosts = [ad.string("Name") for ad in local.ads("schedds")]
    projection = [*keys, *RUN_ATTRIBUTES, *_ALSO_NEEDED]
    jobs = itertools.chain.from_iterable(
        _jobs(Schedd(host, pool), selection, projection, period) for host in hosts
    )
    totals = add_up(jobs, [parse(key) for key in keys], period, now)
    headings = [typed.capitalize() if typed.lower() in _SHORTHANDS else typed for typed in names]
    if as_csv:
        print(usage_csv(totals, headings), end="")
    else:
        show(usage_table(totals, headings))


def _jobs(
    schedd: Schedd, selection: Selection, projection: list[str], period: Period
) -> Iterator[ClassAd]:
    """The queue comes first, so that a job which leaves it meanwhile is met twice, not missed."""
    recent = f"EnteredCurrentStatus >= {int(period.start) - _LONGEST_VACATE_SECONDS}"
    with schedd:
        queued = set()
        for job in schedd.query(selection, projection):
            queued.add(job_id(job))
            yield job
        past = schedd.history(narrowed(selection, recent), projection)
        yield from (job for job in past if job_id(job) not in queued)


def _moment(typed: str, now: int) -> float:
    if age := re.fullmatch(r"([0-9]{1,9})([smhdw])", typed):
        return now - int(age[1]) * _UNITS[age[2]]
    try:
        return datetime.fromisoformat(typed).timestamp()
    except (ValueError, OverflowError):
        raise KunturError(
            f"{typed} is neither a date like 2031-03-01 nor an age like 30d."
        ) from None
