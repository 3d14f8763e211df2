"""A finished job's ad as it was submitted, without all that its runs left in it."""

import re
import time
from collections.abc import Iterable

from ...shared.classad import Attributes, ClassAd
from ...shared.job import checkpoints, sweeps
from ...shared.job.cluster import Cluster
from ...shared.job.crontab import has_crontab
from ...shared.job.outcomes import (
    ORIGINAL_CLUSTER,
    ORIGINAL_PROC,
    QUIET_SECONDS,
    RERUN_OF_CLUSTER,
    RERUN_OF_PROC,
)
from ...shared.job.output_names import DELAY_REASON, NOTICE
from ...shared.job.runs import RUN_END_TIME
from ...shared.job.terms import ENDLESS_WINDOW

# The schedd replaces a job's identity by itself.
_OF_THE_QUEUE = {
    name.lower()
    for name in (
        *("JobStatus", "HoldReason", "HoldReasonCode", "EnteredCurrentStatus", "ServerTime"),
        *("TotalSubmitProcs", RERUN_OF_CLUSTER, RERUN_OF_PROC, *sweeps.SCHEDDS_OWN),
    )
}
_LEFT_BY_RUNS = _OF_THE_QUEUE | {
    name.lower()
    for name in (
        *("ImageSize", "DiskUsage", NOTICE, "LastJobStatus", "EnteredHistoryTime"),
        *("JobFinishedHookDone", "CompletionDate", "CommittedTime"),
        *(
            "ExitCode",
            "ExitSignal",
            "ExitBySignal",
            "JobCoreDumped",
            "RemoveReason",
            "ReleaseReason",
        ),
        *("NumHolds", "NumHoldsByReason", "NumJobStarts", "NumJobCompletions", "NumJobMatches"),
        *("NumShadowStarts", "NumShadowExceptions", "NumStartFailures", "NumCkpts", "JobRunCount"),
        *(
            "JobStartDate",
            "JobLastStartDate",
            "JobCurrentStartDate",
            "JobCurrentStartExecutingDate",
        ),
        *("ShadowBday", "EarlierRuns", "LastMatchTime", "LastVacateTime", "VacateReason"),
        *(RUN_END_TIME, DELAY_REASON),
        *(
            "TotalSuspensions",
            "LastSuspensionTime",
            "CumulativeSuspensionTime",
            "CumulativeSlotTime",
        ),
        *("ResidentSetSize", "MemoryUsage", "CpusUsage", "BytesSent", "BytesRecvd", QUIET_SECONDS),
        *("CheckpointNumber", "LastCkptTime", checkpoints.NAME, checkpoints.BYTES),
        *("ProvisionedResources", "AllRemoteHosts", "CurrentHosts", checkpoints.CHECKSUM),
    )
}
_FAMILIES = re.compile(
    r"(last)?holdreason(code|subcode)?|(last|cumulative)?remote(hosts?|pool|wallclocktime|usercpu|syscpu)"
    r"|match_exp_\w+|machineattr\w+\d+"
)


def copy_as_cluster(jobs: Iterable[ClassAd], cluster: int, changes: Attributes) -> Cluster:
    """`jobs` are of one cluster, and there is at least one."""
    shared, members = ClassAd(), list[Attributes]()
    for job in jobs:
        if not members:
            assert job.parent is not None
            submitted = job.parent.own().items()
            shared.update({n: text for n, text in submitted if n.lower() not in _OF_THE_QUEUE})
            shared.update({**changes, RERUN_OF_CLUSTER: str(job.integer("ClusterId"))})
            shared.set(ORIGINAL_CLUSTER, job.integer(ORIGINAL_CLUSTER, job.integer("ClusterId")))
        resources = job.string("ProvisionedResources", "Cpus,Memory,Disk").lower().split(",")
        held = {text for name in resources for text in (f"{name}provisioned", f"assigned{name}")}
        if _learns_afresh(job, shared):
            held.add("requestmemory")
        own = ClassAd(_as_submitted(job.own(), {*held, *map(str.lower, changes)}))
        own.set(RERUN_OF_PROC, job.integer("ProcId"))
        own.set(ORIGINAL_PROC, job.integer(ORIGINAL_PROC, job.integer("ProcId")))
        own.update(_unhindered(job))
        members.append(own.own())
    return Cluster(cluster, shared.own(), members)


def _as_submitted(attributes: Attributes, also: set[str]) -> Attributes:
    return {
        name: text
        for name, text in attributes.items()
        if not ((key := name.lower()) in _LEFT_BY_RUNS or key in also or _FAMILIES.fullmatch(key))
    }


def _learns_afresh(job: ClassAd, cluster: ClassAd) -> bool:
    """A match turns `auto` into a number, which is worth keeping only if it has grown."""
    is_auto = sweeps.is_auto_memory(job) and sweeps.is_auto_memory(cluster)
    return is_auto and job.integer("RequestMemory") <= cluster.integer("RequestMemory")


def _unhindered(job: ClassAd) -> Attributes:
    """A start time that has passed would keep the copy from ever starting."""
    is_past = 0 <= job.integer("DeferralTime", -1) <= time.time()
    return {"DeferralWindow": str(ENDLESS_WINDOW)} if is_past and not has_crontab(job) else {}
