"""The rules for an attempt: its grant, its progress, its checkpoints and how it ends."""

from ....shared.collector.host_address import host_address
from ....shared.eventlog.events import EventType
from ....shared.job import changed_inputs, checkpoints, sweeps
from ....shared.job.checkpoints import CheckpointName
from ....shared.job.match_macros import MATCHED_PREFIX
from ....shared.job.output_names import DELAY_REASON, NOTICE
from ....shared.job.requests import larger_request
from ....shared.job.status import HoldCode, JobStatus
from ....shared.protocol.reports import Ended, Exit, Phase, Start, Usage
from ...flock import locate_machine
from ..jobs import AttemptState
from . import accounting, actions, events, lookups, policy, retries
from .events import HoldJob, JobChange, MachineVerdict, Refusal

_MAX_ALLOCATIONS_OUTLASTED = 5
_SHELLS_SIGNAL_CODES = 128  # a shell adds this to the signal that has ended its command
_UNREPORTED = (AttemptState.OFFERED, AttemptState.BACKLOGGED)
_ACTIVE = (JobStatus.RUNNING, JobStatus.SUSPENDED)
# HTCondor counts a start before these can happen, and people bound periodic_release by the count.
_FAILED_LAUNCHES = (
    HoldCode.FAILED_TO_CREATE_PROCESS,
    HoldCode.UNABLE_TO_OPEN_OUTPUT,
    HoldCode.UNABLE_TO_OPEN_INPUT,
)
_TRANSFER_FLAGS = {"input": "TransferringInput", "output": "TransferringOutput"}


def granted(change: JobChange, grant: events.AttemptGranted) -> Refusal | None:
    """Give the job its attempt. It shows as idle until its machine reports."""
    if change.status != JobStatus.IDLE or change.attempt is not None:
        return "wrong_state"
    change.attempt = grant.attempt
    for name, text in grant.attempt.expanded.items():
        change.ad.set_text(MATCHED_PREFIX + name, text)
    retries.pin_request(change)
    if grant.attempt.state is not AttemptState.BACKLOGGED:
        _count_match(change)
    return None


def _count_match(change: JobChange) -> None:
    change.set(LastMatchTime=change.now)
    change.add("NumJobMatches", 1)


def progressed(change: JobChange, event: events.AttemptProgressed) -> Refusal | None:
    report = event.report
    if change.attempt is None or change.attempt.state is AttemptState.COMMITTING:
        return "wrong_state"
    before = change.attempt.phase
    _catch_up(change, report.start, report.usage)
    if report.by_policy != change.attempt.by_policy:
        change.revise_attempt(by_policy=report.by_policy)
    if report.phase != before:
        _enter_phase(change, before, report.phase, report.usage)
    if report.output_delay and not change.ad.string(DELAY_REASON):
        change.ad.set(DELAY_REASON, report.output_delay)
        notice = f"The job has ended, and its outputs wait for room: {report.output_delay}"
        change.log(EventType.REMOTE_ERROR, **notice_details(notice, change.attempt.slot))
    accounting.note_quiet(change, report.usage.quiet_seconds if report.phase == "running" else 0)
    if report.usage.seconds >= 1 and accounting.note_usage(change, report.usage):
        change.log(EventType.IMAGE_SIZE, **accounting.size_details(change))
    return None


def outputs_received(change: JobChange, event: events.OutputsReceived) -> Refusal | None:
    if change.attempt is None or change.attempt.state is AttemptState.COMMITTING:
        return "already"
    _catch_up(change, event.report.start, event.report.usage or Usage())
    change.revise_attempt(state=AttemptState.COMMITTING, result=event.report, renames=event.renames)
    _record_notice(change, event.report, change.attempt.slot)
    return None


def _record_notice(change: JobChange, report: Ended, slot: str) -> None:
    if notice := actions.shortened(report.notice):
        change.ad.set(NOTICE, notice)
        change.log(EventType.REMOTE_ERROR, **notice_details(notice, slot))
    elif NOTICE in change.ad and report.outcome == "exited":
        change.forget(NOTICE)


def notice_details(notice: str, slot: str, daemon: str = "shadow") -> dict[str, object]:
    text = actions.shortened(notice)
    return {"Daemon": daemon, "ExecuteHost": slot, "ErrorMsg": text, "CriticalError": False}


def finished(change: JobChange, event: events.AttemptFinished) -> Refusal | None:
    report = event.report
    if change.attempt is None:
        return "already"
    if source := change.attempt.reuses:
        _record_notice(change, report, "the submit host")
        lookups.restored(change, source, report)
        return None
    usage = report.usage or Usage()
    if report.start:
        _catch_up(change, report.start, usage)
        accounting.note_totals(change, usage)
    elif report.outcome == "failed":
        _catch_up(change, None, usage)
    if change.attempt.state is not AttemptState.COMMITTING:
        _record_notice(change, report, change.attempt.slot)
    executed = change.attempt.executed
    if not _close(change):
        return None
    if report.outcome == "exited" and report.exit:
        _exited(change, report.exit, usage, event.verdict)
    elif report.outcome == "failed" and report.hold:
        _failed(change, report, HoldJob(report.hold.code, report.hold.reason, report.hold.subcode))
        if report.hold.may_be_machines_fault:
            _note_hold(change, event.verdict, is_charged=False)
    elif report.outcome == "broken":
        _broken(change, actions.shortened(report.reason), event.max_failures)
        if event.verdict and not executed:
            retries.note_failure(change, event.verdict, is_charged=False)
    else:
        reason = actions.shortened(report.reason)
        _evicted(change, reason, usage if executed else None, checkpointed=report.checkpointed)
        if report.outlasted_allocation:
            _outlasted_allocation(change, report)
    return None


def lost(change: JobChange, event: events.AttemptLost) -> Refusal | None:
    attempt = change.attempt
    if attempt is None or attempt.state is AttemptState.COMMITTING:
        return "wrong_state"
    if _close(change):
        if event.unreachable and attempt.phase:
            change.log(EventType.JOB_RECONNECT_FAILED, Reason=event.reason, StartdName=attempt.slot)
        _evicted(change, event.reason, Usage() if attempt.executed else None)
    return None


def _catch_up(change: JobChange, start: Start | None, usage: Usage) -> None:
    """Record that the attempt has begun, whichever report is the first to tell."""
    attempt = change.attempt
    assert attempt is not None
    began = change.now - int(usage.seconds)
    pool, machine = locate_machine(attempt.machine)
    if attempt.phase is None:
        accounting.open_run(change, attempt.slot, began)
        change.forget("LastRemotePool")
        if pool:
            change.set(RemotePool=pool)
        change.revise_attempt(phase="running")
    if attempt.state is AttemptState.BACKLOGGED:
        _count_match(change)
    if attempt.state in _UNREPORTED:
        change.revise_attempt(state=AttemptState.RUNNING)
        change.enter(JobStatus.RUNNING)
    if start and not attempt.executed:
        change.revise_attempt(executed=True)
        accounting.note_start(change, start, began)
        if change.status in _ACTIVE:
            change.log(
                EventType.EXECUTE,
                ExecuteHost=host_address(machine or start.slot.rpartition("@")[2]),
                SlotName=start.slot,
                ExecuteProps={"CondorScratchDir": start.scratch, **start.provisioned},
            )
        _record_changed_inputs(change, start)


def _record_changed_inputs(change: JobChange, start: Start) -> None:
    if start.changed_inputs and (
        notice := changed_inputs.notice_of(change.ad, start.changed_inputs)
    ):
        change.ad.set(changed_inputs.NOTICE, notice)
        change.log(EventType.REMOTE_ERROR, **notice_details(notice, start.slot, "starter"))
    else:
        change.forget(changed_inputs.NOTICE)


def _enter_phase(change: JobChange, before: Phase | None, phase: Phase, usage: Usage) -> None:
    change.revise_attempt(phase=phase)
    change.forget(*(flag for name, flag in _TRANSFER_FLAGS.items() if name != phase))
    is_deferred = phase == "input" and change.ad.integer("DeferralTime") > change.now
    if phase in _TRANSFER_FLAGS and not is_deferred:
        change.ad.set(_TRANSFER_FLAGS[phase], True)
    if phase == "suspended" and change.status == JobStatus.RUNNING:
        change.enter(JobStatus.SUSPENDED)
        change.set(LastSuspensionTime=change.now)
        change.add("TotalSuspensions", 1)
        # A young job's processes have not been counted yet.
        change.log(EventType.JOB_SUSPENDED, NumberOfPIDs=usage.processes or 1)
    elif before == "suspended" and change.status == JobStatus.SUSPENDED:
        _unsuspend(change)


def _unsuspend(change: JobChange) -> None:
    change.enter(JobStatus.RUNNING)
    accounting.close_suspension(change)
    change.log(EventType.JOB_UNSUSPENDED)


def _close(change: JobChange) -> bool:
    """End the attempt, and say whether its outcome is what decides the job's fate.

    It is not, once the job has been held or removed: even if it has been released since.
    """
    assert change.attempt is not None
    was_offered = change.attempt.state in _UNREPORTED
    change.forget(DELAY_REASON)
    retries.unpin_request(change)
    accounting.close_run(change)
    if change.status == JobStatus.REMOVED:
        actions.finish_removal(change)
    return was_offered or change.status in _ACTIVE


def _exited(change: JobChange, exit: Exit, usage: Usage, verdict: MachineVerdict | None) -> None:
    if change.status == JobStatus.SUSPENDED:
        _unsuspend(change)
    accounting.note_exit(change, exit)
    change.add("NumJobCompletions", 1)
    is_excused = verdict is not None and retries.refund_retries(change, verdict)
    details = accounting.exit_details(exit) | accounting.usage_details(change, usage)
    if verdict and (sweeps.has_succeeded(change.ad) or policy.asks_to_run_again(change.ad)):
        verdict = None  # this run says nothing against its machine
    match policy.at_exit(change.ad):
        case HoldJob() as order:
            actions.hold(change, order)
            _note_hold(change, verdict, is_charged=not is_excused)
        case events.RemoveJob() as order:
            actions.remove(change, order)
        case policy.RunAgain(reason):
            if exit.code == 0:  # the next run is a repeat, not a retry
                change.forget(checkpoints.NAME, checkpoints.BYTES, checkpoints.CHECKSUM)
            if verdict:
                retries.note_failure(change, verdict, is_charged=not is_excused)
            if verdict and is_excused:
                reason = f"{verdict.machine} is failing other jobs too, so this costs no retry"
            change.enter(JobStatus.IDLE)
            change.log(EventType.JOB_EVICTED, TerminatedAndRequeued=True, Reason=reason, **details)
        case None:
            change.enter(JobStatus.COMPLETED)
            seconds = change.ad.integer("LastRemoteWallClockTime")
            change.set(CompletionDate=change.now, CommittedTime=seconds)
            change.log(EventType.JOB_TERMINATED, **details)
            actions.leave_unless_kept(change)


def _note_hold(change: JobChange, verdict: MachineVerdict | None, *, is_charged: bool) -> None:
    if verdict and retries.releases_itself(change.ad):
        retries.note_failure(change, verdict, is_charged=is_charged)


def _failed(change: JobChange, report: Ended, order: HoldJob) -> None:
    if larger := larger_request(change.ad, order.code, order.subcode):
        attribute, size = larger
        reason = f"The job outgrew its {attribute}, and will run again with {size}"
        _evicted(change, reason, report.usage or Usage())
        change.ad.set(attribute, size)
        return
    if report.exit:
        accounting.note_exit(change, report.exit)
    if order.code in _FAILED_LAUNCHES and not report.start:
        change.add("NumJobStarts", 1)
        reason = f"Error from {change.ad.string('LastRemoteHost')}: {order.reason}"
        order = HoldJob(order.code, reason, order.subcode)
    actions.hold(change, retries.explain_memory_hold(change.ad, order))


def _broken(change: JobChange, reason: str, max_failures: int) -> None:
    """Requeue a job that its machine could not run, or hold it after too many such failures."""
    change.add("NumStartFailures", 1)
    change.add("NumShadowExceptions", 1)
    change.log(EventType.SHADOW_EXCEPTION, Message=reason)
    change.set(LastVacateTime=change.now, VacateReason=reason)
    failures = change.ad.integer("NumStartFailures")
    if failures < max_failures:
        change.enter(JobStatus.IDLE)
    else:
        why = f"The job failed to run {failures} times in a row. The last time: {reason}"
        actions.hold(change, HoldJob(HoldCode.FAILED_TO_CREATE_PROCESS, why))


def _evicted(
    change: JobChange, reason: str, usage: Usage | None, *, checkpointed: bool = False
) -> None:
    """Make the job idle. `usage` is None if its process never began, and then nothing is logged."""
    change.enter(JobStatus.IDLE)
    if usage is not None:
        change.set(LastVacateTime=change.now, VacateReason=reason)
        details = accounting.usage_details(change, usage)
        change.log(EventType.JOB_EVICTED, Reason=reason, Checkpointed=checkpointed, **details)


def _outlasted_allocation(change: JobChange, report: Ended) -> None:
    """Hold a job that keeps using up allocations and saves nothing. It would never finish."""
    code = report.exit.code if report.exit else None
    may_have_saved = (
        bool(report.outputs)
        or change.ad.integer("LastCkptTime") >= change.ad.integer("JobCurrentStartDate")
        or (code is not None and code < _SHELLS_SIGNAL_CODES)  # it has handled its signal
    )
    times = 0 if may_have_saved else change.ad.integer("NumAllocationsOutlasted") + 1
    change.set(NumAllocationsOutlasted=times % _MAX_ALLOCATIONS_OUTLASTED)
    if times >= _MAX_ALLOCATIONS_OUTLASTED:
        why = (
            f"The job ran for a whole allocation {times} times, and saved no checkpoint. "
            "It needs a source of workers with a longer --time."
        )
        actions.hold(change, HoldJob(HoldCode.OUTLASTS_ALLOCATIONS, why))


def checkpoint_stored(change: JobChange, event: events.CheckpointStored) -> Refusal | None:
    """Switch the job from its last checkpoint to the new one, or log the failure."""
    checkpoint, attempt = event.checkpoint, change.attempt
    if attempt is None or attempt.number != checkpoint.attempt:
        return "wrong_state"
    if checkpoint.serial <= attempt.checkpoint or attempt.state is AttemptState.COMMITTING:
        return "already"
    change.revise_attempt(checkpoint=checkpoint.serial)
    if checkpoint.error is not None:
        details = notice_details(checkpoint.error, attempt.slot, "starter")
        change.log(EventType.REMOTE_ERROR, **details)
        return None
    change.ad.set(checkpoints.NAME, str(CheckpointName(attempt.number, checkpoint.serial)))
    change.ad.set(checkpoints.BYTES, checkpoint.size)
    change.ad.set(checkpoints.CHECKSUM, checkpoint.checksum)
    change.set(CheckpointNumber=change.ad.integer("NumCkpts"), LastCkptTime=change.now)
    change.add("NumCkpts", 1)
    if checkpoints.is_standard(change.ad):
        cpu = {name: change.ad.real(name) for name in ("RemoteUserCpu", "RemoteSysCpu")}
        change.log(EventType.CHECKPOINTED, SentBytes=checkpoint.size, **cpu)
    return None


def nodes_changed(change: JobChange, event: events.NodesChanged) -> Refusal | None:
    """Record a gang's hosts and its nodes' events with its first job."""
    if event.slots is None:
        change.retire("RemoteHosts")
        change.set(CurrentHosts=0)
    elif event.slots:
        hosts = ",".join(event.slots)
        change.set(RemoteHosts=hosts, AllRemoteHosts=hosts, CurrentHosts=len(event.slots))
    change.events += event.events
    return None
