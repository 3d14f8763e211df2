"""All that the negotiator knows of the pool, including its busy slots and its reserved ones.

A waiting gang holds nothing on any machine, and slots are kept for only one gang at a time. So
gangs cannot block each other, each with a part of what it needs.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ...shared.classad import ClassAd
from ...shared.job.accounting import Limits, parse_limits
from ...shared.matching.fit import Resources, custom_resources, device_list
from . import ads
from .accountant import Accountant, Accounts, ConcurrencyLimits
from .index.search_time import SearchTime, checked_fit
from .index.slot_index import Candidates, SlotIndex
from .index.terms import JobTerms, job_terms
from .policy import NegotiatorPolicy, rank_value
from .request_queues import RequestQueue, ResourceRequests
from .resource_requests import ResourceRequest


class Occupant(NamedTuple):
    """A running job, with the resources that it would free and the work that it would lose."""

    job: ads.RunningJob
    resources: Resources
    work: int  # core-seconds so far, unless it is leaving anyway


class BusySlot(NamedTuple):
    """A partitionable or static slot, with its spare resources and the jobs in it."""

    machine: ads.MachineView
    name: str
    ad: ClassAd
    spare: Resources
    occupants: list[Occupant]

    def fit_without(self, job: ClassAd, leaving: Sequence[Occupant]) -> Resources | None:
        """What the job would take once these occupants have left, or None if it would not fit."""
        return checked_fit(job, self.without(leaving))

    def without(self, leaving: Sequence[Occupant]) -> ClassAd:
        """Its ad once these occupants have left."""
        ad = ads.resized(self.ad, self.freed_by(leaving))
        for name in custom_resources(ad) if self.spare else ():
            held = ",".join(each.job.ad.string(f"Assigned{name}") for each in leaving)
            listed = ad.evaluate(f"Available{name}") if held.strip(",") else None
            if isinstance(listed, list):
                ids = [device.string("Id") for device in listed if isinstance(device, ClassAd)]
                ids += filter(None, held.split(","))
                ad.set_text(f"Available{name}", device_list(name, ids))
        return ad

    def fit_if_empty(self, job: ClassAd) -> Resources | None:
        return self.fit_without(job, self.occupants)

    def freed_by(self, leaving: Iterable[Occupant]) -> Resources:
        """The spare resources once these occupants have left."""
        free = dict(self.spare)
        for occupant in leaving:
            for name, amount in occupant.resources.items():
                free[name] = free.get(name, 0) + amount
        return free


def busy_slots(machine: ads.MachineView, now: float) -> Iterator[BusySlot]:
    parts: dict[int, list[Occupant]] = {}
    for job in machine.running_jobs:
        work = 0 if job.is_leaving else job.cores * job.seconds_run(now)
        occupant = Occupant(job, ads.resources_of(job.ad), work)
        if job.ad.boolean("DynamicSlot"):
            parts.setdefault(job.ad.integer("SlotID"), []).append(occupant)
        else:
            yield BusySlot(machine, job.ad.string("Name"), job.ad, {}, [occupant])
    for name, ad in machine.available.items():
        if occupants := parts.get(ad.integer("SlotID")):
            occupants.sort(key=lambda occupant: occupant.work)
            spare = machine.less_pending(name, ads.resources_of(ad))
            yield BusySlot(machine, name, ad, spare, occupants)


def cheapest_victims(
    slot: BusySlot, claim: Resources, evictable: Sequence[Occupant]
) -> list[Occupant] | None:
    """Choose few and early `evictable` jobs that make room. None if not even all would."""

    def suffice(leaving: Iterable[Occupant]) -> bool:
        free = slot.freed_by(leaving)
        return all(amount <= free.get(name, 0) for name, amount in claim.items())

    count = next((n for n in range(len(evictable) + 1) if suffice(evictable[:n])), None)
    if count is None:
        return None
    leaving = list(evictable[:count])
    for index in reversed(range(count - 1)):
        if suffice(leaving[:index] + leaving[index + 1 :]):
            del leaving[index]
    # One large job may have less to lose than several small ones together.
    alone = ([each] for each in evictable[count:] if len(leaving) > 1 and suffice([each]))
    return min([leaving, *alone], key=work_of)


def turnover_needed(slot: BusySlot, claim: Resources) -> tuple[float, float] | None:
    """The part of the smaller jobs, and of all, that must end to make room; None if none must.

    No one knows when a job will end, but the smaller the part, the sooner. Waiting for a job that
    is as large gains nothing, as its room goes to whoever is next in any case.
    """
    lacking = {
        n: lack for n, amount in claim.items() if (lack := amount - slot.spare.get(n, 0)) > 0
    }

    def part_of(occupants: Sequence[Occupant]) -> float:
        held = {name: sum(each.resources.get(name, 0) for each in occupants) for name in lacking}
        return max(lack / held[name] if held[name] else math.inf for name, lack in lacking.items())

    smaller = [o for o in slot.occupants if any(o.resources.get(n, 0) < claim[n] for n in lacking)]
    return (part_of(smaller), part_of(slot.occupants)) if lacking else None


def work_of(occupants: Iterable[Occupant]) -> int:
    return sum(occupant.work for occupant in occupants)


SlotKey = tuple[ads.MachineView, str]  # with the slot's name


@dataclass(eq=False, slots=True)
class Reservation:
    """A slot that is kept for one job, while the jobs in it finish or are preempted."""

    request: ResourceRequest
    machine: ads.MachineView
    slot: str
    claim: Resources
    made: float
    # Why each attempt is preempted. Empty if the job only waits for others to finish.
    victims: dict[tuple[str, int], str] = field(default_factory=dict)
    tried: int = 0  # the stamp at which the slot was last found too small


class Reservations:
    """All reservations, by slot. A negotiation cycle offers these slots to no one else."""

    def __init__(self, machines: ads.MachineTable) -> None:
        self.for_gang: set[SlotKey] = set()
        self._machines = machines
        self._by_slot: dict[SlotKey, list[Reservation]] = {}

    def __iter__(self) -> Iterator[Reservation]:
        """Iterate over a copy, so that some may be dropped meanwhile."""
        return iter([each for on_slot in self._by_slot.values() for each in on_slot])

    @property
    def slots_kept(self) -> int:
        return len(self._by_slot) + len(self.for_gang)

    def on(self, machine: ads.MachineView, slot: str) -> list[Reservation]:
        return self._by_slot.get((machine, slot), [])

    def keeps(self, machine: ads.MachineView, slot: str) -> bool:
        return (place := (machine, slot)) in self._by_slot or place in self.for_gang

    def add(self, reservation: Reservation) -> None:
        on_slot = self._by_slot.setdefault((reservation.machine, reservation.slot), [])
        on_slot.append(reservation)
        on_slot.sort(key=lambda each: not each.victims)

    def drop(self, reservation: Reservation) -> None:
        place = reservation.machine, reservation.slot
        self._by_slot[place].remove(reservation)
        if not self._by_slot[place]:
            del self._by_slot[place]
        self._machines.restamp(*place)


class NodePlacement(NamedTuple):
    """The slot for one node of a gang, and what the node takes."""

    slot: BusySlot
    claim: Resources
    limits: Limits

    @property
    def key(self) -> SlotKey:
        return self.slot.machine, self.slot.name


def place_nodes(request: ResourceRequest, slots: list[BusySlot]) -> dict[int, NodePlacement]:
    """Place as many nodes as would fit if the slots were empty, filling earlier slots first."""
    slots = list(slots)
    parts, first = [], 0
    for attributes, count in request.demand.parts:
        job = ClassAd(attributes)
        suitable = [n for n, slot in enumerate(slots) if slot.fit_if_empty(job)]
        suitable.sort(key=lambda n: -rank_value(job.evaluate("Rank", slots[n].ad)))
        parts.append((job, range(first, first + count), suitable))
        first += count
    placements: dict[int, NodePlacement] = {}
    used_up: set[int] = set()
    # Nodes with little choice go first, lest the others take their slots.
    for job, numbers, suitable in sorted(parts, key=lambda part: len(part[2])):
        placements |= zip(numbers, _take_placements(job, slots, suitable, used_up), strict=False)
    return placements


def _take_placements(
    job: ClassAd, slots: list[BusySlot], order: list[int], used_up: set[int]
) -> Iterator[NodePlacement]:
    """Yield placements for a job, and subtract each from `slots`."""
    for index in order:
        while index not in used_up:
            slot = slots[index]
            if not (claim := slot.fit_if_empty(job)):
                break
            spare = Counter(slot.spare)
            spare.subtract(claim)
            slots[index] = slot._replace(spare=dict(spare))
            if not slot.ad.boolean("PartitionableSlot"):
                used_up.add(index)
            limits = parse_limits(job.string("ConcurrencyLimits", target=slot.ad))
            yield NodePlacement(slot, claim, limits)


def needs_of(placements: Iterable[NodePlacement]) -> tuple[int, Limits]:
    """The cores and the concurrency limits that a gang takes in all."""
    cores = 0
    limits: Limits = {}
    for placement in placements:
        cores += placement.claim["Cpus"]
        limits |= {name: limits.get(name, 0) + count for name, count in placement.limits.items()}
    return cores, limits


class GangPlacer:
    """Finds slots for all nodes of a gang at once, and reserves slots for one that waits."""

    def __init__(self, machines: ads.MachineTable, reservations: Reservations) -> None:
        self.reserved_for: ResourceRequest | None = None  # a gang
        self._machines = machines
        self._reservations = reservations
        self._draining: set[SlotKey] = set()

    def place(self, request: ResourceRequest) -> list[NodePlacement] | None:
        """Place every node in a free slot, or none. The reserved gang keeps those that it finds."""
        if request.tried == self._machines.free.stamp:
            return None
        free = self._free_for(request)
        is_reserved = request is self.reserved_for
        is_worth_trying = is_reserved or sum(slot.size[0] for slot in free) >= request.nodes
        placements = (
            place_nodes(request, list(map(_without_occupants, free))) if is_worth_trying else {}
        )
        if len(placements) == request.nodes:
            return [placements[number] for number in range(request.nodes)]
        if is_reserved:
            self._keep(self._draining | {placement.key for placement in placements.values()})
        request.tried = self._machines.free.stamp
        return None

    def place_in_empty_pool(
        self, request: ResourceRequest, now: float
    ) -> list[NodePlacement] | None:
        """Place the nodes where there is least to wait for. None if the gang could never run."""
        busy = [s for machine in self._machines.by_name.values() for s in busy_slots(machine, now)]
        places = {(slot.machine, slot.name) for slot in busy}
        idle = [slot for slot in self._machines.free.newest_first() if _key(slot) not in places]
        slots = [*map(_without_occupants, idle), *sorted(busy, key=_expected_wait)]
        placements = place_nodes(request, slots)
        return list(placements.values()) if len(placements) == request.nodes else None

    def reserve(
        self, request: ResourceRequest | None, placements: Iterable[NodePlacement] = ()
    ) -> None:
        """Keep these slots for a gang, and free those of any other."""
        self.reserved_for = request
        self._draining = {placement.key for placement in placements}
        self._keep(set(self._draining))
        if request:
            request.tried = 0

    def _free_for(self, request: ResourceRequest) -> list[ads.FreeSlot]:
        """The slots that it may have, largest first, so that it spreads over few machines."""
        reservations = self._reservations
        is_taken = reservations.on if request is self.reserved_for else reservations.keeps
        free = (slot for slot in self._machines.free.newest_first() if not is_taken(*_key(slot)))
        return sorted(free, key=lambda slot: (-slot.size[0], slot.name))

    def _keep(self, places: set[SlotKey]) -> None:
        freed, self._reservations.for_gang = self._reservations.for_gang - places, places
        for place in freed:
            self._machines.restamp(*place)


def _key(slot: ads.FreeSlot) -> SlotKey:
    return slot.machine, slot.name


def _without_occupants(slot: ads.FreeSlot) -> BusySlot:
    return BusySlot(slot.machine, slot.name, slot.ad, ads.resources_of(slot.ad), [])


def _expected_wait(slot: BusySlot) -> tuple[int, int, str]:
    """A sort key. A slot that has begun to empty stays ahead, so the choice is stable."""
    return -slot.spare.get("Cpus", 0), len(slot.occupants), slot.name


Queues = dict[ads.SubmitterName, list[ResourceRequest]]  # each by job priority, and then by age

# The CPU time that one user may take at a stretch.
_MATCHING_SECONDS = 1.0
_PLANNING_SECONDS = 2.0


class PoolState:
    """The machines, requests, accounts and reservations, which every decision reads."""

    def __init__(self, policy: NegotiatorPolicy, accounts: Accounts) -> None:
        self.policy = policy
        self.machines = ads.MachineTable(policy.max_machine_cores)
        self.requests = ResourceRequests()
        self.accountant = Accountant(policy, accounts)
        self.limits = ConcurrencyLimits(policy)
        self.reservations = Reservations(self.machines)
        self.gangs = GangPlacer(self.machines, self.reservations)
        self.index = SlotIndex(self.machines.free)
        self.costly: set[ResourceRequest] = set()  # whose schedds have not been told
        # Separate, so that planning uses up nobody's time for matching.
        self.matching_time = SearchTime(_MATCHING_SECONDS, self.costly)
        self.planning_time = SearchTime(_PLANNING_SECONDS, self.costly)
        self.backlog_time = SearchTime(_MATCHING_SECONDS, self.costly)
        self._candidates: dict[ResourceRequest, Candidates] = {}
        self._terms: WeakKeyDictionary[ResourceRequest, JobTerms] = WeakKeyDictionary()

    def configure(self, policy: NegotiatorPolicy) -> None:
        self.policy = self.limits.policy = policy
        self.machines.max_machine_cores = policy.max_machine_cores
        self.accountant.configure(policy)
        self._terms.clear()
        self.clear_caches()

    def clear_caches(self) -> None:
        """Forget all evaluations. They may depend on the time, so they serve for one interval."""
        self.index.forget_classes()
        self._candidates = {}

    def candidates(self, request: ResourceRequest) -> Candidates:
        if request not in self._candidates:
            if request not in self._terms:
                self._terms[request] = job_terms(request.ad, self.policy.ranking)
            self._candidates[request] = Candidates(request.ad, self._terms[request], self.index)
            if size := self._candidates[request].least_size:
                request.needs = request.needs._replace(size=size)
        return self._candidates[request]

    def update_usage(self, now: float) -> None:
        """Bring the accounts up to date with the cores that have changed hands."""
        machines = self.machines
        while machines.changed_submitters:
            submitter = machines.changed_submitters.pop()
            self.accountant.set_in_use(submitter, machines.cores[submitter], now)
        self.accountant.resize(machines.size)

    def queues(self, now: float) -> dict[ads.SubmitterName, RequestQueue]:
        """Each submitter's queue. It makes sure that they all have an account."""
        for submitter in self.requests.queues:
            self.accountant.open(submitter, now)
        return self.requests.queues

    def queued(self, is_wanted: Callable[[ResourceRequest], bool], now: float) -> Queues:
        """A copy of the queues, with only some of their requests."""
        queues = self.queues(now).items()
        return {name: kept for name, queue in queues if (kept := list(filter(is_wanted, queue)))}

    def allows(self, request: ResourceRequest, cores: int, limits: Limits) -> bool:
        """Whether ceilings, quotas and concurrency limits have room for one more of its jobs."""
        return cores <= self.accountant.room(request.submitter) and self.limits.allows(limits)
