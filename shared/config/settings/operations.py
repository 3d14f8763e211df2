"""Logs, and requests between submit hosts"""

from ..setting import Setting, at_least, one_of, real

LOG_LEVEL = Setting(
    "LOG_LEVEL",
    one_of("debug", "info", "warning"),
    "info",
    "How much a daemon logs: `info` has two lines for each run of a job, `debug` every step of it.",
)
Q_QUERY_TIMEOUT = Setting(
    "Q_QUERY_TIMEOUT",
    at_least(1.0, real),
    "20",
    "Seconds of silence after which a schedd gives up on another that `-name` or `-global` asks.",
)
