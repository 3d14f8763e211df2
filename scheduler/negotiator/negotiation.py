"""The matching protocol, without I/O: offers to schedds, their grants, matches to machines."""

import itertools
from collections.abc import Iterator, Mapping
from operator import attrgetter

from ...shared.collector.schedds import Demand
from ...shared.matching.fit import claimed_slot
from ...shared.protocol.matching import (
    Grant,
    Grants,
    Match,
    Matches,
    Offer,
    Offers,
    Preempt,
)
from .accountant import Accounts
from .ads import PendingMatch
from .backlog import Backlogs, Recalls
from .cycle import NegotiationCycle, ProposedMatch
from .faults import update_requests
from .policy import NegotiatorPolicy
from .pool import PoolState
from .preemption import ReservationPlanner
from .resource_requests import ResourceRequest

_MATCHES_PER_PART = 512  # of a cycle, so that grants and heartbeats are heard in between
_OFFER_SECONDS = 10
# A machine that can be reached accounts for a lost match within seconds, since the schedd fences
# it off. One that cannot would strand more jobs, each for a lease, every time its slots came back.
_GRANT_SECONDS = 600


class Negotiation:
    """Runs cycles, and tracks each offer until it is answered. The daemon sends its messages."""

    def __init__(self, epoch: int, policy: NegotiatorPolicy, accounts: Accounts) -> None:
        self.epoch = epoch
        self.pool = PoolState(policy, accounts)
        self.machines = self.pool.machines
        self.requests = self.pool.requests
        self.is_cycle_complete = True  # or else `make_offers` may have more to give
        self._planner = ReservationPlanner(self.pool)
        self._offer_ids = itertools.count(1)
        self._unanswered: dict[int, PendingMatch] = {}
        self._last_answers: dict[str, tuple[int, float]] = {}  # by schedd: to which offer, and when
        self.backlogs = Backlogs(self.pool, self._offer_ids)

    def make_offers(self, now: float) -> dict[str, Offers]:
        """Run a cycle or its next part, and return the offers by schedd."""
        by_schedd: dict[str, Offers] = {}
        self.pool.update_usage(now)
        cycle, made = NegotiationCycle(self.pool, now), 0
        for proposed in cycle.matches():
            if (request := proposed.request).unmet > 0:
                outbox = self._message(request, by_schedd).offers
            else:  # the job is in a backlog, and must be recalled first
                outbox = self.backlogs.withheld(request)
            offers = [o for each in (proposed, *proposed.others) for o in self._offers(each, now)]
            for offer in offers if proposed.others else ():
                offer.gang = offers[0].id
            outbox += offers
            if (made := made + len(proposed.slots)) >= _MATCHES_PER_PART:
                break
        cycle.close()
        while self.pool.costly:
            if (request := self.pool.costly.pop()).costly:
                message = self._message(request, by_schedd)
                message.costly = (message.costly or {}) | {request.autocluster: request.costly}
        self.is_cycle_complete = made < _MATCHES_PER_PART
        if self.is_cycle_complete:
            self.pool.accountant.end_cycle()
        return by_schedd

    def review_backlogs(self, now: float) -> tuple[dict[str, Offers], Recalls]:
        """Return offers by schedd, and recalls by machine. Call it after a complete cycle."""
        by_schedd: dict[str, Offers] = {}
        self.pool.update_usage(now)
        offers, recalls = self.backlogs.review(now)
        for request, offer in offers:
            self._message(request, by_schedd).offers.append(offer)
        return by_schedd, recalls

    def plan_reservations(self, now: float) -> list[tuple[str, Preempt]]:
        """Return preemptions, with their machines. Call it after a complete cycle."""
        self.pool.update_usage(now)
        return self._planner.plan(now)

    def begin_interval(self, demand: Mapping[str, Mapping[str, Demand]], now: float) -> None:
        """Start an interval, with every schedd's demand."""
        pool = self.pool
        self.expire(now)
        self.requests.begin_interval(demand)
        for schedd, demands in demand.items():
            update_requests(pool, schedd, demands)
        pool.clear_caches()
        for each in (pool.matching_time, pool.planning_time, pool.backlog_time):
            each.forget_gone()
        self.backlogs.clear_caches()
        pool.update_usage(now)
        pool.accountant.advance(now)
        pool.limits.review(demand, self.machines.running_jobs(), now)

    def poll_schedds(self) -> dict[str, Offers]:
        """An empty offer for each schedd. Its answer reports its limits and accepts this epoch."""
        return {schedd: Offers(self.epoch, 0, []) for schedd in self.requests.schedds}

    def take_grants(self, schedd: str, answer: Grants, now: float) -> dict[str, Matches]:
        """Take in a schedd's answer, and return the matches by machine."""
        if answer.epoch != self.epoch:
            return {}
        self.pool.limits.report(schedd, answer.limits or {}, now)
        self.requests.recount(schedd, answer.waiting, answer.version)
        if answered := [*answer.declined, *(grant.offer for grant in answer.grants)]:
            self._last_answers[schedd] = max(answered), now
        for offer in answer.declined:
            if pending := self._answered(schedd, offer):
                self.machines.release(pending)
            self.backlogs.answered(schedd, offer, [])
        by_machine: dict[str, Matches] = {}
        for offer, grants in itertools.groupby(answer.grants, attrgetter("offer")):
            for machine, incarnation, match in self._matches(schedd, offer, list(grants)):
                batch = by_machine.get(machine) or Matches(schedd, incarnation, {}, [])
                batch.clusters[match.cluster] = answer.clusters.get(match.cluster, {})
                batch.matches.append(match)
                by_machine[machine] = batch
        return by_machine

    def expire(self, now: float) -> None:
        """Take back what was set aside for messages that must have been lost."""
        for pending in [*self._unanswered.values(), *self.machines.pending_matches.values()]:
            timeout = _OFFER_SECONDS if pending.attempt is None else _GRANT_SECONDS
            # A schedd answers in order, and may take a while to get through a large cycle.
            offer, when = self._last_answers.get(pending.schedd, (pending.id, 0.0))
            is_queued = offer < pending.id and abs(now - when) <= _OFFER_SECONDS
            if abs(now - pending.made) > timeout and not is_queued:
                self._answered(pending.schedd, pending.id)
                self.machines.release(pending)
        self.backlogs.expire(now, _OFFER_SECONDS)

    def _message(self, request: ResourceRequest, by_schedd: dict[str, Offers]) -> Offers:
        message = by_schedd.setdefault(request.schedd, Offers(self.epoch, 0, []))
        message.schedd_epoch = max(message.schedd_epoch, request.demand.version[0])
        return message

    def _matches(
        self, schedd: str, offer: int, grants: list[Grant]
    ) -> Iterator[tuple[str, str, Match]]:
        """Yield an offer's matches, each with its machine and that machine's incarnation.

        There are none for an offer that has expired. Its schedd finds that out from the heartbeats.
        """
        if pending := self._answered(schedd, offer):
            pending.attempt = grants[0].attempt
            request = self.requests.find(schedd, pending.autocluster)
            name = request.backlog if request else pending.autocluster
            match = _match(grants[0], pending.slot, pending.beat, name)
            yield pending.machine.name, pending.incarnation, match
        elif refill := self.backlogs.answered(schedd, offer, grants):
            backlog = refill.backlog
            for grant in grants[: refill.offered]:
                match = _match(grant, backlog.asked.slot, refill.beat, refill.request.backlog)
                match.is_backlog = True
                yield backlog.machine.name, refill.incarnation, match

    def _offers(self, proposed: ProposedMatch, now: float) -> list[Offer]:
        request, slots, claim, limits, _ = proposed
        about = claim, limits, request.schedd, request.autocluster, request.submitter
        matches, offers = [], []
        for slot, number in zip(slots, self._offer_ids, strict=False):
            machine = slot.machine
            incarnation, beat = machine.heartbeat.incarnation, machine.heartbeat.beat
            pending = PendingMatch(number, machine, slot.name, *about, incarnation, beat, now)
            self._unanswered[number] = pending
            matches.append(pending)
            ad = claimed_slot(slot.ad, claim).attributes() if request.demand.expands else None
            place = machine.name, incarnation, slot.name
            offers.append(Offer(number, request.autocluster, *place, ad, limits or None))
        self.machines.add_pending(matches)
        self.pool.update_usage(now)
        self.pool.limits.count_offers(limits, len(slots))
        request.offered += len(slots)
        return offers

    def _answered(self, schedd: str, offer: int) -> PendingMatch | None:
        pending = self._unanswered.get(offer)
        if pending is None or pending.schedd != schedd:
            return None
        del self._unanswered[offer]
        self.pool.limits.count_offers(pending.limits, -1)
        if request := self.requests.find(schedd, pending.autocluster):
            request.offered -= 1
        return pending


def _match(grant: Grant, slot: str, beat: int, backlog: str) -> Match:
    return Match(grant.attempt, grant.cluster, grant.proc, slot, grant.ad, beat, backlog)
