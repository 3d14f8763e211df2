"""Whose jobs may be evicted to make room for another, and at what cost."""

from collections import Counter
from typing import NamedTuple

from ...shared.classad import Attributes, ClassAd, is_true, literal
from ...shared.matching.fit import Resources
from .policy import as_rank
from .pool import Pool
from .shares import Shares
from .sites import Occupant, Site, cheapest_leavers, work_of
from .supply import MachineView
from .wants import Want

BY_RANK = "preempted by a job that the machine's RANK prefers"
BY_PRIORITY = "preempted by a user with a better priority"

# A user who is this little over their share loses no work for it.
_TOLERANCE = 0.05
# How far a priority goes towards the cores held, in the two hours or so for which new jobs keep
# them. A newcomer would otherwise clear the pool on the strength of one that is about to vanish.
_FORESIGHT = 0.06


class Clearing(NamedTuple):
    """A way to make room for one job."""

    cost: tuple[float, ...]  # lower is better
    site: Site
    claim: Resources
    victims: list[tuple[Occupant, str]]


class Challenger:
    """One want, set against the jobs that are running."""

    def __init__(self, want: Want, pool: Pool, now: float) -> None:
        self._want = want
        self._pool = pool
        self._now = now
        shares, policy = pool.shares, pool.policy
        self._own = _description(shares, "Submitter", want.submitter)
        self._job = ClassAd(self._own, want.ad)
        self._others: dict[str, Attributes] = {}
        self._verdicts: dict[int, tuple[bool, float, str] | None] = {}
        holders = [name for name, cores in shares.held.items() if cores > 0]
        never = policy.preemption_requirements.constant is False
        self._worse = {name for name in holders if not never and self._outranks(name, want.cores)}

    def has_chance_on(self, machine: MachineView, has_rank: bool) -> bool:
        return has_rank or not self._worse.isdisjoint(machine.cores)

    @property
    def outranks_anyone(self) -> bool:
        return bool(self._worse)

    def clearing(self, site: Site, has_rank: bool) -> Clearing | None:
        want, pool = self._want, self._pool
        exposed = [each for each in site.occupants if has_rank or self._is_over_share(each)]
        cores = site.spare.get("Cpus", 0) + sum(each.tenant.cores for each in exposed)
        if not exposed or cores < want.cores or not (claim := site.fit_without(want.ad, exposed)):
            return None
        for each in exposed:
            if id(each) not in self._verdicts:
                self._verdicts[id(each)] = self._judge(each)
        judged = {id(each): self._verdicts[id(each)] for each in exposed}
        verdicts = {key: verdict for key, verdict in judged.items() if verdict}
        willing = [each for each in site.occupants if id(each) in verdicts]
        willing.sort(key=lambda each: verdicts[id(each)][:2])
        # Only those who rank no lower than the last one needed may stand in for the others.
        for tier in sorted({verdict[:2] for verdict in verdicts.values()}):
            eligible = [each for each in willing if verdicts[id(each)][:2] <= tier]
            if (leavers := cheapest_leavers(site, claim, eligible)) is not None:
                break
        else:
            return None
        victims = [(each, verdicts[id(each)][2]) for each in leavers]
        if not (victims and site.fit_without(want.ad, leavers) and self._is_fair(claim, victims)):
            return None
        with pool.shares.supposing():
            pool.shares.suppose((each.tenant.submitter, -each.tenant.cores) for each in leavers)
            if not pool.allows(want, claim["Cpus"], want.limits(site.ad)):
                return None
        job_rank = as_rank(want.ad.evaluate("Rank", site.ad))
        return Clearing((-job_rank, *tier, work_of(leavers)), site, claim, victims)

    def _is_over_share(self, occupant: Occupant) -> bool:
        """A large job is slow to find a place again, so a user with others must spare it whole."""
        name, cores, _ = occupant.tenant
        loss = min(2 * cores - 1, self._pool.shares.held[name])
        return name in self._worse and (cores <= 1 or self._outranks(name, self._want.cores, loss))

    def _judge(self, occupant: Occupant) -> tuple[bool, float, str] | None:
        """If it may be evicted: its place among those who may, and the reason."""
        tenant, policy, shares = occupant.tenant, self._pool.policy, self._pool.shares
        if tenant.is_protected(self._now) or tenant.submitter not in shares.accounts:
            return None
        rank = as_rank(tenant.ad.evaluate("Rank", self._job))
        current = as_rank(tenant.ad.evaluate("CurrentRank"))
        by_priority = rank <= current
        if rank < current or (by_priority and tenant.submitter not in self._worse):
            return None
        if tenant.submitter not in self._others:
            remote = _description(shares, "Remote", tenant.submitter)
            self._others[tenant.submitter] = self._own | remote
        slot = ClassAd(self._others[tenant.submitter], tenant.ad)
        slot.set("TotalJobRunTime", tenant.seconds_run(self._now))
        if by_priority and not is_true(policy.preemption_requirements.evaluate(slot, self._job)):
            return None
        order = policy.preemption_rank.evaluate(slot, self._job) if policy.preemption_rank else 0
        return by_priority, -as_rank(order), BY_PRIORITY if by_priority else BY_RANK

    def _is_fair(self, claim: Resources, victims: list[tuple[Occupant, str]]) -> bool:
        losses: Counter[str] = Counter()
        for victim, reason in victims:
            if reason == BY_PRIORITY:
                losses[victim.tenant.submitter] += victim.tenant.cores
        return all(self._outranks(name, claim["Cpus"], loss) for name, loss in losses.items())

    def _outranks(self, other: str, gain: int, loss: int = 1) -> bool:
        """Judged half-way through the exchange, so that the loser has no case to undo it."""
        shares, own = self._pool.shares, self._want.submitter
        same_group = shares.group_of(own) is shares.group_of(other)
        if same_group and shares.priority(own) >= shares.priority(other):
            return False
        gained = gain / 2
        if same_group:
            cores, real = shares.held[own] + gained, shares.accounts[own].priority
            gained += cores * _FORESIGHT * max(0, cores / real - 1)
        slack = loss / 2 + _TOLERANCE * max(0, shares.held[other] - loss)
        return shares.precedes(own, gained, other, -slack)


def _description(shares: Shares, role: str, submitter: str) -> Attributes:
    """The attributes that HTCondor's negotiator adds for preemption expressions."""
    group = shares.group_of(submitter)
    values = {
        "UserPrio": shares.priority(submitter),
        "UserResourcesInUse": shares.held[submitter],
        "Group": group.terms.name,
        "NegotiatingGroup": group.terms.name,
        "GroupQuota": group.quota if group.path else group.own_quota,
        "GroupResourcesInUse": group.held if group.path else group.own_held,
    }
    described = {role + name: literal(value) for name, value in values.items()}
    return described | {"SubmittorPrio": "SubmitterUserPrio"}
