"""A process's identity, which stays safe to signal after its number has been reused."""

import contextlib
import os
import signal
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

_POLL_SECONDS = 0.02
_KILL_SECONDS = 10


class Process(NamedTuple):
    """One process, told apart from later ones with its id by the time at which it began."""

    pid: int
    birth: str  # the boot, and the clock tick within it

    @classmethod
    def of(cls, pid: int) -> Self:
        return cls(pid, _birth(pid) or "")

    @property
    def is_alive(self) -> bool:
        return _birth(self.pid) == self.birth

    def send(self, number: signal.Signals) -> None:
        if self.is_alive:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _birth(pid: int) -> str | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    state, threads, ticks = fields[0], int(fields[17]), int(fields[19])
    if state in (b"Z", b"X") and threads <= 1:
        return None
    return f"{boot_id()}/{ticks}"


def end_processes(processes: Iterable[Process], number: signal.Signals, timeout: float) -> None:
    """Signal the processes and wait for them, killing those that outlast `timeout` seconds."""
    left = list(processes)
    for each_signal, seconds in ((number, timeout), (signal.SIGKILL, _KILL_SECONDS)):
        for process in left:
            process.send(each_signal)
            process.send(signal.SIGCONT)
        deadline = time.monotonic() + seconds
        while (left := [each for each in left if each.is_alive]) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
