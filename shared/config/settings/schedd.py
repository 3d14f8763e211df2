"""Settings of the schedd: the queue, periodic policy, failover, flocking, sweeps and mail."""

import re

from ..setting import (
    Setting,
    at_least,
    boolean,
    duration,
    expression,
    integer,
    optional,
    real_duration,
    text,
    words,
)


def host_and_port(value: str) -> str:
    if value and not re.fullmatch(r"[\w-]+(\.[\w-]+)*(:[0-9]{1,5})?", value, re.ASCII):
        raise ValueError("expected HOST or HOST:PORT")
    return value


def size(value: str) -> int:
    """Bytes, which may be written as `500 MB` or `2G`."""
    if found := re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) *([KMGT])(?:i?B)?", value, re.IGNORECASE):
        return int(float(found[1]) * 1024 ** ("KMGT".index(found[2].upper()) + 1))
    return integer(value, "a number of bytes, or a size such as 500 MB")


## Schedd and job queue
QUEUE_SUPER_USERS = Setting("QUEUE_SUPER_USERS", words, "root")
"""The users who may act on anyone's jobs, besides the user that the schedd runs as."""
MAX_JOBS_SUBMITTED = Setting("MAX_JOBS_SUBMITTED", at_least(0, integer), "5000000")
"""The most unfinished jobs in the queue."""
MAX_JOBS_PER_OWNER = Setting("MAX_JOBS_PER_OWNER", at_least(0, integer), "2000000")
"""The most unfinished jobs of one user."""
MAX_QUEUE_MB = Setting("MAX_QUEUE_MB", at_least(1, integer), "max({2048, $(DETECTED_MEMORY) / 4})")
"""The most MiB that the ads of all queued jobs may take. The schedd and Redis each hold a copy."""
MAX_QUEUE_MB_PER_OWNER = Setting(
    "MAX_QUEUE_MB_PER_OWNER", at_least(1, integer), "max({1024, $(DETECTED_MEMORY) / 16})"
)
"""The most MiB that the ads of one user's jobs may take. What a cluster shares counts once."""
MAX_JOBS_RUNNING = Setting("MAX_JOBS_RUNNING", at_least(0, integer), "100000")
"""The most jobs of this queue that run on machines at once."""
MAX_LOCAL_JOBS_RUNNING = Setting("MAX_LOCAL_JOBS_RUNNING", at_least(0, integer), "200")
"""The most local universe jobs, and the most scheduler universe jobs, that one user runs at
once."""
MAX_SHADOW_EXCEPTIONS = Setting("MAX_SHADOW_EXCEPTIONS", at_least(1, integer), "5")
"""A job is held when faults of machines have kept it from running this many times in a row."""
JOB_LEASE_MARGIN = Setting("JOB_LEASE_MARGIN", at_least(0.0, real_duration), "20")
"""Seconds to wait after a job's lease has expired on a silent machine, before the job may run
elsewhere."""
Q_QUERY_TIMEOUT = Setting("Q_QUERY_TIMEOUT", at_least(1.0, real_duration), "20")
"""Seconds that a schedd waits for a silent schedd that is queried with `-name` or `-global`."""

## History
MAX_HISTORY_LOG = Setting("MAX_HISTORY_LOG", at_least(0, size), "0")
"""If not 0, the oldest jobs are dropped to keep the history within this many bytes, times one more
than `MAX_HISTORY_ROTATIONS`."""
MAX_HISTORY_ROTATIONS = Setting("MAX_HISTORY_ROTATIONS", at_least(0, integer), "2")
"""How many further times `MAX_HISTORY_LOG` the history may hold. It is one file all the same."""
ENABLE_HISTORY_ROTATION = Setting("ENABLE_HISTORY_ROTATION", boolean, "true")
"""If false, no job is dropped from the history."""

## Periodic job policy
PERIODIC_EXPR_INTERVAL = Setting("PERIODIC_EXPR_INTERVAL", at_least(0.0, real_duration), "2")
"""Seconds between checks of periodic job policy. The interval grows if the checks would take more
than a twentieth of the schedd's time. 0 turns them off."""


SYSTEM_PERIODIC_HOLD = Setting("SYSTEM_PERIODIC_HOLD", optional(expression), "")
"""Holds any job for which it is true."""
SYSTEM_PERIODIC_HOLD_REASON = Setting("SYSTEM_PERIODIC_HOLD_REASON", optional(expression), "")
"""The `HoldReason` of a job that `SYSTEM_PERIODIC_HOLD` holds."""
SYSTEM_PERIODIC_HOLD_SUBCODE = Setting("SYSTEM_PERIODIC_HOLD_SUBCODE", optional(expression), "")
"""The `HoldReasonSubCode` of a job that `SYSTEM_PERIODIC_HOLD` holds."""
SYSTEM_PERIODIC_RELEASE = Setting("SYSTEM_PERIODIC_RELEASE", optional(expression), "")
"""Releases any job for which it is true, unless a person held it."""
SYSTEM_PERIODIC_REMOVE = Setting("SYSTEM_PERIODIC_REMOVE", optional(expression), "")
"""Removes any job for which it is true."""
SYSTEM_PERIODIC_REMOVE_REASON = Setting("SYSTEM_PERIODIC_REMOVE_REASON", optional(expression), "")
"""The reason that is given for a removal by `SYSTEM_PERIODIC_REMOVE`."""
SYSTEM_PERIODIC_VACATE = Setting("SYSTEM_PERIODIC_VACATE", optional(expression), "")
"""Evicts any running job for which it is true."""
SYSTEM_PERIODIC_NAMES = Setting("SYSTEM_PERIODIC_<ACTION>_NAMES", words, "")
"""The names of more rules for HOLD, RELEASE, REMOVE or VACATE. They are tried first, in order."""
SYSTEM_PERIODIC_NAMED = Setting("SYSTEM_PERIODIC_<RULE>", optional(expression), "")
"""A named rule, such as `SYSTEM_PERIODIC_HOLD_Memory`, or its `_REASON` or `_SUBCODE`."""

## Failover and flocking
REDIS_COMMIT_REPLICAS = Setting("REDIS_COMMIT_REPLICAS", optional(at_least(0, integer)), "")
"""How many Redis replicas must have a change to the queue before the schedd acknowledges it or acts
on it. If empty, 1 with Sentinel and 0 without."""
REDIS_REPLAY_BUFFER_MB = Setting("REDIS_REPLAY_BUFFER_MB", optional(at_least(0, integer)), "")
"""How many MiB of its latest changes the schedd keeps in `SPOOL`, to store them again if Redis
loses them. They can take twice that space. If empty, 64 with Sentinel and 8 without."""
FLOCK_TO = Setting("FLOCK_TO", words, "")
"""Other pools, in order of preference, that get the jobs for which this pool has no room."""
FLOCK_DELAY = Setting("FLOCK_DELAY", at_least(0.5, real_duration), "10")
"""Seconds that jobs wait before the first pool of `FLOCK_TO` is asked, and before each later
one."""

## Automatic memory and failing machines
AUTO_MEMORY_START = Setting("AUTO_MEMORY_START", at_least(1, integer), "512")
"""The default `auto_memory_start`, in MiB, for jobs with `request_memory = auto`."""
AUTO_MEMORY_MAX = Setting("AUTO_MEMORY_MAX", at_least(1, integer), "65536")
"""The default `auto_memory_max`, in MiB."""
RETRY_ELSEWHERE_WAIT = Setting("RETRY_ELSEWHERE_WAIT", at_least(0, duration), "10")
"""Seconds that a retried job waits for a machine other than the one on which it failed. With 0 it
has no preference."""
SET_ASIDE_TIME = Setting("SET_ASIDE_TIME", at_least(0, duration), "600")
"""Seconds for which a machine is set aside when jobs fail there and then succeed elsewhere. With 0,
no machine is set aside."""
SET_ASIDE_JOBS = Setting("SET_ASIDE_JOBS", at_least(1, integer), "3")
"""A machine is set aside for a user when this many of the user's jobs have failed only there."""
SET_ASIDE_USERS = Setting("SET_ASIDE_USERS", at_least(2, integer), "3")
"""A machine is set aside for everyone when it has been set aside for this many users, and no job
has succeeded there meanwhile."""

## Mail
MAIL = Setting("MAIL", text, "mail")
"""The program that sends mail, run as `MAIL -s SUBJECT ADDRESS`."""
SMTP_SERVER = Setting("SMTP_SERVER", host_and_port, "")
"""A mail server, as `HOST[:PORT]`, to use instead of `MAIL`."""
SMTP_STARTTLS = Setting("SMTP_STARTTLS", boolean, "false")
"""Whether `SMTP_SERVER` must offer TLS with a valid certificate."""
MAIL_FROM = Setting("MAIL_FROM", text, "kuntur@$(EMAIL_DOMAIN)")
"""The sender of mail by SMTP."""
EMAIL_DOMAIN = Setting("EMAIL_DOMAIN", text, "$(UID_DOMAIN)")
"""The domain of an address that is given without one."""
MAIL_DIGEST_JOBS = Setting("MAIL_DIGEST_JOBS", at_least(1, integer), "10")
"""A cluster of this many jobs or more gets digests instead of a mail for each job."""
MAIL_DIGEST_INTERVAL = Setting("MAIL_DIGEST_INTERVAL", at_least(1, duration), "3600")
"""The longest wait for a digest, in seconds."""
MAX_MAILS_PER_HOUR = Setting("MAX_MAILS_PER_HOUR", at_least(0, integer), "20")
"""After this many mails about one user's jobs in an hour, the rest wait for a digest."""
