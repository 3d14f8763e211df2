"""A cluster's way into the queue: staged in pieces, committed by one write, then published."""

import time
from functools import partial
from itertools import dropwhile
from typing import TYPE_CHECKING

from .job import Job, Place, QueuedCluster
from .lifecycle import entries
from .likeness import in_pieces
from .rows import size_of
from .storage.layout import Layout

if TYPE_CHECKING:
    from .clerk import Clerk

_ENTRIES_PER_COMMIT = 1000  # jobs with a log each have an entry each
_JOBS_PER_ABANDONING = 10_000


class Intake:
    def __init__(self, clerk: "Clerk", layout: Layout, unlogged: dict[int, int]) -> None:
        """`unlogged` is where an earlier schedd left off in publishing each of some clusters."""
        self._clerk = clerk
        self._journal = clerk.journal
        self._sizes = clerk.queue.sizes
        self._layout = layout
        self._unlogged = unlogged
        self._unpublished: list[tuple[QueuedCluster, list[Job]]] = []

    def restore(self, cluster: QueuedCluster, jobs: list[Job]) -> None:
        """Take in what an earlier schedd stored."""
        queued = sum(job.size for job in jobs if job.place is not Place.HISTORY)
        self._sizes.add(cluster, size_of(cluster.ad.own()) + queued)
        if cluster.id in self._unlogged:
            self._unpublished.append((cluster, jobs))
        else:
            self._clerk.restore(cluster, jobs)

    async def finish_publishing(self) -> None:
        """What an earlier schedd had only committed. The observers must be in place by now."""
        while self._unpublished:
            cluster, jobs = self._unpublished.pop(0)
            await self.publish(cluster, jobs, self._unlogged[cluster.id])

    def stage_cluster(self, cluster: QueuedCluster) -> None:
        self._sizes.add(cluster, size_of(cluster.ad.own()))
        self._journal.write(*self._layout.stage_cluster(cluster))

    def stage_jobs(self, cluster: QueuedCluster, jobs: list[Job]) -> None:
        cluster.size += len(jobs)
        self._sizes.add(cluster, sum(job.size for job in jobs))
        self._journal.write(self._layout.staged_size(cluster), *self._layout.new_jobs(jobs))

    def abandon_staged(self, cluster_id: int, size: int) -> None:
        """In pieces, so that other commits get their turn. A new schedd would start over."""
        self._sizes.drop(cluster_id)
        kept = max(0, size - _JOBS_PER_ABANDONING)
        self._journal.write(*self._layout.drop_procs(cluster_id, range(kept, size)))
        if kept:
            self._journal.then(partial(self.abandon_staged, cluster_id, kept))
        else:
            self._journal.write(*self._layout.drop_cluster(cluster_id))

    def commit(self, cluster: QueuedCluster) -> None:
        """With this write a staged cluster is queued, even if the next schedd must publish it."""
        cluster.stored = cluster.size
        self._clerk.revise_cluster(cluster, {"TotalSubmitProcs": cluster.size})
        self._journal.write(*self._layout.commit_cluster(cluster))

    async def publish(self, cluster: QueuedCluster, jobs: list[Job], logged: int = 0) -> None:
        """Log a committed cluster's submit events from ProcId `logged` on, then let its jobs in."""
        unstored = 0
        unlogged = dropwhile(lambda job: job.id.proc < logged, jobs)
        for piece in () if cluster.is_materialized_late else in_pieces(unlogged):
            if unstored >= _ENTRIES_PER_COMMIT:
                self._journal.write(self._layout.logged_before(cluster, piece[0].id.proc))
                await self._journal.stored()
                unstored = 0
            new_entries = list(entries.submit_entries(piece, self._clerk.address, time.time()))
            self._journal.write(*map(self._layout.event, new_entries))
            unstored += len(new_entries)
        self._journal.write(self._layout.published(cluster))
        self._clerk.admit(cluster, jobs)
