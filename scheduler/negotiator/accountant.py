"""The accountant: user priorities, accounting groups' quotas and concurrency limits.

Submitters are ordered by the cores that they use times their effective priority, and the lowest
goes next. That makes shares inversely proportional to priority, and passes on what someone cannot
use, without any share being computed. Accounting groups are ordered likewise, by the part of their
quota that they use.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from ...shared.errors import KunturError
from ...shared.job.accounting import NICE_GROUP, Limits, parse_limits
from ...shared.protocol.client.pool import AccountEdit
from .ads import RunningJob, SubmitterName
from .policy import GroupConfig, NegotiatorPolicy

NO_GROUP = "<none>"


@dataclass(eq=False, slots=True)
class AccountingGroup:
    """One accounting group, with its quota and the cores in use under it."""

    config: GroupConfig
    path: tuple["AccountingGroup", ...] = ()  # from a child of the root down to this one
    children: list["AccountingGroup"] = field(default_factory=list)
    is_nice: bool = False
    quota: float = 0.0  # for it and its subgroups
    own_quota: float = 0.0  # what its subgroups leave to its own users
    in_use: int = 0
    own_in_use: int = 0
    # Of those, the cores that were given ahead of their turn. See `Accountant.count_as_early`.
    early: int = 0
    own_early: int = 0


class GroupTree:
    """All accounting groups. The root stands for submitters that are in none."""

    def __init__(self, groups: Iterable[GroupConfig], oversubscribes: bool) -> None:
        self.root = AccountingGroup(GroupConfig(NO_GROUP))
        self._oversubscribes = oversubscribes
        self._by_name: dict[str, AccountingGroup] = {}
        for config in groups:
            self._add(config)
        nice = self._by_name.get(NICE_GROUP) or self._add(GroupConfig(NICE_GROUP))
        nice.is_nice = True

    def __iter__(self) -> Iterator[AccountingGroup]:
        yield self.root
        yield from self._by_name.values()

    def group_of(self, submitter: SubmitterName) -> AccountingGroup:
        """The group with the longest name that the submitter's name begins with."""
        name = (submitter.rpartition("@")[0] or submitter).lower()
        while name and name not in self._by_name:
            name = name.rpartition(".")[0]
        return self._by_name.get(name, self.root)

    def divide(self, cores: float) -> None:
        """Give each group its quota of a pool of this size."""
        self.root.quota = cores
        for group in self:
            self._divide(group)

    def _divide(self, parent: AccountingGroup) -> None:
        static = sum(child.config.cores or 0.0 for child in parent.children)
        scale = 1.0 if self._oversubscribes or static <= parent.quota else parent.quota / static
        rest = max(0.0, parent.quota - static)
        fractions = sum(c.config.fraction for c in parent.children if c.config.cores is None)
        for child in parent.children:
            if child.config.cores is None:
                child.quota = rest * child.config.fraction / max(1.0, fractions)
            else:
                child.quota = child.config.cores * scale
        parent.own_quota = rest * round(max(0.0, 1 - fractions), 9)

    def _add(self, config: GroupConfig) -> AccountingGroup:
        key = config.name.lower()
        parent = self._by_name.get(key.rpartition(".")[0], self.root)
        group = self._by_name[key] = AccountingGroup(config)
        group.path = (*parent.path, group)
        parent.children.append(group)
        return group


T = TypeVar("T")

BEST_PRIORITY = 0.5
# Counting half of the next core rounds shares to the nearest whole one.
NEXT_CORE = 0.5
_WITHOUT_QUOTA = 1e30
# Beyond this, names that only machines have reported get no account.
_MAX_ACCOUNTS = 20_000
MAX_NAME_CHARACTERS = 256

_MAX_VALUE = 1e15
_MIN_VALUES = {"prio": BEST_PRIORITY, "factor": 1.0, "ceiling": -1.0}


class AccountError(KunturError):
    """An edit of an account is refused."""


class SubmitterAccount(msgspec.Struct):
    """One submitter's real priority, limits and usage. It is stored under these field names."""

    updated: float
    priority: float = BEST_PRIORITY
    factor: float | None = None  # if an administrator has set one
    floor: int = 0
    ceiling: int = -1
    core_seconds: float = 0.0
    first_used: float = 0.0
    last_used: float = 0.0

    def advance(self, cores: int, now: float, halflife: float) -> None:
        """Charge for `cores` since the last update, and decay the priority."""
        seconds, self.updated = max(0.0, now - self.updated), now
        kept = 0.5 ** (seconds / halflife)
        self.priority = max(BEST_PRIORITY, self.priority * kept + cores * (1 - kept))
        if cores:
            self.core_seconds += cores * seconds
            self.first_used = self.first_used or now - seconds
            self.last_used = now

    def edit(self, edit: AccountEdit, value: float, now: float) -> None:
        match edit:
            case "prio":
                self.priority = value
            case "factor":
                self.factor = value
            case "floor":
                self.floor = int(value)
            case "ceiling":
                self.ceiling = int(value)
            case "accum":
                self.core_seconds = value
            case "begin":
                self.first_used = value
            case "last":
                self.last_used = value
            case "reset" | "resetall":
                self.core_seconds, self.first_used = 0.0, now
            case "delete":
                raise AssertionError("an account does not delete itself")


Accounts = dict[SubmitterName, SubmitterAccount]


class Accountant:
    """Keeps the submitters' accounts and cores in use, and orders submitters by fair share."""

    def __init__(self, policy: NegotiatorPolicy, accounts: Accounts) -> None:
        self.accounts = accounts
        self.unsaved: set[SubmitterName] = set()
        self.in_use: Counter[SubmitterName] = Counter()
        self._pool_cores = 0
        self._assumed: list[tuple[SubmitterName, int]] = []
        self.configure(policy)

    def configure(self, policy: NegotiatorPolicy) -> None:
        self._policy = policy
        self.groups = GroupTree(policy.groups, policy.oversubscribes)
        self.groups.divide(self._pool_cores)
        self._early: dict[SubmitterName, tuple[int, int]] = {}  # jobs, and the cores of each
        self._group_of: dict[str, AccountingGroup] = {}
        self._default_factors: dict[str, float] = {}
        in_use, self.in_use = self.in_use, Counter()
        for submitter, cores in in_use.items():
            self._add_in_use(submitter, cores)

    def open(self, submitter: SubmitterName, now: float) -> SubmitterAccount:
        """Return the submitter's account, which is created if need be."""
        if submitter not in self.accounts:
            self.accounts[submitter] = SubmitterAccount(now)
            self.unsaved.add(submitter)
        return self.accounts[submitter]

    def set_in_use(self, submitter: SubmitterName, cores: int, now: float) -> None:
        """From now on the submitter uses this many cores."""
        is_credible = len(self.accounts) < _MAX_ACCOUNTS and len(submitter) <= MAX_NAME_CHARACTERS
        if submitter in self.accounts or (cores and is_credible):
            self._advance(submitter, self.open(submitter, now), now)
            self._add_in_use(submitter, cores - self.in_use[submitter])

    def resize(self, pool_cores: int) -> None:
        if pool_cores != self._pool_cores:
            self._pool_cores = pool_cores
            self.groups.divide(pool_cores)

    def advance(self, now: float) -> None:
        for submitter, account in self.accounts.items():
            self._advance(submitter, account, now)

    def edit(self, edit: AccountEdit, name: SubmitterName, value: float, now: float) -> None:
        user, _, domain = name.rpartition("@")
        is_name = user and domain and name.isprintable() and len(name) <= MAX_NAME_CHARACTERS
        if edit != "resetall" and not is_name:
            raise AccountError("Give the submitter's full name, as user@uid.domain.")
        least = _MIN_VALUES.get(edit, 0.0)
        if not (math.isfinite(value) and least <= value <= _MAX_VALUE):
            raise AccountError(f"The value must be from {least:g} to {_MAX_VALUE:g}.")
        if edit in ("reset", "delete") and name not in self.accounts:
            raise AccountError(f"There is no record of {name}.")
        self.advance(now)
        names = list(self.accounts) if edit == "resetall" else [name]
        self.unsaved.update(names)
        if edit != "delete":
            for each in names:
                self.open(each, now).edit(edit, value, now)
        elif self.in_use[name]:
            self.accounts[name] = SubmitterAccount(now)
        else:
            self.count_as_early(name, 0, 0)
            del self.accounts[name]

    def group_of(self, submitter: SubmitterName) -> AccountingGroup:
        if submitter not in self._group_of:
            self._group_of[submitter] = self.groups.group_of(submitter)
        return self._group_of[submitter]

    def factor(self, submitter: SubmitterName) -> float:
        if own := self.accounts[submitter].factor:
            return own
        if submitter not in self._default_factors:
            self._default_factors[submitter] = self._default_factor(submitter)
        return self._default_factors[submitter]

    def _default_factor(self, submitter: SubmitterName) -> float:
        policy, group = self._policy, self.group_of(submitter)
        for each in reversed(group.path):
            if each.config.factor:
                return each.config.factor
        if group.is_nice:
            return policy.nice_factor
        domain = submitter.rpartition("@")[2].lower()
        is_remote = policy.local_domains and domain not in policy.local_domains
        return policy.remote_factor if is_remote else policy.default_factor

    def priority(self, submitter: SubmitterName) -> float:
        """The effective priority. Lower is better."""
        return self.accounts[submitter].priority * self.factor(submitter)

    def room(self, submitter: SubmitterName) -> float:
        """The cores that the submitter's ceiling and quotas still allow."""
        room = math.inf
        for _, _, in_use, allowed in self.caps(submitter):
            room = min(room, allowed - in_use)
        return room

    def caps(self, submitter: SubmitterName) -> Iterator[tuple[str, str, int, float]]:
        """Yield each ceiling or quota: its kind, its name, and the cores in use and allowed."""
        if (ceiling := self.accounts[submitter].ceiling) >= 0:
            yield "ceiling", submitter, self.in_use[submitter], ceiling
        group = self.group_of(submitter)
        for each in () if group.config.regroups else group.path:
            if not (each.config.accepts_surplus or each.config.regroups):
                quota_cores = max(math.floor(each.quota + 0.5), 1 if each.quota else 0)
                yield "quota", each.config.name, each.in_use, quota_cores

    def precedes(
        self, first: SubmitterName, first_extra: float, second: SubmitterName, second_extra: float
    ) -> bool:
        """Whether `first` would go before `second` if each used so many cores more."""
        one, other = self.group_of(first), self.group_of(second)
        if one is other:
            return self._sort_key(first, first_extra) < self._sort_key(second, second_extra)
        common = sum(a is b for a, b in zip(one.path, other.path, strict=False))
        return (
            _group_sort_key(one, first_extra, common)[:2]
            < _group_sort_key(other, second_extra, common)[:2]
        )

    def in_fair_order(
        self,
        sources: Mapping[SubmitterName, Iterator[T]],
        on_end: Callable[[SubmitterName], None] = lambda _: None,
    ) -> Iterator[T]:
        """Yield one item at a time from whoever is next. Update `in_use` between items."""
        heaps: dict[AccountingGroup, list[tuple[tuple[bool, float], SubmitterName]]] = {}
        for submitter in (*sources, *self._early.keys() - sources.keys()):
            heap = heaps.setdefault(self.group_of(submitter), [])
            heapq.heappush(heap, (self._sort_key(submitter), submitter))
        keys = {group: _group_sort_key(group) for group in heaps}
        while heaps:
            group = min(heaps, key=keys.__getitem__)
            heap = heaps[group]
            _, submitter = heapq.heappop(heap)
            changed: Iterable[AccountingGroup] = heaps
            if early := self._early.get(submitter):
                self.count_as_early(submitter, early[0] - 1, early[1])
                changed = [other for other in heaps if other.path[:1] == group.path[:1]]
            elif submitter in sources and (item := next(sources[submitter], None)) is not None:
                yield item
            else:
                on_end(submitter)
                if not heap:
                    del heaps[group]
                continue
            heapq.heappush(heap, (self._sort_key(submitter), submitter))
            if len(heaps) > 1:
                keys |= {other: _group_sort_key(other) for other in changed}

    def count_as_early(self, submitter: SubmitterName, jobs: int, cores: int) -> None:
        """Leave so many of their jobs out of the order, until `in_fair_order` comes to each.

        Jobs that are matched in bulk would otherwise put the rest of their group behind. Each
        takes up one of the submitter's later turns, in this part of the cycle or a later one.
        """
        jobs_before, cores_before = self._early.pop(submitter, (0, 0))
        if jobs:
            self._early[submitter] = jobs, cores
        change, group = jobs * cores - jobs_before * cores_before, self.group_of(submitter)
        group.own_early += change
        for each in group.path:
            each.early += change

    def end_cycle(self) -> None:
        for submitter in list(self._early):
            self.count_as_early(submitter, 0, 0)

    def assume(self, changes: Iterable[tuple[SubmitterName, int]]) -> None:
        """Change cores in use, without charging anyone, until `hypothetically` ends."""
        for submitter, cores in changes:
            self._add_in_use(submitter, cores)
            self._assumed.append((submitter, cores))

    @contextmanager
    def hypothetically(self) -> Iterator[None]:
        before = len(self._assumed)
        try:
            yield
        finally:
            while len(self._assumed) > before:
                submitter, cores = self._assumed.pop()
                self._add_in_use(submitter, -cores)

    def _sort_key(self, submitter: SubmitterName, extra: float = NEXT_CORE) -> tuple[bool, float]:
        early_jobs, each = self._early.get(submitter, (0, 0))
        cores = self.in_use[submitter] - early_jobs * each + extra
        return cores >= self.accounts[submitter].floor, cores * self.priority(submitter)

    def _advance(self, submitter: SubmitterName, account: SubmitterAccount, now: float) -> None:
        before, cores = account.priority, self.in_use[submitter]
        if account.updated == now and account.last_used == now:
            return  # a cycle comes here with each match
        account.advance(cores, now, self._policy.halflife)
        if cores or account.priority != before:
            self.unsaved.add(submitter)

    def _add_in_use(self, submitter: SubmitterName, cores: int) -> None:
        self.in_use[submitter] += cores
        group = self.group_of(submitter)
        group.own_in_use += cores
        for each in (self.groups.root, *group.path):
            each.in_use += cores


def _group_sort_key(
    group: AccountingGroup, extra: float = NEXT_CORE, depth: int = 0
) -> list[tuple[float, str]]:
    """Compare groups level by level, so that a surplus goes to siblings before cousins."""
    levels = [
        (each.in_use - each.early, each.quota, each.config.name) for each in group.path[depth:]
    ]
    levels.append((group.own_in_use - group.own_early, group.own_quota, ""))
    return [
        (group.is_nice, ""),
        *(
            ((in_use + extra) / quota if quota else (1 + in_use + extra) * _WITHOUT_QUOTA, name)
            for in_use, quota, name in levels
        ),
    ]


_SILENCE_SECONDS = 20
_ROUNDING = 1e-6


class ConcurrencyLimits:
    """Counts what schedds report and what is on offer, and says whether another job fits.

    A schedd knows its use best, since it stores each attempt from before its match is sent until
    its last process is gone. It reports that in every answer to offers. For a schedd that has
    fallen silent, the machines' slot ads are counted instead.
    """

    def __init__(self, policy: NegotiatorPolicy) -> None:
        self.policy = policy
        self._reported: dict[str, Limits] = {}  # by schedd
        self._heard: dict[str, float] = {}  # or first asked
        self._awaited: set[str] | None = None  # schedds that may hold any amount
        self._offered: defaultdict[str, float] = defaultdict(float)

    def allows(self, limits: Limits) -> bool:
        if not limits or self._awaited is None or self._awaited:
            return not limits
        return all(
            self.in_use(name) + count <= self.policy.limit(name) + _ROUNDING
            for name, count in limits.items()
        )

    def room(self, limits: Limits) -> float:
        """For how many jobs with these limits there is room, given that one is allowed."""
        left = ((self.policy.limit(n) - self.in_use(n)) / c for n, c in limits.items() if c > 0)
        return min(left, default=math.inf)

    def in_use(self, name: str) -> float:
        return self._offered.get(name, 0.0) + sum(h.get(name, 0.0) for h in self._reported.values())

    def count_offers(self, limits: Limits, offers: int) -> None:
        """Count the limits of so many offers. Once one is answered, call again with -1."""
        for name, count in limits.items():
            self._offered[name] += offers * count
            if self._offered[name] < _ROUNDING:
                del self._offered[name]

    def report(self, schedd: str, held: Limits, now: float) -> None:
        self._reported[schedd], self._heard[schedd] = held, now
        if self._awaited:
            self._awaited.discard(schedd)

    def review(
        self, schedds: Iterable[str], running_jobs: Iterable[RunningJob], now: float
    ) -> None:
        """Begin an interval. `schedds` are all that the pool has, which are about to be polled."""
        self._heard = {schedd: self._heard.get(schedd, now) for schedd in schedds}
        self._reported = {s: held for s, held in self._reported.items() if s in self._heard}
        silent = {s for s, heard in self._heard.items() if abs(now - heard) > _SILENCE_SECONDS}
        shown: dict[str, defaultdict[str, float]] = {s: defaultdict(float) for s in silent}
        for job in running_jobs if silent else ():
            if (counts := shown.get(job.schedd)) is not None:
                held = parse_limits(job.ad.short_string("ConcurrencyLimits"))
                for name, count in held.items():
                    counts[name] += count
        self._reported.update(shown)
        # A schedd that joins later holds nothing but what this negotiator gives it.
        awaited = self._heard.keys() if self._awaited is None else self._awaited
        self._awaited = {s for s in awaited if s in self._heard and s not in self._reported}
