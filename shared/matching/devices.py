"""A machine's further resources, such as GPUs: how many a job takes, and which ones."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache

from ..classad import Attributes, ClassAd, is_true, parse

GPUS = "GPUs"

# The ids that a claim holds, by resource.
Devices = dict[str, tuple[str, ...]]

_STANDARD = ("cpus", "memory", "disk", "swap")
_MAX_RESOURCES = 32


def further_resources(slot: ClassAd) -> tuple[str, ...]:
    """GPUs are always among them, so that a job that needs one never fits where there is none."""
    return _further(slot.string("MachineResources"))


@lru_cache(maxsize=256)
def _further(listed: str) -> tuple[str, ...]:
    names = {name.lower(): name for name in [*listed.split(), GPUS] if name.isidentifier()}
    return tuple(name for key, name in names.items() if key not in _STANDARD)[-_MAX_RESOURCES:]


def demand_attributes(slot: ClassAd) -> set[str]:
    """What a job says of a slot's further resources, in lower case."""
    verbs = ("request", "require")
    return {verb + name.lower() for name in further_resources(slot) for verb in verbs}


def requested(job: ClassAd, slot: ClassAd, name: str) -> float:
    return job.real(f"Request{name}", target=slot) if f"Request{name}" in job else 0.0


def further_claim(job: ClassAd, slot: ClassAd, whole: bool) -> dict[str, int] | None:
    """The amounts that the job would take, or None if it does not fit."""
    claim = {}
    for name in further_resources(slot):
        request = requested(job, slot, name)
        if not request <= 0 and not request <= usable(job, slot, name):
            return None
        if amount := slot.integer(name) if whole else math.ceil(max(request, 0)):
            claim[name] = amount
    return claim


def choose_devices(job: ClassAd, slot: ClassAd, claim: dict[str, int]) -> Devices:
    """For a claim that fits. The humblest that suit go first, to keep the best for the choosy."""
    chosen = {}
    for name in claim.keys() & further_resources(slot):
        if slot.boolean("PartitionableSlot"):
            devices = sorted(_suitable(job, slot, name), key=_worth)[: claim[name]]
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


def undivided_devices(slot: ClassAd) -> Attributes:
    """What a partitionable slot would say of its further resources with no job on it."""
    ad = {}
    for name in further_resources(slot):
        ad[name] = str(slot.integer(f"TotalSlot{name}"))
        if assigned := slot.string(f"Assigned{name}"):
            ad[f"Available{name}"] = device_list(name, assigned.split(","))
    return ad


def usable(job: ClassAd, slot: ClassAd, name: str) -> int:
    count = slot.integer(name)
    if f"Require{name}" not in job or f"Available{name}" not in slot:
        return count
    # The negotiator lowers the count as it promises devices, without knowing which ones will go.
    promised = max(0, len(_available(slot, name)) - count)
    return len(_suitable(job, slot, name)) - promised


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


def _worth(device: ClassAd) -> tuple[float, float]:
    return device.real("Capability"), device.real("GlobalMemoryMb")
