"""Reads the details of an event: from the lines of a text log, or from an XML or JSON ad."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .events import EventType
from .text_format import (
    CHECKPOINT_LABEL,
    LABELS,
    SUBMIT_WARNING,
    TRANSFER_TITLES,
    USAGE_TITLE,
    read_cpu_times,
    read_usage_table,
    read_value,
)

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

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
_PATTERNS = {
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
    EventType.DATAFLOW_JOB_SKIPPED: r".*\n(?P<Reason>.*)",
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
_PATTERNS[EventType.CLUSTER_SUBMIT] = _PATTERNS[EventType.SUBMIT]

_EXIT = re.compile(
    r"\(\d\) (Normal termination \(return value (?P<ReturnValue>-?\d+)"
    r"|Abnormal termination \(signal (?P<TerminatedBySignal>-?\d+))\)"
    r"|\(1\) Corefile in: (?P<CoreFile>.*)"
)

_NOT_DETAILS = frozenset(
    ["MyType", "TargetType", "EventTypeNumber", "EventTime", "Cluster", "Proc", "Subproc"]
) | {f"{span}{side}Usage" for span in ("Run", "Total") for side in ("Remote", "Local")}


def details_from_text(kind: EventType, lines: list[str]) -> Details:
    stripped = "\n".join(line.strip() for line in lines)
    stripped, _, warnings = stripped.partition(f"\n{SUBMIT_WARNING}\n")
    details = _groups(re.match(_PATTERNS.get(kind, ""), stripped, re.MULTILINE))
    if warnings and kind is EventType.SUBMIT:
        details["Warnings"] = warnings
    if lines and kind in _BODY_READERS:
        details |= _BODY_READERS[kind](lines)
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
        if text.startswith(USAGE_TITLE):
            details |= read_usage_table(lines[index:])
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
        if text.startswith(USAGE_TITLE):
            break
        if text and not re.match(r"\(\d\) |\d+  -  ", text):
            details["Reason"] = text.removeprefix("Reason: ")
    return details


def _properties(lines: list[str]) -> Details:
    pairs = (line.strip().partition(" = ") for line in lines[1:])
    properties = {name: read_value(text) for name, _, text in pairs if text and name.isidentifier()}
    return {"ExecuteProps": properties} if properties else {}


def _ad_information(lines: list[str]) -> Details:
    pairs = (line.strip().partition(" = ") for line in lines[1:])
    return details_from_ad({name: _old_syntax_value(text) for name, _, text in pairs if text})


def _old_syntax_value(text: str) -> object:
    if len(text) > 1 and text[0] == text[-1] == '"':
        return text[1:-1].replace('\\"', '"')
    return text == "true" if text in ("true", "false") else read_value(text)


_BODY_READERS: dict[EventType, Callable[[list[str]], Details]] = {
    EventType.EXECUTE: _properties,
    EventType.JOB_AD_INFORMATION: _ad_information,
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


def details_from_ad(ad: dict[str, Any]) -> dict[str, Any]:
    return (
        {key: value for key, value in ad.items() if key not in _NOT_DETAILS}
        | read_cpu_times(ad.get("RunRemoteUsage", ""), "")
        | read_cpu_times(ad.get("TotalRemoteUsage", ""), "Total")
    )


def read_xml(text: str) -> dict[str, Any]:
    from xml.etree.ElementTree import fromstring  # slow to import, and few logs are XML

    return _xml_ad(fromstring(text))


def _xml_ad(element: "Element") -> dict[str, Any]:
    return {each.attrib["n"]: _xml_value(each[0]) for each in element if len(each)}


def _xml_value(element: "Element") -> Any:
    text = element.text or ""
    match element.tag:
        case "c":
            return _xml_ad(element)
        case "l":
            return [_xml_value(item) for item in element]
        case "i":
            return int(text)
        case "r":
            return float(text)
        case "b":
            return element.get("v") == "t"
        case "un" | "er":
            return None
    return text
