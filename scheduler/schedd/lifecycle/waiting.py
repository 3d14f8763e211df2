"""What a job's own keys make of it each time that it begins to wait for a machine."""

from ....shared.classad import ClassAd
from ....shared.eventlog.events import EventType
from ....shared.job import crontab
from ....shared.job.hold_codes import HoldCode
from ....shared.job.status import JobStatus
from ....shared.protocol.reports import Exit
from . import accounting, actions
from .change import Change, Refusal
from .happenings import Hold, Joined

ATTENTION_KEYS = frozenset({"isnoopjob", "deferralwindow"})


def needs_attention(ad: ClassAd) -> bool:
    """A quick test, as it is made of every job. Submit gives each cron job a DeferralWindow."""
    return any(map(ad.find, ATTENTION_KEYS))


def was_passed_over(ad: ClassAd) -> bool:
    """Of a stored job that waits: whether its schedd ended before it had seen to these keys."""
    return ad.boolean("IsNoopJob") or (crontab.has_crontab(ad) and "DeferralTime" not in ad)


def joined(change: Change, _: Joined) -> Refusal | None:
    if change.status != JobStatus.IDLE:
        return "wrong_state"
    begin(change)
    return None


def begin(change: Change) -> None:
    if change.attempt is None and change.ad.boolean("IsNoopJob"):
        _skip(change)
    elif crontab.has_crontab(change.ad):
        try:
            change.set(DeferralTime=crontab.next_run(change.ad, change.now))
        except crontab.CrontabError as error:
            reason = f"Invalid cron schedule: {error}"
            actions.hold(change, Hold(HoldCode.INVALID_CRON_SETTINGS, reason))


def _skip(change: Change) -> None:
    signal = change.ad.integer("NoopJobExitSignal")
    exit = Exit(signal=signal) if signal else Exit(change.ad.integer("NoopJobExitCode"))
    accounting.note_exit(change, exit)
    change.enter(JobStatus.COMPLETED)
    change.set(CompletionDate=change.now)
    change.log(EventType.JOB_TERMINATED, **accounting.exit_details(exit))
    actions.leave_unless_kept(change)
