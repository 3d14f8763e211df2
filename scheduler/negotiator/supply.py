"""The free slots: what machines last advertised, less what has been promised since."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...shared.classad import Attributes, ClassAd, references
from ...shared.collector.machines import Heartbeat
from ...shared.matching.fit import RESOURCES, Resources, is_available


@dataclass(eq=False, slots=True)
class FreeSlot:
    """Never changes: when the slot does, another takes its place."""

    machine: "MachineView"
    name: str
    ad: ClassAd
    stamp: int  # later ones are higher


@dataclass(eq=False, slots=True)
class Promise:
    """Part of a slot, set aside from its offer until a heartbeat accounts for the match."""

    id: int
    machine: "MachineView"
    slot: str
    claim: Resources
    schedd: str
    group: str
    submitter: str
    incarnation: str
    beat: int
    made: float
    attempt: int | None = None  # once granted


@dataclass(eq=False, slots=True)
class MachineView:
    name: str
    ad: ClassAd
    heartbeat: Heartbeat
    promises: dict[int, Promise] = field(default_factory=dict)
    free: dict[str, FreeSlot] = field(default_factory=dict)
    cores: Counter[str] = field(default_factory=Counter)  # in use or promised, by submitter


class Supply:
    def __init__(self) -> None:
        self.machines: dict[str, MachineView] = {}
        self.promises: dict[int, Promise] = {}
        self.cores: Counter[str] = Counter()  # in use or promised, by submitter
        self.stamp = 0
        self.significant: set[str] = set()  # the job attributes that machines look at
        self._free: dict[FreeSlot, None] = {}  # in order of stamp

    @property
    def has_free_slots(self) -> bool:
        return bool(self._free)

    def free_since(self, stamp: int) -> Iterator[FreeSlot]:
        for slot in reversed(self._free):
            if slot.stamp <= stamp:
                return
            yield slot

    def update(self, name: str, heartbeat: Heartbeat, ad: Attributes | None = None) -> None:
        """`ad` is needed for a new machine, and whenever the heartbeat's revision moves."""
        machine = self.machines.get(name)
        if machine is None:
            machine = self.machines[name] = MachineView(name, ClassAd(), heartbeat)
        machine.heartbeat = heartbeat
        if ad is not None:
            machine.ad = ClassAd(ad)
            for slot in heartbeat.slots:
                self.significant |= references(ClassAd(slot, machine.ad), ("MY.Requirements", "MY.Rank"))[
                    1
                ]
        for promise in [p for p in machine.promises.values() if _is_settled(p, heartbeat)]:
            del machine.promises[promise.id], self.promises[promise.id]
        self._recount(machine)

    def remove(self, name: str) -> None:
        if machine := self.machines.pop(name, None):
            for promise in machine.promises:
                del self.promises[promise]
            machine.promises.clear()
            machine.heartbeat.slots = []
            self._recount(machine)

    def promise(self, promise: Promise) -> None:
        machine = promise.machine
        self.promises[promise.id] = machine.promises[promise.id] = promise
        machine.cores[promise.submitter] += promise.claim["Cpus"]
        self.cores[promise.submitter] += promise.claim["Cpus"]
        before = machine.free[promise.slot].ad
        self._set_free(machine, promise.slot, _remainder(before, [promise]))

    def release(self, promise: Promise) -> None:
        del self.promises[promise.id], promise.machine.promises[promise.id]
        self._recount(promise.machine)

    def _recount(self, machine: MachineView) -> None:
        cores: Counter[str] = Counter()
        remainders = {}
        for attributes in machine.heartbeat.slots:
            slot = ClassAd(attributes, machine.ad)
            if is_available(slot):
                name = slot.string("Name")
                promises = [p for p in machine.promises.values() if p.slot == name]
                remainders[name] = _remainder(slot, promises)
            elif user := slot.string("RemoteUser"):
                cores[user] += slot.integer("Cpus")
        for promise in machine.promises.values():
            cores[promise.submitter] += promise.claim["Cpus"]
        self.cores.subtract(machine.cores)
        self.cores.update(cores)
        machine.cores = cores
        for name in machine.free.keys() | remainders.keys():
            self._set_free(machine, name, remainders.get(name))

    def _set_free(self, machine: MachineView, name: str, ad: ClassAd | None) -> None:
        old = machine.free.get(name)
        if old and ad and old.ad.parent is ad.parent and old.ad.own() == ad.own():
            return
        if old:
            del self._free[old], machine.free[name]
        if ad:
            self.stamp += 1
            slot = machine.free[name] = FreeSlot(machine, name, ad, self.stamp)
            self._free[slot] = None


def _is_settled(promise: Promise, heartbeat: Heartbeat) -> bool:
    if promise.incarnation != heartbeat.incarnation:
        return True
    holdings = heartbeat.schedds.get(promise.schedd)
    return bool(holdings and promise.attempt is not None and promise.attempt <= holdings.mark)


def _remainder(slot: ClassAd, promises: list[Promise]) -> ClassAd | None:
    """What is left of a slot, or None if no job could use it."""
    left = {
        name: slot.integer(name) - sum(promise.claim[name] for promise in promises)
        for name in RESOURCES
    }
    if min(left.values()) <= 0:
        return None
    if not promises:
        return slot
    remainder = ClassAd(slot.own(), slot.parent)
    for name, amount in left.items():
        remainder.set(name, amount)
    return remainder
