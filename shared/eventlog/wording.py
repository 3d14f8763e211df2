"""The phrases and small formats that writing and reading a log have in common."""

import re
from functools import lru_cache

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
