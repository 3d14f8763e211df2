"""The requests that submit, list and change jobs, and the values that they carry."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ...job.ids import JobId
from .request import ClientRequest, StreamRequest

_Attributes = dict[str, str]  # as in `classad`, which not every command loads

# Ads in groups. Each group has the attributes of a parent ad, and then those of its children.
AdGroups = list[tuple[_Attributes, list[_Attributes]]]
# `kill` is a vacate with no time to save.
Action = Literal["remove", "forcex", "hold", "release", "suspend", "continue", "vacate", "kill"]
PeekSource = Literal["stdout", "stderr", "file", "folder"]


class Selection(NamedTuple):
    """The jobs that meet `constraint`, among those named; among all if none is named."""

    jobs: Sequence[tuple[int, int]] = ()
    clusters: Sequence[int] = ()
    owners: Sequence[str] = ()
    constraint: str = ""


EVERY_JOB = Selection()


class ActionResult(NamedTuple):
    """How many of the selected jobs had each outcome; all are zero if there were none."""

    done: int = 0
    already: int = 0  # were so before
    wrong_state: int = 0  # such as releasing a job that is not held
    denied: int = 0  # belong to someone else


class JobBatch(NamedTuple):
    """A line of condor_q's default view: an owner's jobs of one batch name, or of one cluster."""

    owner: str
    name: str  # JobBatchName, or empty
    submitted: int
    counts: dict[int, int]  # of the selected jobs, by JobStatus
    total: int  # jobs ever submitted in its clusters
    finished: int  # of those, how many have left the queue
    first: JobId
    last: JobId


class QueueSummary(NamedTuple):
    """All that condor_q's default view shows: the batches, and the totals by JobStatus."""

    batches: list[JobBatch]
    selected: dict[int, int]
    own: dict[int, int]
    everyone: dict[int, int]


class NewCluster(ClientRequest[int], wire_name="new_cluster"):
    """Reserve a cluster id for a submission on this connection."""


class StageCluster(ClientRequest[None], wire_name="stage_cluster"):
    """Send the ad that the jobs of a reserved cluster share."""

    cluster: int
    ad: _Attributes


class StageJobs(ClientRequest[None], wire_name="stage_jobs"):
    """Send the next jobs of a staged cluster, each as what differs from the cluster's ad."""

    cluster: int
    jobs: list[_Attributes]


class CommitClusters(ClientRequest[list[str] | None], wire_name="commit_clusters"):
    """Queue all that this connection has staged, in one write. The reply has any warnings."""


class WasSubmitted(ClientRequest[bool], wire_name="was_submitted"):
    """Ask whether a cluster was queued, after a `CommitClusters` that got no reply.

    The answer is final: it waits until no other connection of the caller's could queue the cluster.
    """

    cluster: int


class BeginRerun(ClientRequest[bool], wire_name="begin_rerun"):
    """Try to take the user's lock on rerunning jobs, which is held until the connection closes."""


class QueryJobs(StreamRequest[AdGroups, None], wire_name="query"):
    """List queued jobs in order of id."""

    selection: Selection
    projection: Sequence[str] | None = None  # the names or expressions that will be used
    limit: int | None = None
    as_stored: bool = False  # with URLs' secrets, and the formula of `request_memory = auto`


class QueryHistory(StreamRequest[AdGroups, None], wire_name="history"):
    """List jobs that have left the queue, newest first. Fields are as in `QueryJobs`."""

    selection: Selection
    projection: Sequence[str] | None = None
    limit: int | None = None
    since: str = ""  # stop at the first job for which this is true
    scan_limit: int | None = None
    forwards: bool = False
    as_stored: bool = False


class SummarizeQueue(ClientRequest[QueueSummary], wire_name="summarize"):
    """Count queued jobs by batch and status."""

    selection: Selection
    totals_only: bool = False


class ActOnJobs(ClientRequest[ActionResult], wire_name="act"):
    """Remove, hold, release, suspend, continue or vacate jobs."""

    action: Action
    selection: Selection
    reason: str = ""  # replaces "via condor_hold" and the like
    subcode: int = 0


class EditJobs(ClientRequest[ActionResult], wire_name="edit"):
    """Set attributes of queued jobs."""

    selection: Selection
    changes: _Attributes


class PeekAtJob(ClientRequest[tuple[int, bytes]], wire_name="peek"):
    """Read from a running job's file. The reply is where the bytes begin, and the bytes."""

    job: JobId
    source: PeekSource
    name: str  # for "file" and "folder"
    offset: int | None  # None: the file's last bytes
    limit: int  # the schedd sends 1 MiB at most


class FindUnmatchable(ClientRequest[list[tuple[JobId, int]]], wire_name="unsuited"):
    """Find jobs that no machine could ever run: one of each autocluster, and their number."""

    clusters: Sequence[int]


class GetLatestClusters(
    ClientRequest[tuple[list[int], list[int]]], wire_name="latest_clusters", version=2
):
    """List the caller's clusters, newest first and without DAGs' nodes; then the watched ones."""


class NoteWatched(ClientRequest[None], wire_name="note_watched", version=2):
    """Record that `kuntur watch` has reported the end of these clusters."""

    clusters: Sequence[int]
