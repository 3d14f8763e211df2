"""Serves an attempt its input files, and no other files."""

import asyncio
import errno
import os
import time
from collections.abc import Sequence
from functools import cached_property
from zlib import crc32

from ...shared.agent.types import FileContent
from ...shared.classad import ClassAd
from ...shared.errors import os_error
from ...shared.job import changed_inputs, job_files
from ...shared.protocol.transfer import (
    Chunk,
    DescribeInput,
    InputChunk,
    InputFile,
    InputList,
    TransferReply,
    TryAgain,
)
from ...shared.transfer.errors import TransferError
from ...shared.transfer.limits import BATCH_FILES
from ...shared.transfer.tree import TransferItem, expand, may_be_file
from .owners import TICK_SECONDS, OwnerFiles

# Hashing and keeping a larger file delays its job by seconds, so there must be a sign of sharing.
_ALWAYS_CACHED_BYTES = 256 * 2**20

Opened = dict[str, FileContent]  # by path: files that were opened for the request in hand


class InputServer:
    """Lists, describes and reads one attempt's inputs, as the job's owner."""

    def __init__(self, job: ClassAd, owner: OwnerFiles) -> None:
        self._job = job
        self._owner = owner
        self._listing = asyncio.Lock()
        self._found: list[TransferItem] | None = None
        self._by_name: dict[str, TransferItem] = {}
        self._number = 0
        self._at_submit = changed_inputs.at_submit(job)

    async def page(self, start: int) -> InputList:
        found, opened = await self._list(afresh=start == 0)  # it may have been read ahead, in vain
        end = start + BATCH_FILES
        return InputList(
            await self._describe(found[start:end], opened), end < len(found), self._number
        )

    async def describe(self, request: DescribeInput) -> InputList:
        item = await self._file(request.name)
        [file] = await self._describe([item], {})
        digests = self._owner.digests
        if request.bad_digest and request.bad_digest == file.digest:
            digests.forget(file.version)
            file.digest = b""
        if request.wants_digest and not file.digest and self._may_be_shared(file):
            file.digest = await self.digest_of(file)
        return InputList([file])

    async def digest_of(self, file: InputFile) -> bytes:
        """Hash a listed file, once for each version. Empty if it has changed since."""
        item = await self._file(file.name)
        try:
            return await self._owner.digests.compute(item.path, file.version)
        except OSError as error:
            raise TransferError.reading(item.path, error) from error

    async def read(self, name: str, version: str | None, offset: int) -> TransferReply:
        path = await self._streamed_stdin() if version is None else (await self._file(name)).path
        chunk = await self._owner.read(path, version, offset)
        if isinstance(chunk, OSError):
            raise TransferError.reading(path, chunk)
        return TryAgain() if chunk is None else InputChunk(chunk)

    async def read_setting(self, path: str) -> bytes:
        """Read a key or a certificate that the job names, for the shadow's own use."""
        iwd = job_files.in_iwd(self._job, "")
        found, _ = await self._find(iwd, [job_files.ListedFile(path, "file")])
        if len(found) != 1 or found[0].folder:
            raise TransferError.reading(path, os_error(errno.EISDIR))
        chunk = await self._owner.read(found[0].path, None, 0)
        if not isinstance(chunk, Chunk):
            raise TransferError.reading(path, chunk or os_error(errno.EIO))
        return chunk.data

    def _may_be_shared(self, file: InputFile) -> bool:
        return (
            file.size <= _ALWAYS_CACHED_BYTES
            or self._job.integer("TotalSubmitProcs") > 1
            or self._owner.digests.was_asked_for(file.version)
        )

    async def _list(self, *, afresh: bool = False) -> tuple[list[TransferItem], Opened]:
        opened: Opened = {}
        async with self._listing:
            if self._found is None or afresh:
                self._found, opened = await self._expand()
                self._by_name = {found.name: found for found in self._found}
                self._number = crc32(os.fsencode("\0".join(self._by_name)))
            return self._found, opened

    async def _expand(self) -> tuple[list[TransferItem], Opened]:
        if job_files.transfer_mode(self._job) == "NO":
            return [], {}
        entries = [e for e in job_files.inputs(self._job) if not job_files.is_url(e.source)]
        found, opened = await self._find(job_files.in_iwd(self._job, ""), entries)
        if executable := job_files.executable(self._job):
            found = [f._replace(mode=0o755) if f.name == executable.name else f for f in found]
        return found, opened

    async def _find(
        self, iwd: str, entries: list[job_files.ListedFile]
    ) -> tuple[list[TransferItem], Opened]:
        files = self._owner.files
        # Most jobs list a few plain files, and then this is their only call to the agent.
        sources = [entry.source for entry in entries[:BATCH_FILES] if may_be_file(entry)]
        contents = await files.read_each([job_files.beneath(iwd, source) for source in sources])
        read = {s: c for s, c in zip(sources, contents, strict=True) if isinstance(c, FileContent)}
        found, failures = await expand(files, iwd, entries, {s: c.info for s, c in read.items()})
        if failures:
            raise failures[0]
        return found, {content.info.name: content for content in read.values()}

    async def _file(self, name: str) -> TransferItem:
        await self._list()
        found = self._by_name.get(name)
        if found is None or found.folder:
            raise TransferError(errno.ENOENT, f"{name} is not among the job's input files")
        return found

    async def _streamed_stdin(self) -> str:
        if job_files.transfer_mode(self._job) == "NO" or not job_files.streams_stdin(self._job):
            raise TransferError(errno.EACCES, "the job does not stream its input")
        return job_files.in_iwd(self._job, self._job.string("In"))

    async def _describe(self, items: Sequence[TransferItem], opened: Opened) -> list[InputFile]:
        """Describe files. Each is opened as the owner, even if the machine has it in its cache."""
        unopened = [item.path for item in items if not item.folder and item.path not in opened]
        for path, content in zip(
            unopened, await self._owner.files.read_each(unopened), strict=True
        ):
            if isinstance(content, OSError):
                raise TransferError.reading(path, content)
            opened[path] = content
        if any(content.data is None and _is_fresh(content) for content in opened.values()):
            await asyncio.sleep(TICK_SECONDS)  # so that a change between two chunks shows
        return [
            InputFile(item.name, item.mode, folder=True, link=item.link)
            if item.folder
            else self._entry(item, opened[item.path])
            for item in items
        ]

    def _entry(self, item: TransferItem, content: FileContent) -> InputFile:
        file = InputFile(item.name, item.mode, False, content.info.size, content.version)
        if content.data is None:
            file.digest = self._owner.digests.known(content.version)
        else:
            file.size, file.content = len(content.data), Chunk(0, content.data, crc32(content.data))
        info = content.info
        modified = self._at_submit.changed_at(item.path, info.size, info.mtime_ns, content.ctime_ns)
        if modified and not self._may_be_result(item):
            file.changed_at = modified
        return file

    def _may_be_result(self, item: TransferItem) -> bool:
        """Whether the file comes only with the whole of Iwd, where other jobs' outputs arrive."""
        listed = self._listed
        return item.path not in listed and job_files.in_iwd(self._job, "") in listed

    @cached_property
    def _listed(self) -> set[str]:
        return {job_files.in_iwd(self._job, entry.source) for entry in job_files.inputs(self._job)}


def _is_fresh(content: FileContent) -> bool:
    return abs(time.time() - content.ctime_ns / 1e9) < TICK_SECONDS
