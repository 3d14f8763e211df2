"""What condor_q shows of one schedd, or of a file.

The default view reads no ad, so the modules for ads are imported only by the other views.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import click

from ..shared.client import Schedd, Selection, Summary
from ..shared.config.settings import commands as settings
from ..shared.errors import KunturError
from ..shared.job.status import ON_A_MACHINE, JobStatus
from .options import uses
from .output.choice import Output
from .output.table import show
from .selecting import all_of, expression, job_id, narrowed
from .views import queue as queue_views

if TYPE_CHECKING:
    from ..shared.classad import ClassAd
    from .views.jobs import Clock, Field

STATUSES = {
    "-run": ON_A_MACHINE,
    "-idle": (JobStatus.IDLE,),
    "-hold": (JobStatus.HELD,),
    "-hold-codes": (JobStatus.HELD,),
}
ANALYSES = ("-analyze", "-better-analyze", "-reverse-analyze")
_CLOCKS: dict[str, Clock] = {"-cputime": "cpu", "-cumulative-time": "cumulative"}


class Asked(NamedTuple):
    """The options, where `view` is the one of STATUSES that was given."""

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


class QueueReport:
    """One schedd's share of the answer."""

    def __init__(self, schedd: Schedd, asked: Asked, selection: Selection, is_view: bool) -> None:
        self._schedd = schedd
        self._asked = asked
        self._info = schedd.info()
        self._limit = asked.most
        is_batch_view = is_view and self._in_batches() and not uses(*ANALYSES)
        if (selection.clusters or selection.jobs) and (uses("-dag") or is_batch_view):
            from .views.dags import with_nodes

            selection = with_nodes(schedd, selection)
        anyone = asked.words or asked.submitter or asked.allusers or self._info.is_superuser
        self._own_only = not anyone and schedd.config[settings.CONDOR_Q_ONLY_MY_JOBS]
        if self._own_only:
            selection = selection._replace(owners=[self._info.user])
        elif asked.submitter:
            from ..shared.classad import literal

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
        lists_batches = self._in_batches() and not self._asked.totals
        totals_only = not (lists_batches or self._asked.everywhere)
        return self._schedd.summarize(self._selection, totals_only=totals_only)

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
        from ..shared.classad import literal
        from .views.analysis import analysis_lines, reverse_lines, summary_table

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
        from .views import dags as dag_views
        from .views import jobs as job_views

        fields = _fields(self._asked.view)
        projection = job_views.projection(fields)
        if uses("-dag"):
            return dag_views.tree_table(fields, self.jobs([*projection, *dag_views.NEEDS]))
        return job_views.job_table(fields, self.jobs(projection))


def show_file(asked: Asked, selection: Selection, output: Output) -> None:
    from .filed_jobs import among, logged_jobs, saved_jobs
    from .views import jobs as job_views

    if rivals := uses(*ANALYSES, "-batch", "-dag"):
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
    statuses = (f"JobStatus == {status:d}" for status in STATUSES.get(view, ()))
    return narrowed(selection, " || ".join(statuses))


def _fields(view: str) -> list[Field]:
    from .views import jobs as job_views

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
    for word in [word for use in uses(*ANALYSES) for word in use.modifiers.split(",") if word]:
        if not (meant := {kind for kind in ("summary", "reverse") if kind.startswith(word)}):
            raise KunturError(f"Error: -analyze takes :summary or :reverse, not :{word}.")
        kinds |= meant
    if len(kinds) > 1:
        raise click.UsageError("a reverse analysis has no :summary")
    return kinds
