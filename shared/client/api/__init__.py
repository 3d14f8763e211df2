"""The Python API, which programs reach as `import kuntur`."""

from ...errors import KunturError
from ...eventlog.events import Event, EventType
from ...job.ids import JobId
from ...job.status import JobStatus
from .executor import Executor
from .jobs import (
    JobError,
    events,
    history,
    hold,
    query,
    release,
    remove,
    rerun,
    results,
    transfer_data,
    wait,
    why,
)
from .submission import submit

__all__ = [
    "Event",
    "EventType",
    "Executor",
    "JobError",
    "JobId",
    "JobStatus",
    "KunturError",
    "events",
    "history",
    "hold",
    "query",
    "release",
    "remove",
    "rerun",
    "results",
    "submit",
    "transfer_data",
    "wait",
    "why",
]

# A call that an executor has queued may refer to these. Pickled under their public names, they
# are still found after an upgrade that moves them.
_FUNCTIONS = (events, history, hold, query, release, remove, rerun, results, submit, wait, why)
for _public in (JobError, *_FUNCTIONS, transfer_data):
    _public.__module__ = "kuntur"
