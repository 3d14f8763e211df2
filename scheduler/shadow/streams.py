"""Writing stdout and stderr in place while the job runs."""

import asyncio
import errno
import os
from functools import partial

from ...shared.classad import ClassAd
from ...shared.job import checkpoints
from ...shared.job.output_names import earlier_copy, umask_of
from ...shared.protocol.transfer import Again, Answer, Done, WriteStream
from ...shared.transfer import job_files
from ...shared.transfer.access import Files, Use, patiently
from ...shared.transfer.chunks import regular_file, write_at
from ...shared.transfer.errors import TransferError
from .journal import LIVE_KEYS, Journal, Place

_WRITE = os.O_WRONLY | os.O_CREAT


def adds_to_earlier_run(job: ClassAd) -> bool:
    # A checkpoint holds the output up to its moment, so the machine sends that part again.
    erases = job.boolean("EraseOutputAndErrorOnRestart", True)
    return not erases and checkpoints.NAME not in job and "LastRemoteHost" in job


class Streams:
    def __init__(self, job: ClassAd, files: Files, journal: Journal) -> None:
        live = job_files.live_streams(job) if job_files.transfer_mode(job) != "NO" else []
        self._paths = {s: path for s, path in job_files.returned_streams(job).items() if s in live}
        self._job = job
        self._appends = adds_to_earlier_run(job)
        self._files = files
        self._journal = journal
        self._writing = asyncio.Lock()
        self._is_closed = False

    async def write(self, request: WriteStream) -> Answer:
        path = self._paths.get(request.stream)
        if path is None:
            raise TransferError(errno.EACCES, f"the job does not stream its {request.stream}")
        key = LIVE_KEYS[request.stream]
        async with self._writing:
            if self._is_closed:
                return Done()
            try:
                if key not in self._journal.places:
                    await patiently(partial(self._prepare, path))
                    start = await self._files.use(Use(path, self._begin, _WRITE, 0o644))
                    self._journal.add({key: Place("", path, start=start)})
                write = partial(_write, request, self._journal.places[key].start)
                return await self._files.use(Use(path, write, _WRITE, 0o644))
            except OSError as error:
                raise TransferError.writing(path, error) from error

    async def close(self) -> None:
        """Call at the attempt's end, lest a late chunk land in a file that has been restored."""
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


def _write(request: WriteStream, start: int, descriptor: int) -> Answer:
    chunk = request.chunk
    size = max(0, regular_file(descriptor).st_size - start)
    if size < chunk.offset:
        return Again(size)
    write_at(descriptor, start + chunk.offset, chunk.data)
    if request.last:
        os.ftruncate(descriptor, start + chunk.offset + len(chunk.data))
        os.fsync(descriptor)
    return Done()
