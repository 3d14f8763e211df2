"""Whether a job may have a slot, and what it would take of it."""

import math
import operator
from collections.abc import Sequence

from ..classad import ClassAd, is_true
from .devices import assignment_macro, further_claim, further_resources, undivided_devices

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


def requests_of(job: ClassAd, slot: ClassAd | None = None) -> list[float]:
    """Of RESOURCES."""
    return [max(job.real(f"Request{name}", 1.0, target=slot), 1.0) for name in RESOURCES]


def portion(requests: Sequence[float], free: Sequence[int]) -> Resources:
    """What requests that fit take of a partitionable slot."""
    return {
        name: min(most, math.ceil(request / step) * step)
        for (name, step), request, most in zip(_STEPS.items(), requests, free, strict=True)
    }


def claim_size(job: ClassAd, slot: ClassAd) -> Resources | None:
    """What the job would take, or None if it does not fit. A static slot is taken whole."""
    requests, free = requests_of(job, slot), [slot.integer(name) for name in RESOURCES]
    if not all(map(operator.le, requests, free)):
        return None
    is_whole = not slot.boolean("PartitionableSlot")
    claim = dict(zip(RESOURCES, free, strict=True)) if is_whole else portion(requests, free)
    further = further_claim(job, slot, whole=is_whole)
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


def as_claimed(slot: ClassAd, claim: Resources) -> ClassAd:
    """The slot as its job will find it: of a partitionable one, only the part that is claimed."""
    if not slot.boolean("PartitionableSlot"):
        return slot
    ad = ClassAd(slot.attributes())
    for name in (*RESOURCES, *further_resources(slot)):
        ad.set(name, claim.get(name, 0))
        ad.set(f"TotalSlot{name}", claim.get(name, 0))
        if name not in claim:
            ad.delete(f"Assigned{name}")
        elif f"Assigned{name}" in slot:
            ad.set(f"Assigned{name}", assignment_macro(name))
    ad.delete("PartitionableSlot")
    ad.update({"SlotType": '"Dynamic"', "DynamicSlot": "true"})
    return ad
