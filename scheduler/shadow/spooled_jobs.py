"""Serves a spooled job's inputs from its snapshot, and keeps a remote job's outputs in SPOOL.

Only the daemons' own account can open SPOOL, and in a shared pool that is root. So no path in here
may come from the job's ad: each is made of a digest, or of the job's id and a plain name.
"""

import errno
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar

from ...shared.classad import ClassAd, literal
from ...shared.errors import KunturError
from ...shared.job import checkpoints, gangs, job_files
from ...shared.job.ids import JobId
from ...shared.job.job_files import STREAM_SUFFIXES, ListedFile
from ...shared.job.output_names import UMASK
from ...shared.job.python_environment import ARCHIVE
from ...shared.job.spooling import is_digest
from ...shared.protocol.transfer import Chunk, InputChunk, TransferReply
from ...shared.system.blocking import in_own_thread
from ...shared.transfer import manifest as manifests
from ...shared.transfer.concurrency import KeyedLocks
from ...shared.transfer.errors import TransferError
from ...shared.transfer.tree import TransferItem
from ..spooled.content import ContentStore, make_folder
from ..spooled.users import NoRoomError, UserSpool
from .inputs import InputServer, Opened
from .owners import OwnerFiles

Result = TypeVar("Result")

_MANIFESTS_IN_MEMORY = 8
# All that the receiving of outputs may know of a remote job. None of them is a path on this host.
_OUTPUT_RULES = (
    *("ClusterId", "ProcId", "QDate", "JobUniverse", gangs.NODE, gangs.NODES, UMASK),
    *("ShouldTransferFiles", "TransferOutput", "PreserveRelativePaths", "MaxTransferOutputMB"),
    *("StreamOut", "StreamErr", "EraseOutputAndErrorOnRestart", "LastRemoteHost"),
    *("JobSuccessExitCode", "SuccessCheckpointExitCode", checkpoints.NAME),
    *("WantDocker", "WantContainer", "WantIOProxy"),
)

_loading = KeyedLocks()


@lru_cache(_MANIFESTS_IN_MEMORY)
def _read_manifest(path: Path) -> manifests.Manifest:
    return manifests.decode(path.read_bytes())


class SnapshotServer(InputServer):
    """Lists and reads an attempt's inputs as they were at submit."""

    def __init__(self, job: ClassAd, daemon: OwnerFiles, store: ContentStore, digest: str) -> None:
        super().__init__(job, daemon)
        self._store = store
        self._digest = digest

    async def _find(self, iwd: str, entries: list[ListedFile]) -> tuple[list[TransferItem], Opened]:
        def expand(manifest: manifests.Manifest) -> list[TransferItem]:
            return [
                TransferItem(name, self._path(digest), mode, size, not digest, link=link)
                for name, mode, size, digest, link in manifests.expand_from(manifest, iwd, entries)
            ]

        return await self._with_manifest(expand), {}

    async def _streamed_stdin(self) -> str:
        path = await super()._streamed_stdin()
        return await self._with_manifest(
            lambda manifest: str(self._store.path(manifests.items_at(manifest, path)[0].digest))
        )

    def _path(self, digest: str) -> str:
        return digest and str(self._store.path(digest))

    async def _with_manifest(self, use: Callable[[manifests.Manifest], Result]) -> Result:
        try:
            # One at a time, so that a sweep's jobs do not all read it.
            async with _loading[self._store, self._digest]:
                return await in_own_thread(
                    lambda: use(_read_manifest(self._store.path(self._digest)))
                )
        except TransferError:
            raise
        except (OSError, ValueError, KunturError) as error:
            reason = f"the job's spooled inputs are lost, so submit it again ({error})"
            raise TransferError(getattr(error, "errno", None) or errno.EIO, reason) from error


async def read_environment(
    job: ClassAd, daemon: OwnerFiles, store: ContentStore, offset: int
) -> TransferReply:
    """Read the job's packed Python environment, from its owner's store."""
    digest = job.string(ARCHIVE)
    chunk = await daemon.read(str(store.path(digest)), None, offset) if is_digest(digest) else None
    if isinstance(chunk, Chunk):
        return InputChunk(chunk)
    reason = "the job's Python environment is lost from SPOOL, so submit it again"
    raise TransferError((chunk and chunk.errno) or errno.ENOENT, reason)


class OutputSpool:
    """The folder where one remote job's outputs wait, within its owner's quota."""

    def __init__(self, spool: UserSpool, job: JobId) -> None:
        self._spool = spool
        self._job = job

    def as_local_job(self, job: ClassAd) -> ClassAd:
        """An ad that sends the job's outputs to this folder, under the job's own names for them."""
        values = {name: job.evaluate(name) for name in _OUTPUT_RULES if name in job}
        values["Iwd"] = str(self._spool.files_folder(self._job))
        files: dict[str, Path] = {}  # stdout and stderr may share one
        for stream, path in job_files.returned_streams(job).items():
            own = self._spool.stream_file(self._job, stream, job.integer(gangs.NODE))
            values[STREAM_SUFFIXES[stream]] = str(files.setdefault(path, own))
        plain = {name: value for name, value in values.items() if isinstance(value, int | str)}
        return ClassAd({name: literal(value) for name, value in plain.items()})

    async def prepare(self) -> None:
        """Make the folder. If that fails, so does each write, which then says why."""
        with suppress(OSError):
            await in_own_thread(partial(make_folder, self._spool.files_folder(self._job)))

    @asynccontextmanager
    async def room_for(self, size: int) -> AsyncIterator[None]:
        """Around a write of so many bytes. A full quota is treated as a full disk is."""
        await self.prepare()
        try:
            await in_own_thread(partial(self._spool.claim_room, size))
        except (NoRoomError, OSError) as error:
            raise TransferError(errno.EDQUOT, str(error)) from error
        try:
            yield
        finally:
            await in_own_thread(partial(self._spool.settle, size))
