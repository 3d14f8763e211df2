"""Tracks what is claimed of each slot, and builds the attributes of free and claimed slots."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import count, filterfalse

from ....shared.attempt.runner import job_id_text
from ....shared.classad import Attributes, ClassAd, literal
from ....shared.classad.memo import Memo
from ....shared.collector.machines import MAX_HEARTBEAT_CHARACTERS
from ....shared.job.accounting import submitter_of
from ....shared.matching.fit import Devices, Resources, device_list
from ...starter.launch import Claim
from .layout import ConfiguredSlot


class DeviceTable:
    """Which of the machine's devices, such as GPUs, are claimed. Part of the `SlotTable`."""

    def __init__(self) -> None:
        self._properties: dict[tuple[str, str], Attributes] = {}
        self._all: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._held: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def arrange(self, slots: Iterable[ConfiguredSlot]) -> None:
        self._all.clear()
        for slot in slots:
            for name, devices in slot.devices.items():
                self._all[name].update(device.id for device in devices)
                self._properties |= {(name, device.id): device.properties for device in devices}

    def hold(self, claim: Claim) -> None:
        for name, ids in claim.devices.items():
            self._held[name].update(ids)

    def release(self, claim: Claim) -> None:
        for name, ids in claim.devices.items():
            self._held[name].subtract(ids)

    def free(self, slot: ConfiguredSlot, claims: Collection[Claim]) -> Devices:
        """`claims` are the slot's own. Those of an earlier layout may hold its devices too."""
        free = {}
        for name, devices in slot.devices.items():
            own = Counter(device.id for device in devices)
            own -= Counter(each for claim in claims for each in claim.devices.get(name, ()))
            free[name] = _least_busy_first(own & (self._all[name] - self._held[name]))
        return free

    def of_free_slot(self, slot: ConfiguredSlot, claims: Collection[Claim]) -> Attributes:
        assigned = {name: tuple(each.id for each in own) for name, own in slot.devices.items()}
        return self.attributes(assigned, self.free(slot, claims))

    def attributes(self, assigned: Devices, available: Devices) -> Attributes:
        ad: Attributes = {}
        for name, ids in assigned.items():
            ad |= {f"{name}_{key}": text for key, text in self._common(name, ids).items()}
            ad[f"Assigned{name}"] = literal(",".join(ids))
            ad[f"Available{name}"] = device_list(name, available[name])
        return ad

    def _common(self, name: str, ids: Sequence[str]) -> Attributes:
        first, *rest = (self._properties.get((name, each), {}) for each in ids)
        return {key: text for key, text in first.items() if all(r.get(key) == text for r in rest)}


def _least_busy_first(free: Counter[str]) -> tuple[str, ...]:
    """List each device once for each further job that may share it."""
    turns = range(max(free.values(), default=0), 0, -1)
    return tuple(each for turn in turns for each, count in free.items() if count >= turn)


# Disk is measured afresh as jobs fill it, so claims may add up to more than the total.
_ELASTIC = {"Disk"}

_Amounts = tuple[tuple[str, int], ...]


class SlotTable:
    """The configured slots, the claims on them, and each slot's own attributes."""

    def __init__(self, machine: str) -> None:
        self._machine = machine
        self._totals: Resources = {}
        self._slots: dict[str, ConfiguredSlot] = {}  # by name
        self.extras: dict[int, Attributes] = {}  # by slot; its dynamic slots have them too
        self._unclaimed: dict[str, Attributes] = {}  # what changes of a slot while it is free
        self._claims: defaultdict[int, dict[int, Claim]] = defaultdict(dict)  # by slot, then part
        self._claimed_ads: dict[str, Attributes] = {}
        self._claimed_in: dict[str, int] = {}
        self._used: defaultdict[str, int] = defaultdict(int)
        self._used_of: defaultdict[int, Counter[str]] = defaultdict(Counter)  # by slot
        self._devices = DeviceTable()

    def __len__(self) -> int:
        return len(self.ads())

    def arrange(
        self,
        totals: Resources,
        slots: list[ConfiguredSlot],
        extras: dict[int, Attributes],
        now: int,
    ) -> None:
        """Take a new layout, with each slot's own attributes. Claims stay as they are."""
        self._totals = totals
        self._slots = {self.name_of(slot.id): slot for slot in slots}
        self.extras = extras
        self._devices.arrange(slots)
        self._unclaimed = {
            name: self._unclaimed.get(name) or _unclaimed_attributes(now) for name in self._slots
        }

    def name_of(self, slot: int) -> str:
        return f"slot{slot}@{self._machine}"

    def names(self) -> list[str]:
        """The names of the configured slots."""
        return list(self._slots)

    def free_ad(self, name: str) -> Attributes | None:
        """The attributes of what is left of a configured slot, or None if it is not on offer."""
        slot = self._slots.get(name)
        free = slot and self._free(slot)
        if slot is None or free is None:
            return None
        claims, whole = self._claims[slot.id], tuple(slot.resources.items())
        ad = {
            **self.extras.get(slot.id, {}),
            **_size_attributes(name, slot.id, slot.type, tuple(free.items()), whole),
            **(self._devices.of_free_slot(slot, claims.values()) if slot.devices else {}),
            **self._unclaimed[name],
        }
        if slot.partitionable:
            ad.update(
                SlotType='"Partitionable"',
                PartitionableSlot="true",
                NumDynamicSlots=str(len(claims)),
            )
        return ad

    def spare(self, slot: int) -> Resources:
        """What is left of a configured slot. Nothing if it is not on offer."""
        configured = self._slots.get(self.name_of(slot))
        return (self._free(configured) if configured else None) or {}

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

    def occupy(self, claim: Claim, of_job: Attributes) -> Attributes:
        """Count the claim, and return its slot's attributes, which include `of_job`."""
        self._claims[claim.slot][claim.part] = claim
        for resource, amount in claim.resources.items():
            self._used[resource] += amount
            self._used_of[claim.slot][resource] += amount
        self._devices.hold(claim)
        size = tuple(claim.resources.items())
        sizes = _size_attributes(claim.name, claim.slot, claim.type, size, size)
        ad = sizes | _unclaimed_attributes(claim.since)
        if claim.devices:
            ad.update(self._devices.attributes(claim.devices, claim.devices))
        ad.update(of_job, State='"Claimed"', Activity='"Busy"')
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
        ad = self._claimed_ads.get(name) or self._unclaimed[name]
        wanted = {"State": literal(state), "Activity": literal(activity)}
        changed = [part for part, text in wanted.items() if ad[part] != text]
        if changed:
            ad.update(wanted)
            ad.update({f"EnteredCurrent{part}": str(now) for part in (*changed, "Activity")})
        return bool(changed)

    def annotate(self, name: str, attributes: Attributes) -> None:
        (self._claimed_ads.get(name) or self._unclaimed[name]).update(attributes)

    def release(self, claim: Claim, now: int) -> None:
        del self._claims[claim.slot][claim.part]
        del self._claimed_ads[claim.name], self._claimed_in[claim.name]
        for resource, amount in claim.resources.items():
            self._used[resource] -= amount
            self._used_of[claim.slot][resource] -= amount
        self._devices.release(claim)
        if claim.name in self._unclaimed:
            self._unclaimed[claim.name] = _unclaimed_attributes(now)

    def ads(self) -> list[Attributes]:
        free = filter(None, map(self.free_ad, self._slots))
        return [*free, *map(self.claimed_ad, self._claimed_ads)]

    def _free(self, slot: ConfiguredSlot) -> Resources | None:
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


@lru_cache(maxsize=256)
def _size_attributes(
    name: str, slot: int, slot_type: int, size: _Amounts, whole: _Amounts
) -> Attributes:
    """The result is cached, and must not be changed."""
    return {
        "Name": literal(name),
        "SlotID": str(slot),
        "SlotTypeID": str(slot_type),
        "SlotType": '"Static"',
        **{resource: str(amount) for resource, amount in size},
        **{f"TotalSlot{resource}": str(amount) for resource, amount in whole},
    }


def _unclaimed_attributes(since: int) -> Attributes:
    return {
        "State": '"Unclaimed"',
        "Activity": '"Idle"',
        "EnteredCurrentState": str(since),
        "EnteredCurrentActivity": str(since),
    }


_NO_SLOT = ClassAd()
_MAX_CHARACTERS_PER_JOB = 2**14
_MAX_NAME_CHARACTERS = 255


def attributes_that_fit(attributes: Attributes, machine: ClassAd) -> Attributes:
    """Keep as many of a job's values as leave the heartbeat valid with a job on each core."""
    if not attributes:
        return attributes
    cores = max(1, machine.integer("TotalCpus"))
    room, kept = min(_MAX_CHARACTERS_PER_JOB, MAX_HEARTBEAT_CHARACTERS // 8 // cores), {}
    for name, text in attributes.items():
        if (size := len(json.dumps(text))) <= room:
            kept[name], room = text, room - size
    return kept


def claim_attributes(schedd: str, attempt: int, job: ClassAd, now: int) -> Attributes:
    job_id = job_id_text(job)
    return {
        **_submitter(job, _NO_SLOT, schedd),
        "KunturAttempt": str(attempt),
        "JobId": f'"{job_id}"',
        "GlobalJobId": _name(job.string("GlobalJobId", f"{schedd}#{job_id}")),
        "JobStart": str(now),
    }


def evaluated_claim_attributes(job: ClassAd, slot: ClassAd, since: int) -> Attributes:
    """The attributes that depend on the slot, which has the `claim_attributes` already."""
    attributes, retirement = _evaluated(job, slot)
    return {**attributes, "JobRetirementEnd": str(since + retirement)}


@Memo
def _submitter(job: ClassAd, _: ClassAd, schedd: str) -> Attributes:
    user = _name(job.string("User") or f"{job.string('Owner')}@{schedd}")
    charged = submitter_of(job)
    return {
        **({"AccountingGroup": _name(charged)} if charged != job.string("User") else {}),
        "JobUniverse": str(job.integer("JobUniverse")),
        "RemoteUser": user,
        "RemoteOwner": user,
        "RemoteScheddName": literal(schedd),
        "ClientMachine": literal(schedd.rpartition("@")[2]),
        "LoadAvg": "0.0",
    }


@Memo
def _evaluated(job: ClassAd, slot: ClassAd) -> tuple[Attributes, int]:
    attributes: Attributes = {}
    # Not bounded as by `real`, since the negotiator compares it with other jobs' ranks.
    if isinstance(rank := slot.evaluate("Rank", job), int | float) and rank:
        attributes["CurrentRank"] = literal(float(rank))
    if limits := job.short_string("ConcurrencyLimits", target=slot):
        attributes |= attributes_that_fit({"ConcurrencyLimits": literal(limits)}, slot)
    return attributes, retirement_seconds(job, slot)


def _name(text: str) -> str:
    return literal(text[:_MAX_NAME_CHARACTERS])


def retirement_seconds(job: ClassAd, slot: ClassAd) -> int:
    """How long the job may run undisturbed. It may ask for less than the machine gives."""
    allowed = slot.integer("MaxJobRetirementTime", target=job)
    return max(0, min(allowed, job.integer("MaxJobRetirementTime", allowed, target=slot)))
