"""How a program says which jobs it means."""

import re
from collections.abc import Iterable
from typing import NamedTuple, Self, TypeAlias

from ...shared.client import Selection
from ...shared.job.ids import JobId

Jobs: TypeAlias = JobId | int | str | Iterable[JobId | int | str]

_ID = re.compile(r"([0-9]{1,18})(?:\.([0-9]{1,18}))?")


class Named(NamedTuple):
    """Single jobs and whole clusters. Unlike a `Selection`, an empty one means no job."""

    jobs: frozenset[JobId] = frozenset()
    clusters: frozenset[int] = frozenset()

    @classmethod
    def of(cls, given: Jobs) -> Self:
        if type(given) is tuple and list(map(type, given)) == [int, int]:
            raise TypeError(f"{given} is ambiguous: write JobId{given}, or a list of clusters")
        if isinstance(given, JobId | int | str | bytes):
            ids = [_read(given)]
        else:
            ids = [_read(name) for name in given]
        return cls(
            frozenset(name for name in ids if isinstance(name, JobId)),
            frozenset(name for name in ids if isinstance(name, int)),
        )

    @property
    def is_empty(self) -> bool:
        return not (self.jobs or self.clusters)

    def includes(self, job: JobId) -> bool:
        return job.cluster in self.clusters or job in self.jobs

    def every_cluster(self) -> list[int]:
        return sorted(self.clusters | {job.cluster for job in self.jobs})

    def selection(self, constraint: str = "") -> Selection:
        if self.is_empty:
            return Selection(constraint="false")
        return Selection(sorted(self.jobs), sorted(self.clusters), constraint=constraint)


def select(jobs: Jobs | None, constraint: str) -> Selection:
    if jobs is None:
        return Selection(constraint=constraint)
    return Named.of(jobs).selection(constraint)


def _read(name: object) -> JobId | int:
    if isinstance(name, JobId):
        return name
    if isinstance(name, bool) or not isinstance(name, int | str):
        raise TypeError(f"expected a JobId, a cluster's number or text like '12.3', not {name!r}")
    if not (match := _ID.fullmatch(str(name).strip())):
        raise ValueError(f"{name!r} is neither a job like '12.3' nor a cluster like 12")
    return JobId(int(match[1]), int(match[2])) if match[2] else int(match[1])
