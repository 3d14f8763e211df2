"""The machines and their slots as advertised, less what has been offered since."""

import heapq
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, NewType

from ...shared.classad import Attributes, ClassAd
from ...shared.collector.machines import BacklogRequest, Heartbeat
from ...shared.job.accounting import Limits
from ...shared.matching.fit import RESOURCES, Resources, is_available
from .significant import NamesReadByMachines

MAX_AMOUNT = 2**63  # a real number may be larger, but would only add digits to the index

# Who is charged: user@domain, or group.user@domain.
SubmitterName = NewType("SubmitterName", str)

_size = operator.itemgetter(*RESOURCES)


@dataclass(eq=False, slots=True)
class FreeSlot:
    """A slot that is on offer. It never changes: when the slot does, a new one replaces it."""

    machine: "MachineView"
    name: str
    advertised: ClassAd
    left: Resources  # of each resource that pending matches have cut into
    size: tuple[int, ...]  # of RESOURCES
    is_partitionable: bool
    number: int  # its bit in sets of slots: low, and fixed while the slot stays on offer
    stamp: int  # higher for a slot that was freed or changed later
    cut_from: int = 0  # the stamp that it had before a match. Slots cut together share a stamp.
    _ad: ClassAd | None = None

    @property
    def ad(self) -> ClassAd:
        """The advertised ad, less the pending matches."""
        if self._ad is None:
            left = {name: str(amount) for name, amount in self.left.items()}
            self._ad = ClassAd(left, self.advertised) if left else self.advertised
        return self._ad


class FreeSlots:
    """All free slots, by number. The slot index follows them through `changed`."""

    def __init__(self) -> None:
        self.stamp = 0
        self.numbered: dict[int, FreeSlot] = {}  # in order of stamp
        self.changed: set[int] = set()  # the numbers that the slot index has yet to look at
        self._spare_numbers: list[int] = []

    def newest_first(self) -> Iterator[FreeSlot]:
        return reversed(self.numbered.values())

    def put(self, machine: "MachineView", name: str, advertised: ClassAd, left: Resources) -> None:
        old = machine.free.get(name)
        if old and old.advertised is advertised and old.left == left:
            return
        amounts = (left[each] if each in left else advertised.integer(each) for each in RESOURCES)
        size = tuple(min(amount, MAX_AMOUNT) for amount in amounts)
        if min(size) <= 0:
            self.withdraw(machine, name)
            return
        if old:
            number = self.numbered.pop(old.number).number
        else:
            spare = self._spare_numbers
            number = heapq.heappop(spare) if spare else len(self.numbered)
        self.stamp += 1
        is_partitionable = advertised.boolean("PartitionableSlot")
        slot = FreeSlot(machine, name, advertised, left, size, is_partitionable, number, self.stamp)
        self.numbered[number] = machine.free[name] = slot
        self.changed.add(number)

    def cut(self, slots: Iterable[FreeSlot], claim: Resources) -> None:
        """Take one match's resources out of each slot."""
        self.stamp += 1
        cpus, memory, disk = _size(claim)
        custom = [(name, amount) for name, amount in claim.items() if name not in RESOURCES]
        for old in slots:
            size = old.size[0] - cpus, old.size[1] - memory, old.size[2] - disk
            if min(size) <= 0:
                self.withdraw(old.machine, old.name)
                continue
            left = {**old.left, "Cpus": size[0], "Memory": size[1], "Disk": size[2]}
            for name, amount in custom:
                left[name] = old.ad.integer(name) - amount
            del self.numbered[old.number]
            self.numbered[old.number] = old.machine.free[old.name] = FreeSlot(
                old.machine,
                old.name,
                old.advertised,
                left,
                size,
                old.is_partitionable,
                old.number,
                self.stamp,
                old.stamp,
            )
            self.changed.add(old.number)

    def withdraw(self, machine: "MachineView", name: str) -> None:
        if old := machine.free.pop(name, None):
            del self.numbered[old.number]
            heapq.heappush(self._spare_numbers, old.number)
            self.changed.add(old.number)


class RunningJob(NamedTuple):
    """A job that a machine says it is running, read from its claimed slot's ad."""

    submitter: SubmitterName
    cores: int  # as far as the machine's size bears that out
    ad: ClassAd  # its slot's

    @property
    def schedd(self) -> str:
        return self.ad.string("RemoteScheddName")

    @property
    def attempt(self) -> tuple[str, int]:
        return self.schedd, self.ad.integer("KunturAttempt")

    @property
    def is_leaving(self) -> bool:
        return self.ad.string("State") == "Preempting"

    def seconds_run(self, now: float) -> int:
        return max(0, int(now) - self.ad.integer("JobStart", int(now)))

    def is_protected(self, now: float) -> bool:
        """Whether it is still within its retirement time."""
        end = self.ad.integer("JobRetirementEnd")
        return now < end and end > self.ad.integer("JobStart")


def resources_of(slot: ClassAd) -> Resources:
    names = (*RESOURCES, *slot.string("MachineResources").split())
    return {name: slot.integer(name) for name in dict.fromkeys(names)}


def resized(slot: ClassAd, resources: Resources) -> ClassAd:
    """A copy of the slot's ad with these amounts of resources."""
    ad = ClassAd(slot.own(), slot.parent)
    ad.update({name: str(amount) for name, amount in resources.items()})
    return ad


@dataclass(eq=False, slots=True)
class PendingMatch:
    """Part of a slot, set aside from its offer until a heartbeat accounts for the match."""

    id: int
    machine: "MachineView"
    slot: str
    claim: Resources
    limits: Limits
    schedd: str
    autocluster: str
    submitter: SubmitterName
    incarnation: str
    beat: int
    made: float
    attempt: int | None = None  # once granted


class _ParsedSlot(NamedTuple):
    """A slot from a heartbeat. Most are the same in the next one, and are not parsed again."""

    attributes: Attributes
    ad: ClassAd
    cores: int
    is_available: bool
    submitter: SubmitterName


@dataclass(eq=False, slots=True)
class MachineView:
    """One machine as the negotiator sees it."""

    name: str
    ad: ClassAd
    heartbeat: Heartbeat
    size: int = 0  # in cores
    pending_matches: dict[int, PendingMatch] = field(default_factory=dict)
    available: dict[str, ClassAd] = field(default_factory=dict)  # as advertised, even if used up
    free: dict[str, FreeSlot] = field(default_factory=dict)
    running_jobs: list[RunningJob] = field(default_factory=list)
    cores: Counter[SubmitterName] = field(
        default_factory=Counter
    )  # in use or pending, by submitter
    parsed_slots: dict[str | None, _ParsedSlot] = field(default_factory=dict)  # by the text of Name

    def less_pending(self, slot: str, resources: Resources) -> Resources:
        """Subtract the slot's pending matches. A resource that is missing starts as advertised."""
        left = dict(resources)
        for pending in self.pending_matches.values():
            if pending.slot == slot:
                for name, amount in pending.claim.items():
                    left[name] = left.get(name, self.available[slot].integer(name)) - amount
        return left


class MachineTable:
    """All machines, with the cores that each submitter uses on them."""

    def __init__(self, max_machine_cores: int) -> None:
        self.max_machine_cores = max_machine_cores
        self.by_name: dict[str, MachineView] = {}
        self.pending_matches: dict[int, PendingMatch] = {}
        self.size = 0  # in cores
        self.cores: Counter[SubmitterName] = Counter()  # in use or pending, by submitter
        self.changed_submitters: set[SubmitterName] = set()  # whose cores have changed
        self.significant = NamesReadByMachines()
        self.free = FreeSlots()
        self.on_heartbeat: Callable[[MachineView, list[BacklogRequest]], None] = lambda *_: None

    def running_jobs(self) -> Iterator[RunningJob]:
        for machine in self.by_name.values():
            yield from machine.running_jobs

    def update(self, name: str, heartbeat: Heartbeat, ad: Attributes | None = None) -> None:
        """Take in a heartbeat. `ad` is needed for a new machine, and for each new revision."""
        machine = self.by_name.get(name)
        if machine is None:
            machine = self.by_name[name] = MachineView(name, ClassAd(), heartbeat)
        before, machine.heartbeat = machine.heartbeat, heartbeat
        self.on_heartbeat(machine, heartbeat.backlogs)
        if ad is not None:
            machine.ad, machine.parsed_slots = ClassAd(ad), {}
            self.significant.update(name, machine.ad, heartbeat.slots)
        settled = [p for p in machine.pending_matches.values() if _is_settled(p, heartbeat)]
        for pending in settled:
            del machine.pending_matches[pending.id], self.pending_matches[pending.id]
        if ad is not None or heartbeat.slots != before.slots:
            self._read_slots(machine, heartbeat.slots)
        elif not settled:
            return
        self._recount(machine)

    def remove(self, name: str) -> None:
        if machine := self.by_name.pop(name, None):
            for pending in machine.pending_matches:
                del self.pending_matches[pending]
            machine.pending_matches.clear()
            self.significant.remove(name)
            self.on_heartbeat(machine, [])
            self._read_slots(machine, [])
            self._recount(machine)

    def add_pending(self, matches: list[PendingMatch]) -> None:
        """Set aside room for matches that have one submitter and claim, and different slots."""
        submitter, claim = matches[0].submitter, matches[0].claim
        for pending in matches:
            machine = pending.machine
            self.pending_matches[pending.id] = machine.pending_matches[pending.id] = pending
            machine.cores[submitter] = machine.cores.get(submitter, 0) + claim["Cpus"]
        self.cores[submitter] += claim["Cpus"] * len(matches)
        self.changed_submitters.add(submitter)
        self.free.cut([each.machine.free[each.slot] for each in matches], claim)

    def release(self, pending: PendingMatch) -> None:
        """Free what a match set aside, unless a heartbeat has accounted for it already."""
        if self.pending_matches.pop(pending.id, None):
            del pending.machine.pending_matches[pending.id]
            self._recount(pending.machine)

    def restamp(self, machine: MachineView, name: str) -> None:
        """Make the requests that passed over a slot consider it again."""
        if slot := machine.free.get(name):
            self.free.withdraw(machine, name)
            self.free.put(machine, name, slot.advertised, slot.left)

    def _read_slots(self, machine: MachineView, slots: Iterable[Attributes]) -> None:
        """Parse the slots. A machine is not trusted, so it charges no more cores than it has."""
        max_cores = self.max_machine_cores
        max_cores = max(0, min(max_cores, machine.ad.integer("TotalCpus", max_cores)))
        machine.available, machine.running_jobs = {}, []
        charged = advertised = 0
        known, machine.parsed_slots = machine.parsed_slots, {}
        for attributes in slots:
            parsed = known.get(name := attributes.get("Name"))
            if parsed is None or parsed.attributes != attributes:
                parsed = _parse_slot(attributes, machine.ad)
            _, slot, cores, is_free, submitter = machine.parsed_slots[name] = parsed
            advertised += cores
            if is_free:
                machine.available[slot.string("Name")] = slot
            elif submitter:
                cores = min(cores, max_cores - charged)
                charged += cores
                machine.running_jobs.append(RunningJob(submitter, cores, slot))
        self.size += min(advertised, max_cores) - machine.size
        machine.size = min(advertised, max_cores)

    def _recount(self, machine: MachineView) -> None:
        cores: Counter[SubmitterName] = Counter()
        for job in machine.running_jobs:
            cores[job.submitter] += job.cores
        for pending in machine.pending_matches.values():
            cores[pending.submitter] += pending.claim["Cpus"]
        for submitter in cores.keys() | machine.cores.keys():
            if change := cores[submitter] - machine.cores[submitter]:
                self.changed_submitters.add(submitter)
                self.cores[submitter] += change
                if not self.cores[submitter]:
                    del self.cores[submitter]
        machine.cores = cores
        for name in machine.free.keys() - machine.available.keys():
            self.free.withdraw(machine, name)
        for name, slot in machine.available.items():
            self.free.put(machine, name, slot, machine.less_pending(name, {}))


def _parse_slot(attributes: Attributes, machine: ClassAd) -> _ParsedSlot:
    slot = ClassAd(attributes, machine)
    submitter = slot.short_string("AccountingGroup") or slot.short_string("RemoteUser")
    cores = max(0, slot.integer("Cpus"))
    return _ParsedSlot(attributes, slot, cores, is_available(slot), SubmitterName(submitter))


def _is_settled(pending: PendingMatch, heartbeat: Heartbeat) -> bool:
    """Whether the heartbeat accounts for the match, or shows that the startd has restarted."""
    if pending.incarnation != heartbeat.incarnation:
        return True
    holdings = heartbeat.schedds.get(pending.schedd)
    return bool(holdings and pending.attempt is not None and pending.attempt <= holdings.mark)
