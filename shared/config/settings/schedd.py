"""The queue"""

from ..setting import Setting, at_least, expression, integer, optional, real, words

QUEUE_SUPER_USERS = Setting(
    "QUEUE_SUPER_USERS",
    words,
    "root",
    "Who may act on anyone's jobs, besides the user that the schedd runs as.",
)
MAX_JOBS_SUBMITTED = Setting(
    "MAX_JOBS_SUBMITTED", at_least(0, integer), "5000000", "The most unfinished jobs in the queue."
)
MAX_JOBS_PER_OWNER = Setting(
    "MAX_JOBS_PER_OWNER", at_least(0, integer), "2000000", "The most unfinished jobs of one user."
)
MAX_QUEUE_MB = Setting(
    "MAX_QUEUE_MB",
    at_least(1, integer),
    "max({2048, $(DETECTED_MEMORY) / 4})",
    "The most MiB in the ads of all queued jobs. The schedd and Redis each hold a copy.",
)
MAX_QUEUE_MB_PER_OWNER = Setting(
    "MAX_QUEUE_MB_PER_OWNER",
    at_least(1, integer),
    "max({1024, $(DETECTED_MEMORY) / 16})",
    "The most MiB in the ads of one user's queued jobs. What a cluster's jobs share counts once.",
)
MAX_JOBS_RUNNING = Setting(
    "MAX_JOBS_RUNNING",
    at_least(0, integer),
    "100000",
    "The most jobs of this queue that run on machines at once.",
)
MAX_LOCAL_JOBS_RUNNING = Setting(
    "MAX_LOCAL_JOBS_RUNNING",
    at_least(0, integer),
    "200",
    "The most local jobs, and the most scheduler jobs, that one user runs at once.",
)
MAX_SHADOW_EXCEPTIONS = Setting(
    "MAX_SHADOW_EXCEPTIONS",
    at_least(1, integer),
    "5",
    "A job is held when machines' own troubles have kept it from running this many times in a row.",
)
JOB_LEASE_MARGIN = Setting(
    "JOB_LEASE_MARGIN",
    at_least(0.0, real),
    "20",
    "Seconds beyond its lease before a job on a silent machine may run elsewhere.",
)
PERIODIC_EXPR_INTERVAL = Setting(
    "PERIODIC_EXPR_INTERVAL",
    at_least(0.0, real),
    "2",
    "Seconds between checks of periodic job policy, or more if checks would take over a twentieth "
    "of the schedd's time. 0 turns them off.",
)


def _policy(name: str, help: str) -> Setting[str | None]:
    return Setting(name, optional(expression), "", help)


SYSTEM_PERIODIC_HOLD = _policy("SYSTEM_PERIODIC_HOLD", "Holds any job for which it is true.")
SYSTEM_PERIODIC_HOLD_REASON = _policy("SYSTEM_PERIODIC_HOLD_REASON", "The reason for such a hold.")
SYSTEM_PERIODIC_HOLD_SUBCODE = _policy("SYSTEM_PERIODIC_HOLD_SUBCODE", "Its HoldReasonSubCode.")
SYSTEM_PERIODIC_RELEASE = _policy(
    "SYSTEM_PERIODIC_RELEASE", "Releases any job for which it is true, unless a person held it."
)
SYSTEM_PERIODIC_REMOVE = _policy("SYSTEM_PERIODIC_REMOVE", "Removes any job for which it is true.")
SYSTEM_PERIODIC_REMOVE_REASON = _policy(
    "SYSTEM_PERIODIC_REMOVE_REASON", "The reason for such a removal."
)
SYSTEM_PERIODIC_VACATE = _policy(
    "SYSTEM_PERIODIC_VACATE", "Evicts any running job for which it is true."
)
SYSTEM_PERIODIC_NAMES = Setting(
    "SYSTEM_PERIODIC_<ACTION>_NAMES",
    words,
    "",
    "More rules for HOLD, RELEASE, REMOVE or VACATE, tried first and in this order.",
)
SYSTEM_PERIODIC_NAMED = _policy(
    "SYSTEM_PERIODIC_<RULE>",
    "A rule so listed, such as `SYSTEM_PERIODIC_HOLD_Memory`, or its `_REASON` or `_SUBCODE`.",
)
