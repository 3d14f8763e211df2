"""Adds up what a running attempt has used."""

import math

from ...shared.agent.types import JobUsage, boot_time
from ...shared.protocol.reports import Usage


class UsageMeter:
    """An attempt's CPU, memory, disk and suspensions, over all its runs on this machine."""

    def __init__(self, earlier: JobUsage | None) -> None:
        self.latest = JobUsage()
        self.earlier = earlier  # what the job used before it was started again
        self.disk_kib = 0  # the most that was seen
        self.load = 0.0  # the cores kept busy between the last two readings
        self._read_at = 0.0
        self._suspended_since: float | None = None
        self._past_suspensions = 0.0

    @property
    def cpu(self) -> float:
        return self.latest.user_cpu + self.latest.system_cpu

    def cpu_by(self, now: float, is_running: bool) -> float:
        """Estimate its CPU seconds at a `boot_time` after the last reading."""
        return self.cpu + (self.load * (now - self._read_at) if is_running else 0.0)

    def note_suspension(self, is_suspended: bool, now: float) -> None:
        self._past_suspensions = self.suspended_seconds(now)
        self._suspended_since = now if is_suspended else None

    def suspended_seconds(self, now: float) -> float:
        return self._past_suspensions + now - (self._suspended_since or now)

    def record(self, usage: JobUsage, disk_kib: int) -> None:
        usage = _added(self.earlier, usage) if self.earlier else usage
        earlier, self.latest, self._read_at = self.latest, usage, boot_time()
        self.disk_kib = max(self.disk_kib, disk_kib)
        if (seconds := usage.seconds - earlier.seconds) > 0:
            cpu = usage.user_cpu + usage.system_cpu - earlier.user_cpu - earlier.system_cpu
            self.load = max(0.0, cpu / seconds)

    def raise_peak(self, memory_kib: int) -> None:
        """Sampling may have missed what the job is known to have reached."""
        if memory_kib > self.latest.peak_memory_kib:
            self.latest = self.latest._replace(peak_memory_kib=memory_kib)

    def usage(self, input_bytes: int, output_bytes: int) -> Usage:
        # Of a job too brief to have its folder measured, the files that moved are what is known.
        moved_kib = math.ceil((input_bytes + output_bytes) / 1024)
        return Usage(
            seconds=self.latest.seconds,
            user_cpu=self.latest.user_cpu,
            system_cpu=self.latest.system_cpu,
            peak_memory_kib=self.latest.peak_memory_kib,
            disk_kib=self.disk_kib or moved_kib,
            processes=self.latest.processes,
            input_bytes=input_bytes,
            output_bytes=output_bytes,
            quiet_seconds=int(self.latest.quiet_seconds),
        )


def _added(earlier: JobUsage, usage: JobUsage) -> JobUsage:
    return usage._replace(
        seconds=earlier.seconds + usage.seconds,
        user_cpu=earlier.user_cpu + usage.user_cpu,
        system_cpu=earlier.system_cpu + usage.system_cpu,
        peak_memory_kib=max(earlier.peak_memory_kib, usage.peak_memory_kib),
    )
