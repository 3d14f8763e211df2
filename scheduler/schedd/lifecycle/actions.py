"""The rules for orders from users and policies (hold, release, remove, ...), and for faults."""

import signal

from ....shared.classad import ClassAd
from ....shared.eventlog.events import EventType
from ....shared.job import dependencies, reuse
from ....shared.job.execution import kill_signal
from ....shared.job.status import HoldCode, JobStatus, hold_name
from ....shared.protocol.orders import DesiredState
from ....shared.protocol.reports import Exit
from ..jobs import AttemptState, Job
from . import accounting, events
from .events import FINAL, HoldJob, JobChange, JobEvent, Refusal

_MAX_REASON_CHARACTERS = 2000
_REASON_END_CHARACTERS = 200


def shortened(reason: str) -> str:
    """Cut the middle out of a long reason. Its end tends to name the user or the error."""
    if len(reason) <= _MAX_REASON_CHARACTERS:
        return reason
    end = f"...{reason[-_REASON_END_CHARACTERS:]}"
    return reason[: _MAX_REASON_CHARACTERS - len(end)] + end


def hold(change: JobChange, order: HoldJob) -> Refusal | None:
    if change.status == JobStatus.HELD:
        # A person's hold replaces any other, so that policy no longer releases the job.
        earlier = change.ad.integer("HoldReasonCode")
        if order.code != HoldCode.USER_REQUEST or earlier == HoldCode.USER_REQUEST:
            return "already"
        change.retire("HoldReason", "HoldReasonCode", "HoldReasonSubCode")
    if change.status in FINAL:
        return "wrong_state"
    _stop_attempt(change, "vacate", "HoldKillSig")
    change.enter(JobStatus.HELD)
    why = {
        "HoldReason": shortened(order.reason),
        "HoldReasonCode": int(order.code),
        "HoldReasonSubCode": order.subcode,
    }
    change.set(**why)
    _count_hold(change, order.code)
    change.forget("ReleaseReason")
    change.log(EventType.JOB_HELD, **why)
    return None


def _count_hold(change: JobChange, code: int) -> None:
    earlier = change.ad.evaluate("NumHoldsByReason")
    counts = ClassAd(earlier.attributes() if isinstance(earlier, ClassAd) else None)
    counts.set(hold_name(code), counts.integer(hold_name(code)) + 1)
    change.set(NumHoldsByReason=counts)
    change.add("NumHolds", 1)


def release(change: JobChange, order: events.ReleaseJob) -> Refusal | None:
    if change.status != JobStatus.HELD:
        return "wrong_state"
    is_held_for_others = change.ad.integer("HoldReasonCode") == HoldCode.PREREQUISITE_FAILED
    if is_held_for_others and (failed := dependencies.failed_clusters(change.ad)):
        ignored = dependencies.clusters_in(change.ad, dependencies.IGNORED)
        change.ad.set(dependencies.IGNORED, sorted(ignored | failed))
    change.enter(JobStatus.IDLE)
    change.retire("HoldReason", "HoldReasonCode", "HoldReasonSubCode")
    change.forget("NumStartFailures")
    reason = shortened(order.reason)
    change.set(ReleaseReason=reason)
    change.log(EventType.JOB_RELEASED, Reason=reason)
    return None


def remove(change: JobChange, order: events.RemoveJob) -> Refusal | None:
    if change.status == JobStatus.REMOVED:
        return "already"
    has_ended = change.status == JobStatus.COMPLETED
    is_graceful = change.ad.boolean("WantGracefulRemoval", True)
    _stop_attempt(change, "vacate" if is_graceful else "kill", "RemoveKillSig")
    if change.attempt and change.attempt.state is AttemptState.STOPPING:
        change.revise_attempt(is_removed=True)
    change.enter(JobStatus.REMOVED)
    change.set(RemoveReason=shortened(order.reason))
    if has_ended:
        leave_unless_kept(change)
    elif change.attempt is None:
        finish_removal(change)
    return None


def finish_removal(change: JobChange) -> None:
    """Log the removal. That comes last, so that whoever waits knows the processes are gone."""
    change.log(EventType.JOB_ABORTED, Reason=change.ad.string("RemoveReason"))
    leave_unless_kept(change)


def force_remove(change: JobChange, _: events.ForceRemoveJob) -> Refusal | None:
    if change.status != JobStatus.REMOVED:
        return "wrong_state"
    if change.attempt is not None:
        accounting.close_run(change)
        finish_removal(change)
    _leave(change)
    return None


def recheck_leave_in_queue(change: JobChange, _: events.RecheckLeaveInQueue) -> Refusal | None:
    if change.status not in FINAL or change.attempt is not None:
        return "wrong_state"
    leave_unless_kept(change)
    return None if change.leaves else "already"


def complete_without_run(change: JobChange, exit: Exit) -> None:
    accounting.note_exit(change, exit)
    change.enter(JobStatus.COMPLETED)
    change.set(CompletionDate=change.now)
    change.log(EventType.JOB_TERMINATED, **accounting.exit_details(exit))
    leave_unless_kept(change)


def leave_unless_kept(change: JobChange) -> None:
    if not change.ad.boolean("LeaveJobInQueue"):
        _leave(change)


def suspend(change: JobChange, _: events.SuspendJob) -> Refusal | None:
    return _swap_desired_state(change, "run", "suspend")


def resume(change: JobChange, _: events.ContinueJob) -> Refusal | None:
    return _swap_desired_state(change, "suspend", "run")


def vacate(change: JobChange, order: events.VacateJob) -> Refusal | None:
    if change.status not in (JobStatus.RUNNING, JobStatus.SUSPENDED):
        return "wrong_state"
    _stop_attempt(change, "kill" if order.at_once else "vacate")
    return None


def edit(change: JobChange, order: events.EditJob) -> Refusal | None:
    change.ad.update(order.changes)
    change.is_edit = True
    if reuse.saves_result(change.ad) or reuse.skips_if_dataflow(change.ad):
        from ....shared.job.reuse_rules import deciding_names  # few jobs need it

        if any(map(change.ad.has_own, deciding_names(change.ad))):
            change.revise_attempt(is_edited=True)
    if change.status in FINAL and change.attempt is None:
        leave_unless_kept(change)
    return None


def add_to_log(change: JobChange, order: events.AddToLog) -> Refusal | None:
    change.log(order.kind, **order.details)
    return None


def _leave(change: JobChange) -> None:
    change.set(JobFinishedHookDone=change.now, EnteredHistoryTime=change.now)
    change.leaves = True


def _stop_attempt(change: JobChange, desired_state: DesiredState, *signal_names: str) -> None:
    attempt = change.attempt
    if attempt and attempt.state is not AttemptState.COMMITTING and attempt.desired_state != "kill":
        signal = attempt.signal or kill_signal(change.ad, *signal_names)
        change.revise_attempt(
            state=AttemptState.STOPPING, desired_state=desired_state, signal=signal
        )


def _swap_desired_state(change: JobChange, old: DesiredState, new: DesiredState) -> Refusal | None:
    """Change what is asked of the machine. The status follows when it reports."""
    if change.attempt is None or change.attempt.state is not AttemptState.RUNNING:
        return "wrong_state"
    if change.attempt.desired_state != old:
        return "already"
    change.revise_attempt(desired_state=new)
    return None


def fault_in_place_of(event: JobEvent, job: Job, reason: str) -> events.JobFaulted:
    """Return the part of an event that must take effect although its rule has raised."""
    is_over = isinstance(
        event,
        events.AttemptFinished
        | events.OutputsReceived
        | events.AttemptLost
        | events.ForceRemoveJob,
    )
    ended = job.attempt.number if job.attempt and is_over else None
    return events.JobFaulted(
        reason, ended, is_removed=isinstance(event, events.RemoveJob | events.ForceRemoveJob)
    )


def faulted(change: JobChange, fault: events.JobFaulted) -> Refusal | None:
    """Hold the job and kill its attempt. A job that is being removed still leaves.

    The job's own attributes may have caused the fault, so this evaluates none.
    """
    attempt, status = change.attempt, change.status
    has_last_event = status in FINAL and attempt is None
    if attempt and attempt.number == fault.ended:
        change.attempt = None
        change.retire("RemoteHost", "RemotePool")
        change.forget("ShadowBday", "TransferringInput", "TransferringOutput")
    elif attempt and attempt.state is not AttemptState.COMMITTING:
        change.revise_attempt(
            state=AttemptState.STOPPING, desired_state="kill", signal=signal.SIGKILL.value
        )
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
