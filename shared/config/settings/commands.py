"""Settings of the commands."""

from ..setting import Setting, boolean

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
