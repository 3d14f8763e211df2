"""Saves what a run returns, under the key of the inputs that its machine was really sent."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

from ....shared.classad import ClassAd
from ....shared.job import checkpoints, job_files, reuse_rules
from ....shared.job.accounting import SUBMIT_TIME
from ....shared.job.ids import JobId
from ....shared.job.output_names import umask_of
from ....shared.protocol.reports import Ended
from ....shared.protocol.shadow import ResultNotSaved
from ....shared.protocol.transfer import Chunk, InputList, OutputFile
from ....shared.transfer.chunks import checksum, checksum_term, file_checksum
from ....shared.transfer.earlier_results import has_succeeded
from ....shared.transfer.errors import TransferError
from ....shared.transfer.limits import CHUNK_BYTES
from ....shared.transfer.user_files import FileOperation
from ...spooled.results import (
    INLINE_BYTES,
    ResultStore,
    ResultStoreError,
    ResultStores,
    SavedFile,
    SavedResult,
)
from ..inputs import InputServer
from ..outputs.journal import LIVE_KEYS, OutputJournal
from ..outputs.receiver import OutputReceiver, adds_to_earlier_run
from ..owners import OwnerFiles
from . import named_files
from .keys import Entry, UnknownInputsError, entries_of, key_of
from .url_checker import UrlChecker

_Source = tuple[OutputFile, str]  # an output, and the path that has its bytes, if any does


@dataclass(eq=False)
class ResultRecorder:
    """Follows one attempt. If its machine may have got either of two inputs, nothing is saved."""

    _attempt: int
    _id: JobId
    _job: ClassAd
    _user: str
    _owner: OwnerFiles  # the user's own, even if the outputs wait in SPOOL
    _writer: OwnerFiles  # of the outputs
    _stores: ResultStores
    _urls: UrlChecker
    _tell_schedd: Callable[[ResultNotSaved], object]
    _entries: dict[str, Entry] = field(default_factory=dict)
    _listing: int | None = None
    _begun: SavedResult | None = None
    _is_over: bool = False
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def note_inputs(self, inputs: InputServer, page: InputList, start: int | None) -> None:
        """Call before a page is sent. `start` is None for one file that is described again."""
        async with self._or_give_up():
            if self._is_over:
                return
            if start == 0 and self._listing is None:
                self._listing = page.listing
            is_same = self._listing is not None and (start is None or page.listing == self._listing)
            for name, entry in (await entries_of(inputs, page.files)).items():
                is_same = is_same and self._entries.setdefault(name, entry) == entry
            if not is_same:
                raise UnknownInputsError("its inputs changed while they were sent")
            is_whole = start is not None and start + len(page.files) == len(self._entries)
            if is_whole and not page.more and self._begun is None:
                await self._begin(inputs)

    async def save(
        self, report: Ended, inputs: InputServer, receiver: OutputReceiver, journal: OutputJournal
    ) -> None:
        """Call while the outputs lie under their temporary names, where nobody edits them."""
        async with self._or_give_up():
            if self._is_over or not has_succeeded(self._job, report):
                return
            begun = self._begun or await self._stored_beginning()
            if begun is None:
                raise UnknownInputsError("what it was sent is not known")
            if await self._urls.validators(self._user, self._job, inputs) != begun.validators:
                raise UnknownInputsError("a URL input changed while it ran")
            submit_ns = int(self._job.real(SUBMIT_TIME) * 1e9)
            named = await named_files.states_after_run(self._owner, begun.named, submit_ns)
            sources = [(file, receiver.paths_of(file).temporary) for file in report.outputs]
            sources += await _live_streams(journal, self._writer)
            await self._copy(begun._replace(named=named), sources)
            self._is_over = True

    @asynccontextmanager
    async def _or_give_up(self) -> AsyncIterator[None]:
        async with self._lock:
            try:
                yield
            except (UnknownInputsError, ResultStoreError, TransferError, OSError) as error:
                self._is_over = True
                self._tell_schedd(ResultNotSaved(self._attempt, str(error)))
                discard = self._stores.use(self._user, lambda store: store.discard(self._attempt))
                await asyncio.gather(discard, return_exceptions=True)

    async def _begin(self, inputs: InputServer) -> None:
        job = self._job
        if checkpoints.NAME in job or adds_to_earlier_run(job):
            raise UnknownInputsError("it goes on from an earlier run, whose inputs are not known")
        validators = await self._urls.validators(self._user, job, inputs)
        named = await named_files.states_of(self._owner, reuse_rules.named_paths(job))
        key = await asyncio.to_thread(key_of, job, self._entries, validators)
        if (earlier := await self._stored_beginning()) and earlier.key != key:
            raise UnknownInputsError("its inputs changed while they were sent")
        self._begun = SavedResult(self._attempt, key, self._id, umask_of(job), named, validators)
        await self._stores.put(self._user, self._begun)

    async def _stored_beginning(self) -> SavedResult | None:
        """What an earlier shadow has noted."""
        found = await self._stores.use(self._user, lambda store: store.begun(self._attempt))
        return found if found and found.job == self._id else None

    async def _copy(self, begun: SavedResult, sources: list[_Source]) -> None:
        files = list(_laid_out(sources))
        size = sum(file.size for file in files if file.offset >= 0)
        result, pieces = begun._replace(files=files), _pieces(sources, self._writer)
        if size <= INLINE_BYTES:
            data = b"".join([piece async for piece in pieces])
            await self._stores.put(self._user, result._replace(data=data))
            return
        await self._stores.put(self._user, result, size)
        offset = 0
        async for piece in pieces:
            write = partial(ResultStore.write, attempt=self._attempt, offset=offset, data=piece)
            await self._stores.use(self._user, write)
            offset += len(piece)


def _has_bytes(file: OutputFile, path: str) -> bool:
    return file.kind != "folder" and (file.data is not None or bool(path) or not file.size)


def _laid_out(sources: Sequence[_Source]) -> Iterator[SavedFile]:
    end = 0
    for file, path in sources:
        offset = end if _has_bytes(file, path) else -1
        yield SavedFile(
            file.name, file.size, file.mode, file.kind, file.checksum, file.age_ns, offset
        )
        end += file.size if offset >= 0 else 0


async def _pieces(sources: Sequence[_Source], reader: OwnerFiles) -> AsyncIterator[bytes]:
    for file, path in (source for source in sources if _has_bytes(*source)):
        if file.data is not None:
            yield file.data
            continue
        terms, size = [], 0
        for offset in range(0, file.size, CHUNK_BYTES):
            if isinstance(chunk := await reader.read(path, None, offset), Chunk):
                terms.append(checksum_term(chunk))
                size += len(chunk.data)
                yield chunk.data
        if (size, checksum(terms)) != (file.size, file.checksum):
            raise UnknownInputsError(f"its output {file.name or file.kind} could not be read back")


async def _live_streams(journal: OutputJournal, reader: OwnerFiles) -> list[_Source]:
    def describe(stream: job_files.Stream, descriptor: int) -> OutputFile:
        size = os.fstat(descriptor).st_size
        return OutputFile("", size, kind=stream, checksum=file_checksum(descriptor, size))

    return [
        (await reader.files.use(FileOperation(paths.final, partial(describe, stream))), paths.final)
        for stream in job_files.STREAM_SUFFIXES
        if (paths := journal.outputs.get(LIVE_KEYS[stream]))
    ]
