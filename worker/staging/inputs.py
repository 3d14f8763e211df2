"""Downloads a job's inputs into its scratch folder, from the shadow."""

import errno
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ...shared.agent.open_files import set_mode
from ...shared.agent.types import NewFile
from ...shared.errors import os_error
from ...shared.job.job_files import is_plain_name
from ...shared.protocol import transfer
from ...shared.transfer.chunks import is_intact, write_at
from ...shared.transfer.concurrency import gather_or_cancel, map_concurrently, run_to_completion
from ...shared.transfer.errors import OverLimitError, TransferError, keeps_changing
from ...shared.transfer.limits import CHUNK_BYTES, MAX_TRIES, SMALL_FILE_BYTES
from ...shared.transfer.user_files import FileOperation, UserFiles, with_retries
from .cache import DigestMismatchError, JobInputCache
from .shadow_link import ShadowClient

# Chunks that are asked for together cost one message, and one opening of the file at each end.
_RANGES_IN_WINDOW = 2


class _ChangedError(Exception):
    """The file is no longer the one whose first chunks have arrived."""


@dataclass(eq=False)
class InputDownload:
    """Fetches one attempt's inputs from its shadow: small ones whole, and large ones in chunks."""

    _shadow: ShadowClient
    _files: UserFiles
    _scratch: str
    _mtime: int  # every file gets it, and can so be told from one that the job wrote
    _limit: int | None  # on the bytes of all files together
    _cache: JobInputCache | None

    def __post_init__(self) -> None:
        self.sizes: dict[str, int] = {}  # of the files that have arrived
        self.changed: dict[str, float] = {}  # those modified since submit, and when

    async def fetch_all(self) -> None:
        for _ in range(MAX_TRIES):
            if (large := await self._fetch_listing()) is not None:
                if large and self._cache:
                    self._cache.machine_cache.shrink_to_fit()
                await map_concurrently(large, self._fetch_large)
                return
        raise TransferError(errno.EBUSY, "the list of input files keeps changing")

    async def _fetch_listing(self) -> list[transfer.InputFile] | None:
        """Make the folders and small files, and return the rest. None if the list has changed."""
        large: list[transfer.InputFile] = []
        start, total, listing = 0, 0, None
        page = await self._shadow.inputs_read_ahead() or await self._shadow.list_inputs(0)
        while isinstance(page, transfer.InputList) and listing in (None, page.listing):
            total += sum(file.size for file in page.files)
            if self._limit is not None and total > self._limit:
                raise OverLimitError(total, self._limit)
            large += await self._store_page(page.files)
            if not page.more:
                return large
            start, listing = start + len(page.files), page.listing
            page = await self._shadow.list_inputs(start)
        return None

    async def _store_page(self, page: Sequence[transfer.InputFile]) -> list[transfer.InputFile]:
        """Returns the files that have yet to be fetched."""
        new_files, large = [], []
        for file in page:
            if not is_plain_name(file.name):
                raise TransferError.writing(self._path(file), os_error(errno.EINVAL))
            if file.changed_at:
                self.changed[file.name] = file.changed_at
            if file.link:
                new_files.append(NewFile(file.name, file.mode, None, link=file.link))
            elif file.folder:
                new_files.append(NewFile(file.name, file.mode & 0o777 | 0o700, None))
            elif file.content is not None and is_intact(file.content):
                new_files.append(NewFile(file.name, file.mode, file.content.data))
                self.sizes[file.name] = file.size
            else:
                large.append(file)
        fill = partial(self._files.agent.fill_folder, self._scratch, new_files, self._mtime)
        try:
            await with_retries(lambda: run_to_completion(fill()))
        except OSError as error:
            raise TransferError.writing(error.filename or self._scratch, error) from error
        return large

    async def _fetch_large(self, file: transfer.InputFile) -> None:
        if self._may_cache(file) and not file.digest:
            file = await self._describe(file)
        for _ in range(MAX_TRIES):
            try:
                await self._fetch_or_copy(file)
            except (_ChangedError, DigestMismatchError):
                file = await self._describe(file)
            except OSError as error:
                raise TransferError.writing(self._path(file), error) from error
            else:
                self.sizes[file.name] = file.size
                return
        raise TransferError.reading(file.name, keeps_changing())

    def _may_cache(self, file: transfer.InputFile) -> bool:
        room = self._cache.machine_cache.index.room if self._cache else 0
        return SMALL_FILE_BYTES < file.size <= room

    async def _describe(self, file: transfer.InputFile) -> transfer.InputFile:
        fields = file.name, self._may_cache(file), file.digest
        async with self._shadow.reserve(SMALL_FILE_BYTES):
            answer = await self._shadow.ask(transfer.InputList, transfer.DescribeInput, *fields)
        return file if isinstance(answer, transfer.TryAgain) else answer.files[0]

    async def _fetch_or_copy(self, file: transfer.InputFile) -> None:
        fetch = partial(self._fetch_version, file)
        if self._cache and file.digest and self._may_cache(file):
            await self._cache.provide(file, self._scratch, fetch)
        else:
            await fetch()

        def complete(descriptor: int) -> None:
            set_mode(descriptor, file.mode)
            os.utime(descriptor, (self._mtime, self._mtime))

        await self._write(file, complete)

    async def _fetch_version(self, file: transfer.InputFile) -> None:
        await self._write(file, lambda _: None, os.O_CREAT | os.O_TRUNC)
        step = max(1, self._shadow.window // CHUNK_BYTES // _RANGES_IN_WINDOW) * CHUNK_BYTES
        await map_concurrently(range(0, file.size, step), partial(self._fetch_range, file, step))

    async def _fetch_range(self, file: transfer.InputFile, length: int, start: int) -> None:
        end = min(start + length, file.size)
        async with self._shadow.reserve(end - start):
            offsets = range(start, end, CHUNK_BYTES)
            chunks = await gather_or_cancel(self._fetch_chunk(file, offset) for offset in offsets)

            def write(descriptor: int) -> None:
                for offset, data in zip(offsets, chunks, strict=True):
                    write_at(descriptor, offset, data)

            await self._write(file, write)
            chunks.clear()

    async def _fetch_chunk(self, file: transfer.InputFile, offset: int) -> bytes:
        chunk = await read_input(self._shadow, file.name, file.version, offset)
        if chunk is None or len(chunk.data) != min(CHUNK_BYTES, file.size - offset):
            raise _ChangedError
        return chunk.data

    async def _write(
        self, file: transfer.InputFile, work: Callable[[int], None], flags: int = 0
    ) -> None:
        operation = FileOperation(file.name, work, os.O_WRONLY | flags, 0o600, self._scratch)
        await self._files.use(operation)

    def _path(self, file: transfer.InputFile) -> str:
        return f"{self._scratch}/{file.name}"


async def read_input(
    shadow: ShadowClient, name: str, version: str | None, offset: int
) -> transfer.Chunk | None:
    """Request one chunk until it arrives intact. None if the file is no longer at `version`."""
    while True:
        answer = await shadow.ask(transfer.InputChunk, transfer.ReadInput, name, version, offset)
        if isinstance(answer, transfer.TryAgain):
            return None
        if is_intact(answer.chunk):
            return answer.chunk
