"""Whom a job is charged to, which concurrency limits it holds, and when it held cores."""

import math
from typing import NamedTuple

from ..classad import ClassAd

NICE_GROUP = "nice-user"

Limits = dict[str, float]  # by lower-case name

# When the job was queued and when its latest run ended, with the fraction of a second.
SUBMIT_TIME = "ExactQDate"
RUN_END_TIME = "LastRunEndTime"
FILE_CLOCK_TICK = 0.02  # the seconds by which the kernel's stamps on files lag behind its clock

RUN_ATTRIBUTES = (
    "EarlierRuns",
    "JobCurrentStartDate",
    "LastRemoteWallClockTime",
    "ShadowBday",
    "CpusProvisioned",
)
_MAX_EARLIER_RUNS = 50


def submitter_of(job: ClassAd) -> str:
    """Who is charged: `ann@domain`, or `physics.ann@domain` in an accounting group."""
    user = job.short_string("User")
    name, at, domain = user.rpartition("@")
    if charged := job.short_string("AccountingGroup"):
        return f"{charged}@{domain}" if at else charged
    return f"{NICE_GROUP}.{user}" if name and job.boolean("NiceUser") else user


def parse_limits(text: str) -> Limits:
    """Read limits such as `solver, db:2`. As in HTCondor, a count that is not positive is 1."""
    limits: Limits = {}
    for word in text.lower().replace(",", " ").split():
        name, _, written = word.partition(":")
        try:
            count = float(written)
        except ValueError:
            count = 1.0
        limits[name] = limits.get(name, 0.0) + (count if 0 < count < math.inf else 1.0)
    return limits


class RunRecord(NamedTuple):
    """When a job held cores in one of its runs, and for how many core-seconds."""

    start: int
    end: int
    core_seconds: int
    times: int = 1  # more, if it stands for several old ones


def runs_of(job: ClassAd, now: int) -> list[RunRecord]:
    """All of a job's runs, evicted ones as well as the last."""
    rows = [row for row in job.elements("EarlierRuns") if isinstance(row, list)]
    numbers = ([each for each in row if isinstance(each, int)] for row in rows)
    runs = [RunRecord(*row) for row in numbers if len(row) == len(RunRecord._fields)]
    if start := job.integer("JobCurrentStartDate"):
        is_running = job.integer("ShadowBday")
        seconds = max(0, now - start if is_running else job.integer("LastRemoteWallClockTime"))
        runs.append(RunRecord(start, start + seconds, seconds * job.integer("CpusProvisioned", 1)))
    return runs


def to_earlier_runs(runs: list[RunRecord]) -> list[list[int]]:
    """The value for `EarlierRuns`. The oldest are merged, so that the ad stops growing."""
    if len(runs) > _MAX_EARLIER_RUNS:
        old, runs = runs[: 1 - _MAX_EARLIER_RUNS], runs[1 - _MAX_EARLIER_RUNS :]
        cost, times = sum(run.core_seconds for run in old), sum(run.times for run in old)
        runs = [RunRecord(old[0].start, old[-1].end, cost, times), *runs]
    return [list(run) for run in runs]
