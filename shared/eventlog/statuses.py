"""The status in which each event leaves its job."""

from ..job.status import JobStatus
from .events import EventType

STATUS_AFTER = {
    EventType.SUBMIT: JobStatus.IDLE,
    EventType.EXECUTE: JobStatus.RUNNING,
    EventType.JOB_EVICTED: JobStatus.IDLE,
    EventType.JOB_TERMINATED: JobStatus.COMPLETED,
    EventType.SHADOW_EXCEPTION: JobStatus.IDLE,
    EventType.JOB_ABORTED: JobStatus.REMOVED,
    EventType.JOB_SUSPENDED: JobStatus.SUSPENDED,
    EventType.JOB_UNSUSPENDED: JobStatus.RUNNING,
    EventType.JOB_HELD: JobStatus.HELD,
    EventType.JOB_RELEASED: JobStatus.IDLE,
    EventType.JOB_RECONNECT_FAILED: JobStatus.IDLE,
}
