"""Bringing the files of the submit host into the scratch folder."""

import errno
import os
from collections.abc import Sequence
from functools import partial

from ...shared.agent.contents import Whole, set_mode
from ...shared.protocol.transfer import (
    Again,
    Chunk,
    DescribeInput,
    InputChunk,
    InputFile,
    Inputs,
    ReadInput,
)
from ...shared.transfer.access import Files, Use, patiently
from ...shared.transfer.chunks import is_intact, write_at
from ...shared.transfer.errors import OverLimitError, TransferError, keeps_changing, os_error
from ...shared.transfer.job_files import is_plain_name
from ...shared.transfer.limits import CHUNK_BYTES, MAX_TRIES, SMALL_FILE_BYTES
from ...shared.transfer.sharing import in_lanes, to_the_end, together
from .cache import MismatchError, OwnersCache
from .shadows import Shadow

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
# Chunks that are asked for together cost one message, and one opening of the file at each end.
_RUNS_IN_WINDOW = 2


class _ChangedError(Exception):
    """The file is no longer the one whose first chunks have arrived."""


class Inbound:
    def __init__(
        self,
        shadow: Shadow,
        files: Files,
        scratch: str,
        mtime: int,
        limit: int | None,
        cache: OwnersCache | None,
    ) -> None:
        """Every file gets `mtime`, by which it can later be told from one that the job wrote."""
        self._shadow = shadow
        self._files = files
        self._scratch = scratch
        self._mtime = mtime
        self._limit = limit  # on the bytes of all files together
        self._cache = cache
        self.sizes: dict[str, int] = {}  # of the files that have arrived

    async def fetch_all(self) -> None:
        for _ in range(MAX_TRIES):
            if (large := await self._fetch_listing()) is not None:
                if large and self._cache:
                    self._cache.make_way()
                await in_lanes(large, self._fetch_large)
                return
        raise TransferError(errno.EBUSY, "the list of input files keeps changing")

    async def _fetch_listing(self) -> list[InputFile] | None:
        """Make the folders and small files, and return the rest. None if the list has changed."""
        large: list[InputFile] = []
        start, total, listing = 0, 0, None
        page = await self._shadow.inputs_read_ahead() or await self._shadow.list_inputs(0)
        while isinstance(page, Inputs) and listing in (None, page.listing):
            total += sum(file.size for file in page.files)
            if self._limit is not None and total > self._limit:
                raise OverLimitError(total, self._limit)
            large += await self._store_page(page.files)
            if not page.more:
                return large
            start, listing = start + len(page.files), page.listing
            page = await self._shadow.list_inputs(start)
        return None

    async def _store_page(self, page: Sequence[InputFile]) -> list[InputFile]:
        """Returns the files that have yet to be fetched."""
        whole, large = [], []
        for file in page:
            if not is_plain_name(file.name):
                raise TransferError.writing(self._path(file), os_error(errno.EINVAL))
            if file.link:
                whole.append(Whole(file.name, file.mode, None, link=file.link))
            elif file.folder:
                whole.append(Whole(file.name, file.mode & 0o777 | 0o700, None))
            elif file.whole is not None and is_intact(file.whole):
                whole.append(Whole(file.name, file.mode, file.whole.data))
                self.sizes[file.name] = file.size
            else:
                large.append(file)
        fill = partial(self._files.agent.fill_folder, self._scratch, whole, self._mtime)
        try:
            await patiently(lambda: to_the_end(fill()))
        except OSError as error:
            raise TransferError.writing(error.filename or self._scratch, error) from error
        return large

    async def _fetch_large(self, file: InputFile) -> None:
        if self._may_cache(file) and not file.digest:
            file = await self._describe(file)
        for _ in range(MAX_TRIES):
            try:
                await self._bring(file)
            except (_ChangedError, MismatchError):
                file = await self._describe(file)
            except OSError as error:
                raise TransferError.writing(self._path(file), error) from error
            else:
                self.sizes[file.name] = file.size
                return
        raise TransferError.reading(file.name, keeps_changing())

    def _may_cache(self, file: InputFile) -> bool:
        return self._cache is not None and SMALL_FILE_BYTES < file.size <= self._cache.room

    async def _describe(self, file: InputFile) -> InputFile:
        fields = file.name, self._may_cache(file), file.digest
        async with self._shadow.turn(SMALL_FILE_BYTES):
            answer = await self._shadow.ask(Inputs, DescribeInput, *fields)
        return file if isinstance(answer, Again) else answer.files[0]

    async def _bring(self, file: InputFile) -> None:
        fetch = partial(self._fetch_version, file)
        if self._cache and file.digest and self._may_cache(file):
            await self._cache.bring(file, self._scratch, fetch)
        else:
            await fetch()

        def complete(descriptor: int) -> None:
            set_mode(descriptor, file.mode)
            os.utime(descriptor, (self._mtime, self._mtime))

        await self._files.use(Use(file.name, complete, os.O_WRONLY, beneath=self._scratch))

    async def _fetch_version(self, file: InputFile) -> None:
        await self._files.use(Use(file.name, lambda _: None, _CREATE, 0o600, self._scratch))
        step = max(1, self._shadow.window // CHUNK_BYTES // _RUNS_IN_WINDOW) * CHUNK_BYTES
        await in_lanes(range(0, file.size, step), partial(self._fetch_run, file, step))

    async def _fetch_run(self, file: InputFile, length: int, start: int) -> None:
        end = min(start + length, file.size)
        async with self._shadow.turn(end - start):
            offsets = range(start, end, CHUNK_BYTES)
            chunks = await together(self._fetch_chunk(file, offset) for offset in offsets)

            def write(descriptor: int) -> None:
                for offset, data in zip(offsets, chunks, strict=True):
                    write_at(descriptor, offset, data)

            await self._files.use(Use(file.name, write, os.O_WRONLY, beneath=self._scratch))
            chunks.clear()

    async def _fetch_chunk(self, file: InputFile, offset: int) -> bytes:
        chunk = await read_input(self._shadow, file.name, file.version, offset)
        if chunk is None or len(chunk.data) != min(CHUNK_BYTES, file.size - offset):
            raise _ChangedError
        return chunk.data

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
