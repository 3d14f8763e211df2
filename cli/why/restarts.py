"""What became of a job's earlier runs."""

import re

from ...shared.classad import ClassAd
from ...shared.job.hold_codes import HoldCode
from ...shared.job.status import JobStatus
from .ended import how_it_exited
from .words import clipped, count, job_name

_OUTGREW_MEMORY = re.compile(r"The job outgrew its RequestMemory, and will run again with (\d+)")


def earlier_runs(job: ClassAd) -> list[str]:
    """Why a job is to start again, or has."""
    name, runs = job_name(job), job.integer("NumJobStarts")
    reason = clipped(job.string("VacateReason"))
    if not runs:
        failures = job.integer("NumStartFailures")
        told = f"Job {name} could not be started {count(failures, 'time')}"
        return [f"{told}: {reason}." if reason else f"{told}."] if failures else []
    is_idle = job.integer("JobStatus") == JobStatus.IDLE
    began = job.integer("JobCurrentStartDate" if is_idle else "JobLastStartDate")
    if not (began or is_idle):
        return []
    was_over_limit = job.integer("LastHoldReasonCode") == HoldCode.JOB_OUT_OF_RESOURCES
    if job.integer("LastVacateTime", -1) >= began:
        ending = f"it was evicted: {reason}"
        if grown := _OUTGREW_MEMORY.fullmatch(reason):
            ending = f"it ran out of memory and was killed, so it restarts with {grown[1]} MB"
    elif was_over_limit and not job.integer("NumJobCompletions"):
        ending = f"it was killed and held: {clipped(job.string('LastHoldReason')).rstrip('.')}"
    else:
        ending = f"it {how_it_exited(job) or 'did not finish'}"
    host = job.string("LastRemoteHost")
    when = f"{'Last time' if is_idle else 'The time before'}{f', on {host},' if host else ''}"
    return [f"Job {name} has started {count(runs, 'time')}. {when} {ending}."]
