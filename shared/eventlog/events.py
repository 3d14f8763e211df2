"""The events of a job's event log, and what a series of them says about its jobs.

An event's details use the keys of `htcondor2.JobEvent`. Every key is optional.

    SUBMIT                SubmitHost, LogNotes, UserNotes, Warnings
    EXECUTE               ExecuteHost, SlotName, ExecuteProps (a dict: CondorScratchDir, Cpus, ...)
    CHECKPOINTED          RemoteUserCpu, RemoteSysCpu, SentBytes
    JOB_EVICTED           Checkpointed, Reason, ReasonCode, ReasonSubCode, TerminatedAndRequeued
                          (then also *exit*), *run*, *usage*
    JOB_TERMINATED        *exit*, *run*, *total*, *usage*
    IMAGE_SIZE            Size (KiB), MemoryUsage (MiB), ResidentSetSize (KiB), ProportionalSetSize
    SHADOW_EXCEPTION      Message, SentBytes, ReceivedBytes
    JOB_ABORTED           Reason
    JOB_SUSPENDED         NumberOfPIDs
    JOB_UNSUSPENDED       none
    JOB_HELD              HoldReason, HoldReasonCode, HoldReasonSubCode
    JOB_RELEASED          Reason
    REMOTE_ERROR          Daemon, ExecuteHost, ErrorMsg, CriticalError (false for a warning)
    JOB_DISCONNECTED      DisconnectReason, StartdName, StartdAddr
    JOB_RECONNECTED       StartdName, StartdAddr, StarterAddr
    JOB_RECONNECT_FAILED  Reason, StartdName
    JOB_AD_INFORMATION    TriggerEventTypeNumber, TriggerEventTypeName, that event's keys, and the
                          job's attributes
    CLUSTER_SUBMIT        SubmitHost, LogNotes, UserNotes (its proc is -1)
    CLUSTER_REMOVE        NextProcId, NextRow, Completion (1 is complete), Notes (its proc is -1)
    FILE_TRANSFER         Type (a FileTransferType), Host, QueueingDelay
    DATAFLOW_JOB_SKIPPED  Reason

    *exit*   TerminatedNormally, ReturnValue, TerminatedBySignal, CoreFile
    *run*    RemoteUserCpu, RemoteSysCpu (seconds), SentBytes, ReceivedBytes (by the job)
    *total*  TotalRemoteUserCpu, TotalRemoteSysCpu, TotalSentBytes, TotalReceivedBytes
    *usage*  for each resource X that has a RequestX (Cpus, Disk, Memory, GPUs, ...): XUsage,
             RequestX, X (what was allocated) and AssignedX
"""

from enum import IntEnum
from typing import Any, NamedTuple

from ..job.status import JobStatus


class EventType(IntEnum):
    """All of HTCondor's events, so that any log can be read; Kuntur writes those listed above."""

    SUBMIT = 0
    EXECUTE = 1
    EXECUTABLE_ERROR = 2
    CHECKPOINTED = 3
    JOB_EVICTED = 4
    JOB_TERMINATED = 5
    IMAGE_SIZE = 6
    SHADOW_EXCEPTION = 7
    GENERIC = 8
    JOB_ABORTED = 9
    JOB_SUSPENDED = 10
    JOB_UNSUSPENDED = 11
    JOB_HELD = 12
    JOB_RELEASED = 13
    NODE_EXECUTE = 14
    NODE_TERMINATED = 15
    POST_SCRIPT_TERMINATED = 16
    GLOBUS_SUBMIT = 17
    GLOBUS_SUBMIT_FAILED = 18
    GLOBUS_RESOURCE_UP = 19
    GLOBUS_RESOURCE_DOWN = 20
    REMOTE_ERROR = 21
    JOB_DISCONNECTED = 22
    JOB_RECONNECTED = 23
    JOB_RECONNECT_FAILED = 24
    GRID_RESOURCE_UP = 25
    GRID_RESOURCE_DOWN = 26
    GRID_SUBMIT = 27
    JOB_AD_INFORMATION = 28
    JOB_STATUS_UNKNOWN = 29
    JOB_STATUS_KNOWN = 30
    JOB_STAGE_IN = 31
    JOB_STAGE_OUT = 32
    ATTRIBUTE_UPDATE = 33
    PRESKIP = 34
    CLUSTER_SUBMIT = 35
    CLUSTER_REMOVE = 36
    FACTORY_PAUSED = 37
    FACTORY_RESUMED = 38
    NONE = 39
    FILE_TRANSFER = 40
    RESERVE_SPACE = 41
    RELEASE_SPACE = 42
    FILE_COMPLETE = 43
    FILE_USED = 44
    FILE_REMOVED = 45
    DATAFLOW_JOB_SKIPPED = 46


class FileTransferType(IntEnum):
    """The stage of a transfer that a FILE_TRANSFER event reports."""

    IN_QUEUED = 1
    IN_STARTED = 2
    IN_FINISHED = 3
    OUT_QUEUED = 4
    OUT_STARTED = 5
    OUT_FINISHED = 6


class Event(NamedTuple):
    """One entry of a job's event log. The top of this module lists the keys of `details`."""

    type: EventType
    cluster: int
    proc: int
    time: float
    details: dict[str, Any]


# The status in which each event leaves its job.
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


_ENDS = (EventType.JOB_TERMINATED, EventType.JOB_ABORTED)


class UnfinishedJobs:
    """Tracks which jobs have yet to end, given every event of a log in order.

    It follows all jobs, one cluster's or one job.
    """

    def __init__(self, cluster: int | None = None, proc: int | None = None) -> None:
        self.ended = 0
        self.mentioned = False
        self._cluster = cluster
        self._proc = proc
        self._jobs: set[tuple[int, int]] = set()
        self._open_clusters: set[int] = set()  # clusters that will still add jobs

    @property
    def done(self) -> bool:
        if self._proc is not None and self.ended:
            return not self._jobs
        return not self._jobs and not self._open_clusters

    def note(self, event: Event) -> bool:
        """Take an event into account; false if it is about other jobs."""
        kind, cluster, proc, _, _ = event
        if self._cluster not in (None, cluster) or (proc >= 0 and self._proc not in (None, proc)):
            return False
        self.mentioned = True
        if kind is EventType.SUBMIT:
            self._jobs.add((cluster, proc))
        elif kind in _ENDS:
            self._jobs.discard((cluster, proc))
            self.ended += 1
        elif kind is EventType.CLUSTER_SUBMIT:
            self._open_clusters.add(cluster)
        elif kind is EventType.CLUSTER_REMOVE:
            self._open_clusters.discard(cluster)
        return True
