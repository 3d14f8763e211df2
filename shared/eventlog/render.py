"""Turns an event into the bytes that go into a log, to the letter as HTCondor writes them."""

import time
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from .events import Event, EventType, FileTransferType
from .text_format import (
    CHECKPOINT_LABEL,
    LABELS,
    SUBMIT_WARNING,
    TRANSFER_TITLES,
    UNKNOWN,
    cpu_times,
    one_line,
    write_usage_table,
)

STYLES = ("text", "xml", "json")

_TYPE_NAMES = {
    EventType.IMAGE_SIZE: "JobImageSizeEvent",
    EventType.JOB_RELEASED: "JobReleaseEvent",
}
_BY_NUMBER: dict[object, EventType] = {int(each): each for each in EventType}
_STARTD = {"StartdName": UNKNOWN, "StartdAddr": UNKNOWN}
# Defaults for the details without which HTCondor's readers refuse an event.
_REQUIRED: dict[EventType, dict[str, Any]] = {
    EventType.JOB_DISCONNECTED: _STARTD | {"DisconnectReason": UNKNOWN},
    EventType.JOB_RECONNECTED: _STARTD | {"StarterAddr": UNKNOWN},
    EventType.JOB_RECONNECT_FAILED: {"StartdName": UNKNOWN, "Reason": UNKNOWN},
    EventType.FILE_TRANSFER: {"Type": FileTransferType.IN_STARTED},
}

_NO_CPU = cpu_times(0, 0)


def render(event: Event, style: str = "text", *, utc: bool = False) -> bytes:
    """The whole event, with its end mark. Times are local unless `utc` is set."""
    if style == "text":
        before, after = _around_proc(event, _stamp(int(event.time), utc))
        rendered = f"{before}{event.proc:03d}{after}"
    elif style == "xml":
        rendered = _xml(event_ad(event, utc=utc), "") + "\n"
    elif style == "json":
        import json

        rendered = json.dumps(event_ad(event, utc=utc), indent=2, ensure_ascii=False) + "\n"
    else:
        raise ValueError(f"no event log style is called {style!r}")
    return rendered.encode(errors="replace")


def render_run(event: Event, style: str, jobs: int) -> Iterator[bytes]:
    """The same event for this many jobs, from its own ProcId upwards."""
    procs = range(event.proc, event.proc + jobs)
    if style != "text":
        return (render(event._replace(proc=proc), style) for proc in procs)
    before, after = _around_proc(event, _stamp(int(event.time), False))
    return (f"{before}{proc:03d}{after}".encode(errors="replace") for proc in procs)


def _around_proc(event: Event, stamp: str) -> tuple[str, str]:
    return (
        f"{event.type:03d} ({event.cluster:03d}.",
        f".000) {stamp} {_text_body(event, stamp)}...\n",
    )


@lru_cache(maxsize=64)
def _stamp(second: int, utc: bool) -> str:
    if utc:
        return time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime(second))
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(second))


def event_ad(event: Event, *, utc: bool = False) -> dict[str, object]:
    """The event as HTCondor's ad, which the XML and JSON styles and the bindings show."""
    # As in HTCondor, an event with the job's attributes is named after the one that it follows.
    kind = _BY_NUMBER.get(event.details.get("TriggerEventTypeNumber"), event.type)
    name = _TYPE_NAMES.get(kind) or kind.name.title().replace("_", "") + "Event"
    ad: dict[str, object] = {
        "MyType": name,
        "EventTypeNumber": int(event.type),
        "EventTime": _stamp(int(event.time), utc).replace(" ", "T"),
        "Cluster": event.cluster,
        "Proc": event.proc,
        "Subproc": 0,
    }
    return ad | {key: value for key, value in ad_details(event).items() if key not in ad}


def ad_details(event: Event) -> dict[str, Any]:
    """The event's details, by the names and in the forms that they have in its ClassAd."""
    ad: dict[str, Any] = {}
    details = _REQUIRED.get(event.type, {}) | _without_blanks(event.details)
    is_end = event.type in (EventType.JOB_TERMINATED, EventType.NODE_TERMINATED)
    if is_end or event.type in (EventType.JOB_EVICTED, EventType.CHECKPOINTED):
        spans = {"Run": "", "Total": "Total"}
        for span in spans if is_end else ["Run"]:
            user = details.pop(f"{spans[span]}RemoteUserCpu", 0)
            system = details.pop(f"{spans[span]}RemoteSysCpu", 0)
            ad[f"{span}RemoteUsage"] = cpu_times(user, system)
            ad[f"{span}LocalUsage"] = cpu_times(0, 0)
    if is_end:
        details.setdefault("TerminatedNormally", "TerminatedBySignal" not in details)
    return ad | details


def _without_blanks(details: dict[str, Any]) -> dict[str, Any]:
    """The details as a text log has them, less blank ones, at which HTCondor's XML reader stops."""
    tidied = {
        key: one_line(value).strip() if isinstance(value, str) else value
        for key, value in details.items()
    }
    return {
        key: _without_blanks(value) if isinstance(value, dict) else value
        for key, value in tidied.items()
        if value not in (None, "")
    }


def _xml(value: object, indent: str) -> str:
    if isinstance(value, dict):
        inner = indent + "    "
        attributes = "".join(
            f'{inner}<a n="{_xml_name(name)}">{_xml(item, inner)}</a>\n'
            for name, item in value.items()
        )
        return f"<c>\n{attributes}{indent}</c>"
    if isinstance(value, list):
        return f"<l>{''.join(_xml(item, indent) for item in value)}</l>"
    if isinstance(value, bool):
        return '<b v="t"/>' if value else '<b v="f"/>'
    if isinstance(value, int):
        return f"<i>{int(value)}</i>"
    if isinstance(value, float):
        return f"<r>{value!r}</r>"
    return "<un/>" if value is None else f"<s>{_escaped(value)}</s>"


def _xml_name(name: str) -> str:
    return _escaped(name).replace('"', "")


def _escaped(value: object) -> str:
    return one_line(value).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


Details = dict[str, Any]


def _text_body(event: Event, stamp: str) -> str:
    """What follows the time in a text log."""
    if event.type is EventType.JOB_AD_INFORMATION:
        return _ad_information(event, stamp)
    write = _BODIES.get(event.type)
    if write is None:
        raise ValueError(f"{event.type.name} events have no text form")
    if event.type is EventType.JOB_TERMINATED:
        return write(event.details) + _ticket_of_execution(event)
    return write(event.details)


def _text(details: Details, key: str, default: str = "") -> str:
    return one_line(details.get(key) or "").strip() or default


def _number(details: Details, key: str) -> int:
    return int(details.get(key) or 0)


def _line(details: Details, key: str, lead: str = "\t") -> str:
    """A line that is left out when there is nothing to say."""
    value = _text(details, key)
    return f"{lead}{value}\n" if value else ""


def _counts(details: Details, *keys: str) -> str:
    return "".join([f"\t{_number(details, key)}  -  {LABELS[key]}\n" for key in keys])


def _cpu_lines(details: Details, span: str, prefix: str) -> str:
    user = _number(details, f"{prefix}RemoteUserCpu")
    system = _number(details, f"{prefix}RemoteSysCpu")
    return (
        f"\t\t{cpu_times(user, system)}  -  {span} Remote Usage\n"
        f"\t\t{_NO_CPU}  -  {span} Local Usage\n"
    )


def _ended_normally(details: Details) -> bool:
    return bool(details.get("TerminatedNormally", details.get("TerminatedBySignal") is None))


def _exit(details: Details) -> str:
    if _ended_normally(details):
        return f"\t(1) Normal termination (return value {_number(details, 'ReturnValue')})\n"
    core = _line(details, "CoreFile", "\t(1) Corefile in: ") or "\t(0) No core file\n"
    return f"\t(0) Abnormal termination (signal {_number(details, 'TerminatedBySignal')})\n{core}"


def _ticket_of_execution(event: Event) -> str:
    """The last line of a termination event, which HTCondor calls the ticket of execution."""
    when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(event.time))
    if _ended_normally(event.details):
        how = f"exit-code {_number(event.details, 'ReturnValue')}"
    else:
        how = f"signal {_number(event.details, 'TerminatedBySignal')}"
    return f"\n\tJob terminated of its own accord at {when} with {how}.\n"


def _submission(details: Details) -> str:
    """The host, then notes that readers know by their position, so none may be skipped."""
    notes = [_text(details, "LogNotes"), _text(details, "UserNotes")]
    if warnings := _text(details, "Warnings"):
        notes += [SUBMIT_WARNING, warnings]
    while notes and not notes[-1]:
        notes.pop()
    host = _text(details, "SubmitHost").lstrip(". ")  # HTCondor's reader takes dots for the end
    return f"{host}\n" + "".join(f"    {note}\n" for note in notes)


def _execute(details: Details, subject: str = "Job") -> str:
    properties = details.get("ExecuteProps") or {}
    return (
        f"{subject} executing on host: {_text(details, 'ExecuteHost')}\n"
        + _line(details, "SlotName", "\tSlotName: ")
        + "".join(
            f"\t{one_line(name)} = {_property_text(properties[name])}\n"
            for name in sorted(properties, key=str.lower)
        )
    )


def _property_text(value: object) -> str:
    if isinstance(value, int | float):
        return str(value).lower()
    return '"' + one_line(value).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _checkpointed(details: Details) -> str:
    sent = f"\t{_number(details, 'SentBytes')}  -  {CHECKPOINT_LABEL}\n"
    return "Job was checkpointed.\n" + _cpu_lines(details, "Run", "") + sent


def _evicted(details: Details) -> str:
    title = "Job was evicted."
    if code := _number(details, "ReasonCode"):
        title += f" Code {code} Subcode {_number(details, 'ReasonSubCode')}"
    ending = _line(details, "Reason", "\tReason: ")
    if details.get("TerminatedAndRequeued"):
        kind, ending = "(0) Job terminated and was requeued", _exit(details) + ending
    else:
        kind = "(1) Job was checkpointed." if details.get("Checkpointed") else "(0) CPU times"
    return (
        f"{title}\n\t{kind}\n"
        + _cpu_lines(details, "Run", "")
        + _counts(details, "SentBytes", "ReceivedBytes")
        + ending
        + write_usage_table(details)
    )


def _terminated(details: Details, subject: str = "Job") -> str:
    return (
        f"{subject} terminated.\n"
        + _exit(details)
        + _cpu_lines(details, "Run", "")
        + _cpu_lines(details, "Total", "Total")
        + _counts(details, "SentBytes", "ReceivedBytes", "TotalSentBytes", "TotalReceivedBytes")
        + write_usage_table(details)
    )


def _node_terminated(details: Details) -> str:
    return _terminated(details, _node(details)).replace(" By Job\n", " By Node\n")


def _node(details: Details) -> str:
    return f"Node {_number(details, 'Node')}"


def _image_size(details: Details) -> str:
    sizes = ("MemoryUsage", "ResidentSetSize", "ProportionalSetSize")
    known = [key for key in sizes if details.get(key) is not None]
    return f"Image size of job updated: {_number(details, 'Size')}\n" + _counts(details, *known)


def _shadow_exception(details: Details) -> str:
    counts = _counts(details, "SentBytes", "ReceivedBytes")
    return f"Shadow exception!\n\t{_text(details, 'Message')}\n{counts}"


def _suspended(details: Details) -> str:
    processes = _number(details, "NumberOfPIDs")
    return f"Job was suspended.\n\tNumber of processes actually suspended: {processes}\n"


def _held(details: Details) -> str:
    code, subcode = _number(details, "HoldReasonCode"), _number(details, "HoldReasonSubCode")
    reason = _text(details, "HoldReason", "Reason unspecified")
    return f"Job was held.\n\t{reason}\n\tCode {code} Subcode {subcode}\n"


def _generic(details: Details) -> str:
    """HTCondor's readers take a text of three dots for the end of the event."""
    text = _text(details, "Info")
    return f"{'. . .' if text == '...' else text}\n"


def _remote_error(details: Details) -> str:
    kind = "Error" if details.get("CriticalError", True) else "Warning"
    daemon, host = _text(details, "Daemon", UNKNOWN), _text(details, "ExecuteHost", UNKNOWN)
    return f"{kind} from {daemon} on {host}:\n" + _line(details, "ErrorMsg")


def _disconnected(details: Details) -> str:
    name, address = _text(details, "StartdName", UNKNOWN), _text(details, "StartdAddr", UNKNOWN)
    return (
        "Job disconnected, attempting to reconnect\n"
        f"    {_text(details, 'DisconnectReason', UNKNOWN)}\n"
        f"    Trying to reconnect to {name} {address}\n"
    )


def _reconnected(details: Details) -> str:
    return (
        f"Job reconnected to {_text(details, 'StartdName', UNKNOWN)}\n"
        f"    startd address: {_text(details, 'StartdAddr', UNKNOWN)}\n"
        f"    starter address: {_text(details, 'StarterAddr', UNKNOWN)}\n"
    )


def _reconnect_failed(details: Details) -> str:
    return (
        "Job reconnection failed\n"
        f"    {_text(details, 'Reason', UNKNOWN)}\n"
        f"    Can not reconnect to {_text(details, 'StartdName', UNKNOWN)}, rescheduling job\n"
    )


def _ad_information(event: Event, stamp: str) -> str:
    ad = event_ad(event, utc=stamp.endswith("Z"))
    return "Job ad information event triggered.\n" + "".join(
        f"{name} = {_old_syntax(ad[name])}\n"
        for name in sorted(ad, key=str.lower)
        if name.isidentifier() and isinstance(ad[name], int | float | str)
    )


def _old_syntax(value: object) -> str:
    """A value as in a line of a ClassAd, where a backslash escapes only a quote."""
    return _property_text(value).replace("\\\\", "\\")


def _cluster_removed(details: Details) -> str:
    jobs, items = _number(details, "NextProcId"), _number(details, "NextRow")
    state = "Complete" if _number(details, "Completion") > 0 else "Incomplete"
    notes = _line(details, "Notes")
    return f"Cluster removed\n\tMaterialized {jobs} jobs from {items} items.\t{state}\n{notes}"


def _file_transfer(details: Details) -> str:
    title = TRANSFER_TITLES[details.get("Type") or FileTransferType.IN_STARTED]
    delay = _number(details, "QueueingDelay")
    queued = f"\tSeconds spent in queue: {delay}\n" if delay else ""
    return f"{title}\n{queued}" + _line(details, "Host", "\tTransferring to host: ")


_BODIES: dict[EventType, Callable[[Details], str]] = {
    EventType.SUBMIT: lambda details: "Job submitted from host: " + _submission(details),
    EventType.EXECUTE: _execute,
    EventType.CHECKPOINTED: _checkpointed,
    EventType.JOB_EVICTED: _evicted,
    EventType.JOB_TERMINATED: _terminated,
    EventType.IMAGE_SIZE: _image_size,
    EventType.SHADOW_EXCEPTION: _shadow_exception,
    EventType.GENERIC: _generic,
    EventType.JOB_ABORTED: lambda details: "Job was aborted.\n" + _line(details, "Reason"),
    EventType.JOB_SUSPENDED: _suspended,
    EventType.JOB_UNSUSPENDED: lambda _: "Job was unsuspended.\n",
    EventType.JOB_HELD: _held,
    EventType.JOB_RELEASED: lambda details: "Job was released.\n" + _line(details, "Reason"),
    EventType.REMOTE_ERROR: _remote_error,
    EventType.NODE_EXECUTE: lambda details: _execute(details, _node(details)),
    EventType.NODE_TERMINATED: _node_terminated,
    EventType.JOB_DISCONNECTED: _disconnected,
    EventType.JOB_RECONNECTED: _reconnected,
    EventType.JOB_RECONNECT_FAILED: _reconnect_failed,
    EventType.CLUSTER_SUBMIT: lambda details: (
        "Cluster submitted from host: " + _submission(details)
    ),
    EventType.CLUSTER_REMOVE: _cluster_removed,
    EventType.FILE_TRANSFER: _file_transfer,
    EventType.DATAFLOW_JOB_SKIPPED: lambda details: (
        "Dataflow job was skipped.\n" + _line(details, "Reason")
    ),
}

WRITABLE = frozenset({*_BODIES, EventType.JOB_AD_INFORMATION})
