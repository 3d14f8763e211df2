"""Streams a job's standard files while it runs: stream_input, stream_output and stream_error."""

import asyncio
import errno
import os
from functools import partial

from ...shared.errors import NO_ROOM
from ...shared.job.job_files import OWN_PREFIX, Stream
from ...shared.protocol.transfer import Chunk, TransferDone, TryAgain, WriteStream
from ...shared.transfer.chunks import read_chunk, regular_file, write_at
from ...shared.transfer.errors import TransferError, keeps_changing
from ...shared.transfer.limits import CHUNK_BYTES
from ...shared.transfer.user_files import FileOperation, UserFiles
from .helpers import HelperProcess
from .inputs import read_input
from .layout import STREAMED_STDIN
from .shadow_link import ShadowClient, ShadowFileError

_POLL_SECONDS = 0.01
_SHORTEST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0


class InputStream:
    """Downloads stdin into a file, which a helper process copies into the job's pipe.

    The helper is the agent's child, so a restart of the startd does not look to the job like the
    end of its input.
    """

    def __init__(
        self, shadow: ShadowClient, files: UserFiles, feeder: HelperProcess, scratch: str
    ) -> None:
        self._shadow = shadow
        self._files = files
        self._feeder = feeder
        self._pipe = f"{scratch}/{STREAMED_STDIN}"
        self._buffer = f"{scratch}/{OWN_PREFIX}stdin"
        self._end_mark = f"{scratch}/{OWN_PREFIX}stdin-complete"
        self.size = 0

    async def begin(self) -> bool:
        """Fetch the first chunk, and say whether more follows. If not, stdin is a plain file."""
        async with self._shadow.reserve(CHUNK_BYTES):
            data = await self._read()
            more = len(data) == CHUNK_BYTES
            await self._append(self._buffer if more else self._pipe, data)
        if more:
            await self._feeder.start(self._buffer, self._end_mark, self._pipe)
            while not await self._files.find(self._pipe):
                await self.check_feeder()
                await asyncio.sleep(_POLL_SECONDS)
        return more

    async def follow(self) -> None:
        buffered = await self._files.find(self._buffer)
        if buffered is None or await self._files.find(self._end_mark):
            return
        self.size = buffered.size
        while True:
            async with self._shadow.reserve(CHUNK_BYTES):
                data = await self._read()
                await self._append(self._buffer, data)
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
        await self._files.use(FileOperation(path, write, os.O_WRONLY | os.O_CREAT, 0o600))
        self.size += len(data)


class OutputStream:
    """Sends stdout or stderr as it grows. After a restart, the shadow says how much it has."""

    def __init__(self, shadow: ShadowClient, files: UserFiles, stream: Stream, path: str) -> None:
        self._shadow = shadow
        self._files = files
        self._stream = stream
        self._path = path
        self.offset: int | None = None  # what the shadow has; None until it has said

    async def follow(self) -> None:
        pause = _SHORTEST_PAUSE_SECONDS
        while True:
            before = self.offset
            try:
                await self.catch_up(last=False)
            except ShadowFileError as error:
                if error.number not in NO_ROOM:  # the machine has the text until there is room
                    raise
            quiet = self.offset == before
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS) if quiet else _SHORTEST_PAUSE_SECONDS
            await asyncio.sleep(pause)

    async def catch_up(self, *, last: bool) -> None:
        """Send what the shadow lacks. `last` tells it that the stream is complete."""
        try:
            info = await self._files.find(self._path)
        except OSError as error:
            raise TransferError.reading(self._path, error) from error
        # A job that tidies its folder away loses the rest of its stream, not what has been sent.
        size = info.size if info else self.offset or 0
        if size == self.offset and not last:
            return
        # An empty chunk at the end asks the shadow what it lacks.
        offset = size if self.offset is None else self.offset
        if offset > size:  # the job has truncated it
            offset = 0
        while True:
            wanted = min(size - offset, CHUNK_BYTES)
            async with self._shadow.reserve(wanted):
                chunk = await self._read(offset, wanted)
                end = offset + len(chunk.data)
                at_end = end == size or len(chunk.data) < wanted
                answer = await self._shadow.ask(
                    TransferDone, WriteStream, self._stream, chunk, last and at_end
                )
            self.offset = offset = answer.offset if isinstance(answer, TryAgain) else end
            if at_end and isinstance(answer, TransferDone):
                return

    async def _read(self, offset: int, size: int) -> Chunk:
        if not size:
            return Chunk(offset, b"", 0)
        try:
            return await self._files.use(FileOperation(self._path, partial(_read, offset, size)))
        except FileNotFoundError:
            return Chunk(offset, b"", 0)
        except OSError as error:
            raise TransferError.reading(self._path, error) from error


def _read(offset: int, size: int, descriptor: int) -> Chunk:
    regular_file(descriptor)
    return read_chunk(descriptor, offset, size)
