"""What is claimed of each slot and what is free, and the few attributes that say so."""

from collections import defaultdict
from itertools import count

from ...shared.classad import Attributes, ClassAd, literal
from ...shared.job.charges import submitter_of
from ...shared.matching.devices import Devices
from ...shared.matching.fit import Resources
from ..starter.assignment import Claim
from .device_table import DeviceTable
from .layout import Slot

# Disk is measured afresh as jobs fill it, so claims may add up to more than the total.
_ELASTIC = {"Disk"}


class SlotTable:
    def __init__(self, machine: str) -> None:
        self._machine = machine
        self._totals: Resources = {}
        self._slots: dict[str, Slot] = {}  # by name
        self.extras: dict[int, Attributes] = {}  # by slot; its dynamic slots have them too
        self._vacancies: dict[str, Attributes] = {}  # what changes of a slot while it is free
        self._claims: defaultdict[int, dict[int, Claim]] = defaultdict(dict)  # by slot, then part
        self._claimed_ads: dict[str, Attributes] = {}
        self._claimed_in: dict[str, int] = {}
        self._used: defaultdict[str, int] = defaultdict(int)
        self._devices = DeviceTable()

    def __len__(self) -> int:
        return len(self.ads())

    def arrange(
        self, totals: Resources, slots: list[Slot], extras: dict[int, Attributes], now: int
    ) -> None:
        """Take a new layout, with each slot's own attributes. Claims stay as they are."""
        self._totals = totals
        self._slots = {self.name_of(slot.id): slot for slot in slots}
        self.extras = extras
        self._devices.arrange(slots)
        self._vacancies = {name: self._vacancies.get(name) or _vacancy(now) for name in self._slots}

    def name_of(self, slot: int) -> str:
        return f"slot{slot}@{self._machine}"

    def names(self) -> list[str]:
        """Of the configured slots."""
        return list(self._slots)

    def free_ad(self, name: str) -> Attributes | None:
        """The attributes of what is left of a configured slot, or None if it is not on offer."""
        slot = self._slots.get(name)
        free = slot and self._free(slot)
        if slot is None or free is None:
            return None
        ad = {
            **self.extras.get(slot.id, {}),
            **_sized(name, slot.id, slot.type, free, slot.resources),
            **self._devices.of_free_slot(slot, self._claims[slot.id].values()),
            **self._vacancies[name],
        }
        if slot.partitionable:
            ad.update(
                SlotType='"Partitionable"',
                PartitionableSlot="true",
                NumDynamicSlots=str(len(self._claims[slot.id])),
            )
        return ad

    def carve(
        self, name: str, resources: Resources, now: int, devices: Devices | None = None
    ) -> Claim:
        """Name a claim on a slot that is on offer. `occupy` makes it count."""
        slot = self._slots[name]
        part = 0
        if slot.partitionable:
            part = next(number for number in count(1) if number not in self._claims[slot.id])
            name = f"slot{slot.id}_{part}@{self._machine}"
        return Claim(name, slot.id, slot.type, part, resources, now, devices or {})

    def occupy(self, claim: Claim, tenant: Attributes) -> Attributes:
        """Returns the claimed slot's attributes, which include `tenant`."""
        self._claims[claim.slot][claim.part] = claim
        for resource, amount in claim.resources.items():
            self._used[resource] += amount
        self._devices.hold(claim)
        size = claim.resources
        ad = _sized(claim.name, claim.slot, claim.type, size, size) | _vacancy(claim.since)
        ad.update(self._devices.of_claim(claim))
        ad.update(tenant, State='"Claimed"', Activity='"Busy"')
        if claim.part:
            ad.update(
                SlotType='"Dynamic"',
                DynamicSlot="true",
                DSlotId=str(claim.part),
                ParentSlotId=str(claim.slot),
            )
        self._claimed_ads[claim.name], self._claimed_in[claim.name] = ad, claim.slot
        return self.claimed_ad(claim.name)

    def claimed_ad(self, name: str) -> Attributes:
        extras, own = self.extras.get(self._claimed_in[name]), self._claimed_ads[name]
        return extras | own if extras else own

    def enter(self, name: str, state: str, activity: str, now: int) -> bool:
        """Move a slot to a state and an activity. True if that changed anything."""
        ad = self._claimed_ads.get(name) or self._vacancies[name]
        wanted = {"State": literal(state), "Activity": literal(activity)}
        changed = [part for part, text in wanted.items() if ad[part] != text]
        if changed:
            ad.update(wanted)
            ad.update({f"EnteredCurrent{part}": str(now) for part in (*changed, "Activity")})
        return bool(changed)

    def annotate(self, claim: Claim, attributes: Attributes) -> None:
        self._claimed_ads[claim.name].update(attributes)

    def annotate_named(self, name: str, attributes: Attributes) -> None:
        (self._claimed_ads.get(name) or self._vacancies[name]).update(attributes)

    def release(self, claim: Claim, now: int) -> None:
        del self._claims[claim.slot][claim.part]
        del self._claimed_ads[claim.name], self._claimed_in[claim.name]
        for resource, amount in claim.resources.items():
            self._used[resource] -= amount
        self._devices.release(claim)
        if claim.name in self._vacancies:
            self._vacancies[claim.name] = _vacancy(now)

    def ads(self) -> list[Attributes]:
        free = filter(None, map(self.free_ad, self._slots))
        return [*free, *map(self.claimed_ad, self._claimed_ads)]

    def _free(self, slot: Slot) -> Resources | None:
        claims = self._claims[slot.id]
        if 0 in claims or (claims and not slot.partitionable):
            return None
        free = dict(slot.resources)
        for claim in claims.values():
            for resource in claim.resources.keys() & free.keys():
                free[resource] = max(0, free[resource] - claim.resources[resource])
        # Claims from an earlier layout may hold what this one gives to other slots.
        for resource, ids in self._devices.free(slot, claims.values()).items():
            free[resource] = len(ids)
        for resource in free.keys() - _ELASTIC - slot.devices.keys():
            spare = max(0, self._totals[resource] - self._used[resource])
            free[resource] = min(free[resource], spare)
        return free if slot.partitionable or free == slot.resources else None


def _sized(name: str, slot: int, slot_type: int, size: Resources, whole: Resources) -> Attributes:
    return {
        "Name": literal(name),
        "SlotID": str(slot),
        "SlotTypeID": str(slot_type),
        "SlotType": '"Static"',
        **{resource: str(amount) for resource, amount in size.items()},
        **{f"TotalSlot{resource}": str(amount) for resource, amount in whole.items()},
    }


def _vacancy(since: int) -> Attributes:
    return {
        "State": '"Unclaimed"',
        "Activity": '"Idle"',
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
