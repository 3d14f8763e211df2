"""Bringing the files of the submit host into the scratch folder."""

import errno
import os
from collections.abc import Sequence
from functools import partial

from ...shared.protocol.transfer import (
    Again,
    Chunk,
    DescribeInput,
    InputChunk,
    InputFile,
    Inputs,
    ListInputs,
    ReadInput,
)
from ...shared.transfer.access import Files, Use, patiently
from ...shared.transfer.chunks import is_intact, set_mode, write_at
from ...shared.transfer.errors import OverLimitError, TransferError, keeps_changing, os_error
from ...shared.transfer.job_files import is_plain_name
from ...shared.transfer.limits import CHUNK_BYTES, MAX_TRIES, SMALL_FILE_BYTES
from ...shared.transfer.sharing import in_lanes
from .shadows import Shadow

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC


class _ChangedError(Exception):
    """The file is no longer the one whose first chunks have arrived."""


class Inbound:
    def __init__(
        self, shadow: Shadow, files: Files, scratch: str, mtime: int, limit: int | None
    ) -> None:
        """Every file gets `mtime`, by which it can later be told from one that the job wrote."""
        self._shadow = shadow
        self._files = files
        self._scratch = scratch
        self._mtime = mtime
        self._limit = limit  # on the bytes of all files together
        self.sizes: dict[str, int] = {}  # of the files that have arrived

    async def fetch_all(self) -> None:
        for _ in range(MAX_TRIES):
            if (large := await self._fetch_listing()) is not None:
                await in_lanes(large, self._fetch_large)
                return
        raise TransferError(errno.EBUSY, "the list of input files keeps changing")

    async def _fetch_listing(self) -> list[InputFile] | None:
        """Make the folders and small files, and return the rest. None if the list has changed."""
        large: list[InputFile] = []
        start, total, listing = 0, 0, None
        while True:
            async with self._shadow.turn(4 * SMALL_FILE_BYTES):
                page = await self._shadow.ask(Inputs, ListInputs, start)
                if isinstance(page, Again) or listing not in (None, page.listing):
                    return None
                total += sum(file.size for file in page.files)
                if self._limit is not None and total > self._limit:
                    raise OverLimitError(total, self._limit)
                large += await self._store_page(page.files)
            if not page.more:
                return large
            start, listing = start + len(page.files), page.listing

    async def _store_page(self, page: Sequence[InputFile]) -> list[InputFile]:
        """Returns the files that have yet to be fetched."""
        small, large = [], []
        for file in page:
            if not is_plain_name(file.name):
                raise TransferError.writing(file.name, os_error(errno.EINVAL))
            if file.folder:
                await self._make_folder(file)
            elif file.whole is not None and is_intact(file.whole):
                small.append(file)
            else:
                large.append(file)
        results = await self._files.use_each([self._completing(file, _CREATE) for file in small])
        for file, result in zip(small, results, strict=True):
            if result is not None:
                raise TransferError.writing(self._path(file), result)
            self.sizes[file.name] = file.size
        return large

    async def _make_folder(self, folder: InputFile) -> None:
        mode = folder.mode & 0o777 | 0o700
        make = partial(self._files.agent.make_folders, folder.name, mode, beneath=self._scratch)
        try:
            await patiently(make)
        except OSError as error:
            raise TransferError.writing(self._path(folder), error) from error

    async def _fetch_large(self, file: InputFile) -> None:
        for _ in range(MAX_TRIES):
            try:
                await self._fetch_version(file)
            except _ChangedError:
                file = await self._describe(file)
            except OSError as error:
                raise TransferError.writing(self._path(file), error) from error
            else:
                self.sizes[file.name] = file.size
                return
        raise TransferError.reading(file.name, keeps_changing())

    async def _describe(self, file: InputFile) -> InputFile:
        async with self._shadow.turn(SMALL_FILE_BYTES):
            answer = await self._shadow.ask(Inputs, DescribeInput, file.name)
        return file if isinstance(answer, Again) else answer.files[0]

    async def _fetch_version(self, file: InputFile) -> None:
        await self._files.use(Use(file.name, lambda _: None, _CREATE, 0o600, self._scratch))
        await in_lanes(range(0, file.size, CHUNK_BYTES), partial(self._fetch_chunk, file))
        await self._files.use(self._completing(file, os.O_WRONLY))

    async def _fetch_chunk(self, file: InputFile, offset: int) -> None:
        size = min(CHUNK_BYTES, file.size - offset)
        async with self._shadow.turn(size):
            chunk = await read_input(self._shadow, file.name, file.version, offset)
            if chunk is None or len(chunk.data) != size:
                raise _ChangedError
            write = partial(write_at, offset=offset, data=chunk.data)
            await self._files.use(Use(file.name, write, os.O_WRONLY, beneath=self._scratch))

    def _completing(self, file: InputFile, flags: int) -> Use[None]:
        def complete(descriptor: int) -> None:
            if flags & os.O_CREAT and file.whole is not None:
                write_at(descriptor, 0, file.whole.data)
            set_mode(descriptor, file.mode)
            os.utime(descriptor, (self._mtime, self._mtime))

        return Use(file.name, complete, flags, 0o600, self._scratch)

    def _path(self, file: InputFile) -> str:
        return f"{self._scratch}/{file.name}"


async def read_input(shadow: Shadow, name: str, version: str | None, offset: int) -> Chunk | None:
    """A checked chunk, or None if the file is no longer at `version`."""
    while True:
        answer = await shadow.ask(InputChunk, ReadInput, name, version, offset)
        if isinstance(answer, Again):
            return None
        if is_intact(answer.chunk):
            return answer.chunk
