"""Sending a finished job's files to the shadow, which keeps them under temporary names."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar
from zlib import crc32

from msgspec.structs import replace

from ...shared.agent.contents import Content
from ...shared.protocol.transfer import (
    MAX_AGE_NS,
    Again,
    CheckOutput,
    Chunk,
    Done,
    FinishOutputs,
    OutputFile,
    WriteOutput,
)
from ...shared.transfer.access import Files, Use
from ...shared.transfer.chunks import checksum, read_chunk, share_of_checksum
from ...shared.transfer.errors import NO_ROOM, TransferError, keeps_changing
from ...shared.transfer.limits import (
    BATCH_FILES,
    CHUNK_BYTES,
    MAX_TRIES,
    REPORT_BYTES,
    SMALL_FILE_BYTES,
)
from ...shared.transfer.sharing import batches, in_lanes
from .shadows import FailedError, Shadow

Result = TypeVar("Result")

_SHORTEST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 300.0


class Outgoing(NamedTuple):
    path: str
    file: OutputFile
    mtime_ns: int  # 0 if it is not known
    data: bytes | None = None  # if it has been read already


def note_ages(outgoing: Sequence[Outgoing]) -> None:
    """Ages keep the files' order whatever the two hosts' clocks say, and after a restart."""
    now = time.time_ns()
    newest = max((item.mtime_ns for item in outgoing if 0 < item.mtime_ns <= now), default=now)
    for item in outgoing:
        if item.mtime_ns:
            item.file.age_ns = max(-MAX_AGE_NS, min(MAX_AGE_NS, newest - item.mtime_ns))


class RoomWait:
    """Repeats what fails because a folder of the submit host is full, until the time is up."""

    def __init__(self, seconds: float = 0, tell: Callable[[str], None] = lambda _: None) -> None:
        """`tell` gets the reason when the wait begins."""
        self.seconds = seconds
        self._tell = tell
        self._began: float | None = None

    async def repeat(self, send: Callable[[], Awaitable[Result]]) -> Result:
        """`send` must hold no turn once it has failed, or other jobs' transfers would wait too."""
        while True:
            try:
                return await send()
            except FailedError as error:
                waited = 0 if self._began is None else time.monotonic() - self._began
                if error.number not in NO_ROOM or waited >= self.seconds:
                    raise
                if self._began is None:
                    self._began = time.monotonic()
                    self._tell(str(error))
            pause = min(waited / 4, _LONGEST_PAUSE_SECONDS, self.seconds - waited)
            await asyncio.sleep(max(pause, _SHORTEST_PAUSE_SECONDS))


class Outbound:
    """One file's failure does not stop the others: it is added to `failures`."""

    def __init__(self, shadow: Shadow, files: Files, room: RoomWait, *, resuming: bool) -> None:
        """`resuming`: an earlier startd may have sent some of the chunks."""
        self._shadow = shadow
        self._room = room
        self._resuming = resuming
        self._files = files
        self.failures: list[TransferError] = []

    async def send(self, outgoing: Sequence[Outgoing]) -> list[OutputFile]:
        """The entries for the job's last report."""
        folders = [item.file for item in outgoing if item.file.kind == "folder"]
        files = [item for item in outgoing if item.file.kind != "folder"]
        # What rides in the report cannot be sent again.
        in_report, small, large = _by_size(files, -1 if self._room.seconds else REPORT_BYTES)
        sent = await in_lanes(list(batches(small)), self._send_small)
        sent += await in_lanes(large, self._send_large)
        return folders + await self._read_whole(in_report) + [f for part in sent for f in part]

    async def _read_whole(self, batch: Sequence[Outgoing]) -> list[OutputFile]:
        unread = [item.path for item in batch if item.file.size and item.data is None]
        read = dict(zip(unread, await self._files.read_each(unread), strict=True))
        whole = []
        for item in batch:
            result = _bytes_of(read[item.path]) if item.path in read else item.data or b""
            if isinstance(result, OSError):
                self.failures.append(TransferError.reading(item.path, result))
            else:
                whole.append(
                    replace(item.file, size=len(result), checksum=crc32(result), data=result)
                )
        return whole

    async def _send_small(self, batch: Sequence[Outgoing]) -> list[OutputFile]:
        whole: list[OutputFile] = []

        async def send() -> None:
            async with self._shadow.turn(sum(item.file.size for item in batch)):
                whole[:] = whole or await self._read_whole(batch)
                while not isinstance(await self._shadow.ask(Done, FinishOutputs, whole), Done):
                    pass  # it was damaged on the way

        failed: Sequence[int] = ()
        try:
            await self._room.repeat(send)
        except FailedError as error:
            self.failures.append(error.with_traceback(None))
            failed = error.files or range(len(whole))
        return [replace(file, data=None) for index, file in enumerate(whole) if index not in failed]

    async def _send_large(self, item: Outgoing) -> list[OutputFile]:
        try:
            return [await self._room.repeat(partial(self._send_in_chunks, item))]
        except OSError as error:
            self.failures.append(TransferError.reading(item.path, error))
        except FailedError as error:
            self.failures.append(error.with_traceback(None))
        return []

    async def _send_in_chunks(self, item: Outgoing) -> OutputFile:
        for _ in range(MAX_TRIES):
            offsets = range(0, item.file.size, CHUNK_BYTES)
            shares = await in_lanes(offsets, partial(self._send_chunk, item))
            file = replace(item.file, checksum=checksum(shares))
            async with self._shadow.turn(0):
                if isinstance(await self._shadow.ask(Done, FinishOutputs, [file]), Done):
                    return file
        raise keeps_changing()

    async def _send_chunk(self, item: Outgoing, offset: int) -> int:
        size = min(CHUNK_BYTES, item.file.size - offset)
        async with self._shadow.turn(size):
            read = partial(read_chunk, offset=offset, limit=size)
            chunk = await self._files.use(Use(item.path, read))
            answer = await self._check(item.file, chunk) if self._resuming else None
            while not isinstance(answer, Done):  # it is missing, or was damaged on the way
                answer = await self._shadow.ask(Done, WriteOutput, item.file, chunk)
        return share_of_checksum(chunk)

    async def _check(self, file: OutputFile, chunk: Chunk) -> Done | Again:
        return await self._shadow.ask(Done, CheckOutput, file, chunk.offset, chunk.crc)


def _by_size(
    items: Sequence[Outgoing], room: int
) -> tuple[list[Outgoing], list[Outgoing], list[Outgoing]]:
    """Those that ride in the report, those sent many to a message, and those sent in chunks."""
    in_report: list[Outgoing] = []
    small, large = [], []
    for item in items:
        if item.file.size <= room and len(in_report) < BATCH_FILES:
            in_report.append(item)
            room -= item.file.size
        elif item.file.size <= SMALL_FILE_BYTES:
            small.append(item)
        else:
            large.append(item)
    return in_report, small, large


def _bytes_of(content: Content | OSError) -> bytes | OSError:
    if isinstance(content, OSError):
        return content
    return keeps_changing() if content.data is None else content.data
