"""The phrases and tables that writing and reading a text log have in common."""

import re
from functools import lru_cache
from typing import Any

from .events import FileTransferType

# HTCondor's older readers have line buffers of 8 KiB.
MAX_TEXT = 8000
# They also refuse an event that lacks certain names and addresses.
UNKNOWN = "unknown"

TRANSFER_TITLES = {
    FileTransferType.IN_QUEUED: "Entered queue to transfer input files",
    FileTransferType.IN_STARTED: "Started transferring input files",
    FileTransferType.IN_FINISHED: "Finished transferring input files",
    FileTransferType.OUT_QUEUED: "Entered queue to transfer output files",
    FileTransferType.OUT_STARTED: "Started transferring output files",
    FileTransferType.OUT_FINISHED: "Finished transferring output files",
}

# Lines of the form "NUMBER  -  LABEL".
LABELS = {
    "SentBytes": "Run Bytes Sent By Job",
    "ReceivedBytes": "Run Bytes Received By Job",
    "TotalSentBytes": "Total Bytes Sent By Job",
    "TotalReceivedBytes": "Total Bytes Received By Job",
    "MemoryUsage": "MemoryUsage of job (MB)",
    "ResidentSetSize": "ResidentSetSize of job (KB)",
    "ProportionalSetSize": "ProportionalSetSize of job (KB)",
}
CHECKPOINT_LABEL = "Run Bytes Sent By Job For Checkpoint"

SUBMIT_WARNING = "WARNING: Committed job submission into the queue with the following warning(s):"

_BREAKS_A_LINE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_CPU_TIMES = re.compile(r"Usr (\d+) (\d+):(\d+):(\d+), Sys (\d+) (\d+):(\d+):(\d+)")

USAGE_TITLE = "Partitionable Resources"

_UNITS = {"Disk": " (KB)", "Memory": " (MB)"}
_TIMES = ("TimeExecute", "TimeSlotBusy")


def one_line(value: object) -> str:
    """Text that stays on its line, and so can neither end an event nor begin another."""
    text = str(value)[:MAX_TEXT]
    return text if text.isprintable() else _BREAKS_A_LINE.sub(" ", text)


@lru_cache(maxsize=256)
def cpu_times(user: float, system: float) -> str:
    return f"Usr {_duration(user)}, Sys {_duration(system)}"


def read_cpu_times(text: str, prefix: str) -> dict[str, int]:
    """The details that `cpu_times` came from, if `text` holds its result."""
    found = _CPU_TIMES.search(text)
    if not found:
        return {}
    numbers = [int(number) for number in found.groups()]
    return {
        f"{prefix}RemoteUserCpu": _seconds(*numbers[:4]),
        f"{prefix}RemoteSysCpu": _seconds(*numbers[4:]),
    }


def _duration(seconds: float) -> str:
    whole = max(int(seconds), 0)
    return f"{whole // 86400} {whole // 3600 % 24:02d}:{whole // 60 % 60:02d}:{whole % 60:02d}"


def _seconds(days: int, hours: int, minutes: int, seconds: int) -> int:
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def write_usage_table(details: dict[str, Any]) -> str:
    """The table of resources used, requested and allocated that ends a run's last event."""
    cells = _cells(details)
    return _lay_out(cells) if cells else ""


@lru_cache(maxsize=256)  # a sweep's jobs mostly have the same
def _lay_out(cells: tuple[tuple[str, ...], ...]) -> str:
    rows = [[f"   {one_line(label)}", *rest] for label, *rest in cells]
    if any("." in row[1] for row in rows):
        for row in rows:  # whole numbers line up with the units of the fractions
            row[1] += "   " if row[1] and "." not in row[1] else ""
    heading = [USAGE_TITLE, "Usage", "Request", "Allocated", ""]
    if any(row[4] for row in rows):
        heading[4] = "Assigned"
    rows.insert(0, heading)
    name, used, asked, given = (
        max(least, *(len(row[column]) for row in rows)) for column, least in enumerate((0, 8, 8, 9))
    )
    return "".join(
        f"\t{row[0]:<{name}} : {row[1]:>{used}} {row[2]:>{asked}} {row[3]:>{given}} {row[4]}\n"
        for row in rows
    )


def _cells(details: dict[str, Any]) -> tuple[tuple[str, ...], ...]:
    resources = sorted([key[7:] for key in details if key[:7] == "Request"], key=str.lower)
    rows = [
        (name + _UNITS.get(name, ""), *map(_cell, map(details.get, _keys(name))))
        for name in resources
    ]
    times = [name for name in _TIMES if f"{name}Usage" in details]
    return (*rows, *((f"{name} (s)", _cell(details[f"{name}Usage"]), "", "", "") for name in times))


def _keys(resource: str) -> tuple[str, str, str, str]:
    return f"{resource}Usage", f"Request{resource}", resource, f"Assigned{resource}"


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.2f}"
    if isinstance(value, str):
        return f'"{one_line(value)}"' if value else ""
    return "" if value is None else str(value)


def read_usage_table(lines: list[str]) -> dict[str, Any]:
    """The details in a table, given its heading and the lines after it.

    Cells may be empty, so they are told apart by where the heading's words end.
    """
    heading, *rows = lines
    edges = [word.end() for word in re.finditer(r":|Usage|Request|Allocated", heading)]
    details: dict[str, Any] = {}
    for row in rows:
        label, colon, _ = row.partition(":")
        if not colon or not label.split() or not row.startswith("\t   "):
            break
        cells = [row[start:end] for start, end in zip(edges, [*edges[1:], None], strict=True)]
        for key, cell in zip(_keys(label.split()[0]), cells, strict=False):
            if cell.strip():
                details[key] = read_value(cell.strip())
    return details


def read_value(text: str) -> int | float | str:
    """A number or a quoted string as a log shows it; anything else stays text."""
    if re.fullmatch(r"-?[0-9]{1,20}", text):
        return int(text)
    if re.fullmatch(r"-?[0-9]+\.[0-9]+([eE][-+]?[0-9]+)?", text):
        return float(text)
    if len(text) > 1 and text[0] == text[-1] == '"':
        return re.sub(r'\\(["\\])', r"\1", text[1:-1])
    return text
