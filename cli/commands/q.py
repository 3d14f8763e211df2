"""condor_q"""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import click

from ...shared.classad import ClassAd, literal
from ...shared.client import RefusedError, Schedd, Selection, Summary
from ...shared.config.settings import commands as settings
from ...shared.errors import KunturError
from ...shared.job.status import JobStatus
from ..options import CondorCommand, option, switch, unsupported, uses, without_effect
from ..output.choice import Output, output_options
from ..output.table import show
from ..selecting import (
    all_of,
    constraint_option,
    expression,
    job_id,
    narrowed,
    schedd_options,
    select,
)
from ..views import dags as dag_views
from ..views import jobs as job_views
from ..views import queue as queue_views

Part = TypeVar("Part")

_STATUSES = {
    "-run": job_views.ON_A_MACHINE,
    "-idle": (JobStatus.IDLE,),
    "-hold": (JobStatus.HELD,),
    "-hold-codes": (JobStatus.HELD,),
}
_ANALYSES = ("-analyze", "-better-analyze", "-reverse-analyze")
_CLOCKS: dict[str, job_views.Clock] = {"-cputime": "cpu", "-cumulative-time": "cumulative"}


class _Asked(NamedTuple):
    """The options, where `view` is the one of _STATUSES that was given."""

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

    @property
    def most(self) -> int | None:
        return self.limit if self.limit and self.limit > 0 else None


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
    views = {use.name for use in uses(*_STATUSES)}
    if len(views) > 1:
        raise click.UsageError(f"{' and '.join(sorted(views))} cannot go together")
    asked = _Asked(**options, view=views.pop() if views else "")
    output = Output()
    selection = select(asked.words, asked.constraints)
    if asked.userlog or asked.jobads:
        _show_file(asked, selection, output)
        return
    silent: list[str] = []

    def each(ask: Callable[[_Queue], Iterable[Part]]) -> Iterator[Part]:
        def of(schedd: Schedd) -> Iterable[Part]:
            return ask(_Queue(schedd, asked, selection, output.is_view))

        return _answers(asked, of, silent)

    if uses(*_ANALYSES):
        show(each(_Queue.analysis))
    elif not output.is_view:
        output.write(each(lambda queue: queue.ads(output.projection)))
    elif not sum(each(lambda queue: [queue.show(output.width)])) and not silent:
        print("All queues are empty")
    if silent:
        sys.exit(1)


def _answers(
    asked: _Asked, ask: Callable[[Schedd], Iterable[Part]], silent: list[str]
) -> Iterator[Part]:
    """Of several schedds, one that fails is reported, added to `silent` and passed over."""
    with Schedd(asked.name, asked.pool) as first:
        if asked.everywhere or asked.schedd_constraint:
            condition = expression(asked.schedd_constraint) if asked.schedd_constraint else ""
            names = {ad.string("Name") for ad in first.ads("schedds", condition)}
        elif asked.submitter and not asked.name:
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


class _Queue:
    """One schedd's share of the answer."""

    def __init__(self, schedd: Schedd, asked: _Asked, selection: Selection, is_view: bool) -> None:
        self._schedd = schedd
        self._asked = asked
        self._info = schedd.info()
        self._limit = asked.most
        is_batch_view = is_view and self._in_batches() and not uses(*_ANALYSES)
        if uses("-dag") or is_batch_view:
            selection = dag_views.with_nodes(schedd, selection)
        anyone = asked.words or asked.submitter or asked.allusers or self._info.is_superuser
        self._own_only = not anyone and schedd.config[settings.CONDOR_Q_ONLY_MY_JOBS]
        if self._own_only:
            selection = selection._replace(owners=[self._info.user])
        elif asked.submitter:
            selection = narrowed(
                selection, f"Owner == {literal(asked.submitter.partition('@')[0])}"
            )
        self._selection = _in_view(selection, asked.view)

    def jobs(self, projection: Sequence[str] | None) -> Iterator[ClassAd]:
        return self._schedd.query(self._selection, projection, self._limit)

    def ads(self, projection: Sequence[str] | None) -> Iterator[ClassAd]:
        if self._asked.totals:
            return iter([queue_views.totals_ad(self.summary)])
        return self.jobs(projection)

    @cached_property
    def summary(self) -> Summary:
        if self._limit and (ids := [job_id(job) for job in self.jobs(["ClusterId", "ProcId"])]):
            return self._schedd.summarize(Selection(jobs=ids))
        return self._schedd.summarize(self._selection)

    def show(self, width: int | None) -> bool:
        """False if it is left out for being empty."""
        asked = self._asked
        if asked.everywhere and not self.summary.batches:
            return False
        show(queue_views.banner(self._info, time.time(), asked.submitter))
        in_batches = self._in_batches()
        if not asked.totals:
            show(self._batches(width) if in_batches else self._job_lines(), width)
            if asked.view in ("-run", "-idle") and not in_batches:
                return True
            print()
        show(queue_views.total_lines(self.summary, self._info.user if self._own_only else None))
        return True

    def analysis(self) -> Iterator[str]:
        from ..views.analysis import analysis_lines, reverse_lines, summary_table

        kinds, detailed = _analysis_kinds(), bool(uses("-better-analyze"))
        names = [literal(name) for name in self._asked.machine]
        named = " || ".join(f"Name == {name} || Machine == {name}" for name in names)
        condition = all_of([named, *map(expression, self._asked.mconstraint)])
        slots, jobs = list(self._schedd.ads("slots", condition)), list(self.jobs(None))
        yield from queue_views.banner(self._info, None)
        if "reverse" in kinds:
            yield from reverse_lines(jobs, slots, detailed)
        elif "summary" in kinds:
            yield from summary_table(jobs, slots)
        else:
            yield from analysis_lines(jobs, slots, detailed)

    def _in_batches(self) -> bool:
        if chosen := uses("-batch", "-nobatch"):
            return chosen[-1].name == "-batch"
        by_default = self._schedd.config[settings.CONDOR_Q_DASH_BATCH_IS_DEFAULT]
        return by_default and not self._asked.view and not uses("-currentrun", *_CLOCKS)

    def _batches(self, width: int | None) -> list[str]:
        whole_batches = not self._asked.view and not self._selection.jobs
        return queue_views.batch_table(self.summary.batches, whole_batches, width)

    def _job_lines(self) -> Iterator[str]:
        fields = _fields(self._asked.view)
        projection = job_views.projection(fields)
        if uses("-dag"):
            return dag_views.tree_table(fields, self.jobs([*projection, *dag_views.NEEDS]))
        return job_views.job_table(fields, self.jobs(projection))


def _show_file(asked: _Asked, selection: Selection, output: Output) -> None:
    from ..filed_jobs import among, logged_jobs, saved_jobs

    if rivals := uses(*_ANALYSES, "-batch", "-dag"):
        raise click.UsageError(f"{rivals[0].name} cannot go with -userlog or -jobads")
    filed = logged_jobs(asked.userlog) if asked.userlog else saved_jobs(asked.jobads or "")
    jobs = list(among(filed, _in_view(selection, asked.view)))[: asked.most]
    if not output.is_view:
        output.write(jobs)
        return
    source = f"Userlog: {asked.userlog}" if asked.userlog else f"File: {asked.jobads}"
    show(queue_views.source_banner(f"-- {source}", time.time()))
    if not asked.totals:
        show([*job_views.job_table(_fields(asked.view), jobs), ""], output.width)
    show([queue_views.query_total(Counter(job.integer("JobStatus") for job in jobs)), ""])


def _in_view(selection: Selection, view: str) -> Selection:
    statuses = (f"JobStatus == {status:d}" for status in _STATUSES.get(view, ()))
    return narrowed(selection, " || ".join(statuses))


def _fields(view: str) -> list[job_views.Field]:
    chosen = uses(*_CLOCKS)
    clock = _CLOCKS[chosen[-1].name] if chosen else "current"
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
