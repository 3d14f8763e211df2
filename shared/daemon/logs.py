"""Logs as JSON, one event a line, on stderr: the master or the journal keeps them."""

import contextlib
import logging
import os

import structlog
from structlog.typing import EventDict

_LEVELS = ("debug", "info", "warning")
_muted = {"debug"}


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


def _drop_muted(_: object, level: str, event: EventDict) -> EventDict:
    if level in _muted:
        raise structlog.DropEvent
    return event


def configure_logging(daemon: str) -> None:
    logger = _StderrLogger()
    structlog.configure(
        processors=[
            _drop_muted,
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ],
        logger_factory=lambda *_: logger,
        cache_logger_on_first_use=True,
    )
    structlog.contextvars.bind_contextvars(daemon=daemon)
    # The links report outages themselves, once; pika would add a traceback for every retry.
    logging.getLogger("pika").setLevel(logging.CRITICAL)
