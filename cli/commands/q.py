"""condor_q"""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import click

from ...shared.client import RefusedError, Schedd
from ..options import CondorCommand, option, switch, unsupported, uses, without_effect
from ..output.choice import Output, output_options
from ..output.table import show
from ..queue_report import ANALYSES, STATUSES, Asked, QueueReport, show_file
from ..selecting import constraint_option, expression, schedd_options, select

Part = TypeVar("Part")


@click.command(cls=CondorCommand)
@click.argument("words", nargs=-1, metavar="[CLUSTER | CLUSTER.PROC | USER]...")
@constraint_option()
@option("-allusers", shortest="-al", is_flag=True, help="Show everyone's jobs.")
@option("-submitter", shortest="-s", metavar="USER", help="Show this user's jobs, on any schedd.")
@option("-limit", shortest="-lim", type=int, metavar="N", help="Show at most N jobs.")
@switch("-batch", shortest="-ba", help="Show a line for each batch. This is the default.")
@switch("-nobatch", shortest="-nob", help="Show a line for each job.")
@switch(
    "-dag",
    shortest="-da",
    help="With a DAG's job, show its nodes; with -nobatch, by name and beneath it.",
)
@switch("-run", "-running", shortest="-r", help="Show running jobs, and where they run.")
@switch("-idle", shortest="-id", help="Show idle jobs, and what they request.")
@switch("-hold", "-held", shortest="-ho", help="Show held jobs, and why they are held.")
@switch("-hold-codes", shortest="-hold-", help="Like -hold, with the reasons' codes.")
@option("-totals", shortest="-tot", is_flag=True, help="Show only the totals.")
@switch("-currentrun", shortest="-cur", help="RUN_TIME is that of the latest run, as by default.")
@switch("-cumulative-time", shortest="-cum", help="RUN_TIME is that of all runs together.")
@switch("-cputime", shortest="-cp", help="Show CPU_TIME in place of RUN_TIME.")
@switch(
    "-analyze",
    "-analyse",
    shortest="-an",
    modifiers=True,
    help="Say how many machines could run each job; with :summary, in one line for like jobs.",
)
@switch(
    "-better-analyze",
    "-better-analyse",
    shortest="-be",
    modifiers=True,
    help="Like -analyze, and count the slots that meet each condition of the Requirements.",
)
@switch(
    "-reverse-analyze",
    shortest="-rev",
    help="Analyze the other way round: count the jobs that each slot's START accepts.",
)
@option(
    "-machine",
    shortest="-mac",
    multiple=True,
    metavar="NAME",
    help="Analyze on this machine or slot.",
)
@option(
    "-mconstraint", shortest="-mc", multiple=True, metavar="EXPR", help="Analyze on such slots."
)
@output_options
@option("-global", "everywhere", shortest="-g", is_flag=True, help="Ask every schedd of the pool.")
@option("-schedd-constraint", shortest="-sc", metavar="EXPR", help="Ask every such schedd.")
@option("-userlog", shortest="-userl", metavar="LOG", help="Show the jobs of this event log.")
@option("-jobads", shortest="-joba", metavar="FILE", help="Show jobs saved by -long or -json.")
@schedd_options
@without_effect("-stream-results", "-af and -long print jobs as they come.", shortest="-str")
@without_effect("-nouserprios", "The analysis ignores user priorities.", shortest="-nou")
@without_effect("-verbose", "-better-analyze gives the most detail.", shortest="-verb")
@unsupported("-unmatchable", "Use -analyze:summary.", shortest="-unm")
@unsupported("-autocluster", "Use -analyze:summary.", shortest="-au")
@unsupported("-io", "Use -af BytesSent BytesRecvd.")
@unsupported("-goodput", "Use -af RemoteWallClockTime CommittedTime.", shortest="-good")
@unsupported("-grid", "It has no grid universe.", shortest="-gr")
@unsupported("-factory", "The TOTAL column counts jobs that are still to come.", shortest="-fac")
@unsupported("-jobset", "Use batch names.")
@unsupported("-slotads", "It analyzes the slots of a running pool.", shortest="-slot")
@unsupported("-userprios", "The analysis ignores user priorities.", shortest="-userp")
def command(**options: Any) -> None:
    """Show the jobs in the queue.

    With no job, cluster or user named, you see your own jobs, in batches: those of one batch name,
    or of one cluster. The states are I idle, R running, H held, S suspended, C completed,
    X removed, and < or > while files are transferred. Jobs that have left the queue are shown by
    condor_history.
    """
    views = {use.name for use in uses(*STATUSES)}
    if len(views) > 1:
        raise click.UsageError(f"{' and '.join(sorted(views))} cannot go together")
    asked = Asked(**options, view=views.pop() if views else "")
    output = Output()
    selection = select(asked.words, asked.constraints)
    if asked.userlog or asked.jobads:
        show_file(asked, selection, output)
        return
    silent: list[str] = []

    def each(ask: Callable[[QueueReport], Iterable[Part]]) -> Iterator[Part]:
        def of(schedd: Schedd) -> Iterable[Part]:
            return ask(QueueReport(schedd, asked, selection, output.is_view))

        return _answers(asked, of, silent)

    if uses(*ANALYSES):
        show(each(QueueReport.analysis))
    elif not output.is_view:
        output.write(each(lambda queue: queue.ads(output.projection)))
    elif not sum(each(lambda queue: [queue.show(output.width)])) and not silent:
        print("All queues are empty")
    if silent:
        sys.exit(1)


def _answers(
    asked: Asked, ask: Callable[[Schedd], Iterable[Part]], silent: list[str]
) -> Iterator[Part]:
    """Of several schedds, one that fails is reported, added to `silent` and passed over."""
    with Schedd(asked.name, asked.pool) as first:
        if asked.everywhere or asked.schedd_constraint:
            condition = expression(asked.schedd_constraint) if asked.schedd_constraint else ""
            names = {ad.string("Name") for ad in first.ads("schedds", condition)}
        elif asked.submitter and not asked.name:
            from ...shared.classad import literal

            user = literal(asked.submitter.partition("@")[0])
            ads = first.ads("submitters", f"splitUserName(Name)[0] == {user}")
            names = {first.info().name, *(ad.string("ScheddName") for ad in ads)} - {""}
        else:
            yield from ask(first)
            return
    for name in sorted(names):
        with Schedd(name, asked.pool, first.config) as schedd:
            try:
                yield from ask(schedd)
            except RefusedError as error:
                print(f"-- {error}", file=sys.stderr)
                silent.append(name)
