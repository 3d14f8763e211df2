"""Stores a submission, which is staged in pieces, committed by one write, and then published."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile

from ..jobs import Job, QueuedCluster, in_pieces, size_of
from ..lifecycle import log_entries
from ..pacing import Turn
from ..storage.journal import QueueJournal
from ..storage.layout import RedisLayout
from .index import QueueSizes

_ENTRIES_PER_COMMIT = 1000  # jobs with a log each have an entry each
_JOBS_PER_ABANDONING = 10_000


@dataclass(eq=False)
class SubmissionIntake:
    """Stores a new cluster for a submit request, and hands it to `admit` when it is whole."""

    sizes: QueueSizes
    journal: QueueJournal
    layout: RedisLayout
    address: str
    admit: Callable[[QueuedCluster, list[Job]], None]

    def stage_cluster(self, cluster: QueuedCluster) -> None:
        self.sizes.add(cluster, size_of(cluster.ad.own()))
        self.journal.write(*self.layout.stage_cluster(cluster))

    def stage_jobs(self, cluster: QueuedCluster, jobs: list[Job]) -> None:
        cluster.size += len(jobs)
        self.sizes.add(cluster, sum(job.size for job in jobs))
        self.journal.write(self.layout.staged_size(cluster), *self.layout.new_jobs(jobs))

    def abandon_staged(self, cluster_id: int, size: int) -> None:
        """Delete a staged cluster, in pieces so that other commits get their turn.

        A new schedd would start over.
        """
        self.sizes.drop(cluster_id)
        kept = max(0, size - _JOBS_PER_ABANDONING)
        self.journal.write(*self.layout.drop_procs(cluster_id, range(kept, size)))
        if kept:
            self.journal.when_stored(partial(self.abandon_staged, cluster_id, kept))
        else:
            self.journal.write(*self.layout.drop_clusters([cluster_id]))

    def close(self, cluster: QueuedCluster) -> None:
        """Record that a staged cluster has all its jobs."""
        total = {"TotalSubmitProcs": str(cluster.size)}
        cluster.ad.update(total)
        self.journal.write(*self.layout.save_cluster(cluster, total))

    def commit(self, *clusters: QueuedCluster) -> None:
        """Make the one write that queues clusters, even if the next schedd must publish them."""
        self.journal.write(*self.layout.commit_clusters(clusters))

    async def publish(self, cluster: QueuedCluster, jobs: list[Job], logged: int = 0) -> bool:
        """Log a committed cluster's submit events from ProcId `logged` on, then let its jobs in.

        Returns whether any event may be bound for an event log.
        """
        unstored, has_logs, turn = 0, cluster.is_materialized_late, Turn()
        unlogged = dropwhile(lambda job: job.id.proc < logged, jobs)
        for piece in () if cluster.is_materialized_late else in_pieces(unlogged):
            if unstored >= _ENTRIES_PER_COMMIT or (unstored and turn.is_over):
                self.journal.write(self.layout.logged_before(cluster, piece[0].id.proc))
                await self.journal.stored()
                unstored, turn = 0, Turn()
            new_entries = log_entries.submit_entries(piece, self.address, time.time())
            self.journal.write(*map(self.layout.event, new_entries))
            unstored += len(new_entries)
            has_logs = has_logs or any(entry.logs for entry in new_entries)
        self.journal.write(self.layout.published(cluster))
        self.admit(cluster, jobs)
        return has_logs
