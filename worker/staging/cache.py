"""Copies of large inputs, kept for the next jobs of the same owner.

They are the startd's files. A job gets a copy of its own, which is hashed as it is made, so neither
a job that writes to its input nor a damaged entry can give another job wrong bytes.
"""

import asyncio
import contextlib
import os
import shutil
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from pathlib import Path

import structlog

from ...shared.agent.process.files import closing
from ...shared.classad import ClassAd
from ...shared.config import Config
from ...shared.config.settings.shadow import INPUT_CACHE_MB
from ...shared.config.settings.startd import RESERVED_DISK
from ...shared.protocol.transfer import InputFile
from ...shared.transfer.access import Files, Use
from ...shared.transfer.chunks import write_at
from ...shared.transfer.digests import Digesting
from ...shared.transfer.sharing import Locks
from .cache_index import CacheIndex, Entry, Key

# Of the disk that no job has asked for. The rest is for jobs that grow between two looks.
_SPARE_PART = 0.5
_ENTRY = os.O_NOFOLLOW | os.O_NONBLOCK

log = structlog.get_logger()


class MismatchError(Exception):
    """What was fetched does not have the digest that it was said to have."""


class InputCache:
    """One for the whole startd. Its folder exists only once there is something to keep."""

    def __init__(self, folder: Path, promised: Callable[[], int]) -> None:
        """`promised` gives the bytes of the disk's free space that jobs may yet fill."""
        self.index = CacheIndex()
        self.filling = Locks()
        self._folder = folder
        self._promised = promised
        self._limit = self._reserve = 0

    def configure(self, config: Config) -> None:
        self._limit = config[INPUT_CACHE_MB] * 2**20
        self._reserve = config[RESERVED_DISK] * 2**20

    def make_way(self) -> None:
        """Shrink, if the limit or the disk now leaves less room."""
        try:
            spare = shutil.disk_usage(self._folder.parent).free - self._reserve - self._promised()
        except OSError:
            spare = -self.index.stored
        self.index.room = max(0, min(self._limit, int((spare + self.index.stored) * _SPARE_PART)))
        self.delete(self.index.evict())

    async def clear(self) -> None:
        """Remove the folder, while no job is using it."""
        await asyncio.to_thread(shutil.rmtree, self._folder, ignore_errors=True)

    def open(self, entry: Entry) -> int:
        return os.open(self._path(entry), os.O_RDONLY | _ENTRY)

    def create(self, entry: Entry) -> int:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        return os.open(self._path(entry), os.O_WRONLY | os.O_CREAT | os.O_TRUNC | _ENTRY, 0o600)

    def delete(self, entries: Iterable[Entry]) -> None:
        if paths := [self._path(entry) for entry in entries]:
            asyncio.get_running_loop().run_in_executor(None, _unlink_all, paths)

    def _path(self, entry: Entry) -> Path:
        return self._folder / str(entry.number)


class OwnersCache:
    """The cache as one job sees it. If the cache fails, the job merely does without."""

    def __init__(self, cache: InputCache, files: Files, schedd: str, job: ClassAd) -> None:
        self.make_way = cache.make_way
        self._cache = cache
        self._files = files
        self._schedd = schedd
        self._job = job

    @property
    def room(self) -> int:
        return self._cache.index.room

    async def bring(
        self, file: InputFile, scratch: str, fetch: Callable[[], Awaitable[None]]
    ) -> None:
        """Copy the file into `scratch`, or have `fetch` put it there. Its other jobs then wait."""
        key, index = Key(self._schedd, self._job.string("Owner"), file.digest), self._cache.index
        while not ((entry := index.use(key)) and await self._copy_out(key, entry, file, scratch)):
            async with self._cache.filling[key]:
                if index.use(key) is None:
                    await fetch()
                    await self._copy_in(key, file, scratch)
                    return

    async def _copy_out(self, key: Key, entry: Entry, file: InputFile, scratch: str) -> bool:
        digesting = Digesting(file.size)
        try:
            with closing(self._cache.open(entry)) as source:

                def copy(target: int) -> None:
                    digesting.advance(source, partial(write_at, target))

                flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
                while not digesting.is_done:
                    await self._files.use(Use(file.name, copy, flags, 0o600, scratch))
                    flags = os.O_WRONLY
            trouble = "" if digesting.digest() == file.digest else "its content has changed"
        except OSError as error:
            trouble = str(error)
        if trouble:
            log.warning("cached_input_dropped", **self._about(file), error=trouble)
            self._cache.index.drop(key, entry)
            self._cache.delete([entry])
        else:
            log.info("cached_input_used", **self._about(file))
        return not trouble

    async def _copy_in(self, key: Key, file: InputFile, scratch: str) -> None:
        cache = self._cache
        if (entry := cache.index.reserve(file.size)) is None:
            return
        cache.delete(cache.index.evict())
        digesting, is_good = Digesting(file.size), False
        try:
            with closing(cache.create(entry)) as target:
                copy = partial(digesting.advance, copy=partial(write_at, target))
                while not digesting.is_done:
                    await self._files.use(Use(file.name, copy, beneath=scratch))
            if digesting.digest() != file.digest:
                raise MismatchError
            is_good = True
            log.info("input_cached", **self._about(file))
        except OSError as error:
            log.warning("input_not_cached", **self._about(file), error=str(error))
        finally:
            cache.index.settle(key, entry, is_good=is_good)
            cache.delete(cache.index.evict() if is_good else [entry])

    def _about(self, file: InputFile) -> dict[str, object]:
        job = f"{self._job.integer('ClusterId')}.{self._job.integer('ProcId')}"
        return {"schedd": self._schedd, "job": job, "bytes": file.size}


def _unlink_all(paths: Iterable[Path]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            path.unlink()
