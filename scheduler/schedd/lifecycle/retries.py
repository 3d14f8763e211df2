"""Where a job has failed: which machines its retry keeps off, and which failures cost it none."""

from typing import NamedTuple

from ....shared.classad import ClassAd
from ....shared.job import sweeps
from .change import Change, Refusal
from .happenings import Relent, Standing

_MOST_RUNS = 20
_MOST_AVOIDED = 4


class FailedRun(NamedTuple):
    machine: str
    time: int
    is_charged: bool  # whether it cost a retry


def failed_runs(job: ClassAd) -> list[FailedRun]:
    runs = []
    for row in sweeps.listed(job, sweeps.FAILED_RUNS):
        match row:
            case [str(machine), int(time), bool(is_charged)]:
                runs.append(FailedRun(machine, time, is_charged))
    return runs


def releases_itself(job: ClassAd) -> bool:
    """Then a hold is a step to a retry. After a person's release, a success may be their doing."""
    return job.find("periodicrelease") not in (None, "false")


def settle(change: Change, standing: Standing) -> bool:
    """Give back the retries that bad machines took. Says whether this exit is excused too."""
    change.forget(sweeps.AVOID_MACHINES)
    runs = failed_runs(change.ad)
    kept = [run for run in runs if not standing.pardons_run(run.machine, run.time)]
    excused = sum(run.is_charged for run in runs) - sum(run.is_charged for run in kept)
    if not kept:
        change.forget(sweeps.FAILED_RUNS)
    elif len(kept) < len(runs):
        change.set(**attributes_after(kept, prefers_elsewhere=False))
    limit = change.ad.integer("JobMaxRetries")
    is_excused = not sweeps.has_succeeded(change.ad) and (
        standing.pardons_run(standing.machine, change.now)
        or (
            standing.is_suspect
            and change.ad.integer("NumJobCompletions") > limit
            and sweeps.EXCUSED_FAILURES not in change.ad
            and {run.machine for run in runs} == {standing.machine}
        )
    )
    if limit > 0 and (excused := excused + is_excused):
        change.add("NumJobCompletions", -excused)
        change.add(sweeps.EXCUSED_FAILURES, excused)
    return is_excused and limit > 0


def note_failure(change: Change, standing: Standing, *, is_charged: bool) -> None:
    """Of a job that will run again."""
    run = FailedRun(standing.machine, change.now, is_charged)
    change.set(**attributes_after([*failed_runs(change.ad), run], standing.prefers_elsewhere))


def attributes_after(runs: list[FailedRun], prefers_elsewhere: bool) -> dict[str, object]:
    values: dict[str, object] = {sweeps.FAILED_RUNS: [list(run) for run in runs[-_MOST_RUNS:]]}
    if prefers_elsewhere:
        latest_first = list(dict.fromkeys(run.machine for run in reversed(runs)))
        values[sweeps.AVOID_MACHINES] = latest_first[:_MOST_AVOIDED][::-1]
    return values


def relent(change: Change, order: Relent) -> Refusal | None:
    if not (avoided := sweeps.avoided_machines(change.ad)):
        return "already"
    if order.but_for_last:
        change.ad.set(sweeps.AVOID_MACHINES, avoided[-1:])
    else:
        change.forget(sweeps.AVOID_MACHINES)
    return None
