"""For how long a job has done nothing."""

from collections.abc import Sequence

from . import processes

# A loop that only sleeps uses a little, and the kernel counts in hundredths of a second.
_IDLE_LOAD = 0.01
_TICKS_SECONDS = 0.025


class Activity:
    def __init__(self) -> None:
        self._cpu = self._read_at = self._active_at = 0.0
        self._written = -1

    def quiet_seconds(self, age: float, cpu: float, pids: Sequence[int], suspended: bool) -> float:
        """Since it last used the CPU or wrote a byte, to any file or pipe."""
        is_busy = cpu - self._cpu > _IDLE_LOAD * (age - self._read_at) + _TICKS_SECONDS
        written = -1 if is_busy or suspended else sum(map(processes.bytes_written, pids))
        if written < 0 or written != self._written:
            self._active_at = age
        self._cpu, self._read_at, self._written = cpu, age, written
        return age - self._active_at
