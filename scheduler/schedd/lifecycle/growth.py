"""A larger request in place of a hold: `retry_request_*`, and `request_memory = auto`."""

import math

from ....shared.classad import ClassAd
from ....shared.job import sweeps
from ....shared.job.hold_codes import OUT_OF_RESOURCE_SUBCODES, HoldCode
from .change import Change
from .happenings import Hold

_RESOURCES = {subcode: resource for resource, subcode in OUT_OF_RESOURCE_SUBCODES.items()}


def pin_request(change: Change) -> None:
    """What the cluster learns from now on must not change the terms of a match."""
    if sweeps.is_auto_memory(change.ad) and (request := change.ad.integer("RequestMemory")):
        change.revise_attempt(pin=(change.ad.text("RequestMemory"), str(request)))
        change.set(RequestMemory=request)


def unpin_request(change: Change) -> None:
    """A job that comes back without having begun follows its siblings again, unless edited."""
    attempt = change.attempt
    if attempt and attempt.pin and not attempt.executed:
        before, after = attempt.pin
        if change.ad.text("RequestMemory") == after:
            change.ad.set_text("RequestMemory", before)


def outgrown_resource(code: int, subcode: int) -> str | None:
    return _RESOURCES.get(subcode) if code == HoldCode.JOB_OUT_OF_RESOURCES else None


def larger_request(ad: ClassAd, hold: Hold) -> tuple[str, int] | None:
    """The attribute to raise and its new value, if the job has one left to try."""
    if not (resource := outgrown_resource(hold.code, hold.subcode)):
        return None
    request = f"Request{resource}"
    steps = sweeps.listed(ad, f"Retry{request}")
    steps.append(min(ad.real(f"Next{request}"), ad.real(f"Max{request}")))
    ceiling = min(_ceilings(ad)) if _is_auto(ad, hold) else math.inf
    sizes = (min(step, ceiling) for step in steps if isinstance(step, int | float))
    current = ad.real(request)
    larger = [math.ceil(size) for size in sizes if current < size < 2**63]
    # Its slot may have been larger than its request, and a step within that would fail again.
    enough = [size for size in larger if size > ad.real(f"{resource}Provisioned")] or larger
    return (request, enough[0]) if enough else None


def explained(ad: ClassAd, hold: Hold) -> Hold:
    """The hold of a job that has no larger request left, saying why `auto` stopped."""
    if not _is_auto(ad, hold):
        return hold
    cap, largest = _ceilings(ad)
    request = ad.real("RequestMemory")
    if request >= cap:
        limit = f"its cap of {cap:.0f} MB (auto_memory_max)"
    elif request >= largest:
        limit = f"{largest:.0f} MB, the most that any machine offers this job"
    else:
        limit = "its last step"
    reason = f"request_memory = auto has reached {limit}. {hold.reason}"
    return Hold(hold.code, reason, hold.subcode)


def _is_auto(ad: ClassAd, hold: Hold) -> bool:
    return sweeps.is_auto_memory(ad) and outgrown_resource(hold.code, hold.subcode) == "Memory"


def _ceilings(ad: ClassAd) -> tuple[float, float]:
    return ad.real("MaxRequestMemory", math.inf), ad.real(sweeps.LARGEST_MEMORY, math.inf)
