"""Which jobs may wait in a machine's backlog without changing who gets its slots."""

from collections.abc import Iterable, Iterator
from functools import partial
from heapq import nlargest
from itertools import chain, takewhile

from ...shared.classad import ClassAd
from .accountant import NEXT_CORE
from .ads import MachineView, SubmitterName, resources_of
from .index.search_time import checked_fit
from .pool import BusySlot, Occupant, PoolState, busy_slots
from .resource_requests import ResourceRequest

Suitability = dict[tuple[ResourceRequest, MachineView], bool]


class BacklogRules:
    """Says whether a slot may pass straight to the next job of a backlog.

    It may only if a negotiation cycle would give it to such a job again. An instance serves for one
    review. A `sample` is any request of the backlog, and stands for its user, priority and cores.
    """

    def __init__(self, pool: PoolState, suitability: Suitability, now: float) -> None:
        """`suitability` is filled in, and may serve for an interval."""
        self._pool = pool
        self._suitability = suitability
        self._now = now
        self._queues = pool.queues(now)
        self._users_ahead: dict[ResourceRequest, list[SubmitterName]] = {}
        self._emptied: dict[MachineView, list[ClassAd]] = {}

    def objection(
        self, sample: ResourceRequest, machine: MachineView, slot: str, first: tuple[int, int]
    ) -> str:
        """The reason, if any, to recall a backlog whose jobs are from `first` on."""
        pool, sort_key = self._pool, (-sample.demand.priority, first)
        pool.accountant.open(sample.submitter, self._now)
        if pool.accountant.room(sample.submitter) < 0:
            return "its user is over a ceiling or a quota"
        if any(pool.reservations.keeps(machine, name) for name in (slot, *machine.available)):
            return "the machine is being kept for another job"
        earlier = takewhile(lambda each: each.sort_key < sort_key, self._queue_of(sample))
        own = (each for each in earlier if not _share_backlog(each, sample))
        others = (each for user in self._ahead_of(sample) for each in self._queues[user])
        if any(self._is_rival(each, sample, machine) for each in chain(own, others)):
            return "a job that comes before it is waiting"
        return ""

    def next_for(self, sample: ResourceRequest, machine: MachineView) -> Iterator[ResourceRequest]:
        """Yield the requests to refill a backlog from, as far as no other job comes before them.

        A job that needs the room of several short jobs gets one try. Smaller ones may keep taking
        that room, and only at its schedd can it earn a reservation.
        """
        slots = _slots_of_short_jobs(machine, sample.submitter, self._now)
        after_all = [slot.without(slot.occupants) for slot in slots]
        after_one = [slot.without(nlargest(1, slot.occupants, key=_memory)) for slot in slots]
        for request in self._up_to_priority(sample) if slots and sample.may_have_backlog else ():
            is_sibling = _share_backlog(request, sample)
            if is_sibling and (request.unmet <= 0 or self._is_unsuited(request, machine)):
                continue
            room = after_one if request.was_backlogged else after_all
            if is_sibling and self._fits(request, room):
                yield request
            elif self._is_rival(request, sample, machine):
                return

    def count_idle(self, sample: ResourceRequest, most: int) -> int:
        """The idle jobs that could share this backlog. It stops counting at `most`."""
        count = 0
        for request in self._up_to_priority(sample):
            if _share_backlog(request, sample) and (count := count + request.idle) >= most:
                break
        return count

    def _queue_of(self, sample: ResourceRequest) -> Iterable[ResourceRequest]:
        return self._queues.get(sample.submitter, ())

    def _up_to_priority(self, sample: ResourceRequest) -> Iterator[ResourceRequest]:
        priority = sample.demand.priority
        return takewhile(lambda each: each.demand.priority >= priority, self._queue_of(sample))

    def _ahead_of(self, sample: ResourceRequest) -> list[SubmitterName]:
        """The other submitters who would go first, once the sample's job has left its slot."""
        if sample not in self._users_ahead:
            own, extra = sample.submitter, NEXT_CORE - sample.cores
            self._users_ahead[sample] = [
                other
                for other in self._queues
                if other != own and self._pool.accountant.precedes(other, NEXT_CORE, own, extra)
            ]
        return self._users_ahead[sample]

    def _is_rival(
        self, request: ResourceRequest, sample: ResourceRequest, machine: MachineView
    ) -> bool:
        """Whether it has a job that could take a slot of the backlog's."""
        if request.idle <= 0 or self._is_unsuited(request, machine):
            return False
        is_allowed = self._pool.allows(
            request, self._cores_gained(request, sample), request.limits()
        )
        return is_allowed and self._could_run(request, machine)

    def _is_unsuited(self, request: ResourceRequest, machine: MachineView) -> bool:
        """Whether `_could_run` has already said no in this interval."""
        return self._suitability.get((request, machine)) is False

    def _cores_gained(self, rival: ResourceRequest, sample: ResourceRequest) -> int:
        """A quota that is used up has room again for what a job under it leaves."""
        paths = (self._pool.accountant.group_of(each.submitter).path for each in (rival, sample))
        shares_quota = rival.submitter == sample.submitter or set(next(paths)) & set(next(paths))
        return rival.cores - sample.cores if shares_quota else rival.cores

    def _could_run(self, request: ResourceRequest, machine: MachineView) -> bool:
        """Whether it could run there if the machine's jobs left."""
        if (request, machine) not in self._suitability:
            if machine not in self._emptied:
                slots = _slots_in_use(machine, self._now)
                self._emptied[machine] = [slot.without(slot.occupants) for slot in slots]
            if request.nodes or not self._emptied[machine]:
                return True
            if (suits := self._fits(request, self._emptied[machine])) is None:
                return False  # a user whose jobs are costly must not stop others' backlogs
            self._suitability[request, machine] = suits
        return self._suitability[request, machine]

    def _fits(self, request: ResourceRequest, slots: list[ClassAd]) -> bool | None:
        """None if its user is out of time."""
        fits = (checked_fit(request.ad, slot) for slot in slots)
        return self._pool.backlog_time.call(request, partial(any, fits), self._now)


def _share_backlog(one: ResourceRequest, other: ResourceRequest) -> bool:
    return one.backlog == other.backlog and one.schedd == other.schedd


def _memory(occupant: Occupant) -> int:
    return occupant.resources["Memory"]


def _slots_in_use(machine: MachineView, now: float) -> Iterator[BusySlot]:
    """The slots that have jobs or pending matches. What those matches take counts as spare."""
    awaited = {pending.slot for pending in machine.pending_matches.values()}
    for slot in busy_slots(machine, now):
        awaited.discard(slot.name)
        yield slot._replace(spare=resources_of(slot.ad)) if slot.spare else slot
    for name in awaited & machine.available.keys():
        ad = machine.available[name]
        yield BusySlot(machine, name, ad, resources_of(ad), [])


def _slots_of_short_jobs(
    machine: MachineView, submitter: SubmitterName, now: float
) -> list[BusySlot]:
    """The slots that a backlog's jobs take turns in, with only the user's short jobs as occupants.

    A job that needs the room of a long job as well would wait in vain, and at the machine it cannot
    earn a reservation. Ages are by the machine's own clock, in whole seconds.
    """
    starts = (job.ad.integer("JobStart") for job in machine.running_jobs)
    lately = max(starts, default=0) - 1
    awaited = {p.slot for p in machine.pending_matches.values() if p.submitter == submitter}
    slots = []
    for slot in _slots_in_use(machine, now):
        own = (each for each in slot.occupants if each.job.submitter == submitter)
        short = [each for each in own if each.job.ad.integer("JobStart") >= lately]
        if short or slot.name in awaited:
            slots.append(slot._replace(occupants=short))
    return slots
