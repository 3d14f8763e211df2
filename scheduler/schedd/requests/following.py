"""Requests that follow a job as it runs: its events, and its files."""

import time

from ....shared.client.requests import PeekSource
from ....shared.job.ids import JobId
from ...event_stream import Entry
from ..event_feed import QUIET_SECONDS
from ..job import SUBMIT_HOST
from .checks import RequestError
from .session import Session

_MAX_PEEK_BYTES = 2**20


async def events(session: Session, clusters: list[int], after: str | None, dag: int = 0) -> None:
    services = session.services
    await services.clerk.journal.stored()
    position = after or services.clerk.journal.last_event or "0"
    if not position.replace("-", "", 1).isdecimal() or len(position) > 32:
        raise RequestError(f"{position!r} is not a position in the event stream.")
    wanted = {str(cluster) for cluster in clusters}

    def is_wanted(fields: dict[str, str]) -> bool:
        if dag and fields.get("dag") == str(dag):
            return True
        return fields["job"].partition(".")[0] in wanted or not (wanted or dag)

    await session.send_part([position, []])
    spoke = time.monotonic()
    while True:
        entries = await services.feed.after(position)
        position = entries[-1][0] if entries else position
        found = [
            event
            for _, fields in entries
            if is_wanted(fields)
            for event in Entry.from_fields(fields).events()
        ]
        # A busy queue must not wake every DAG for every job. A rare part shows who has gone.
        if found or not dag or time.monotonic() - spoke >= QUIET_SECONDS:
            await session.send_part([position, found])
            spoke = time.monotonic()


async def peek(
    session: Session, job: JobId, source: PeekSource, name: str, offset: int | None, limit: int
) -> tuple[int, bytes]:
    services = session.services
    found = services.clerk.queue.find(job)
    if found is None:
        raise RequestError(f"Job {job} not found.")
    session.check_owner(job, found.cluster.owner)
    attempt = services.clerk.gangs.first_running(found) if found.cluster.is_gang else found.attempt
    if attempt is None or not (found.attempt and found.attempt.executed):
        raise RequestError(f"Job {job} is not running.")
    limit = max(0, min(limit, _MAX_PEEK_BYTES))
    if attempt.machine == SUBMIT_HOST:
        confined = session.login is not None
        return await services.local_jobs.peek(found, source, name, offset, limit, confined)
    return await services.machines.peek(attempt, source, name, offset, limit)
