"""Rules for when a job starts, stops and runs again, and whom it is charged to."""

import re

from ...config.settings import submit as settings
from ...job import crontab
from ...job.accounting import NICE_GROUP
from ...job.status import SUBMITTED_ON_HOLD_REASON, HoldCode, JobStatus, Universe
from .. import keys
from ..draft import JobDraft
from ..values import Expression, constant
from .universes import ON_SUBMIT_HOST

_SHORTEST_LEASE = 20
_PREPARATION_SECONDS = 300
_SCHEDULES = ("DeferralTime", *crontab.FIELDS)

_LIMIT = re.compile(r"[a-z_]\w*(\.[a-z_]\w*)?(:\S*)?", re.ASCII)


def status(job: JobDraft) -> None:
    held = job[keys.HOLD]
    job.set("JobStatus", int(JobStatus.HELD if held else JobStatus.IDLE))
    if held:
        job.set("HoldReason", SUBMITTED_ON_HOLD_REASON)
        job.set("HoldReasonCode", int(HoldCode.SUBMITTED_ON_HOLD))
    job.set("JobPrio", job[keys.PRIORITY] or 0)
    job.set("JobNotification", job[keys.NOTIFICATION] or 0)
    job.set("LeaveJobInQueue", job[keys.LEAVE_IN_QUEUE] or False)


def retries(job: JobDraft) -> None:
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


def canaries(job: JobDraft) -> None:
    if count := job[keys.CANARY]:
        if job.value("JobUniverse") == Universe.PARALLEL:
            raise job.error(keys.CANARY, "canary cannot be used in the parallel universe")
        job.set(keys.CANARY.attribute, count)


def signals_and_lease(job: JobDraft) -> None:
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


def deferral(job: JobDraft) -> None:
    if not any(map(job.text, _SCHEDULES)):
        return
    if job.value("JobUniverse") == Universe.SCHEDULER:
        raise job.error(keys.UNIVERSE, "deferral_time needs the local universe, not scheduler")
    job.set("DeferralWindow", job[keys.DEFERRAL_WINDOW] or 0)
    job.set("DeferralPrepTime", job[keys.DEFERRAL_PREP_TIME] or _PREPARATION_SECONDS)
    job.set("ScheddInterval", _PREPARATION_SECONDS)


def accounting_group(job: JobDraft) -> None:
    group, user, nice = job[keys.ACCOUNTING_GROUP], job[keys.ACCOUNTING_USER], job[keys.NICE_USER]
    for key, name in ((keys.ACCOUNTING_GROUP, group), (keys.ACCOUNTING_USER, user)):
        if name and len(name.split()) > 1:
            raise job.error(key, f"{key.name} = {name}: a name has no spaces")
    if nice and group:
        job.warn(keys.NICE_USER, "nice_user has no effect together with accounting_group")
    job.set("MaxJobRetirementTime", job[keys.RETIREMENT_TIME] or (0 if nice else None))
    group = group or (NICE_GROUP if nice else None)
    if group or user:
        user = user or job.submission.config.lookup("USERNAME")
        job.set("AcctGroup", group)
        job.set("AcctGroupUser", user)
        job.set("AccountingGroup", f"{group}.{user}" if group else user)


def concurrency_limits(job: JobDraft) -> None:
    key = keys.CONCURRENCY_LIMITS
    limits = sorted(limit.lower() for limit in job[key] or [])
    computed = job[keys.CONCURRENCY_EXPRESSION]
    if limits and computed:
        raise job.error(key, "give concurrency_limits or concurrency_limits_expr, not both")
    for limit in limits:
        if not _LIMIT.fullmatch(limit):
            raise job.error(key, f"concurrency_limits: `{limit}` is not `name` or `name:count`")
    job.set("ConcurrencyLimits", ",".join(limits) or computed)
