"""Sorting jobs into lists of like ones, so that a decision about one holds for them all."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice
from operator import attrgetter

from .job import Job, alike

_PIECE_JOBS = 2000


def in_pieces(jobs: Iterable[Job]) -> Iterator[list[Job]]:
    """Neighbours of one cluster, as many as are quickly dealt with."""
    for _, run in groupby(jobs, attrgetter("cluster")):
        while piece := list(islice(run, _PIECE_JOBS)):
            yield piece


def agreeing(
    jobs: list[Job],
    reads: Callable[[Job], frozenset[str] | None],
    keys: frozenset[str] = frozenset(),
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
