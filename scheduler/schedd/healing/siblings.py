"""The evidence of jobs that get no second run: their siblings succeed on other machines.

Such jobs may be at fault themselves, so this takes more failures, and a pattern that is unlikely
to come from the jobs' own arguments.
"""

import math
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

_LEAST_JOBS = 3
_REMEMBERED = 200


class Streak(NamedTuple):
    since: int
    procs: deque[int]


class Siblings:
    """How one cluster's jobs have ended, since the first that failed."""

    def __init__(self) -> None:
        self.streaks: dict[str, Streak] = {}  # by machine, since its last success
        self._successes: deque[int] = deque(maxlen=_REMEMBERED)
        self._working: set[str] = set()
        self._mixed: set[str] = set()  # where some have failed and some succeeded

    def failed(self, machine: str, proc: int, now: int) -> None:
        self.streaks.setdefault(machine, Streak(now, deque(maxlen=_REMEMBERED))).procs.append(proc)
        if machine in self._working:
            self._mixed.add(machine)

    def succeeded(self, machine: str, proc: int) -> None:
        self._successes.append(proc)
        self._working.add(machine)
        if self.streaks.pop(machine, None):
            self._mixed.add(machine)

    def accused(self, jobs: int) -> list[str]:
        """The machines that are worth asking `convicts` about. `jobs` is SET_ASIDE_JOBS."""
        if len(self._mixed) > 1 or len(self._successes) < max(jobs, _LEAST_JOBS):
            return []
        return [machine for machine in self._mixed or self.streaks if machine in self.streaks]

    def convicts(self, machine: str, unfinished: Iterable[int], jobs: int) -> bool:
        """A job that is `unfinished` there may yet succeed, so later failures do not count."""
        jobs, horizon = max(jobs, _LEAST_JOBS), min(unfinished, default=math.inf)
        failed = sorted({proc for proc in self.streaks[machine].procs if proc < horizon})
        if len(failed) < 2 * jobs:
            return False
        # Jobs are dealt out in turn, so one machine may get just the odd ones, which are broken.
        has_neighbours = any(b - a == 2 for a, b in zip(failed, failed[2:], strict=False))
        among = sum(failed[0] < proc < failed[-1] for proc in self._successes)
        return has_neighbours and among >= jobs
