"""Turns an event into the bytes that go into a log."""

import time
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from .events import Event, EventType, FileTransferType
from .text_bodies import body
from .wording import UNKNOWN, cpu_times, one_line

STYLES = ("text", "xml", "json")

_TYPE_NAMES = {
    EventType.IMAGE_SIZE: "JobImageSizeEvent",
    EventType.JOB_RELEASED: "JobReleaseEvent",
}
_STARTD = {"StartdName": UNKNOWN, "StartdAddr": UNKNOWN}
_REQUIRED: dict[EventType, dict[str, Any]] = {
    EventType.JOB_DISCONNECTED: _STARTD | {"DisconnectReason": UNKNOWN},
    EventType.JOB_RECONNECTED: _STARTD | {"StarterAddr": UNKNOWN},
    EventType.JOB_RECONNECT_FAILED: {"StartdName": UNKNOWN, "Reason": UNKNOWN},
    EventType.FILE_TRANSFER: {"Type": FileTransferType.IN_STARTED},
}


def render(event: Event, style: str = "text", *, utc: bool = False) -> bytes:
    """The whole event, with its end mark. Times are local unless `utc` is set."""
    stamp = _stamp(int(event.time), utc)
    if style == "text":
        before, after = _around_proc(event, stamp)
        rendered = f"{before}{event.proc:03d}{after}"
    elif style == "xml":
        rendered = _xml(_as_ad(event, stamp), "") + "\n"
    elif style == "json":
        import json

        rendered = json.dumps(_as_ad(event, stamp), indent=2, ensure_ascii=False) + "\n"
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
    return f"{event.type:03d} ({event.cluster:03d}.", f".000) {stamp} {body(event)}...\n"


@lru_cache(maxsize=64)
def _stamp(second: int, utc: bool) -> str:
    if utc:
        return time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime(second))
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(second))


def _as_ad(event: Event, stamp: str) -> dict[str, object]:
    """The event as the ClassAd that the XML and JSON styles spell out."""
    name = _TYPE_NAMES.get(event.type) or event.type.name.title().replace("_", "") + "Event"
    ad: dict[str, object] = {
        "MyType": name,
        "EventTypeNumber": int(event.type),
        "EventTime": stamp.replace(" ", "T"),
        "Cluster": event.cluster,
        "Proc": event.proc,
        "Subproc": 0,
    }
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
    return ad | {key: value for key, value in details.items() if key not in ad}


def _without_blanks(details: dict[str, Any]) -> dict[str, Any]:
    """Text as a text log has it. HTCondor's XML reader stops at a blank string."""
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
            f'{inner}<a n="{_name(name)}">{_xml(item, inner)}</a>\n' for name, item in value.items()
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


def _name(name: str) -> str:
    return _escaped(name).replace('"', "")


def _escaped(value: object) -> str:
    return one_line(value).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
