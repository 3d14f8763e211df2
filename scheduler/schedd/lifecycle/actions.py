"""What people and policies do to a job."""

from ....shared.classad import ClassAd
from ....shared.eventlog.events import EventType
from ....shared.job.hold_codes import HoldCode, hold_name
from ....shared.job.launch import kill_signal
from ....shared.job.status import JobStatus
from ....shared.protocol.orders import Wish
from ..job import AttemptState
from . import accounting
from .change import FINAL, Change, Refusal
from .happenings import Continue, Edit, ForceOut, Hold, Linger, Release, Remove, Suspend, Vacate


def hold(change: Change, order: Hold) -> Refusal | None:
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
        "HoldReason": order.reason,
        "HoldReasonCode": int(order.code),
        "HoldReasonSubCode": order.subcode,
    }
    change.set(**why)
    _count_hold(change, order.code)
    change.forget("ReleaseReason")
    change.log(EventType.JOB_HELD, **why)
    return None


def _count_hold(change: Change, code: int) -> None:
    earlier = change.ad.evaluate("NumHoldsByReason")
    counts = ClassAd(earlier.attributes() if isinstance(earlier, ClassAd) else None)
    counts.set(hold_name(code), counts.integer(hold_name(code)) + 1)
    change.set(NumHoldsByReason=counts)
    change.add("NumHolds", 1)


def release(change: Change, order: Release) -> Refusal | None:
    if change.status != JobStatus.HELD:
        return "wrong_state"
    change.enter(JobStatus.IDLE)
    change.retire("HoldReason", "HoldReasonCode", "HoldReasonSubCode")
    change.forget("NumStartFailures")
    change.set(ReleaseReason=order.reason)
    change.log(EventType.JOB_RELEASED, Reason=order.reason)
    return None


def remove(change: Change, order: Remove) -> Refusal | None:
    if change.status == JobStatus.REMOVED:
        return "already"
    has_ended = change.status == JobStatus.COMPLETED
    is_graceful = change.ad.boolean("WantGracefulRemoval", True)
    _stop_attempt(change, "vacate" if is_graceful else "kill", "RemoveKillSig")
    if change.attempt and change.attempt.state is AttemptState.STOPPING:
        change.revise_attempt(is_removed=True)
    change.enter(JobStatus.REMOVED)
    change.set(RemoveReason=order.reason)
    if has_ended:
        leave_unless_kept(change)
    elif change.attempt is None:
        finish_removal(change)
    return None


def finish_removal(change: Change) -> None:
    """Logged only now, so that whoever waits on the log knows that the processes are gone."""
    change.log(EventType.JOB_ABORTED, Reason=change.ad.string("RemoveReason"))
    leave_unless_kept(change)


def force_out(change: Change, _: ForceOut) -> Refusal | None:
    if change.status != JobStatus.REMOVED:
        return "wrong_state"
    if change.attempt is not None:
        accounting.close_run(change)
        finish_removal(change)
    _leave(change)
    return None


def linger(change: Change, _: Linger) -> Refusal | None:
    if change.status not in FINAL or change.attempt is not None:
        return "wrong_state"
    leave_unless_kept(change)
    return None if change.leaves else "already"


def leave_unless_kept(change: Change) -> None:
    if not change.ad.boolean("LeaveJobInQueue"):
        _leave(change)


def suspend(change: Change, _: Suspend) -> Refusal | None:
    return _swap_wish(change, "run", "suspend")


def resume(change: Change, _: Continue) -> Refusal | None:
    return _swap_wish(change, "suspend", "run")


def vacate(change: Change, order: Vacate) -> Refusal | None:
    if change.status not in (JobStatus.RUNNING, JobStatus.SUSPENDED):
        return "wrong_state"
    _stop_attempt(change, "kill" if order.at_once else "vacate")
    return None


def edit(change: Change, order: Edit) -> Refusal | None:
    change.ad.update(order.changes)
    change.is_edit = True
    if change.status in FINAL and change.attempt is None:
        leave_unless_kept(change)
    return None


def _leave(change: Change) -> None:
    change.set(JobFinishedHookDone=change.now, EnteredHistoryTime=change.now)
    change.leaves = True


def _stop_attempt(change: Change, wish: Wish, *signal_names: str) -> None:
    attempt = change.attempt
    if attempt and attempt.state is not AttemptState.COMMITTING and attempt.wish != "kill":
        signal = attempt.signal or kill_signal(change.ad, *signal_names)
        change.revise_attempt(state=AttemptState.STOPPING, wish=wish, signal=signal)


def _swap_wish(change: Change, old: Wish, new: Wish) -> Refusal | None:
    """The job's status follows when the machine reports that it has obeyed."""
    if change.attempt is None or change.attempt.state is not AttemptState.RUNNING:
        return "wrong_state"
    if change.attempt.wish != old:
        return "already"
    change.revise_attempt(wish=new)
    return None
