"""Users and limits"""

import re

from ..setting import Setting, at_least, boolean, expression, integer, one_of, text, words


def name(value: str) -> str:
    if not re.fullmatch(r"(\w[\w.-]*)?", value):
        raise ValueError("expected a plain name, without a slash")
    return value


def is_folder_list(value: str) -> bool:
    return all(word.startswith("/") for word in words(value))


def folders(value: str) -> str:
    if not is_folder_list(value) and '"' not in value:
        raise ValueError("expected absolute paths, or an expression that gives a string of them")
    return value if is_folder_list(value) else expression(value)


SHARED_POOL = Setting(
    "SHARED_POOL",
    boolean,
    "false",
    "Whether all local users may submit, and jobs run under other accounts than the daemons'. "
    "Read when a daemon starts.",
)
UID_DOMAIN_SCHEDDS = Setting(
    "UID_DOMAIN_SCHEDDS",
    words,
    "$(UID_DOMAIN) *.$(UID_DOMAIN) *@$(UID_DOMAIN)",
    "The schedds, by name or pattern, that a machine believes to be in its `UID_DOMAIN`.",
)
TRUST_UID_DOMAIN = Setting(
    "TRUST_UID_DOMAIN", boolean, "false", "Believe every schedd about its `UID_DOMAIN`."
)
SLOT_USER_FOR_UNKNOWN_OWNERS = Setting(
    "SLOT_USER_FOR_UNKNOWN_OWNERS",
    boolean,
    "false",
    "Run a job as a slot user if the machine's directory service does not know its owner, although "
    "an outage can look the same.",
)
MIN_JOB_UID = Setting(
    "MIN_JOB_UID",
    at_least(1, integer),
    "1000",
    "Lower user ids are system accounts, which neither submit nor run jobs in a shared pool.",
)
SLOT_USERS = Setting(
    "SLOT_USERS",
    words,
    "kuntur-slot*",
    "Accounts, by name or pattern, kept for jobs that cannot run as their owner. Each serves one "
    "job at a time, and all its processes are killed afterwards.",
)
SLOT_USER = Setting(
    "SLOT<ID>_USER",
    text,
    "",
    "Such an account for one slot, as in `SLOT2_USER` or `SLOT1_3_USER`. It is tried first.",
)
MAX_CONNECTIONS_PER_USER = Setting(
    "MAX_CONNECTIONS_PER_USER",
    at_least(1, integer),
    "512",
    "The most connections to the schedd that one user of a shared pool has at once.",
)
MAX_PENDING_MB_PER_USER = Setting(
    "MAX_PENDING_MB_PER_USER",
    at_least(1, integer),
    "1024",
    "The most MiB of one such user's requests and unfinished submissions that the schedd holds.",
)

MOUNT_UNDER_SCRATCH = Setting(
    "MOUNT_UNDER_SCRATCH",
    folders,
    "/tmp,/var/tmp",
    "The folders of which each job in a shared pool has its own, inside its scratch folder. A "
    "list, or an expression over the job's ad that gives one as a string.",
)
MOUNT_PRIVATE_DEV_SHM = Setting(
    "MOUNT_PRIVATE_DEV_SHM",
    boolean,
    "true",
    "Whether each job in a shared pool has its own `/dev/shm`.",
)

BASE_CGROUP = Setting(
    "BASE_CGROUP",
    name,
    "kuntur",
    "Names the cgroup that a startd makes for jobs, beneath its own. If empty, limits are checked "
    "by sampling. Read when a startd starts.",
)
CGROUP_MEMORY_LIMIT_POLICY = Setting(
    "CGROUP_MEMORY_LIMIT_POLICY",
    one_of("hard", "soft", "none"),
    "hard",
    "When a job over its slot's memory is held: at once, when the machine is short, or never.",
)
DISK_LIMIT_POLICY = Setting(
    "DISK_LIMIT_POLICY",
    one_of("hard", "soft", "none"),
    "soft",
    "The same for its disk. A job that has finished is never held for it.",
)
CPU_LIMIT_POLICY = Setting(
    "CPU_LIMIT_POLICY",
    one_of("hard", "soft"),
    "soft",
    "Whether a job in a cgroup never gets more than its slot's cores, or may use idle ones.",
)
JOB_MAX_PROCESSES = Setting(
    "JOB_MAX_PROCESSES",
    at_least(16, integer),
    "4096",
    "The most processes and threads that a job has for each core of its slot.",
)
