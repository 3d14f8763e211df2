"""The cores that jobs keep busy, and those that other work does.

The kernel's load average cannot be split like this: it remembers a job for minutes after it is
suspended, which would look like the owner at work. So both are averaged alike from CPU time.
"""

import math
import os
from pathlib import Path
from typing import NamedTuple

_MEMORY_SECONDS = 60


class Reading(NamedTuple):
    """`busy` and `jobs` are CPU seconds so far."""

    time: float
    busy: float
    jobs: float


def busy_seconds() -> float:
    """The CPU time of everything on the host since it booted."""
    line = Path("/proc/stat").read_text().partition("\n")[0]
    user, nice, system, _idle, _waiting, hard_irq, soft_irq = map(int, line.split()[1:8])
    return (user + nice + system + hard_irq + soft_irq) / os.sysconf("SC_CLK_TCK")


class Load:
    """Averages over about a minute."""

    def __init__(self, first: Reading) -> None:
        self.jobs = 0.0
        self._busy = os.getloadavg()[0]  # until there is a second reading
        self._last = first
        self._is_guess = True

    @property
    def other(self) -> float:
        return max(0.0, self._busy - self.jobs)

    def record(self, reading: Reading) -> None:
        if (seconds := reading.time - self._last.time) <= 0:
            return
        busy = max(0.0, reading.busy - self._last.busy) / seconds
        jobs = (reading.jobs - self._last.jobs) / seconds
        weight = 1 - math.exp(-seconds / _MEMORY_SECONDS)
        if self._is_guess:
            weight, jobs = 1.0, min(jobs, busy)  # an adopted job brings all its past with it
        self.jobs = max(0.0, self.jobs + weight * (jobs - self.jobs))
        self._busy += weight * (busy - self._busy)
        self._last, self._is_guess = reading, False


def deal(load: float, cores: list[int]) -> list[float]:
    """Share a load out among slots of these sizes, filling each in turn. The last has the rest."""
    shares = []
    for size in cores[:-1]:
        shares.append(min(load, size))
        load -= shares[-1]
    return [*shares, load] if cores else []
