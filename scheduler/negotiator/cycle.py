"""A negotiation cycle. It costs what has changed, as a request skips slots that it has tried.

While slots are plentiful, a submitter takes several in one turn, with one search. It takes no more
than fair share would be sure to give it anyway, so the last slots go one at a time.
"""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from ...shared.job.accounting import Limits
from ...shared.matching.fit import Resources, fit
from .ads import FreeSlot, SubmitterName
from .contenders import Contenders
from .faults import run_search
from .index.slot_index import Candidate
from .pool import PoolState, needs_of
from .request_queues import RequestBlock, RequestQueue
from .resource_requests import Overtakable, ResourceRequest

# A job that has been in a backlog for longer is behind one that has proved long.
_BACKLOG_SECONDS = 1.0
_MAX_JOBS_PER_TURN = 128


class ProposedMatch(NamedTuple):
    """Slots for jobs of a resource request, one each, which become offers to its schedd."""

    request: ResourceRequest
    slots: list[FreeSlot]
    claim: Resources  # of each job, as are the limits
    limits: Limits
    others: tuple["ProposedMatch", ...] = ()  # for a gang's other nodes


class NegotiationCycle:
    """Serves submitters in fair-share order, each with their first job that any slot suits."""

    def __init__(self, pool: PoolState, now: float) -> None:
        self._pool = pool
        self._now = now
        self._cores_given = 0
        self._contenders = Contenders(pool.accountant, ())
        self._last_served = SubmitterName("")
        self._unserved: list[tuple[Overtakable, int]] = []  # with the cores given until then
        self._out_of_time = {request.submitter for request in pool.matching_time.deferred}

    def matches(self) -> Iterator[ProposedMatch]:
        """Yield matches. Each must be taken out of its slot before the next is asked for."""
        pool, free = self._pool, self._pool.machines.free
        yield from self._for_reservations()
        yield from self._for_reserved_gang()
        if not free.numbered:
            return
        sources = {
            submitter: self._serve(self._in_turn(submitter, queue))
            for submitter, queue in pool.queues(self._now).items()
        }
        self._contenders = Contenders(pool.accountant, sources)
        for proposed in pool.accountant.in_fair_order(sources, self._contenders.remove):
            for each in (proposed, *proposed.others):
                self._cores_given += each.claim["Cpus"] * len(each.slots)
            self._last_served = proposed.request.submitter
            yield proposed
            if not free.numbered:
                return

    def close(self) -> None:
        """Note which requests were overtaken, which is what earns a reservation."""
        for unserved, given_before in self._unserved:
            if cores := self._cores_given - given_before:
                unserved.note_overtaken(cores, {self._last_served}, self._now)

    def _in_turn(self, submitter: SubmitterName, queue: RequestQueue) -> Iterator[ResourceRequest]:
        """Yield the requests that are worth a search.

        Jobs that are about to start from a backlog come after the others of their priority, which
        can have a slot without a recall.
        """
        if submitter in self._out_of_time:
            yield from self._pool.matching_time.in_rotation(each for each in queue if each.idle > 0)
            return
        backlogged: list[ResourceRequest] = []
        for block in queue.blocks:
            if len(queue.blocks) > 1 and self._passes_over(submitter, block):
                continue
            for request in block.open():
                if backlogged and backlogged[0].demand.priority != request.demand.priority:
                    yield from self._worth_searching(backlogged)
                    backlogged = []
                if request.unmet <= 0 and self._now - request.backlogged_at < _BACKLOG_SECONDS:
                    backlogged.append(request)
                else:
                    yield from self._worth_searching([request])
        yield from self._worth_searching(backlogged)

    def _worth_searching(self, requests: list[ResourceRequest]) -> Iterator[ResourceRequest]:
        for request in requests:
            if request.idle > 0 and (
                request.nodes or not self._passes_over(request.submitter, request)
            ):
                yield request

    def _passes_over(self, submitter: SubmitterName, jobs: ResourceRequest | RequestBlock) -> bool:
        """Whether it is plain without a search that none of these jobs gets a slot."""
        pool, (size, limits) = self._pool, jobs.needs
        if size[0] > pool.accountant.room(submitter) or not pool.limits.allows(limits):
            return True
        pool.index.catch_up()
        if (slots := pool.index.fitting(size)) and slots & pool.index.newer_than(jobs.tried):
            return False
        self._unserved.append((jobs, self._cores_given))
        return True

    def _serve(self, requests: Iterable[ResourceRequest]) -> Iterator[ProposedMatch]:
        pool = self._pool
        for request in requests:
            serve = self._serve_gangs if request.nodes else self._serve_jobs
            yield from run_search(pool, pool.matching_time, request, serve(request), self._now)

    def _serve_jobs(self, request: ResourceRequest) -> Iterator[ProposedMatch]:
        pool, free = self._pool, self._pool.machines.free
        begun, passed = free.stamp, 0
        was_limited = False  # whether a limit or a quota kept it from a slot that suits it
        while request.idle > 0 and pool.allows(request, request.cores, request.limits()):
            is_new = request.tried < free.stamp
            found = pool.candidates(request).in_order(passed, request.tried) if is_new else ()
            for best in found:
                slot, claim = best.slot, best.claim
                if pool.reservations.keeps(slot.machine, slot.name):
                    pool.index.withhold(slot.number)
                    continue
                limits = request.limits(slot.ad) if request.has_slot_limits else request.limits()
                if claim and pool.allows(request, claim["Cpus"], limits):
                    slots = [slot, *self._further_slots(request, best, claim)]
                    yield ProposedMatch(request, slots, claim, limits)
                    break
                passed |= 1 << slot.number
                was_limited |= bool(claim)
            else:
                if not was_limited:
                    request.tried = begun if passed else free.stamp
                    self._unserved.append((request, self._cores_given))
                return

    def _further_slots(
        self, request: ResourceRequest, best: Candidate, claim: Resources
    ) -> list[FreeSlot]:
        """Slots for the request's next jobs, which it may take in the same turn as `best`."""
        if request.unmet < 2 or not best.equals or request.has_slot_limits:
            return []
        pool, cores = self._pool, claim["Cpus"]
        candidates = pool.candidates(request)
        room = pool.accountant.room(request.submitter) / cores
        room = min(room, pool.limits.room(request.limits())) - 1  # in jobs, after the first
        assured = partial(self._contenders.assured, request.submitter, cores)
        # To count the peers that suit takes evaluations, so first see whether all would be enough.
        if candidates.is_bulk_useless or not assured(min(room, best.peers.bit_count())):
            return []
        supply = candidates.count_peers(best) - pool.reservations.slots_kept
        count = min(assured(min(room, supply)), request.unmet - 1, _MAX_JOBS_PER_TURN - 1)
        slots = candidates.further(best, claim, count) if count else []
        if pool.reservations.slots_kept:
            slots = [each for each in slots if not pool.reservations.keeps(each.machine, each.name)]
        if self._contenders.span_groups:
            pool.accountant.count_as_early(request.submitter, len(slots), cores)
        return slots

    def _serve_gangs(self, request: ResourceRequest) -> Iterator[ProposedMatch]:
        pool = self._pool
        while request.unmet >= request.nodes:
            if (placements := pool.gangs.place(request)) is None:
                self._unserved.append((request, self._cores_given))
                return
            if not pool.allows(request, *needs_of(placements)):
                return
            request.overtaken_since = None
            first, *others = (
                ProposedMatch(request, [slot.machine.free[slot.name]], claim, limits)
                for slot, claim, limits in placements
            )
            if request is pool.gangs.reserved_for:
                pool.gangs.reserve(None)
            yield first._replace(others=tuple(others))

    def _for_reserved_gang(self) -> Iterator[ProposedMatch]:
        pool = self._pool
        if (request := pool.gangs.reserved_for) and request.unmet < request.nodes:
            pool.gangs.reserve(None)
        elif request:
            pool.accountant.open(request.submitter, self._now)
            yield from itertools.islice(self._serve([request]), 1)

    def _for_reservations(self) -> Iterator[ProposedMatch]:
        pool = self._pool
        for reservation in pool.reservations:
            request, machine = reservation.request, reservation.machine
            if request.unmet <= 0:
                pool.reservations.drop(reservation)
                continue
            slot = machine.free.get(reservation.slot)
            if slot is None or slot.stamp == reservation.tried:
                continue
            # What preemption frees is for those who preempted, not for one who merely waits.
            if not reservation.victims and pool.reservations.on(machine, slot.name)[0].victims:
                continue
            reservation.tried = slot.stamp
            if claim := fit(request.ad, slot.ad):
                pool.reservations.drop(reservation)
                pool.accountant.open(request.submitter, self._now)
                if pool.allows(request, claim["Cpus"], limits := request.limits(slot.ad)):
                    yield ProposedMatch(request, [machine.free[slot.name]], claim, limits)
