"""The requests with which `kuntur why` learns what the schedd and the negotiator know of jobs."""

from collections.abc import Sequence
from typing import NamedTuple

from ...classad import Attributes, ClassAd
from ...job.ids import JobId, Span
from ...job.usage import ClusterUsage
from .jobs import Selection
from .request import ClientRequest, StreamRequest


class SchedulingStatus(NamedTuple):
    """What the schedd knows of a job beyond its ad."""

    place: str  # "queue", "history", or "unborn" for a job that is not materialized yet
    autocluster: str = ""  # the name under which the negotiator is asked for its machines
    slot: str = ""  # that it has been matched with
    machine: str = ""  # of that slot; POOL/MACHINE in another pool, and empty on this host
    phase: str = ""  # as its machine last reported, or "backlog"
    by_policy: bool = False  # its machine suspended it
    setting: str = ""  # of the schedd, which allows no more jobs to start
    allowed: int = 0  # that setting's value
    flocks_to: Sequence[str] = ()
    rerun_as: int = 0  # the cluster in which it was queued again
    is_mixed: bool = False  # the jobs were of too many kinds to be told apart


class SimilarJobs(NamedTuple):
    """Jobs that are in the same state for the same reason, so that one ad explains them all."""

    jobs: list[JobId]  # in order
    ad: ClassAd  # the first one's, without its environment
    status: SchedulingStatus


class ReachedLimit(NamedTuple):
    """A concurrency limit, group quota or submitter's ceiling that has no room for one more job."""

    kind: str  # "limit", "quota" or "ceiling"
    name: str  # of the limit, the group or the submitter
    used: float
    allowed: float
    wanted: float


class SubmitterShare(NamedTuple):
    """A submitter's place in fair sharing."""

    submitter: str
    priority: float  # effective; lower is better
    cores: int  # in use


class MatchOutlook(NamedTuple):
    """What stands between an autocluster's idle jobs and a slot, as the negotiator sees it."""

    limits: list[ReachedLimit]
    own: SubmitterShare
    ahead: list[SubmitterShare]  # some of those with waiting jobs whose turn comes first
    own_ahead: int  # the submitter's own waiting jobs that come first
    reserved: list[str]  # machines that are being emptied for these jobs
    reserved_for_others: int  # slots
    fault: str = ""  # the internal error for which the negotiator passes them over


class ClassifyJobs(
    StreamRequest[list[tuple[list[Span], Attributes, SchedulingStatus]], None], wire_name="census"
):
    """Sort the named jobs and clusters, queued or past, into `SimilarJobs`."""

    selection: Selection
    dag: int  # adds the queued nodes of this DAG
    stalled_after: int  # the seconds without activity after which a running job counts as stalled


class GetMatchOutlooks(ClientRequest[dict[str, MatchOutlook]], wire_name="prospects", version=2):
    """Ask the negotiator about autoclusters. It leaves out those that it has not heard of."""

    groups: Sequence[str]  # their names


class GetClusterUsage(ClientRequest[ClusterUsage | None], wire_name="consumption"):
    """Ask what a cluster's jobs requested and used. The reply is None if none has exited."""

    cluster: int
