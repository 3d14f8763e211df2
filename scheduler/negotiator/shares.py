"""Who is due the next core.

A submitter stands at the cores that they hold times their effective priority, and the lowest goes
next. That makes shares inversely proportional to priority, and passes on what someone cannot use,
without any share being computed. Groups stand likewise, at the part of their quota that they hold.
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from ...shared.client.requests import AccountEdit
from .accounts import MAX_NAME_CHARACTERS, Account, AccountError, check_edit
from .policy import Policy
from .quotas import Group, GroupTree

T = TypeVar("T")

# Standing at the middle of the next core rounds shares to the nearest whole one.
NEXT_CORE = 0.5
_WITHOUT_QUOTA = 1e30
# Beyond this, names that only machines have uttered get no account.
_MAX_ACCOUNTS = 20_000


class Shares:
    def __init__(self, policy: Policy, accounts: dict[str, Account]) -> None:
        self.accounts = accounts
        self.unsaved: set[str] = set()
        self.held: Counter[str] = Counter()
        self._pool_cores = 0
        self._supposed: list[tuple[str, int]] = []
        self.configure(policy)

    def configure(self, policy: Policy) -> None:
        self._policy = policy
        self.groups = GroupTree(policy.groups, policy.oversubscribes)
        self.groups.divide(self._pool_cores)
        self._group_of: dict[str, Group] = {}
        self._usual_factors: dict[str, float] = {}
        held, self.held = self.held, Counter()
        for submitter, cores in held.items():
            self._shift(submitter, cores)

    def open(self, submitter: str, now: float) -> Account:
        if submitter not in self.accounts:
            self.accounts[submitter] = Account(now)
            self.unsaved.add(submitter)
        return self.accounts[submitter]

    def hold(self, submitter: str, cores: int, now: float) -> None:
        """From now on the submitter uses this many cores."""
        is_credible = len(self.accounts) < _MAX_ACCOUNTS and len(submitter) <= MAX_NAME_CHARACTERS
        if submitter in self.accounts or (cores and is_credible):
            self._advance(submitter, self.open(submitter, now), now)
            self._shift(submitter, cores - self.held[submitter])

    def resize(self, pool_cores: int) -> None:
        if pool_cores != self._pool_cores:
            self._pool_cores = pool_cores
            self.groups.divide(pool_cores)

    def advance(self, now: float) -> None:
        for submitter, account in self.accounts.items():
            self._advance(submitter, account, now)

    def edit(self, edit: AccountEdit, name: str, value: float, now: float) -> None:
        check_edit(edit, name, value)
        if edit in ("reset", "delete") and name not in self.accounts:
            raise AccountError(f"There is no record of {name}.")
        self.advance(now)
        names = list(self.accounts) if edit == "resetall" else [name]
        self.unsaved.update(names)
        if edit != "delete":
            for each in names:
                self.open(each, now).edit(edit, value, now)
        elif self.held[name]:
            self.accounts[name] = Account(now)
        else:
            del self.accounts[name]

    def group_of(self, submitter: str) -> Group:
        if submitter not in self._group_of:
            self._group_of[submitter] = self.groups.group_of(submitter)
        return self._group_of[submitter]

    def factor(self, submitter: str) -> float:
        if own := self.accounts[submitter].factor:
            return own
        if submitter not in self._usual_factors:
            self._usual_factors[submitter] = self._usual_factor(submitter)
        return self._usual_factors[submitter]

    def _usual_factor(self, submitter: str) -> float:
        policy, group = self._policy, self.group_of(submitter)
        for each in reversed(group.path):
            if each.terms.factor:
                return each.terms.factor
        if group.is_nice:
            return policy.nice_factor
        domain = submitter.rpartition("@")[2].lower()
        is_remote = policy.local_domains and domain not in policy.local_domains
        return policy.remote_factor if is_remote else policy.default_factor

    def priority(self, submitter: str) -> float:
        """The effective priority. Lower is better."""
        return self.accounts[submitter].priority * self.factor(submitter)

    def room(self, submitter: str) -> float:
        """The cores that the submitter's ceiling and quotas still allow."""
        room = math.inf
        for _, _, held, allowed in self.caps(submitter):
            room = min(room, allowed - held)
        return room

    def caps(self, submitter: str) -> Iterator[tuple[str, str, int, float]]:
        """Each one's kind and name, and the cores that are held and allowed under it."""
        if (ceiling := self.accounts[submitter].ceiling) >= 0:
            yield "ceiling", submitter, self.held[submitter], ceiling
        group = self.group_of(submitter)
        for each in () if group.terms.regroups else group.path:
            if not (each.terms.accepts_surplus or each.terms.regroups):
                whole = max(math.floor(each.quota + 0.5), 1 if each.quota else 0)
                yield "quota", each.terms.name, each.held, whole

    def precedes(self, first: str, first_extra: float, second: str, second_extra: float) -> bool:
        """Whether `first` would stand before `second` if each held so many cores more."""
        one, other = self.group_of(first), self.group_of(second)
        if one is other:
            return self._standing(first, first_extra) < self._standing(second, second_extra)
        common = sum(a is b for a, b in zip(one.path, other.path, strict=False))
        return (
            _group_standing(one, first_extra, common)[:2]
            < _group_standing(other, second_extra, common)[:2]
        )

    def in_turn(self, takers: Mapping[str, Iterator[T]]) -> Iterator[T]:
        """One item at a time from whoever is due, whose `held` must follow before the next."""
        lines: dict[Group, list[tuple[tuple[bool, float], str]]] = {}
        for submitter in takers:
            line = lines.setdefault(self.group_of(submitter), [])
            heapq.heappush(line, (self._standing(submitter), submitter))
        while lines:
            group = min(lines, key=_group_standing) if len(lines) > 1 else next(iter(lines))
            line = lines[group]
            _, submitter = heapq.heappop(line)
            if (item := next(takers[submitter], None)) is not None:
                yield item
                heapq.heappush(line, (self._standing(submitter), submitter))
            elif not line:
                del lines[group]

    def suppose(self, changes: Iterable[tuple[str, int]]) -> None:
        """Move standings, without charging anyone, until the enclosing `supposing` ends."""
        for submitter, cores in changes:
            self._shift(submitter, cores)
            self._supposed.append((submitter, cores))

    @contextmanager
    def supposing(self) -> Iterator[None]:
        before = len(self._supposed)
        try:
            yield
        finally:
            while len(self._supposed) > before:
                submitter, cores = self._supposed.pop()
                self._shift(submitter, -cores)

    def _standing(self, submitter: str, extra: float = NEXT_CORE) -> tuple[bool, float]:
        cores = self.held[submitter] + extra
        return cores >= self.accounts[submitter].floor, cores * self.priority(submitter)

    def _advance(self, submitter: str, account: Account, now: float) -> None:
        before, cores = account.priority, self.held[submitter]
        if account.updated == now and account.last_used == now:
            return  # a round comes here with each match
        account.advance(cores, now, self._policy.halflife)
        if cores or account.priority != before:
            self.unsaved.add(submitter)

    def _shift(self, submitter: str, cores: int) -> None:
        self.held[submitter] += cores
        group = self.group_of(submitter)
        group.own_held += cores
        for each in (self.groups.root, *group.path):
            each.held += cores


def _group_standing(
    group: Group, extra: float = NEXT_CORE, depth: int = 0
) -> list[tuple[float, str]]:
    """Level by level, so that a surplus goes to siblings before cousins."""
    levels = [(each.held, each.quota, each.terms.name) for each in group.path[depth:]]
    levels.append((group.own_held, group.own_quota, ""))
    return [
        (group.is_nice, ""),
        *(
            ((held + extra) / quota if quota else (1 + held + extra) * _WITHOUT_QUOTA, name)
            for held, quota, name in levels
        ),
    ]
