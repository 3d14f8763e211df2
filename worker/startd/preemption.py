"""The machine's last word when the negotiator wants a job's slot for another."""

from ...shared.classad import ClassAd
from ..starter.starter import Starter
from ..starter.verdict import Verdict
from .slots import SlotTable


def retirement_seconds(job: ClassAd, slot: ClassAd) -> int:
    """How long the job may run undisturbed. It may ask for less than the machine gives."""
    allowed = slot.integer("MaxJobRetirementTime", target=job)
    return max(0, min(allowed, job.integer("MaxJobRetirementTime", allowed, target=slot)))


def advertise_retirement(starter: Starter, slots: SlotTable) -> int:
    """Tell the negotiator when the job may be preempted, and return that time."""
    claim = starter.assignment.claim
    end = claim.since + retirement_seconds(starter.job, starter.slot)
    slots.annotate(claim, {"JobRetirementEnd": str(end)})
    return end


def preempt(starter: Starter, slots: SlotTable, reason: str, now: float) -> None:
    """A job that is not to go yet is left alone: the negotiator asks again if it still cares."""
    if starter.ended:  # its slot may have gone to a job of the backlog
        return
    if now >= advertise_retirement(starter, slots) and starter.phase != "output":
        starter.vacate(Verdict("evicted", reason))
