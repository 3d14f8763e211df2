"""The schedd's settings, read once for each configuration."""

from collections.abc import Iterator
from typing import NamedTuple, Self, get_args

from ...shared.classad import UNDEFINED, ClassAd, parse
from ...shared.config import Config
from ...shared.config.settings import negotiator as settings
from ...shared.config.settings import pool, schedd, shell, submit, tools
from ...shared.config.site_policy.access import AccessPolicy
from ...shared.config.site_policy.job_rules import JobRules
from ...shared.job.accounting import NICE_GROUP
from ...shared.system.accounts import own_account
from ..flock import pool_name
from .lifecycle.policy import PolicyAction, PolicyRule

_MAX_NAME_CHARACTERS = 128


class ChargingRules(NamedTuple):
    """The accounting groups with their members, and the users who may charge to any name.

    A new name has the best priority there is, so whoever could invent names could outrank everyone.
    """

    delegates: frozenset[str]
    members: dict[str, frozenset[str]]  # by each group's lower-case name; empty if it is open

    @classmethod
    def read(cls, config: Config) -> Self:
        members = {
            name.lower(): frozenset(config[settings.GROUP_MEMBERS.member(name)])
            for name in config[settings.GROUP_NAMES]
        }
        delegates = frozenset(config[settings.ACCOUNTING_DELEGATES])
        return cls(delegates, {NICE_GROUP: frozenset(), **members})

    def objection(self, job: ClassAd, user: str, *, is_superuser: bool) -> str | None:
        """Say why the user may not use the job's AccountingGroup, or return None."""
        text = job.text("AccountingGroup")
        charged = parse(text).constant if text else UNDEFINED
        if charged is UNDEFINED:
            return None
        if not isinstance(charged, str) or len(charged) > _MAX_NAME_CHARACTERS:
            return f"AccountingGroup must be a string of at most {_MAX_NAME_CHARACTERS} characters."
        if is_superuser or charged in ("", user) or self.delegates & {"*", user}:
            return None
        group = charged.removesuffix(f".{user}")
        if group == charged:
            return (
                f"You are {user}, and cannot charge jobs to {charged}. Leave out "
                "accounting_group_user, or ask to be listed in ACCOUNTING_DELEGATES."
            )
        if group.lower() not in self.members:
            return f"There is no accounting group {group}. There are: {', '.join(self.members)}."
        part = group.lower()
        while part and not self.members.get(part):
            part = part.rpartition(".")[0]
        if part and user not in self.members[part]:
            return f"You are {user}, and are not listed in GROUP_MEMBERS_{part}."
        return None


class QuarantineRules(NamedTuple):
    """When a machine is quarantined, and for how long: SET_ASIDE_JOBS, _USERS and _TIME."""

    jobs: int
    users: int
    seconds: int


class SizeLimits(NamedTuple):
    """The most that the queue may hold, in MiB."""

    per_owner: int
    in_all: int


class ScheddOptions(NamedTuple):
    """The settings that the schedd's parts read. A reconfiguration makes a new one."""

    uid_domain: str
    pool_names: frozenset[str]
    flock_to: tuple[str, ...]
    flock_delay: float
    superusers: frozenset[str]
    access: AccessPolicy
    job_rules: JobRules
    charging: ChargingRules
    max_per_submission: int
    max_per_owner: int
    max_queued: int
    max_size: SizeLimits
    max_history_bytes: int  # 0 for no limit
    max_running: int
    max_local: int
    max_failures: int
    retry_wait: int
    set_aside: QuarantineRules
    lease_margin: float
    policy_interval: float
    query_timeout: float
    allows_shells: bool
    token_lifetime: int
    system_rules: tuple[PolicyRule, ...]

    @classmethod
    def read(cls, config: Config) -> Self:
        hosts = (pool.COLLECTOR_HOST, pool.CONDOR_HOST, pool.FULL_HOSTNAME, pool.HOSTNAME)
        return cls(
            uid_domain=config[pool.UID_DOMAIN],
            pool_names=frozenset({"localhost", *(config[host].lower() for host in hosts)}),
            flock_to=tuple(map(pool_name, config[schedd.FLOCK_TO])),
            flock_delay=config[schedd.FLOCK_DELAY],
            superusers=frozenset({own_account(), *config[schedd.QUEUE_SUPER_USERS]}),
            access=AccessPolicy(config.table),
            job_rules=JobRules.read(config.table),
            charging=ChargingRules.read(config),
            max_per_submission=config[submit.MAX_JOBS_PER_SUBMISSION],
            max_per_owner=config[schedd.MAX_JOBS_PER_OWNER],
            max_queued=config[schedd.MAX_JOBS_SUBMITTED],
            max_size=SizeLimits(config[schedd.MAX_QUEUE_MB_PER_OWNER], config[schedd.MAX_QUEUE_MB]),
            max_history_bytes=config[schedd.MAX_HISTORY_LOG]
            * (config[schedd.MAX_HISTORY_ROTATIONS] + 1)
            * config[schedd.ENABLE_HISTORY_ROTATION],
            max_running=config[schedd.MAX_JOBS_RUNNING],
            max_local=config[schedd.MAX_LOCAL_JOBS_RUNNING],
            max_failures=config[schedd.MAX_SHADOW_EXCEPTIONS],
            retry_wait=config[schedd.RETRY_ELSEWHERE_WAIT],
            set_aside=QuarantineRules(
                config[schedd.SET_ASIDE_JOBS],
                config[schedd.SET_ASIDE_USERS],
                config[schedd.SET_ASIDE_TIME],
            ),
            lease_margin=config[schedd.JOB_LEASE_MARGIN],
            policy_interval=config[schedd.PERIODIC_EXPR_INTERVAL],
            query_timeout=config[schedd.Q_QUERY_TIMEOUT],
            allows_shells=config[shell.SCHEDD_ENABLE_SSH_TO_JOB],
            token_lifetime=config[tools.WEB_TOKEN_LIFETIME],
            system_rules=tuple(system_rules(config)),
        )


def system_rules(config: Config) -> Iterator[PolicyRule]:
    """Yield the pool's SYSTEM_PERIODIC_* policy, named rules first."""
    for action in get_args(PolicyAction):
        base = action.upper()
        listed = config[schedd.SYSTEM_PERIODIC_NAMES.member(base)]
        for key in (*(f"{base}_{name}" for name in listed), base):
            condition, reason, subcode = (
                config[schedd.SYSTEM_PERIODIC_NAMED.member(key + part)] or "undefined"
                for part in ("", "_REASON", "_SUBCODE")
            )
            if condition.lower() not in ("undefined", "false"):
                name = f"SYSTEM_PERIODIC_{key}"
                yield PolicyRule(action, name, condition, reason, subcode, is_system=True)
