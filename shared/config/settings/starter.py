"""Running jobs"""

from ..setting import Setting, at_least, integer

STARTER_INITIAL_UPDATE_INTERVAL = Setting(
    "STARTER_INITIAL_UPDATE_INTERVAL",
    at_least(1, integer),
    "3",
    "Seconds from a job's start to the first report of its usage.",
)
STARTER_UPDATE_INTERVAL = Setting(
    "STARTER_UPDATE_INTERVAL",
    at_least(1, integer),
    "60",
    "The most seconds between reports of a job's usage; the gaps grow to this.",
)
KEEP_RESULT_AFTER_LEASE = Setting(
    "KEEP_RESULT_AFTER_LEASE",
    at_least(0, integer),
    "2592000",
    "Seconds past a finished job's lease for which its result waits on the machine for the schedd.",
)
