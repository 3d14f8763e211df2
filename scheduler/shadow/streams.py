"""Writing stdout and stderr in place while the job runs."""

import asyncio
import errno
import os
from functools import partial

from ...shared.classad import ClassAd
from ...shared.protocol.transfer import Again, Answer, Done, WriteStream
from ...shared.transfer import job_files
from ...shared.transfer.access import Files, Use
from ...shared.transfer.chunks import regular_file, write_at
from ...shared.transfer.errors import TransferError
from .journal import Journal, Place


class Streams:
    def __init__(self, job: ClassAd, files: Files, journal: Journal) -> None:
        live = job_files.live_streams(job) if job_files.transfer_mode(job) != "NO" else []
        self._paths = {s: path for s, path in job_files.returned_streams(job).items() if s in live}
        self._files = files
        self._journal = journal
        self._writing = asyncio.Lock()

    async def write(self, request: WriteStream) -> Answer:
        path = self._paths.get(request.stream)
        if path is None:
            raise TransferError(errno.EACCES, f"the job does not stream its {request.stream}")
        key = f"live {request.stream}"
        async with self._writing:
            # Each attempt starts the file afresh, once, however often its first chunk comes.
            is_first = key not in self._journal.places
            flags = os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if is_first else 0)
            try:
                answer = await self._files.use(Use(path, partial(_write, request), flags, 0o644))
                if is_first:
                    self._journal.add({key: Place("", path)})
            except OSError as error:
                raise TransferError.writing(path, error) from error
        return answer


def _write(request: WriteStream, descriptor: int) -> Answer:
    chunk = request.chunk
    size = regular_file(descriptor).st_size
    if size < chunk.offset:
        return Again(size)
    write_at(descriptor, chunk.offset, chunk.data)
    if request.last:
        os.ftruncate(descriptor, chunk.offset + len(chunk.data))
        os.fsync(descriptor)
    return Done()
