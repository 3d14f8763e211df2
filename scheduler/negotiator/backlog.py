"""Machines' backlogs of short jobs: which to refill, and which to recall.

One backlog may hold the jobs of many autoclusters. `ResourceRequest.backlog` says which.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...shared.collector.machines import BacklogRequest
from ...shared.protocol.matching import Grant, Offer, RecallBacklog
from .ads import MachineView
from .backlog_rules import BacklogRules, Suitability
from .pool import PoolState
from .resource_requests import ResourceRequest

# A machine that has not obeyed a recall by then is out of reach, and so are its jobs.
RECALL_SECONDS = 1.0
_LOST_REFILL_SECONDS = 10
_MAX_BACKLOGS = 64  # of one machine, which is not trusted
_MAX_PER_REFILL = 512
_REFILL_BELOW = 0.75  # of its size, so that jobs come in batches

Recalls = list[tuple[str, RecallBacklog]]  # with each one's machine


@dataclass(eq=False, slots=True)
class MachineBacklog:
    """One backlog on one machine."""

    machine: MachineView
    asked: BacklogRequest  # as last advertised
    sample: ResourceRequest | None = None  # it has the submitter, priority and cores of them all
    under_way: list["Refill"] = field(default_factory=list)  # until a heartbeat accounts for them
    # The jobs said to wait, but no more than it was given. The oldest are taken to start first.
    arrived: deque["Refill"] = field(default_factory=deque)
    first: tuple[int, int] = (0, 0)  # the oldest job that it was last refilled with
    declined_at_beat: int = 0  # it is not offered again before the next one
    recalled: float | None = None
    recalled_at_beat: int = 0

    @property
    def refills(self) -> list["Refill"]:
        return [*self.arrived, *self.under_way]


@dataclass(eq=False, slots=True)
class Refill:
    """Some of one request's jobs for a backlog, from their offer until they have left it."""

    backlog: MachineBacklog
    request: ResourceRequest
    offered: int
    incarnation: str
    beat: int
    made: float
    jobs: int = 0  # as counted in the request's `backlogged`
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
        live = list(self._live_backlogs(now))
        rules = BacklogRules(self._pool, self._suitability, now)
        allowed: defaultdict[tuple[str, str], list[MachineBacklog]] = defaultdict(list)
        for backlog in live:
            if (sample := backlog.sample) is None:
                _recall(backlog, "the negotiator does not know its jobs", recalls, now)
            elif objection := rules.objection(
                sample, backlog.machine, backlog.asked.slot, backlog.first
            ):
                _recall(backlog, objection, recalls, now)
            else:
                allowed[sample.schedd, sample.backlog].append(backlog)
        awaited = {(request.schedd, request.backlog) for request in self._withheld}
        for request, withheld in self._withheld.items():
            backlogs = allowed.get((request.schedd, request.backlog), [])
            for backlog in _fullest(backlogs, request, len(withheld)):
                _recall(backlog, "a slot is free elsewhere", recalls, now)
        for key, backlogs in allowed.items():
            if key not in awaited:
                offers += self._refill(backlogs, rules, now)
        return offers, recalls

    def answered(self, schedd: str, offer: int, grants: list[Grant]) -> Refill | None:
        """Take in a schedd's answer. None unless it is to a refill that was offered to it."""
        refill = self._unanswered.get(offer)
        if refill is None or refill.request.schedd != schedd:
            return None
        del self._unanswered[offer]
        backlog, attempts = refill.backlog, [grant.attempt for grant in grants[: refill.offered]]
        refill.request.offered -= refill.offered
        refill.last_attempt = max(attempts, default=None)
        if refill in backlog.under_way:
            self._count(refill, len(attempts))
            if not attempts:
                backlog.under_way.remove(refill)
                backlog.declined_at_beat = refill.beat
        return refill

    def expire(self, now: float, timeout: float) -> None:
        for offer, refill in list(self._unanswered.items()):
            if abs(now - refill.made) > timeout:
                self.answered(refill.request.schedd, offer, [])

    def _refill(
        self, backlogs: list[MachineBacklog], rules: BacklogRules, now: float
    ) -> Iterator[tuple[ResourceRequest, Offer]]:
        """Refill the machines' backlogs of one name.

        The last jobs are shared evenly, so that their machines finish together.
        """
        low = [each for each in backlogs if _runs_low(each, each.asked.size)]
        if not low or (sample := low[0].sample) is None:
            return
        most = len(backlogs) * max(each.asked.size for each in low)
        even_part = math.ceil(rules.count_idle(sample, most) / len(backlogs))
        for backlog in low:
            if not _runs_low(backlog, size := min(backlog.asked.size, even_part)):
                continue
            room = min(size - max(0, backlog.asked.waiting), _MAX_PER_REFILL)
            for request in rules.next_for(sample, backlog.machine):
                jobs = min(room, request.unmet)
                yield request, self._offer(backlog, request, jobs, now)
                if not (room := room - jobs):
                    break

    def _offer(
        self, backlog: MachineBacklog, request: ResourceRequest, jobs: int, now: float
    ) -> Offer:
        heartbeat = backlog.machine.heartbeat
        refill = Refill(backlog, request, jobs, heartbeat.incarnation, heartbeat.beat, now)
        if not backlog.under_way:
            backlog.first = request.demand.first
        backlog.under_way.append(refill)
        request.offered, request.backlogged_at = request.offered + jobs, now
        request.backlogged_from = max(request.backlogged_from, request.demand.first)
        self._count(refill, jobs)
        self._unanswered[offer_id := next(self._offer_ids)] = refill
        place = backlog.machine.name, heartbeat.incarnation, backlog.asked.slot
        return Offer(offer_id, request.autocluster, *place, backlog=jobs)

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
            while backlog.under_way and _has_arrived(backlog.under_way[0]):
                backlog.arrived.append(backlog.under_way.pop(0))
            self._keep_newest(backlog, max(0, backlog.asked.waiting))
            if not (backlog.asked.waiting or backlog.under_way):
                backlog.recalled = None
        self._drop_empty(machine)

    def _live_backlogs(self, now: float) -> Iterator[MachineBacklog]:
        for machine, backlogs in list(self._backlogs.items()):
            for key, backlog in backlogs.items():
                backlog.sample = self._pool.requests.find_by_backlog(*key)
                is_unreachable = abs(now - (backlog.recalled or now)) > RECALL_SECONDS
                made = backlog.under_way[0].made if backlog.under_way else now
                if is_unreachable or abs(now - made) > _LOST_REFILL_SECONDS:
                    while backlog.under_way:
                        self._count(backlog.under_way.pop(), 0)
                if is_unreachable:
                    self._keep_newest(backlog, 0)
                else:
                    yield backlog
            self._drop_empty(machine)

    def _drop_empty(self, machine: MachineView) -> None:
        backlogs = self._backlogs[machine]
        for key, backlog in list(backlogs.items()):
            if not (backlog.asked.size or backlog.asked.waiting or backlog.refills):
                del backlogs[key]
        if not backlogs:
            del self._backlogs[machine]

    def _keep_newest(self, backlog: MachineBacklog, jobs: int) -> None:
        gone = sum(refill.jobs for refill in backlog.arrived) - jobs
        while gone > 0:
            refill = backlog.arrived[0]
            left, gone = max(0, refill.jobs - gone), gone - refill.jobs
            self._count(refill, left)
            if not left:
                backlog.arrived.popleft()

    def _count(self, refill: Refill, jobs: int) -> None:
        self._pool.requests.count_backlogged(refill.request, jobs - refill.jobs)
        refill.jobs = jobs


def _runs_low(backlog: MachineBacklog, size: int) -> bool:
    """Whether to refill it now, up to this size."""
    is_declined = backlog.declined_at_beat == backlog.machine.heartbeat.beat
    if backlog.under_way or backlog.recalled or is_declined:
        return False
    return max(0, backlog.asked.waiting) < size * _REFILL_BELOW


def _recall(backlog: MachineBacklog, reason: str, recalls: Recalls, now: float) -> None:
    beat = backlog.machine.heartbeat.beat
    if (backlog.under_way or backlog.asked.waiting) and backlog.recalled_at_beat != beat:
        backlog.recalled, backlog.recalled_at_beat = backlog.recalled or now, beat
        recall = RecallBacklog(backlog.asked.schedd, backlog.asked.group, reason)
        recalls.append((backlog.machine.name, recall))


def _has_arrived(refill: Refill) -> bool:
    heartbeat = refill.backlog.machine.heartbeat
    if heartbeat.incarnation != refill.incarnation:
        return True
    holdings = heartbeat.schedds.get(refill.request.schedd)
    return bool(holdings and refill.last_attempt and refill.last_attempt <= holdings.mark)


def _fullest(
    backlogs: list[MachineBacklog], request: ResourceRequest, jobs: int
) -> Iterator[MachineBacklog]:
    """Yield few backlogs that together hold so many of its jobs, those already recalled first."""
    held = {
        backlog: count
        for backlog in backlogs
        if (count := sum(each.jobs for each in backlog.refills if each.request is request))
    }
    for backlog in sorted(held, key=lambda each: (each.recalled is None, -held[each])):
        if jobs <= 0:
            return
        jobs -= held[backlog]
        yield backlog
