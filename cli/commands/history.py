"""condor_history: shows jobs that have left the queue, or those of a file."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import click

from ...shared.classad import ClassAd, is_true, parse
from ...shared.client import Schedd
from ...shared.client.selection import expression, narrowed, parse_id, select
from ...shared.job.ids import JobId
from ..common_options import constraint_option, limit_option, schedd_options
from ..options import (
    CondorCommand,
    last_used,
    option,
    switch,
    unsupported,
    without_effect,
)
from ..output.options import Output, output_options, print_format_option
from ..output.table import print_lines
from ..views.jobs import HISTORY_PROJECTION, history_table

if TYPE_CHECKING:
    from ..views.custom import CustomView


@click.command(cls=CondorCommand)
@click.argument("words", nargs=-1, metavar="[CLUSTER | CLUSTER.PROC | USER]...")
@constraint_option()
@limit_option("-limit", "-match", shortest="-lim", help="Show at most N jobs.")
@option(
    "-since",
    shortest="-si",
    metavar="ID|EXPR",
    help="Stop at this job or cluster, or at the first job for which EXPR is true.",
)
@option(
    "-completedsince",
    shortest="-completed",
    type=int,
    metavar="TIME",
    help="Stop at the first job that completed at or before this Unix time.",
)
@limit_option("-scanlimit", shortest="-sca", help="Look at no more than N jobs.")
@switch("-forwards", shortest="-forw", help="Oldest first.")
@switch("-backwards", shortest="-b", help="Newest first, as by default.")
@option(
    "-file",
    shortest="-fi",
    metavar="FILE",
    help="Read the jobs from saved -long or -json output, or from an HTCondor history file.",
)
@option("-userlog", shortest="-u", metavar="LOG", help="Show every job of this event log.")
@output_options
@print_format_option
@schedd_options
@without_effect("-local", "The local schedd is asked by default.", shortest="-loc")
@without_effect("-stream-results", "Jobs are printed as they come.", shortest="-str")
@unsupported("-search", "Name one file with -file.", shortest="-sea")
@unsupported("-startd", "Machines keep no history.", shortest="-sta")
@unsupported("-epochs", "A job's event log has each of its runs.", shortest="-ep")
def command(
    words: Sequence[str],
    constraints: Sequence[str],
    limit: int | None,
    since: str | None,
    completedsince: int | None,
    scanlimit: int | None,
    file: str | None,
    userlog: str | None,
    print_format: str | None,
    name: str | None,
    pool: str | None,
) -> None:
    """Show the jobs that have left the queue, newest first.

    A job is here from the moment that it completes (C) or is removed (X) and leaves condor_q.
    """
    output = Output()
    selection, custom = select(words, constraints), None
    if print_format is not None:
        from ..views.custom import CustomView

        custom = CustomView(print_format)
        selection = narrowed(selection, custom.format.constraint)
    order = last_used("-forwards", "-backwards")
    forwards = order == "-forwards"
    stop = _stop_condition(since, completedsince)
    if file or userlog:
        from ...shared.client.saved_jobs import among, logged_jobs, saved_jobs

        filed = logged_jobs(userlog) if userlog else saved_jobs(file or "")
        # As in HTCondor, a log's jobs come oldest first.
        in_order = filed if forwards or (userlog and not order) else filed[::-1]
        scanned = _until(stop, in_order[:scanlimit])
        _print(itertools.islice(among(scanned, selection), limit), output, custom)
        return
    view_projection = custom.projection if custom else HISTORY_PROJECTION
    with Schedd(name, pool) as schedd:
        jobs = schedd.history(
            selection,
            view_projection if output.is_view else output.projection,
            limit,
            since=stop,
            scan_limit=scanlimit,
            forwards=forwards,
        )
        _print(jobs, output, custom)


def _print(jobs: Iterator[ClassAd], output: Output, custom: "CustomView | None") -> None:
    first = list(itertools.islice(jobs, 1))  # so that a failure comes before any heading
    jobs = itertools.chain(first, jobs)
    if output.is_view and custom:
        custom.write(jobs, output.width)
    elif output.is_view:
        print_lines(history_table(jobs), output.width)
    elif output.form == "json" and not first:
        print("[\n]")
    else:
        output.write(jobs)


def _until(condition: str, jobs: Iterable[ClassAd]) -> Iterator[ClassAd]:
    stop = parse(condition or "false")
    return itertools.takewhile(lambda job: not is_true(stop.evaluate(job)), jobs)


def _stop_condition(since: str | None, completed_since: int | None) -> str:
    conditions = []
    if isinstance(named := parse_id(since or ""), JobId):
        conditions.append(f"ClusterId == {named.cluster} && ProcId == {named.proc}")
    elif named is not None:
        conditions.append(f"ClusterId == {named}")
    elif since:
        conditions.append(expression(since, "-since"))
    if completed_since is not None:
        conditions.append(f"CompletionDate > 0 && CompletionDate <= {completed_since}")
    return " || ".join(f"({condition})" for condition in conditions)
