"""The values with which the web pages log in to a schedd, and look through what it has."""

from typing import Literal, NamedTuple

from ..classad import ClassAd
from ..job.ids import JobId
from ..job.status import JobStatus

# `failed` and `succeeded` tell completed jobs apart.
JobState = Literal["idle", "running", "suspended", "held", "succeeded", "failed", "removed"]
# Files on the submit host that a job's ad names.
KeptFile = Literal["stdout", "stderr", "graph"]
GRAPH_ATTRIBUTE = "DAG_GraphFile"

STATUS_OF: dict[JobState, JobStatus] = {
    "idle": JobStatus.IDLE,
    "running": JobStatus.RUNNING,
    "suspended": JobStatus.SUSPENDED,
    "held": JobStatus.HELD,
    "removed": JobStatus.REMOVED,
    "succeeded": JobStatus.COMPLETED,
    "failed": JobStatus.COMPLETED,
}
_STATE_OF = {status.value: state for state, status in STATUS_OF.items()}


def state_of(job: ClassAd) -> JobState:
    status = job.integer("JobStatus")
    if status == JobStatus.COMPLETED:
        is_good = job.integer("ExitCode") == job.integer("JobSuccessExitCode")
        return "succeeded" if is_good and not job.boolean("ExitBySignal") else "failed"
    return _STATE_OF.get(status, "running")


class Login(NamedTuple):
    """A token that stands for a user. Only its holder has the token itself."""

    id: str
    user: str
    issued: int
    expires: int


class JobFilter(NamedTuple):
    """A job must meet each part that is given."""

    owner: str = ""
    cluster: int = 0  # its jobs, and the nodes of the DAG that it runs
    state: JobState | None = None
    text: str = ""  # in any letter case, in its batch or node name, command or arguments
    constraint: str = ""


class JobPage(NamedTuple):
    jobs: list[ClassAd]
    total: int | None  # of all pages, where it is known without a search
    resume: JobId | None  # the job after which to go on; None at the end


class Sample(NamedTuple):
    time: int
    cores: int  # of the whole pool
    busy: int
    idle: int  # jobs of this schedd
    running: int
    held: int


class Overview(NamedTuple):
    counts: dict[str, dict[int, int]]  # jobs by owner and JobStatus
    flocked: dict[str, int]  # the pools that this schedd may use, and its jobs in each
    trend: list[Sample]
