"""Treats many jobs of a cluster as one: one evaluation, one change of their rows, one event."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import TypeVar

from ...shared.classad import Attributes, ClassAd
from ...shared.classad.memo import with_inputs
from .jobs import SEPARATOR, Job, RowShape, partition_by

Result = TypeVar("Result")


def evaluate_by_class(
    jobs: list[Job], function: Callable[[ClassAd], Result]
) -> Iterator[tuple[Result, list[Job]]]:
    """Yield the function's result for each class of jobs that agree in all that it has read.

    It is called late, so the caller may change the jobs that it has been given.
    """
    pending = [jobs]
    while pending:
        jobs = pending.pop()
        if len(jobs) == 1:
            yield function(jobs[0].ad), jobs
            continue
        result, keys = with_inputs(function, jobs[0].ad)
        first, *others = ([job] for job in jobs) if keys is None else partition_by(jobs, keys)
        pending += reversed(others)
        yield result, first


def jobs_where(jobs: list[Job], test: Callable[[ClassAd], object]) -> list[Job]:
    """Return those of one cluster's jobs whose ads pass the test."""
    if len(jobs) == 1:
        return jobs if test(jobs[0].ad) else []
    return [job for passes, like in evaluate_by_class(jobs, test) if passes for job in like]


def consecutive_runs(jobs: list[Job], limit: int) -> Iterator[list[Job]]:
    """Cut jobs that are in order of ProcId wherever one is missing, and after `limit` jobs."""
    for start in range(0, len(jobs), limit):
        part = jobs[start : start + limit]
        if part[-1].id.proc - part[0].id.proc < len(part):
            yield part
            continue
        for _, run in groupby(enumerate(part), lambda pair: pair[1].id.proc - pair[0]):
            yield [job for _, job in run]


def change_rows(jobs: list[Job], changed: Attributes, dropped: Iterable[str]) -> None:
    """Set and delete the same own attributes in each job. Packed jobs stay packed."""
    texts, dropped = list(changed.values()), tuple(dropped)
    for shape, (first, *others) in groupby(jobs, attrgetter("shape")):
        _change_ad(first, changed, dropped)
        if shape is None or shape.expands or first.shape is None:
            for job in others:
                _change_ad(job, changed, dropped)
        elif others:
            pick = _picker(shape, tuple(changed), first.shape)
            for job in others:
                job.shape = first.shape
                job.row = SEPARATOR.join(pick(job.row.split(SEPARATOR) + texts))


def _change_ad(job: Job, changed: Attributes, dropped: tuple[str, ...]) -> None:
    ad = job.open_ad()
    ad.update(changed)
    for name in dropped:
        ad.delete(name)
    job.repack()


@lru_cache(maxsize=64)
def _picker(
    old: RowShape, changed: tuple[str, ...], new: RowShape
) -> Callable[[list[str]], Iterable[str]]:
    """Return what picks a new row's texts out of the old row's, followed by the changed ones."""
    places = {name.lower(): place for place, name in enumerate((*old.names, *changed))}
    wanted = [places[name.lower()] for name in new.names]
    return itemgetter(*wanted) if len(wanted) > 1 else lambda texts: [texts[wanted[0]]]
