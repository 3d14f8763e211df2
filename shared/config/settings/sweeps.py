"""Sweeps that look after themselves"""

from ..setting import Setting, at_least, integer

AUTO_MEMORY_START = Setting(
    "AUTO_MEMORY_START",
    at_least(1, integer),
    "512",
    "`auto_memory_start`, in MiB, of a job with `request_memory = auto` that does not say.",
)
AUTO_MEMORY_MAX = Setting(
    "AUTO_MEMORY_MAX", at_least(1, integer), "65536", "Likewise `auto_memory_max`."
)
RETRY_ELSEWHERE_WAIT = Setting(
    "RETRY_ELSEWHERE_WAIT",
    at_least(0, integer),
    "10",
    "Seconds that a retry waits for another machine than the one it failed on. 0: no preference.",
)
SET_ASIDE_TIME = Setting(
    "SET_ASIDE_TIME",
    at_least(0, integer),
    "600",
    "Seconds for which a machine that fails jobs which succeed elsewhere is set aside. 0: never.",
)
SET_ASIDE_JOBS = Setting(
    "SET_ASIDE_JOBS",
    at_least(1, integer),
    "3",
    "How many such jobs of one user set the machine aside for that user.",
)
SET_ASIDE_USERS = Setting(
    "SET_ASIDE_USERS",
    at_least(2, integer),
    "3",
    "How many such users set it aside for everyone, if no job has succeeded there meanwhile.",
)
