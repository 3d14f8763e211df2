"""Whether a job may have a slot, and what it would take of it."""

import math

from ..classad import ClassAd, is_true
from .devices import further_claim, undivided_devices

Resources = dict[str, int]

# Cpus, Memory (MB) and Disk (KiB) are handed out in these steps, so that few odd scraps are left.
_STEPS = {"Cpus": 1, "Memory": 128, "Disk": 1024}
RESOURCES = tuple(_STEPS)


def job_accepts(job: ClassAd, slot: ClassAd) -> bool:
    return is_true(job.evaluate("Requirements", slot))


def slot_accepts(slot: ClassAd, job: ClassAd) -> bool:
    return is_true(slot.evaluate("Requirements", job))


def is_available(slot: ClassAd) -> bool:
    return slot.string("State") == "Unclaimed"


def claim_size(job: ClassAd, slot: ClassAd) -> Resources | None:
    """What the job would take, or None if it does not fit. A static slot is taken whole."""
    partitionable = slot.boolean("PartitionableSlot")
    claim = {}
    for name, step in _STEPS.items():
        free = slot.integer(name)
        request = max(job.real(f"Request{name}", 1.0, target=slot), 1.0)
        if not request <= free:
            return None
        claim[name] = min(free, math.ceil(request / step) * step) if partitionable else free
    further = further_claim(job, slot, whole=not partitionable)
    return None if further is None else claim | further


def fit(job: ClassAd, slot: ClassAd) -> Resources | None:
    """What the job would take of an available slot, or None if either side objects."""
    claim = claim_size(job, slot)
    return claim if claim and job_accepts(job, slot) and slot_accepts(slot, job) else None


def undivided(slot: ClassAd) -> ClassAd:
    """A partitionable slot as it would be with no job on it."""
    if not slot.boolean("PartitionableSlot"):
        return slot
    totals = {name: slot.text(f"TotalSlot{name}") for name in RESOURCES}
    totals |= undivided_devices(slot)
    return ClassAd({name: text for name, text in totals.items() if text}, slot)
