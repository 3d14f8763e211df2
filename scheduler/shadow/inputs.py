"""Serving an attempt its inputs, and nothing else."""

import asyncio
import errno
import os
import time
from collections.abc import Sequence
from functools import partial
from zlib import crc32

from ...shared.classad import ClassAd
from ...shared.protocol.transfer import Again, Answer, Chunk, InputChunk, InputFile, Inputs
from ...shared.transfer import job_files
from ...shared.transfer.access import Files, Use
from ...shared.transfer.chunks import read_chunk, regular_file
from ...shared.transfer.errors import TransferError, keeps_changing
from ...shared.transfer.limits import BATCH_FILES, MAX_TRIES, SMALL_FILE_BYTES
from ...shared.transfer.tree import Found, expand

# File times move in ticks, so a second change within one leaves no trace.
_TICK_SECONDS = 0.02


class InputServer:
    def __init__(self, job: ClassAd, files: Files) -> None:
        self._job = job
        self._files = files
        self._listing = asyncio.Lock()
        self._found: list[Found] | None = None
        self._by_name: dict[str, Found] = {}
        self._number = 0

    async def page(self, start: int) -> Inputs:
        found = await self._list()
        end = start + BATCH_FILES
        return Inputs(await self._describe(found[start:end]), end < len(found), self._number)

    async def describe(self, name: str) -> Inputs:
        return Inputs(await self._describe([await self._file(name)]))

    async def read(self, name: str, version: str | None, offset: int) -> Answer:
        path = self._streamed_stdin() if version is None else (await self._file(name)).path
        try:
            chunk = await self._files.use(Use(path, partial(_read_version, version, offset)))
        except OSError as error:
            raise TransferError.reading(path, error) from error
        return Again() if chunk is None else InputChunk(chunk)

    async def _list(self) -> list[Found]:
        async with self._listing:
            if self._found is None:
                self._found = await self._expand()
                self._by_name = {found.name: found for found in self._found}
                self._number = crc32(os.fsencode("\0".join(self._by_name)))
            return self._found

    async def _expand(self) -> list[Found]:
        if job_files.transfer_mode(self._job) == "NO":
            return []
        entries = [e for e in job_files.inputs(self._job) if not job_files.is_url(e.source)]
        found, failures = await expand(self._files, job_files.in_iwd(self._job, ""), entries)
        if failures:
            raise failures[0]
        executable = job_files.executable(self._job)
        return [
            item._replace(mode=0o755) if executable and item.name == executable.name else item
            for item in found
        ]

    async def _file(self, name: str) -> Found:
        await self._list()
        found = self._by_name.get(name)
        if found is None or found.folder:
            raise TransferError(errno.ENOENT, f"{name} is not among the job's input files")
        return found

    def _streamed_stdin(self) -> str:
        if job_files.transfer_mode(self._job) == "NO" or not job_files.streams_stdin(self._job):
            raise TransferError(errno.EACCES, "the job does not stream its input")
        return job_files.in_iwd(self._job, self._job.string("In"))

    async def _describe(self, items: Sequence[Found]) -> list[InputFile]:
        uses = [Use(item.path, partial(_describe, item)) for item in items if not item.folder]
        results = iter(await self._files.use_each(uses))
        described = []
        for item in items:
            result = InputFile(item.name, item.mode, folder=True) if item.folder else next(results)
            if isinstance(result, OSError):
                raise TransferError.reading(item.path, result)
            described.append(result)
        return described


def _version(status: os.stat_result) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _describe(item: Found, descriptor: int) -> InputFile:
    for _ in range(MAX_TRIES):
        status = regular_file(descriptor)
        version = _version(status)
        if status.st_size > SMALL_FILE_BYTES:
            if abs(time.time() - status.st_ctime) < _TICK_SECONDS:
                time.sleep(_TICK_SECONDS)
            return InputFile(item.name, item.mode, size=status.st_size, version=version)
        whole = read_chunk(descriptor, 0, SMALL_FILE_BYTES)
        if _version(os.fstat(descriptor)) == version:
            return InputFile(item.name, item.mode, False, len(whole.data), version, whole)
    raise keeps_changing()


def _read_version(version: str | None, offset: int, descriptor: int) -> Chunk | None:
    regular_file(descriptor)
    chunk = read_chunk(descriptor, offset)
    return chunk if version in (None, _version(os.fstat(descriptor))) else None
