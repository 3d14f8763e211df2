"""Receiving an attempt's checkpoints into SPOOL, and serving the one that its job had before.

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
from ...shared.config.settings import checkpoints as settings
from ...shared.job import checkpoints
from ...shared.job.checkpoints import CheckpointName
from ...shared.protocol.shadow import Keep, Known
from ...shared.protocol.transfer import (
    Again,
    Answer,
    CheckpointFailed,
    CheckpointRequest,
    Chunk,
    Done,
    FinishCheckpoint,
    InputChunk,
    ReadCheckpoint,
    WriteCheckpoint,
)
from ...shared.transfer.chunks import file_checksum, is_intact, read_chunk, write_at
from ...shared.transfer.errors import TransferError, damaged, os_error
from ..checkpoint_files import PARTIAL_SUFFIX, checkpoints_folder

Result = TypeVar("Result")


@dataclass
class Shelf:
    """The room for checkpoints, which all attempts share."""

    folder: Path
    max_mb: int = 0
    reserved_mb: int = 0

    @classmethod
    def read(cls, config: Config) -> "Shelf":
        shelf = cls(checkpoints_folder(config))
        shelf.configure(config)
        return shelf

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


class Checkpoints:
    def __init__(
        self, known: Known, job: ClassAd, shelf: Shelf, tell_schedd: Callable[[Keep], bool]
    ) -> None:
        self._attempt = known.attempt
        self._job = job
        self._shelf = shelf
        self._folder = shelf.folder / known.job
        self._tell_schedd = tell_schedd
        self._serial = 0  # of the one that is arriving
        self._writing = asyncio.Lock()  # or a late chunk could land in a file that is sealed
        self._kept = 0  # the highest serial that the schedd has stored
        self._is_over = False
        self._news = asyncio.Event()

    async def serve(self, request: CheckpointRequest) -> Answer:
        if isinstance(request, ReadCheckpoint):
            return InputChunk(await _in_spool(self._read, request.offset))
        if not checkpoints.saves_checkpoints(self._job):
            raise TransferError(errno.EACCES, "the job saves no checkpoints")
        if isinstance(request, CheckpointFailed):
            return await self._store(Keep(self._attempt, request.serial, trouble=request.reason))
        if isinstance(request, WriteCheckpoint):
            if not is_intact(request.chunk):
                return Again()
            async with self._writing:
                await _in_spool(self._write, request)
            return Done()
        async with self._writing:
            await _in_spool(self._seal, request)
        keep = Keep(self._attempt, request.serial, request.size, request.checksum)
        return await self._store(keep)

    def heard(self, kept: int | None) -> None:
        """The schedd has stored a serial; 0 if it has gone away, None if the attempt is over."""
        self._kept = max(self._kept, kept or 0)
        self._is_over |= kept is None
        self._news.set()
        self._news = asyncio.Event()

    async def _store(self, keep: Keep) -> Answer:
        if not self._is_over and self._tell_schedd(keep):
            await self._news.wait()
        return Done() if self._kept >= keep.serial else Again()

    def _read(self, offset: int) -> Chunk:
        name = CheckpointName.parse(self._job.string(checkpoints.NAME))
        if name is None:
            raise os_error(errno.ENOENT)
        with open(self._folder / str(name), "rb") as file:
            return read_chunk(file.fileno(), offset)

    def _write(self, request: WriteCheckpoint) -> None:
        chunk = request.chunk
        if request.serial < self._serial or chunk.offset + len(chunk.data) > request.size:
            raise os_error(errno.EINVAL)
        self._shelf.check_room(request.size, request.size - chunk.offset)
        sealed, partial = self._paths(request.serial)
        if request.serial > self._serial:
            self._clear_way(partial)
            self._serial = request.serial
        if not sealed.exists():
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                write_at(file.fileno(), chunk.offset, chunk.data)

    def _clear_way(self, partial: Path) -> None:
        for folder in (self._shelf.folder, self._folder):
            folder.mkdir(0o700, exist_ok=True)
        for abandoned in set(self._folder.glob(f"{self._attempt}.*{PARTIAL_SUFFIX}")) - {partial}:
            abandoned.unlink(missing_ok=True)

    def _seal(self, request: FinishCheckpoint) -> None:
        sealed, partial = self._paths(request.serial)
        if not sealed.exists():
            with open(partial, "rb") as file:
                size = os.fstat(file.fileno()).st_size
                if size != request.size or file_checksum(file.fileno(), size) != request.checksum:
                    raise damaged()
                os.fsync(file.fileno())
            partial.rename(sealed)
        for folder in (self._folder, self._shelf.folder, self._shelf.folder.parent):
            _flush(folder)

    def _paths(self, serial: int) -> tuple[Path, Path]:
        name = str(CheckpointName(self._attempt, serial))
        return self._folder / name, self._folder / f"{name}{PARTIAL_SUFFIX}"


async def _in_spool(work: Callable[..., Result], *arguments: object) -> Result:
    try:
        return await asyncio.to_thread(work, *arguments)
    except OSError as error:
        reason = f"in SPOOL on the submit host: {error.strerror}"
        raise TransferError(error.errno or errno.EIO, reason) from error


def _flush(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
