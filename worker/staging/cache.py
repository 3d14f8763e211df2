"""The machine's cache of large inputs, kept for the next jobs of the same owner.

They are the startd's files. A job gets a copy of its own, which is hashed as it is made, so neither
a job that writes to its input nor a damaged entry can give another job wrong bytes.

The folder is its own record, so the cache outlives the startd: a file's name says what it holds,
and its modification time when it was last used. Nothing is flushed, since the hash shows what a
power cut has damaged.
"""

import asyncio
import contextlib
import os
import re
import shutil
import stat
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

import structlog
from blake3 import blake3

from ...shared.agent.open_files import closing
from ...shared.attempt.runner import job_id_text
from ...shared.classad import ClassAd
from ...shared.config import Config
from ...shared.config.settings.startd import RESERVED_DISK
from ...shared.config.settings.transfer import INPUT_CACHE_MB
from ...shared.protocol.transfer import InputFile
from ...shared.transfer.chunks import FileHasher, write_at
from ...shared.transfer.concurrency import KeyedLocks, run_to_completion
from ...shared.transfer.user_files import FileOperation, UserFiles

# The startd keeps each entry in memory, however small its file.
MAX_ENTRIES = 20_000
# Of the disk that no job has asked for. The rest is for jobs that grow between two polls.
_FREE_DISK_SHARE = 0.5
_ENTRY = os.O_NOFOLLOW | os.O_NONBLOCK
_FILE_NAME = re.compile(r"([0-9a-f]{64})-([0-9a-f]{64})-([0-9]+)")

log = structlog.get_logger()


class CacheKey(NamedTuple):
    """Identifies a cached file. Owners of the same name at two schedds may be different people."""

    schedd: str
    owner: str
    digest: bytes

    @property
    def name(self) -> str:
        return blake2b(ascii(tuple(self)).encode(), digest_size=32).hexdigest()


class CacheEntry(NamedTuple):
    """One file in the cache."""

    number: int  # is never used again
    size: int
    key: str = ""  # the `name` of its key, once it has been written whole
    digest: bytes = b""  # of its content, likewise

    @property
    def file_name(self) -> str:
        return (
            f"{self.key}-{self.digest.hex()}-{self.number}" if self.key else f"{self.number}.part"
        )


class CacheIndex:
    """Tracks what the cache holds, and decides what to evict. It does no I/O."""

    def __init__(self) -> None:
        self.room = 0
        self.stored = 0
        self._reserved = 0  # for entries that are being written
        self._entries = OrderedDict[str, CacheEntry]()  # least recently used first
        self._last_number = 0

    def use(self, key: CacheKey) -> CacheEntry | None:
        if entry := self._entries.get(key.name):
            self._entries.move_to_end(entry.key)
        return entry

    def reserve(self, size: int) -> CacheEntry | None:
        """Set space aside, or return None if it cannot fit. Follow with `evict`."""
        if self._reserved + size > self.room:
            return None
        self._reserved += size
        self._last_number += 1
        return CacheEntry(self._last_number, size)

    def release(self, entry: CacheEntry) -> None:
        """Give back what `reserve` set aside."""
        self._reserved -= entry.size

    def add(self, entry: CacheEntry) -> bool:
        """Add a whole entry as the most recently used, unless its key has one."""
        self._last_number = max(self._last_number, entry.number)
        if is_new := entry.key not in self._entries:
            self._entries[entry.key] = entry
            self.stored += entry.size
        return is_new

    def drop(self, entry: CacheEntry) -> None:
        if self._entries.get(entry.key) == entry:
            del self._entries[entry.key]
            self.stored -= entry.size

    def evict(self) -> list[CacheEntry]:
        """Drop the entries for which there is no room."""
        evicted = []
        while self._entries and (
            self.stored + self._reserved > self.room or len(self._entries) > MAX_ENTRIES
        ):
            entry = next(iter(self._entries.values()))
            self.drop(entry)
            evicted.append(entry)
        return evicted


class DigestMismatchError(Exception):
    """What was fetched does not have the digest that it was said to have."""


class InputCache:
    """The cache's files and its size limit. Its folder is made when there is something to keep."""

    def __init__(self, folder: Path, promised: Callable[[], int]) -> None:
        """`promised` gives the bytes of the disk's free space that jobs may yet fill."""
        self.index = CacheIndex()
        self.filling = KeyedLocks()
        self._folder = folder
        self._promised = promised
        self._limit = self._reserve = 0

    def configure(self, config: Config) -> None:
        self._limit = config[INPUT_CACHE_MB] * 2**20
        self._reserve = config[RESERVED_DISK] * 2**20

    def shrink_to_fit(self) -> None:
        """Shrink, if the limit or the disk now leaves less room."""
        try:
            spare = shutil.disk_usage(self._folder.parent).free - self._reserve - self._promised()
        except OSError:
            spare = -self.index.stored
        share = int((spare + self.index.stored) * _FREE_DISK_SHARE)
        self.index.room = max(0, min(self._limit, share))
        self.delete(self.index.evict())

    async def load(self) -> None:
        """Take up what an earlier startd has left, before any job uses the cache."""
        found = await asyncio.to_thread(_whole_entries, self._folder)
        self.delete([entry for entry in found if not self.index.add(entry)])
        self.shrink_to_fit()

    def open(self, entry: CacheEntry) -> int:
        with contextlib.suppress(OSError):
            os.utime(self._path(entry), follow_symlinks=False)
        return os.open(self._path(entry), os.O_RDONLY | _ENTRY)

    def create(self, entry: CacheEntry) -> int:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        return os.open(self._path(entry), os.O_WRONLY | os.O_CREAT | os.O_TRUNC | _ENTRY, 0o600)

    def keep(self, entry: CacheEntry, key: CacheKey, digest: bytes) -> None:
        """Add a reserved entry that has been written whole. `digest` is that of its content."""
        whole = entry._replace(key=key.name, digest=digest)
        self._path(entry).rename(self._path(whole))
        if not self.index.add(whole):
            self.delete([whole])

    def delete(self, entries: Iterable[CacheEntry]) -> None:
        if paths := [self._path(entry) for entry in entries]:
            asyncio.get_running_loop().run_in_executor(None, _unlink_all, paths)

    def _path(self, entry: CacheEntry) -> Path:
        return self._folder / entry.file_name


class JobInputCache:
    """One job's use of the cache. If the cache fails, the job merely does without."""

    def __init__(self, cache: InputCache, files: UserFiles, schedd: str, job: ClassAd) -> None:
        self.machine_cache = cache
        self._files = files
        self._schedd = schedd
        self._job = job

    async def provide(
        self, file: InputFile, scratch: str, fetch: Callable[[], Awaitable[None]]
    ) -> None:
        """Copy the file into `scratch`, or `fetch` it while the owner's other jobs wait."""
        key = self.key_for(file.digest)
        index = self.machine_cache.index
        while not ((entry := index.use(key)) and await self._copy_out(entry, file, scratch)):
            async with self.machine_cache.filling[key]:
                if index.use(key) is None:
                    await fetch()
                    await self._copy_in(key, file, scratch)
                    return

    def key_for(self, digest: bytes) -> CacheKey:
        return CacheKey(self._schedd, self._job.string("Owner"), digest)

    async def remember(self, key: CacheKey, note: bytes) -> None:
        """Keep a few bytes under a key that is not their digest, in place of any earlier ones."""
        cache = self.machine_cache
        if earlier := cache.index.use(key):
            cache.index.drop(earlier)
            cache.delete([earlier])
        if entry := cache.index.reserve(len(note)):
            try:
                with closing(cache.create(entry)) as target:
                    await run_to_completion(asyncio.to_thread(write_at, target, 0, note))
                cache.keep(entry, key, blake3(note).digest())
            except OSError:
                cache.delete([entry])
            finally:
                cache.index.release(entry)

    async def recall(self, key: CacheKey) -> bytes:
        """What `remember` has kept. Empty if that has gone, or is damaged."""
        if entry := self.machine_cache.index.use(key):
            with contextlib.suppress(OSError), closing(self.machine_cache.open(entry)) as source:
                note = await run_to_completion(asyncio.to_thread(os.pread, source, entry.size, 0))
                return note if blake3(note).digest() == entry.digest else b""
        return b""

    async def _copy_out(self, entry: CacheEntry, file: InputFile, scratch: str) -> bool:
        hasher = FileHasher(file.size)
        try:
            with closing(self.machine_cache.open(entry)) as source:

                def copy(target: int) -> None:
                    hasher.advance(source, partial(write_at, target))

                flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
                while not hasher.is_done:
                    await self._files.use(FileOperation(file.name, copy, flags, 0o600, scratch))
                    flags = os.O_WRONLY
            problem = "" if hasher.digest() == file.digest else "its content has changed"
        except OSError as error:
            problem = str(error)
        if problem:
            log.warning("cached_input_dropped", **self._log_fields(file), error=problem)
            self.machine_cache.index.drop(entry)
            self.machine_cache.delete([entry])
        else:
            log.info("cached_input_used", **self._log_fields(file))
        return not problem

    async def _copy_in(self, key: CacheKey, file: InputFile, scratch: str) -> None:
        cache = self.machine_cache
        if (entry := cache.index.reserve(file.size)) is None:
            return
        cache.delete(cache.index.evict())
        hasher, is_good = FileHasher(file.size), False
        try:
            with closing(cache.create(entry)) as target:
                copy = partial(hasher.advance, copy=partial(write_at, target))
                while not hasher.is_done:
                    await self._files.use(FileOperation(file.name, copy, beneath=scratch))
            if hasher.digest() != file.digest:
                raise DigestMismatchError
            cache.keep(entry, key, file.digest)
            is_good = True
            log.info("input_cached", **self._log_fields(file))
        except OSError as error:
            log.warning("input_not_cached", **self._log_fields(file), error=str(error))
        finally:
            cache.index.release(entry)
            cache.delete(cache.index.evict() if is_good else [entry])

    def _log_fields(self, file: InputFile) -> dict[str, object]:
        return {"schedd": self._schedd, "job": job_id_text(self._job), "bytes": file.size}


def _whole_entries(folder: Path) -> list[CacheEntry]:
    """The folder's entries, least recently used first. Half-written files are removed."""
    found, others = [], []
    with contextlib.suppress(OSError):
        for path in folder.iterdir():
            status, named = path.lstat(), _FILE_NAME.fullmatch(path.name)
            if named and stat.S_ISREG(status.st_mode):
                key, digest, number = named.groups()
                entry = CacheEntry(int(number), status.st_size, key, bytes.fromhex(digest))
                found.append((status.st_mtime_ns, entry))
            else:
                others.append(path)
    _unlink_all(others)
    return [entry for _, entry in sorted(found)]


def _unlink_all(paths: Iterable[Path]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            path.unlink()
