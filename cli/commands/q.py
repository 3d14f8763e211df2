"""condor_q: shows the jobs in the queue.

The default view reads no ad, so the modules for ads are imported only by the other views.
"""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click

from ...shared.client import QueueSummary, RefusedError, Schedd, Selection
from ...shared.client.job_ads import job_id
from ...shared.client.selection import all_of, expression, narrowed, select, with_nodes
from ...shared.config.settings import tools as settings
from ...shared.errors import KunturError
from ...shared.job.status import ON_A_MACHINE, JobStatus
from ..common_options import constraint_option, limit_option, schedd_options
from ..options import (
    CondorCommand,
    flag,
    last_used,
    option,
    switch,
    unsupported,
    uses,
    without_effect,
)
from ..output.options import Output, output_options, print_format_option
from ..output.table import print_lines
from ..views import queue as queue_views

if TYPE_CHECKING:
    from ...shared.classad import ClassAd
    from ..views.custom import CustomView
    from ..views.jobs import Clock, JobField

_STATUSES = {
    "-run": ON_A_MACHINE,
    "-idle": (JobStatus.IDLE,),
    "-hold": (JobStatus.HELD,),
    "-hold-codes": (JobStatus.HELD,),
}
_ANALYSES = ("-analyze", "-better-analyze", "-reverse-analyze")
_CLOCKS: dict[str, Clock] = {"-cputime": "cpu", "-cumulative-time": "cumulative"}


Part = TypeVar("Part")


@click.command(cls=CondorCommand)
@click.argument("words", nargs=-1, metavar="[CLUSTER | CLUSTER.PROC | USER]...")
@constraint_option()
@flag("-allusers", shortest="-al", help="Show everyone's jobs.")
@option("-submitter", shortest="-s", metavar="USER", help="Show this user's jobs, on any schedd.")
@limit_option("-limit", shortest="-lim", help="Show at most N jobs.")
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
@flag("-totals", shortest="-tot", help="Show only the totals.")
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
@print_format_option
@flag("-global", "everywhere", shortest="-g", help="Ask every schedd of the pool.")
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
@unsupported("-jobset", "Use `htcondor jobset list`.")
@unsupported("-slotads", "It analyzes the slots of a running pool.", shortest="-slot")
@unsupported("-userprios", "The analysis ignores user priorities.", shortest="-userp")
def command(print_format: str | None, **given: Any) -> None:
    """Show the jobs in the queue.

    With no job, cluster or user named, you see your own jobs, in batches: those of one batch name,
    or of one cluster. The states are I idle, R running, H held, S suspended, C completed,
    X removed, and < or > while files are transferred. Jobs that have left the queue are shown by
    condor_history.
    """
    views = {use.name for use in uses(*_STATUSES)}
    if len(views) > 1:
        raise click.UsageError(f"{' and '.join(sorted(views))} cannot go together")
    output = Output()
    custom = None if print_format is None else _custom_view(print_format)
    options = QueueOptions(**given, view=views.pop() if views else "", custom=custom)
    selection = select(options.words, options.constraints)
    if custom:
        selection = narrowed(selection, custom.format.constraint)
    if options.userlog or options.jobads:
        _show_file(options, selection, output)
        return
    failed: list[str] = []

    def each(ask: Callable[[QueueReport], Iterable[Part]]) -> Iterator[Part]:
        def of(schedd: Schedd) -> Iterable[Part]:
            return ask(QueueReport(schedd, options, selection, output.is_view))

        return _answers(options, of, failed)

    if uses(*_ANALYSES):
        print_lines(each(QueueReport.analysis))
    elif not output.is_view:
        output.write(each(lambda queue: queue.ads(output.projection)))
    elif not sum(each(lambda queue: [queue.show(output.width)])) and not failed:
        print("All queues are empty")
    if failed:
        sys.exit(1)


def _custom_view(path: str) -> CustomView:
    from ..views.custom import CustomView

    if last_used("-batch", "-nobatch") == "-batch":
        raise click.UsageError("-batch cannot go with -print-format")
    return CustomView(path, _clock(), of_dags=bool(uses("-dag")))


def _answers(
    options: QueueOptions, ask: Callable[[Schedd], Iterable[Part]], failed: list[str]
) -> Iterator[Part]:
    """Ask each schedd that the options name. Of several, one that fails is added to `failed`."""
    with Schedd(options.name, options.pool) as first:
        if options.everywhere or options.schedd_constraint:
            condition = expression(options.schedd_constraint) if options.schedd_constraint else ""
            names = {ad.string("Name") for ad in first.ads("schedds", condition)}
        elif options.submitter and not options.name:
            from ...shared.classad import literal

            user = literal(options.submitter.partition("@")[0])
            ads = first.ads("submitters", f"splitUserName(Name)[0] == {user}")
            names = {first.info().name, *(ad.string("ScheddName") for ad in ads)} - {""}
        else:
            yield from ask(first)
            return
    for name in sorted(names):
        with Schedd(name, options.pool, first.config) as schedd:
            try:
                yield from ask(schedd)
            except RefusedError as error:
                print(f"-- {error}", file=sys.stderr)
                failed.append(name)


class QueueOptions(NamedTuple):
    """The options of condor_q. `view` is the one of _STATUSES that was given."""

    words: Sequence[str]
    constraints: Sequence[str]
    allusers: bool
    submitter: str | None
    limit: int | None
    everywhere: bool
    schedd_constraint: str | None
    name: str | None
    pool: str | None
    totals: bool
    machine: Sequence[str]
    mconstraint: Sequence[str]
    userlog: str | None
    jobads: str | None
    view: str
    custom: CustomView | None  # of -print-format


class QueueReport:
    """Asks one schedd for what the options select, and shows it."""

    def __init__(
        self, schedd: Schedd, options: QueueOptions, selection: Selection, is_view: bool
    ) -> None:
        self._schedd = schedd
        self._options = options
        self._info = schedd.info()
        self._limit = options.limit
        is_batch_view = is_view and self._in_batches() and not uses(*_ANALYSES)
        if (selection.clusters or selection.jobs) and (uses("-dag") or is_batch_view):
            selection = with_nodes(schedd, selection)
        anyone = options.words or options.submitter or options.allusers or self._info.is_superuser
        self._own_only = not anyone and schedd.config[settings.CONDOR_Q_ONLY_MY_JOBS]
        if self._own_only:
            selection = selection._replace(owners=[self._info.user])
        elif options.submitter:
            from ...shared.classad import literal

            selection = narrowed(
                selection, f"Owner == {literal(options.submitter.partition('@')[0])}"
            )
        self._selection = _in_view(selection, options.view)

    def jobs(self, projection: Sequence[str] | None) -> Iterator[ClassAd]:
        return self._schedd.query(self._selection, projection, self._limit)

    def ads(self, projection: Sequence[str] | None) -> Iterator[ClassAd]:
        if self._options.totals:
            return iter([queue_views.totals_ad(self.summary)])
        return self.jobs(projection)

    @cached_property
    def summary(self) -> QueueSummary:
        if self._limit and (ids := [job_id(job) for job in self.jobs(["ClusterId", "ProcId"])]):
            return self._schedd.summarize(Selection(jobs=ids))
        lists_batches = self._in_batches() and not self._options.totals
        totals_only = not (lists_batches or self._options.everywhere)
        return self._schedd.summarize(self._selection, totals_only=totals_only)

    def show(self, width: int | None) -> bool:
        """Print the banner, table and totals. False if the queue is left out for being empty."""
        options = self._options
        if options.everywhere and not self.summary.batches:
            return False
        custom, in_batches = options.custom, self._in_batches()
        if not custom or custom.format.has_title:
            print_lines(queue_views.banner(self._info, time.time(), options.submitter))
        if custom and not options.totals:
            custom.write(self.jobs(custom.projection), width)
            if not custom.format.has_summary:
                return True
            print()
        elif not options.totals:
            print_lines(self._batches(width) if in_batches else self._job_lines(), width)
            if options.view in ("-run", "-idle") and not in_batches:
                return True
            print()
        print_lines(
            queue_views.total_lines(self.summary, self._info.user if self._own_only else None)
        )
        return True

    def analysis(self) -> Iterator[str]:
        from ...shared.classad import literal
        from ..views.analysis import analysis_lines, reverse_lines, summary_table

        kinds, detailed = _analysis_kinds(), bool(uses("-better-analyze"))
        names = [literal(name) for name in self._options.machine]
        named = " || ".join(f"Name == {name} || Machine == {name}" for name in names)
        condition = all_of([named, *map(expression, self._options.mconstraint)])
        slots, jobs = list(self._schedd.ads("slots", condition)), list(self.jobs(None))
        yield from queue_views.banner(self._info, None)
        if "reverse" in kinds:
            yield from reverse_lines(jobs, slots, detailed)
        elif "summary" in kinds:
            yield from summary_table(jobs, slots)
        else:
            yield from analysis_lines(jobs, slots, detailed)

    def _in_batches(self) -> bool:
        if self._options.custom:
            return False
        if chosen := last_used("-batch", "-nobatch"):
            return chosen == "-batch"
        by_default = self._schedd.config[settings.CONDOR_Q_DASH_BATCH_IS_DEFAULT]
        return by_default and not self._options.view and not uses("-currentrun", *_CLOCKS)

    def _batches(self, width: int | None) -> list[str]:
        whole_batches = not self._options.view and not self._selection.jobs
        return queue_views.batch_table(self.summary.batches, whole_batches, width)

    def _job_lines(self) -> Iterator[str]:
        from ..views import jobs as job_views

        fields = _fields(self._options.view)
        projection = job_views.projection(fields)
        if uses("-dag"):
            return job_views.tree_table(fields, self.jobs([*projection, *job_views.TREE_NEEDS]))
        return job_views.job_table(fields, self.jobs(projection))


def _show_file(options: QueueOptions, selection: Selection, output: Output) -> None:
    from ...shared.client.saved_jobs import among, logged_jobs, saved_jobs
    from ..views import jobs as job_views

    if rivals := uses(*_ANALYSES, "-batch", "-dag"):
        raise click.UsageError(f"{rivals[0].name} cannot go with -userlog or -jobads")
    filed = logged_jobs(options.userlog) if options.userlog else saved_jobs(options.jobads or "")
    jobs = list(among(filed, _in_view(selection, options.view)))[: options.limit]
    if not output.is_view:
        output.write(jobs)
        return
    source = f"Userlog: {options.userlog}" if options.userlog else f"File: {options.jobads}"
    custom = options.custom
    if not custom or custom.format.has_title:
        print_lines(queue_views.source_banner(f"-- {source}", time.time()))
    if custom and not options.totals:
        custom.write(jobs, output.width)
        if not custom.format.has_summary:
            return
        print()
    elif not options.totals:
        print_lines([*job_views.job_table(_fields(options.view), jobs), ""], output.width)
    print_lines([queue_views.query_total(Counter(job.integer("JobStatus") for job in jobs)), ""])


def _in_view(selection: Selection, view: str) -> Selection:
    statuses = (f"JobStatus == {status:d}" for status in _STATUSES.get(view, ()))
    return narrowed(selection, " || ".join(statuses))


def _clock() -> Clock:
    return _CLOCKS.get(last_used(*_CLOCKS), "current")


def _fields(view: str) -> list[JobField]:
    from ..views import jobs as job_views

    clock = _clock()
    return {
        "": job_views.all_fields(clock),
        "-run": job_views.running_fields(clock),
        "-idle": job_views.idle_fields(),
        "-hold": job_views.held_fields(),
        "-hold-codes": job_views.held_fields(codes=True),
    }[view]


def _analysis_kinds() -> set[str]:
    kinds = {"reverse"} if uses("-reverse-analyze") else set()
    for word in [word for use in uses(*_ANALYSES) for word in use.modifiers.split(",") if word]:
        if not (meant := {kind for kind in ("summary", "reverse") if kind.startswith(word)}):
            raise KunturError(f"Error: -analyze takes :summary or :reverse, not :{word}.")
        kinds |= meant
    if len(kinds) > 1:
        raise click.UsageError("a reverse analysis has no :summary")
    return kinds
