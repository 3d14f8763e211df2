"""The error that is about one job."""

from ...shared.errors import KunturError
from ...shared.job.ids import JobId


class JobError(KunturError):
    """A job was held, or ended without the result that was expected of it."""

    def __init__(self, job: JobId, problem: str) -> None:
        super().__init__(job, problem)
        self.job = job

    def __str__(self) -> str:
        return f"Job {self.job} {self.args[1]}"
