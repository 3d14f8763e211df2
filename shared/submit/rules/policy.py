"""When a job starts, stops and runs again."""

from ...config.settings import submit as settings
from ...job import crontab
from ...job.hold_codes import SUBMITTED_ON_HOLD_REASON, HoldCode
from ...job.status import JobStatus, Universe
from .. import keys
from ..draft import Draft
from ..values import Expression, constant
from .universes import ON_SUBMIT_HOST

_SHORTEST_LEASE = 20
_PREPARATION_SECONDS = 300
_SCHEDULES = ("DeferralTime", *crontab.FIELDS)


def status(job: Draft) -> None:
    held = job[keys.HOLD]
    job.set("JobStatus", int(JobStatus.HELD if held else JobStatus.IDLE))
    if held:
        job.set("HoldReason", SUBMITTED_ON_HOLD_REASON)
        job.set("HoldReasonCode", int(HoldCode.SUBMITTED_ON_HOLD))
    job.set("JobPrio", job[keys.PRIORITY] or 0)
    job.set("JobNotification", job[keys.NOTIFICATION] or 0)
    job.set("LeaveJobInQueue", job[keys.LEAVE_IN_QUEUE] or False)


def retries(job: Draft) -> None:
    limit, success = job[keys.MAX_RETRIES], job[keys.SUCCESS_EXIT_CODE]
    until, remove, hold = job[keys.RETRY_UNTIL], job[keys.ON_EXIT_REMOVE], job[keys.ON_EXIT_HOLD]
    if limit is None and success is None and until is None:
        job.set("OnExitRemove", remove)
        job.set("OnExitHold", hold)
        return
    reasons = [
        "NumJobCompletions > JobMaxRetries",
        "ExitCode =?= 0" if success is None else "ExitCode =?= JobSuccessExitCode",
    ]
    if until is not None:
        code = constant(until)
        if isinstance(code, str | float):
            raise job.error(keys.RETRY_UNTIL, f"retry_until = {until}: expected a code or a test")
        reasons.append(f"ExitCode =?= {code}" if type(code) is int else f"({until})")
    if remove is not None:
        reasons.append(f"({remove})")
    default = job.setting(settings.DEFAULT_JOB_MAX_RETRIES)
    job.set("JobMaxRetries", default if limit is None else limit)
    job.set("JobSuccessExitCode", success)
    job.set("OnExitRemove", Expression(" || ".join(reasons)))
    job.set("OnExitHold", hold or False)


def canaries(job: Draft) -> None:
    if count := job[keys.CANARY]:
        if job.value("JobUniverse") == Universe.PARALLEL:
            raise job.error(keys.CANARY, "canary cannot be used in the parallel universe")
        job.set(keys.CANARY.attribute, count)


def stopping(job: Draft) -> None:
    universe = job.value("JobUniverse")
    job.set("KillSig", job[keys.KILL_SIG] or (None if universe == Universe.VANILLA else "SIGTERM"))
    lease: object = job[keys.LEASE_DURATION]
    if not isinstance(lease, Expression):
        default = job.setting(settings.JOB_DEFAULT_LEASE_DURATION)
        lease = None if universe in ON_SUBMIT_HOST else default
    elif lease.isdigit() and 0 < int(lease) < _SHORTEST_LEASE:
        job.warn(keys.LEASE_DURATION, f"job_lease_duration is raised to {_SHORTEST_LEASE} seconds")
        lease = _SHORTEST_LEASE
    job.set("JobLeaseDuration", lease)
    if (code := job[keys.CHECKPOINT_EXIT_CODE]) is not None:
        if universe in (*ON_SUBMIT_HOST, Universe.STANDARD):
            job.warn(
                keys.CHECKPOINT_EXIT_CODE, "checkpoint_exit_code has no effect in this universe"
            )
        job.set("SuccessCheckpointExitCode", code)
        job.set("WantFTOnCheckpoint", True)


def deferral(job: Draft) -> None:
    if not any(map(job.text, _SCHEDULES)):
        return
    if job.value("JobUniverse") == Universe.SCHEDULER:
        raise job.error(keys.UNIVERSE, "deferral_time needs the local universe, not scheduler")
    job.set("DeferralWindow", job[keys.DEFERRAL_WINDOW] or 0)
    job.set("DeferralPrepTime", job[keys.DEFERRAL_PREP_TIME] or _PREPARATION_SECONDS)
    job.set("ScheddInterval", _PREPARATION_SECONDS)
