"""Keeps what uploads and queued jobs need in SPOOL/spooled, and frees the rest."""

import asyncio
import secrets
import shutil
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple, TypeVar

import structlog

from ...shared.errors import KunturError
from ...shared.protocol.client.spool import ContentPiece
from ...shared.system.blocking import in_own_thread
from ...shared.transfer import manifest as manifests
from ...shared.transfer.concurrency import KeyedLocks
from ..spooled.content import ContentError, names_in
from ..spooled.users import NoRoomError, SpoolArea, UserSpool, size_on_disk
from .jobs import Job, QueuedCluster
from .lifecycle.events import JobChange
from .pacing import in_turns, wait_for_event
from .queue.job_queue import JobQueue

Result = TypeVar("Result")

# The kinds of holder: `cluster-12`, and `upload-TOKEN-SERIAL` for each request that begins one.
_CLUSTER, _UPLOAD = "cluster-", "upload-"
_UPLOAD_KEPT_SECONDS = 86400
# For broken uploads, and for what the shadow was still writing when its job left.
_FULL_SWEEP_SECONDS = 600
_PAUSE_SECONDS = 0.5
_LOG_TIMEOUT_SECONDS = 10

log = structlog.get_logger()


class _Kept(NamedTuple):
    """A folder of outputs or a holder, and whom it is for."""

    job: tuple[int, int | None]  # a cluster, and one of its jobs or None for any
    folder: str = ""
    holder: str = ""


class SpoolKeeper:
    """Does all the schedd's work on spooled files, in threads, and in turn for each user."""

    def __init__(
        self, queue: JobQueue, area: SpoolArea, logs_written: Callable[[float], Awaitable[bool]]
    ) -> None:
        self.area = area
        self._index = queue.index
        self._logs_written = logs_written
        self._turns = KeyedLocks()
        self._uploads: set[str] = set()  # of the connections that are open
        self._committing: set[int] = set()  # clusters that are not yet in the queue
        self._due: set[str] = set()  # users
        self._has_work = asyncio.Event()
        queue.on_change.append(self._job_changed)
        queue.on_unmaterialized_removal.append(self._jobs_left)

    def open_upload(self) -> str:
        self._uploads.add(upload := f"{_UPLOAD}{secrets.token_hex(8)}")
        return upload

    def close_upload(self, upload: str) -> None:
        """What it has sent stays for a day, unless its room is needed."""
        self._uploads.discard(upload)

    async def expect(self, user: str, upload: str, sizes: Mapping[str, int]) -> dict[str, int]:
        """Hold contents for an upload. Returns the missing ones, and what has arrived of each."""

        def expect(spool: UserSpool) -> dict[str, int]:
            store, holder = spool.store, f"{upload}-{secrets.token_hex(4)}"
            missing = {digest: store.received(digest) for digest in sizes if not store.has(digest)}
            missing |= {digest: 0 for digest, has in missing.items() if has >= sizes[digest]}
            needed = sum(size_on_disk(sizes[digest]) - has for digest, has in missing.items())
            store.hold(holder, sizes)
            try:
                self._find_room(spool, needed)
            except NoRoomError:
                store.hold(holder, [digest for digest in sizes if missing.get(digest) != 0])
                raise
            return missing

        return await self._in_turn(user, expect)

    async def receive(self, user: str, pieces: Sequence[ContentPiece]) -> None:
        def receive(spool: UserSpool) -> None:
            spool.claim_room(size := sum(size_on_disk(len(piece.data)) for piece in pieces))
            try:
                spool.store.write(pieces)
            finally:
                spool.settle(size)

        await self._in_turn(user, receive)

    @asynccontextmanager
    async def holding(self, clusters: Iterable[QueuedCluster], upload: str) -> AsyncIterator[None]:
        """Around a commit: first hold the clusters' snapshots, or raise if one is not whole."""
        spooled = [cluster for cluster in clusters if cluster.uses_spool]
        ids = {cluster.id for cluster in spooled}
        self._committing |= ids
        try:
            if spooled:
                await self._in_turn(spooled[0].owner, partial(self._hold, spooled, upload))
            yield
        finally:
            self._committing -= ids
            for cluster in spooled:
                if not self._is_queued(cluster.owner, cluster.id):
                    self._sweep_soon(cluster.owner)

    async def run(self) -> None:
        while True:
            with suppress(OSError):
                self._due.update(await in_own_thread(self.area.users))
            deadline = time.monotonic() + _FULL_SWEEP_SECONDS
            while (left := deadline - time.monotonic()) > 0:
                self._has_work.clear()
                due, self._due = self._due, set()
                await asyncio.gather(*map(self._sweep, due))
                await asyncio.sleep(_PAUSE_SECONDS)  # so that a sweep's jobs are freed together
                await wait_for_event(self._has_work, left)

    async def _in_turn(self, user: str, work: Callable[[UserSpool], Result]) -> Result:
        async with self._turns[user]:
            try:
                return await in_own_thread(partial(work, self.area.of(user)))
            except OSError as error:
                raise KunturError(f"The schedd cannot use SPOOL: {error.strerror}.") from error

    def _find_room(self, spool: UserSpool, size: int) -> None:
        try:
            spool.check_room(size)
        except NoRoomError:
            spool.store.release(self._broken_uploads(spool))
            spool.store.remove_unheld()
            spool.check_room(size)

    def _broken_uploads(self, spool: UserSpool) -> dict[str, float]:
        uploads = spool.store.holders(_UPLOAD).items()
        return {name: at for name, at in uploads if name.rpartition("-")[0] not in self._uploads}

    def _hold(self, clusters: list[QueuedCluster], upload: str, spool: UserSpool) -> None:
        store, held, environments = spool.store, set[str](), set[str]()
        for cluster in clusters:
            is_spooled = cluster.manifest or cluster.spools_outputs
            contents = _contents_of(spool, cluster.manifest) if is_spooled else set()
            own = set(filter(None, cluster.environments.split(",")))
            if not all(map(store.has, own)):
                raise ContentError(
                    "SPOOL does not have these jobs' environment. Nothing was queued."
                )
            store.hold(f"{_CLUSTER}{cluster.id}", contents | own)
            environments |= own
            held |= contents
        # Or earlier tries at this submission would keep its content after its jobs have left.
        for holder in self._broken_uploads(spool):
            if held & (contents := store.held_by(holder)):
                store.hold(holder, contents - held)
        # Kept as a broken upload is, so that the next node of a DAG need not send it again.
        for digest in environments:
            store.hold(f"{_UPLOAD}environment-{digest}", [digest])
        if upload:
            store.release(store.holders(upload))

    def _job_changed(self, jobs: list[Job], change: JobChange) -> None:
        if change.leaves:
            self._jobs_left(jobs[0].cluster)

    def _jobs_left(self, cluster: QueuedCluster) -> None:
        if cluster.spools_outputs or (cluster.uses_spool and not cluster.jobs):
            self._sweep_soon(cluster.owner)

    def _sweep_soon(self, user: str) -> None:
        self._due.add(user)
        self._has_work.set()

    def _is_queued(self, user: str, cluster_id: int, proc: int | None = None) -> bool:
        if cluster_id in self._committing:
            return True
        cluster = self._index.clusters.get(cluster_id)
        if cluster is None or cluster.owner != user:
            return False
        return (
            bool(cluster.jobs or cluster.unmaterialized) if proc is None else proc in cluster.jobs
        )

    async def _sweep(self, user: str) -> None:
        try:
            expired, kept = await self._in_turn(user, self._list)
            unneeded = [k async for k in in_turns(kept) if not self._is_queued(user, *k.job)]
            # Until then, a crash could bring a job back, and its last event would make a new log.
            await self._logs_written(_LOG_TIMEOUT_SECONDS)
            await self._in_turn(user, partial(_remove, expired, unneeded))
        except (KunturError, RecursionError) as error:
            log.warning("spool_not_freed", user=user, error=str(error))

    def _list(self, spool: UserSpool) -> tuple[list[str], list[_Kept]]:
        """The holders of broken uploads that have expired, and all that is kept for jobs."""
        expiry = time.time() - _UPLOAD_KEPT_SECONDS
        expired = [name for name, at in self._broken_uploads(spool).items() if at < expiry]
        numbers = (name.removeprefix(_CLUSTER) for name in spool.store.holders(_CLUSTER))
        kept = [_Kept((int(n), None), holder=_CLUSTER + n) for n in numbers if n.isdecimal()]
        for cluster in filter(str.isdecimal, names_in(spool.outputs)):
            procs = filter(str.isdecimal, names_in(spool.outputs / cluster))
            kept += [_Kept((int(cluster), int(proc)), f"{cluster}/{proc}") for proc in procs]
            kept.append(_Kept((int(cluster), None), cluster))
        return expired, kept


def _contents_of(spool: UserSpool, digest: str) -> set[str]:
    """A manifest and all that it lists, which must be in the store."""
    store = spool.store
    if store.has(digest):
        path = store.path(digest)
        try:
            if path.stat().st_size > manifests.MAX_MANIFEST_BYTES:
                raise ValueError("it is too large")
            contents = manifests.contents_of(manifests.decode(path.read_bytes()))
        except ValueError as error:
            raise ContentError(f"The list of spooled files cannot be read: {error}.") from None
        if all(map(store.has, contents)):
            return {digest, *contents}
    raise ContentError("SPOOL does not have these jobs' inputs, or no longer. Nothing was queued.")


def _remove(expired: list[str], unneeded: list[_Kept], spool: UserSpool) -> None:
    for folder in (kept.folder for kept in unneeded if kept.folder):
        shutil.rmtree(spool.outputs / folder, ignore_errors=True)  # the next sweep tries again
    spool.store.release([*expired, *(kept.holder for kept in unneeded if kept.holder)])
    spool.store.remove_unheld()
