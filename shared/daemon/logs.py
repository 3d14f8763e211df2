"""Logs as JSON, one event a line, on stderr: the master or the journal keeps them."""

import contextlib
import json
import logging
import os
import time
from functools import lru_cache

import structlog
from structlog.typing import EventDict

_LEVELS = ("debug", "info", "warning")
_muted = {"debug"}
_to_json = json.JSONEncoder(default=repr).encode


class _StderrLogger:
    """Writes each line to stderr, and drops what does not fit: a full disk must end no task."""

    def __init__(self) -> None:
        self._is_torn = False

    def msg(self, line: str) -> None:
        rest = b"\n" * self._is_torn + line.encode() + b"\n"
        with contextlib.suppress(OSError):
            while rest:
                rest = rest[os.write(2, rest) :]
                self._is_torn = bool(rest)

    debug = info = warning = error = critical = exception = msg


def set_log_level(level: str) -> None:
    """Applies at once, also to loggers that are in use."""
    _muted.clear()
    _muted.update(_LEVELS[: _LEVELS.index(level)])


def is_debugging() -> bool:
    """Code that runs for every job asks first: even a line that is dropped takes time."""
    return "debug" not in _muted


def _render(logger: object, level: str, event: EventDict) -> str:
    """One step in place of structlog's usual five, as the schedd writes a line for each run."""
    if level in _muted:
        raise structlog.DropEvent
    structlog.contextvars.merge_contextvars(logger, level, event)
    second, microseconds = divmod(time.time_ns() // 1000, 10**6)
    event["level"], event["timestamp"] = level, f"{_utc(second)}.{microseconds:06d}Z"
    if "exc_info" in event:
        structlog.processors.format_exc_info(logger, level, event)
    return _to_json(event)


@lru_cache(maxsize=1)
def _utc(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def configure_logging(daemon: str) -> None:
    logger = _StderrLogger()
    structlog.configure(
        processors=[_render],
        logger_factory=lambda *_: logger,
        cache_logger_on_first_use=True,
    )
    structlog.contextvars.bind_contextvars(daemon=daemon)
    # The links report outages themselves, once; pika would add a traceback for every retry.
    logging.getLogger("pika").setLevel(logging.CRITICAL)
