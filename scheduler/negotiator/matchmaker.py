"""A round of matching. It costs what has changed, as a want skips the slots that it has tried."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from ...shared.job.charges import Limits
from ...shared.matching.fit import Resources, fit
from .free_slots import FreeSlot
from .gangs import needs_of
from .pool import Pool
from .wants import Want, by_submitter


class Pairing(NamedTuple):
    want: Want
    slot: FreeSlot
    claim: Resources
    limits: Limits
    others: tuple["Pairing", ...] = ()  # for a gang's other nodes


class Round:
    """Whoever is due goes next, with their most urgent job that any slot suits."""

    def __init__(self, pool: Pool, now: float) -> None:
        self._pool = pool
        self._now = now
        self._cores_given = 0
        self._last_served = ""
        self._unserved: list[tuple[Want, int]] = []  # with the cores given before its turn

    def pairings(self) -> Iterator[Pairing]:
        """Each must be promised before the next is asked for."""
        pool, free = self._pool, self._pool.supply.free
        yield from self._for_reservations()
        yield from self._for_favourite_gang()
        if not free.numbered:
            return
        queues = by_submitter(want for want in pool.wants if want.idle > 0)
        for submitter in queues:
            pool.shares.open(submitter, self._now)
        for pairing in pool.shares.in_turn({s: self._serve(q) for s, q in queues.items()}):
            for each in (pairing, *pairing.others):
                self._cores_given += each.claim["Cpus"]
            self._last_served = pairing.want.submitter
            yield pairing
            if not free.numbered:
                return

    def close(self) -> None:
        """Note who was overtaken, which is what earns a reservation."""
        for want, given_before in self._unserved:
            if given_before < self._cores_given:
                want.overtaken_cores += self._cores_given - given_before
                want.overtakers.add(self._last_served)
                if want.overtaken_since is None:
                    want.overtaken_since = self._now

    def _serve(self, queue: list[Want]) -> Iterator[Pairing]:
        for want in self._pool.matching_time.in_rotation(queue):
            serve = self._serve_gangs if want.nodes else self._serve_jobs
            yield from self._bounded(want, serve(want))

    def _bounded(self, want: Want, search: Iterator[Pairing]) -> Iterator[Pairing]:
        return self._pool.guarded(want, self._pool.matching_time.limited(want, search, self._now))

    def _serve_jobs(self, want: Want) -> Iterator[Pairing]:
        pool, free = self._pool, self._pool.supply.free
        begun, passed = free.stamp, 0
        was_barred = False  # from a slot that suits it, by a limit or a quota
        while want.idle > 0 and pool.allows(want, want.cores, want.limits()):
            is_new = want.tried < free.stamp
            for slot, claim in pool.candidates(want).in_order(passed, want.tried) if is_new else ():
                if pool.reservations.holds(slot):
                    pool.catalogue.withhold(slot.number)
                    continue
                limits = want.limits(slot.ad) if want.has_slot_limits else want.limits()
                if claim and pool.allows(want, claim["Cpus"], limits):
                    yield Pairing(want, slot, claim, limits)
                    break
                passed |= 1 << slot.number
                was_barred |= bool(claim)
            else:
                if not was_barred:
                    want.tried = begun if passed else free.stamp
                    self._unserved.append((want, self._cores_given))
                return

    def _serve_gangs(self, want: Want) -> Iterator[Pairing]:
        pool = self._pool
        while want.unmet >= want.nodes:
            if (seats := pool.gangs.seat(want)) is None:
                self._unserved.append((want, self._cores_given))
                return
            if not pool.allows(want, *needs_of(seats)):
                return
            want.overtaken_since = None
            first, *others = (
                Pairing(want, site.machine.free[site.name], claim, limits)
                for site, claim, limits in seats
            )
            if want is pool.gangs.favourite:
                pool.gangs.favour(None)
            yield first._replace(others=tuple(others))

    def _for_favourite_gang(self) -> Iterator[Pairing]:
        pool = self._pool
        if (want := pool.gangs.favourite) and want.unmet < want.nodes:
            pool.gangs.favour(None)
        elif want:
            pool.shares.open(want.submitter, self._now)
            yield from itertools.islice(self._bounded(want, self._serve_gangs(want)), 1)

    def _for_reservations(self) -> Iterator[Pairing]:
        pool = self._pool
        for reservation in pool.reservations:
            want, machine = reservation.want, reservation.machine
            if want.unmet <= 0:
                pool.reservations.drop(reservation)
                continue
            slot = machine.free.get(reservation.slot)
            if slot is None or slot.stamp == reservation.tried:
                continue
            # What preemption frees is for those who preempted, not for one who merely waits.
            if not reservation.victims and pool.reservations.on(machine, slot.name)[0].victims:
                continue
            reservation.tried = slot.stamp
            if claim := fit(want.ad, slot.ad):
                pool.reservations.drop(reservation)
                pool.shares.open(want.submitter, self._now)
                if pool.allows(want, claim["Cpus"], limits := want.limits(slot.ad)):
                    yield Pairing(want, machine.free[slot.name], claim, limits)
