"""Which of some jobs have yet to end."""

from typing import NamedTuple

from ...shared.client import Schedd, Selection
from ...shared.eventlog.events import EventType
from ...shared.job.ids import JobId
from ...shared.job.status import JobStatus
from .naming import Named
from .querying import ID_ATTRIBUTES, id_of

LAST_EVENTS = (EventType.JOB_TERMINATED, EventType.JOB_ABORTED)
# Events tell of every end but that of a job removed before it entered the queue.
SURVEY_SECONDS = 30

# A removed job stays in the queue until its processes are gone, or for as long as it asks to.
_UNFINISHED = (
    f"JobStatus != {JobStatus.COMPLETED:d} && "
    f"(JobStatus != {JobStatus.REMOVED:d} || LeaveJobInQueue =!= true)"
)
_TRICKLES_IN = "JobMaterializeLimit =!= undefined || JobMaterializeMaxIdle =!= undefined"


class Survey(NamedTuple):
    unfinished: set[JobId]
    held: dict[JobId, str]  # with their reasons


def survey(schedd: Schedd, named: Named) -> Survey:
    found = Survey(set(), {})
    projection = [*ID_ATTRIBUTES, "JobStatus", "HoldReason"]
    for ad in schedd.query(named.selection(_UNFINISHED), projection):
        found.unfinished.add(id_of(ad))
        if ad.integer("JobStatus") == JobStatus.HELD:
            found.held[id_of(ad)] = ad.string("HoldReason")
    found.unfinished.update(_yet_to_end(schedd, named.jobs - found.unfinished))
    return found


def _yet_to_end(schedd: Schedd, absent: frozenset[JobId]) -> set[JobId]:
    """With max_materialize or max_idle, a job may be absent because its turn has not come."""
    clusters = sorted({job.cluster for job in absent})
    if not clusters:
        return set()
    trickling = Selection(clusters=clusters, constraint=f"({_TRICKLES_IN}) && {_UNFINISHED}")
    clusters = list({id_of(ad).cluster for ad in schedd.query(trickling, ID_ATTRIBUTES)})
    jobs = {job for job in absent if job.cluster in clusters}
    if jobs:
        ended = Selection(sorted(jobs), constraint=f"!({_UNFINISHED})")
        jobs.difference_update(map(id_of, schedd.query(ended, ID_ATTRIBUTES)))
        jobs.difference_update(map(id_of, schedd.history(Selection(ended.jobs), ID_ATTRIBUTES)))
    return jobs
