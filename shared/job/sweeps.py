"""The attributes for canaries, automatic memory, and machines that are in quarantine."""

from enum import StrEnum
from typing import NamedTuple

from ..classad import ClassAd
from .status import HoldCode, hold_name

AUTO_MEMORY = "AutoRequestMemory"
LEARNED_MEMORY = "LearnedRequestMemory"
LARGEST_MEMORY = "LargestMachineMemory"

CANARY_JOBS = "CanaryJobs"
CANARY_STATE = "CanaryState"
CANARY_PROCS = "CanaryProcs"
CANARY_FAILED_PROCS = "CanaryFailedProcs"
CANARY_FAILURE = "CanaryFailure"
MAX_CANARIES = 100

FAILED_RUNS = "FailedRuns"
AVOID_MACHINES = "AvoidMachines"
EXCUSED_FAILURES = "NumExcusedFailures"

SCHEDD_ONLY_ATTRIBUTES = (
    *(LEARNED_MEMORY, LARGEST_MEMORY),
    *(CANARY_STATE, CANARY_PROCS, CANARY_FAILED_PROCS, CANARY_FAILURE),
    *(FAILED_RUNS, AVOID_MACHINES, EXCUSED_FAILURES),
)

SET_ASIDE = "SetAside"  # of slots
EVERYONE = "*"


class CanaryState(StrEnum):
    """How a cluster's canary jobs have fared."""

    RUNNING = "running"
    PASSED = "passed"
    FAILED = "failed"
    OVERRULED = "overruled"  # failed, and the jobs held for it have been released


class QuarantineNotice(NamedTuple):
    """An entry of a slot's `SetAside`: for whom its machine is set aside, until when and why."""

    user: str  # or EVERYONE
    until: int
    reason: str

    def as_ad(self) -> ClassAd:
        ad = ClassAd()
        for name, value in zip(("User", "Until", "Reason"), self, strict=True):
            ad.set(name, value)
        return ad


def quarantine_notices(slot: ClassAd) -> list[QuarantineNotice]:
    ads = [each for each in slot.elements(SET_ASIDE) if isinstance(each, ClassAd)]
    return [
        QuarantineNotice(ad.string("User"), ad.integer("Until"), ad.string("Reason")) for ad in ads
    ]


def avoided_machines(job: ClassAd) -> list[str]:
    """The machines on which the job has failed, the latest last."""
    return [name for name in job.elements(AVOID_MACHINES) if isinstance(name, str)]


def is_auto_memory(job: ClassAd) -> bool:
    return job.find("autorequestmemory") == "true"


def awaits_canaries(job: ClassAd) -> bool:
    """Whether the job may not start yet, if it is idle."""
    if not has_pending_canaries(job) or is_exempt_from_canaries(job):
        return False
    return job.integer("ProcId") not in job.elements(CANARY_PROCS)


def has_pending_canaries(cluster: ClassAd) -> bool:
    """Whether canaries are running or have failed. It is quick, as it runs at every job change."""
    return cluster.find("canarystate") in ('"running"', '"failed"')


def is_exempt_from_canaries(job: ClassAd) -> bool:
    return job.integer(CANARY_JOBS) <= 0 or was_held_for_canaries(job)


def was_held_for_canaries(job: ClassAd) -> bool:
    return hold_name(HoldCode.CANARIES_FAILED) in (job.find("numholdsbyreason") or "")


def has_succeeded(job: ClassAd) -> bool:
    """Whether the job's latest exit was a success."""
    return job.evaluate("ExitCode") == job.integer("JobSuccessExitCode")
