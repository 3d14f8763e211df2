"""The shadow's fault boundary: an unexpected error stays with one attempt, or with one event."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...shared.daemon.faults import report_fault
from ...shared.eventlog.events import Event
from ...shared.eventlog.render import render
from ...shared.protocol.shadow import AttemptFault


@contextmanager
def attempt_boundary(
    tell_schedd: Callable[[AttemptFault], object], attempt: int, *, is_over: bool
) -> Iterator[None]:
    """On an error, have the schedd hold the job. `is_over` says that the attempt has ended."""
    try:
        yield
    except Exception as error:
        tell_schedd(AttemptFault(attempt, report_fault(error, attempt=attempt), is_over))


def render_or_reduce(event: Event, style: str) -> tuple[Event, bytes]:
    """Return the event as it is logged, and its text.

    A log must not lack an event, so one that cannot be rendered is cut down to its whole numbers.
    They include its exit code.
    """
    try:
        return event, render(event, style)
    except Exception as error:
        report_fault(error, job=f"{event.cluster}.{event.proc}", kind=event.type.name)
        numbers = {name: value for name, value in event.details.items() if isinstance(value, int)}
        event = event._replace(details=numbers)
        return event, render(event, style)
