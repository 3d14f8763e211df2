"""The negotiator's settings, read once for each configuration."""

from typing import NamedTuple, Self, TypeVar

from ...shared.classad import ClassAd, Expr, Value, parse, references
from ...shared.config import Config
from ...shared.config.setting import Setting
from ...shared.config.settings import fair_share as settings
from ...shared.config.settings import negotiator as matching
from .quotas import GroupTerms, read_groups

T = TypeVar("T")


class Ranking(NamedTuple):
    """The pool's say in which slot a job gets, around the job's and the machine's own."""

    before: Expr | None = None
    after: Expr | None = None


class Policy(NamedTuple):
    ranking: Ranking
    halflife: float
    default_factor: float
    nice_factor: float
    remote_factor: float
    local_domains: frozenset[str]
    max_machine_cores: int
    groups: tuple[GroupTerms, ...]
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
            ranking=Ranking(
                _parsed(config[matching.NEGOTIATOR_PRE_JOB_RANK]),
                _parsed(config[matching.NEGOTIATOR_POST_JOB_RANK]),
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
        family, dot, _ = name.partition(".")
        default = self.limit_set_defaults.get(family) if dot else None
        return self.limits.get(name, self.limit_default if default is None else default)

    def job_names(self) -> set[str]:
        """The job attributes that these expressions may read."""
        own = (*self.ranking, self.preemption_requirements, self.preemption_rank)
        return references(ClassAd(), [str(each) for each in own if each])[1]


def as_rank(value: Value) -> float:
    return float(value) if isinstance(value, int | float) and value == value else 0.0


def _parsed(text: str | None) -> Expr | None:
    return parse(text) if text else None


def _by_lower_name(config: Config, family: Setting[T | None]) -> dict[str, T]:
    members = config.members(family).items()
    return {name.lower(): value for name, value in members if value is not None}
