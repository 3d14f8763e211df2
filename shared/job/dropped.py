"""The attributes by which a cluster's ad in the history tells of jobs that were dropped from it."""

DROPPED_JOBS = "HistoryDroppedJobs"
DROPPED_FAILURES = "HistoryDroppedFailures"  # those of them that failed or were removed


def dropped_failures_notice(cluster: int, failures: int) -> str:
    return (
        f"The history has dropped {failures} of the jobs of cluster {cluster} that did not "
        "succeed (MAX_HISTORY_LOG)."
    )
