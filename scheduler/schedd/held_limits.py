"""The concurrency limits that a schedd's attempts hold in one pool."""

from collections import defaultdict
from collections.abc import Iterable

from ...shared.job.charges import Limits
from ..flock import locate_machine
from .job import Attempt, Job


class HeldLimits:
    def __init__(self, pool: str, jobs: Iterable[Job]) -> None:
        self._by_attempt: dict[int, Limits] = {}
        self._totals: defaultdict[str, float] = defaultdict(float)
        for job in jobs:
            if job.attempt and locate_machine(job.attempt.machine)[0] == pool:
                self.take(job.attempt)

    @property
    def totals(self) -> Limits | None:
        return dict(self._totals) or None

    def take(self, attempt: Attempt) -> None:
        if attempt.limits:
            self._by_attempt[attempt.number] = attempt.limits
            self._add(attempt.limits, 1)

    def release(self, attempt: Attempt) -> bool:
        """Whether that freed any."""
        limits = self._by_attempt.pop(attempt.number, {})
        self._add(limits, -1)
        return bool(limits)

    def _add(self, limits: Limits, sign: int) -> None:
        for name, count in limits.items():
            self._totals[name] = round(self._totals[name] + sign * count, 9)
            if self._totals[name] <= 0:
                del self._totals[name]
