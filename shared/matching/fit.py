"""Whether a job may have a slot, and what it would take of it: cores, memory, disk and devices."""

import math
import operator
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from ..classad import Attributes, ClassAd, is_true, parse

Resources = dict[str, int]

# Cpus, Memory (MB) and Disk (KiB) are handed out in these steps, so that few odd amounts are left.
_STEPS = {"Cpus": 1, "Memory": 128, "Disk": 1024}
RESOURCES = tuple(_STEPS)


def job_accepts(job: ClassAd, slot: ClassAd) -> bool:
    return is_true(job.evaluate("Requirements", slot))


def slot_accepts(slot: ClassAd, job: ClassAd) -> bool:
    return is_true(slot.evaluate("Requirements", job))


def is_available(slot: ClassAd) -> bool:
    return slot.string("State") == "Unclaimed"


def requests_of(job: ClassAd, slot: ClassAd | None = None) -> list[float]:
    """The job's request for each of RESOURCES."""
    return [max(job.real(f"Request{name}", 1.0, target=slot), 1.0) for name in RESOURCES]


def quantized_claim(requests: Sequence[float], free: Sequence[int]) -> Resources:
    """What requests that fit take of a partitionable slot."""
    return {
        name: min(available, math.ceil(request / step) * step)
        for (name, step), request, available in zip(_STEPS.items(), requests, free, strict=True)
    }


def claim_size(job: ClassAd, slot: ClassAd) -> Resources | None:
    """What the job would take, or None if it does not fit. A static slot is taken whole."""
    requests, free = requests_of(job, slot), [slot.integer(name) for name in RESOURCES]
    if not all(map(operator.le, requests, free)):
        return None
    is_static = not slot.boolean("PartitionableSlot")
    claim = (
        dict(zip(RESOURCES, free, strict=True)) if is_static else quantized_claim(requests, free)
    )
    custom = custom_claim(job, slot, whole=is_static)
    return None if custom is None else claim | custom


def fit(job: ClassAd, slot: ClassAd) -> Resources | None:
    """What the job would take of an available slot, or None if either side objects."""
    claim = claim_size(job, slot)
    return claim if claim and job_accepts(job, slot) and slot_accepts(slot, job) else None


def unpartitioned(slot: ClassAd) -> ClassAd:
    """A partitionable slot as it would be with no job on it."""
    if not slot.boolean("PartitionableSlot"):
        return slot
    totals = {name: slot.text(f"TotalSlot{name}") for name in RESOURCES}
    totals |= unpartitioned_devices(slot)
    return ClassAd({name: text for name, text in totals.items() if text}, slot)


def claimed_slot(slot: ClassAd, claim: Resources) -> ClassAd:
    """The slot as its job will find it: of a partitionable one, only the part that is claimed."""
    if not slot.boolean("PartitionableSlot"):
        return slot
    ad = ClassAd(slot.attributes())
    for name in (*RESOURCES, *custom_resources(slot)):
        ad.set(name, claim.get(name, 0))
        ad.set(f"TotalSlot{name}", claim.get(name, 0))
        if name not in claim:
            ad.delete(f"Assigned{name}")
        elif f"Assigned{name}" in slot:
            ad.set(f"Assigned{name}", assignment_macro(name))
    ad.delete("PartitionableSlot")
    ad.update({"SlotType": '"Dynamic"', "DynamicSlot": "true"})
    return ad


GPUS = "GPUs"

# The ids that a claim holds, by resource.
Devices = dict[str, tuple[str, ...]]

_STANDARD = ("cpus", "memory", "disk", "swap")
_MAX_RESOURCES = 32


def custom_resources(slot: ClassAd) -> tuple[str, ...]:
    """Their names. GPUs are always included, so a job that needs one never fits without."""
    return _parse_custom(slot.string("MachineResources"))


@lru_cache(maxsize=256)
def _parse_custom(listed: str) -> tuple[str, ...]:
    names = {name.lower(): name for name in [*listed.split(), GPUS] if name.isidentifier()}
    return tuple(name for key, name in names.items() if key not in _STANDARD)[-_MAX_RESOURCES:]


def request_attributes(slot: ClassAd) -> set[str]:
    """The job attributes that ask for a slot's custom resources, in lower case."""
    verbs = ("request", "require")
    return {verb + name.lower() for name in custom_resources(slot) for verb in verbs}


def requested_amount(job: ClassAd, slot: ClassAd, name: str) -> float:
    return job.real(f"Request{name}", target=slot) if f"Request{name}" in job else 0.0


def custom_claim(job: ClassAd, slot: ClassAd, whole: bool) -> dict[str, int] | None:
    """The amounts that the job would take, or None if it does not fit. `whole` takes them all."""
    claim = {}
    for name in custom_resources(slot):
        request = requested_amount(job, slot, name)
        if not request <= 0 and not request <= usable_amount(job, slot, name):
            return None
        if amount := slot.integer(name) if whole else math.ceil(max(request, 0)):
            claim[name] = amount
    return claim


def choose_devices(job: ClassAd, slot: ClassAd, claim: dict[str, int]) -> Devices:
    """Choose devices for a claim, least capable first, to keep the best for who needs them."""
    chosen = {}
    for name in claim.keys() & custom_resources(slot):
        if slot.boolean("PartitionableSlot"):
            devices = sorted(_suitable(job, slot, name), key=_capability)[: claim[name]]
        else:
            devices = _available(slot, name)
        if devices:
            chosen[name] = tuple(device.string("Id") for device in devices)
    return chosen


def assignment_macro(name: str) -> str:
    """Stands for a job's devices from its match until its machine has chosen them."""
    return f"$$(Assigned{name})"


def device_attribute(name: str, device: str) -> str:
    """The machine's attribute that holds a device's own ad."""
    return re.sub(r"\W", "_", f"{name}_{device}", flags=re.ASCII)


def device_list(name: str, ids: Iterable[str]) -> str:
    """The text of an attribute such as AvailableGPUs."""
    return f"{{ {', '.join(device_attribute(name, each) for each in ids)} }}"


def unpartitioned_devices(slot: ClassAd) -> Attributes:
    """What a partitionable slot would say of its custom resources with no job on it."""
    ad = {}
    for name in custom_resources(slot):
        ad[name] = str(slot.integer(f"TotalSlot{name}"))
        if assigned := slot.string(f"Assigned{name}"):
            ad[f"Available{name}"] = device_list(name, assigned.split(","))
    return ad


def usable_amount(job: ClassAd, slot: ClassAd, name: str) -> int:
    count = slot.integer(name)
    if f"Require{name}" not in job or f"Available{name}" not in slot:
        return count
    # The negotiator lowers the count as it offers devices, without knowing which ones will go.
    offered = max(0, len(_available(slot, name)) - count)
    return len(_suitable(job, slot, name)) - offered


def _available(slot: ClassAd, name: str) -> list[ClassAd]:
    listed = slot.evaluate(f"Available{name}")
    return (
        [each for each in listed if isinstance(each, ClassAd)] if isinstance(listed, list) else []
    )


def _suitable(job: ClassAd, slot: ClassAd, name: str) -> list[ClassAd]:
    devices = _available(slot, name)
    if f"Require{name}" not in job:
        return devices
    question = parse(f"evalInEachContext(MY.Require{name}, TARGET.Available{name})")
    if not isinstance(answers := question.evaluate(job, slot), list):
        return []
    return [device for device, answer in zip(devices, answers, strict=False) if is_true(answer)]


def _capability(device: ClassAd) -> tuple[float, float]:
    return device.real("Capability"), device.real("GlobalMemoryMb")
