"""Moves a job's checkpoint archive to and from SPOOL on its submit host."""

import errno
import os
import time
from functools import partial

from ...shared.protocol import transfer
from ...shared.transfer.chunks import checksum, checksum_term, is_intact, read_chunk, write_at
from ...shared.transfer.concurrency import map_concurrently
from ...shared.transfer.errors import DAMAGED, TransferError
from ...shared.transfer.limits import CHUNK_BYTES, MAX_TRIES
from ...shared.transfer.user_files import FileOperation, UserFiles
from ..staging.shadow_link import ShadowClient, ShadowFileError

_MAX_REASON_CHARACTERS = 2000


class CheckpointLostError(TransferError):
    """The stored checkpoint is missing or damaged, so no other machine would get it either."""


class CheckpointTransfer:
    """Downloads and uploads one attempt's checkpoint archive, in checked chunks."""

    def __init__(self, shadow: ShadowClient, files: UserFiles) -> None:
        self._shadow = shadow
        self._files = files

    async def fetch(self, path: str, size: int, expected: int) -> None:
        """Download to `path`. `expected` is the checksum that it had when it was stored."""
        await self._files.agent.write_file(path, b"", 0o600)
        try:
            offsets = range(0, size, CHUNK_BYTES)
            terms = await map_concurrently(offsets, partial(self._fetch_chunk, path))
        except ShadowFileError as error:
            if error.number == errno.ENOENT:
                raise CheckpointLostError(error.number, "it is missing from SPOOL") from error
            raise
        if checksum(terms) != expected:
            raise CheckpointLostError(DAMAGED, "it has been damaged in SPOOL")

    async def send(self, path: str) -> int:
        """Upload `path` and return its size, once it is the job's checkpoint."""
        size = (await self._files.stat(path)).size
        for _ in range(1, MAX_TRIES):
            try:
                return await self._send_once(path, size)
            except ShadowFileError as error:
                # A crash of the submit host loses the chunks that were not yet flushed.
                if error.number not in (DAMAGED, errno.ENOENT):
                    raise
        return await self._send_once(path, size)

    async def report_failure(self, reason: str) -> None:
        """Have a warning written to the job's event log."""
        reason = reason[:_MAX_REASON_CHARACTERS]
        async with self._shadow.reserve(0):
            await self._shadow.ask_until_done(transfer.CheckpointFailed, new_serial(), reason)

    async def _send_once(self, path: str, size: int) -> int:
        serial = new_serial()
        offsets = range(0, size, CHUNK_BYTES)
        terms = await map_concurrently(offsets, partial(self._send_chunk, path, serial, size))
        async with self._shadow.reserve(0):
            await self._shadow.ask_until_done(
                transfer.FinishCheckpoint, serial, size, checksum(terms)
            )
        return size

    async def _send_chunk(self, path: str, serial: int, size: int, offset: int) -> int:
        async with self._shadow.reserve(min(CHUNK_BYTES, size - offset)):
            chunk = await self._files.use(FileOperation(path, partial(read_chunk, offset=offset)))
            await self._shadow.ask_until_done(transfer.WriteCheckpoint, serial, size, chunk)
        return checksum_term(chunk)

    async def _fetch_chunk(self, path: str, offset: int) -> int:
        async with self._shadow.reserve(CHUNK_BYTES):
            chunk = await self._read(offset)
            write = partial(write_at, offset=offset, data=chunk.data)
            await self._files.use(FileOperation(path, write, os.O_WRONLY))
        return checksum_term(chunk)

    async def _read(self, offset: int) -> transfer.Chunk:
        while True:
            answer = await self._shadow.ask(transfer.InputChunk, transfer.ReadCheckpoint, offset)
            if isinstance(answer, transfer.TryAgain) or not is_intact(answer.chunk):
                continue
            if not answer.chunk.data:
                raise CheckpointLostError(DAMAGED, "it has been cut short in SPOOL")
            return answer.chunk


def new_serial() -> int:
    """A number from the boot clock, so that it goes on rising after a restart of the startd."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1000
