"""Machines' backlogs of short jobs: which to refill, and which to recall."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from ...shared.collector.machines import BacklogRequest
from ...shared.job.flocking import guest_name
from ...shared.protocol.matching import Grant, Offer, RecallBacklog
from .accountant import NEXT_CORE
from .ads import MachineView, SubmitterName
from .pool import PoolState, busy_slots
from .resource_requests import ResourceRequest

# A machine that has not obeyed a recall by then is out of reach, and so are its jobs.
RECALL_SECONDS = 1.0
_LOST_REFILL_SECONDS = 10
_MAX_BACKLOGS = 64  # of one machine, which is not trusted
_MAX_PER_REFILL = 512
_REFILL_BELOW = 0.75  # of its size, so that jobs come in batches

Suitability = dict[tuple[ResourceRequest, MachineView], bool]
Recalls = list[tuple[str, RecallBacklog]]  # with each one's machine


def may_have_backlog(request: ResourceRequest) -> bool:
    """False if each match must be made for its slot, or be counted against a limit."""
    is_plain = not (request.nodes or request.demand.expands or "ConcurrencyLimits" in request.ad)
    return is_plain and guest_name(request.schedd) is None


class BacklogRules:
    """Says whether a slot may pass straight to the next job of the same autocluster.

    It may only if a negotiation cycle would give it to that autocluster again. An instance serves
    for one review.
    """

    def __init__(self, pool: PoolState, suitability: Suitability, now: float) -> None:
        """`suitability` is filled in, and may serve for an interval."""
        self._pool = pool
        self._suitability = suitability
        self._now = now
        self._queues = pool.queues((each for each in pool.requests if each.idle > 0), now)
        self._rivals: dict[ResourceRequest, list[ResourceRequest]] = {}

    def objection(
        self, request: ResourceRequest, machine: MachineView, slot: str, first: tuple[int, int]
    ) -> str:
        """The reason, if any, to recall the request's jobs from `first` on.

        `first` may be older than any job that is still at the schedd.
        """
        pool, sort_key = self._pool, (-request.demand.priority, first)
        pool.accountant.open(request.submitter, self._now)
        if pool.accountant.room(request.submitter) < 0:
            return "its user is over a ceiling or a quota"
        if any(pool.reservations.keeps(machine, name) for name in (slot, *machine.available)):
            return "the machine is being kept for another job"
        for rival in self._rivals_of(request):
            is_ahead = rival.submitter != request.submitter or rival.sort_key < sort_key
            if is_ahead and self._could_run(rival, machine):
                return "a job that comes before it is waiting"
        is_suited = self._could_run(request, machine, is_rival=False)
        return "" if is_suited else "the machine no longer suits it"

    def is_next(self, request: ResourceRequest, machine: MachineView) -> bool:
        """Whether the request's jobs at their schedd come before all others on this machine."""
        return not any(self._could_run(rival, machine) for rival in self._rivals_of(request))

    def _rivals_of(self, request: ResourceRequest) -> list[ResourceRequest]:
        if request not in self._rivals:
            self._rivals[request] = [
                rival
                for submitter, queue in self._queues.items()
                for rival in self._ahead(request, submitter, queue)
                if self._pool.allows(rival, self._cores_gained(rival, request), rival.limits())
            ]
        return self._rivals[request]

    def _ahead(
        self, request: ResourceRequest, submitter: SubmitterName, queue: list[ResourceRequest]
    ) -> list[ResourceRequest]:
        if submitter == request.submitter:
            return [other for other in queue if other.sort_key < request.sort_key]
        # The two are compared as they would be once the job has left its slot.
        extra = NEXT_CORE - request.cores
        is_ahead = self._pool.accountant.precedes(submitter, NEXT_CORE, request.submitter, extra)
        return queue if is_ahead else []

    def _cores_gained(self, rival: ResourceRequest, request: ResourceRequest) -> int:
        """A quota that is used up has room again for what a job under it leaves."""
        paths = (self._pool.accountant.group_of(each.submitter).path for each in (rival, request))
        shares_quota = rival.submitter == request.submitter or set(next(paths)) & set(next(paths))
        return rival.cores - request.cores if shares_quota else rival.cores

    def _could_run(
        self, request: ResourceRequest, machine: MachineView, *, is_rival: bool = True
    ) -> bool:
        """Whether it could run there if the machine's jobs left. True unless known to be false."""
        if (request, machine) not in self._suitability:
            slots = list(busy_slots(machine, self._now))
            if request.nodes or not slots:
                return True
            fits = (slot.fit_if_empty(request.ad) for slot in slots)
            suits = self._pool.backlog_time.call(request, partial(any, fits), self._now)
            if suits is None:  # a user whose jobs are costly must not stop others' backlogs
                return not is_rival
            self._suitability[request, machine] = suits
        return self._suitability[request, machine]


@dataclass(eq=False, slots=True)
class MachineBacklog:
    """One autocluster's backlog on one machine."""

    machine: MachineView
    asked: BacklogRequest  # as last advertised
    request: ResourceRequest | None = None
    confirmed: int = 0  # of the jobs said to wait: no more than it was given
    counted: int = 0  # in the request's `backlogged`
    refill: "Refill | None" = None  # until a heartbeat accounts for it
    first: tuple[int, int] | None = None  # the oldest job of its last refill
    declined_at_beat: int = 0  # it is not offered again before the next one
    recalled: float | None = None
    recalled_at_beat: int = 0


@dataclass(eq=False, slots=True)
class Refill:
    """A batch of jobs for a backlog, from its offer until a heartbeat accounts for it."""

    backlog: MachineBacklog
    request: ResourceRequest
    offered: int
    incarnation: str
    beat: int
    made: float
    jobs: int  # as offered, and then as granted
    last_attempt: int | None = None


class Backlogs:
    """Follows all machines' backlogs, and makes the offers and recalls that they call for."""

    def __init__(self, pool: PoolState, offer_ids: Iterator[int]) -> None:
        self._pool = pool
        self._offer_ids = offer_ids
        self._unanswered: dict[int, Refill] = {}
        self._withheld: dict[ResourceRequest, list[Offer]] = {}
        self._backlogs: dict[MachineView, dict[tuple[str, str], MachineBacklog]] = {}
        self._suitability: Suitability = {}
        pool.machines.on_heartbeat = self._take_heartbeat

    def __bool__(self) -> bool:
        return bool(self._backlogs or self._withheld)

    def clear_caches(self) -> None:
        self._suitability = {}

    def withheld(self, request: ResourceRequest) -> list[Offer]:
        """The offers that wait for a recalled job to reach its schedd. Their slots are kept."""
        return self._withheld.setdefault(request, [])

    def review(self, now: float) -> tuple[list[tuple[ResourceRequest, Offer]], Recalls]:
        """Return the offers and the recalls to send. Call it after a complete cycle."""
        offers = list(self._take_ready())
        recalls: Recalls = []
        rules = BacklogRules(self._pool, self._suitability, now)
        allowed: defaultdict[ResourceRequest, list[MachineBacklog]] = defaultdict(list)
        for backlog in self._live_backlogs(now):
            if (request := backlog.request) is None:
                _recall(backlog, "the negotiator does not know its jobs", recalls, now)
                continue
            first = backlog.first or request.demand.first
            if objection := rules.objection(request, backlog.machine, backlog.asked.slot, first):
                _recall(backlog, objection, recalls, now)
            else:
                allowed[request].append(backlog)
        for request, backlogs in allowed.items():
            if withheld := self._withheld.get(request):
                for backlog in _fullest(backlogs, len(withheld)):
                    _recall(backlog, "a slot is free elsewhere", recalls, now)
            elif request.unmet > 0 and may_have_backlog(request):
                eligible = [each for each in backlogs if rules.is_next(request, each.machine)]
                offers += ((request, self._offer(r)) for r in _refills(request, eligible, now))
        return offers, recalls

    def answered(self, schedd: str, offer: int, grants: list[Grant]) -> Refill | None:
        """Take in a schedd's answer. None unless it is to a refill that was offered to it."""
        refill = self._unanswered.get(offer)
        if refill is None or refill.request.schedd != schedd:
            return None
        del self._unanswered[offer]
        backlog, attempts = refill.backlog, [grant.attempt for grant in grants[: refill.offered]]
        refill.request.offered -= refill.offered
        refill.jobs, refill.last_attempt = len(attempts), max(attempts, default=None)
        if backlog.refill is refill:
            backlog.refill = refill if attempts else None
            backlog.declined_at_beat = 0 if attempts else refill.beat
            self._count(backlog)
        return refill

    def expire(self, now: float, timeout: float) -> None:
        for offer, refill in list(self._unanswered.items()):
            if abs(now - refill.made) > timeout:
                self.answered(refill.request.schedd, offer, [])

    def _offer(self, refill: Refill) -> Offer:
        self._count(refill.backlog)
        self._unanswered[offer_id := next(self._offer_ids)] = refill
        place = refill.backlog.machine.name, refill.incarnation, refill.backlog.asked.slot
        return Offer(offer_id, refill.request.autocluster, *place, backlog=refill.offered)

    def _take_ready(self) -> Iterator[tuple[ResourceRequest, Offer]]:
        for request, withheld in list(self._withheld.items()):
            back = max(0, request.unmet + len(withheld)) if request.backlogged else len(withheld)
            yield from ((request, offer) for offer in withheld[:back])
            del withheld[:back]
            if not withheld:
                del self._withheld[request]

    def _take_heartbeat(self, machine: MachineView, asked: list[BacklogRequest]) -> None:
        if not asked and machine not in self._backlogs:
            return
        backlogs = self._backlogs.setdefault(machine, {})
        advertised = {(each.schedd, each.group): each for each in asked[:_MAX_BACKLOGS]}
        for key in advertised.keys() - backlogs.keys():
            backlogs[key] = MachineBacklog(machine, advertised[key])
        for key, backlog in list(backlogs.items()):
            backlog.asked = advertised.get(key) or BacklogRequest(*key, backlog.asked.slot, 0, 0)
            if backlog.refill and _has_arrived(backlog.refill):
                backlog.confirmed += backlog.refill.jobs
                backlog.refill = None
            backlog.confirmed = min(backlog.confirmed, max(0, backlog.asked.waiting))
            if not (backlog.asked.waiting or backlog.refill):
                backlog.recalled = None
            self._count(backlog)
        self._drop_empty(machine)

    def _live_backlogs(self, now: float) -> Iterator[MachineBacklog]:
        for machine, backlogs in list(self._backlogs.items()):
            for backlog in backlogs.values():
                if backlog.refill and abs(now - backlog.refill.made) > _LOST_REFILL_SECONDS:
                    backlog.refill = None
                is_unreachable = abs(now - (backlog.recalled or now)) > RECALL_SECONDS
                if is_unreachable:
                    backlog.confirmed, backlog.refill = 0, None
                self._count(backlog)
                if not is_unreachable:
                    yield backlog
            self._drop_empty(machine)

    def _drop_empty(self, machine: MachineView) -> None:
        backlogs = self._backlogs[machine]
        for key, backlog in list(backlogs.items()):
            if not (backlog.asked.size or backlog.asked.waiting or backlog.refill):
                del backlogs[key]
        if not backlogs:
            del self._backlogs[machine]

    def _count(self, backlog: MachineBacklog) -> None:
        if backlog.request:
            backlog.request.backlogged -= backlog.counted
        backlog.request = self._pool.requests.find(backlog.asked.schedd, backlog.asked.group)
        under_way = backlog.refill.jobs if backlog.refill else 0
        backlog.counted = backlog.confirmed + under_way
        if backlog.request:
            backlog.request.backlogged += backlog.counted


def _recall(backlog: MachineBacklog, reason: str, recalls: Recalls, now: float) -> None:
    beat = backlog.machine.heartbeat.beat
    if (backlog.counted or backlog.asked.waiting) and backlog.recalled_at_beat != beat:
        backlog.recalled, backlog.recalled_at_beat = backlog.recalled or now, beat
        recall = RecallBacklog(backlog.asked.schedd, backlog.asked.group, reason)
        recalls.append((backlog.machine.name, recall))


def _has_arrived(refill: Refill) -> bool:
    heartbeat = refill.backlog.machine.heartbeat
    if heartbeat.incarnation != refill.incarnation:
        return True
    holdings = heartbeat.schedds.get(refill.request.schedd)
    return bool(holdings and refill.last_attempt and refill.last_attempt <= holdings.mark)


def _fullest(backlogs: list[MachineBacklog], jobs: int) -> Iterator[MachineBacklog]:
    """Yield few backlogs that together hold this many jobs, those already recalled first."""
    for backlog in sorted(backlogs, key=lambda each: (each.recalled is None, -each.counted)):
        if jobs <= 0:
            return
        jobs -= backlog.counted
        yield backlog


def _refills(
    request: ResourceRequest, backlogs: list[MachineBacklog], now: float
) -> Iterator[Refill]:
    """Start refills. A sweep's last jobs are shared evenly, so its machines finish together."""
    for backlog in backlogs:
        even_part = math.ceil(request.idle / len(backlogs))
        size, waiting = min(backlog.asked.size, even_part), max(0, backlog.asked.waiting)
        has_slots = backlog.machine.cores[request.submitter] > 0
        if backlog.refill or backlog.recalled or not has_slots or waiting >= size * _REFILL_BELOW:
            continue
        heartbeat = backlog.machine.heartbeat
        jobs = min(size - waiting, request.unmet, _MAX_PER_REFILL)
        if jobs > 0 and heartbeat.beat != backlog.declined_at_beat:
            request.offered += jobs
            backlog.first = request.demand.first
            backlog.refill = Refill(
                backlog, request, jobs, heartbeat.incarnation, heartbeat.beat, now, jobs
            )
            yield backlog.refill
