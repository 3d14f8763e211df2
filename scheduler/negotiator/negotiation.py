"""The negotiator's bookkeeping, without I/O: offers out, grants in, matches out."""

import itertools
from collections import defaultdict

from ...shared.protocol.matching import Grants, Match, Matches, Offer, Offers
from .matchmaker import Pairing, Ranking, pairings
from .supply import Promise, Supply
from .wants import Wants

OFFERS_PER_ROUND = 512
_OFFER_SECONDS = 10
# A machine that can be reached accounts for a lost match within seconds, since the schedd fences
# it off. One that cannot would strand more jobs, each for a lease, every time its slots came back.
_GRANT_SECONDS = 600


class Negotiation:
    def __init__(self, epoch: int, ranking: Ranking) -> None:
        self.epoch = epoch
        self.ranking = ranking
        self.supply = Supply()
        self.wants = Wants()
        self._offer_ids = itertools.count(1)
        self._unanswered: dict[int, Promise] = {}

    def make_offers(self, now: float) -> dict[str, Offers]:
        """By schedd. If there are OFFERS_PER_ROUND in all, more may be possible."""
        by_schedd: dict[str, Offers] = {}
        found = pairings(self.wants, self.supply, self.ranking)
        for pairing in itertools.islice(found, OFFERS_PER_ROUND):
            want = pairing.want
            offers = by_schedd.setdefault(want.schedd, Offers(self.epoch, 0, []))
            offers.schedd_epoch = max(offers.schedd_epoch, want.demand.version[0])
            offers.offers.append(self._offer(pairing, now))
        return by_schedd

    def take_grants(self, schedd: str, answer: Grants) -> dict[str, Matches]:
        """By machine."""
        if answer.epoch != self.epoch:
            return {}
        self.wants.recount(schedd, answer.waiting, answer.version)
        for offer in answer.declined:
            if promise := self._answered(schedd, offer):
                self._release(promise)
        granted: defaultdict[str, list[tuple[Promise, Match]]] = defaultdict(list)
        for grant in answer.grants:
            # An unknown one was given up on; its schedd finds that out from the heartbeats.
            if promise := self._answered(schedd, grant.offer):
                promise.attempt = grant.attempt
                match = Match(
                    grant.attempt, grant.cluster, grant.proc, promise.slot, grant.ad, promise.beat
                )
                granted[promise.machine.name].append((promise, match))
        return {
            machine: Matches(
                schedd,
                pairs[0][0].incarnation,
                {match.cluster: answer.clusters.get(match.cluster, {}) for _, match in pairs},
                [match for _, match in pairs],
            )
            for machine, pairs in granted.items()
        }

    def expire(self, now: float) -> None:
        """Take back what was set aside for messages that must have been lost."""
        for promise in [*self._unanswered.values(), *self.supply.promises.values()]:
            patience = _OFFER_SECONDS if promise.attempt is None else _GRANT_SECONDS
            if now - promise.made > patience:
                self._answered(promise.schedd, promise.id)
                self._release(promise)

    def _offer(self, pairing: Pairing, now: float) -> Offer:
        want, slot, claim = pairing
        heartbeat = slot.machine.heartbeat
        promise = Promise(
            id=next(self._offer_ids),
            machine=slot.machine,
            slot=slot.name,
            claim=claim,
            schedd=want.schedd,
            group=want.group,
            submitter=want.demand.submitter,
            incarnation=heartbeat.incarnation,
            beat=heartbeat.beat,
            made=now,
        )
        self.supply.promise(promise)
        self._unanswered[promise.id] = promise
        want.offered += 1
        ad = slot.ad.attributes() if want.demand.expands else None
        return Offer(
            promise.id, want.group, slot.machine.name, heartbeat.incarnation, slot.name, ad
        )

    def _answered(self, schedd: str, offer: int) -> Promise | None:
        promise = self._unanswered.get(offer)
        if promise is None or promise.schedd != schedd:
            return None
        del self._unanswered[offer]
        if want := self.wants.find(schedd, promise.group):
            want.offered -= 1
        return promise

    def _release(self, promise: Promise) -> None:
        if promise.id in self.supply.promises:
            self.supply.release(promise)
