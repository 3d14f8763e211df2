"""The attributes by which a sweep looks after itself. `docs/sweeps.md` gives their meanings."""

from enum import StrEnum
from typing import NamedTuple

from ..classad import ClassAd
from .hold_codes import HoldCode, hold_name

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

SCHEDDS_OWN = (
    *(LEARNED_MEMORY, LARGEST_MEMORY),
    *(CANARY_STATE, CANARY_PROCS, CANARY_FAILED_PROCS, CANARY_FAILURE),
    *(FAILED_RUNS, AVOID_MACHINES, EXCUSED_FAILURES),
)

SET_ASIDE = "SetAside"  # of slots
EVERYONE = "*"


class CanaryState(StrEnum):
    RUNNING = "running"
    PASSED = "passed"
    FAILED = "failed"
    OVERRULED = "overruled"  # failed, and the jobs held for it have been released


class SetAside(NamedTuple):
    user: str  # or EVERYONE
    until: int
    reason: str

    def as_ad(self) -> ClassAd:
        ad = ClassAd()
        for name, value in zip(("User", "Until", "Reason"), self, strict=True):
            ad.set(name, value)
        return ad


def set_asides(slot: ClassAd) -> list[SetAside]:
    ads = [each for each in listed(slot, SET_ASIDE) if isinstance(each, ClassAd)]
    return [SetAside(ad.string("User"), ad.integer("Until"), ad.string("Reason")) for ad in ads]


def avoided_machines(job: ClassAd) -> list[str]:
    """The one that it failed on last comes last."""
    return [name for name in listed(job, AVOID_MACHINES) if isinstance(name, str)]


def is_auto_memory(job: ClassAd) -> bool:
    return job.find("autorequestmemory") == "true"


def awaits_canaries(job: ClassAd) -> bool:
    """Whether the job may not start yet, if it is idle."""
    if not is_on_trial(job) or is_exempt_from_trial(job):
        return False
    return job.integer("ProcId") not in listed(job, CANARY_PROCS)


def is_on_trial(cluster: ClassAd) -> bool:
    """A quick test, as it is made at every change of a job."""
    return cluster.find("canarystate") in ('"running"', '"failed"')


def is_exempt_from_trial(job: ClassAd) -> bool:
    return job.integer(CANARY_JOBS) <= 0 or was_held_for_canaries(job)


def was_held_for_canaries(job: ClassAd) -> bool:
    return hold_name(HoldCode.CANARIES_FAILED) in (job.find("numholdsbyreason") or "")


def has_succeeded(job: ClassAd) -> bool:
    """By its latest exit."""
    return job.evaluate("ExitCode") == job.integer("JobSuccessExitCode")


def listed(ad: ClassAd, name: str) -> list[object]:
    value = ad.evaluate(name)
    return list(value) if isinstance(value, list) else []
