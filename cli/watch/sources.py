"""Which event logs to follow, and which of the clusters in them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...shared.classad import ClassAd, literal
from ...shared.client import Schedd, Selection

_PROJECTION = ["ClusterId", "UserLog", "Iwd", "JobBatchName"]


class Wanted(NamedTuple):
    """Jobs that fit any of these are watched."""

    users: Sequence[str] = ()
    clusters: Sequence[int] = ()
    batches: Sequence[str] = ()
    larger_than: int | None = None


class Sources:
    def __init__(self, files: Iterable[str] = (), larger_than: int | None = None) -> None:
        # The clusters to watch in each log; None for all of them, past and future.
        self.logs: dict[str, set[int] | None] = dict.fromkeys(map(os.path.abspath, files))
        self.batch_names: dict[int, str] = {}
        self.without_log: set[int] = set()
        self._lowest = larger_than or 0

    def includes(self, log: str, cluster: int) -> bool:
        chosen = self.logs[log]
        return cluster >= self._lowest if chosen is None else cluster in chosen

    def add(self, jobs: Iterable[ClassAd], whole_logs: bool) -> None:
        for job in jobs:
            cluster = job.integer("ClusterId")
            self.batch_names[cluster] = job.string("JobBatchName")
            log = os.path.abspath(os.path.join(job.string("Iwd"), job.string("UserLog")))
            if not job.string("UserLog") or log == os.devnull:
                self.without_log.add(cluster)
            elif whole_logs:
                self.logs[log] = None
            elif (chosen := self.logs.setdefault(log, set())) is not None:
                chosen.add(cluster)

    def find(self, schedd: Schedd, wanted: Wanted) -> None:
        """Add the logs of the wanted jobs; of the caller's own if none is named."""
        if wanted == Wanted():
            wanted = Wanted(users=[schedd.info().user])
        for selection, whole_logs in _selections(wanted):
            self.add(schedd.query(selection, _PROJECTION), whole_logs)
        # Short jobs may be over before the watch begins.
        if gone := [cluster for cluster in wanted.clusters if cluster not in self.batch_names]:
            self.add(schedd.history(Selection(clusters=gone), _PROJECTION), whole_logs=False)


def _selections(wanted: Wanted) -> Iterator[tuple[Selection, bool]]:
    if wanted.users:
        yield Selection(owners=wanted.users), True
    if wanted.larger_than is not None:
        yield Selection(constraint=f"ClusterId >= {wanted.larger_than}"), True
    if wanted.clusters:
        yield Selection(clusters=wanted.clusters), False
    if wanted.batches:
        names = literal(list(wanted.batches))
        yield Selection(constraint=f"member(JobBatchName, {names})"), False
