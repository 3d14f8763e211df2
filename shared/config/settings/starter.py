"""Settings for running jobs: their accounts, isolation and resource limits."""

import re

from ..setting import (
    Setting,
    at_least,
    boolean,
    duration,
    expression,
    integer,
    one_of,
    text,
    words,
)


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


## Running jobs
STARTER_INITIAL_UPDATE_INTERVAL = Setting(
    "STARTER_INITIAL_UPDATE_INTERVAL", at_least(1, duration), "3"
)
"""Seconds from a job's start to the first report of its usage."""
STARTER_UPDATE_INTERVAL = Setting("STARTER_UPDATE_INTERVAL", at_least(1, duration), "60")
"""The intervals between reports of a job's usage grow to this many seconds."""
KEEP_RESULT_AFTER_LEASE = Setting("KEEP_RESULT_AFTER_LEASE", at_least(0, duration), "2592000")
"""Seconds for which a machine keeps a finished job's result for the schedd, after the job's lease
has expired."""

## Users of a shared pool
SHARED_POOL = Setting("SHARED_POOL", boolean, "false")
"""Whether all local users may submit, and jobs run under accounts other than the daemons'. It is
read when a daemon starts."""
UID_DOMAIN_SCHEDDS = Setting(
    "UID_DOMAIN_SCHEDDS", words, "$(UID_DOMAIN) *.$(UID_DOMAIN) *@$(UID_DOMAIN)"
)
"""The schedds, by name or pattern, that a machine believes to be in its `UID_DOMAIN`."""
TRUST_UID_DOMAIN = Setting("TRUST_UID_DOMAIN", boolean, "false")
"""Whether to believe every schedd about its `UID_DOMAIN`."""
SLOT_USER_FOR_UNKNOWN_OWNERS = Setting("SLOT_USER_FOR_UNKNOWN_OWNERS", boolean, "false")
"""Whether a job runs as a slot user if the machine's directory service does not know its owner. An
outage of that service can look the same."""
MIN_JOB_UID = Setting("MIN_JOB_UID", at_least(1, integer), "1000")
"""User ids below this are system accounts, which neither submit nor run jobs in a shared pool."""
SLOT_USERS = Setting("SLOT_USERS", words, "kuntur-slot*")
"""The slot users: accounts, by name or pattern, for jobs that cannot run as their owner. Each runs
one job at a time, and all its processes are killed afterwards."""
SLOT_USER = Setting("SLOT<ID>_USER", text, "")
"""A slot user for one slot, as in `SLOT2_USER` or `SLOT1_3_USER`. It is tried first."""
MAX_CONNECTIONS_PER_USER = Setting("MAX_CONNECTIONS_PER_USER", at_least(1, integer), "512")
"""The most connections to the schedd that one user of a shared pool has at once."""
MAX_PENDING_MB_PER_USER = Setting("MAX_PENDING_MB_PER_USER", at_least(1, integer), "1024")
"""The most MiB that the schedd holds of one user's requests and unfinished submissions, in a shared
pool."""

## Job isolation and resource limits
MOUNT_UNDER_SCRATCH = Setting("MOUNT_UNDER_SCRATCH", folders, "/tmp,/var/tmp")
"""Folders of which each job in a shared pool has a private version, inside its scratch folder. It
is a list, or an expression over the job's ad that gives a list as a string."""
MOUNT_PRIVATE_DEV_SHM = Setting("MOUNT_PRIVATE_DEV_SHM", boolean, "true")
"""Whether each job in a shared pool has its own `/dev/shm`."""

BASE_CGROUP = Setting("BASE_CGROUP", name, "kuntur")
"""The name of the cgroup that a startd makes for jobs, beneath its own. If empty, limits are
enforced by sampling. It is read when a startd starts."""
CGROUP_MEMORY_LIMIT_POLICY = Setting(
    "CGROUP_MEMORY_LIMIT_POLICY", one_of("hard", "soft", "none"), "hard"
)
"""When a job that exceeds its slot's memory is held: at once (`hard`), when the machine is short of
memory (`soft`), or never (`none`)."""
DISK_LIMIT_POLICY = Setting("DISK_LIMIT_POLICY", one_of("hard", "soft", "none"), "soft")
"""Like `CGROUP_MEMORY_LIMIT_POLICY`, for disk. A job that has finished is never held for it."""
CPU_LIMIT_POLICY = Setting("CPU_LIMIT_POLICY", one_of("hard", "soft"), "soft")
"""Whether a job in a cgroup is kept to its slot's cores (`hard`), or may use idle ones (`soft`)."""
JOB_MAX_PROCESSES = Setting("JOB_MAX_PROCESSES", at_least(16, integer), "4096")
"""The most processes and threads that a job has for each core of its slot."""
