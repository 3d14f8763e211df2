"""What is claimed of each slot and what is free, and the few attributes that say so."""

from collections import defaultdict
from itertools import count

from ...shared.classad import Attributes, ClassAd, literal
from ...shared.job.charges import submitter_of
from ...shared.matching.fit import Resources
from ..starter.assignment import Claim
from .layout import Slot

# Disk is measured afresh as jobs fill it, so claims may add up to more than the total.
_FIXED = ("Cpus", "Memory")


class SlotTable:
    def __init__(self, machine: str) -> None:
        self._machine = machine
        self._totals: Resources = {}
        self._slots: dict[str, Slot] = {}  # by name
        self._extras: dict[int, Attributes] = {}
        self._free_since: dict[int, int] = {}
        self._claims: defaultdict[int, dict[int, Claim]] = defaultdict(dict)  # by slot, then part
        self._claimed_ads: dict[str, Attributes] = {}
        self._used: defaultdict[str, int] = defaultdict(int)

    def __len__(self) -> int:
        return len(self.ads())

    def arrange(
        self, totals: Resources, slots: list[Slot], extras: dict[int, Attributes], now: int
    ) -> None:
        """Take a new layout, with each slot's own attributes. Claims stay as they are."""
        self._totals = totals
        self._slots = {f"slot{slot.id}@{self._machine}": slot for slot in slots}
        self._extras = extras
        self._free_since = {slot.id: self._free_since.get(slot.id, now) for slot in slots}

    def free_ad(self, name: str) -> Attributes | None:
        """The attributes of what is left of a configured slot, or None if it is not on offer."""
        slot = self._slots.get(name)
        free = slot and self._free(slot)
        if slot is None or free is None:
            return None
        ad = self._ad(name, slot.id, slot.type, free, slot.resources, self._free_since[slot.id])
        ad.update(State='"Unclaimed"', Activity='"Idle"', SlotType='"Static"')
        if slot.partitionable:
            ad.update(
                SlotType='"Partitionable"',
                PartitionableSlot="true",
                NumDynamicSlots=str(len(self._claims[slot.id])),
            )
        return ad

    def carve(self, name: str, resources: Resources, now: int) -> Claim:
        """Name a claim on a slot that is on offer. `occupy` makes it count."""
        slot = self._slots[name]
        part = 0
        if slot.partitionable:
            part = next(number for number in count(1) if number not in self._claims[slot.id])
            name = f"slot{slot.id}_{part}@{self._machine}"
        return Claim(name, slot.id, slot.type, part, resources, now)

    def occupy(self, claim: Claim, tenant: Attributes) -> Attributes:
        """Returns the claimed slot's attributes, which include `tenant`."""
        self._claims[claim.slot][claim.part] = claim
        for resource, amount in claim.resources.items():
            self._used[resource] += amount
        size = claim.resources
        ad = self._ad(claim.name, claim.slot, claim.type, size, size, claim.since)
        ad.update(tenant, State='"Claimed"', Activity='"Busy"', SlotType='"Static"')
        if claim.part:
            ad.update(
                SlotType='"Dynamic"',
                DynamicSlot="true",
                DSlotId=str(claim.part),
                ParentSlotId=str(claim.slot),
            )
        self._claimed_ads[claim.name] = ad
        return ad

    def enter(self, claim: Claim, state: str, activity: str, now: int) -> bool:
        """Move a claimed slot to a state and an activity. True if that changed anything."""
        ad = self._claimed_ads[claim.name]
        wanted = {"State": literal(state), "Activity": literal(activity)}
        changed = [name for name, text in wanted.items() if ad[name] != text]
        ad.update(wanted)
        ad.update({f"EnteredCurrent{name}": str(now) for name in changed})
        return bool(changed)

    def annotate(self, claim: Claim, attributes: Attributes) -> None:
        self._claimed_ads[claim.name].update(attributes)

    def release(self, claim: Claim, now: int) -> None:
        del self._claims[claim.slot][claim.part]
        del self._claimed_ads[claim.name]
        for resource, amount in claim.resources.items():
            self._used[resource] -= amount
        if not claim.part:
            self._free_since[claim.slot] = now

    def ads(self) -> list[Attributes]:
        return [*filter(None, map(self.free_ad, self._slots)), *self._claimed_ads.values()]

    def _free(self, slot: Slot) -> Resources | None:
        claims = self._claims[slot.id]
        if 0 in claims or (claims and not slot.partitionable):
            return None
        free = dict(slot.resources)
        for claim in claims.values():
            for resource, amount in claim.resources.items():
                free[resource] = max(0, free[resource] - amount)
        # Claims from an earlier layout may hold what this one gives to other slots.
        for resource in _FIXED:
            spare = max(0, self._totals[resource] - self._used[resource])
            free[resource] = min(free[resource], spare)
        return free if slot.partitionable or free == slot.resources else None

    def _ad(
        self, name: str, slot: int, slot_type: int, size: Resources, whole: Resources, since: int
    ) -> Attributes:
        return {
            **self._extras.get(slot, {}),
            "Name": literal(name),
            "SlotID": str(slot),
            "SlotTypeID": str(slot_type),
            **{resource: str(amount) for resource, amount in size.items()},
            **{f"TotalSlot{resource}": str(amount) for resource, amount in whole.items()},
            "EnteredCurrentState": str(since),
            "EnteredCurrentActivity": str(since),
        }


def tenant_attributes(schedd: str, attempt: int, job: ClassAd, now: int) -> Attributes:
    """What a claimed slot's ad says of its job."""
    user = literal(job.string("User") or f"{job.string('Owner')}@{schedd}")
    job_id = f"{job.integer('ClusterId')}.{job.integer('ProcId')}"
    charged = submitter_of(job)
    return {
        **({"AccountingGroup": literal(charged)} if charged != job.string("User") else {}),
        "KunturAttempt": str(attempt),
        "JobId": literal(job_id),
        "GlobalJobId": literal(job.string("GlobalJobId", f"{schedd}#{job_id}")),
        "JobUniverse": str(job.integer("JobUniverse")),
        "JobStart": str(now),
        "RemoteUser": user,
        "RemoteOwner": user,
        "RemoteScheddName": literal(schedd),
        "ClientMachine": literal(schedd.rpartition("@")[2]),
        "LoadAvg": "0.0",
    }
