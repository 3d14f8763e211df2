"""`Schedd`, the client that commands, DAGMan and the Python API use to reach a schedd.

Each request is described where it is declared, in `shared/protocol/client`. One that has no method
here is made with `Schedd.call`.
"""

from __future__ import annotations

import socket
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self, TypeVar

from ..config import Config
from ..job.ids import JobId, from_spans
from ..protocol.client import jobs as job_requests
from ..protocol.client.jobs import EVERY_JOB, Action, ActionResult, PeekSource, Selection
from ..protocol.client.pool import (
    AdKind,
    GetAccounts,
    GetScheddInfo,
    LocateSchedd,
    QueryAds,
    QuerySlots,
    ScheddInfo,
)
from ..protocol.client.request import ClientRequest, StreamRequest
from .connection import (
    NoPoolError,
    RefusedError,
    ScheddConnection,
    client_config,
    collect,
    connect,
    reason_for_delay,
)

if TYPE_CHECKING:  # condor_q starts a tenth sooner without them
    from ..classad import Attributes, ClassAd
    from ..classad.table import AdTable
    from ..eventlog.events import Event
    from ..job.submission import Cluster
    from ..protocol.client.diagnosis import SimilarJobs
    from ..protocol.client.web import SubmitHostFile

Reply = TypeVar("Reply")
Part = TypeVar("Part")

_RESTART_SECONDS = 10
_RECOVERY_SECONDS = 60
_PIECE_JOBS = 2000
_PIECE_CHARACTERS = 2**21
_POSTED_CHARACTERS = 2**16
_POSTED_REQUESTS = 100  # so few that their replies fit in a socket, unread


class ForeignFileError(RefusedError):
    """A job's stdout or stderr was last written before or after that job's time."""


class Schedd:
    """A client of a schedd. It connects on first use, and one thread at a time may use it."""

    def __init__(
        self, name: str | None = None, pool: str | None = None, config: Config | None = None
    ) -> None:
        """`name` and `pool` are HTCondor's -name and -pool; by default the submit host's own."""
        self.config = config or client_config()
        self.is_remote = bool(self.config.host)  # its host cannot see this computer's files
        self._target = LocateSchedd(name, pool) if name or pool else None
        self._idle: ScheddConnection | None = None
        self._explained: set[str] = set()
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

    def call(self, request: ClientRequest[Reply]) -> Reply:
        with self._connection() as connection:
            return connection.call(request)

    def stream(self, request: StreamRequest[Part, Reply]) -> Generator[Part, None, Reply]:
        """Yield the parts of the reply, and return its final value."""
        with self._connection() as connection:
            return (yield from connection.stream(request))

    def hand_over(self, request: ClientRequest[None]) -> socket.socket:
        """Make a request on a connection of its own, which is the caller's afterwards."""
        return self._connect().hand_over(request)

    def info(self) -> ScheddInfo:
        return self.call(GetScheddInfo())

    def other_host(self) -> str:
        """The submit host that -name or -pool leads to. Empty if that is this one."""
        if not self._target:
            return ""
        with Schedd(config=self.config) as local:
            info = self.info()
            return "" if info == local.info() else info.name.rpartition("@")[2]

    def ads(
        self, kind: AdKind, constraint: str = "", hosts: Sequence[str] = ()
    ) -> Iterator[ClassAd]:
        return chained_ads(self.stream(QueryAds(kind, constraint, hosts)))

    def slots(
        self, projection: Sequence[str], constraint: str = "", hosts: Sequence[str] = ()
    ) -> AdTable:
        """The slots, with at least what the expressions of `projection` read."""
        from ..classad.table import AdTable

        table = AdTable()
        try:
            for columns, whole in self.stream(QuerySlots(projection, constraint, hosts)):
                table.add_columns(columns)
                table.add_ads(chained_ads([whole]))
        except RefusedError:  # by an older schedd. Any other reason will be given again.
            return AdTable(self.ads("slots", constraint, hosts))
        return table

    def accounts(self) -> list[ClassAd]:
        from ..classad import ClassAd

        return [ClassAd(ad) for ad in self.call(GetAccounts())]

    def new_cluster(self) -> int:
        return self.call(job_requests.NewCluster())

    def new_clusters(self, count: int) -> list[int]:
        ids: list[int] = []
        with self._connection() as connection:
            while more := min(count - len(ids), _POSTED_REQUESTS):
                connection.post(*(requests := [job_requests.NewCluster() for _ in range(more)]))
                ids += map(connection.call, requests)
        return ids

    def stage(self, cluster: Cluster) -> bool:
        """Send ahead the jobs that a cluster has so far, unless they are to be spooled."""
        if self._is_to_be_spooled(cluster) or self._has_environments(cluster):
            return False
        for requests in self._staging([cluster]):
            self._post(requests)
        return True

    def _is_to_be_spooled(self, cluster: Cluster) -> bool:
        unsent = cluster.jobs[self._staged.get(cluster.id, 0) :]
        is_asked = any(ad.get("CopyToSpool") == "true" for ad in (cluster.ad, *unsent))
        if is_asked and cluster.id in self._staged:
            raise RefusedError("Set copy_to_spool before any queue statement. Nothing was queued.")
        return is_asked or self.is_remote

    def _has_environments(self, cluster: Cluster) -> bool:
        unsent = cluster.jobs[self._staged.get(cluster.id, 0) :]
        has_any = any("PythonEnvironmentArchive" in ad for ad in (cluster.ad, *unsent))
        if has_any and cluster.id in self._staged:
            raise RefusedError("Set python_environment for the first jobs too. Nothing was queued.")
        return has_any

    def _send_environments(self, cluster: Cluster, sent: set[str]) -> Cluster:
        if not self._has_environments(cluster):
            return cluster
        from .spooling.environments import send_environments

        with self._connection() as connection:
            return send_environments(connection, cluster, sent)

    def _spool(self, cluster: Cluster, spool: bool, warn: Callable[[str], None]) -> Cluster:
        if not (spool or self._is_to_be_spooled(cluster)):
            return cluster
        from .spooling.upload import spool_cluster

        with self._connection() as connection:
            return spool_cluster(
                connection, cluster, warn, awaits_fetch=spool, is_remote=self.is_remote
            )

    def _staging(self, clusters: Iterable[Cluster]) -> Iterator[list[ClientRequest[Any]]]:
        """Yield the requests that stage what is yet unsent, in lists that can travel together."""
        requests: list[ClientRequest[Any]] = []
        characters = 0
        for cluster in clusters:
            if cluster.id not in self._staged:
                requests.append(job_requests.StageCluster(cluster.id, cluster.ad))
                characters += sum(map(len, cluster.ad.values()))
            for jobs, size in _pieces(cluster.jobs[self._staged.get(cluster.id, 0) :]):
                requests.append(job_requests.StageJobs(cluster.id, jobs))
                characters += size
                if characters > _POSTED_CHARACTERS or len(requests) >= _POSTED_REQUESTS:
                    yield requests
                    requests, characters = [], 0
            self._staged[cluster.id] = len(cluster.jobs)
        yield requests

    def _post(self, requests: Sequence[ClientRequest[Any]]) -> None:
        if requests:
            with self._connection() as connection:
                connection.post(*requests)

    def submit(
        self,
        clusters: Sequence[Cluster],
        *,
        spool: bool = False,
        as_given: bool = False,
        ahead: Sequence[ClientRequest[Any]] = (),
    ) -> list[str]:
        """Queue all the clusters or none, and return the warnings of spooling and the site.

        On return they are on disk and in their event logs. `spool` is condor_submit's -spool, which
        a remote client implies. With `as_given`, nothing is spooled, as for some reruns.
        `ahead` has the requests that the caller makes next, which then need no round trip.
        """
        warnings: list[str] = []
        sent: set[str] = set()
        clusters = [self._send_environments(cluster, sent) for cluster in clusters]
        if not as_given:
            spool = spool or self.is_remote
            clusters = [self._spool(cluster, spool, warnings.append) for cluster in clusters]
        *batches, last = self._staging(clusters)
        self._staged.clear()
        # After a refusal the schedd would still stage a later cluster, and commit that alone.
        if len(clusters) > 1:
            batches, last = [*batches, last], []
        for requests in batches:
            self._post(requests)
        try:
            self._post([*last, commit := job_requests.CommitClusters(), *ahead])
            of_site = self.call(commit)
            warnings += of_site or []
        except NoPoolError:
            if clusters:
                self._check_submitted(clusters[0].id)
        for cluster in clusters if self.is_remote else ():
            from .spooling.logs import begin_logs

            begin_logs(self.stream, cluster)
        return warnings

    def query(
        self,
        selection: Selection = EVERY_JOB,
        projection: Sequence[str] | None = None,
        limit: int | None = None,
        *,
        as_stored: bool = False,
    ) -> Iterator[ClassAd]:
        request = job_requests.QueryJobs(selection, projection, limit, as_stored)
        return chained_ads(self.stream(request))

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
        request = job_requests.QueryHistory(
            selection, projection, limit, since, scan_limit, forwards, as_stored
        )
        return chained_ads(self.stream(request))

    def find(self, job: JobId, *, as_stored: bool = False) -> ClassAd | None:
        """A job's ad, from the queue or else from the history."""
        selection = Selection(jobs=[job])
        queued = list(self.query(selection, as_stored=as_stored))
        return next(iter(queued or list(self.history(selection, as_stored=as_stored))), None)

    def summarize(
        self, selection: Selection = EVERY_JOB, *, totals_only: bool = False
    ) -> job_requests.QueueSummary:
        return self.call(job_requests.SummarizeQueue(selection, totals_only))

    def act(
        self, action: Action, selection: Selection, reason: str = "", subcode: int = 0
    ) -> ActionResult:
        return self.call(job_requests.ActOnJobs(action, selection, reason, subcode))

    def edit(self, selection: Selection, changes: Attributes) -> ActionResult:
        return self.call(job_requests.EditJobs(selection, changes))

    def peek(
        self, job: JobId, source: PeekSource, name: str, offset: int | None, limit: int
    ) -> tuple[int, bytes]:
        return self.call(job_requests.PeekAtJob(job, source, name, offset, limit))

    def read_file(
        self,
        job: JobId,
        which: SubmitHostFile,
        offset: int | None,
        limit: int,
        *,
        anyway: bool = False,
    ) -> tuple[int, bytes]:
        """Like `peek`, for a queued or past job's file on the submit host, or fetched from it.

        A file that seems to be another job's raises ForeignFileError, unless it is wanted `anyway`.
        """
        from ..protocol.client.web import ReadJobFile

        try:
            parts, (begin, doubt) = collect(self.stream(ReadJobFile(job, which, offset, limit)))
            data = b"".join(parts)
        except RefusedError:
            if not self.is_remote or which == "graph" or (ad := self.find(job)) is None:
                raise
            from .spooling.streams import read_fetched

            if (fetched := read_fetched(ad, which, offset, limit)) is None:
                raise
            begin, data, doubt = fetched
        if doubt and not anyway:
            raise ForeignFileError(doubt)
        return begin, data

    def classify(self, selection: Selection, stalled_after: int, dag: int = 0) -> list[SimilarJobs]:
        from ..classad import ClassAd
        from ..protocol.client.diagnosis import ClassifyJobs, SimilarJobs

        return [
            SimilarJobs(from_spans(spans), ClassAd(ad), status)
            for part in self.stream(ClassifyJobs(selection, dag, stalled_after))
            for spans, ad, status in part
        ]

    def events(
        self, clusters: Sequence[int] = (), after: str | None = None, dag: int = 0
    ) -> Iterator[tuple[str, list[Event]]]:
        from ..protocol.client.events import FollowEvents

        return self.stream(FollowEvents(clusters, after, dag))

    @contextmanager
    def _connection(self) -> Iterator[ScheddConnection]:
        # It is taken while a reply is read, so a query may be acted on as it streams.
        connection, self._idle = self._idle or self._connect(), None
        try:
            yield connection
        except BaseException:
            connection.close()
            raise
        self.close()
        self._idle = connection

    def _connect(self) -> ScheddConnection:
        connection = connect(self.config, _RESTART_SECONDS, self._explain_delay)
        self._authenticate(connection)
        if self._target:
            connection.call(self._target)
        return connection

    def _authenticate(self, connection: ScheddConnection) -> None:
        """The kernel says who calls, unless a subclass has other credentials."""

    def _explain_delay(self) -> None:
        reason = reason_for_delay(self.config)
        if reason and reason not in self._explained:
            self._explained.add(reason)
            print(f"{reason}\nStill waiting for the schedd.", file=sys.stderr)

    def _check_submitted(self, cluster: int) -> None:
        """Wait for a schedd that went away during a commit, and raise unless it has the cluster."""
        deadline = time.monotonic() + _RECOVERY_SECONDS
        while time.monotonic() < deadline:
            try:
                if self.call(job_requests.WasSubmitted(cluster)):
                    return
                raise RefusedError("The schedd restarted, and nothing was queued. Submit again.")
            except NoPoolError:
                time.sleep(0.2)
        raise NoPoolError(
            f"The schedd went away during the submission. Once it is back, `condor_q {cluster}` "
            "shows whether the jobs were queued."
        )


def chained_ads(parts: Iterable[job_requests.AdGroups]) -> Iterator[ClassAd]:
    from ..classad import ClassAd

    for groups in parts:
        for shared, members in groups:
            parent = ClassAd(shared)
            for own in members:
                yield ClassAd(own, parent)


def _pieces(jobs: list[Attributes]) -> Iterator[tuple[list[Attributes], int]]:
    """Yield lists of jobs, each with its number of characters."""
    piece: list[Attributes] = []
    size = 0
    for job in jobs:
        piece.append(job)
        size += sum(map(len, job.values()))
        if len(piece) == _PIECE_JOBS or size > _PIECE_CHARACTERS:
            yield piece, size
            piece, size = [], 0
    if piece:
        yield piece, size
