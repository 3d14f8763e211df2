"""What a job's ad says about each run: its start time, lease, signals and time to leave."""

import re

from ..classad import UNDEFINED, ClassAd
from ..errors import KunturError
from .signals import SIGTERM, signal_number
from .status import HoldCode

ENDLESS_WINDOW = 10**9  # a DeferralWindow with which no start is too late

_DEFAULT_LEASE_SECONDS = 2400
_SMALLEST_STACK_BYTES = 2**20  # the agent itself runs under the limit while it starts the job

QUIET_SECONDS = "QuietSeconds"  # without CPU use or output, as its machine last reported

MAX_MACHINE_ATTRS_HISTORY = 100
_NAME = re.compile(r"\w+", re.ASCII)


class CannotStartError(KunturError):
    """A job cannot start, and is to be held because another try would fare no better."""

    def __init__(self, code: HoldCode, subcode: int, reason: str) -> None:
        super().__init__(reason)
        self.code = code
        self.subcode = subcode


def lease_seconds(job: ClassAd) -> int:
    seconds = job.integer("JobLeaseDuration")
    return seconds if seconds > 0 else _DEFAULT_LEASE_SECONDS


def stack_bytes(job: ClassAd) -> int:
    """The job's stack limit. Negative is none: HTCondor's default, which Fortran often needs."""
    size = job.integer("StackSize")
    return max(size, _SMALLEST_STACK_BYTES) if size > 0 else -1


def vacate_seconds(job: ClassAd, slot: ClassAd) -> int:
    """The time that the job has to leave: what it asks for, as far as the machine allows."""
    allowed = slot.integer("MachineMaxVacateTime", target=job)
    asked = job.integer("JobMaxVacateTime", job.integer("KillSigTimeout", allowed), target=slot)
    return max(0, min(asked, allowed))


def deferred_until(job: ClassAd, now: float) -> int | None:
    """When the job is to start, if that is still to come."""
    if job.evaluate("DeferralTime") is UNDEFINED:
        return None
    start = job.integer("DeferralTime", -1)
    if start < 0:
        problem = f"Invalid deferred execution time: {job.text('DeferralTime')}"
    elif int(now) > start + max(0, job.integer("DeferralWindow")):
        problem = "Job missed deferred execution time"
    else:
        return start if start > now else None
    raise CannotStartError(HoldCode.MISSED_DEFERRED_EXECUTION_TIME, 0, problem)


def is_stalled(job: ClassAd, quiet_seconds: int) -> bool:
    return job.integer(QUIET_SECONDS) >= quiet_seconds


def kill_signal(job: ClassAd, *preferred: str) -> int:
    """The signal that asks the job to leave: by `preferred` (RemoveKillSig, say), else KillSig."""
    for attribute in (*preferred, "KillSig"):
        if number := signal_number(job.short_string(attribute) or str(job.integer(attribute))):
            return number
    return SIGTERM


MachineAttrs = dict[str, bool | int | float | str]


def machine_attr_names(job: ClassAd) -> list[str]:
    asked = _NAME.findall(job.short_string("JobMachineAttrs"))
    return list({name.lower(): name for name in asked}.values())


def record_machine_attrs(job: ClassAd, slot: ClassAd) -> MachineAttrs:
    """The slot's values for the names in the job's `job_machine_attrs`."""
    values = {name: slot.evaluate(name, job) for name in machine_attr_names(job)}
    return {name: value for name, value in values.items() if isinstance(value, int | float | str)}
