"""What follows the time in each event of a text log, to the letter as HTCondor writes it."""

import time
from collections.abc import Callable
from typing import Any

from .events import Event, EventType, FileTransferType
from .usage_table import write_table
from .wording import (
    CHECKPOINT_LABEL,
    LABELS,
    SUBMIT_WARNING,
    TRANSFER_TITLES,
    UNKNOWN,
    cpu_times,
    one_line,
)

Details = dict[str, Any]

_NO_CPU = cpu_times(0, 0)


def body(event: Event) -> str:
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


def _cpu(details: Details, span: str, prefix: str) -> str:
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
            f"\t{one_line(name)} = {_literal(properties[name])}\n"
            for name in sorted(properties, key=str.lower)
        )
    )


def _literal(value: object) -> str:
    if isinstance(value, int | float):
        return str(value).lower()
    return '"' + one_line(value).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _checkpointed(details: Details) -> str:
    sent = f"\t{_number(details, 'SentBytes')}  -  {CHECKPOINT_LABEL}\n"
    return "Job was checkpointed.\n" + _cpu(details, "Run", "") + sent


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
        + _cpu(details, "Run", "")
        + _counts(details, "SentBytes", "ReceivedBytes")
        + ending
        + write_table(details)
    )


def _terminated(details: Details, subject: str = "Job") -> str:
    return (
        f"{subject} terminated.\n"
        + _exit(details)
        + _cpu(details, "Run", "")
        + _cpu(details, "Total", "Total")
        + _counts(details, "SentBytes", "ReceivedBytes", "TotalSentBytes", "TotalReceivedBytes")
        + write_table(details)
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
}

WRITABLE = frozenset(_BODIES)
