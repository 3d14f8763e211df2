"""What becomes of a job at which the schedd or the shadow met an unexpected error.

The job's own attributes may have caused it, so nothing here evaluates any.
"""

import signal

from ....shared.eventlog.events import EventType
from ....shared.job.hold_codes import HoldCode
from ....shared.job.status import JobStatus
from ..job import AttemptState, Job
from .change import FINAL, Change, Refusal
from .happenings import Faulted, Finished, ForceOut, Happening, Landed, Lost, Remove


def in_place_of(happening: Happening, job: Job, reason: str) -> Faulted:
    """The part of a failed happening that must take effect all the same."""
    is_over = isinstance(happening, Finished | Landed | Lost | ForceOut)
    ended = job.attempt.number if job.attempt and is_over else None
    return Faulted(reason, ended, is_removed=isinstance(happening, Remove | ForceOut))


def faulted(change: Change, fault: Faulted) -> Refusal | None:
    """The job is held and its attempt is killed. A job that is being removed still leaves."""
    attempt, status = change.attempt, change.status
    has_last_event = status in FINAL and attempt is None
    if attempt and attempt.number == fault.ended:
        change.attempt = None
        change.retire("RemoteHost", "RemotePool")
        change.forget("ShadowBday", "TransferringInput", "TransferringOutput")
    elif attempt and attempt.state is not AttemptState.COMMITTING:
        change.revise_attempt(state=AttemptState.STOPPING, wish="kill", signal=signal.SIGKILL.value)
    if fault.is_removed or (status == JobStatus.REMOVED and attempt):
        change.enter(JobStatus.REMOVED)
        change.leaves = change.attempt is None
        if change.leaves and not has_last_event:
            change.log(EventType.JOB_ABORTED, Reason=fault.reason)
    elif status not in (*FINAL, JobStatus.HELD):
        why = {
            "HoldReason": fault.reason,
            "HoldReasonCode": HoldCode.INTERNAL_ERROR.value,
            "HoldReasonSubCode": 0,
        }
        change.enter(JobStatus.HELD)
        change.set(**why)
        change.log(EventType.JOB_HELD, **why)
    is_unchanged = (change.status, change.attempt) == (status, attempt) and not change.leaves
    return "wrong_state" if is_unchanged else None
