"""A machine in a batch system's allocation: it advertises its time left, and leaves in time."""

import asyncio
import signal
import time

import structlog

from ...shared.attempt.records import StopReason
from ...shared.config import Config
from ...shared.config.settings import startd as settings
from ...shared.matching.allocations import REQUIREMENTS, TIME_TO_LIVE
from ..starter.allocation_end import AllocationEnd
from .heartbeats import HeartbeatState
from .resources.machine import ExecuteMachine

_ADVERTISE_SECONDS = 10
_FIRST_JOB_SECONDS = 10
_TAKEN_AWAY_SECONDS = 20  # Slurm kills everything 30 s after its SIGTERM, unless KillWait differs
_REPORTING_SHARE = 0.2  # of the time to vacate: it is kept for sending the results
_TAKEN_AWAY = "the machine's allocation was cancelled, or reached its time limit"

log = structlog.get_logger()


class MachineAllocation:
    """Stops the startd shortly before its allocation ends, or once it has been idle for long."""

    def __init__(self, machine: ExecuteMachine, beats: HeartbeatState, config: Config) -> None:
        self.end = AllocationEnd()
        self._machine = machine
        self._beats = beats
        self._end_time = config[settings.ALLOCATION_END_TIME] or 0
        self._vacate_time = config[settings.ALLOCATION_VACATE_TIME]
        self._idle_time = config[settings.ALLOCATION_IDLE_TIME]
        self._leaving = _TAKEN_AWAY, min(_TAKEN_AWAY_SECONDS, self._vacate_time)
        self._advertise()
        asyncio.get_running_loop().add_signal_handler(signal.SIGCONT, self.end.warn)

    async def watch(self) -> None:
        held, idle_seconds, seconds = self._beats.held_attempts(), 0, 0
        patience = max(self._idle_time, _FIRST_JOB_SECONDS)
        while self._seconds_left() > 0 and idle_seconds <= (self._idle_time if held else patience):
            await asyncio.sleep(1)
            # The marks also show the jobs that have come and gone within the second.
            before, held = held, self._beats.held_attempts()
            is_idle = held == before and not any(each.attempts for each in held.values())
            idle_seconds, seconds = (idle_seconds + 1) * is_idle, seconds + 1
            if seconds % _ADVERTISE_SECONDS == 0:
                self._advertise()
        why = "is near its time limit" if self._seconds_left() <= 0 else "was idle"
        self._leaving = f"the machine's allocation {why}", self._vacate_time
        signal.raise_signal(signal.SIGQUIT)

    def leave(self) -> tuple[StopReason, float]:
        """The startd is stopping. Return why, and the seconds that its jobs have to save."""
        why, seconds = self._leaving
        log.info("leaving_allocation", reason=why)
        self.end.begin(reason := StopReason("evicted", why), self._seconds_left() <= 0)
        return reason, seconds * (1 - _REPORTING_SHARE)

    def _seconds_left(self) -> float:
        return self._end_time - self._vacate_time - time.time()

    def _advertise(self) -> None:
        self._machine.set_allocation(
            {
                "Requirements": REQUIREMENTS,
                TIME_TO_LIVE: str(max(0, int(self._seconds_left()))),
                "AllocationEndTime": str(self._end_time),
            }
        )
