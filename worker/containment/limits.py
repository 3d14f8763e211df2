"""Works out what a job may use, and why to stop one that uses more. It does no I/O."""

import math
import posixpath
from collections.abc import Mapping
from typing import Literal, NamedTuple, Self, TypeVar

from ...shared.attempt.records import StopReason, failure
from ...shared.classad import ClassAd
from ...shared.config import Config
from ...shared.config.settings import starter as settings
from ...shared.job.job_files import OUTPUT_DIRECTORY
from ...shared.job.output_names import partial_folder
from ...shared.job.requests import is_defaulted, larger_request
from ...shared.job.status import OUT_OF_RESOURCE_SUBCODES, HoldCode
from ...shared.matching.fit import Resources
from ...shared.protocol.reports import Hold

Resource = Literal["Memory", "Disk"]
Key = TypeVar("Key")

_KIB_PER_UNIT = {"Memory": 1024, "Disk": 1}
# With less, not even a shell and the files that describe the job would fit.
_MIN_KIB = {"Memory": 32 * 1024, "Disk": 1024}
_MIN_PARTIAL_BYTES = 2**30
_MAX_THREADS = 2**22  # that the kernel can count


class LimitPolicy(NamedTuple):
    """The settings that say how strictly limits are enforced."""

    memory: str
    disk: str
    caps_cpus: bool
    threads_per_cpu: int

    @classmethod
    def read(cls, config: Config) -> Self:
        return cls(
            config[settings.CGROUP_MEMORY_LIMIT_POLICY],
            config[settings.DISK_LIMIT_POLICY],
            config[settings.CPU_LIMIT_POLICY] == "hard",
            config[settings.JOB_MAX_PROCESSES],
        )


class ResourceLimit(NamedTuple):
    """How much memory or disk a job may use: all of its slot's, since that is what it is told."""

    resource: Resource
    requested_kib: int
    kib: int
    is_default: bool
    policy: str

    @property
    def hard_kib(self) -> int:
        """The limit to kill at. 0 if the job may pass its request while the machine has room."""
        return self.kib if self.policy == "hard" and not self.is_default else 0

    def excess_kib(self, used_kib: int) -> int:
        return 0 if self.policy == "none" else max(0, used_kib - self.kib)

    def exceeded(self, peak_kib: int) -> StopReason:
        name = self.resource.lower()
        whose = "the default" if self.is_default else "its"
        shortage = "" if self.hard_kib else f" while the machine was short of {name}"
        requested, allowed = _megabytes(self.requested_kib), _megabytes(self.kib)
        slot = f" and its slot's {allowed} MB" if allowed > requested else ""
        reason = (
            f"Job has gone over {whose} request_{name} of {requested} MB{slot}{shortage}. "
            f"Peak usage: {_megabytes(peak_kib)} MB. "
            f"Raise Request{self.resource} with condor_qedit, then release the job."
        )
        return _hold(OUT_OF_RESOURCE_SUBCODES[self.resource], reason)


class JobLimits(NamedTuple):
    """All the limits of one attempt."""

    memory: ResourceLimit
    disk: ResourceLimit
    cpus: int
    caps_cpus: bool
    threads: int

    @classmethod
    def of(cls, job: ClassAd, slot: ClassAd, claimed: Resources, policy: LimitPolicy) -> Self:
        def limit(resource: Resource, how: str) -> ResourceLimit:
            request, most = f"Request{resource}", claimed[resource]
            asked = job.real(request, most, target=slot)
            unit = _KIB_PER_UNIT[resource]
            requested_kib = math.ceil((max(asked, 0) if asked < most else most) * unit)
            kib = max(most * unit, _MIN_KIB[resource])
            return ResourceLimit(resource, requested_kib, kib, is_defaulted(job, request), how)

        cpus = max(1, claimed["Cpus"])
        memory, disk = limit("Memory", policy.memory), limit("Disk", policy.disk)
        threads = min(cpus * policy.threads_per_cpu, _MAX_THREADS)
        return cls(memory, disk, cpus, policy.caps_cpus, threads)

    def partial_bytes(self, job: ClassAd, stop: StopReason | None) -> int:
        """How much a stopped job returns of its unfinished files: none, unless held at a limit."""
        hold = stop.hold if stop else None
        if hold is None or hold.code != HoldCode.JOB_OUT_OF_RESOURCES:
            return 0
        if larger_request(job, hold.code, hold.subcode):  # it runs again instead
            return 0
        return max(self.disk.kib * 1024, _MIN_PARTIAL_BYTES)

    def too_many_threads(self, count: int) -> StopReason:
        reason = f"Job has gone over its limit of {self.threads} processes and threads: it had"
        return _hold(0, f"{reason} {count}. The limit is JOB_MAX_PROCESSES for each core.")


def mention_partial_outputs(stop: StopReason, job: ClassAd) -> StopReason:
    folder = posixpath.join(job.string(OUTPUT_DIRECTORY), partial_folder(job))
    reason = f"{stop.reason} Its unfinished output files are in {folder}."
    return _hold(stop.hold.subcode, reason) if stop.hold else stop


def agent_stopped_reason(user: str) -> StopReason:
    reason = f"A process of {user} keeps stopping the agent that keeps its jobs to their limits."
    return _hold(0, f"{reason} A job must not send SIGSTOP to its parent.")


def furthest_over_limit(uses: Mapping[Key, tuple[ResourceLimit, int]]) -> Key | None:
    """The job to stop when the machine is short, if any is over its limit."""
    excesses = {key: limit.excess_kib(kib) for key, (limit, kib) in uses.items()}
    worst = max(excesses, key=excesses.__getitem__, default=None)
    return worst if worst is not None and excesses[worst] else None


def _hold(subcode: int, reason: str) -> StopReason:
    return failure(reason, Hold(HoldCode.JOB_OUT_OF_RESOURCES.value, subcode, reason))


def _megabytes(kib: int) -> int:
    return math.ceil(kib / 1024)
