"""Accounting groups: the tree that the configuration describes, and each group's cores."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ...shared.config import Config
from ...shared.config.config import ConfigError
from ...shared.config.settings import fair_share as settings
from ...shared.job.charges import NICE_GROUP

NO_GROUP = "<none>"


class GroupTerms(NamedTuple):
    name: str
    cores: float | None = None
    fraction: float = 0.0
    accepts_surplus: bool = True
    regroups: bool = False
    factor: float | None = None


@dataclass(eq=False, slots=True)
class Group:
    terms: GroupTerms
    path: tuple["Group", ...] = ()  # from a child of the root down to this one
    children: list["Group"] = field(default_factory=list)
    is_nice: bool = False
    quota: float = 0.0  # for it and its subgroups
    own_quota: float = 0.0  # what its subgroups leave to its own users
    held: int = 0
    own_held: int = 0


def read_groups(config: Config) -> tuple[GroupTerms, ...]:
    """Parents come before their subgroups."""
    names = {name.lower(): name for name in config[settings.GROUP_NAMES]}
    for key, name in names.items():
        parent = key.rpartition(".")[0]
        if parent and parent not in names:
            problem = f"GROUP_NAMES lists {name} but not {parent}, which it is part of"
            raise ConfigError(problem, config.source(settings.GROUP_NAMES.name))
    return tuple(_terms(config, names[key]) for key in sorted(names))


def _terms(config: Config, name: str) -> GroupTerms:
    dynamic = settings.GROUP_QUOTA_DYNAMIC.member(name)
    if (fraction := config[dynamic] or 0.0) > 1:
        problem = f"{dynamic.name} is {fraction:g}: expected a fraction from 0 to 1"
        raise ConfigError(problem, config.source(dynamic.name))
    surplus = config[settings.ONE_GROUP_ACCEPTS_SURPLUS.member(name)]
    regroups = config[settings.ONE_GROUP_REGROUPS.member(name)]
    return GroupTerms(
        name,
        config[settings.GROUP_QUOTA.member(name)],
        fraction,
        config[settings.GROUP_ACCEPT_SURPLUS] if surplus is None else surplus,
        config[settings.GROUP_AUTOREGROUP] if regroups is None else regroups,
        config[settings.GROUP_PRIO_FACTOR.member(name)],
    )


class GroupTree:
    def __init__(self, groups: Iterable[GroupTerms], oversubscribes: bool) -> None:
        self.root = Group(GroupTerms(NO_GROUP))
        self._oversubscribes = oversubscribes
        self._by_name: dict[str, Group] = {}
        for terms in groups:
            self._add(terms)
        nice = self._by_name.get(NICE_GROUP) or self._add(GroupTerms(NICE_GROUP))
        nice.is_nice = True

    def __iter__(self) -> Iterator[Group]:
        yield self.root
        yield from self._by_name.values()

    def group_of(self, submitter: str) -> Group:
        """The longest group name that the submitter's begins with."""
        name = (submitter.rpartition("@")[0] or submitter).lower()
        while name and name not in self._by_name:
            name = name.rpartition(".")[0]
        return self._by_name.get(name, self.root)

    def divide(self, cores: float) -> None:
        """Give each group its quota of a pool of this size."""
        self.root.quota = cores
        for group in self:
            self._divide(group)

    def _divide(self, parent: Group) -> None:
        static = sum(child.terms.cores or 0.0 for child in parent.children)
        scale = 1.0 if self._oversubscribes or static <= parent.quota else parent.quota / static
        rest = max(0.0, parent.quota - static)
        fractions = sum(c.terms.fraction for c in parent.children if c.terms.cores is None)
        for child in parent.children:
            if child.terms.cores is None:
                child.quota = rest * child.terms.fraction / max(1.0, fractions)
            else:
                child.quota = child.terms.cores * scale
        parent.own_quota = rest * round(max(0.0, 1 - fractions), 9)

    def _add(self, terms: GroupTerms) -> Group:
        key = terms.name.lower()
        parent = self._by_name.get(key.rpartition(".")[0], self.root)
        group = self._by_name[key] = Group(terms)
        group.path = (*parent.path, group)
        parent.children.append(group)
        return group
