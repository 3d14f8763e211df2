"""A round of matching. It costs what has changed, as a want skips the slots that it has tried."""

import heapq
import itertools
import operator
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from ...shared.job.charges import Limits
from ...shared.matching.fit import Resources, fit
from .gangs import needs_of
from .kinds import Kind, Rank, question_of
from .pool import Pool
from .supply import FreeSlot
from .wants import Want, by_submitter

_STAMP = operator.attrgetter("stamp")


class Pairing(NamedTuple):
    want: Want
    slot: FreeSlot
    claim: Resources
    limits: Limits
    others: tuple["Pairing", ...] = ()  # for a gang's other nodes


class _Candidates:
    """The slots that suit one want, best first, kept current as the round uses them up."""

    def __init__(self, want: Want, pool: Pool) -> None:
        self._want = want
        self._pool = pool
        self._question = want.question = want.question or question_of(want.ad, pool.policy.ranking)
        self._seen = want.tried
        self._heap: list[tuple[Rank, int, Kind]] = []
        self._order = itertools.count(0, -1)  # kinds come newest first
        self._queued: set[Kind] = set()
        self._passed: dict[Kind, int] = {}  # the stamp up to which a kind has been searched
        self.was_barred = False  # from a slot that suits it, by a limit or a quota

    def best(self) -> Pairing | None:
        pool = self._pool
        for rank, kind in pool.catalogue.suitable(self._question, self._seen):
            if kind not in self._queued:
                self._queued.add(kind)
                heapq.heappush(self._heap, (rank, next(self._order), kind))
        self._seen = pool.supply.stamp
        while self._heap:
            if pairing := self._first_fit(self._heap[0][2]):
                return pairing
            self._queued.remove(heapq.heappop(self._heap)[2])
        if not self.was_barred:
            self._want.tried = self._seen
        return None

    def _first_fit(self, kind: Kind) -> Pairing | None:
        want, pool, slots = self._want, self._pool, kind.slots
        least = kind.least_size(want.ad)
        start = bisect_right(slots, self._passed.get(kind, want.tried), key=_STAMP)
        for index in range(start, len(slots)):
            slot = slots[index]
            if slot.is_gone or any(map(operator.lt, slot.size, least)):
                continue
            if not pool.reservations.holds(slot) and (claim := fit(want.ad, slot.ad)):
                limits = want.limits(slot.ad)
                if pool.allows(want, claim["Cpus"], limits):
                    self._passed[kind] = slot.stamp
                    return Pairing(want, slot, claim, limits)
                self.was_barred = True
        self._passed[kind] = self._seen
        return None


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
        pool, supply = self._pool, self._pool.supply
        yield from self._for_reservations()
        yield from self._for_favourite_gang()
        if not supply.has_free_slots:
            return
        queues = by_submitter(want for want in pool.wants if want.unmet > 0)
        for submitter in queues:
            pool.shares.open(submitter, self._now)
        for pairing in pool.shares.in_turn({s: self._serve(q) for s, q in queues.items()}):
            self._cores_given += sum(each.claim["Cpus"] for each in (pairing, *pairing.others))
            self._last_served = pairing.want.submitter
            yield pairing
            if not supply.has_free_slots:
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
        pool = self._pool
        for want in queue:
            if want.nodes:
                yield from self._serve_gangs(want)
                continue
            candidates = _Candidates(want, pool) if want.tried < pool.supply.stamp else None
            while want.unmet > 0 and pool.allows(want, want.cores, want.limits()):
                if candidates and (pairing := candidates.best()):
                    yield pairing
                    continue
                if not (candidates and candidates.was_barred):
                    self._unserved.append((want, self._cores_given))
                break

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
            yield from itertools.islice(self._serve_gangs(want), 1)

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
