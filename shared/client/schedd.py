"""The schedd's services, as methods. Those about jobs are here."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ..config import Config
from ..job.ids import JobId
from .caller import chained_ads, whole
from .connection import NoPoolError, RefusedError
from .pool_services import PoolServices
from .requests import (
    EVERY_JOB,
    Action,
    ActionResult,
    Batch,
    PeekSource,
    ScheddInfo,
    Selection,
    Summary,
)

if TYPE_CHECKING:  # condor_q starts a tenth sooner without them
    from ..classad import Attributes, ClassAd
    from ..eventlog.events import Event
    from ..job.cluster import Cluster
    from ..job.consumption import Consumption
    from .browsing import KeptFile
    from .standing import Crowd

_RECOVERY_SECONDS = 60
_PIECE_JOBS = 2000
_PIECE_CHARACTERS = 2**21


class ForeignFileError(RefusedError):
    """A job's stdout or stderr was last written before or after that job's time."""


class Schedd(PoolServices):
    """A connection, made on first use. One thread at a time may use it."""

    def __init__(
        self, name: str | None = None, pool: str | None = None, config: Config | None = None
    ) -> None:
        """`name` and `pool` are HTCondor's -name and -pool; by default this host's own."""
        super().__init__(name, pool, config)
        self._staged: dict[int, int] = {}  # by cluster, how many jobs have been sent

    def in_pool(self, pool: str) -> Schedd:
        """The same caller, asking about a pool that this host flocks to."""
        return Schedd(pool=pool, config=self.config)

    def info(self) -> ScheddInfo:
        return ScheddInfo(*self._call("info"))

    def new_cluster(self) -> int:
        """Reserve a cluster id for a `submit` on this connection."""
        return int(self._call("new_cluster"))

    def stage(self, cluster: Cluster) -> None:
        """Send ahead the jobs that a cluster has so far; the schedd takes them in meanwhile."""
        if cluster.id not in self._staged:
            self._call("stage_cluster", cluster=cluster.id, ad=cluster.ad)
        for jobs in _pieces(cluster.jobs[self._staged.get(cluster.id, 0) :]):
            self._post("stage_jobs", cluster=cluster.id, jobs=jobs)
        self._staged[cluster.id] = len(cluster.jobs)

    def submit(self, clusters: Sequence[Cluster]) -> None:
        """Queue all the clusters or none; on return they are on disk and in their event logs."""
        for cluster in clusters:
            self.stage(cluster)
        self._staged.clear()
        try:
            self._call("commit_clusters")
        except NoPoolError:
            if clusters:
                self._learn_fate(clusters[0].id)

    def query(
        self,
        selection: Selection = EVERY_JOB,
        projection: Sequence[str] | None = None,
        limit: int | None = None,
        *,
        as_stored: bool = False,
    ) -> Iterator[ClassAd]:
        """Queued jobs in order of id. A projection lists the names or expressions to be used.

        `as_stored` gives the formula of `request_memory = auto`, and not what it comes to now.
        """
        parts = self._request(
            "query", selection=selection, projection=projection, limit=limit, as_stored=as_stored
        )
        return chained_ads(parts)

    def history(
        self,
        selection: Selection = EVERY_JOB,
        projection: Sequence[str] | None = None,
        limit: int | None = None,
        *,
        since: str = "",
        scan_limit: int | None = None,
        forwards: bool = False,
        as_stored: bool = False,
    ) -> Iterator[ClassAd]:
        """Jobs that left the queue, newest first, up to the first for which `since` is true."""
        parts = self._request(
            "history",
            selection=selection,
            projection=projection,
            limit=limit,
            since=since,
            scan_limit=scan_limit,
            forwards=forwards,
            as_stored=as_stored,
        )
        return chained_ads(parts)

    def find(self, job: JobId) -> ClassAd | None:
        """In the queue, or else in the history."""
        selection = Selection(jobs=[job])
        return next(iter(list(self.query(selection)) or list(self.history(selection))), None)

    def summarize(self, selection: Selection = EVERY_JOB, *, totals_only: bool = False) -> Summary:
        batches, *counts = self._call("summarize", selection=selection, totals_only=totals_only)
        return Summary(
            [Batch._make([*batch[:-2], JobId(*batch[-2]), JobId(*batch[-1])]) for batch in batches],
            *counts,
        )

    def act(
        self, action: Action, selection: Selection, reason: str = "", subcode: int = 0
    ) -> ActionResult:
        """`kill` is a vacate with no time to save; `reason` replaces "via condor_hold" etc."""
        counts = self._call(
            "act", action=action, selection=selection, reason=reason, subcode=subcode
        )
        return ActionResult(*counts)

    def edit(self, selection: Selection, changes: Attributes) -> ActionResult:
        return ActionResult(*self._call("edit", selection=selection, changes=changes))

    def peek(
        self, job: JobId, source: PeekSource, name: str, offset: int | None, limit: int
    ) -> tuple[int, bytes]:
        """Up to `limit` bytes (1 MiB at most) of a running job's file, and where they begin.

        `name` is for the source "file". With no `offset`, the bytes are the file's last.
        """
        begin, data = self._call(
            "peek", job=job, source=source, name=name, offset=offset, limit=limit
        )
        return begin, data

    def kept_file(
        self, job: JobId, which: KeptFile, offset: int | None, limit: int, *, anyway: bool = False
    ) -> tuple[int, bytes]:
        """Like `peek`, for a queued or past job's file on the submit host.

        A file that seems to be another job's raises ForeignFileError, unless it is wanted `anyway`.
        """
        parts, (begin, doubt) = whole(
            self._request("kept_file", job=job, which=which, offset=offset, limit=limit)
        )
        if doubt and not anyway:
            raise ForeignFileError(doubt)
        return begin, b"".join(parts)

    def census(self, selection: Selection, stalled_after: int, dag: int = 0) -> list[Crowd]:
        """The named jobs and clusters, queued or past, and the queued nodes of `dag`."""
        from .standing import Crowd

        parts = self._request("census", selection=selection, dag=dag, stalled_after=stalled_after)
        return [Crowd.from_plain(plain) for part in parts for plain in part]

    def consumption(self, cluster: int) -> Consumption | None:
        """What its jobs requested and used. None if none has run to an exit."""
        from ..job.consumption import Consumption

        plain = self._call("consumption", cluster=cluster)
        return Consumption.from_plain(plain) if plain else None

    def begin_rerun(self) -> bool:
        """Whether this user's turn to rerun jobs is this connection's, until it is closed."""
        return bool(self._call("begin_rerun"))

    def latest_clusters(self) -> tuple[list[int], list[int]]:
        """The caller's, newest first and without DAGs' nodes; then those noted as watched."""
        latest, watched = self._call("latest_clusters")
        return latest, watched

    def note_watched(self, clusters: Sequence[int]) -> None:
        self._call("note_watched", clusters=clusters)

    def unsuited(self, clusters: Sequence[int]) -> dict[JobId, int]:
        """Each kind of job that no machine could ever run: one of them, and their number."""
        return {JobId(*job): count for job, count in self._call("unsuited", clusters=clusters)}

    def events(
        self, clusters: Sequence[int] = (), after: str | None = None, dag: int = 0
    ) -> Iterator[tuple[str, list[Event]]]:
        """Follow job events, of some clusters or of all, as (position, events), for ever.

        `after` is an earlier position, "0" for the oldest event kept, or None for now. The first
        item comes at once, and another at least every second, even if it holds no event.
        With `dag`, the events are those of its nodes and of `clusters`, and may be rarer.
        """
        from ..eventlog.events import Event, EventType

        for position, events in self._request("events", clusters=clusters, after=after, dag=dag):
            yield position, [Event(EventType(kind), *rest) for kind, *rest in events]

    def job_events(self, job: JobId) -> list[Event]:
        """Those that the event stream still has, oldest first."""
        from ..eventlog.events import Event, EventType

        return [Event(EventType(kind), *rest) for kind, *rest in self._call("job_events", job=job)]

    def _learn_fate(self, cluster: int) -> None:
        deadline = time.monotonic() + _RECOVERY_SECONDS
        while time.monotonic() < deadline:
            try:
                if self._call("was_submitted", cluster=cluster):
                    return
                raise RefusedError("The schedd restarted, and nothing was queued. Submit again.")
            except NoPoolError:
                time.sleep(0.2)
        raise NoPoolError(
            f"The schedd went away during the submission. Once it is back, `condor_q {cluster}` "
            "shows whether the jobs were queued."
        )


def _pieces(jobs: list[Attributes]) -> Iterator[list[Attributes]]:
    piece: list[Attributes] = []
    size = 0
    for job in jobs:
        piece.append(job)
        size += sum(map(len, job.values()))
        if len(piece) == _PIECE_JOBS or size > _PIECE_CHARACTERS:
            yield piece
            piece, size = [], 0
    if piece:
        yield piece
