"""The requests that read the schedd's stream of job events."""

from collections.abc import Sequence

from ...eventlog.events import Event
from ...job.ids import JobId
from .request import ClientRequest, StreamRequest


class FollowEvents(StreamRequest[tuple[str, list[Event]], None], wire_name="events"):
    """Follow job events for ever. Each part is a position, and the events up to it.

    The first part comes at once, and another at least every second, even if it holds no event.
    """

    clusters: Sequence[int] = ()  # if empty and there is no `dag`, all
    after: str | None = None  # an earlier position, "0" for the oldest event kept, or None for now
    dag: int = 0  # adds the events of this DAG's nodes; empty parts are then rarer


class GetJobEvents(ClientRequest[list[Event]], wire_name="job_events"):
    """Ask for one job's events, oldest first, as far as the stream still has them."""

    job: JobId
