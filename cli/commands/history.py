"""condor_history"""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import click

from ...shared.classad import ClassAd, is_true, parse
from ...shared.client import Schedd
from ..options import CondorCommand, option, switch, unsupported, uses, without_effect
from ..output.choice import Output, output_options
from ..output.table import show
from ..selecting import constraint_option, expression, is_id, schedd_options, select
from ..views.jobs import HISTORY_PROJECTION, history_table


@click.command(cls=CondorCommand)
@click.argument("words", nargs=-1, metavar="[CLUSTER | CLUSTER.PROC | USER]...")
@constraint_option()
@option("-limit", "-match", shortest="-lim", type=int, metavar="N", help="Show at most N jobs.")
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
@option("-scanlimit", shortest="-sca", type=int, metavar="N", help="Look at no more than N jobs.")
@switch("-forwards", shortest="-forw", help="Oldest first.")
@switch(
    "-backwards",
    shortest="-b",
    help="Newest first, as by default.",
)
@option(
    "-file",
    shortest="-fi",
    metavar="FILE",
    help="Read the jobs from saved -long or -json output, or from an HTCondor history file.",
)
@option("-userlog", shortest="-u", metavar="LOG", help="Show every job of this event log.")
@output_options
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
    name: str | None,
    pool: str | None,
) -> None:
    """Show the jobs that have left the queue, newest first.

    A job is here from the moment that it completes (C) or is removed (X) and leaves condor_q.
    """
    output = Output()
    selection = select(words, constraints)
    order = uses("-forwards", "-backwards")
    forwards = bool(order) and order[-1].name == "-forwards"
    stop = _stop_condition(since, completedsince)
    if file or userlog:
        from ..filed_jobs import among, logged_jobs, saved_jobs

        filed = logged_jobs(userlog) if userlog else saved_jobs(file or "")
        # As in HTCondor, a log's jobs come oldest first.
        in_order = filed if forwards or (userlog and not order) else filed[::-1]
        scanned = _until(stop, in_order[: _positive(scanlimit)])
        _print(itertools.islice(among(scanned, selection), _positive(limit)), output)
        return
    with Schedd(name, pool) as schedd:
        jobs = schedd.history(
            selection,
            HISTORY_PROJECTION if output.is_view else output.projection,
            _positive(limit),
            since=stop,
            scan_limit=_positive(scanlimit),
            forwards=forwards,
        )
        _print(jobs, output)


def _print(jobs: Iterator[ClassAd], output: Output) -> None:
    first = list(itertools.islice(jobs, 1))  # so that a failure comes before any heading
    jobs = itertools.chain(first, jobs)
    if output.is_view:
        show(history_table(jobs), output.width)
    elif output.form == "json" and not first:
        print("[\n]")
    else:
        output.write(jobs)


def _until(condition: str, jobs: Iterable[ClassAd]) -> Iterator[ClassAd]:
    stop = parse(condition or "false")
    return itertools.takewhile(lambda job: not is_true(stop.evaluate(job)), jobs)


def _positive(limit: int | None) -> int | None:
    return limit if limit and limit > 0 else None


def _stop_condition(since: str | None, completed_since: int | None) -> str:
    conditions = []
    if since and is_id(since):
        named = select([since])
        conditions += [f"ClusterId == {cluster}" for cluster in named.clusters]
        conditions += [
            f"ClusterId == {cluster} && ProcId == {proc}" for cluster, proc in named.jobs
        ]
    elif since:
        conditions.append(expression(since, "-since"))
    if completed_since is not None:
        conditions.append(f"CompletionDate > 0 && CompletionDate <= {completed_since}")
    return " || ".join(f"({condition})" for condition in conditions)
