"""Receives an attempt's outputs under temporary names, and its streamed output in place."""

import asyncio
import errno
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from zlib import crc32

from ....shared.agent.open_files import set_mode, set_time
from ....shared.agent.types import NewFile
from ....shared.classad import ClassAd
from ....shared.errors import NO_ROOM
from ....shared.job import checkpoints, job_files
from ....shared.job.output_names import earlier_copy, own_tag, umask_of
from ....shared.protocol import transfer
from ....shared.transfer.chunks import file_checksum, read_chunk, regular_file, write_at
from ....shared.transfer.destinations import Destination, Destinations
from ....shared.transfer.errors import OverLimitError, TransferError, damaged
from ....shared.transfer.limits import MAX_FILES
from ....shared.transfer.tree import too_many_files
from ....shared.transfer.user_files import FileOperation, UserFiles, with_retries
from ..owners import OwnerFiles
from .destinations import PathResolver
from .journal import LIVE_KEYS, OutputJournal, OutputPaths

# Never truncated: a repeat writes the same bytes, perhaps into a file that is being committed.
_WRITE = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW
_WRITE_IN_PLACE = os.O_WRONLY | os.O_CREAT
_READ = os.O_RDONLY | os.O_NOFOLLOW
_STREAMS = 6  # besides its files, a journal holds stdout and stderr: live or not, and joined
_FILE_CLOCK = 5  # CLOCK_REALTIME_COARSE, by which the kernel dates files


class OutputReceiver:
    """Writes, verifies and flushes one attempt's outputs under their temporary names."""

    def __init__(self, job: ClassAd, owner: OwnerFiles, journal: OutputJournal) -> None:
        self._owner = owner
        self._files = owner.files
        self._iwd = job_files.in_iwd(job, "")
        self._journal = journal
        # A container's runtime may give the job a umask of its own.
        is_contained = job.boolean("WantDocker") or job.boolean("WantContainer")
        self._mask = umask_of(job) if is_contained else 0
        self._destinations = Destinations(job)
        self.resolver = PathResolver(owner.files, self._iwd, umask_of(job), own_tag(job))
        self._received: dict[str, tuple[int, int]] = {}  # size and checksum
        self._max_bytes = job_files.byte_limit(job, "MaxTransferOutputMB")
        self._sizes: dict[str, int] = {}
        self._bytes = 0

    async def write(self, file: transfer.OutputFile, chunk: transfer.Chunk) -> None:
        if excess := self._count(file, max(file.size, chunk.offset + len(chunk.data))):
            raise excess
        is_new = _key(file) not in self._journal.outputs
        [paths] = await self._paths_for([file])
        if isinstance(paths, TransferError):
            raise paths
        if is_new:
            await self.flush_journal()
        if paths.temporary:
            write = partial(write_at, offset=chunk.offset, data=chunk.data)
            try:
                await self._files.use(FileOperation(paths.temporary, write, _WRITE, 0o600))
            except OSError as error:
                # A hidden part of a file must not keep the disk full while its machine waits.
                if error.errno in NO_ROOM and _key(file) not in self._received:
                    with suppress(OSError):
                        await self._files.agent.unlink(paths.temporary)
                raise TransferError.writing(paths.final, error) from error

    async def holds(self, file: transfer.OutputFile, offset: int, crc: int) -> bool:
        """Whether a chunk has arrived already."""
        paths = self._journal.outputs.get(_key(file))
        if paths is None or not paths.temporary:
            return False
        read = FileOperation(paths.temporary, partial(read_chunk, offset=offset), _READ)
        [chunk] = await self._files.use_each([read])
        return isinstance(chunk, transfer.Chunk) and chunk.crc == crc

    async def finish(self, batch: Sequence[transfer.OutputFile]) -> dict[int, TransferError]:
        """Write what comes whole, check the rest, and flush. Returns the failures, by index."""
        failures: dict[int, TransferError] = {}
        pending: dict[int, OutputPaths] = {}
        for index, paths in enumerate(await self._paths_for(batch)):
            file = batch[index]
            if isinstance(paths, TransferError):
                failures[index] = paths
            elif excess := self._count(file, file.size):
                failures[index] = excess
            elif paths.temporary and self._received.get(_key(file)) != (file.size, file.checksum):
                pending[index] = paths
        errors = await self._store([(batch[index], paths) for index, paths in pending.items()])
        for (index, paths), error in zip(pending.items(), errors, strict=True):
            if error is None:
                self._received[_key(batch[index])] = batch[index].size, batch[index].checksum
            else:
                failures[index] = TransferError.writing(paths.final.rstrip("/"), error)
        return failures

    async def flush_journal(self) -> None:
        try:
            await asyncio.to_thread(self._journal.flush)
        except OSError as error:
            raise TransferError.writing(error.filename or "in SPOOL", error) from error

    def paths_of(self, file: transfer.OutputFile) -> OutputPaths:
        """The paths of a file that has been received."""
        return self._journal.outputs[_key(file)]

    def _count(self, file: transfer.OutputFile, size: int) -> OverLimitError | None:
        """Count bytes against MaxTransferOutputMB, which the machine is not trusted to keep to."""
        if self._max_bytes is None:
            return None
        earlier = self._sizes.get(_key(file), 0)
        if (total := self._bytes + max(0, size - earlier)) > self._max_bytes:
            return OverLimitError(total, self._max_bytes)
        self._sizes[_key(file)], self._bytes = max(earlier, size), total
        return None

    async def _paths_for(
        self, batch: Sequence[transfer.OutputFile]
    ) -> list[OutputPaths | TransferError]:
        outputs = self._journal.outputs
        unresolved = {_key(file): file for file in batch if _key(file) not in outputs}
        found = await self._resolve_each(unresolved) if unresolved else {}
        # Another request may have resolved some of them meanwhile.
        time_ns = next((paths.time_ns for paths in outputs.values() if paths.time_ns), None)
        time_ns = time_ns or time.clock_gettime_ns(_FILE_CLOCK)
        new = {
            key: paths._replace(time_ns=time_ns)
            for key, paths in found.items()
            if isinstance(paths, OutputPaths) and key not in outputs
        }
        try:
            self._journal.add(new)
        except OSError as error:
            found |= dict.fromkeys(new, TransferError.writing(error.filename or "in SPOOL", error))
        return [outputs.get(_key(file)) or found[_key(file)] for file in batch]

    async def _resolve_each(
        self, files: dict[str, transfer.OutputFile]
    ) -> dict[str, OutputPaths | TransferError]:
        if len(self._journal.outputs) > MAX_FILES + _STREAMS:
            return dict.fromkeys(files, too_many_files())
        found: dict[str, OutputPaths | TransferError] = {}
        bound: dict[str, tuple[transfer.OutputFile, Destination]] = {}
        for key, file in files.items():
            try:
                bound[key] = file, self._destinations.of(file)
            except TransferError as error:
                found[key] = error
        await self.resolver.prefetch(bound.values())
        for key, (file, destination) in bound.items():
            try:
                paths = await self.resolver.resolve(file, destination)
                if self._mask and paths.mode is None:
                    paths = paths._replace(mode=file.mode & ~self._mask)
                found[key] = paths
            except OSError as error:
                found[key] = TransferError.writing(destination.path, error)
        return found

    async def _store(
        self, items: Sequence[tuple[transfer.OutputFile, OutputPaths]]
    ) -> list[OSError | None]:
        errors: dict[int, OSError | None] = {}
        small: dict[int, NewFile] = {}
        checks: dict[int, FileOperation[None]] = {}
        for index, (file, paths) in enumerate(items):
            if file.kind == "folder":
                errors[index] = await self._make_folder(file, paths)
            elif file.data is None:
                checks[index] = _verification(file, paths)
            elif (len(file.data), crc32(file.data)) == (file.size, file.checksum):
                small[index] = NewFile(
                    paths.temporary, _mode(file, paths), file.data, _time(file, paths)
                )
            else:
                errors[index] = damaged()
        written = await self._owner.write_small(self._iwd, [*small.values()])
        errors |= zip(small, written, strict=True)
        checked = await self._files.use_each([*checks.values()])
        errors |= zip(checks, checked, strict=True)
        for index, error in errors.items():
            if isinstance(error, PermissionError) and await self._is_verified(*items[index]):
                errors[index] = None  # it is read-only, and an earlier shadow wrote it
        return [errors[index] for index in range(len(items))]

    async def _make_folder(self, folder: transfer.OutputFile, paths: OutputPaths) -> OSError | None:
        mode = _mode(folder, paths) & 0o777 | 0o700
        try:
            await with_retries(lambda: self._files.agent.make_folders(paths.temporary, mode))
        except OSError as error:
            return error
        return None

    async def _is_verified(self, file: transfer.OutputFile, paths: OutputPaths) -> bool:
        return await self._files.use_each([_verification(file, paths)]) == [None]


def _key(file: transfer.OutputFile) -> str:
    return f"{file.kind} {file.name}"


def _mode(file: transfer.OutputFile, paths: OutputPaths) -> int:
    return file.mode if paths.mode is None else paths.mode


def _time(file: transfer.OutputFile, paths: OutputPaths) -> int:
    return paths.time_ns and paths.time_ns - file.age_ns


def _verification(file: transfer.OutputFile, paths: OutputPaths) -> FileOperation[None]:
    def check_and_flush(descriptor: int) -> None:
        size = regular_file(descriptor).st_size
        if size != file.size or file_checksum(descriptor, size) != file.checksum:
            raise damaged()
        set_mode(descriptor, _mode(file, paths))
        set_time(descriptor, _time(file, paths))
        os.fsync(descriptor)

    return FileOperation(paths.temporary, check_and_flush, _READ)


def adds_to_earlier_run(job: ClassAd) -> bool:
    # A checkpoint holds the output up to its moment, so the machine sends that part again.
    erases = job.boolean("EraseOutputAndErrorOnRestart", True)
    return not erases and checkpoints.NAME not in job and "LastRemoteHost" in job


class StreamWriter:
    """Writes a job's stdout and stderr to their final paths while it runs."""

    def __init__(self, job: ClassAd, files: UserFiles, journal: OutputJournal) -> None:
        live = job_files.live_streams(job) if job_files.transfer_mode(job) != "NO" else []
        self._paths = {s: path for s, path in job_files.returned_streams(job).items() if s in live}
        self._job = job
        self._appends = adds_to_earlier_run(job)
        self._files = files
        self._journal = journal
        self._writing = asyncio.Lock()
        self._is_closed = False

    async def write(self, request: transfer.WriteStream) -> transfer.TransferReply:
        path = self._paths.get(request.stream)
        if path is None:
            raise TransferError(errno.EACCES, f"the job does not stream its {request.stream}")
        key = LIVE_KEYS[request.stream]
        async with self._writing:
            if self._is_closed:
                return transfer.TransferDone()
            try:
                if key not in self._journal.outputs:
                    await with_retries(partial(self._prepare, path))
                    begin = FileOperation(path, self._begin, _WRITE_IN_PLACE, 0o644)
                    start = await self._files.use(begin)
                    self._journal.add({key: OutputPaths("", path, start=start)})
                write = partial(_write, request, self._journal.outputs[key].start)
                return await self._files.use(FileOperation(path, write, _WRITE_IN_PLACE, 0o644))
            except OSError as error:
                raise TransferError.writing(path, error) from error

    async def close(self) -> None:
        """Call at the attempt's end, so that no late chunk changes a restored file."""
        async with self._writing:
            self._is_closed = True

    async def _prepare(self, path: str) -> None:
        agent = self._files.agent
        await agent.stat(job_files.in_iwd(self._job, ""))  # if removed, it is not made again
        copy = None if self._appends else earlier_copy(path, self._job)
        await agent.begin_output(path, copy, umask_of(self._job))

    def _begin(self, descriptor: int) -> int:
        """Where this attempt's part starts. Done once, however often its first chunk comes."""
        size = regular_file(descriptor).st_size
        if self._appends:
            return size
        os.ftruncate(descriptor, 0)
        return 0


def _write(request: transfer.WriteStream, start: int, descriptor: int) -> transfer.TransferReply:
    chunk = request.chunk
    size = max(0, regular_file(descriptor).st_size - start)
    if size < chunk.offset:
        return transfer.TryAgain(size)
    write_at(descriptor, start + chunk.offset, chunk.data)
    if request.last:
        os.ftruncate(descriptor, start + chunk.offset + len(chunk.data))
        os.fsync(descriptor)
    return transfer.TransferDone()
