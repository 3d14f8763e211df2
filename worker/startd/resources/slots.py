"""What is claimed of each slot and what is free, and the few attributes that say so."""

from collections import Counter, defaultdict
from functools import lru_cache
from itertools import count, filterfalse

from ...shared.classad import Attributes, literal
from ...shared.matching.devices import Devices
from ...shared.matching.fit import Resources
from ..starter.assignment import Claim
from .device_table import DeviceTable
from .layout import Slot

# Disk is measured afresh as jobs fill it, so claims may add up to more than the total.
_ELASTIC = {"Disk"}

_Amounts = tuple[tuple[str, int], ...]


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
        self._used_of: defaultdict[int, Counter[str]] = defaultdict(Counter)  # by slot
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
        claims = self._claims[slot.id]
        ad = {
            **self.extras.get(slot.id, {}),
            **_sized(name, slot.id, slot.type, free, slot.resources),
            **(self._devices.of_free_slot(slot, claims.values()) if slot.devices else {}),
            **self._vacancies[name],
        }
        if slot.partitionable:
            ad.update(
                SlotType='"Partitionable"',
                PartitionableSlot="true",
                NumDynamicSlots=str(len(claims)),
            )
        return ad

    def carve(
        self, name: str, resources: Resources, now: int, devices: Devices | None = None
    ) -> Claim:
        """Name a claim on a slot that is on offer. `occupy` makes it count."""
        slot = self._slots[name]
        part = 0
        if slot.partitionable:
            part = next(filterfalse(self._claims[slot.id].__contains__, count(1)))
            name = f"slot{slot.id}_{part}@{self._machine}"
        return Claim(name, slot.id, slot.type, part, resources, now, devices or {})

    def occupy(self, claim: Claim, tenant: Attributes) -> Attributes:
        """Returns the claimed slot's attributes, which include `tenant`."""
        self._claims[claim.slot][claim.part] = claim
        for resource, amount in claim.resources.items():
            self._used[resource] += amount
            self._used_of[claim.slot][resource] += amount
        self._devices.hold(claim)
        size = claim.resources
        ad = _sized(claim.name, claim.slot, claim.type, size, size) | _vacancy(claim.since)
        if claim.devices:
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
            self._used_of[claim.slot][resource] -= amount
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
        used, free = self._used_of[slot.id], {}
        # Claims from an earlier layout may hold what this one gives to other slots.
        for resource, amount in slot.resources.items():
            left = amount - used[resource]
            if resource not in _ELASTIC:
                left = min(left, self._totals[resource] - self._used[resource])
            free[resource] = max(0, left)
        if slot.devices:
            for resource, ids in self._devices.free(slot, claims.values()).items():
                free[resource] = len(ids)
        return free if slot.partitionable or free == slot.resources else None


def _sized(name: str, slot: int, slot_type: int, size: Resources, whole: Resources) -> Attributes:
    """Shared, so not to be changed."""
    return _sized_once(name, slot, slot_type, tuple(size.items()), tuple(whole.items()))


@lru_cache(maxsize=256)
def _sized_once(
    name: str, slot: int, slot_type: int, size: _Amounts, whole: _Amounts
) -> Attributes:
    return {
        "Name": literal(name),
        "SlotID": str(slot),
        "SlotTypeID": str(slot_type),
        "SlotType": '"Static"',
        **{resource: str(amount) for resource, amount in size},
        **{f"TotalSlot{resource}": str(amount) for resource, amount in whole},
    }


def _vacancy(since: int) -> Attributes:
    return {
        "State": '"Unclaimed"',
        "Activity": '"Idle"',
        "EnteredCurrentState": str(since),
        "EnteredCurrentActivity": str(since),
    }
