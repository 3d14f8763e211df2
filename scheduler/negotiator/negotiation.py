"""The negotiator's bookkeeping, without I/O: offers out, grants in, matches out."""

import itertools
from collections.abc import Iterator, Mapping
from operator import attrgetter

from ...shared.collector.schedds import Demand
from ...shared.matching.fit import as_claimed
from ...shared.protocol.matching import (
    Grant,
    Grants,
    Match,
    Matches,
    Offer,
    Offers,
    Preempt,
    Recall,
)
from .accounts import Account
from .backlog_offers import BacklogOffers
from .matchmaker import Pairing, Round
from .planning import Planner
from .policy import Policy
from .pool import Pool
from .supply import Promise
from .wants import Want

_PAIRINGS_PER_PART = 512  # of a round, so that grants and heartbeats are heard in between
_OFFER_SECONDS = 10
# A machine that can be reached accounts for a lost match within seconds, since the schedd fences
# it off. One that cannot would strand more jobs, each for a lease, every time its slots came back.
_GRANT_SECONDS = 600


class Negotiation:
    def __init__(self, epoch: int, policy: Policy, accounts: dict[str, Account]) -> None:
        self.epoch = epoch
        self.pool = Pool(policy, accounts)
        self.supply = self.pool.supply
        self.wants = self.pool.wants
        self.is_round_whole = True  # or else `make_offers` may have more to give
        self._planner = Planner(self.pool)
        self._offer_ids = itertools.count(1)
        self._unanswered: dict[int, Promise] = {}
        self._last_answers: dict[str, tuple[int, float]] = {}  # by schedd: to which offer, and when
        self._backlog_offers = BacklogOffers(self.pool, self._offer_ids)

    def make_offers(self, now: float) -> dict[str, Offers]:
        """By schedd, for a round or its next part."""
        by_schedd: dict[str, Offers] = {}
        self.pool.settle(now)
        this_round, made = Round(self.pool, now), 0
        for pairing in itertools.islice(this_round.pairings(), _PAIRINGS_PER_PART):
            made += 1
            want = pairing.want
            is_ready = want.unmet > 0
            offers = self._for(want, by_schedd) if is_ready else self._backlog_offers.withheld(want)
            offers.append(first := self._offer(pairing, now))
            for other in pairing.others:
                offers.append(offer := self._offer(other, now))
                first.gang = offer.gang = first.id
        this_round.close()
        while self.pool.costly:
            if (want := self.pool.costly.pop()).costly:
                self._for(want, by_schedd)
                message = by_schedd[want.schedd]
                message.costly = (message.costly or {}) | {want.group: want.costly}
        self.is_round_whole = made < _PAIRINGS_PER_PART
        return by_schedd

    def tend_backlogs(self, now: float) -> tuple[dict[str, Offers], list[tuple[str, Recall]]]:
        """Offers by schedd, and recalls with their machines. Only for after a whole round."""
        by_schedd: dict[str, Offers] = {}
        self.pool.settle(now)
        offers, recalls = self._backlog_offers.tend(now)
        for want, offer in offers:
            self._for(want, by_schedd).append(offer)
        return by_schedd, recalls

    @property
    def has_backlogs(self) -> bool:
        return bool(self._backlog_offers)

    def make_room(self, now: float) -> list[tuple[str, Preempt]]:
        """With each one's machine. Only for when no more offers can be made."""
        self.pool.settle(now)
        return self._planner.plan(now)

    def review(self, demand: Mapping[str, Mapping[str, Demand]], now: float) -> None:
        """Start an interval, with every schedd's demand."""
        pool = self.pool
        self.expire(now)
        self.wants.replace(demand)
        pool.forget_answers()
        for each in (pool.matching_time, pool.planning_time, pool.backlog_time):
            each.forget_gone()
        self._backlog_offers.backlogs.forget_answers()
        pool.settle(now)
        pool.shares.advance(now)
        pool.limits.review(demand, self.supply.tenants(), now)

    def roll_call(self) -> dict[str, Offers]:
        """By schedd. An answer tells what limits it holds, and that it heeds no older epoch."""
        return {schedd: Offers(self.epoch, 0, []) for schedd in self.wants.schedds}

    def take_grants(self, schedd: str, answer: Grants, now: float) -> dict[str, Matches]:
        """By machine."""
        if answer.epoch != self.epoch:
            return {}
        self.pool.limits.report(schedd, answer.limits or {}, now)
        self.wants.recount(schedd, answer.waiting, answer.version)
        if answered := [*answer.declined, *(grant.offer for grant in answer.grants)]:
            self._last_answers[schedd] = max(answered), now
        for offer in answer.declined:
            if promise := self._answered(schedd, offer):
                self._release(promise)
            self._backlog_offers.answered(schedd, offer, [])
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
        for promise in [*self._unanswered.values(), *self.supply.promises.values()]:
            patience = _OFFER_SECONDS if promise.attempt is None else _GRANT_SECONDS
            # A schedd answers in order, and may take a while to get through a large round.
            offer, when = self._last_answers.get(promise.schedd, (promise.id, 0.0))
            is_queued = offer < promise.id and abs(now - when) <= _OFFER_SECONDS
            if abs(now - promise.made) > patience and not is_queued:
                self._answered(promise.schedd, promise.id)
                self._release(promise)
        self._backlog_offers.expire(now, _OFFER_SECONDS)

    def _for(self, want: Want, by_schedd: dict[str, Offers]) -> list[Offer]:
        offers = by_schedd.setdefault(want.schedd, Offers(self.epoch, 0, []))
        offers.schedd_epoch = max(offers.schedd_epoch, want.demand.version[0])
        return offers.offers

    def _matches(
        self, schedd: str, offer: int, grants: list[Grant]
    ) -> Iterator[tuple[str, str, Match]]:
        """With each one's machine and its incarnation.

        None for an offer that was given up on; its schedd finds that out from the heartbeats.
        """
        if promise := self._answered(schedd, offer):
            promise.attempt = grants[0].attempt
            match = _match(grants[0], promise.slot, promise.beat, promise.group)
            yield promise.machine.name, promise.incarnation, match
        elif refill := self._backlog_offers.answered(schedd, offer, grants):
            lane = refill.lane
            for grant in grants[: refill.offered]:
                match = _match(grant, lane.appetite.slot, refill.beat, refill.want.group)
                match.is_backlog = True
                yield lane.machine.name, refill.incarnation, match

    def _offer(self, pairing: Pairing, now: float) -> Offer:
        want, slot, claim, limits, _ = pairing
        heartbeat = slot.machine.heartbeat
        promise = Promise(
            id=next(self._offer_ids),
            machine=slot.machine,
            slot=slot.name,
            claim=claim,
            limits=limits,
            schedd=want.schedd,
            group=want.group,
            submitter=want.submitter,
            incarnation=heartbeat.incarnation,
            beat=heartbeat.beat,
            made=now,
        )
        self.supply.promise(promise)
        self.pool.settle(now)
        self.pool.limits.set_aside(limits)
        self._unanswered[promise.id] = promise
        want.offered += 1
        ad = as_claimed(slot.ad, claim).attributes() if want.demand.expands else None
        place = slot.machine.name, heartbeat.incarnation, slot.name
        return Offer(promise.id, want.group, *place, ad, limits or None)

    def _answered(self, schedd: str, offer: int) -> Promise | None:
        promise = self._unanswered.get(offer)
        if promise is None or promise.schedd != schedd:
            return None
        del self._unanswered[offer]
        self.pool.limits.set_aside(promise.limits, -1)
        if want := self.wants.find(schedd, promise.group):
            want.offered -= 1
        return promise

    def _release(self, promise: Promise) -> None:
        if promise.id in self.supply.promises:
            self.supply.release(promise)


def _match(grant: Grant, slot: str, beat: int, group: str) -> Match:
    return Match(grant.attempt, grant.cluster, grant.proc, slot, grant.ad, beat, group)
