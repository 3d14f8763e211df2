"""A job's life in a few words a step: from its events or, where those are gone, its ad."""

from collections.abc import Sequence
from typing import NamedTuple

from ...shared.eventlog.events import Event, EventType, FileTransferType
from .jobs import Row

_TITLES = {
    EventType.SUBMIT: ("idle", "Submitted"),
    EventType.EXECUTE: ("running", "Started"),
    EventType.CHECKPOINTED: ("running", "Saved a checkpoint"),
    EventType.JOB_EVICTED: ("idle", "Stopped"),
    EventType.SHADOW_EXCEPTION: ("failed", "The run failed"),
    EventType.REMOTE_ERROR: ("failed", "Its machine reported a problem"),
    EventType.JOB_ABORTED: ("removed", "Removed"),
    EventType.JOB_SUSPENDED: ("suspended", "Suspended"),
    EventType.JOB_UNSUSPENDED: ("running", "Continued"),
    EventType.JOB_HELD: ("held", "Held"),
    EventType.JOB_RELEASED: ("idle", "Released"),
    EventType.JOB_DISCONNECTED: ("waiting", "Lost touch with its machine"),
    EventType.JOB_RECONNECTED: ("running", "Back in touch"),
    EventType.JOB_RECONNECT_FAILED: ("failed", "Gave up on its machine"),
}
_TRANSFERS = {
    FileTransferType.IN_STARTED: "Sending inputs",
    FileTransferType.OUT_STARTED: "Returning outputs",
}
_REMARKS = ("HoldReason", "Reason", "Message", "ErrorMsg", "DisconnectReason", "SlotName")


class Step(NamedTuple):
    time: float
    state: str
    title: str
    remark: str = ""


def is_whole(events: Sequence[Event]) -> bool:
    return bool(events) and events[0].type is EventType.SUBMIT


def steps(job: Row, events: Sequence[Event]) -> list[Step]:
    told = [step for event in events if (step := _step(job, event))]
    if is_whole(events):
        return told
    ad = job.ad
    recalled = [Step(ad.integer("QDate"), "idle", "Submitted")]
    if first := ad.integer("JobStartDate"):
        recalled.append(Step(first, "running", "Started"))
    if (latest := ad.integer("JobCurrentStartDate")) > first:
        recalled.append(Step(latest, "running", "Started again"))
    if job.state not in ("idle", "running"):
        since = ad.integer("EnteredCurrentStatus")
        recalled.append(Step(since, job.state, job.state.capitalize(), job.remark))
    return [step for step in recalled if not told or step.time < int(told[0].time) - 1] + told


def _step(job: Row, event: Event) -> Step | None:
    details = event.details
    if event.type is EventType.JOB_TERMINATED:
        if "TerminatedBySignal" in details:
            return Step(event.time, "failed", f"Killed by signal {details['TerminatedBySignal']}")
        code = details.get("ReturnValue", 0)
        state = "succeeded" if code == job.ad.integer("JobSuccessExitCode") else "failed"
        return Step(event.time, state, f"Exited with code {code}")
    if event.type is EventType.FILE_TRANSFER and details.get("Type") in _TRANSFERS:
        return Step(event.time, "script", _TRANSFERS[details["Type"]])
    if event.type not in _TITLES:
        return None
    remark = next((str(details[name]) for name in _REMARKS if details.get(name)), "")
    return Step(event.time, *_TITLES[event.type], remark)
