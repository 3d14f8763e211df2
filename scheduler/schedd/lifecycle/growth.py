"""A larger request in place of a hold: `retry_request_*`, and `request_memory = auto`."""

from ....shared.classad import ClassAd
from ....shared.job import sweeps
from ....shared.job.requests import memory_ceilings, outgrown_resource
from .change import Change
from .happenings import Hold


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


def explained(ad: ClassAd, hold: Hold) -> Hold:
    """The hold of a job that has no larger request left, saying why `auto` stopped."""
    if not (sweeps.is_auto_memory(ad) and outgrown_resource(hold.code, hold.subcode) == "Memory"):
        return hold
    cap, largest = memory_ceilings(ad)
    request = ad.real("RequestMemory")
    if request >= cap:
        limit = f"its cap of {cap:.0f} MB (auto_memory_max)"
    elif request >= largest:
        limit = f"{largest:.0f} MB, the most that any machine offers this job"
    else:
        limit = "its last step"
    reason = f"request_memory = auto has reached {limit}. {hold.reason}"
    return Hold(hold.code, reason, hold.subcode)
