"""Fair share, limits and preemption"""

from ..setting import Setting, at_least, boolean, expression, integer, optional, real, words

_FACTOR = at_least(1.0, real)
_AMOUNT = at_least(0.0, real)

PRIORITY_HALFLIFE = Setting(
    "PRIORITY_HALFLIFE",
    at_least(0.1, real),
    "86400",
    "Seconds in which a real priority goes half the way to the number of cores in use.",
)
DEFAULT_PRIO_FACTOR = Setting(
    "DEFAULT_PRIO_FACTOR", _FACTOR, "1000", "The priority factor of a user who has no other."
)
NICE_USER_PRIO_FACTOR = Setting(
    "NICE_USER_PRIO_FACTOR", _FACTOR, "1e10", "The priority factor of `nice_user` jobs."
)
REMOTE_PRIO_FACTOR = Setting(
    "REMOTE_PRIO_FACTOR",
    _FACTOR,
    "1e7",
    "The priority factor of users outside `ACCOUNTANT_LOCAL_DOMAIN`.",
)
ACCOUNTANT_LOCAL_DOMAIN = Setting(
    "ACCOUNTANT_LOCAL_DOMAIN", words, "", "The domains whose users are local. If empty, all are."
)
MAX_MACHINE_CPUS = Setting(
    "MAX_MACHINE_CPUS",
    at_least(1, integer),
    "1024",
    "The most cores that one machine can charge to users, or add to the pool's size for quotas.",
)

GROUP_NAMES = Setting(
    "GROUP_NAMES", words, "", "The accounting groups. `physics.theory` is part of `physics`."
)
GROUP_QUOTA = Setting("GROUP_QUOTA_<DOTTED_NAME>", optional(_AMOUNT), "", "A group's cores.")
GROUP_QUOTA_DYNAMIC = Setting(
    "GROUP_QUOTA_DYNAMIC_<DOTTED_NAME>",
    optional(_AMOUNT),
    "",
    "A group's fraction of what static quotas leave of its parent's cores.",
)
GROUP_ACCEPT_SURPLUS = Setting(
    "GROUP_ACCEPT_SURPLUS", boolean, "false", "Whether groups may use what others leave unused."
)
ONE_GROUP_ACCEPTS_SURPLUS = Setting(
    "GROUP_ACCEPT_SURPLUS_<DOTTED_NAME>", optional(boolean), "", "The same, for one group."
)
GROUP_AUTOREGROUP = Setting(
    "GROUP_AUTOREGROUP",
    boolean,
    "false",
    "Whether groups may use what the whole pool leaves unused, whatever their parents accept.",
)
ONE_GROUP_REGROUPS = Setting(
    "GROUP_AUTOREGROUP_<DOTTED_NAME>", optional(boolean), "", "The same, for one group."
)
GROUP_PRIO_FACTOR = Setting(
    "GROUP_PRIO_FACTOR_<DOTTED_NAME>",
    optional(_FACTOR),
    "",
    "The priority factor of a group's users, and of its subgroups'.",
)
ALLOW_QUOTA_OVERSUBSCRIPTION = Setting(
    "NEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION",
    boolean,
    "true",
    "If false, static quotas that add up to more than their parent's are scaled down.",
)
GROUP_MEMBERS = Setting(
    "GROUP_MEMBERS_<DOTTED_NAME>",
    words,
    "",
    "The users who may charge jobs to a group and its subgroups. If empty, anyone.",
)
ACCOUNTING_DELEGATES = Setting(
    "ACCOUNTING_DELEGATES",
    words,
    "",
    "The users who, like superusers, may charge jobs to any name and group; `*` for everyone.",
)
ACCOUNTING_ADMIN_SCHEDDS = Setting(
    "ACCOUNTING_ADMIN_SCHEDDS",
    words,
    "$(SCHEDD_NAME)",
    "The submit hosts whose superusers may change priorities and usage; `*` for all.",
)

LIMIT = Setting(
    "<DOTTED_NAME>_LIMIT",
    optional(_AMOUNT),
    "",
    "How much of a concurrency limit the pool's jobs may hold at once.",
)
CONCURRENCY_LIMIT_DEFAULT = Setting(
    "CONCURRENCY_LIMIT_DEFAULT", _AMOUNT, "2308032", "The size of a limit that has no setting."
)
LIMIT_SET_DEFAULT = Setting(
    "CONCURRENCY_LIMIT_DEFAULT_<SET>",
    optional(_AMOUNT),
    "",
    "The same, for each limit that is named `set.something`.",
)

CONSIDER_PREEMPTION = Setting(
    "NEGOTIATOR_CONSIDER_PREEMPTION",
    boolean,
    "true",
    "Whether jobs are ever preempted for a user's priority or a machine's `RANK`.",
)
PREEMPTION_REQUIREMENTS = Setting(
    "PREEMPTION_REQUIREMENTS",
    expression,
    "TotalJobRunTime > 3600 && (RemoteUserPrio > SubmitterUserPrio * 1.2 || "
    "(SubmitterGroupResourcesInUse < SubmitterGroupQuota && "
    "RemoteGroupResourcesInUse > RemoteGroupQuota))",
    "Whether a running job (`MY` is its slot) may give way to a better-placed user's (`TARGET`).",
)
PREEMPTION_RANK = Setting(
    "PREEMPTION_RANK",
    optional(expression),
    "",
    "Which jobs are preempted first: the highest. Among equals, those with least work to lose.",
)
RESERVATION_DELAY = Setting(
    "RESERVATION_DELAY",
    _AMOUNT,
    "20",
    "Seconds for which smaller jobs may overtake a large one before a machine is kept for it.",
)
MAX_RESERVED_FRACTION = Setting(
    "MAX_RESERVED_FRACTION",
    _AMOUNT,
    "0.15",
    "The fraction of machines, rounded up, that may be kept for large jobs at once.",
)
