"""The master"""

from ..setting import Setting, at_least, integer, one_of, real

BROKER_SOURCE = Setting(
    "BROKER_SOURCE",
    one_of("auto", "installed", "conda"),
    "auto",
    "Where a personal pool gets Redis and RabbitMQ: `installed` on this host, from `conda`-forge, "
    "or `auto`, which prefers installed ones that are new enough.",
)
NOT_RESPONDING_TIMEOUT = Setting(
    "NOT_RESPONDING_TIMEOUT",
    at_least(1.0, real),
    "60",
    "Seconds without a sign of life after which a daemon or broker is killed and restarted.",
)
MASTER_BACKOFF_FACTOR = Setting(
    "MASTER_BACKOFF_FACTOR",
    at_least(1.0, real),
    "2",
    "A process is restarted at once, then after a second, then after waits that grow this much.",
)
MASTER_BACKOFF_CEILING = Setting(
    "MASTER_BACKOFF_CEILING",
    at_least(1.0, real),
    "60",
    "The longest wait before a restart, in seconds.",
)
MASTER_RECOVER_FACTOR = Setting(
    "MASTER_RECOVER_FACTOR",
    at_least(0.0, real),
    "10",
    "Seconds that a process must have served for its earlier failures to be forgotten.",
)
SHUTDOWN_FAST_TIMEOUT = Setting(
    "SHUTDOWN_FAST_TIMEOUT",
    at_least(1.0, real),
    "30",
    "Seconds that a daemon or broker is given to stop before it is killed.",
)
MAX_DEFAULT_LOG = Setting(
    "MAX_DEFAULT_LOG",
    at_least(1024, integer),
    "10485760",
    "Bytes past which a log in `LOG` is moved to `NAME.log.old`.",
)
