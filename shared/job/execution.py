"""The terms on which a job runs: when it may start, its lease, and its time to leave."""

from ..classad import UNDEFINED, ClassAd
from ..errors import KunturError
from .hold_codes import HoldCode

ENDLESS_WINDOW = 10**9  # a DeferralWindow with which no start is too late

_DEFAULT_LEASE_SECONDS = 2400
_SMALLEST_STACK_BYTES = 2**20  # the agent wears the job's limit while it starts it


class CannotStartError(KunturError):
    """The job is to be held, as it would fare no better on another try."""

    def __init__(self, code: HoldCode, subcode: int, reason: str) -> None:
        super().__init__(reason)
        self.code = code
        self.subcode = subcode


def lease_seconds(job: ClassAd) -> int:
    seconds = job.integer("JobLeaseDuration")
    return seconds if seconds > 0 else _DEFAULT_LEASE_SECONDS


def stack_bytes(job: ClassAd) -> int:
    """Negative for no limit, which is HTCondor's default and what many Fortran programs need."""
    size = job.integer("StackSize")
    return max(size, _SMALLEST_STACK_BYTES) if size > 0 else -1


def vacate_seconds(job: ClassAd, slot: ClassAd) -> int:
    """What the job asks for, as far as the machine allows it."""
    allowed = slot.integer("MachineMaxVacateTime", target=job)
    asked = job.integer("JobMaxVacateTime", job.integer("KillSigTimeout", allowed), target=slot)
    return max(0, min(asked, allowed))


def deferred_until(job: ClassAd, now: float) -> int | None:
    """When the job is to start, if that is still to come."""
    if job.evaluate("DeferralTime") is UNDEFINED:
        return None
    due = job.integer("DeferralTime", -1)
    if due < 0:
        problem = f"Invalid deferred execution time: {job.text('DeferralTime')}"
    elif int(now) > due + max(0, job.integer("DeferralWindow")):
        problem = "Job missed deferred execution time"
    else:
        return due if due > now else None
    raise CannotStartError(HoldCode.MISSED_DEFERRED_EXECUTION_TIME, 0, problem)
