"""The schedd's settings, read once for each configuration."""

from collections.abc import Iterator
from typing import NamedTuple, Self, get_args

from ...shared.config import Config
from ...shared.config.settings import failover, operations, pool, submit, sweeps, web
from ...shared.config.settings import schedd as settings
from ...shared.directory import own_account
from ..flock import pool_name
from .charging import Charging
from .healing.evidence import Rules
from .lifecycle.policy import PolicyAction, Rule
from .sizes import SizeLimits


class Options(NamedTuple):
    uid_domain: str
    pool_names: frozenset[str]
    flock_to: tuple[str, ...]
    flock_delay: float
    superusers: frozenset[str]
    charging: Charging
    max_per_submission: int
    max_per_owner: int
    max_queued: int
    max_size: SizeLimits
    max_running: int
    max_local: int
    max_failures: int
    retry_wait: int
    set_aside: Rules
    lease_margin: float
    policy_interval: float
    query_timeout: float
    token_lifetime: int
    system_rules: tuple[Rule, ...]

    @classmethod
    def read(cls, config: Config) -> Self:
        hosts = (pool.COLLECTOR_HOST, pool.CONDOR_HOST, pool.FULL_HOSTNAME, pool.HOSTNAME)
        return cls(
            uid_domain=config[pool.UID_DOMAIN],
            pool_names=frozenset({"localhost", *(config[host].lower() for host in hosts)}),
            flock_to=tuple(map(pool_name, config[failover.FLOCK_TO])),
            flock_delay=config[failover.FLOCK_DELAY],
            superusers=frozenset({own_account(), *config[settings.QUEUE_SUPER_USERS]}),
            charging=Charging.read(config),
            max_per_submission=config[submit.MAX_JOBS_PER_SUBMISSION],
            max_per_owner=config[settings.MAX_JOBS_PER_OWNER],
            max_queued=config[settings.MAX_JOBS_SUBMITTED],
            max_size=SizeLimits(
                config[settings.MAX_QUEUE_MB_PER_OWNER], config[settings.MAX_QUEUE_MB]
            ),
            max_running=config[settings.MAX_JOBS_RUNNING],
            max_local=config[settings.MAX_LOCAL_JOBS_RUNNING],
            max_failures=config[settings.MAX_SHADOW_EXCEPTIONS],
            retry_wait=config[sweeps.RETRY_ELSEWHERE_WAIT],
            set_aside=Rules(
                config[sweeps.SET_ASIDE_JOBS],
                config[sweeps.SET_ASIDE_USERS],
                config[sweeps.SET_ASIDE_TIME],
            ),
            lease_margin=config[settings.JOB_LEASE_MARGIN],
            policy_interval=config[settings.PERIODIC_EXPR_INTERVAL],
            query_timeout=config[operations.Q_QUERY_TIMEOUT],
            token_lifetime=config[web.WEB_TOKEN_LIFETIME],
            system_rules=tuple(system_rules(config)),
        )


def system_rules(config: Config) -> Iterator[Rule]:
    for action in get_args(PolicyAction):
        base = action.upper()
        listed = config[settings.SYSTEM_PERIODIC_NAMES.member(base)]
        for key in (*(f"{base}_{name}" for name in listed), base):
            condition, reason, subcode = (
                config[settings.SYSTEM_PERIODIC_NAMED.member(key + part)] or "undefined"
                for part in ("", "_REASON", "_SUBCODE")
            )
            if condition.lower() not in ("undefined", "false"):
                name = f"SYSTEM_PERIODIC_{key}"
                yield Rule(action, name, condition, reason, subcode, is_system=True)
