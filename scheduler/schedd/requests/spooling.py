"""Handles the requests that upload inputs to SPOOL, and that fetch the outputs waiting there."""

import os
import re
import stat
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TypeVar

from blake3 import blake3

from ....shared.ipc.packing import in_batches
from ....shared.job.ids import JobId
from ....shared.job.job_files import is_own, is_plain_name
from ....shared.protocol.client.spool import (
    MAX_LISTED,
    PIECE_BYTES,
    BeginUpload,
    ListSpooledOutputs,
    OutputPiece,
    ReadSpooledOutputs,
    SpooledOutput,
    UploadContent,
)
from ....shared.system.blocking import in_own_thread
from ...spooled.content import names_in
from ...spooled.users import NoRoomError, UserSpool, walk
from ..attempts.reports import ShadowConnection
from ..queue.index import JobIndex
from ..spool_keeper import SpoolKeeper
from .session import RequestError, Routes, Session

Item = TypeVar("Item")

_LOG_TIMEOUT_SECONDS = 10
_ITEMS_PER_PART = 1000
_STREAM = re.compile(r"(stdout|stderr)\.([0-9]{1,9})")
_LOG = re.compile(r"log-[0-9a-f]{1,64}")


@dataclass
class SpoolHandlers:
    """Moves bytes between a caller and their own folder in SPOOL. Not even root gets another's."""

    index: JobIndex
    keeper: SpoolKeeper
    shadow: ShadowConnection

    def routes(self) -> Routes:
        return [
            BeginUpload.handled_by(self.begin_upload),
            UploadContent.handled_by(self.upload),
            ListSpooledOutputs.handled_by(self.list_outputs),
            ReadSpooledOutputs.handled_by(self.read_outputs),
        ]

    async def begin_upload(self, session: Session, request: BeginUpload) -> dict[str, int]:
        if session.objection_to_jobs:
            raise RequestError(session.objection_to_jobs)
        _check_length(request.sizes)
        session.forget_request()
        session.upload = session.upload or self.keeper.open_upload()
        try:
            return await self.keeper.expect(session.user, session.upload, request.sizes)
        except NoRoomError as error:
            raise RequestError(f"{error}. Nothing was queued.") from None

    async def upload(self, session: Session, request: UploadContent) -> None:
        if not session.upload:
            raise RequestError("No upload has been begun on this connection.")
        _check_length(request.pieces)
        session.forget_request()
        try:
            await self.keeper.receive(session.user, request.pieces)
        except NoRoomError as error:
            raise RequestError(f"{error}. Nothing was queued.") from None

    async def list_outputs(self, session: Session, request: ListSpooledOutputs) -> None:
        spool = self._spool_for(session, request.jobs)
        outputs = (output for job in request.jobs for output in _outputs_of(spool, job))
        async for part in _in_threads(iter(lambda: list(islice(outputs, _ITEMS_PER_PART)), [])):
            await session.send_part(request, part)

    async def read_outputs(self, session: Session, request: ReadSpooledOutputs) -> None:
        spool = self._spool_for(session, [output.job for output, _ in request.files])
        if any(output.kind == "log" for output, _ in request.files):
            await self.shadow.logs_written(_LOG_TIMEOUT_SECONDS)
        parts = in_batches(_pieces(spool, request.files), PIECE_BYTES, _ITEMS_PER_PART)
        async for part in _in_threads(parts):
            await session.send_part(request, part)

    def _spool_for(self, session: Session, jobs: Sequence[JobId]) -> UserSpool:
        _check_length(jobs)
        for job in jobs:
            cluster = self.index.clusters.get(job.cluster)
            if cluster and cluster.owner != session.user:
                raise RequestError(f"Permission denied: job {job} belongs to {cluster.owner}.")
        return self.keeper.area.of(session.user)


def _check_length(items: Sized) -> None:
    if len(items) > MAX_LISTED:
        raise RequestError(f"A request about spooled files may list at most {MAX_LISTED}.")


async def _in_threads(parts: Iterator[list[Item]]) -> AsyncIterator[list[Item]]:
    try:
        while part := await in_own_thread(lambda: next(parts, None)):
            yield part
    except OSError as error:
        raise RequestError(f"The schedd cannot read SPOOL: {error.strerror}.") from None


def _outputs_of(spool: UserSpool, job: JobId) -> Iterator[SpooledOutput]:
    for name in sorted(names_in(spool.job_folder(job))):
        if stream := _STREAM.fullmatch(name):
            status = (spool.job_folder(job) / name).stat()
            details = stream[2], 0, status.st_size, status.st_mtime_ns
            yield SpooledOutput(job, "stdout" if stream[1] == "stdout" else "stderr", *details)
    backup = f".before-{job}"  # of what an earlier run of the job returned
    for name, status in walk(spool.files_folder(job)):
        if stat.S_ISDIR(status.st_mode) and not is_own(name):
            yield SpooledOutput(job, "folder", name, status.st_mode & 0o777)
        elif not is_own(name) and not name.endswith(backup):
            details = name, status.st_mode & 0o777, status.st_size, status.st_mtime_ns
            yield SpooledOutput(job, "file", *details)


def _path_of(spool: UserSpool, output: SpooledOutput) -> Path:
    job, kind, name, *_ = output
    if kind == "file" and is_plain_name(name):
        return spool.files_folder(job) / name
    if kind == "log" and _LOG.fullmatch(name):
        return spool.job_folder(job).parent / name
    if _STREAM.fullmatch(f"{kind}.{name}"):
        return spool.stream_file(job, kind, int(name))
    raise RequestError(f"{name[:200]!r} cannot be the name of a spooled output.")


def _pieces(spool: UserSpool, files: Iterable[tuple[SpooledOutput, int]]) -> Iterator[OutputPiece]:
    for place, (output, offset) in enumerate(files):
        path, is_log = _path_of(spool, output), output.kind == "log"
        hasher = blake3()
        if not is_log or path.exists():
            with path.open("rb") as file:
                if is_log:  # it only grows, and is read often
                    file.seek(max(0, min(offset, os.fstat(file.fileno()).st_size)))
                while data := file.read(PIECE_BYTES):
                    hasher.update(data)
                    if (unsent := file.tell() - offset) > 0:
                        yield OutputPiece(place, data[-unsent:], "")
        yield OutputPiece(place, b"", hasher.hexdigest())
