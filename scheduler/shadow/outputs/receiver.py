"""Receiving an attempt's outputs under temporary names."""

import asyncio
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from zlib import crc32

from ...shared.agent.contents import Whole, set_mode, set_time
from ...shared.classad import ClassAd
from ...shared.job.output_names import own_tag, umask_of
from ...shared.protocol.transfer import Chunk, OutputFile
from ...shared.transfer import job_files
from ...shared.transfer.access import Use, patiently
from ...shared.transfer.chunks import file_checksum, read_chunk, regular_file, write_at
from ...shared.transfer.errors import NO_ROOM, OverLimitError, TransferError, damaged
from ...shared.transfer.limits import MAX_FILES
from ...shared.transfer.tree import too_many_files
from .destinations import Destination, Destinations
from .journal import Journal, Place
from .owners import Owner
from .placing import Placer

# Never truncated: a repeat writes the same bytes, perhaps into a file that is being committed.
_WRITE = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW
_READ = os.O_RDONLY | os.O_NOFOLLOW
_STREAMS = 6  # besides its files, a journal holds stdout and stderr: live or not, and joined
_FILE_CLOCK = 5  # CLOCK_REALTIME_COARSE, by which the kernel dates files


class Landing:
    def __init__(self, job: ClassAd, owner: Owner, journal: Journal) -> None:
        self._owner = owner
        self._files = owner.files
        self._iwd = job_files.in_iwd(job, "")
        self._journal = journal
        # A container's runtime may give the job a umask of its own.
        is_contained = job.boolean("WantDocker") or job.boolean("WantContainer")
        self._mask = umask_of(job) if is_contained else 0
        self._destinations = Destinations(job)
        self.placer = Placer(owner.files, self._iwd, umask_of(job), own_tag(job))
        self._landed: dict[str, tuple[int, int]] = {}  # size and checksum
        self._most_bytes = job_files.byte_limit(job, "MaxTransferOutputMB")
        self._sizes: dict[str, int] = {}
        self._bytes = 0

    async def write(self, file: OutputFile, chunk: Chunk) -> None:
        if excess := self._count(file, max(file.size, chunk.offset + len(chunk.data))):
            raise excess
        is_new = _key(file) not in self._journal.places
        [place] = await self._places([file])
        if isinstance(place, TransferError):
            raise place
        if is_new:
            await self.flush_journal()
        if place.temporary:
            write = partial(write_at, offset=chunk.offset, data=chunk.data)
            try:
                await self._files.use(Use(place.temporary, write, _WRITE, 0o600))
            except OSError as error:
                # A hidden part of a file must not keep the disk full while its machine waits.
                if error.errno in NO_ROOM and _key(file) not in self._landed:
                    with suppress(OSError):
                        await self._files.agent.unlink(place.temporary)
                raise TransferError.writing(place.final, error) from error

    async def holds(self, file: OutputFile, offset: int, crc: int) -> bool:
        """Whether a chunk has landed already."""
        place = self._journal.places.get(_key(file))
        if place is None or not place.temporary:
            return False
        read = Use(place.temporary, partial(read_chunk, offset=offset), _READ)
        [chunk] = await self._files.use_each([read])
        return isinstance(chunk, Chunk) and chunk.crc == crc

    async def finish(self, batch: Sequence[OutputFile]) -> dict[int, TransferError]:
        """Write what comes whole, check the rest, and flush. Returns the failures, by index."""
        failures: dict[int, TransferError] = {}
        pending: dict[int, Place] = {}
        for index, place in enumerate(await self._places(batch)):
            file = batch[index]
            if isinstance(place, TransferError):
                failures[index] = place
            elif excess := self._count(file, file.size):
                failures[index] = excess
            elif place.temporary and self._landed.get(_key(file)) != (file.size, file.checksum):
                pending[index] = place
        errors = await self._land([(batch[index], place) for index, place in pending.items()])
        for (index, place), error in zip(pending.items(), errors, strict=True):
            if error is None:
                self._landed[_key(batch[index])] = batch[index].size, batch[index].checksum
            else:
                failures[index] = TransferError.writing(place.final.rstrip("/"), error)
        return failures

    async def flush_journal(self) -> None:
        try:
            await asyncio.to_thread(self._journal.flush)
        except OSError as error:
            raise TransferError.writing(error.filename or "in SPOOL", error) from error

    def place_of(self, file: OutputFile) -> Place:
        """For a file that has landed."""
        return self._journal.places[_key(file)]

    def _count(self, file: OutputFile, size: int) -> OverLimitError | None:
        """The machine keeps to the job's limit, but is not trusted to."""
        if self._most_bytes is None:
            return None
        earlier = self._sizes.get(_key(file), 0)
        if (total := self._bytes + max(0, size - earlier)) > self._most_bytes:
            return OverLimitError(total, self._most_bytes)
        self._sizes[_key(file)], self._bytes = max(earlier, size), total
        return None

    async def _places(self, batch: Sequence[OutputFile]) -> list[Place | TransferError]:
        places = self._journal.places
        unplaced = {_key(file): file for file in batch if _key(file) not in places}
        found = await self._place_each(unplaced) if unplaced else {}
        # Another request may have placed some of them meanwhile.
        time_ns = next((place.time_ns for place in places.values() if place.time_ns), None)
        time_ns = time_ns or time.clock_gettime_ns(_FILE_CLOCK)
        new = {
            key: place._replace(time_ns=time_ns)
            for key, place in found.items()
            if isinstance(place, Place) and key not in places
        }
        try:
            self._journal.add(new)
        except OSError as error:
            found |= dict.fromkeys(new, TransferError.writing(error.filename or "in SPOOL", error))
        return [places.get(_key(file)) or found[_key(file)] for file in batch]

    async def _place_each(self, files: dict[str, OutputFile]) -> dict[str, Place | TransferError]:
        if len(self._journal.places) > MAX_FILES + _STREAMS:
            return dict.fromkeys(files, too_many_files())
        found: dict[str, Place | TransferError] = {}
        bound: dict[str, tuple[OutputFile, Destination]] = {}
        for key, file in files.items():
            try:
                bound[key] = file, self._destinations.of(file)
            except TransferError as error:
                found[key] = error
        await self.placer.look_ahead(bound.values())
        for key, (file, destination) in bound.items():
            try:
                place = await self.placer.place(file, destination)
                if self._mask and place.mode is None:
                    place = place._replace(mode=file.mode & ~self._mask)
                found[key] = place
            except OSError as error:
                found[key] = TransferError.writing(destination.path, error)
        return found

    async def _land(self, items: Sequence[tuple[OutputFile, Place]]) -> list[OSError | None]:
        errors: dict[int, OSError | None] = {}
        whole: dict[int, Whole] = {}
        checks: dict[int, Use[None]] = {}
        for index, (file, place) in enumerate(items):
            if file.kind == "folder":
                errors[index] = await self._make_folder(file, place)
            elif file.data is None:
                checks[index] = _checking(file, place)
            elif (len(file.data), crc32(file.data)) == (file.size, file.checksum):
                whole[index] = Whole(
                    place.temporary, _mode(file, place), file.data, _time(file, place)
                )
            else:
                errors[index] = damaged()
        errors |= zip(whole, await self._owner.land(self._iwd, [*whole.values()]), strict=True)
        checked = await self._files.use_each([*checks.values()])
        errors |= zip(checks, checked, strict=True)
        for index, error in errors.items():
            if isinstance(error, PermissionError) and await self._is_there(*items[index]):
                errors[index] = None  # it is read-only, and an earlier shadow wrote it
        return [errors[index] for index in range(len(items))]

    async def _make_folder(self, folder: OutputFile, place: Place) -> OSError | None:
        mode = _mode(folder, place) & 0o777 | 0o700
        try:
            await patiently(lambda: self._files.agent.make_folders(place.temporary, mode))
        except OSError as error:
            return error
        return None

    async def _is_there(self, file: OutputFile, place: Place) -> bool:
        return await self._files.use_each([_checking(file, place)]) == [None]


def _key(file: OutputFile) -> str:
    return f"{file.kind} {file.name}"


def _mode(file: OutputFile, place: Place) -> int:
    return file.mode if place.mode is None else place.mode


def _time(file: OutputFile, place: Place) -> int:
    return place.time_ns and place.time_ns - file.age_ns


def _checking(file: OutputFile, place: Place) -> Use[None]:
    def check_and_flush(descriptor: int) -> None:
        size = regular_file(descriptor).st_size
        if size != file.size or file_checksum(descriptor, size) != file.checksum:
            raise damaged()
        set_mode(descriptor, _mode(file, place))
        set_time(descriptor, _time(file, place))
        os.fsync(descriptor)

    return Use(place.temporary, check_and_flush, _READ)
