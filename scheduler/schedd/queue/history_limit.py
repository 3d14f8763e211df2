"""Keeps the history within the size that the site allows, by dropping its oldest jobs."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Container

import structlog

from ....shared.errors import KunturError
from ..history import History
from ..options import ScheddOptions
from ..pacing import in_turns
from .job_queue import JobQueue
from .outcomes import how_it_failed

_CHECK_SECONDS = 1
_JOBS_PER_STEP = 2000  # as many as one write adds, so that it keeps up
_LOW_WATER = 0.9  # of the limit; going below it spares a trim after each write

log = structlog.get_logger()


async def limit_history(queue: JobQueue, options: Callable[[], ScheddOptions]) -> None:
    while True:
        await asyncio.sleep(_CHECK_SECONDS)
        try:
            if dropped := await trim(queue.history, queue.index.clusters, options):
                log.info("history_trimmed", jobs=dropped)
        except KunturError as error:
            log.error("history_not_trimmed", error=str(error))


async def trim(
    history: History, queued: Container[int], options: Callable[[], ScheddOptions]
) -> int:
    """Drop jobs in short steps, between which the history serves others. Return their number."""
    dropped = 0
    while limit := options().max_history_bytes:
        used, count = await history.size()
        if used <= (limit * _LOW_WATER if dropped else limit):
            break
        # The newest job stays, since the positions of later ones follow from its own.
        step = min(math.ceil(count * (1 - limit * _LOW_WATER / used)), _JOBS_PER_STEP, count - 1)
        if step <= 0 or not (jobs := await history.oldest(step)):
            break
        failures = Counter(
            [job.id.cluster async for job in in_turns(jobs) if how_it_failed(job.ad)]
        )
        kept = {job.id.cluster for job in jobs if job.id.cluster in queued}
        await history.drop([job.id for job in jobs], failures, kept)
        dropped += len(jobs)
    return dropped
