"""Makes room for jobs that no free slot suits: by preemption, or by draining a slot for them.

Unlike a negotiation cycle, this examines busy machines. So it runs once an interval and within a
budget, and in a large pool goes on next time where it left off.
"""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from ...shared.classad import Attributes, ClassAd, is_true, literal, references
from ...shared.matching.fit import Resources
from ...shared.protocol.matching import Preempt
from .accountant import Accountant
from .ads import MachineView, SubmitterName
from .faults import run_search
from .policy import rank_value
from .pool import (
    BusySlot,
    Occupant,
    PoolState,
    Queues,
    Reservation,
    busy_slots,
    cheapest_victims,
    needs_of,
    turnover_needed,
    work_of,
)
from .resource_requests import ResourceRequest

BY_RANK = "preempted by a job that the machine's RANK prefers"
BY_PRIORITY = "preempted by a user with a better priority"

# A user who is this little over their share loses no work for it.
_TOLERANCE = 0.05
# How far a priority moves towards the cores in use, in the two hours or so that new jobs keep them.
# A newcomer would otherwise clear the pool on the strength of a priority that is about to worsen.
_PRIORITY_DRIFT = 0.06


class PreemptionPlan(NamedTuple):
    """The jobs to evict from one slot to make room for one job, each with the reason."""

    cost: tuple[float, ...]  # lower is better
    claim: Resources
    victims: list[tuple[Occupant, str]]


class VictimSelector:
    """Chooses the running jobs that one resource request may preempt, by rank or by priority."""

    def __init__(self, request: ResourceRequest, pool: PoolState, now: float) -> None:
        self._request = request
        self._pool = pool
        self._now = now
        accountant, policy = pool.accountant, pool.policy
        self._own = _preemption_attributes(accountant, "Submitter", request.submitter)
        self._job = ClassAd(self._own, request.ad)
        self._others: dict[str, Attributes] = {}
        self._verdicts: dict[int, tuple[bool, float, str] | None] = {}
        holders = [name for name, cores in accountant.in_use.items() if cores > 0]
        never = policy.preemption_requirements.constant is False
        self.outranked = {n for n in holders if not never and self._outranks(n, request.cores)}

    def plan(self, slot: BusySlot, has_rank: bool) -> PreemptionPlan | None:
        """The cheapest fair way to make room in this slot, if there is one."""
        request, pool = self._request, self._pool
        exposed = [each for each in slot.occupants if has_rank or self._is_over_share(each)]
        cores = slot.spare.get("Cpus", 0) + sum(each.job.cores for each in exposed)
        if (
            not exposed
            or cores < request.cores
            or not (claim := slot.fit_without(request.ad, exposed))
        ):
            return None
        for each in exposed:
            if id(each) not in self._verdicts:
                self._verdicts[id(each)] = self._evictability(each)
        known = {id(each): self._verdicts[id(each)] for each in exposed}
        verdicts = {key: verdict for key, verdict in known.items() if verdict}
        evictable = [each for each in slot.occupants if id(each) in verdicts]
        evictable.sort(key=lambda each: verdicts[id(each)][:2])
        # Only those who rank no lower than the last one needed may stand in for the others.
        for tier in sorted({verdict[:2] for verdict in verdicts.values()}):
            eligible = [each for each in evictable if verdicts[id(each)][:2] <= tier]
            if (leaving := cheapest_victims(slot, claim, eligible)) is not None:
                break
        else:
            return None
        victims = [(each, verdicts[id(each)][2]) for each in leaving]
        if not (
            victims and slot.fit_without(request.ad, leaving) and self._is_fair(claim, victims)
        ):
            return None
        with pool.accountant.hypothetically():
            pool.accountant.assume((each.job.submitter, -each.job.cores) for each in leaving)
            if not pool.allows(request, claim["Cpus"], request.limits(slot.ad)):
                return None
        job_rank = rank_value(request.ad.evaluate("Rank", slot.ad))
        return PreemptionPlan((-job_rank, *tier, work_of(leaving)), claim, victims)

    def _is_over_share(self, occupant: Occupant) -> bool:
        """Whether its submitter is over their share.

        A large job is slow to find a slot again, so a submitter with others must be over by all of
        it.
        """
        name, cores, _ = occupant.job
        loss = min(2 * cores - 1, self._pool.accountant.in_use[name])
        return name in self.outranked and (
            cores <= 1 or self._outranks(name, self._request.cores, loss)
        )

    def _evictability(self, occupant: Occupant) -> tuple[bool, float, str] | None:
        """None if the job may not be evicted. Else its place in the order, and the reason."""
        job, policy, accountant = occupant.job, self._pool.policy, self._pool.accountant
        if job.is_protected(self._now) or job.submitter not in accountant.accounts:
            return None
        rank = rank_value(job.ad.evaluate("Rank", self._job))
        current = rank_value(job.ad.evaluate("CurrentRank"))
        by_priority = rank <= current
        if rank < current or (by_priority and job.submitter not in self.outranked):
            return None
        if job.submitter not in self._others:
            remote = _preemption_attributes(accountant, "Remote", job.submitter)
            self._others[job.submitter] = self._own | remote
        slot = ClassAd(self._others[job.submitter], job.ad)
        slot.set("TotalJobRunTime", job.seconds_run(self._now))
        if by_priority and not is_true(policy.preemption_requirements.evaluate(slot, self._job)):
            return None
        order = policy.preemption_rank.evaluate(slot, self._job) if policy.preemption_rank else 0
        return by_priority, -rank_value(order), BY_PRIORITY if by_priority else BY_RANK

    def _is_fair(self, claim: Resources, victims: list[tuple[Occupant, str]]) -> bool:
        losses: Counter[SubmitterName] = Counter()
        for victim, reason in victims:
            if reason == BY_PRIORITY:
                losses[victim.job.submitter] += victim.job.cores
        return all(self._outranks(name, claim["Cpus"], loss) for name, loss in losses.items())

    def _outranks(self, other: SubmitterName, gain: int, loss: int = 1) -> bool:
        """Whether it goes before `other` half-way through the exchange, so none is undone."""
        accountant, own = self._pool.accountant, self._request.submitter
        same_group = accountant.group_of(own) is accountant.group_of(other)
        if same_group and accountant.priority(own) >= accountant.priority(other):
            return False
        gained = gain / 2
        if same_group:
            cores, real = accountant.in_use[own] + gained, accountant.accounts[own].priority
            gained += cores * _PRIORITY_DRIFT * max(0, cores / real - 1)
        slack = loss / 2 + _TOLERANCE * max(0, accountant.in_use[other] - loss)
        return accountant.precedes(own, gained, other, -slack)


def _preemption_attributes(
    accountant: Accountant, role: str, submitter: SubmitterName
) -> Attributes:
    """The attributes that HTCondor's negotiator adds for preemption expressions."""
    group = accountant.group_of(submitter)
    values = {
        "UserPrio": accountant.priority(submitter),
        "UserResourcesInUse": accountant.in_use[submitter],
        "Group": group.config.name,
        "NegotiatingGroup": group.config.name,
        "GroupQuota": group.quota if group.path else group.own_quota,
        "GroupResourcesInUse": group.in_use if group.path else group.own_in_use,
    }
    described = {role + name: literal(value) for name, value in values.items()}
    return described | {"SubmittorPrio": "SubmitterUserPrio"}


T = TypeVar("T")
Cost = tuple[float, ...]  # lower is better

# Slots to examine. A pool that plans less often has more to put right each time.
_SLOTS_PER_SECOND = 400
_MIN_SLOTS = 2000
_MAX_SLOTS = 20_000
_SKIP_COST = 0.05  # what it costs to pass a machine by, in slots
# New requests may use up every budget, and the old ones must still get another turn.
_MAX_ROTATION_SCANS = 100
_FIRST_CHOICES = 16
_FURTHER_CHOICES = 3
_GANGS_CONSIDERED = 16
# A job that has waited this long for one machine to empty may have a second one kept as well.
_STUCK_SECONDS = 3600
_AWAITED_WEIGHT = 0.25


class MachineScan:
    """A scan of the machines within a budget. Each request goes on where the last one stopped."""

    def __init__(self) -> None:
        self._position = 0
        self._budget = 0.0
        self._begun = math.inf
        self._had_turn: set[ResourceRequest] = set()
        self._scans = itertools.cycle(range(_MAX_ROTATION_SCANS))

    def begin(self, now: float) -> None:
        if next(self._scans) == 0 or self._budget > 0:
            self._had_turn.clear()
        earned, self._begun = (now - self._begun) * _SLOTS_PER_SECOND, now
        self._budget = min(max(earned, _MIN_SLOTS), _MAX_SLOTS)

    def admits(self, request: ResourceRequest) -> bool:
        if self._budget <= 0 or request in self._had_turn:
            return False
        self._had_turn.add(request)
        self._budget -= 1
        return True

    def spend(self, slot: BusySlot) -> None:
        self._budget -= 1 + len(slot.occupants)

    def walk(self, machines: list[MachineView]) -> Iterator[MachineView]:
        for _ in machines:
            if self._budget <= 0:
                return
            self._budget -= _SKIP_COST
            self._position = (self._position + 1) % len(machines)
            yield machines[self._position]


class Shortlist(Generic[T]):
    """The cheapest of the choices found so far. A request that takes many looks at more."""

    def __init__(self, found: Iterator[tuple[Cost, T]]) -> None:
        self._found = found
        self._heap: list[tuple[Cost, int, T]] = []
        self._order = itertools.count()
        self.widen(_FIRST_CHOICES)

    def widen(self, count: int = _FURTHER_CHOICES) -> None:
        for cost, place in itertools.islice(self._found, count):
            self.put_back(cost, place)

    def put_back(self, cost: Cost, place: T) -> None:
        heapq.heappush(self._heap, (cost, next(self._order), place))

    def take(self) -> tuple[Cost, T] | None:
        if not self._heap:
            return None
        cost, _, place = heapq.heappop(self._heap)
        return cost, place


class ReservationPlanner:
    """Decides once an interval which slots are reserved, and which jobs are preempted."""

    def __init__(self, pool: PoolState) -> None:
        self._pool = pool
        self._preemption_scan = MachineScan()
        self._drain_scan = MachineScan()
        self._now = 0.0
        self._machines: list[MachineView] = []
        self._ranked: set[MachineView] = set()
        self._busy_slots: dict[MachineView, list[BusySlot]] = {}
        self._kept: dict[ResourceRequest, list[Reservation]] = {}
        self._draining = 0

    def plan(self, now: float) -> list[tuple[str, Preempt]]:
        """Revise the reservations, and return the preemptions with their machines."""
        pool, self._now = self._pool, now
        self._busy_slots, self._kept = {}, {}
        self._machines = list(pool.machines.by_name.values())
        pool.requests.open_blocks()
        self._keep_what_is_needed()
        self._reserve_for_a_gang()
        with pool.accountant.hypothetically():
            if pool.policy.preempts and (queues := self._could_preempt()):
                self._plan(self._preemption_scan, self._preempt_for, queues, preempting=True)
            queues = pool.queued(lambda r: r.overtaken_since is not None and _lacks_slots(r), now)
            self._plan(self._drain_scan, self._drain_for, queues, preempting=False)
        return [
            (reservation.machine.name, Preempt(*job.attempt, reason))
            for reservation in pool.reservations
            for job in reservation.machine.running_jobs
            if (reason := reservation.victims.get(job.attempt)) and not job.is_leaving
        ]

    def _could_preempt(self) -> Queues:
        """The requests to consider. Only by a machine's RANK does a user preempt their own jobs."""
        if not (queues := self._pool.queued(_lacks_slots, self._now)):
            return {}
        self._ranked = set(filter(_has_rank, self._machines))
        holders = self._pool.machines.cores.keys()
        return {n: queue if self._ranked or holders != {n} else [] for n, queue in queues.items()}

    def _plan(
        self,
        scan: MachineScan,
        reserve: Callable[[ResourceRequest], Iterator[Reservation]],
        queues: Queues,
        *,
        preempting: bool,
    ) -> None:
        pool = self._pool
        scan.begin(self._now)
        for reservation in pool.reservations:
            if bool(reservation.victims) == preempting:
                self._assume(reservation)

        def serve(queue: list[ResourceRequest]) -> Iterator[Reservation]:
            for each in queue:
                yield from run_search(pool, pool.planning_time, each, reserve(each), self._now)

        sources = {submitter: serve(queue) for submitter, queue in queues.items()}
        for reservation in pool.accountant.in_fair_order(sources):
            pool.reservations.add(reservation)
            self._kept.setdefault(reservation.request, []).append(reservation)
            self._assume(reservation)

    def _assume(self, reservation: Reservation) -> None:
        victims = reservation.victims
        leaving = [j for j in reservation.machine.running_jobs if victims and j.attempt in victims]
        changes = [(job.submitter, -job.cores) for job in leaving]
        # Cores that are only awaited do no work for hours. Counted in full, they would leave
        # users of large jobs always short by what they are waiting for.
        cores = math.ceil(reservation.claim["Cpus"] * (1 if victims else _AWAITED_WEIGHT))
        self._pool.accountant.assume([*changes, (reservation.request.submitter, cores)])

    def _reserve_for_a_gang(self) -> None:
        """Choose the gang that was overtaken first, of those that could run if others left."""
        pool, cutoff = self._pool, self._now - self._pool.policy.reservation_delay
        since = {r: r.overtaken_since for r in pool.requests if r.nodes and r.overtaken_since}
        for request in sorted(since, key=since.__getitem__)[:_GANGS_CONSIDERED]:
            if since[request] > cutoff or request.unmet < request.nodes:
                continue
            pool.accountant.open(request.submitter, self._now)
            placing = partial(pool.gangs.place_in_empty_pool, request, self._now)
            placements = pool.planning_time.call(request, placing, self._now)
            if placements and pool.allows(request, *needs_of(placements)):
                pool.gangs.reserve(request, placements)
                return
            request.overtaken_since = None
        pool.gangs.reserve(None)

    def _keep_what_is_needed(self) -> None:
        reservations = self._pool.reservations
        self._draining = 0
        for each in sorted(reservations, key=lambda each: (not each.victims, each.made)):
            kept = self._kept.setdefault(each.request, [])
            if self._useful_count(kept) < each.request.unmet and self._is_feasible(each):
                kept.append(each)
                self._draining += not each.victims
            else:
                reservations.drop(each)

    def _useful_count(self, kept: list[Reservation]) -> int:
        """Count a request's reservations, less one that has been draining for too long."""
        is_stuck = kept and not kept[0].victims and self._now - kept[0].made > _STUCK_SECONDS
        return len(kept) - bool(is_stuck)

    def _is_feasible(self, reservation: Reservation) -> bool:
        request, victims = reservation.request, reservation.victims
        self._pool.accountant.open(request.submitter, self._now)
        slots = self._busy_slots_of(reservation.machine)
        slot = next((each for each in slots if each.name == reservation.slot), None)
        if slot is None or (victims and not self._pool.policy.preempts):
            return False
        if not victims:
            return (
                not self._is_wanted_by_others(request, slot)
                and self._pool.allows(request, reservation.claim["Cpus"], request.limits(slot.ad))
                and bool(slot.fit_if_empty(request.ad))
            )
        staying = [each.job for each in slot.occupants if each.job.attempt in victims]
        return bool(staying) and not any(job.is_protected(self._now) for job in staying)

    def _preempt_for(self, request: ResourceRequest) -> Iterator[Reservation]:
        def needs_more() -> bool:
            under_way = sum(bool(each.victims) for each in self._kept.get(request, []))
            limits = request.limits_for(under_way + 1)
            return under_way < request.unmet and self._pool.limits.allows(limits)

        if not (needs_more() and self._preemption_scan.admits(request)):
            return
        selector = VictimSelector(request, self._pool, self._now)
        if not (selector.outranked or self._ranked):
            return
        slots = (
            slot
            for machine in self._preemption_scan.walk(self._machines)
            if machine in self._ranked or not selector.outranked.isdisjoint(machine.cores)
            for slot in self._busy_slots_of(machine)
        )

        def plan_for(slot: BusySlot) -> PreemptionPlan | None:
            self._preemption_scan.spend(slot)
            return selector.plan(self._less_reserved(slot), slot.machine in self._ranked)

        choices = Shortlist((c.cost, slot) for slot in slots if (c := plan_for(slot)))
        while needs_more() and (choice := choices.take()):
            cost, slot = choice
            # Earlier turns may have changed the slot, or the order of submitters.
            if (plan := plan_for(slot)) is None:
                continue
            if plan.cost <= cost:
                victims = {victim.job.attempt: reason for victim, reason in plan.victims}
                yield Reservation(request, slot.machine, slot.name, plan.claim, self._now, victims)
                choices.widen()
            choices.put_back(plan.cost, slot)

    def _less_reserved(self, slot: BusySlot) -> BusySlot:
        """The slot as it will be once the preemptions under way are over."""
        under_way = [r for r in self._pool.reservations.on(slot.machine, slot.name) if r.victims]
        if not under_way:
            return slot
        victims = {attempt for reservation in under_way for attempt in reservation.victims}
        spare = Counter(slot.freed_by(o for o in slot.occupants if o.job.attempt in victims))
        for reservation in under_way:
            spare.subtract(reservation.claim)
        occupants = [each for each in slot.occupants if each.job.attempt not in victims]
        return slot._replace(spare=dict(spare), occupants=occupants)

    def _drain_for(self, request: ResourceRequest) -> Iterator[Reservation]:
        since, policy = request.overtaken_since, self._pool.policy
        if since is None or self._now - since < policy.reservation_delay:
            return
        if request.overtaken_cores < request.cores or not self._may_drain(request):
            return
        if not self._is_overtaken_unfairly(request):
            request.overtaken_since = None
        elif self._drain_scan.admits(request):
            choices = Shortlist(self._drainable(request))
            while (
                self._may_drain(request)
                and self._is_overtaken_unfairly(request)
                and (choice := choices.take())
            ):
                slot, claim = choice[1]
                if not self._pool.reservations.on(slot.machine, slot.name):
                    self._draining += 1
                    yield Reservation(request, slot.machine, slot.name, claim, self._now)
                choices.widen()
        else:
            return
        request.overtakers.clear()
        request.overtaken_cores = 0

    def _may_drain(self, request: ResourceRequest) -> bool:
        pool, kept = self._pool, self._kept.get(request, [])
        return (
            self._draining < math.ceil(pool.policy.reserved_fraction * len(self._machines))
            and self._useful_count(kept) < request.unmet
            and pool.allows(request, request.cores, request.limits_for(len(kept) + 1))
        )

    def _is_overtaken_unfairly(self, request: ResourceRequest) -> bool:
        """Whether the request still comes before a submitter who overtook it."""
        accountant, own = self._pool.accountant, request.submitter
        kept = self._kept.get(request, [])
        has_little = accountant.in_use[own] <= request.cores * len(kept)
        if not self._useful_count(kept) and (own in request.overtakers or has_little):
            return True
        others = request.overtakers & accountant.accounts.keys() - {own}
        return any(accountant.precedes(own, request.cores / 2, other, -0.5) for other in others)

    def _drainable(
        self, request: ResourceRequest
    ) -> Iterator[tuple[Cost, tuple[BusySlot, Resources]]]:
        for machine in self._drain_scan.walk(self._machines):
            for slot in self._busy_slots_of(machine) if machine.size >= request.cores else ():
                if not slot.spare or self._pool.reservations.keeps(machine, slot.name):
                    continue
                self._drain_scan.spend(slot)
                claim = slot.fit_if_empty(request.ad)
                cost = turnover_needed(slot, claim) if claim else None
                if claim and cost and not self._is_wanted_by_others(request, slot):
                    yield cost, (slot, claim)

    def _is_wanted_by_others(self, request: ResourceRequest, slot: BusySlot) -> bool:
        """No machine is kept for a nice job while an ordinary one could run there."""
        pool = self._pool
        if not pool.accountant.group_of(request.submitter).is_nice:
            return False
        for other in pool.requests:
            if other.unmet > 0 and not pool.accountant.group_of(other.submitter).is_nice:
                self._drain_scan.spend(slot)
                if slot.fit_if_empty(other.ad):
                    return True
        return False

    def _busy_slots_of(self, machine: MachineView) -> list[BusySlot]:
        if machine not in self._busy_slots:
            self._busy_slots[machine] = list(busy_slots(machine, self._now))
        return self._busy_slots[machine]


def _lacks_slots(request: ResourceRequest) -> bool:
    return request.unmet > 0 and not request.nodes


def _has_rank(machine: MachineView) -> bool:
    """Whether the machine's RANK can prefer one job to another."""
    return bool(machine.running_jobs and references(machine.running_jobs[0].ad, ["MY.Rank"])[1])
