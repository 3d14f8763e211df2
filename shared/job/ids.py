"""Job ids, and runs of consecutive ones."""

from collections.abc import Iterable
from typing import NamedTuple, Self


class JobId(NamedTuple):
    """A job's ClusterId and ProcId, written as `12.3`."""

    cluster: int
    proc: int

    def __str__(self) -> str:
        return f"{self.cluster}.{self.proc}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `12.3`; raises ValueError for anything else."""
        cluster, proc = text.split(".")
        return cls(int(cluster), int(proc))


Span = tuple[int, int, int]  # a cluster, a first ProcId, and how many follow on from it


def to_spans(jobs: Iterable[JobId]) -> list[Span]:
    """Sorted ids as runs of consecutive ones."""
    spans: list[Span] = []
    for cluster, proc in jobs:
        if spans and (last := spans[-1])[0] == cluster and last[1] + last[2] == proc:
            spans[-1] = cluster, last[1], last[2] + 1
        else:
            spans.append((cluster, proc, 1))
    return spans


def from_spans(spans: Iterable[Span]) -> list[JobId]:
    return [JobId(c, proc) for c, first, count in spans for proc in range(first, first + count)]
