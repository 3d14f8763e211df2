"""Taking the offers for a gang: all of them, or none."""

import secrets

from ....shared.classad import ClassAd, literal
from ....shared.job import gangs
from ....shared.job.hold_codes import HoldCode
from ....shared.protocol.matching import Grant, Offer
from ..clerk import Clerk
from ..job import SUBMIT_HOST, Attempt, AttemptState, Job, public_part
from ..lifecycle.happenings import Hold
from ..match_macros import ExpansionError, expand_match_macros
from .course import NodeState
from .nodes import node_attributes


def grant_gang(clerk: Clerk, leader: Job, offers: list[Offer]) -> list[tuple[Grant, Attempt]]:
    """The offers come in the order of the nodes."""
    jobs = leader.cluster.unfinished()
    owners = [job for job in jobs for _ in range(gangs.node_count(job.ad))]
    if len(owners) != len(offers) or not all(offer.machine for offer in offers):
        return []
    try:
        ads = [_own_ad(owners[n], n, offer, len(offers)) for n, offer in enumerate(offers)]
    except ExpansionError as error:
        clerk.apply(leader, Hold(HoldCode.UNSPECIFIED, str(error)))
        return []
    # A match is sent once, so this need not be stored anywhere.
    secret = {gangs.SECRET: literal(secrets.token_hex())}
    granted, states = [], []
    for job, offer, ad in zip(owners, offers, ads, strict=True):
        number, place = clerk.new_attempt_number(), (offer.machine, offer.incarnation, offer.slot)
        state, limits = AttemptState.OFFERED, offer.limits or {}
        attempt = Attempt(number, *place, state, public_part(ad.own()), limits)
        states.append(NodeState(job.id.proc, offer.slot, attempt))
        whole = ClassAd(job.ad.own())
        whole.update(ad.own() | secret)
        granted.append((Grant(offer.id, number, *job.id, whole.own()), attempt))
    clerk.gangs.begin(
        [(job, _own_attempt(clerk, offers[owners.index(job)])) for job in jobs], states
    )
    return granted


def _own_ad(job: Job, number: int, offer: Offer, count: int) -> ClassAd:
    ad = ClassAd(node_attributes(job.ad, number, count), job.ad)
    if offer.slot_ad:
        ad.update(expand_match_macros(ad, ClassAd(offer.slot_ad)))
    return ad


def _own_attempt(clerk: Clerk, first: Offer) -> Attempt:
    return Attempt(clerk.new_attempt_number(), SUBMIT_HOST, "", first.slot, AttemptState.OFFERED)
