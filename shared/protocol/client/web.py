"""The requests with which the web pages log in to a schedd and browse its jobs."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ...classad import ClassAd
from ...job.ids import JobId
from ...job.status import JobStatus
from .jobs import AdGroups
from .request import ClientRequest, StreamRequest

# `failed` and `succeeded` tell completed jobs apart.
JobState = Literal["idle", "running", "suspended", "held", "succeeded", "failed", "removed"]
# Files on the submit host that a job's ad names.
SubmitHostFile = Literal["stdout", "stderr", "graph"]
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


class TokenInfo(NamedTuple):
    """What the schedd keeps of a login token. Only its holder has the token itself."""

    id: str
    user: str
    issued: int
    expires: int


class JobFilter(NamedTuple):
    """Which jobs a page lists. A job must meet each part that is given."""

    owner: str = ""
    cluster: int = 0  # its jobs, and the nodes of the DAG that it runs
    state: JobState | None = None
    text: str = ""  # in any letter case, in its batch or node name, command or arguments
    constraint: str = ""


class JobPage(NamedTuple):
    """One page of a list of jobs."""

    jobs: list[ClassAd]
    total: int | None  # of all pages, where it is known without a search
    resume: JobId | None  # the job after which to go on; None at the end


class LoadSample(NamedTuple):
    """How busy the pool and the queue were at one time."""

    time: int
    cores: int  # of the whole pool
    busy: int
    idle: int  # jobs of this schedd
    running: int
    held: int


class Overview(NamedTuple):
    """What the front page shows of the queue, now and over time."""

    counts: dict[str, dict[int, int]]  # jobs by owner and JobStatus
    flocked: dict[str, int]  # the pools that this schedd may use, and its jobs in each
    trend: list[LoadSample]


class IssueToken(ClientRequest[tuple[str, TokenInfo]], wire_name="issue_token"):
    """Make a login token for the caller."""

    seconds: int | None = None  # None: WEB_TOKEN_LIFETIME


class ListTokens(ClientRequest[list[TokenInfo]], wire_name="list_tokens"):
    """List a user's tokens; by default the caller's."""

    user: str = ""


class RevokeTokens(ClientRequest[list[TokenInfo]], wire_name="revoke_tokens"):
    """Revoke tokens of a user, by default the caller. The reply lists those that it ended."""

    ids: Sequence[str] | None  # None: all
    user: str = ""


class LogIn(ClientRequest[bool], wire_name="log_in"):
    """Make this connection the token's user's, whoever opened it. False if the token is bad."""

    token: str


class LogOut(ClientRequest[None], wire_name="log_out"):
    """Revoke the token that this connection has logged in with."""


class GetOverview(ClientRequest[Overview], wire_name="overview"):
    """Ask for the counts of jobs, and the load over the last `seconds`."""

    seconds: int


class GetJobPage(StreamRequest[AdGroups, tuple[int | None, JobId | None]], wire_name="page"):
    """List a page of the queue, newest cluster first, or of the history, the last to end first.

    The final value is the `total` and `resume` of a `JobPage`.
    """

    past: bool
    wanted: JobFilter
    projection: Sequence[str]
    size: int  # from 1 to 1000
    after: JobId | None = None
    backwards: bool = False


class ReadJobFile(StreamRequest[bytes, tuple[int, str]], wire_name="kept_file", version=2):
    """Read from a queued or past job's file on the submit host.

    The final value is where the bytes begin, and any reason to doubt that this job wrote them.
    """

    job: JobId
    which: SubmitHostFile
    offset: int | None  # None: the file's last bytes
    limit: int
