"""The free slots: what machines last advertised, less what has been promised since."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ...shared.classad import Attributes, ClassAd, references
from ...shared.collector.machines import Appetite, Heartbeat
from ...shared.daemon.faults import report_fault
from ...shared.job.charges import Limits
from ...shared.matching.devices import demand_attributes
from ...shared.matching.fit import Resources, is_available
from .free_slots import FreeSlot, FreeSlots
from .tenants import Tenant

_MACHINE_POLICY = ("MY.Requirements", "MY.Rank")
_MAX_SIGNIFICANT_NAMES = 1000


@dataclass(eq=False, slots=True)
class Promise:
    """Part of a slot, set aside from its offer until a heartbeat accounts for the match."""

    id: int
    machine: "MachineView"
    slot: str
    claim: Resources
    limits: Limits
    schedd: str
    group: str
    submitter: str
    incarnation: str
    beat: int
    made: float
    attempt: int | None = None  # once granted


class _Reading(NamedTuple):
    """A slot as a heartbeat gave it. Most are the same in the next, and are not read again."""

    attributes: Attributes
    ad: ClassAd
    cores: int
    is_available: bool
    submitter: str


@dataclass(eq=False, slots=True)
class MachineView:
    name: str
    ad: ClassAd
    heartbeat: Heartbeat
    size: int = 0  # in cores
    promises: dict[int, Promise] = field(default_factory=dict)
    available: dict[str, ClassAd] = field(default_factory=dict)  # as advertised, even if used up
    free: dict[str, FreeSlot] = field(default_factory=dict)
    tenants: list[Tenant] = field(default_factory=list)
    cores: Counter[str] = field(default_factory=Counter)  # in use or promised, by submitter
    readings: dict[str | None, _Reading] = field(default_factory=dict)  # by the text of Name

    def unpromised(self, slot: str, resources: Resources) -> Resources:
        left = dict(resources)
        for promise in self.promises.values():
            if promise.slot == slot:
                for name, amount in promise.claim.items():
                    left[name] = left.get(name, self.available[slot].integer(name)) - amount
        return left


class Supply:
    def __init__(self, max_machine_cores: int) -> None:
        self.max_machine_cores = max_machine_cores
        self.machines: dict[str, MachineView] = {}
        self.promises: dict[int, Promise] = {}
        self.size = 0  # in cores
        self.cores: Counter[str] = Counter()  # in use or promised, by submitter
        self.moved: set[str] = set()  # submitters whose cores have changed
        self.significant: set[str] = set()  # the job attributes that machines look at
        self.free = FreeSlots()
        self.on_heartbeat: Callable[[MachineView, list[Appetite]], None] = lambda *_: None

    def tenants(self) -> Iterator[Tenant]:
        for machine in self.machines.values():
            yield from machine.tenants

    def update(self, name: str, heartbeat: Heartbeat, ad: Attributes | None = None) -> None:
        """`ad` is needed for a new machine, and whenever the heartbeat's revision moves.

        This is the fault boundary for one machine: an error drops it until its next heartbeat.
        """
        try:
            self._update(name, heartbeat, ad)
        except Exception as error:
            report_fault(error, machine=name)
            self.remove(name)

    def _update(self, name: str, heartbeat: Heartbeat, ad: Attributes | None) -> None:
        machine = self.machines.get(name)
        if machine is None:
            machine = self.machines[name] = MachineView(name, ClassAd(), heartbeat)
        before, machine.heartbeat = machine.heartbeat, heartbeat
        self.on_heartbeat(machine, heartbeat.appetites)
        if ad is not None:
            machine.ad, machine.readings = ClassAd(ad), {}
            self._read_policy(machine.ad, heartbeat.slots)
        settled = [p for p in machine.promises.values() if _is_settled(p, heartbeat)]
        for promise in settled:
            del machine.promises[promise.id], self.promises[promise.id]
        if ad is not None or heartbeat.slots != before.slots:
            self._read_slots(machine, heartbeat.slots)
        elif not settled:
            return
        self._recount(machine)

    def remove(self, name: str) -> None:
        if machine := self.machines.pop(name, None):
            for promise in machine.promises:
                del self.promises[promise]
            machine.promises.clear()
            self.on_heartbeat(machine, [])
            self._read_slots(machine, [])
            self._recount(machine)

    def promise(self, promise: Promise) -> None:
        machine = promise.machine
        self.promises[promise.id] = machine.promises[promise.id] = promise
        machine.cores[promise.submitter] += promise.claim["Cpus"]
        self.cores[promise.submitter] += promise.claim["Cpus"]
        self.moved.add(promise.submitter)
        self.free.cut(machine.free[promise.slot], promise.claim)

    def release(self, promise: Promise) -> None:
        del self.promises[promise.id], promise.machine.promises[promise.id]
        self._recount(promise.machine)

    def restamp(self, machine: MachineView, name: str) -> None:
        """Have the wants that passed over a slot look at it again."""
        if slot := machine.free.get(name):
            self.free.withdraw(machine, name)
            self.free.put(machine, name, slot.advertised, slot.left)

    def _read_policy(self, machine: ClassAd, slots: Iterable[Attributes]) -> None:
        """Every schedd groups its jobs by these names, so a machine with too many is not heeded."""
        names = demand_attributes(machine)
        # A dynamic slot has its parent's policy.
        for slot in (each for each in slots if "DynamicSlot" not in each):
            names |= references(ClassAd(slot, machine), _MACHINE_POLICY)[1]
        if len(self.significant) + len(names - self.significant) <= _MAX_SIGNIFICANT_NAMES:
            self.significant |= names

    def _read_slots(self, machine: MachineView, slots: Iterable[Attributes]) -> None:
        """A machine is not trusted, so it charges users for no more cores than it can have."""
        most = self.max_machine_cores
        most = max(0, min(most, machine.ad.integer("TotalCpus", most)))
        machine.available, machine.tenants = {}, []
        charged = advertised = 0
        known, machine.readings = machine.readings, {}
        for attributes in slots:
            reading = known.get(name := attributes.get("Name"))
            if reading is None or reading.attributes != attributes:
                reading = _read(attributes, machine.ad)
            _, slot, cores, is_free, submitter = machine.readings[name] = reading
            advertised += cores
            if is_free:
                machine.available[slot.string("Name")] = slot
            elif submitter:
                cores = min(cores, most - charged)
                charged += cores
                machine.tenants.append(Tenant(submitter, cores, slot))
        self.size += min(advertised, most) - machine.size
        machine.size = min(advertised, most)

    def _recount(self, machine: MachineView) -> None:
        cores: Counter[str] = Counter()
        for tenant in machine.tenants:
            cores[tenant.submitter] += tenant.cores
        for promise in machine.promises.values():
            cores[promise.submitter] += promise.claim["Cpus"]
        for submitter in cores.keys() | machine.cores.keys():
            if change := cores[submitter] - machine.cores[submitter]:
                self.moved.add(submitter)
                self.cores[submitter] += change
                if not self.cores[submitter]:
                    del self.cores[submitter]
        machine.cores = cores
        for name in machine.free.keys() - machine.available.keys():
            self.free.withdraw(machine, name)
        for name, slot in machine.available.items():
            self.free.put(machine, name, slot, machine.unpromised(name, {}))


def _read(attributes: Attributes, machine: ClassAd) -> _Reading:
    slot = ClassAd(attributes, machine)
    submitter = slot.short_string("AccountingGroup") or slot.short_string("RemoteUser")
    return _Reading(attributes, slot, max(0, slot.integer("Cpus")), is_available(slot), submitter)


def _is_settled(promise: Promise, heartbeat: Heartbeat) -> bool:
    if promise.incarnation != heartbeat.incarnation:
        return True
    holdings = heartbeat.schedds.get(promise.schedd)
    return bool(holdings and promise.attempt is not None and promise.attempt <= holdings.mark)
