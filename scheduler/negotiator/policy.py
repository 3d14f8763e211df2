"""The negotiator's settings, read once for each configuration."""

from typing import NamedTuple, Self, TypeVar

from ...shared.classad import ClassAd, Expr, Value, parse, references
from ...shared.config import Config
from ...shared.config.config import ConfigError
from ...shared.config.setting import Setting
from ...shared.config.settings import negotiator as settings

T = TypeVar("T")


class PoolRanks(NamedTuple):
    """NEGOTIATOR_PRE_JOB_RANK and NEGOTIATOR_POST_JOB_RANK."""

    before: Expr | None = None
    after: Expr | None = None


class GroupConfig(NamedTuple):
    """The settings of one accounting group."""

    name: str
    cores: float | None = None
    fraction: float = 0.0
    accepts_surplus: bool = True
    regroups: bool = False
    factor: float | None = None


class NegotiatorPolicy(NamedTuple):
    """All the settings that matching, fair share and preemption read."""

    ranking: PoolRanks
    halflife: float
    default_factor: float
    nice_factor: float
    remote_factor: float
    local_domains: frozenset[str]
    max_machine_cores: int
    groups: tuple[GroupConfig, ...]
    oversubscribes: bool
    limits: dict[str, float]
    limit_set_defaults: dict[str, float]
    limit_default: float
    preempts: bool
    preemption_requirements: Expr
    preemption_rank: Expr | None
    reservation_delay: float
    reserved_fraction: float

    @classmethod
    def read(cls, config: Config) -> Self:
        return cls(
            ranking=PoolRanks(
                _parsed(config[settings.NEGOTIATOR_PRE_JOB_RANK]),
                _parsed(config[settings.NEGOTIATOR_POST_JOB_RANK]),
            ),
            halflife=config[settings.PRIORITY_HALFLIFE],
            default_factor=config[settings.DEFAULT_PRIO_FACTOR],
            nice_factor=config[settings.NICE_USER_PRIO_FACTOR],
            remote_factor=config[settings.REMOTE_PRIO_FACTOR],
            local_domains=frozenset(map(str.lower, config[settings.ACCOUNTANT_LOCAL_DOMAIN])),
            max_machine_cores=config[settings.MAX_MACHINE_CPUS],
            groups=read_groups(config),
            oversubscribes=config[settings.ALLOW_QUOTA_OVERSUBSCRIPTION],
            limits=_by_lower_name(config, settings.LIMIT),
            limit_set_defaults=_by_lower_name(config, settings.LIMIT_SET_DEFAULT),
            limit_default=config[settings.CONCURRENCY_LIMIT_DEFAULT],
            preempts=config[settings.CONSIDER_PREEMPTION],
            preemption_requirements=parse(config[settings.PREEMPTION_REQUIREMENTS]),
            preemption_rank=_parsed(config[settings.PREEMPTION_RANK]),
            reservation_delay=config[settings.RESERVATION_DELAY],
            reserved_fraction=config[settings.MAX_RESERVED_FRACTION],
        )

    def limit(self, name: str) -> float:
        """The size of a concurrency limit."""
        family, dot, _ = name.partition(".")
        default = self.limit_set_defaults.get(family) if dot else None
        return self.limits.get(name, self.limit_default if default is None else default)

    def job_names(self) -> set[str]:
        """The job attributes that these expressions may read."""
        own = (*self.ranking, self.preemption_requirements, self.preemption_rank)
        return references(ClassAd(), [str(each) for each in own if each])[1]


def rank_value(value: Value) -> float:
    """A rank as a number. NaN and other types count as 0."""
    return float(value) if isinstance(value, int | float) and value == value else 0.0


def _parsed(text: str | None) -> Expr | None:
    return parse(text) if text else None


def _by_lower_name(config: Config, family: Setting[T | None]) -> dict[str, T]:
    members = config.members(family).items()
    return {name.lower(): value for name, value in members if value is not None}


def read_groups(config: Config) -> tuple[GroupConfig, ...]:
    """Read the accounting groups, parents before their subgroups."""
    names = {name.lower(): name for name in config[settings.GROUP_NAMES]}
    for key, name in names.items():
        parent = key.rpartition(".")[0]
        if parent and parent not in names:
            problem = f"GROUP_NAMES lists {name} but not {parent}, which it is part of"
            raise ConfigError(problem, config.source(settings.GROUP_NAMES.name))
    return tuple(_read_group(config, names[key]) for key in sorted(names))


def _read_group(config: Config, name: str) -> GroupConfig:
    dynamic = settings.GROUP_QUOTA_DYNAMIC.member(name)
    if (fraction := config[dynamic] or 0.0) > 1:
        problem = f"{dynamic.name} is {fraction:g}: expected a fraction from 0 to 1"
        raise ConfigError(problem, config.source(dynamic.name))
    surplus = config[settings.ONE_GROUP_ACCEPTS_SURPLUS.member(name)]
    regroups = config[settings.ONE_GROUP_REGROUPS.member(name)]
    return GroupConfig(
        name,
        config[settings.GROUP_QUOTA.member(name)],
        fraction,
        config[settings.GROUP_ACCEPT_SURPLUS] if surplus is None else surplus,
        config[settings.GROUP_AUTOREGROUP] if regroups is None else regroups,
        config[settings.GROUP_PRIO_FACTOR.member(name)],
    )
