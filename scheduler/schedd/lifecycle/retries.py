"""The rules for retries: machines to avoid, failures that cost no retry, and memory requests."""

from typing import NamedTuple

from ....shared.classad import ClassAd
from ....shared.job import sweeps
from ....shared.job.requests import memory_ceilings, outgrown_resource
from .events import HoldJob, JobChange, MachineVerdict, Refusal, StopAvoiding

_MAX_RUNS = 20
_MAX_AVOIDED = 4


class FailedRun(NamedTuple):
    """One entry of a job's FailedRuns attribute."""

    machine: str
    time: int
    is_charged: bool  # whether it cost a retry


def failed_runs(job: ClassAd) -> list[FailedRun]:
    runs = []
    for row in job.elements(sweeps.FAILED_RUNS):
        match row:
            case [str(machine), int(time), bool(is_charged)]:
                runs.append(FailedRun(machine, time, is_charged))
    return runs


def releases_itself(job: ClassAd) -> bool:
    """Whether the job has a periodic_release, which makes a hold a step towards a retry.

    After a person's release, a success may be their doing and so proves nothing about a machine.
    """
    return job.find("periodicrelease") not in (None, "false")


def refund_retries(change: JobChange, verdict: MachineVerdict) -> bool:
    """Give back the retries that bad machines took. Says whether this exit is excused too."""
    change.forget(sweeps.AVOID_MACHINES)
    runs = failed_runs(change.ad)
    kept = [run for run in runs if not verdict.excuses(run.machine, run.time)]
    excused = sum(run.is_charged for run in runs) - sum(run.is_charged for run in kept)
    if not kept:
        change.forget(sweeps.FAILED_RUNS)
    elif len(kept) < len(runs):
        change.set(**failure_attributes(kept, prefers_elsewhere=False))
    limit = change.ad.integer("JobMaxRetries")
    is_excused = not sweeps.has_succeeded(change.ad) and (
        verdict.excuses(verdict.machine, change.now)
        or (
            verdict.is_suspect
            and change.ad.integer("NumJobCompletions") > limit
            and sweeps.EXCUSED_FAILURES not in change.ad
            and {run.machine for run in runs} == {verdict.machine}
        )
    )
    if limit > 0 and (excused := excused + is_excused):
        change.add("NumJobCompletions", -excused)
        change.add(sweeps.EXCUSED_FAILURES, excused)
    return is_excused and limit > 0


def note_failure(change: JobChange, verdict: MachineVerdict, *, is_charged: bool) -> None:
    """Record a failed run of a job that will run again."""
    run = FailedRun(verdict.machine, change.now, is_charged)
    change.set(**failure_attributes([*failed_runs(change.ad), run], verdict.prefers_elsewhere))


def failure_attributes(runs: list[FailedRun], prefers_elsewhere: bool) -> dict[str, object]:
    values: dict[str, object] = {sweeps.FAILED_RUNS: [list(run) for run in runs[-_MAX_RUNS:]]}
    if prefers_elsewhere:
        latest_first = list(dict.fromkeys(run.machine for run in reversed(runs)))
        values[sweeps.AVOID_MACHINES] = latest_first[:_MAX_AVOIDED][::-1]
    return values


def stop_avoiding(change: JobChange, order: StopAvoiding) -> Refusal | None:
    if not (avoided := sweeps.avoided_machines(change.ad)):
        return "already"
    if order.except_last:
        change.ad.set(sweeps.AVOID_MACHINES, avoided[-1:])
    else:
        change.forget(sweeps.AVOID_MACHINES)
    return None


def pin_request(change: JobChange) -> None:
    """Fix an `auto` RequestMemory, so that what the cluster learns cannot change this match."""
    if sweeps.is_auto_memory(change.ad) and (request := change.ad.integer("RequestMemory")):
        change.revise_attempt(pin=(change.ad.text("RequestMemory"), str(request)))
        change.set(RequestMemory=request)


def unpin_request(change: JobChange) -> None:
    """Let a job that never began follow its cluster's request again, unless it was edited."""
    attempt = change.attempt
    if attempt and attempt.pin and not attempt.executed:
        before, after = attempt.pin
        if change.ad.text("RequestMemory") == after:
            change.ad.set_text("RequestMemory", before)


def explain_memory_hold(ad: ClassAd, hold: HoldJob) -> HoldJob:
    """Add to an out-of-memory hold why `request_memory = auto` stopped growing."""
    if not (sweeps.is_auto_memory(ad) and outgrown_resource(hold.code, hold.subcode) == "Memory"):
        return hold
    cap, largest = memory_ceilings(ad)
    request = ad.real("RequestMemory")
    if request >= cap:
        limit = f"its cap of {cap:.0f} MB (auto_memory_max)"
    elif request >= largest:
        limit = f"{largest:.0f} MB, the most that any machine offers this job"
    else:
        limit = "its last step"
    reason = f"request_memory = auto has reached {limit}. {hold.reason}"
    return HoldJob(hold.code, reason, hold.subcode)
