"""Sorting jobs into lists of like ones, so that a decision about one holds for them all."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from itertools import groupby, islice
from operator import attrgetter

from .job import Job, alike
from .pacing import TURN_SECONDS

_PIECE_JOBS = 2000

Reads = Callable[[Job], frozenset[str] | None]


def in_pieces(jobs: Iterable[Job]) -> Iterator[list[Job]]:
    """Neighbours of one cluster, as many as are quickly dealt with."""
    for _, run in groupby(jobs, attrgetter("cluster")):
        while piece := list(islice(run, _PIECE_JOBS)):
            yield piece


def agreeing(
    jobs: list[Job], reads: Reads, keys: frozenset[str] = frozenset()
) -> Iterator[list[Job]]:
    """`alike`, where a job's own formulas may lead to more attributes.

    `reads` gives all the keys that the decision about a job depends on; None if that is unknown.
    """
    for like in alike(jobs, keys):
        read = reads(like[0]) if len(like) > 1 else keys
        if read is None:
            yield from ([job] for job in like)
        elif read <= keys:
            yield like
        else:
            yield from agreeing(like, reads, keys | read)


async def agreeing_in_turns(jobs: list[Job], reads: Reads) -> AsyncIterator[list[Job]]:
    """`agreeing`, with pauses. Jobs change during a pause, so the rest are then sorted anew."""
    while jobs:
        given: set[Job] = set()
        deadline = 0.0  # the sorting does not count, or there might be time for little else
        for like in agreeing(jobs, reads):
            deadline = deadline or time.monotonic() + TURN_SECONDS
            yield like
            given.update(like)
            if time.monotonic() > deadline:
                break
        else:
            return
        jobs = [job for job in jobs if job not in given]
        await asyncio.sleep(0)
