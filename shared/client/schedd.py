"""The schedd's services, as methods."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from ..config import Config, load_config
from ..config.settings import pool as pool_settings
from ..job.ids import JobId
from .connection import Connection, NoPoolError, RefusedError
from .requests import (
    EVERY_JOB,
    SOCKET_NAME,
    AccountEdit,
    Action,
    ActionResult,
    AdKind,
    AfterDrain,
    Batch,
    PeekSource,
    ScheddInfo,
    Selection,
    Speed,
    Summary,
)

if TYPE_CHECKING:  # condor_q starts a tenth sooner without them
    from ..classad import Attributes, ClassAd
    from ..eventlog.events import Event
    from ..job.cluster import Cluster
    from ..job.consumption import Consumption
    from .browsing import KeptFile
    from .standing import Crowd, Prospect

_RESTART_SECONDS = 10
_RECOVERY_SECONDS = 60
_PIECE_JOBS = 2000
_PIECE_CHARACTERS = 2**21


class Schedd:
    """A connection, made on first use. One thread at a time may use it."""

    def __init__(
        self, name: str | None = None, pool: str | None = None, config: Config | None = None
    ) -> None:
        """`name` and `pool` are HTCondor's -name and -pool; by default this host's own."""
        self.config = config or load_config()
        self._target = {"name": name, "pool": pool} if name or pool else None
        self._idle: Connection | None = None
        self._staged: dict[int, int] = {}  # by cluster, how many jobs have been sent

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._idle is not None:
            self._idle.close()
            self._idle = None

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
    ) -> Iterator[ClassAd]:
        """Queued jobs in order of id. A projection lists the names or expressions to be used."""
        parts = self._request("query", selection=selection, projection=projection, limit=limit)
        return _chained_ads(parts)

    def history(
        self,
        selection: Selection = EVERY_JOB,
        projection: Sequence[str] | None = None,
        limit: int | None = None,
        *,
        since: str = "",
        scan_limit: int | None = None,
        forwards: bool = False,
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
        )
        return _chained_ads(parts)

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

    def ads(
        self, kind: AdKind, constraint: str = "", hosts: Sequence[str] = ()
    ) -> Iterator[ClassAd]:
        """What the pool's collector holds. `hosts`, with or without domains, narrow the slots."""
        return _chained_ads(self._request("ads", kind=kind, constraint=constraint, hosts=hosts))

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
        self, job: JobId, which: KeptFile, offset: int | None, limit: int
    ) -> tuple[int, bytes]:
        """Like `peek`, for a queued or past job's file on the submit host."""
        parts, begin = _whole(
            self._request("kept_file", job=job, which=which, offset=offset, limit=limit)
        )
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

    def prospects(self, groups: Sequence[str]) -> dict[str, Prospect]:
        """The negotiator's word on groups of waiting jobs, as far as it has heard of them."""
        from .standing import Prospect

        answer = self._call("prospects", groups=groups)
        return {group: Prospect.from_plain(plain) for group, plain in answer.items()}

    def begin_rerun(self) -> bool:
        """Whether this user's turn to rerun jobs is this connection's, until it is closed."""
        return bool(self._call("begin_rerun"))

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

    def metrics(self) -> bytes:
        """In Prometheus's text format."""
        return bytes(self._call("metrics"))

    def accounts(self) -> list[ClassAd]:
        """The negotiator's record of each accounting group, followed by those of its users."""
        from ..classad import ClassAd

        return [ClassAd(ad) for ad in self._call("accounts")]

    def edit_account(self, edit: AccountEdit, name: str = "", value: float = 0.0) -> None:
        """On return the change is in force, and stored."""
        self._call("edit_account", edit=edit, name=name, value=value)

    def reschedule(self) -> None:
        self._call("reschedule")

    def drain(self, machine: str, speed: Speed, reason: str, then: AfterDrain) -> str:
        """Returns the drain's id, once the machine has stored it."""
        return str(self._call("drain", machine=machine, speed=speed, reason=reason, then=then))

    def cancel_drain(self, machine: str, drain_id: str = "") -> None:
        self._call("cancel_drain", machine=machine, drain_id=drain_id)

    def take_back(self, machine: str) -> None:
        """End the spell for which a machine is set aside: the caller's, or a superuser's all."""
        self._call("take_back", machine=machine)

    def vacate_slots(self, machine: str, slots: Sequence[str] | None, at_once: bool) -> None:
        """Evict the jobs in these slots of a machine, or in all."""
        self._call("vacate_slots", machine=machine, slots=slots, at_once=at_once)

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

    def _call(self, request: str, /, **arguments: object) -> Any:
        return _final_value(self._request(request, **arguments))

    def _post(self, request: str, /, **arguments: object) -> None:
        with self._connection() as connection:
            connection.post(request, arguments)

    def _request(self, request: str, /, **arguments: object) -> Generator[Any, None, Any]:
        with self._connection() as connection:
            return (yield from connection.request(request, arguments))

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        # It is taken while an answer is read, so a query may be acted on as it streams.
        connection, self._idle = self._idle or self._connect(), None
        try:
            yield connection
        except BaseException:
            connection.close()
            raise
        self.close()
        self._idle = connection

    def _connect(self) -> Connection:
        connection = Connection(self.config[pool_settings.RUN] / SOCKET_NAME, _RESTART_SECONDS)
        self._introduce(connection)
        if self._target:
            _final_value(connection.request("locate", dict(self._target)))
        return connection

    def _introduce(self, connection: Connection) -> None:
        """The kernel says who calls, unless a subclass has other credentials."""


def _whole(answer: Generator[Any, None, Any]) -> tuple[list[Any], Any]:
    parts = []
    try:
        while True:
            parts.append(next(answer))
    except StopIteration as end:
        return parts, end.value


def _final_value(answer: Generator[Any, None, Any]) -> Any:
    try:
        while True:
            next(answer)
    except StopIteration as end:
        return end.value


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


def _chained_ads(parts: Iterator[list[tuple[Attributes, list[Attributes]]]]) -> Iterator[ClassAd]:
    from ..classad import ClassAd

    for families in parts:
        for shared, members in families:
            parent = ClassAd(shared)
            for own in members:
                yield ClassAd(own, parent)
