"""Receiving an attempt's outputs under temporary names."""

import asyncio
import os
from collections.abc import Sequence
from functools import partial
from zlib import crc32

from ...shared.classad import ClassAd
from ...shared.protocol.shadow import Rename
from ...shared.protocol.transfer import Chunk, OutputFile
from ...shared.transfer import job_files
from ...shared.transfer.access import Files, Use, patiently
from ...shared.transfer.chunks import file_checksum, read_chunk, regular_file, set_mode, write_at
from ...shared.transfer.errors import TransferError, damaged
from ...shared.transfer.limits import MAX_FILES
from ...shared.transfer.sharing import in_lanes
from ...shared.transfer.tree import too_many_files
from .destinations import Destinations
from .journal import Journal, Place
from .placing import Placer

# Never truncated: a repeat writes the same bytes, perhaps into a file that is being committed.
_WRITE = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW
_READ = os.O_RDONLY | os.O_NOFOLLOW
_STREAMS = 4  # besides its files, a journal holds stdout and stderr, live or not


class Landing:
    def __init__(self, job: ClassAd, files: Files, journal: Journal) -> None:
        self._files = files
        self._journal = journal
        self._destinations = Destinations(job)
        self._placer = Placer(files, job_files.in_iwd(job, ""))
        self._landed: dict[str, tuple[int, int]] = {}  # size and checksum

    async def write(self, file: OutputFile, chunk: Chunk) -> None:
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

    def rename_for(self, file: OutputFile) -> Rename | None:
        """For a file that has landed; None if nothing needs to be put in place."""
        place = self._journal.places[_key(file)]
        return (place.temporary, place.final) if place.temporary else None

    async def _places(self, batch: Sequence[OutputFile]) -> list[Place | TransferError]:
        places = self._journal.places
        unplaced = {_key(file): file for file in batch if _key(file) not in places}
        found = dict(zip(unplaced, await in_lanes([*unplaced.values()], self._place), strict=True))
        # Another request may have placed some of them meanwhile.
        new = {
            k: place for k, place in found.items() if isinstance(place, Place) and k not in places
        }
        try:
            self._journal.add(new)
        except OSError as error:
            found |= dict.fromkeys(new, TransferError.writing(error.filename or "in SPOOL", error))
        return [places.get(_key(file)) or found[_key(file)] for file in batch]

    async def _place(self, file: OutputFile) -> Place | TransferError:
        if len(self._journal.places) > MAX_FILES + _STREAMS:
            return too_many_files()
        try:
            destination = self._destinations.of(file)
        except TransferError as error:
            return error
        try:
            return await self._placer.place(file, destination)
        except OSError as error:
            return TransferError.writing(destination.path, error)

    async def _land(self, items: Sequence[tuple[OutputFile, Place]]) -> list[OSError | None]:
        uses = [_finishing(file, place) for file, place in items if file.kind != "folder"]
        results = iter(await self._files.use_each(uses))
        errors = []
        for file, place in items:
            error = await self._make_folder(file, place) if file.kind == "folder" else next(results)
            if isinstance(error, PermissionError) and await self._is_there(file, place):
                error = None  # it is read-only, and an earlier shadow wrote it
            errors.append(error)
        return errors

    async def _make_folder(self, folder: OutputFile, place: Place) -> OSError | None:
        mode = folder.mode & 0o777 | 0o700
        try:
            await patiently(lambda: self._files.agent.make_folders(place.temporary, mode))
        except OSError as error:
            return error
        return None

    async def _is_there(self, file: OutputFile, place: Place) -> bool:
        check = Use(place.temporary, partial(_check, file, place), _READ)
        return await self._files.use_each([check]) == [None]


def _key(file: OutputFile) -> str:
    return f"{file.kind} {file.name}"


def _finishing(file: OutputFile, place: Place) -> Use[None]:
    if file.data is None:
        return Use(place.temporary, partial(_check, file, place), _READ)
    return Use(place.temporary, partial(_write_whole, file, place), _WRITE, 0o600)


def _write_whole(file: OutputFile, place: Place, descriptor: int) -> None:
    data = file.data or b""
    if (len(data), crc32(data)) != (file.size, file.checksum):
        raise damaged()
    write_at(descriptor, 0, data)
    _seal(file, place, descriptor)


def _check(file: OutputFile, place: Place, descriptor: int) -> None:
    size = regular_file(descriptor).st_size
    if size != file.size or file_checksum(descriptor, size) != file.checksum:
        raise damaged()
    _seal(file, place, descriptor)


def _seal(file: OutputFile, place: Place, descriptor: int) -> None:
    set_mode(descriptor, file.mode if place.mode is None else place.mode)
    os.fsync(descriptor)
