"""Logs as JSON, one event a line, on stderr: the master or the journal keeps them."""

import logging
import sys

import structlog
from structlog.typing import EventDict

_LEVELS = ("debug", "info", "warning")
_muted = {"debug"}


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
    structlog.configure(
        processors=[
            _drop_muted,
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ],
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    structlog.contextvars.bind_contextvars(daemon=daemon)
    # The links report outages themselves, once; pika would add a traceback for every retry.
    logging.getLogger("pika").setLevel(logging.CRITICAL)
