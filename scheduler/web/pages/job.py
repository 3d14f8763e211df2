"""A job's page: its summary, its attributes, its timeline and its explanation."""

from collections.abc import Sequence
from typing import NamedTuple

from starlette.responses import Response

from ....shared.client.why.explain import explain
from ....shared.client.why.explanation import MAX_GROUPS
from ....shared.eventlog.events import Event, EventType, FileTransferType
from ....shared.protocol.client.events import GetJobEvents
from ..job_rows import JobRow, facts, job_row
from ..page_request import PageRequest, parse_job
from .actions import notice

_STEPS_SHOWN = 200
_TITLES = {
    EventType.SUBMIT: ("idle", "Submitted"),
    EventType.EXECUTE: ("running", "Started"),
    EventType.CHECKPOINTED: ("running", "Saved a checkpoint"),
    EventType.JOB_EVICTED: ("idle", "Stopped"),
    EventType.SHADOW_EXCEPTION: ("failed", "The run failed"),
    EventType.REMOTE_ERROR: ("failed", "Its machine reported a problem"),
    EventType.GENERIC: ("running", "Wrote to its log"),
    EventType.DATAFLOW_JOB_SKIPPED: ("idle", "Did not have to run"),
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
_REMARKS = ("HoldReason", "Reason", "Message", "ErrorMsg", "DisconnectReason", "SlotName", "Info")


def show_job_page(request: PageRequest, template: str, /, **values: object) -> Response:
    """Show one of a job's tabs, which all have its heading and the outcome of any action."""
    return request.show(template, job=job_row(request.job), notice=notice(request), **values)


def summary(request: PageRequest) -> Response:
    return show_job_page(request, "job.html", facts=facts(job_row(request.job)))


def attributes(request: PageRequest) -> Response:
    listed = sorted(request.job.attributes().items(), key=lambda item: item[0].lower())
    return show_job_page(request, "attributes.html", listed=listed)


def timeline(request: PageRequest) -> Response:
    job = job_row(request.job)
    events = [] if request.is_unmaterialized else request.schedd.call(GetJobEvents(request.job_id))
    steps = timeline_steps(job, events)
    hidden = max(len(steps) - _STEPS_SHOWN, 0)
    return request.show(
        "parts/timeline.html",
        steps=steps[hidden:],
        hidden=hidden,
        is_complete=request.is_unmaterialized or is_complete(events),
    )


def why(request: PageRequest) -> Response:
    subject = parse_job(request.text("job"))
    return request.show(
        "parts/why.html", explanation=explain(request.schedd, subject), shown=MAX_GROUPS
    )


class TimelineStep(NamedTuple):
    """One line of a job's timeline."""

    time: float
    state: str
    title: str
    remark: str = ""


def is_complete(events: Sequence[Event]) -> bool:
    return bool(events) and events[0].type is EventType.SUBMIT


def timeline_steps(job: JobRow, events: Sequence[Event]) -> list[TimelineStep]:
    """A job's timeline, from its events or, where those are gone, from its ad."""
    steps = [step for event in events if (step := _step(job, event))]
    if is_complete(events):
        return steps
    ad = job.ad
    from_ad = [TimelineStep(ad.integer("QDate"), "idle", "Submitted")]
    if first := ad.integer("JobStartDate"):
        from_ad.append(TimelineStep(first, "running", "Started"))
    if (latest := ad.integer("JobCurrentStartDate")) > first:
        from_ad.append(TimelineStep(latest, "running", "Started again"))
    if job.state not in ("idle", "running"):
        since = ad.integer("EnteredCurrentStatus")
        from_ad.append(TimelineStep(since, job.state, job.state.capitalize(), job.remark))
    return [step for step in from_ad if not steps or step.time < int(steps[0].time) - 1] + steps


def _step(job: JobRow, event: Event) -> TimelineStep | None:
    details = event.details
    if event.type is EventType.JOB_TERMINATED:
        if "TerminatedBySignal" in details:
            return TimelineStep(
                event.time, "failed", f"Killed by signal {details['TerminatedBySignal']}"
            )
        code = details.get("ReturnValue", 0)
        state = "succeeded" if code == job.ad.integer("JobSuccessExitCode") else "failed"
        return TimelineStep(event.time, state, f"Exited with code {code}")
    if event.type is EventType.FILE_TRANSFER and details.get("Type") in _TRANSFERS:
        return TimelineStep(event.time, "script", _TRANSFERS[details["Type"]])
    if event.type not in _TITLES:
        return None
    remark = next((str(details[name]) for name in _REMARKS if details.get(name)), "")
    return TimelineStep(event.time, *_TITLES[event.type], remark)
