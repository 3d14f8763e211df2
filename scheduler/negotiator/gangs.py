"""Slots for all the nodes of a gang at once, and keeping slots for one that is being overtaken.

A waiting gang holds nothing on any machine, and slots are kept for only one at a time. So gangs
cannot block each other, each with a part of what it needs.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...shared.classad import ClassAd
from ...shared.job.charges import Limits, parse_limits
from ...shared.matching.fit import Resources
from .free_slots import FreeSlot
from .policy import as_rank
from .reservations import Reservations
from .sites import Site, sites_of
from .supply import MachineView, Supply
from .tenants import resources_of
from .wants import Want

Place = tuple[MachineView, str]


class Seat(NamedTuple):
    site: Site
    claim: Resources
    limits: Limits

    @property
    def place(self) -> Place:
        return self.site.machine, self.site.name


def seat_nodes(want: Want, sites: list[Site]) -> dict[int, Seat]:
    """As many nodes as fit if the sites were empty, by number. Earlier sites are filled first."""
    sites = list(sites)
    parts, first = [], 0
    for attributes, count in want.demand.parts:
        job = ClassAd(attributes)
        suitable = [n for n, site in enumerate(sites) if site.fit_without(job, site.occupants)]
        suitable.sort(key=lambda n: -as_rank(job.evaluate("Rank", sites[n].ad)))
        parts.append((job, range(first, first + count), suitable))
        first += count
    seats: dict[int, Seat] = {}
    used_up: set[int] = set()
    # Nodes with little choice go first, lest the others take their slots.
    for job, numbers, suitable in sorted(parts, key=lambda part: len(part[2])):
        seats.update(zip(numbers, _seats(job, sites, suitable, used_up), strict=False))
    return seats


def _seats(job: ClassAd, sites: list[Site], order: list[int], used_up: set[int]) -> Iterator[Seat]:
    """Each is taken out of `sites`."""
    for index in order:
        while index not in used_up:
            site = sites[index]
            if not (claim := site.fit_without(job, site.occupants)):
                break
            spare = Counter(site.spare)
            spare.subtract(claim)
            sites[index] = site._replace(spare=dict(spare))
            if not site.ad.boolean("PartitionableSlot"):
                used_up.add(index)
            yield Seat(site, claim, parse_limits(job.string("ConcurrencyLimits", target=site.ad)))


def needs_of(seats: Iterable[Seat]) -> tuple[int, Limits]:
    """Cores, and concurrency limits."""
    cores = 0
    limits: Limits = {}
    for seat in seats:
        cores += seat.claim["Cpus"]
        limits |= {name: limits.get(name, 0) + count for name, count in seat.limits.items()}
    return cores, limits


class GangRoom:
    def __init__(self, supply: Supply, reservations: Reservations) -> None:
        self.favourite: Want | None = None  # the gang that slots are kept for
        self._supply = supply
        self._reservations = reservations
        self._draining: set[Place] = set()

    def seat(self, want: Want) -> list[Seat] | None:
        """In free slots, if there is one for each node. The favourite keeps those that it finds."""
        if want.tried == self._supply.free.stamp:
            return None
        free = self._free_for(want)
        is_favourite = want is self.favourite
        is_worth_trying = is_favourite or sum(slot.size[0] for slot in free) >= want.nodes
        seats = seat_nodes(want, list(map(_as_site, free))) if is_worth_trying else {}
        if len(seats) == want.nodes:
            return [seats[number] for number in range(want.nodes)]
        if is_favourite:
            self._keep(self._draining | {seat.place for seat in seats.values()})
        want.tried = self._supply.free.stamp
        return None

    def seat_in_empty_pool(self, want: Want, now: float) -> list[Seat] | None:
        """Where there is least to wait for. None if the pool could never hold the gang."""
        busy = [s for machine in self._supply.machines.values() for s in sites_of(machine, now)]
        places = {(site.machine, site.name) for site in busy}
        idle = [slot for slot in self._supply.free.since(0) if _place(slot) not in places]
        sites = [*map(_as_site, idle), *sorted(busy, key=_wait_at)]
        seats = seat_nodes(want, sites)
        return list(seats.values()) if len(seats) == want.nodes else None

    def favour(self, want: Want | None, seats: Iterable[Seat] = ()) -> None:
        self.favourite = want
        self._draining = {seat.place for seat in seats}
        self._keep(set(self._draining))
        if want:
            want.tried = 0

    def _free_for(self, want: Want) -> list[FreeSlot]:
        """The largest first, so that a gang spreads over few machines."""
        reservations = self._reservations
        free = [
            slot
            for slot in self._supply.free.since(0)
            if not (
                reservations.on(*_place(slot))
                if want is self.favourite
                else reservations.holds(slot)
            )
        ]
        return sorted(free, key=lambda slot: (-slot.size[0], slot.name))

    def _keep(self, places: set[Place]) -> None:
        freed, self._reservations.for_gang = self._reservations.for_gang - places, places
        for place in freed:
            self._supply.restamp(*place)


def _place(slot: FreeSlot) -> Place:
    return slot.machine, slot.name


def _as_site(slot: FreeSlot) -> Site:
    return Site(slot.machine, slot.name, slot.ad, resources_of(slot.ad), [])


def _wait_at(site: Site) -> tuple[int, int, str]:
    """A site that has begun to empty stays ahead, so that the choice does not wander."""
    return -site.spare.get("Cpus", 0), len(site.occupants), site.name
