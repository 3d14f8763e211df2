"""The rules for a job that may not have to run: its look-up's answer, and a reused result."""

from ....shared.eventlog.events import EventType
from ....shared.job import reuse
from ....shared.job.accounting import RUN_END_TIME
from ....shared.job.status import JobStatus
from ....shared.protocol.reports import Ended, Exit
from ..jobs import SUBMIT_HOST, Attempt, AttemptState
from . import actions
from .events import HoldJob, JobChange, JobLookedUp, Refusal

_MAX_REASON_CHARACTERS = 900  # HTCondor's readers cut a longer line of a generic event


def looked_up(change: JobChange, event: JobLookedUp) -> Refusal | None:
    """Let the job run, complete it, or give it an attempt that only commits a saved result."""
    answer = event.answer
    if change.status != JobStatus.IDLE or change.attempt is not None:
        return "wrong_state"
    if answer.verdict == "reuse":
        change.attempt = Attempt(
            answer.attempt,
            SUBMIT_HOST,
            "",
            "",
            AttemptState.COMMITTING,
            result=Ended(answer.attempt, "exited", notice=answer.notice),
            renames=answer.renames,
            reuses=answer.source,
        )
    elif answer.verdict == "skip":
        change.set(**{reuse.SKIPPED: True, reuse.INPUT_TIME: answer.input_time})
        _complete(change)
    else:
        reason = answer.notice[:_MAX_REASON_CHARACTERS]
        change.set(**{reuse.LOOKED_UP: True, reuse.RUN_REASON: reason})
        if reuse.skips_if_dataflow(change.ad):
            change.ad.set(reuse.SKIPPED, False)
        if answer.is_unusual:
            change.log(EventType.GENERIC, Info=f"The job runs: {reason}")
    return None


def restored(change: JobChange, source: str, report: Ended) -> None:
    """End the attempt that has put back the result of job `source`, or has failed to."""
    change.attempt = None
    if change.status == JobStatus.REMOVED:
        actions.finish_removal(change)
    elif change.status == JobStatus.IDLE and (hold := report.hold):
        actions.hold(change, HoldJob(hold.code, hold.reason, hold.subcode))
    elif change.status == JobStatus.IDLE:
        change.set(**{reuse.WAS_REUSED: True, reuse.REUSED_FROM: source})
        _complete(change)


def _complete(change: JobChange) -> None:
    exit = Exit(change.ad.integer("JobSuccessExitCode"))
    change.ad.set(RUN_END_TIME, change.exact_now)
    change.log(EventType.DATAFLOW_JOB_SKIPPED, Reason=reuse.why_not_run(change.ad))
    actions.complete_without_run(change, exit)
