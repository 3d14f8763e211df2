"""Settings of the commands."""

from ..setting import Setting, at_least, boolean, integer

CONDOR_Q_ONLY_MY_JOBS = Setting(
    "CONDOR_Q_ONLY_MY_JOBS",
    boolean,
    "true",
    "Whether `condor_q` shows only the caller's jobs unless it is given `-allusers`.",
)
CONDOR_Q_DASH_BATCH_IS_DEFAULT = Setting(
    "CONDOR_Q_DASH_BATCH_IS_DEFAULT",
    boolean,
    "true",
    "Whether `condor_q` shows batches unless it is given `-nobatch`.",
)
JOB_STALLED_AFTER = Setting(
    "JOB_STALLED_AFTER",
    at_least(1, integer),
    "600",
    "Seconds without CPU use or output after which `kuntur why` calls a running job stalled.",
)
