"""Fault boundaries: a bug that one job, ad or request sets off must not end the daemon.

A daemon that exited would read the same job after its restart, and fail again. So where work for
one job, one ad or one request begins, `except Exception` calls `report_fault`, and then holds the
job, drops the ad or fails the request.
"""

import time
import traceback

import structlog

from ..job.status import HoldCode
from ..protocol.reports import Hold

_MAX_CAUSE_CHARACTERS = 200
_TRACEBACK_SECONDS = 60  # a million jobs may meet the same bug

_last_traceback: dict[tuple[str, int], float] = {}  # by the line that raised the error

log = structlog.get_logger()


class StateError(BaseException):
    """The daemon's own state may be half changed. No boundary catches it, so the daemon exits."""


def report_fault(error: Exception, **about: object) -> str:
    """Log an unexpected error, and return the reason to show to the user."""
    cause = f"{type(error).__name__}: {error}"[:_MAX_CAUSE_CHARACTERS]
    log.error("internal_error", **about, error=cause, exc_info=error if _is_new(error) else None)
    daemon = structlog.contextvars.get_contextvars().get("daemon", "daemon")
    return (
        f"Internal error in the {daemon} ({cause}). This is Kuntur's fault. "
        f"The {daemon}'s log has the traceback."
    )


def fault_hold(error: Exception, **about: object) -> Hold:
    """`report_fault`, as the hold in a report on an attempt."""
    return Hold(HoldCode.INTERNAL_ERROR.value, 0, report_fault(error, **about))


def _is_new(error: Exception) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    *_, place = [("", 0), *((frame.f_code.co_filename, line) for frame, line in frames)]
    now = time.monotonic()
    if place in _last_traceback and now - _last_traceback[place] < _TRACEBACK_SECONDS:
        return False
    _last_traceback[place] = now
    return True
