"""Receives an attempt's checkpoints into SPOOL, and serves the one that its job had before.

A checkpoint is one file whose content means nothing here, so no name from a machine or a user ever
reaches this host's file system.
"""

import asyncio
import errno
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ...shared.classad import ClassAd
from ...shared.config import Config
from ...shared.config.settings import transfer as settings
from ...shared.errors import os_error
from ...shared.job import checkpoints
from ...shared.job.checkpoints import CheckpointName
from ...shared.job.urls import CHECKPOINT_DESTINATION
from ...shared.protocol import transfer
from ...shared.protocol.shadow import AttemptInfo, CommitCheckpoint
from ...shared.system.atomic import flush_folder
from ...shared.transfer.chunks import file_checksum, is_intact, read_chunk, write_at
from ...shared.transfer.errors import TransferError, damaged
from ..spool import PARTIAL_SUFFIX

Result = TypeVar("Result")


@dataclass
class CheckpointSpool:
    """The folder in SPOOL for all jobs' checkpoints, and its limits."""

    folder: Path
    max_mb: int = 0
    reserved_mb: int = 0

    def configure(self, config: Config) -> None:
        self.max_mb = config[settings.MAX_CHECKPOINT_MB]
        self.reserved_mb = config[settings.CHECKPOINT_RESERVED_DISK_MB]

    def check_room(self, size: int, still_to_come: int) -> None:
        if size > self.max_mb * 2**20:
            reason = f"its {size} bytes are more than MAX_CHECKPOINT_MB ({self.max_mb}) allows"
            raise TransferError(errno.EFBIG, reason)
        if shutil.disk_usage(self.folder.parent).free - still_to_come < self.reserved_mb * 2**20:
            reason = f"SPOOL has no room for its {size} bytes; see CHECKPOINT_RESERVED_DISK_MB"
            raise TransferError(errno.ENOSPC, reason)


class CheckpointServer:
    """Answers one attempt's requests about checkpoints."""

    def __init__(
        self,
        info: AttemptInfo,
        job: ClassAd,
        spool: CheckpointSpool,
        tell_schedd: Callable[[CommitCheckpoint], bool],
    ) -> None:
        self._attempt = info.attempt
        self._job = job
        self._spool = spool
        self._folder = spool.folder / info.job
        self._tell_schedd = tell_schedd
        self._serial = 0  # of the one that is arriving
        self._writing = asyncio.Lock()  # or a late chunk could change a file that is installed
        self._committed = 0  # the highest serial that the schedd has stored
        self._is_over = False
        self._notified = asyncio.Event()

    async def serve(self, request: transfer.CheckpointRequest) -> transfer.TransferReply:
        if isinstance(request, transfer.ReadCheckpoint):
            return transfer.InputChunk(await _in_spool(self._read, request.offset))
        if not checkpoints.saves_checkpoints(self._job):
            raise TransferError(errno.EACCES, "the job saves no checkpoints")
        if isinstance(request, transfer.CheckpointFailed):
            failure = CommitCheckpoint(self._attempt, request.serial, error=request.reason)
            return await self._store(failure)
        if isinstance(request, transfer.WriteCheckpoint):
            if not is_intact(request.chunk):
                return transfer.TryAgain()
            async with self._writing:
                await _in_spool(self._write, request)
            return transfer.TransferDone()
        if not self._job.string(CHECKPOINT_DESTINATION):  # or the machine has stored it there
            async with self._writing:
                await _in_spool(self._install, request)
        commit = CommitCheckpoint(self._attempt, request.serial, request.size, request.checksum)
        return await self._store(commit)

    def notify(self, serial: int | None) -> None:
        """Note the serial that the schedd stored: 0 if it is away, None if the attempt is over."""
        self._committed = max(self._committed, serial or 0)
        self._is_over |= serial is None
        self._notified.set()
        self._notified = asyncio.Event()

    async def _store(self, commit: CommitCheckpoint) -> transfer.TransferReply:
        if not self._is_over and self._tell_schedd(commit):
            await self._notified.wait()
        return transfer.TransferDone() if self._committed >= commit.serial else transfer.TryAgain()

    def _read(self, offset: int) -> transfer.Chunk:
        name = CheckpointName.parse(self._job.string(checkpoints.NAME))
        if name is None:
            raise os_error(errno.ENOENT)
        with open(self._folder / str(name), "rb") as file:
            return read_chunk(file.fileno(), offset)

    def _write(self, request: transfer.WriteCheckpoint) -> None:
        chunk = request.chunk
        if request.serial < self._serial or chunk.offset + len(chunk.data) > request.size:
            raise os_error(errno.EINVAL)
        self._spool.check_room(request.size, request.size - chunk.offset)
        final, partial = self._paths(request.serial)
        if request.serial > self._serial:
            self._prepare_folder(partial)
            self._serial = request.serial
        if not final.exists():
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                write_at(file.fileno(), chunk.offset, chunk.data)

    def _prepare_folder(self, partial: Path) -> None:
        for folder in (self._spool.folder, self._folder):
            folder.mkdir(0o700, exist_ok=True)
        for abandoned in set(self._folder.glob(f"{self._attempt}.*{PARTIAL_SUFFIX}")) - {partial}:
            abandoned.unlink(missing_ok=True)

    def _install(self, request: transfer.FinishCheckpoint) -> None:
        final, partial = self._paths(request.serial)
        if not final.exists():
            with open(partial, "rb") as file:
                size = os.fstat(file.fileno()).st_size
                if size != request.size or file_checksum(file.fileno(), size) != request.checksum:
                    raise damaged()
                os.fsync(file.fileno())
            partial.rename(final)
        for folder in (self._folder, self._spool.folder, self._spool.folder.parent):
            flush_folder(folder)

    def _paths(self, serial: int) -> tuple[Path, Path]:
        name = str(CheckpointName(self._attempt, serial))
        return self._folder / name, self._folder / f"{name}{PARTIAL_SUFFIX}"


async def _in_spool(work: Callable[..., Result], *arguments: object) -> Result:
    try:
        return await asyncio.to_thread(work, *arguments)
    except OSError as error:
        reason = f"in SPOOL on the submit host: {error.strerror}"
        raise TransferError(error.errno or errno.EIO, reason) from error
