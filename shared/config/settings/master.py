"""Settings of the master, which starts and restarts the daemons and brokers."""

from ..setting import Setting, at_least, integer, one_of, optional, real, real_duration

## Master
BROKER_SOURCE = Setting("BROKER_SOURCE", one_of("auto", "installed", "conda"), "auto")
"""Where a personal pool gets Redis and RabbitMQ. `installed` uses this host's, `conda` downloads
them from conda-forge, and `auto` prefers installed ones if they are new enough."""
NOT_RESPONDING_TIMEOUT = Setting("NOT_RESPONDING_TIMEOUT", at_least(1.0, real_duration), "60")
"""Seconds without a response after which a daemon or broker is killed and restarted."""
MASTER_BACKOFF_FACTOR = Setting("MASTER_BACKOFF_FACTOR", at_least(1.0, real), "2")
"""A process that keeps failing is restarted at once, then after a second, and then after waits that
grow by this factor."""
MASTER_BACKOFF_CEILING = Setting("MASTER_BACKOFF_CEILING", at_least(1.0, real_duration), "60")
"""The longest wait before a restart, in seconds."""
MASTER_RECOVER_FACTOR = Setting("MASTER_RECOVER_FACTOR", at_least(0.0, real_duration), "10")
"""Seconds that a process must run for its earlier failures to be forgotten."""
SHUTDOWN_GRACEFUL_TIMEOUT = Setting(
    "SHUTDOWN_GRACEFUL_TIMEOUT", at_least(1.0, real_duration), "1800"
)
"""Seconds that `condor_off -graceful` waits for a machine's jobs to leave, before it kills them."""
SHUTDOWN_FAST_TIMEOUT = Setting("SHUTDOWN_FAST_TIMEOUT", at_least(1.0, real_duration), "30")
"""Seconds that a daemon or broker is given to stop before it is killed."""
BORROWED_CREDENTIALS_LIFETIME = Setting(
    "BORROWED_CREDENTIALS_LIFETIME", at_least(1.0, real_duration), "3600"
)
"""Seconds for which a borrowed worker's credentials last after its ad has left the pool."""
MAX_DEFAULT_LOG = Setting("MAX_DEFAULT_LOG", at_least(1024, integer), "10485760")
"""The size in bytes past which a log in `LOG` is moved to `NAME.log.old`."""


NUM_SLOT_USERS = Setting("NUM_SLOT_USERS", optional(at_least(0, integer)), "")
"""How many slot accounts (`kuntur-slot1`, `kuntur-slot2` and so on) a worker's master creates when
it starts. If empty, it creates `NUM_CPUS` of them."""
