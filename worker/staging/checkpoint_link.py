"""Moving a checkpoint, which is one file, to and from the shadow."""

import errno
import os
import time
from collections.abc import Callable
from functools import partial

from ...shared.protocol.transfer import (
    Again,
    CheckpointFailed,
    Chunk,
    Done,
    FinishCheckpoint,
    InputChunk,
    ReadCheckpoint,
    Request,
    WriteCheckpoint,
)
from ...shared.transfer.access import Files, Use
from ...shared.transfer.chunks import checksum, is_intact, read_chunk, share_of_checksum, write_at
from ...shared.transfer.errors import DAMAGED, TransferError
from ...shared.transfer.limits import CHUNK_BYTES, MAX_TRIES
from ...shared.transfer.sharing import in_lanes
from .shadows import FailedError, Shadow

_MAX_REASON_CHARACTERS = 2000


class CheckpointLostError(TransferError):
    """No machine will get this checkpoint."""


class CheckpointLink:
    def __init__(self, shadow: Shadow, files: Files) -> None:
        self._shadow = shadow
        self._files = files

    async def fetch(self, path: str, size: int, expected: int) -> None:
        """`expected` is the checksum that it had when it was stored."""
        await self._files.agent.write_file(path, b"", 0o600)
        try:
            shares = await in_lanes(range(0, size, CHUNK_BYTES), partial(self._fetch_chunk, path))
        except FailedError as error:
            if error.number == errno.ENOENT:
                raise CheckpointLostError(error.number, "it is missing from SPOOL") from error
            raise
        if checksum(shares) != expected:
            raise CheckpointLostError(DAMAGED, "it has been damaged in SPOOL")

    async def send(self, path: str) -> int:
        """Returns its size, once it is the job's checkpoint."""
        size = (await self._files.stat(path)).size
        for _ in range(1, MAX_TRIES):
            try:
                return await self._send_whole(path, size)
            except FailedError as error:
                # A crash of the submit host loses the chunks that were not yet flushed.
                if error.number not in (DAMAGED, errno.ENOENT):
                    raise
        return await self._send_whole(path, size)

    async def report_failure(self, reason: str) -> None:
        """Returns once the job's event log is sure to get it."""
        async with self._shadow.turn(0):
            await self._insist(CheckpointFailed, _new_serial(), reason[:_MAX_REASON_CHARACTERS])

    async def _send_whole(self, path: str, size: int) -> int:
        serial = _new_serial()
        offsets = range(0, size, CHUNK_BYTES)
        shares = await in_lanes(offsets, partial(self._send_chunk, path, serial, size))
        async with self._shadow.turn(0):
            await self._insist(FinishCheckpoint, serial, size, checksum(shares))
        return size

    async def _send_chunk(self, path: str, serial: int, size: int, offset: int) -> int:
        async with self._shadow.turn(min(CHUNK_BYTES, size - offset)):
            chunk = await self._files.use(Use(path, partial(read_chunk, offset=offset)))
            await self._insist(WriteCheckpoint, serial, size, chunk)
        return share_of_checksum(chunk)

    async def _fetch_chunk(self, path: str, offset: int) -> int:
        async with self._shadow.turn(CHUNK_BYTES):
            chunk = await self._read(offset)
            write = partial(write_at, offset=offset, data=chunk.data)
            await self._files.use(Use(path, write, os.O_WRONLY))
        return share_of_checksum(chunk)

    async def _read(self, offset: int) -> Chunk:
        while True:
            answer = await self._shadow.ask(InputChunk, ReadCheckpoint, offset)
            if isinstance(answer, Again) or not is_intact(answer.chunk):
                continue
            if not answer.chunk.data:
                raise CheckpointLostError(DAMAGED, "it has been cut short in SPOOL")
            return answer.chunk

    async def _insist(self, kind: Callable[..., Request], *fields: object) -> None:
        while not isinstance(await self._shadow.ask(Done, kind, *fields), Done):
            pass


def _new_serial() -> int:
    """By a clock, so that it goes on rising after a restart of the startd."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1000
