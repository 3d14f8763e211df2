"""One event of every kind and form that Kuntur writes."""

from kuntur.shared.eventlog.events import Event, EventType
from kuntur.shared.eventlog.render import render

NOW = 1_798_225_618.0

RUN = {"RemoteUserCpu": 90_061, "RemoteSysCpu": 2, "SentBytes": 10, "ReceivedBytes": 20}
TOTAL = {
    "TotalRemoteUserCpu": 100_000,
    "TotalRemoteSysCpu": 3,
    "TotalSentBytes": 30,
    "TotalReceivedBytes": 5_000_000_000,
}
USAGE = {
    "CpusUsage": 0.75,
    "RequestCpus": 1,
    "Cpus": 2,
    "DiskUsage": 140,
    "RequestDisk": 150,
    "Disk": 123_456_789_012,
    "MemoryUsage": 5,
    "RequestMemory": 1,
    "Memory": 128,
}
GPUS = {"RequestGPUs": 2, "GPUs": 2, "AssignedGPUs": "GPU-a,GPU-b"}
EXITED = {"TerminatedNormally": True, "ReturnValue": 3}
KILLED = {"TerminatedNormally": False, "TerminatedBySignal": 11, "CoreFile": "/data/core.1"}
EVICTED = {"Checkpointed": False, "TerminatedAndRequeued": False, "Reason": "Owner is back"}
STARTD = {"StartdName": "slot1@a", "StartdAddr": "<10.0.0.2:1>"}
STARTER = {"Daemon": "starter", "ExecuteHost": "slot1@a"}

DETAILS = [
    (EventType.SUBMIT, {"SubmitHost": "<10.0.0.1:9618?a=b&c>"}),
    (EventType.SUBMIT, {"SubmitHost": "<h>", "LogNotes": "DAG Node: a", "UserNotes": "año"}),
    (EventType.SUBMIT, {"SubmitHost": "<h>", "UserNotes": "only these"}),
    (EventType.EXECUTE, {"ExecuteHost": "<h>"}),
    (
        EventType.EXECUTE,
        {
            "ExecuteHost": "<h>",
            "SlotName": "slot1_1@a",
            "ExecuteProps": {"CondorScratchDir": '/a "b"', "Cpus": 1},
        },
    ),
    (EventType.JOB_EVICTED, EVICTED | RUN | USAGE | {"ReasonCode": 1007, "ReasonSubCode": 2}),
    (EventType.JOB_EVICTED, EVICTED | {"TerminatedAndRequeued": True} | EXITED | RUN | USAGE),
    (EventType.JOB_EVICTED, EVICTED | {"TerminatedAndRequeued": True} | KILLED | RUN),
    (EventType.GENERIC, {"Info": "stage 3: año"}),
    (EventType.JOB_TERMINATED, EXITED | RUN | TOTAL | USAGE),
    (EventType.JOB_TERMINATED, KILLED | RUN | TOTAL | USAGE | GPUS),
    (EventType.IMAGE_SIZE, {"Size": 150, "MemoryUsage": 5, "ResidentSetSize": 4680}),
    (EventType.SHADOW_EXCEPTION, {"Message": "Lost it", "SentBytes": 1, "ReceivedBytes": 2}),
    (EventType.JOB_ABORTED, {"Reason": "via condor_rm (by user ana)"}),
    (EventType.JOB_SUSPENDED, {"NumberOfPIDs": 4}),
    (EventType.JOB_UNSUSPENDED, {}),
    (EventType.JOB_HELD, {"HoldReason": "No <x>", "HoldReasonCode": 13, "HoldReasonSubCode": 2}),
    (EventType.DATAFLOW_JOB_SKIPPED, {"Reason": "Its outputs were newer than its inputs."}),
    (EventType.JOB_RELEASED, {"Reason": "via condor_release (by user ana)"}),
    (EventType.NODE_EXECUTE, {"Node": 2, "ExecuteHost": "<h>", "SlotName": "slot1_1@a"}),
    (EventType.NODE_TERMINATED, {"Node": 2} | EXITED | RUN | TOTAL),
    (EventType.JOB_DISCONNECTED, STARTD | {"DisconnectReason": "No heartbeat"}),
    (EventType.JOB_RECONNECTED, STARTD | {"StarterAddr": "<10.0.0.2:2>"}),
    (EventType.JOB_RECONNECT_FAILED, {"Reason": "Lease expired", "StartdName": "slot1@a"}),
    (EventType.CLUSTER_SUBMIT, {"SubmitHost": "<h>"}),
    (EventType.CLUSTER_REMOVE, {"NextProcId": 9, "NextRow": 3, "Completion": 1}),
    (EventType.FILE_TRANSFER, {"Type": 2, "Host": "<h>", "QueueingDelay": 7}),
    (EventType.FILE_TRANSFER, {"Type": 6}),
    (
        EventType.JOB_AD_INFORMATION,
        {"TriggerEventTypeNumber": 1, "Site": 'a "b" = c', "Dose": 2.5, "IsLate": True},
    ),
    (EventType.CHECKPOINTED, {"RemoteUserCpu": 90061, "RemoteSysCpu": 2, "SentBytes": 4096}),
    (EventType.REMOTE_ERROR, STARTER | {"ErrorMsg": "Not saved: why", "CriticalError": False}),
]

SAMPLES = [
    Event(kind, 1234, -1 if "CLUSTER" in kind.name else proc, NOW, details)
    for proc, (kind, details) in enumerate(DETAILS)
]


def event(name, job, **details):
    """For instance `event("SUBMIT", "7.0")`."""
    cluster, proc = map(int, job.split("."))
    return Event(EventType[name], cluster, proc, NOW, details)


def append(path, *happenings, style="text"):
    """Add events, each given as "SUBMIT 7.0", to a log."""
    with open(path, "ab") as log:
        log.write(b"".join(render(event(*each.split()), style) for each in happenings))
