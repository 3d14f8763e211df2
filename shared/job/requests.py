"""A job's requests for memory and disk: whether they are its own, and how far they may grow."""

import math

from ..classad import ClassAd
from . import sweeps
from .status import OUT_OF_RESOURCE_SUBCODES, HoldCode

_RESOURCES = {subcode: resource for resource, subcode in OUT_OF_RESOURCE_SUBCODES.items()}


def default_attribute(request: str) -> str:
    """The attribute with a copy of a defaulted request, by which a later change is noticed."""
    return f"Default{request}"


def is_defaulted(job: ClassAd, request: str) -> bool:
    return job.text(request) in (None, job.text(default_attribute(request)))


def outgrown_resource(code: int, subcode: int) -> str | None:
    return _RESOURCES.get(subcode) if code == HoldCode.JOB_OUT_OF_RESOURCES else None


def larger_request(ad: ClassAd, code: int, subcode: int) -> tuple[str, int] | None:
    """The attribute to raise and its new value, if a retry can take the place of this hold."""
    if not (resource := outgrown_resource(code, subcode)):
        return None
    request = f"Request{resource}"
    steps = ad.elements(f"Retry{request}")
    steps.append(min(ad.real(f"Next{request}"), ad.real(f"Max{request}")))
    is_auto = resource == "Memory" and sweeps.is_auto_memory(ad)
    ceiling = min(memory_ceilings(ad)) if is_auto else math.inf
    sizes = (min(step, ceiling) for step in steps if isinstance(step, int | float))
    current = ad.real(request)
    larger = [math.ceil(size) for size in sizes if current < size < 2**63]
    # Its slot may have been larger than its request, and a step within that would fail again.
    enough = [size for size in larger if size > ad.real(f"{resource}Provisioned")] or larger
    return (request, enough[0]) if enough else None


def memory_ceilings(ad: ClassAd) -> tuple[float, float]:
    """The two limits on `request_memory = auto`: its cap, and the largest machine."""
    return ad.real("MaxRequestMemory", math.inf), ad.real(sweeps.LARGEST_MEMORY, math.inf)
