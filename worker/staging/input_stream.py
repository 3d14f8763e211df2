"""Stdin that arrives while the job runs.

It is gathered in a file, which a helper process copies into the job's pipe. The helper is the
agent's child, so a restart of the startd does not look to the job like the end of its input.
"""

import asyncio
import errno
import os
from functools import partial

from ...shared.transfer.access import Files, Use
from ...shared.transfer.chunks import write_at
from ...shared.transfer.errors import TransferError, keeps_changing
from ...shared.transfer.job_files import OWN_PREFIX
from ...shared.transfer.limits import CHUNK_BYTES
from .helpers import Helper
from .inputs import read_input
from .layout import STREAMED_STDIN
from .shadows import Shadow

_POLL_SECONDS = 0.01


class InputStream:
    def __init__(self, shadow: Shadow, files: Files, feeder: Helper, scratch: str) -> None:
        self._shadow = shadow
        self._files = files
        self._feeder = feeder
        self._pipe = f"{scratch}/{STREAMED_STDIN}"
        self._gathered = f"{scratch}/{OWN_PREFIX}stdin"
        self._end_mark = f"{scratch}/{OWN_PREFIX}stdin-complete"
        self.size = 0

    async def begin(self) -> bool:
        """Returns whether there is more to come. If not, stdin is an ordinary file."""
        async with self._shadow.turn(CHUNK_BYTES):
            data = await self._read()
            more = len(data) == CHUNK_BYTES
            await self._append(self._gathered if more else self._pipe, data)
        if more:
            await self._feeder.start(self._gathered, self._end_mark, self._pipe)
            while not await self._files.find(self._pipe):
                await self.check_feeder()
                await asyncio.sleep(_POLL_SECONDS)
        return more

    async def follow(self) -> None:
        gathered = await self._files.find(self._gathered)
        if gathered is None or await self._files.find(self._end_mark):
            return
        self.size = gathered.size
        while True:
            async with self._shadow.turn(CHUNK_BYTES):
                data = await self._read()
                await self._append(self._gathered, data)
            if len(data) < CHUNK_BYTES:
                await self._files.agent.write_file(self._end_mark, b"")
                return

    async def check_feeder(self) -> None:
        """Raise if the job may have seen an end of its input that was not the real one."""
        if await self._feeder.has_failed():
            raise TransferError(errno.EPIPE, "the process that feeds the job its stdin has died")

    async def _read(self) -> bytes:
        chunk = await read_input(self._shadow, "", None, self.size)
        if chunk is None:
            raise TransferError.reading(STREAMED_STDIN, keeps_changing())
        return chunk.data

    async def _append(self, path: str, data: bytes) -> None:
        write = partial(write_at, offset=self.size, data=data)
        await self._files.use(Use(path, write, os.O_WRONLY | os.O_CREAT, 0o600))
        self.size += len(data)
