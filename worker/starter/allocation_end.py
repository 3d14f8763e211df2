"""Keeps what a batch system does to a job, as it ends an allocation, from being taken as a result.

It may signal the jobs a moment before the startd. So an exit that may be its work is not believed
until the startd has had time to hear of it, and to evict the job.
"""

import asyncio
import contextlib
import math
import signal

from ...shared.agent.types import JobExit, boot_time
from ...shared.attempt.records import StopReason

_NEWS_SECONDS = 2.0
_EARLY_SHARE = 0.1  # a job that starts within this share of the machine's life has had it all
_SIGNALS = (signal.SIGTERM, signal.SIGKILL)
_SHELL_CODES = tuple(128 + number for number in _SIGNALS)


class AllocationEnd:
    """What the starters of a machine in an allocation know of that allocation's end."""

    def __init__(self) -> None:
        self.reason: StopReason | None = None  # once it is ending
        self._has_begun = asyncio.Event()
        self._warned = -math.inf
        self._started = boot_time()
        self._early_until = -math.inf

    def warn(self) -> None:
        """Slurm sends SIGCONT to every process before it sends SIGTERM to any.

        That is the only sign that a job which then exits with 0 has not finished its work.
        """
        self._warned = boot_time()

    def begin(self, reason: StopReason, is_time_limit: bool) -> None:
        self.reason = reason
        self._has_begun.set()
        if is_time_limit:
            self._early_until = self._started + (boot_time() - self._started) * _EARLY_SHARE

    def was_too_short(self, stop: StopReason, job_seconds: float) -> bool:
        """Whether the time limit has stopped a job that had the whole allocation."""
        return stop == self.reason and boot_time() - job_seconds <= self._early_until

    async def wait_if_suspect(self, ended: JobExit | None = None) -> None:
        """Return at once, unless there are signs that the end has begun."""
        was_signalled = ended and (
            ended.lost or ended.signal in _SIGNALS or ended.code in _SHELL_CODES
        )
        if was_signalled or boot_time() < self._warned + _NEWS_SECONDS:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_begun.wait(), _NEWS_SECONDS)

    async def excuse(self, stop: StopReason) -> StopReason:
        """A transfer or a start that fails as the allocation ends is nobody's fault."""
        if stop.outcome not in ("failed", "broken"):
            return stop
        await self.wait_if_suspect()
        return self.reason or stop
