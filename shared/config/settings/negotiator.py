"""Settings of the negotiator: matchmaking, priorities, groups, limits and preemption."""

from ..setting import (
    Setting,
    at_least,
    boolean,
    expression,
    integer,
    optional,
    real,
    real_duration,
    words,
)

_FACTOR = at_least(1.0, real)
_AMOUNT = at_least(0.0, real)

## Matchmaking
NEGOTIATOR_INTERVAL = Setting("NEGOTIATOR_INTERVAL", at_least(0.1, real_duration), "5")
"""Seconds between full negotiation cycles, which consider preemption and notice expressions that
depend on the time. New jobs and freed slots are matched at once, without waiting for one."""
NEGOTIATOR_PRE_JOB_RANK = Setting("NEGOTIATOR_PRE_JOB_RANK", optional(expression), "")
"""Orders the slots that match a job, before the job's own `rank` does. Higher is better."""
NEGOTIATOR_POST_JOB_RANK = Setting(
    "NEGOTIATOR_POST_JOB_RANK",
    optional(expression),
    "MY.Cpus - 1000000 * ((MY.TotalGPUs ?: MY.GPUs ?: 0) > 0)",
)
"""Breaks ties that `NEGOTIATOR_PRE_JOB_RANK` and the job's `rank` leave. The default spreads jobs
over machines, and takes those with GPUs last."""

## User priorities
PRIORITY_HALFLIFE = Setting("PRIORITY_HALFLIFE", at_least(0.1, real_duration), "86400")
"""Seconds in which a user's real priority moves halfway to the number of cores that the user
has."""
DEFAULT_PRIO_FACTOR = Setting("DEFAULT_PRIO_FACTOR", _FACTOR, "1000")
"""The priority factor of a user for whom none is set."""
NICE_USER_PRIO_FACTOR = Setting("NICE_USER_PRIO_FACTOR", _FACTOR, "1e10")
"""The priority factor of `nice_user` jobs."""
REMOTE_PRIO_FACTOR = Setting("REMOTE_PRIO_FACTOR", _FACTOR, "1e7")
"""The priority factor of users outside `ACCOUNTANT_LOCAL_DOMAIN`."""
ACCOUNTANT_LOCAL_DOMAIN = Setting("ACCOUNTANT_LOCAL_DOMAIN", words, "")
"""The domains whose users are local. If empty, all are."""
MAX_MACHINE_CPUS = Setting("MAX_MACHINE_CPUS", at_least(1, integer), "1024")
"""The most cores of one machine that count in users' usage, and in the pool's size for quotas."""

## Accounting groups
GROUP_NAMES = Setting("GROUP_NAMES", words, "")
"""The accounting groups. `physics.theory` is part of `physics`."""
GROUP_QUOTA = Setting("GROUP_QUOTA_<DOTTED_NAME>", optional(_AMOUNT), "")
"""A group's quota, in cores."""
GROUP_QUOTA_DYNAMIC = Setting("GROUP_QUOTA_DYNAMIC_<DOTTED_NAME>", optional(_AMOUNT), "")
"""A group's quota, as a fraction of its parent's cores after static quotas are taken out."""
GROUP_ACCEPT_SURPLUS = Setting("GROUP_ACCEPT_SURPLUS", boolean, "false")
"""Whether groups may use quota that others leave unused."""
ONE_GROUP_ACCEPTS_SURPLUS = Setting("GROUP_ACCEPT_SURPLUS_<DOTTED_NAME>", optional(boolean), "")
"""`GROUP_ACCEPT_SURPLUS` for one group."""
GROUP_AUTOREGROUP = Setting("GROUP_AUTOREGROUP", boolean, "false")
"""Whether groups may use what the whole pool leaves unused, even if their parents accept no
surplus."""
ONE_GROUP_REGROUPS = Setting("GROUP_AUTOREGROUP_<DOTTED_NAME>", optional(boolean), "")
"""`GROUP_AUTOREGROUP` for one group."""
GROUP_PRIO_FACTOR = Setting("GROUP_PRIO_FACTOR_<DOTTED_NAME>", optional(_FACTOR), "")
"""The priority factor of a group's users, and of its subgroups'."""
ALLOW_QUOTA_OVERSUBSCRIPTION = Setting("NEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION", boolean, "true")
"""If false, static quotas that add up to more than their parent's are scaled down."""
GROUP_MEMBERS = Setting("GROUP_MEMBERS_<DOTTED_NAME>", words, "")
"""The users who may charge jobs to a group and its subgroups. If empty, anyone."""
ACCOUNTING_DELEGATES = Setting("ACCOUNTING_DELEGATES", words, "")
"""The users who, like superusers, may charge jobs to any name and group; `*` for everyone."""
ACCOUNTING_ADMIN_SCHEDDS = Setting("ACCOUNTING_ADMIN_SCHEDDS", words, "$(SCHEDD_NAME)")
"""The submit hosts whose superusers may change priorities and usage; `*` for all."""

## Concurrency limits
LIMIT = Setting("<DOTTED_NAME>_LIMIT", optional(_AMOUNT), "")
"""The size of the concurrency limit of this name: how much of it jobs may hold at once."""
CONCURRENCY_LIMIT_DEFAULT = Setting("CONCURRENCY_LIMIT_DEFAULT", _AMOUNT, "2308032")
"""The size of a limit that has no setting."""
LIMIT_SET_DEFAULT = Setting("CONCURRENCY_LIMIT_DEFAULT_<SET>", optional(_AMOUNT), "")
"""The default size of each limit that is named `SET.something`."""

## Preemption and reservations
CONSIDER_PREEMPTION = Setting("NEGOTIATOR_CONSIDER_PREEMPTION", boolean, "true")
"""Whether jobs are ever preempted for a user's priority or a machine's `RANK`."""
PREEMPTION_REQUIREMENTS = Setting(
    "PREEMPTION_REQUIREMENTS",
    expression,
    "TotalJobRunTime > 3600 && (RemoteUserPrio > SubmitterUserPrio * 1.2 || "
    "(SubmitterGroupResourcesInUse < SubmitterGroupQuota && "
    "RemoteGroupResourcesInUse > RemoteGroupQuota))",
)
"""Whether a running job (`MY` is its slot) may be preempted for the job (`TARGET`) of a user who
has a better claim to it."""
PREEMPTION_RANK = Setting("PREEMPTION_RANK", optional(expression), "")
"""Jobs for which this is highest are preempted first. Among equals, those with the least work to
lose go first."""
RESERVATION_DELAY = Setting("RESERVATION_DELAY", at_least(0.0, real_duration), "20")
"""Seconds for which smaller jobs may overtake a large one before a machine is reserved for it."""
MAX_RESERVED_FRACTION = Setting("MAX_RESERVED_FRACTION", _AMOUNT, "0.15")
"""The fraction of machines, rounded up, that may be reserved for large jobs at once."""
