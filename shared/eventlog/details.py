"""The details of an event in a text log, from its title and the lines below."""

import re
from collections.abc import Callable
from typing import Any

from .events import EventType
from .usage_table import TITLE, read_table, read_value
from .wording import CHECKPOINT_LABEL, LABELS, SUBMIT_WARNING, TRANSFER_TITLES, read_cpu_times

Details = dict[str, Any]

_KEYS = {
    label.replace("By Job", by): key
    for key, label in LABELS.items()
    for by in ("By Job", "By Node")
} | {CHECKPOINT_LABEL: "SentBytes"}
_TRANSFERS = {title: int(kind) for kind, title in TRANSFER_TITLES.items()}
_NUMBERS = re.compile(
    r".*Code|Node|ReturnValue|TerminatedBySignal|Size|NumberOfPIDs|Next.*|.*Delay"
)
_CODES = r"Code (?P<{0}Code>-?\d+) Subcode (?P<{0}SubCode>-?\d+)"

# For each kind of event, what its first lines look like, once stripped and joined.
_SHAPES = {
    EventType.SUBMIT: r".*?: ?(?P<SubmitHost>.*)(\n(?P<LogNotes>.*)(\n(?P<UserNotes>.*))?)?",
    EventType.EXECUTE: r".*?: ?(?P<ExecuteHost>.*)(\nSlotName: (?P<SlotName>.*))?",
    EventType.JOB_EVICTED: r"Job was evicted\. " + _CODES.format("Reason"),
    EventType.IMAGE_SIZE: r".*: (?P<Size>-?\d+)",
    EventType.SHADOW_EXCEPTION: r".*\n(?P<Message>.*)",
    EventType.GENERIC: r"(?P<Info>.*)",
    EventType.JOB_ABORTED: r".*\n(?P<Reason>.*)",
    EventType.JOB_SUSPENDED: r".*\n.*: (?P<NumberOfPIDs>\d+)",
    EventType.JOB_HELD: r".*\n(Reason unspecified$|(?P<HoldReason>.*))"
    rf"(\n{_CODES.format('HoldReason')})?",
    EventType.JOB_RELEASED: r".*\n(?P<Reason>.*)",
    EventType.REMOTE_ERROR: r"\w+ from (?P<Daemon>\S*) on (?P<ExecuteHost>.*):$"
    r"(\n(?P<ErrorMsg>.*))?",
    EventType.NODE_EXECUTE: r"Node (?P<Node>\d+).*?: ?(?P<ExecuteHost>.*)"
    r"(\nSlotName: (?P<SlotName>.*))?",
    EventType.NODE_TERMINATED: r"Node (?P<Node>\d+)",
    EventType.JOB_DISCONNECTED: r".*\n(?P<DisconnectReason>.*)\n"
    r"Trying to reconnect to (?P<StartdName>\S*) (?P<StartdAddr>.*)",
    EventType.JOB_RECONNECTED: r"Job reconnected to (?P<StartdName>.*)\n"
    r".*?: (?P<StartdAddr>.*)\n.*?: (?P<StarterAddr>.*)",
    EventType.JOB_RECONNECT_FAILED: r".*\n(?P<Reason>.*)\n"
    r"Can not reconnect to (?P<StartdName>.*), rescheduling job",
    EventType.CLUSTER_REMOVE: r".*\nMaterialized (?P<NextProcId>\d+) jobs from (?P<NextRow>\d+).*"
    r"(\n(?P<Notes>.*))?",
    EventType.FILE_TRANSFER: r".*(\nSeconds spent in queue: (?P<QueueingDelay>\d+))?"
    r"(\nTransferring to host: (?P<Host>.*))?",
}
_SHAPES[EventType.CLUSTER_SUBMIT] = _SHAPES[EventType.SUBMIT]

_EXIT = re.compile(
    r"\(\d\) (Normal termination \(return value (?P<ReturnValue>-?\d+)"
    r"|Abnormal termination \(signal (?P<TerminatedBySignal>-?\d+))\)"
    r"|\(1\) Corefile in: (?P<CoreFile>.*)"
)


def read_details(kind: EventType, lines: list[str]) -> Details:
    stripped = "\n".join(line.strip() for line in lines)
    stripped, _, warnings = stripped.partition(f"\n{SUBMIT_WARNING}\n")
    details = _groups(re.match(_SHAPES.get(kind, ""), stripped, re.MULTILINE))
    if warnings and kind is EventType.SUBMIT:
        details["Warnings"] = warnings
    if lines and kind in _MORE:
        details |= _MORE[kind](lines)
    return details


def _groups(found: re.Match[str] | None) -> Details:
    named = found.groupdict() if found else {}
    return {
        key: int(text) if _NUMBERS.fullmatch(key) else text for key, text in named.items() if text
    }


def _counts(lines: list[str]) -> Details:
    parts = (line.strip().partition("  -  ") for line in lines)
    return {_KEYS[label]: read_value(number) for number, _, label in parts if label in _KEYS}


def _end_of_run(lines: list[str]) -> Details:
    details = _counts(lines)
    for index, line in enumerate(lines):
        text = line.strip()
        if text.startswith(TITLE):
            details |= read_table(lines[index:])
            break
        if text.endswith("Remote Usage"):
            details |= read_cpu_times(text, "Total" if "Total" in text else "")
        details |= _groups(_EXIT.fullmatch(text))
    if "ReturnValue" in details or "TerminatedBySignal" in details:
        details["TerminatedNormally"] = "ReturnValue" in details
    return details


def _evicted(lines: list[str]) -> Details:
    how = "".join(lines[1:2])
    details = _end_of_run(lines)
    details["Checkpointed"] = "(1)" in how
    details["TerminatedAndRequeued"] = "requeued" in how
    for line in lines[4:]:
        text = line.strip()
        if text.startswith(TITLE):
            break
        if text and not re.match(r"\(\d\) |\d+  -  ", text):
            details["Reason"] = text.removeprefix("Reason: ")
    return details


def _properties(lines: list[str]) -> Details:
    pairs = (line.strip().partition(" = ") for line in lines[1:])
    properties = {name: read_value(text) for name, _, text in pairs if text and name.isidentifier()}
    return {"ExecuteProps": properties} if properties else {}


_MORE: dict[EventType, Callable[[list[str]], Details]] = {
    EventType.EXECUTE: _properties,
    EventType.CHECKPOINTED: _end_of_run,
    EventType.JOB_EVICTED: _evicted,
    EventType.REMOTE_ERROR: lambda lines: {"CriticalError": lines[0].startswith("Error")},
    EventType.JOB_TERMINATED: _end_of_run,
    EventType.NODE_TERMINATED: _end_of_run,
    EventType.POST_SCRIPT_TERMINATED: _end_of_run,
    EventType.IMAGE_SIZE: _counts,
    EventType.SHADOW_EXCEPTION: lambda lines: _counts(lines[2:]),
    EventType.CLUSTER_REMOVE: lambda lines: {"Completion": int("\tComplete" in "".join(lines[:2]))},
    EventType.FILE_TRANSFER: lambda lines: {"Type": _TRANSFERS.get(lines[0].strip(), 0)},
}
