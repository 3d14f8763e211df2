"""Sending stdout or stderr while the job writes it."""

import asyncio
from functools import partial

from ...shared.protocol.transfer import Again, Chunk, Done, Stream, WriteStream
from ...shared.transfer.access import Files, Use
from ...shared.transfer.chunks import read_chunk, regular_file
from ...shared.transfer.errors import NO_ROOM, TransferError
from ...shared.transfer.limits import CHUNK_BYTES
from .shadows import FailedError, Shadow

_SHORTEST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0


class OutputStream:
    """It needs no memory across restarts: the shadow says how far its copy goes."""

    def __init__(self, shadow: Shadow, files: Files, stream: Stream, path: str) -> None:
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
                await self._catch_up(last=False)
            except FailedError as error:
                if error.number not in NO_ROOM:  # the machine has the text until there is room
                    raise
            quiet = self.offset == before
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS) if quiet else _SHORTEST_PAUSE_SECONDS
            await asyncio.sleep(pause)

    def rewind(self) -> None:
        """The file has been replaced."""
        self.offset = 0

    async def finish(self) -> None:
        await self._catch_up(last=True)

    async def _catch_up(self, last: bool) -> None:
        size = await self._size()
        if size == self.offset and not last:
            return
        # An empty chunk at the end asks the shadow what it lacks.
        offset = size if self.offset is None else self.offset
        if offset > size:  # the job has truncated it
            offset = 0
        while True:
            wanted = min(size - offset, CHUNK_BYTES)
            async with self._shadow.turn(wanted):
                chunk = await self._read(offset, wanted)
                end = offset + len(chunk.data)
                at_end = end == size or len(chunk.data) < wanted
                answer = await self._shadow.ask(
                    Done, WriteStream, self._stream, chunk, last and at_end
                )
            self.offset = offset = answer.offset if isinstance(answer, Again) else end
            if at_end and isinstance(answer, Done):
                return

    async def _size(self) -> int:
        try:
            info = await self._files.find(self._path)
        except OSError as error:
            raise TransferError.reading(self._path, error) from error
        # A job that tidies its folder away loses the rest of its stream, not what has been sent.
        return info.size if info else self.offset or 0

    async def _read(self, offset: int, size: int) -> Chunk:
        if not size:
            return Chunk(offset, b"", 0)
        try:
            return await self._files.use(Use(self._path, partial(_read, offset, size)))
        except FileNotFoundError:
            return Chunk(offset, b"", 0)
        except OSError as error:
            raise TransferError.reading(self._path, error) from error


def _read(offset: int, size: int, descriptor: int) -> Chunk:
    regular_file(descriptor)
    return read_chunk(descriptor, offset, size)
