"""Logs as JSON, one event a line, on stderr: the master or the journal keeps them."""

import logging
import sys

import structlog


def configure_logging(daemon: str, level: str = "info") -> None:
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    structlog.contextvars.bind_contextvars(daemon=daemon)
    # The links report outages themselves, once; pika would add a traceback for every retry.
    logging.getLogger("pika").setLevel(logging.CRITICAL)
