"""Maps each event to its rule, and handles no-op and cron jobs whenever they become idle."""

from collections.abc import Callable
from typing import Any

from ....shared.classad import ClassAd
from ....shared.job import crontab, dependencies
from ....shared.job.status import HoldCode, JobStatus
from ....shared.protocol.reports import Exit
from ..jobs import Job
from . import actions, events, lookups, retries, runs
from .events import HoldJob, JobChange, JobJoined, Refusal

NOOP_OR_DEFERRED_KEYS = frozenset({"isnoopjob", "deferralwindow"})


def is_noop_or_deferred(ad: ClassAd) -> bool:
    """Test quickly for no-op and cron keys. Submit gives each cron job a DeferralWindow."""
    return any(map(ad.find, NOOP_OR_DEFERRED_KEYS))


def needs_idle_rules(ad: ClassAd) -> bool:
    """Whether an earlier schedd ended before it had handled this idle no-op or cron job."""
    return ad.boolean("IsNoopJob") or (crontab.has_crontab(ad) and "DeferralTime" not in ad)


def joined(change: JobChange, _: JobJoined) -> Refusal | None:
    if change.status != JobStatus.IDLE:
        return "wrong_state"
    _enter_idle(change)
    return None


def _enter_idle(change: JobChange) -> None:
    """Complete a no-op job, or set a cron job's next start."""
    if dependencies.awaited_clusters(change.ad):
        return
    if change.attempt is None and change.ad.boolean("IsNoopJob"):
        _skip(change)
    elif crontab.has_crontab(change.ad):
        try:
            change.set(DeferralTime=crontab.next_run(change.ad, change.now))
        except crontab.CrontabError as error:
            reason = f"Invalid cron schedule: {error}"
            actions.hold(change, HoldJob(HoldCode.INVALID_CRON_SETTINGS, reason))


def _skip(change: JobChange) -> None:
    signal = change.ad.integer("NoopJobExitSignal")
    exit = Exit(signal=signal) if signal else Exit(change.ad.integer("NoopJobExitCode"))
    actions.complete_without_run(change, exit)


_RULES: dict[type, Callable[[JobChange, Any], Refusal | None]] = {
    events.JobJoined: joined,
    events.HoldJob: actions.hold,
    events.ReleaseJob: actions.release,
    events.RemoveJob: actions.remove,
    events.ForceRemoveJob: actions.force_remove,
    events.RecheckLeaveInQueue: actions.recheck_leave_in_queue,
    events.SuspendJob: actions.suspend,
    events.ContinueJob: actions.resume,
    events.VacateJob: actions.vacate,
    events.EditJob: actions.edit,
    events.AddToLog: actions.add_to_log,
    events.StopAvoiding: retries.stop_avoiding,
    events.JobLookedUp: lookups.looked_up,
    events.AttemptGranted: runs.granted,
    events.AttemptProgressed: runs.progressed,
    events.CheckpointStored: runs.checkpoint_stored,
    events.OutputsReceived: runs.outputs_received,
    events.AttemptFinished: runs.finished,
    events.AttemptLost: runs.lost,
    events.NodesChanged: runs.nodes_changed,
    events.JobFaulted: actions.faulted,
}


def decide(job: Job | events.JobAtRest, event: events.JobEvent, now: float) -> JobChange | Refusal:
    """Return what the event would do to the job, or why it does not apply. The job is untouched."""
    change = JobChange(job, now)
    if refusal := _RULES[type(event)](change, event):
        return refusal
    # One report can take an idle job through a whole run, so the old status does not tell.
    is_fresh = change.ad.has_own("JobStatus") or change.ad.has_own(dependencies.IGNORED)
    if change.status == JobStatus.IDLE and is_fresh and is_noop_or_deferred(change.ad):
        _enter_idle(change)
    return change
