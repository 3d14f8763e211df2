"""From a job, a cluster or a DAG to the answer about it."""

from ...shared.client import Schedd
from ...shared.errors import KunturError
from ...shared.job.ids import JobId
from .answer import Answer


def explain(schedd: Schedd, subject: JobId | int) -> Answer:
    """Of a job or a cluster, either of which may be a DAG. Raises KunturError if there is none."""
    raise KunturError("kuntur why is not ready yet.")
