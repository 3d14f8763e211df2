"""Detects the machine's owner at work: on terminals, in graphical sessions, and by CPU load."""

import contextlib
import glob
import math
import os
from typing import NamedTuple

import psutil
import structlog

from .programs import ProbeError, run_probe

_FUTURE_SECONDS = 60
_SESSIONS = "/run/systemd/sessions"
_PROPERTIES = ("Class", "Type", "Active", "Remote", "IdleHint", "IdleSinceHint")
_GRAPHICAL = ("x11", "wayland", "mir")
_AVERAGE_SECONDS = 60

log = structlog.get_logger()


class DeviceActivity:
    """Tells when terminals and other devices were last used: reading input moves their atime."""

    def __init__(self) -> None:
        self._present: dict[str, float] = {}
        self._closed = 0.0  # the last use of any that has gone since

    def last_use(self, patterns: list[str], now: float) -> float:
        """The latest use of any that matches, or 0 for never. Patterns are relative to /dev."""
        present = {}
        for pattern in patterns:
            for path in glob.iglob(os.path.join("/dev", pattern)):
                with contextlib.suppress(OSError):
                    present[path] = os.stat(path).st_atime
        gone = [used for path, used in self._present.items() if path not in present]
        self._present, self._closed = present, max([self._closed, *gone])
        # After the clock is set back, an old use must not pass for one that is going on.
        times = (self._closed, *present.values())
        return max((used for used in times if used < now + _FUTURE_SECONDS), default=0.0)


class LastUse(NamedTuple):
    """When graphical sessions were last used, as times of day; 0 is never."""

    anywhere: float = 0.0
    at_console: float = 0.0


def last_use(shown: str, now: float) -> LastUse:
    """Parse what `loginctl show-session` printed. Text sessions are known by their terminals."""
    anywhere = at_console = 0.0
    for block in shown.split("\n\n"):
        session = dict(line.partition("=")[::2] for line in block.splitlines())
        if session.get("Class") != "user" or session.get("Type") not in _GRAPHICAL:
            continue
        since = session.get("IdleSinceHint", "")
        used = int(since) / 1e6 if since.isdecimal() else 0.0
        if session.get("IdleHint") == "no" and session.get("Active") == "yes":
            used = now
        anywhere = max(anywhere, used)
        if session.get("Remote") != "yes":
            at_console = max(at_console, used)
    return LastUse(anywhere, at_console)


class Logind:
    """Asks logind for the idle hints that desktops give it."""

    def __init__(self, sessions: str = _SESSIONS) -> None:
        self.latest = LastUse()
        self._sessions = sessions
        self._last_error = ""

    async def ask(self, now: float) -> None:
        """Bring `latest` up to date. Where no one is logged in, this starts no program."""
        try:
            names = [name for name in os.listdir(self._sessions) if name.isalnum()]
        except OSError:
            return
        command = ["loginctl", "show-session", *(f"--property={name}" for name in _PROPERTIES)]
        try:  # it fails if one session has just ended, but still shows the others
            shown = await run_probe([*command, *names], seconds=5, check=False) if names else ""
        except ProbeError as error:
            if str(error) != self._last_error:
                log.warning("logind_not_heard", error=str(error))
            self._last_error = str(error)
        else:
            # Someone who has just logged out was there until now.
            self.latest = LastUse(*map(max, self.latest, last_use(shown, now)))


class CpuReading(NamedTuple):
    """The CPU seconds used so far, by the whole host (`busy`) and by its jobs."""

    time: float
    busy: float
    jobs: float


def busy_seconds() -> float:
    """The CPU time of everything on the host since it booted."""
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system + times.irq + times.softirq)


class LoadAverage:
    """The cores that jobs keep busy, and that other work does, averaged over about a minute.

    The kernel's load average cannot be split like this: it remembers a job for minutes after it is
    suspended, which would look like the owner at work. So both are averaged alike from CPU time.
    """

    def __init__(self, first: CpuReading) -> None:
        self.jobs = 0.0
        self._busy = os.getloadavg()[0]  # until there is a second reading
        self._last = first
        self._is_guess = True

    @property
    def other(self) -> float:
        return max(0.0, self._busy - self.jobs)

    def record(self, reading: CpuReading) -> None:
        if (seconds := reading.time - self._last.time) <= 0:
            return
        busy = max(0.0, reading.busy - self._last.busy) / seconds
        jobs = (reading.jobs - self._last.jobs) / seconds
        weight = 1 - math.exp(-seconds / _AVERAGE_SECONDS)
        if self._is_guess:
            weight, jobs = 1.0, min(jobs, busy)  # an adopted job brings all its past with it
        self.jobs = max(0.0, self.jobs + weight * (jobs - self.jobs))
        self._busy += weight * (busy - self._busy)
        self._last, self._is_guess = reading, False


def split_load(load: float, cores: list[int]) -> list[float]:
    """Share a load out among slots of these sizes, filling each in turn. The last has the rest."""
    shares = []
    for size in cores[:-1]:
        shares.append(min(load, size))
        load -= shares[-1]
    return [*shares, load] if cores else []
