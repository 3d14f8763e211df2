"""Which of a job's events its `notification` asks to hear of."""

from enum import IntEnum

import msgspec

from ....shared.classad import ClassAd
from ....shared.eventlog.events import EventType
from ....shared.job.hold_codes import HoldCode

_MAX_CHARACTERS = 500
_MAX_EXTRA_ATTRIBUTES = 20
_PERSONAL_HOLDS = (HoldCode.USER_REQUEST, HoldCode.JOB_POLICY, HoldCode.SUBMITTED_ON_HOLD)


class Notification(IntEnum):
    NEVER = 0
    ALWAYS = 1
    COMPLETE = 2
    ERROR = 3
    START = 4


class Notice(msgspec.Struct):
    job: str
    outcome: str  # a word to count by, such as "failed"
    is_trouble: bool
    command: str
    story: str  # goes on from "The job ..."
    details: list[str]


def notice_of(event: EventType, job: ClassAd) -> Notice | None:
    """`job` is the ad as the event left it."""
    wanted = job.integer("JobNotification")
    found = _what_happened(event, job)
    if found is None:
        return None
    outcome, is_trouble, story = found
    if not (
        (wanted == Notification.ALWAYS and outcome != "started")
        or (wanted == Notification.COMPLETE and event == EventType.JOB_TERMINATED)
        or (wanted == Notification.ERROR and is_trouble)
        or (wanted == Notification.START and outcome == "started")
    ):
        return None
    name = f"{job.integer('ClusterId')}.{job.integer('ProcId')}"
    command = f"{job.string('Cmd')} {job.string('Arguments') or job.string('Args')}".strip()
    details = [line[:_MAX_CHARACTERS] for line in _details(job)]
    return Notice(
        name, outcome, is_trouble, command[:_MAX_CHARACTERS], story[:_MAX_CHARACTERS], details
    )


def _what_happened(event: EventType, job: ClassAd) -> tuple[str, bool, str] | None:
    match event:
        case EventType.EXECUTE if job.integer("NumJobStarts") == 1:
            return "started", False, f"started on {job.string('RemoteHost')}"
        case EventType.JOB_TERMINATED if job.boolean("ExitBySignal"):
            return "failed", True, f"died on signal {job.integer('ExitSignal')}"
        case EventType.JOB_TERMINATED:
            code = job.integer("ExitCode")
            failed = code != job.integer("JobSuccessExitCode")
            return (
                "failed" if failed else "succeeded",
                failed,
                f"exited normally with status {code}",
            )
        case EventType.JOB_HELD:
            is_trouble = job.integer("HoldReasonCode") not in _PERSONAL_HOLDS
            return "held", is_trouble, f"was put on hold: {job.string('HoldReason')}"
        case EventType.JOB_ABORTED:
            return "removed", False, f"was removed: {job.string('RemoveReason')}"
        case EventType.JOB_EVICTED:
            return "evicted", False, "was evicted, and will run again"
    return None


def _details(job: ClassAd) -> list[str]:
    lines = [f"It was submitted from directory {job.string('Iwd')}"]
    if batch := job.string("JobBatchName"):
        lines.append(f"It is from batch {batch}")
    if host := job.string("LastRemoteHost"):
        cpu = job.real("CumulativeRemoteUserCpu") + job.real("CumulativeRemoteSysCpu")
        lines += [
            f"Last ran on: {host}",
            f"Run time: {job.real('RemoteWallClockTime'):.0f} s, using {cpu:.0f} s of CPU",
            f"Peak memory: {job.integer('MemoryUsage')} MB",
        ]
    extras = job.string("EmailAttributes").replace(",", " ").split()[:_MAX_EXTRA_ATTRIBUTES]
    return lines + [f"{name} = {job.text(name)}" for name in extras if name in job]
