"""The Python API, which programs reach as `import kuntur`."""

from ...shared.errors import KunturError
from ...shared.eventlog.events import Event, EventType
from ...shared.job.ids import JobId
from ...shared.job.status import JobStatus
from .acting import hold, release, remove
from .errors import JobError
from .executor import Executor
from .explaining import rerun, why
from .querying import history, query
from .submitting import submit
from .waiting import events, wait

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
    "submit",
    "wait",
    "why",
]
