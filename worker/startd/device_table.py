"""Which of a machine's devices are held, and what slots' ads say of them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from ...shared.classad import Attributes, literal
from ...shared.matching.devices import Devices, device_list
from ..starter.assignment import Claim
from .layout import Slot


class DeviceTable:
    def __init__(self) -> None:
        self._properties: dict[tuple[str, str], Attributes] = {}
        self._all: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._held: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def arrange(self, slots: Iterable[Slot]) -> None:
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

    def free(self, slot: Slot, claims: Collection[Claim]) -> Devices:
        """`claims` are the slot's own. Those of an earlier layout may hold its devices too."""
        free = {}
        for name, devices in slot.devices.items():
            own = Counter(device.id for device in devices)
            own -= Counter(each for claim in claims for each in claim.devices.get(name, ()))
            free[name] = _spread(own & (self._all[name] - self._held[name]))
        return free

    def of_free_slot(self, slot: Slot, claims: Collection[Claim]) -> Attributes:
        assigned = {name: tuple(each.id for each in own) for name, own in slot.devices.items()}
        return self._attributes(assigned, self.free(slot, claims))

    def of_claim(self, claim: Claim) -> Attributes:
        return self._attributes(claim.devices, claim.devices)

    def _attributes(self, assigned: Devices, available: Devices) -> Attributes:
        ad: Attributes = {}
        for name, ids in assigned.items():
            ad |= {f"{name}_{key}": text for key, text in self._common(name, ids).items()}
            ad[f"Assigned{name}"] = literal(",".join(ids))
            ad[f"Available{name}"] = device_list(name, available[name])
        return ad

    def _common(self, name: str, ids: Sequence[str]) -> Attributes:
        first, *rest = (self._properties.get((name, each), {}) for each in ids)
        return {key: text for key, text in first.items() if all(r.get(key) == text for r in rest)}


def _spread(free: Counter[str]) -> tuple[str, ...]:
    """Of devices that jobs share, the least busy come first."""
    turns = range(max(free.values(), default=0), 0, -1)
    return tuple(each for turn in turns for each, count in free.items() if count >= turn)
