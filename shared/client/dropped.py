"""Warns of the jobs that a bounded history has dropped, for commands that read a whole cluster."""

from ..job.dropped import DROPPED_FAILURES, DROPPED_JOBS
from . import Schedd, Selection


def dropped_jobs(schedd: Schedd, cluster: int) -> tuple[int, int]:
    """How many of the cluster's jobs have been dropped, and how many of those had not succeeded."""
    names = [DROPPED_JOBS, DROPPED_FAILURES]
    for job in list(schedd.history(Selection(clusters=[cluster]), names, 1, forwards=True)):
        return job.integer(DROPPED_JOBS), job.integer(DROPPED_FAILURES)
    return 0, 0


def missing_rows_warnings(schedd: Schedd, cluster: int) -> list[str]:
    count, _ = dropped_jobs(schedd, cluster)
    text = f"The history has dropped {count} of the jobs of cluster {cluster} (MAX_HISTORY_LOG)"
    return [f"{text}, so they have no rows."] if count else []
