"""Sums the core-hours of jobs' runs within a period, for kuntur usage."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..classad import ClassAd, Expr, literal
from ..job.accounting import RUN_ATTRIBUTES, runs_of
from ..job.status import JobStatus, Universe
from . import Schedd, Selection
from .job_ads import job_id
from .selection import narrowed

_ON_MACHINES = f"JobUniverse != {Universe.LOCAL:d} && JobUniverse != {Universe.SCHEDULER:d}"
# A removed job may run on for a while after its last change of status.
_MAX_VACATE_SECONDS = 86400


class UsagePeriod(NamedTuple):
    """The span of Unix time that a report covers. Its end is not part of it."""

    start: float
    end: float


@dataclass
class UsageTotal:
    """The sums for one row of the report."""

    jobs: int = 0
    runs: int = 0
    core_seconds: float = 0.0
    evicted: float = 0.0  # of those, in runs after which the job had to start again


Totals = dict[tuple[str, ...], UsageTotal]


def jobs_that_ran(
    schedd: Schedd, selection: Selection, keys: Sequence[str], period: UsagePeriod
) -> Iterator[ClassAd]:
    """The selected jobs that may have run in the period, with what `add_up` and `keys` read.

    The queue is read first, so that a job which leaves it meanwhile is met twice, not missed.
    """
    selection = narrowed(selection, f"JobCurrentStartDate > 0 && {_ON_MACHINES}")
    projection = [*keys, *RUN_ATTRIBUTES, "ClusterId", "ProcId", "JobStatus", "CompletionDate"]
    recent = f"EnteredCurrentStatus >= {int(period.start) - _MAX_VACATE_SECONDS}"
    with schedd:
        queued = set()
        for job in schedd.query(selection, projection):
            queued.add(job_id(job))
            yield job
        past = schedd.history(narrowed(selection, recent), projection)
        yield from (job for job in past if job_id(job) not in queued)


def add_up(jobs: Iterable[ClassAd], keys: Sequence[Expr], period: UsagePeriod, now: int) -> Totals:
    """Sum the parts of runs that fall in the period, under the values of `keys`."""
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
                total = totals.setdefault(tuple(_label(key, job) for key in keys), UsageTotal())
                total.jobs += 1
            used = run.core_seconds * inside / (run.end - run.start) if inside > 0 else 0.0
            total.runs += run.times
            total.core_seconds += used
            if number < len(runs) or not (
                is_settled or job.integer("JobStatus") == JobStatus.REMOVED
            ):
                total.evicted += used
    return totals


def _label(key: Expr, job: ClassAd) -> str:
    value = key.evaluate(job)
    return value if isinstance(value, str) else literal(value)
