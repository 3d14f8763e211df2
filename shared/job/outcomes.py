"""The attributes by which a job is known to have stalled, or to be another's second try."""

from ..classad import ClassAd

QUIET_SECONDS = "QuietSeconds"  # without CPU use or output, as its machine last reported
RERUN_OF_CLUSTER, RERUN_OF_PROC = "RerunOfCluster", "RerunOfProc"
ORIGINAL_CLUSTER, ORIGINAL_PROC = "OriginalCluster", "OriginalProc"  # before any rerun


def is_stalled(job: ClassAd, patience: int) -> bool:
    return job.integer(QUIET_SECONDS) >= patience
