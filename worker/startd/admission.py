"""The machine's last word on a match."""

from typing import NamedTuple

from ...shared.classad import ClassAd
from ...shared.classad.memo import Memo
from ...shared.job.terms import lease_seconds
from ...shared.matching.devices import Devices, choose_devices
from ...shared.matching.fit import Resources, claim_size, is_available, job_accepts, slot_accepts


class Admitted(NamedTuple):
    resources: Resources
    lease: float
    devices: Devices


def admit(
    job: ClassAd, slot: ClassAd | None, beat_sent: float | None, now: float
) -> Admitted | str:
    """What the job gets, or why it is refused. `slot` is None if it is not on offer."""
    if beat_sent is None:
        return "the match was made from a heartbeat that this startd does not remember"
    lease = beat_sent + lease_seconds(job)
    if lease <= now:
        return "the job's lease ran out before the match arrived"
    if slot is None:
        return "the slot is not free"
    share = _share(job, slot)
    return share if isinstance(share, str) else Admitted(share[0], lease, share[1])


@Memo
def _share(job: ClassAd, slot: ClassAd) -> tuple[Resources, Devices] | str:
    if not is_available(slot):
        return f"the slot is in the {slot.string('State')} state"
    if (resources := claim_size(job, slot)) is None:
        return "the job asks for more than the slot has left"
    if not job_accepts(job, slot):
        return "the job's Requirements are not met"
    if not slot_accepts(slot, job):
        return "the slot's Requirements are not met"
    return resources, choose_devices(job, slot, resources)
