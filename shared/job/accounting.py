"""When a job held cores, as its ad tells it: evicted runs as well as the last."""

from typing import NamedTuple

from ..classad import ClassAd

# When the latest run ended, with the fraction of a second.
RUN_END_TIME = "LastRunEndTime"

RUN_ATTRIBUTES = (
    "EarlierRuns",
    "JobCurrentStartDate",
    "LastRemoteWallClockTime",
    "ShadowBday",
    "CpusProvisioned",
)
_MAX_EARLIER_RUNS = 50


class Run(NamedTuple):
    start: int
    end: int
    core_seconds: int
    times: int = 1  # more, if it stands for several old ones


def runs_of(job: ClassAd, now: int) -> list[Run]:
    earlier = job.evaluate("EarlierRuns")
    rows = [row for row in earlier if isinstance(row, list)] if isinstance(earlier, list) else []
    numbers = ([each for each in row if isinstance(each, int)] for row in rows)
    runs = [Run(*row) for row in numbers if len(row) == len(Run._fields)]
    if start := job.integer("JobCurrentStartDate"):
        is_running = job.integer("ShadowBday")
        seconds = max(0, now - start if is_running else job.integer("LastRemoteWallClockTime"))
        runs.append(Run(start, start + seconds, seconds * job.integer("CpusProvisioned", 1)))
    return runs


def as_earlier_runs(runs: list[Run]) -> list[list[int]]:
    """The oldest are merged, so that a job that restarts for ever does not grow."""
    if len(runs) > _MAX_EARLIER_RUNS:
        old, runs = runs[: 1 - _MAX_EARLIER_RUNS], runs[1 - _MAX_EARLIER_RUNS :]
        cost, times = sum(run.core_seconds for run in old), sum(run.times for run in old)
        runs = [Run(old[0].start, old[-1].end, cost, times), *runs]
    return [list(run) for run in runs]
