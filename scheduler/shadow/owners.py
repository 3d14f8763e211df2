"""What all jobs of one owner share: the digests of their inputs, and batched file operations."""

import asyncio
import fcntl
import os
import posixpath
import signal
import time
from collections import OrderedDict
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import psutil

from ...shared.agent.client import Agent
from ...shared.agent.open_files import file_version
from ...shared.agent.types import NewFile
from ...shared.protocol.shadow import Rename
from ...shared.protocol.transfer import Chunk
from ...shared.transfer import user_files
from ...shared.transfer.chunks import FileHasher, read_chunk, regular_file
from ...shared.transfer.concurrency import Batcher, KeyedLocks

_MAX_DIGESTS = 20_000

# File times move in ticks, so a second change within one leaves no trace.
TICK_SECONDS = 0.02
_COARSE_TICK_SECONDS = 2.0  # where they have no fractions
_SKEW_SECONDS = 5.0  # between this host's clock and a file server's

# These keep no ctime of their own, or do not note a write through a memory map.
_UNRELIABLE = ("tmpfs", "ramfs", "hugetlbfs", "fuse", "vfat", "msdos", "exfat", "cifs", "smb", "9p")


def seconds_to_settle(ctime_ns: int, now: float) -> float:
    """How long to wait, after seeing this ctime, until no change could be given the same."""
    tick = TICK_SECONDS if ctime_ns % 10**9 else _COARSE_TICK_SECONDS
    return 0.0 if now - ctime_ns / 1e9 > tick + _SKEW_SECONDS else tick


def shows_every_change(descriptor: int) -> bool:
    """Whether the file's times will show every later change. This call blocks.

    Whoever has the file open for writing may change it without touching its times.
    """
    kind = _file_system(descriptor)
    if not kind or kind.startswith(_UNRELIABLE):
        return False
    if not kind.startswith("nfs"):  # which refuses leases for reasons of its own
        try:
            return not _has_writers(descriptor)
        except OSError:  # only a file's owner may ask, and not on every file system
            pass
    try:
        os.fdatasync(descriptor)  # the next write to a mapped page is noted, once it is clean
    except OSError:
        return bool(os.fstatvfs(descriptor).f_flag & os.ST_RDONLY)
    return True


def _has_writers(descriptor: int) -> bool:
    # A writer who comes during the lease causes a signal, and the usual one would be fatal.
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def _file_system(descriptor: int) -> str:
    path = Path(os.readlink(f"/proc/self/fd/{descriptor}"))
    kinds = {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
    return next((kinds[above] for above in map(str, [path, *path.parents]) if above in kinds), "")


class DigestCache:
    """Hashes each version of a shared input once. Machines cache inputs by these digests."""

    def __init__(self, files: user_files.UserFiles) -> None:
        self._files = files
        # By version, least recently used first. Empty: it was asked for, but not hashed.
        self._digests: OrderedDict[str, bytes] = OrderedDict()
        self._hashing = KeyedLocks()

    def known(self, version: str) -> bytes:
        """The digest of this version, or empty if it is not known."""
        if version in self._digests:
            self._digests.move_to_end(version)
        return self._digests.get(version, b"")

    def forget(self, version: str) -> None:
        self._digests.pop(version, None)

    def was_asked_for(self, version: str) -> bool:
        """Whether this has been called for it before."""
        if version in self._digests:
            return True
        self._remember(version, b"")
        return False

    async def compute(self, path: str, version: str) -> bytes:
        """Hash the file. Returns empty if it is no longer at `version`."""
        async with self._hashing[version]:
            if digest := self.known(version):
                return digest
            status = await self._files.use(user_files.FileOperation(path, os.fstat))
            await asyncio.sleep(seconds_to_settle(status.st_ctime_ns, time.time()))
            hasher = FileHasher(status.st_size)
            is_lasting = True

            def advance(descriptor: int) -> bool:
                nonlocal is_lasting
                is_lasting = is_lasting and shows_every_change(descriptor)
                hasher.advance(descriptor)
                return file_version(os.fstat(descriptor)) == version

            is_same = file_version(status) == version
            while is_same and not hasher.is_done:
                is_same = await self._files.use(user_files.FileOperation(path, advance))
            if not is_same:
                return b""
            if is_lasting:
                self._remember(version, hasher.digest())
            return hasher.digest()

    def _remember(self, version: str, digest: bytes) -> None:
        self._digests[version] = digest
        if len(self._digests) > _MAX_DIGESTS:
            self._digests.popitem(last=False)


_MAX_WRITTEN = 16  # they are flushed one after another, and on a file server each takes a while
_MAX_RENAMED = 1024
_MAX_READ = 4

Read = Chunk | OSError | None


class OwnerFiles:
    """One owner's files. Simultaneous work on one folder or file is done in one call."""

    def __init__(self, agent: Agent) -> None:
        self.files = user_files.files_of(agent)
        self.digests = DigestCache(self.files)
        self._agent = agent
        self._writing = Batcher(self._write_small, _MAX_WRITTEN)
        self._renaming = Batcher(self._rename, _MAX_RENAMED)
        self._reading = Batcher(self._read, _MAX_READ)

    async def write_small(self, iwd: str, files: Sequence[NewFile]) -> Sequence[OSError | None]:
        """Write small files, and flush them."""
        return await self._writing.add(iwd, files)

    async def rename(self, renames: Sequence[Rename]) -> bool:
        """Rename, and flush the folders. If False, the fault may be another job's."""
        return all(await self._renaming.add(posixpath.dirname(renames[0][1]), renames))

    async def read(self, path: str, version: str | None, offset: int) -> Read:
        """Read a chunk. Returns None if the file is no longer at `version`."""
        [chunk] = await self._reading.add((path, version), [offset])
        return chunk

    async def _write_small(self, _: str, files: list[NewFile]) -> Sequence[OSError | None]:
        return await user_files.with_retries_for_each(files, partial(self._agent.write_each, files))

    async def _rename(self, _: str, renames: list[Rename]) -> list[bool]:
        try:
            await user_files.with_retries(partial(self._agent.rename_all, renames))
        except OSError:
            return [False] * len(renames)
        return [True] * len(renames)

    async def _read(self, file: tuple[str, str | None], offsets: list[int]) -> Sequence[Read]:
        path, version = file

        def read(descriptor: int) -> Sequence[Read]:
            regular_file(descriptor)
            chunks = [read_chunk(descriptor, offset) for offset in offsets]
            is_same = version in (None, file_version(regular_file(descriptor)))
            return chunks if is_same else [None] * len(offsets)

        try:
            return await self.files.use(user_files.FileOperation(path, read))
        except OSError as error:
            return [error] * len(offsets)


@cache
def owner_files(agent: Agent) -> OwnerFiles:
    return OwnerFiles(agent)
