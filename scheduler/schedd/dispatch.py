"""Answering the negotiator's offers with jobs."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby

from ...shared.classad import Attributes, ClassAd
from ...shared.job.hold_codes import HoldCode
from ...shared.local.packing import packed_size
from ...shared.protocol.matching import Grant, Grants, Offer, Offers
from ..flock import HOME, machine_in
from .backlog import Backlog
from .clerk import AttemptChange, Clerk
from .demand import Group
from .gangs.granting import grant_gang
from .held_limits import HeldLimits
from .job import Attempt, AttemptState, Job, public_part
from .lifecycle.happenings import Granted, Hold
from .match_macros import ExpansionError, expand_match_macros
from .options import Options

_MAX_ANSWER_BYTES = 2**22  # well within RabbitMQ's largest message


class Dispatcher:
    def __init__(
        self,
        clerk: Clerk,
        backlog: Backlog,
        options: Callable[[], Options],
        send: Callable[[Grants], None],
        pool: str,
        may_run: Callable[[Group], bool],
    ) -> None:
        """`may_run` says which groups the negotiator of that `pool` can be granted."""
        self._clerk = clerk
        self._backlog = backlog
        self._options = options
        self._send = send
        self._pool = pool
        self._may_run = may_run
        self._negotiator_epoch = 0
        self._turned_away: set[str] = set()  # groups that were said to want nothing, for no room
        self._limits = HeldLimits(pool, clerk.queue.attempts.values())
        clerk.on_attempt_change.append(self._attempt_changed)

    @property
    def has_room(self) -> bool:
        if self._clerk.journal.witness.note.forgotten:
            return False
        # A backlogged job counts, since it may have begun unheard of.
        return len(self._clerk.queue.attempts) < self._options().max_running

    def answer(self, offers: Offers) -> None:
        if offers.epoch < self._negotiator_epoch:
            return
        self._negotiator_epoch = offers.epoch
        demand = self._clerk.queue.demand
        is_current = offers.schedd_epoch == demand.version[0]
        for name, attribute in (offers.costly or {}).items():
            # Another pool's negotiator has no say over our jobs.
            if self._pool == HOME and (group := demand.groups.get(name)):
                self._clerk.hold_costly(list(group.jobs.values()), attribute)
        grants: list[Grant] = []
        declined: list[int] = []
        clusters: dict[int, Attributes] = {}
        size = 0
        for _, run in groupby(offers.offers, lambda offer: offer.gang or offer.id):
            together = list(run)
            wanted = is_current and self.has_room and size < _MAX_ANSWER_BYTES
            before = len(grants)
            for grant in self._grant(together) if wanted else ():
                grants.append(grant)
                size += packed_size(grant.ad.values())
                if grant.cluster not in clusters:
                    clusters[grant.cluster] = self._clerk.queue.clusters[grant.cluster].ad.own()
                    size += packed_size(clusters[grant.cluster].values())
                if together[0].backlog and size >= _MAX_ANSWER_BYTES:
                    break
            if len(grants) == before:
                declined += [offer.id for offer in together]
        waiting = {name: self._waiting(name) for name in {offer.group for offer in offers.offers}}
        if not self.has_room:
            self._turned_away |= waiting.keys() & demand.groups.keys()
        answer = Grants(offers.epoch, grants, declined, clusters, waiting, demand.version)
        self._reply(answer)

    def _attempt_changed(self, change: AttemptChange) -> None:
        if not change.before or change.after:
            return
        waiting = {}
        if self._turned_away and self.has_room:
            waiting = {name: self._waiting(name) for name in self._turned_away}
            self._turned_away.clear()
        if self._limits.release(change.before) or waiting:
            version = self._clerk.queue.demand.version
            self._reply(Grants(self._negotiator_epoch, [], [], {}, waiting, version))

    def _reply(self, answer: Grants) -> None:
        """Answers leave in order, so the last to arrive has the latest count of limits."""
        answer.limits = self._limits.totals
        self._clerk.journal.then(partial(self._send, answer))

    def _waiting(self, name: str) -> int:
        group = self._clerk.queue.demand.groups.get(name)
        return group.slots_wanted if group and self.has_room and self._may_run(group) else 0

    def _grant(self, offers: list[Offer]) -> Iterable[Grant]:
        """One job's offer, a backlog's, or those for all the nodes of a gang."""
        offer = offers[0]
        group = self._clerk.queue.demand.groups.get(offer.group)
        job = group.oldest() if group and self._may_run(group) and offer.machine else None
        if group is None or job is None:
            return []
        if offer.backlog:
            return self._grant_backlog(group, offer)
        try:
            return self._grant_slots(job, offers)
        except Exception as error:
            self._clerk.queue.demand.discard(job)
            self._clerk.fault(job, error)
            return []

    def _grant_slots(self, job: Job, offers: list[Offer]) -> list[Grant]:
        offer = offers[0]
        if job.cluster.is_gang:
            granted = grant_gang(self._clerk, job, offers)
            for _, attempt in granted:
                self._limits.take(attempt)
            return [grant for grant, _ in granted]
        try:
            expanded = self._expand(job, offer)
        except ExpansionError as error:
            self._clerk.apply(job, Hold(HoldCode.UNSPECIFIED, str(error)))
            return []
        attempt = Attempt(
            self._clerk.new_attempt_number(),
            machine_in(self._pool, offer.machine),
            offer.incarnation,
            offer.slot,
            AttemptState.OFFERED,
            public_part(expanded),
            offer.limits or {},
        )
        self._clerk.apply(job, Granted(attempt))
        if job.attempt is None:  # it is held instead
            return []
        self._limits.take(attempt)
        return [Grant(offer.id, attempt.number, *job.id, job.ad.own() | expanded | self._terms())]

    def _grant_backlog(self, group: Group, offer: Offer) -> Iterator[Grant]:
        """Not in another pool, whose negotiator cannot see slots come free in this one."""
        if self._pool != HOME or group.kind.expands or group.kind.parts:
            return
        place = offer.machine, offer.incarnation, offer.slot
        # Half of MAX_JOBS_RUNNING is kept for jobs that have a slot to go to.
        room = self._options().max_running // 2 - len(self._clerk.queue.attempts)
        for _ in range(min(offer.backlog, room)):
            job = group.oldest()
            if job is None or not self._backlog.may_take(job):
                return
            attempt = Attempt(self._clerk.new_attempt_number(), *place, AttemptState.BACKLOGGED)
            self._clerk.apply(job, Granted(attempt))
            if job.attempt:
                yield Grant(offer.id, attempt.number, *job.id, job.own())

    def _terms(self) -> Attributes:
        """Another pool's machine may name our file system as its own, yet has no account there."""
        return {} if self._pool == HOME else {"ShouldTransferFiles": '"YES"'}

    def _expand(self, job: Job, offer: Offer) -> Attributes:
        return expand_match_macros(job.ad, ClassAd(offer.slot_ad)) if offer.slot_ad else {}
