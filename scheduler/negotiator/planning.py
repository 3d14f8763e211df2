"""Making room for jobs that no free slot suits: by preemption, or by keeping a machine for them.

Unlike a round, this looks at busy machines. So it runs once an interval and within a budget, and
on a large pool goes on next time where it left off.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from ...shared.classad import references
from ...shared.matching.fit import Resources
from ...shared.protocol.matching import Preempt
from .gangs import needs_of
from .pool import Pool
from .preemption import Challenger, Clearing
from .reservations import Reservation
from .search import Cost, Search, Shortlist
from .sites import Site, sites_of, turnover_needed
from .supply import MachineView
from .wants import Want, by_submitter

_GANGS_CONSIDERED = 16
# A job that has waited this long for one machine to empty may have a second one kept as well.
_STUCK_SECONDS = 3600
_AWAITED_WEIGHT = 0.25


class Planner:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._preempting = Search()
        self._waiting = Search()
        self._now = 0.0
        self._machines: list[MachineView] = []
        self._ranked: set[MachineView] = set()
        self._sites: dict[MachineView, list[Site]] = {}
        self._kept: dict[Want, list[Reservation]] = {}
        self._draining = 0

    def plan(self, now: float) -> list[tuple[str, Preempt]]:
        """After a whole round: revise the reservations, and say whom machines should evict."""
        pool, self._now = self._pool, now
        self._sites, self._kept = {}, {}
        self._machines = list(pool.supply.machines.values())
        self._keep_what_is_needed()
        self._favour_a_gang()
        queues = by_submitter(want for want in pool.wants if want.unmet > 0 and not want.nodes)
        for submitter in queues:
            pool.shares.open(submitter, now)
        with pool.shares.supposing():
            if queues and pool.policy.preempts:
                self._ranked = set(filter(_has_rank, self._machines))
                self._plan(self._preempting, self._preempt_for, queues, preempting=True)
            self._plan(self._waiting, self._wait_for, queues, preempting=False)
        return [
            (reservation.machine.name, Preempt(*tenant.attempt, reason))
            for reservation in pool.reservations
            for tenant in reservation.machine.tenants
            if (reason := reservation.victims.get(tenant.attempt)) and not tenant.is_leaving
        ]

    def _plan(
        self,
        search: Search,
        reserve: Callable[[Want], Iterator[Reservation]],
        queues: dict[str, list[Want]],
        *,
        preempting: bool,
    ) -> None:
        pool = self._pool
        search.begin(self._now)
        for reservation in pool.reservations:
            if bool(reservation.victims) == preempting:
                self._suppose(reservation)
        takers = {
            submitter: (each for want in queue for each in self._bounded(want, reserve(want)))
            for submitter, queue in queues.items()
        }
        for reservation in pool.shares.in_turn(takers):
            pool.reservations.add(reservation)
            self._kept.setdefault(reservation.want, []).append(reservation)
            self._suppose(reservation)

    def _bounded(self, want: Want, search: Iterator[Reservation]) -> Iterator[Reservation]:
        return self._pool.guarded(want, self._pool.planning_time.limited(want, search, self._now))

    def _suppose(self, reservation: Reservation) -> None:
        victims = reservation.victims
        leaving = [t for t in reservation.machine.tenants if victims and t.attempt in victims]
        changes = [(tenant.submitter, -tenant.cores) for tenant in leaving]
        # Cores that are only awaited do no work for hours. Counted in full, they would leave
        # users of large jobs always short by what they are waiting for.
        cores = math.ceil(reservation.claim["Cpus"] * (1 if victims else _AWAITED_WEIGHT))
        self._pool.shares.suppose([*changes, (reservation.want.submitter, cores)])

    def _favour_a_gang(self) -> None:
        """The one that was overtaken first, of those that could run if others left."""
        pool, due = self._pool, self._now - self._pool.policy.reservation_delay
        since = {w: w.overtaken_since for w in pool.wants if w.nodes and w.overtaken_since}
        for want in sorted(since, key=since.__getitem__)[:_GANGS_CONSIDERED]:
            if since[want] > due or want.unmet < want.nodes:
                continue
            pool.shares.open(want.submitter, self._now)
            seating = partial(pool.gangs.seat_in_empty_pool, want, self._now)
            seats = pool.planning_time.call(want, seating, self._now)
            if seats and pool.allows(want, *needs_of(seats)):
                pool.gangs.favour(want, seats)
                return
            want.overtaken_since = None
        pool.gangs.favour(None)

    def _keep_what_is_needed(self) -> None:
        reservations = self._pool.reservations
        self._draining = 0
        for each in sorted(reservations, key=lambda each: (not each.victims, each.made)):
            kept = self._kept.setdefault(each.want, [])
            if self._promising(kept) < each.want.unmet and self._is_feasible(each):
                kept.append(each)
                self._draining += not each.victims
            else:
                reservations.drop(each)

    def _promising(self, kept: list[Reservation]) -> int:
        is_stuck = kept and not kept[0].victims and self._now - kept[0].made > _STUCK_SECONDS
        return len(kept) - bool(is_stuck)

    def _is_feasible(self, reservation: Reservation) -> bool:
        want, victims = reservation.want, reservation.victims
        self._pool.shares.open(want.submitter, self._now)
        site = next(
            (s for s in self._sites_of(reservation.machine) if s.name == reservation.slot), None
        )
        if site is None or (victims and not self._pool.policy.preempts):
            return False
        if not victims:
            if self._is_wanted_by_others(want, site):
                return False
            is_allowed = self._pool.allows(want, reservation.claim["Cpus"], want.limits(site.ad))
            return is_allowed and bool(site.fit_without(want.ad, site.occupants))
        staying = [each.tenant for each in site.occupants if each.tenant.attempt in victims]
        return bool(staying) and not any(tenant.is_protected(self._now) for tenant in staying)

    def _preempt_for(self, want: Want) -> Iterator[Reservation]:
        def is_short() -> bool:
            under_way = sum(bool(each.victims) for each in self._kept.get(want, []))
            limits = {name: count * (under_way + 1) for name, count in want.limits().items()}
            return under_way < want.unmet and self._pool.limits.allows(limits)

        if not (is_short() and self._preempting.admits(want)):
            return
        challenger = Challenger(want, self._pool, self._now)
        if not (challenger.outranks_anyone or self._ranked):
            return
        sites = (
            site
            for machine in self._preempting.walk(self._machines)
            if challenger.has_chance_on(machine, machine in self._ranked)
            for site in self._sites_of(machine)
        )

        def clearing_of(site: Site) -> Clearing | None:
            self._preempting.spend(site)
            return challenger.clearing(self._less_reserved(site), site.machine in self._ranked)

        choices = Shortlist((c.cost, site) for site in sites if (c := clearing_of(site)))
        while is_short() and (choice := choices.take()):
            cost, site = choice
            # Earlier turns may have changed the site, or the standings.
            if (clearing := clearing_of(site)) is None:
                continue
            if clearing.cost <= cost:
                victims = {victim.tenant.attempt: reason for victim, reason in clearing.victims}
                yield Reservation(want, site.machine, site.name, clearing.claim, self._now, victims)
                choices.widen()
            choices.put_back(clearing.cost, site)

    def _less_reserved(self, site: Site) -> Site:
        """As it will be once the preemptions under way are over."""
        under_way = [r for r in self._pool.reservations.on(site.machine, site.name) if r.victims]
        if not under_way:
            return site
        doomed = {attempt for reservation in under_way for attempt in reservation.victims}
        spare = Counter(site.freed_by(o for o in site.occupants if o.tenant.attempt in doomed))
        for reservation in under_way:
            spare.subtract(reservation.claim)
        occupants = [each for each in site.occupants if each.tenant.attempt not in doomed]
        return site._replace(spare=dict(spare), occupants=occupants)

    def _wait_for(self, want: Want) -> Iterator[Reservation]:
        since, policy = want.overtaken_since, self._pool.policy
        if since is None or self._now - since < policy.reservation_delay:
            return
        if want.overtaken_cores < want.cores or not self._may_wait(want):
            return
        if not self._is_wronged(want):
            want.overtaken_since = None
        elif self._waiting.admits(want):
            choices = Shortlist(self._emptiable(want))
            while self._may_wait(want) and self._is_wronged(want) and (choice := choices.take()):
                site, claim = choice[1]
                if not self._pool.reservations.on(site.machine, site.name):
                    self._draining += 1
                    yield Reservation(want, site.machine, site.name, claim, self._now)
                choices.widen()
        else:
            return
        want.overtakers.clear()
        want.overtaken_cores = 0

    def _may_wait(self, want: Want) -> bool:
        pool, kept = self._pool, self._kept.get(want, [])
        limits = {name: count * (len(kept) + 1) for name, count in want.limits().items()}
        return (
            self._draining < math.ceil(pool.policy.reserved_fraction * len(self._machines))
            and self._promising(kept) < want.unmet
            and pool.allows(want, want.cores, limits)
        )

    def _is_wronged(self, want: Want) -> bool:
        """Whether it is still due before someone who overtook it."""
        shares, own = self._pool.shares, want.submitter
        if not self._promising(self._kept.get(want, [])) and (
            own in want.overtakers or shares.held[own] <= want.cores * len(self._kept.get(want, []))
        ):
            return True
        others = want.overtakers & shares.accounts.keys() - {own}
        return any(shares.precedes(own, want.cores / 2, other, -0.5) for other in others)

    def _emptiable(self, want: Want) -> Iterator[tuple[Cost, tuple[Site, Resources]]]:
        for machine in self._waiting.walk(self._machines):
            for site in self._sites_of(machine) if machine.size >= want.cores else ():
                if not site.spare or self._pool.reservations.keeps(machine, site.name):
                    continue
                self._waiting.spend(site)
                claim = site.fit_without(want.ad, site.occupants)
                cost = turnover_needed(site, claim) if claim else None
                if claim and cost and not self._is_wanted_by_others(want, site):
                    yield cost, (site, claim)

    def _is_wanted_by_others(self, want: Want, site: Site) -> bool:
        """No machine is kept for a nice job while an ordinary one could run there."""
        pool = self._pool
        if not pool.shares.group_of(want.submitter).is_nice:
            return False
        for other in pool.wants:
            if other.unmet > 0 and not pool.shares.group_of(other.submitter).is_nice:
                self._waiting.spend(site)
                if site.fit_without(other.ad, site.occupants):
                    return True
        return False

    def _sites_of(self, machine: MachineView) -> list[Site]:
        if machine not in self._sites:
            self._sites[machine] = list(sites_of(machine, self._now))
        return self._sites[machine]


def _has_rank(machine: MachineView) -> bool:
    """Whether it can prefer one job to another."""
    return bool(machine.tenants and references(machine.tenants[0].ad, ["MY.Rank"])[1])
