"""Failover and flocking"""

from ..setting import Setting, at_least, integer, optional, real, words

REDIS_COMMIT_REPLICAS = Setting(
    "REDIS_COMMIT_REPLICAS",
    optional(at_least(0, integer)),
    "",
    "Replicas that must have a change to the queue before the schedd acknowledges or acts on it. "
    "If empty: 1 with Sentinel, else 0.",
)
REDIS_REPLAY_BUFFER_MB = Setting(
    "REDIS_REPLAY_BUFFER_MB",
    optional(at_least(0, integer)),
    "",
    "How much of its latest changes the schedd keeps in `SPOOL`, to store them again if Redis "
    "loses them. They take up to twice that. If empty: 64 with Sentinel, else 8.",
)
FLOCK_TO = Setting(
    "FLOCK_TO", words, "", "Other pools that get the jobs for which this one has no room, in order."
)
FLOCK_DELAY = Setting(
    "FLOCK_DELAY",
    at_least(0.5, real),
    "10",
    "Seconds that jobs wait before the first pool of `FLOCK_TO` is asked, and before each next.",
)
