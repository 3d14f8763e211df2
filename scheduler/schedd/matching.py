"""The schedd's side of negotiation: it advertises autoclusters, and answers offers with jobs."""

import asyncio
import math
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from redis.asyncio import Redis

from ...shared.brokers.redis_link import persistently
from ...shared.classad import Attributes, ClassAd, literal
from ...shared.collector.schedds import advertise_schedd, publish_demand
from ...shared.ipc.packing import packed_size
from ...shared.job import gangs
from ...shared.job.accounting import Limits
from ...shared.job.match_macros import ExpansionError, expand_match_macros
from ...shared.job.status import HoldCode, JobStatus
from ...shared.protocol.matching import Grant, Grants, Offer, Offers
from ...shared.version import CONDOR_VERSION
from ..flock import HOME, locate_machine, machine_in
from .attempts.machine_link import BacklogRecall
from .grant_ads import share_cluster_ads
from .jobs import SUBMIT_HOST, Attempt, AttemptChange, AttemptState, Job, public_part
from .lifecycle.events import AttemptGranted, HoldJob
from .lifecycle.gang_nodes import GangNodeState, node_attributes
from .options import ScheddOptions
from .pacing import StreamGatherer, in_turns, wait_for_event
from .queue.autoclusters import Autocluster
from .queue.faults import costly_hold
from .queue.index import JobIndex
from .queue.job_queue import JobQueue

_REFRESH_SECONDS = 5
# To publish everything again only repairs, so the more there is, the more seldom it is done.
_REPUBLISH_SECONDS_EACH = 0.02
_MAX_REPUBLISH_SECONDS = 60
_MAX_BYTES_PER_OWNER = 2**26


@dataclass(eq=False)
class Advertiser:
    """Publishes autoclusters as soon as they grow, and everything from time to time."""

    name: str
    address: str
    index: JobIndex
    collector: Redis
    options: Callable[[], ScheddOptions]

    def __post_init__(self) -> None:
        self._autoclusters = self.index.autoclusters
        self._started = int(time.time())
        self._has_news = asyncio.Event()
        self._refresh_due = self._republish_due = -math.inf
        self._announced: dict[str, int] = {}  # autoclusters, with their sizes
        self._sizes: Counter[str] = Counter()  # of those autoclusters, by owner
        # Shrinking demand can wait: the negotiator learns of it from the answers to its offers.
        self._autoclusters.on_growth.append(self._has_news.set)

    def refresh_soon(self) -> None:
        self._refresh_due = self._republish_due = -math.inf
        self._has_news.set()

    def announce_changes(self) -> None:
        self._has_news.set()

    async def run(self) -> None:
        gatherer = StreamGatherer(self._has_news)
        while True:
            self._has_news.clear()
            await persistently(self._publish)
            await wait_for_event(self._has_news, _REFRESH_SECONDS)
            await gatherer.gather()

    async def advertise(self) -> None:
        submitters = {
            owner: self._submitter_ad(owner, counts)
            for owner, counts in self.index.counts.items()
            if counts.total()
        }
        own = self._own_ad(self.index.totals(), len(submitters))
        await advertise_schedd(self.collector, self.name, own, submitters)

    async def _publish(self) -> None:
        now, autoclusters = time.monotonic(), self._autoclusters
        is_refresh, is_full = now >= self._refresh_due, now >= self._republish_due
        changed, autoclusters.changed = autoclusters.changed, {}
        if is_refresh:
            self._refresh_due = now + _REFRESH_SECONDS
        if is_full:
            every = {name: each for name, each in autoclusters.by_name.items() if each.needs_slots}
            changed = every | {name: each for name, each in changed.items() if name not in every}
            self._announced, self._sizes = dict.fromkeys(changed.keys() - every, 0), Counter()
            seconds = min(len(every) * _REPUBLISH_SECONDS_EACH, _MAX_REPUBLISH_SECONDS)
            self._republish_due = now + max(seconds, _REFRESH_SECONDS)
        demand = {
            name: autocluster.to_demand(autoclusters.version)
            async for name, autocluster in in_turns(changed.items())
            if self._is_to_be_announced(autocluster)
        }
        try:
            if demand or is_full or is_refresh:
                await publish_demand(self.collector, self.name, demand, replace=is_full)
            if is_refresh:
                await self.advertise()
        except Exception:
            self.refresh_soon()  # the next try must make up for the changes just taken
            raise

    def _is_to_be_announced(self, autocluster: Autocluster) -> bool:
        """Limit the bytes announced for each owner.

        Each autocluster repeats its cluster's expressions, so together they can far outgrow the
        queue.
        """
        name, owner = autocluster.name, autocluster.owner
        if not autocluster.jobs:
            size = self._announced.pop(name, None)
            self._sizes[owner] -= size or 0
            return size is not None
        if name not in self._announced:
            if self._sizes[owner] >= _MAX_BYTES_PER_OWNER:
                self._republish_due = min(self._republish_due, self._refresh_due)
                return False
            self._announced[name] = autocluster.size
            self._sizes[owner] += autocluster.size
        return True

    def _own_ad(self, counts: Counter[int], users: int) -> Attributes:
        return self._ad(
            MyType="Scheduler",
            Name=self.name,
            DaemonStartTime=self._started,
            NumUsers=users,
            MaxJobsRunning=self.options().max_running,
            TotalJobAds=counts.total(),
            TotalRunningJobs=counts[JobStatus.RUNNING],
            TotalIdleJobs=counts[JobStatus.IDLE],
            TotalHeldJobs=counts[JobStatus.HELD],
            TotalRemovedJobs=counts[JobStatus.REMOVED],
        )

    def _submitter_ad(self, owner: str, counts: Counter[int]) -> Attributes:
        return self._ad(
            MyType="Submitter",
            Name=f"{owner}@{self.options().uid_domain}",
            ScheddName=self.name,
            RunningJobs=counts[JobStatus.RUNNING],
            IdleJobs=counts[JobStatus.IDLE],
            HeldJobs=counts[JobStatus.HELD],
        )

    def _ad(self, **values: object) -> Attributes:
        values |= {
            "Machine": self.name.rpartition("@")[2],
            "MyAddress": self.address,
            "CondorVersion": CONDOR_VERSION,
            "LastHeardFrom": int(time.time()),
        }
        return {name: literal(value) for name, value in values.items()}


_MAX_ANSWER_BYTES = 2**22  # well within RabbitMQ's largest message


class HeldLimits:
    """The concurrency limits that the schedd's attempts hold in one pool."""

    def __init__(self, pool: str, jobs: Iterable[Job]) -> None:
        self._by_attempt: dict[int, Limits] = {}
        self._totals: defaultdict[str, float] = defaultdict(float)
        for job in jobs:
            if job.attempt and locate_machine(job.attempt.machine)[0] == pool:
                self.take(job.attempt)

    @property
    def totals(self) -> Limits | None:
        return dict(self._totals) or None

    def take(self, attempt: Attempt) -> None:
        if attempt.limits:
            self._by_attempt[attempt.number] = attempt.limits
            self._add(attempt.limits, 1)

    def release(self, attempt: Attempt) -> bool:
        """Free the attempt's limits, and say whether it had any."""
        limits = self._by_attempt.pop(attempt.number, {})
        self._add(limits, -1)
        return bool(limits)

    def _add(self, limits: Limits, sign: int) -> None:
        for name, count in limits.items():
            self._totals[name] = round(self._totals[name] + sign * count, 9)
            if self._totals[name] <= 0:
                del self._totals[name]


@dataclass(eq=False)
class OfferDispatcher:
    """Grants each offer to the oldest job of its autocluster, and replies once that is stored."""

    queue: JobQueue
    backlog: BacklogRecall
    options: Callable[[], ScheddOptions]
    send: Callable[[Grants], None]
    pool: str
    may_run: Callable[[Autocluster], bool]  # in that pool

    def __post_init__(self) -> None:
        self._negotiator_epoch = 0
        self._refused_for_room: set[str] = set()  # autoclusters reported as empty at the limit
        self._limits = HeldLimits(self.pool, self.queue.index.attempts.values())
        self.queue.on_attempt_change.append(self._attempt_changed)

    @property
    def has_room(self) -> bool:
        if self.queue.journal.marker.value.forgotten:
            return False
        # A backlogged job counts, since it may have begun without a report yet.
        return len(self.queue.index.attempts) < self.options().max_running

    def answer(self, offers: Offers) -> None:
        if offers.epoch < self._negotiator_epoch:
            return
        self._negotiator_epoch = offers.epoch
        autoclusters = self.queue.index.autoclusters
        is_current = offers.schedd_epoch == autoclusters.version[0]
        for name, attribute in (offers.costly or {}).items():
            # Another pool's negotiator has no say over our jobs.
            if self.pool == HOME and (autocluster := autoclusters.by_name.get(name)):
                self.queue.faults.hold_waiting(
                    list(autocluster.jobs.values()), costly_hold(attribute)
                )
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
                    clusters[grant.cluster] = self.queue.index.clusters[grant.cluster].ad.own()
                    size += packed_size(clusters[grant.cluster].values())
                if together[0].backlog and size >= _MAX_ANSWER_BYTES:
                    break
            if len(grants) == before:
                declined += [offer.id for offer in together]
        waiting = {
            name: self._waiting(name) for name in {offer.autocluster for offer in offers.offers}
        }
        if not self.has_room:
            self._refused_for_room |= waiting.keys() & autoclusters.by_name.keys()
        share_cluster_ads(grants, clusters)
        answer = Grants(offers.epoch, grants, declined, clusters, waiting, autoclusters.version)
        self._reply(answer)

    def _attempt_changed(self, change: AttemptChange) -> None:
        if not change.before or change.after:
            return
        waiting = {}
        if self._refused_for_room and self.has_room:
            waiting = {name: self._waiting(name) for name in self._refused_for_room}
            self._refused_for_room.clear()
        if self._limits.release(change.before) or waiting:
            version = self.queue.index.autoclusters.version
            self._reply(Grants(self._negotiator_epoch, [], [], {}, waiting, version))

    def _reply(self, answer: Grants) -> None:
        """Send an answer. They leave in order, so the last has the latest count of limits."""
        answer.limits = self._limits.totals
        self.queue.journal.when_stored(partial(self.send, answer))

    def _waiting(self, name: str) -> int:
        autocluster = self.queue.index.autoclusters.by_name.get(name)
        if autocluster and self.has_room and self.may_run(autocluster):
            return autocluster.slots_wanted
        return 0

    def _grant(self, offers: list[Offer]) -> Iterable[Grant]:
        """Answer one job's offer, a backlog's, or those for all the nodes of a gang."""
        offer = offers[0]
        autocluster = self.queue.index.autoclusters.by_name.get(offer.autocluster)
        if not (autocluster and self.may_run(autocluster) and offer.machine):
            return []
        if (job := autocluster.oldest()) is None:
            return []
        if offer.backlog:
            return self._grant_backlog(autocluster, offer)
        try:
            return self._grant_slots(job, offers)
        except Exception as error:
            self.queue.index.autoclusters.discard(job)
            self.queue.faults.hold_job(job, error)
            return []

    def _grant_slots(self, job: Job, offers: list[Offer]) -> list[Grant]:
        offer = offers[0]
        if job.cluster.is_gang:
            granted = grant_gang(self.queue, job, offers)
            for _, attempt in granted:
                self._limits.take(attempt)
            return [grant for grant, _ in granted]
        try:
            expanded = _expand(job.ad, offer)
        except ExpansionError as error:
            self.queue.apply(job, HoldJob(HoldCode.UNSPECIFIED, str(error)))
            return []
        attempt = Attempt(
            self.queue.new_attempt_number(),
            machine_in(self.pool, offer.machine),
            offer.incarnation,
            offer.slot,
            AttemptState.OFFERED,
            public_part(expanded),
            offer.limits or {},
        )
        self.queue.apply(job, AttemptGranted(attempt))
        if job.attempt is None:  # it is held instead
            return []
        self._limits.take(attempt)
        # Another pool's machine may claim to share our file system, but has no account on it.
        forced = {} if self.pool == HOME else {"ShouldTransferFiles": '"YES"'}
        return [Grant(offer.id, attempt.number, *job.id, job.ad.own() | expanded | forced)]

    def _grant_backlog(self, autocluster: Autocluster, offer: Offer) -> Iterator[Grant]:
        """Fill a backlog, at home only: another pool's negotiator cannot see our free slots."""
        if self.pool != HOME or autocluster.key.expands or autocluster.key.parts:
            return
        place = offer.machine, offer.incarnation, offer.slot
        # Half of MAX_JOBS_RUNNING is kept for jobs that have a slot to go to.
        room = self.options().max_running // 2 - len(self.queue.index.attempts)
        for _ in range(min(offer.backlog, room)):
            job = autocluster.oldest()
            if job is None or not self.backlog.may_take(job):
                return
            attempt = Attempt(self.queue.new_attempt_number(), *place, AttemptState.BACKLOGGED)
            self.queue.apply(job, AttemptGranted(attempt))
            if job.attempt:
                yield Grant(offer.id, attempt.number, *job.id, job.own())


def grant_gang(queue: JobQueue, leader: Job, offers: list[Offer]) -> list[tuple[Grant, Attempt]]:
    """Take all the offers for a gang, or none. They come in the order of the nodes."""
    jobs = leader.cluster.unfinished()
    owners = [job for job in jobs for _ in range(gangs.node_count(job.ad))]
    if len(owners) != len(offers) or not all(offer.machine for offer in offers):
        return []
    try:
        ads = [_own_ad(owners[n], n, offer, len(offers)) for n, offer in enumerate(offers)]
    except ExpansionError as error:
        queue.apply(leader, HoldJob(HoldCode.UNSPECIFIED, str(error)))
        return []
    # A match is sent once, so this need not be stored anywhere.
    secret = {gangs.SECRET: literal(secrets.token_hex())}
    granted, states = [], []
    for job, offer, ad in zip(owners, offers, ads, strict=True):
        number, place = queue.new_attempt_number(), (offer.machine, offer.incarnation, offer.slot)
        state, limits = AttemptState.OFFERED, offer.limits or {}
        attempt = Attempt(number, *place, state, public_part(ad.own()), limits)
        states.append(GangNodeState(job.id.proc, offer.slot, attempt))
        whole = ClassAd(job.ad.own())
        whole.update(ad.own() | secret)
        granted.append((Grant(offer.id, number, *job.id, whole.own()), attempt))
    own = []
    for job in jobs:
        number, slot = queue.new_attempt_number(), offers[owners.index(job)].slot
        own.append((job, Attempt(number, SUBMIT_HOST, "", slot, AttemptState.OFFERED)))
    queue.gangs.begin(own, states)
    return granted


def _own_ad(job: Job, number: int, offer: Offer, count: int) -> ClassAd:
    ad = ClassAd(node_attributes(job.ad, number, count), job.ad)
    ad.update(_expand(ad, offer))
    return ad


def _expand(job: ClassAd, offer: Offer) -> Attributes:
    """Fill in the job's `$$()` macros from the offered slot."""
    return expand_match_macros(job, ClassAd(offer.slot_ad)) if offer.slot_ad else {}
