"""What a supervisor needs to know about a process, and the rules that it applies."""

import signal
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..config import Config
from ..config.settings import master as settings

# The two notifications that count. Each is also a sign of life.
READY = "READY=1"
ALIVE = "WATCHDOG=1"


@dataclass(frozen=True)
class Service:
    kind: str  # such as "startd"
    label: str  # unique on its host
    command: Sequence[str]
    environment: Mapping[str, str]
    folder: Path
    log: Path
    stop_signal: signal.Signals = signal.SIGTERM  # for good; SIGTERM always precedes a restart
    stop_order: int = 0  # lower ones have ended before higher ones are asked to
    reloads: bool = False  # whether SIGHUP makes it read its configuration again
    after: Sequence[str] = ()  # the labels of services that must be ready before it first starts
    # For a program that sends no notifications: asks it, and returns READY, ALIVE or nothing.
    probe: Callable[[], Awaitable[str]] | None = None
    # Called in a thread if it ends before it is ready. Says what it has mended, if anything.
    repair: Callable[[], str] | None = None
    user: str | None = None  # to run as, in place of the supervisor's own
    start_seconds: float = 120  # that it may be silent until it is ready, as on a busy host


@dataclass(frozen=True)
class Policy:
    silence_seconds: float
    backoff_factor: float
    backoff_ceiling: float
    recover_seconds: float
    stop_seconds: float
    log_bytes: int

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(
            silence_seconds=config[settings.NOT_RESPONDING_TIMEOUT],
            backoff_factor=config[settings.MASTER_BACKOFF_FACTOR],
            backoff_ceiling=config[settings.MASTER_BACKOFF_CEILING],
            recover_seconds=config[settings.MASTER_RECOVER_FACTOR],
            stop_seconds=config[settings.SHUTDOWN_FAST_TIMEOUT],
            log_bytes=config[settings.MAX_DEFAULT_LOG],
        )

    def restart_delay(self, previous: float | None, served_seconds: float | None) -> float:
        """The wait before a restart, given the last one and how long the process was ready."""
        if previous is None:
            return 0
        if served_seconds is not None and served_seconds >= self.recover_seconds:
            return 0
        return min(max(1, previous * self.backoff_factor), self.backoff_ceiling)
