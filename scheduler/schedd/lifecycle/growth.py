"""`retry_request_memory` and `retry_request_disk`: a larger request in place of a hold."""

import math

from ....shared.classad import ClassAd
from ....shared.job.hold_codes import OUT_OF_RESOURCE_SUBCODES, HoldCode
from .happenings import Hold

_RESOURCES = {subcode: resource for resource, subcode in OUT_OF_RESOURCE_SUBCODES.items()}


def larger_request(ad: ClassAd, hold: Hold) -> tuple[str, int] | None:
    """The attribute to raise and its new value, if the job has one left to try."""
    if hold.code != HoldCode.JOB_OUT_OF_RESOURCES or hold.subcode not in _RESOURCES:
        return None
    request = f"Request{_RESOURCES[hold.subcode]}"
    listed = ad.evaluate(f"Retry{request}")
    sizes = list(listed) if isinstance(listed, list) else []
    sizes.append(min(ad.real(f"Next{request}"), ad.real(f"Max{request}")))
    current = ad.real(request)
    larger = (size for size in sizes if isinstance(size, int | float) and current < size < 2**63)
    return next(((request, math.ceil(size)) for size in larger), None)
