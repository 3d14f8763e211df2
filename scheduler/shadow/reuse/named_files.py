"""Watches the files that a job's arguments name by absolute path, and that it does not list.

On a shared file system the job may read them, or write them. So a result is reused only while they
are as its run left them. A path's state is one of these texts:

    file SIZE DIGEST     a file with these bytes
    begins SIZE DIGEST   one that the run made or added to, as to a log, and that may have grown
    folder TIME DIGEST   a folder's entries; unless TIME is 0, only its files from before that time
    unreadable
"""

import asyncio
import errno
import os
import time
from collections.abc import Iterable
from weakref import WeakValueDictionary

from blake3 import blake3

from ....shared.agent.open_files import file_version
from ....shared.agent.types import FileInfo
from ....shared.transfer.chunks import FileHasher, regular_file
from ....shared.transfer.user_files import FileOperation
from ..owners import OwnerFiles
from .keys import UnknownInputsError

_UNREADABLE = "unreadable"


async def states_of(owner: OwnerFiles, paths: Iterable[str]) -> dict[str, str]:
    return {path: await _state_of(owner, path) for path in paths}


async def states_after_run(
    owner: OwnerFiles, before: dict[str, str], submit_ns: int
) -> dict[str, str]:
    """The states in which the run's result may be reused."""
    kept = {}
    for path, now in (await states_of(owner, before)).items():
        was = before[path]
        if now == was:
            kept[path] = now
        elif was.startswith("file") and not await _begins_as(owner, path, was):
            raise UnknownInputsError(f"{path}, which its arguments name, changed while it ran")
        elif now.startswith("file"):
            kept[path] = now.replace("file", "begins")
        else:  # its cluster may write there, and may also read what was there before
            kept[path] = await _state_of(owner, path, submit_ns)
    return kept


async def first_changed(owner: OwnerFiles, states: dict[str, str]) -> str | None:
    for path, state in states.items():
        kind, *details = state.split(" ")
        if kind == "begins":
            is_same = await _begins_as(owner, path, state) or await _is_cleared(owner, path)
        else:
            before_ns = int(details[0]) if kind == "folder" else 0
            is_same = await _state_of(owner, path, before_ns) == state
        if not is_same:
            return path
    return None


async def _state_of(owner: OwnerFiles, path: str, before_ns: int = 0) -> str:
    try:
        kind = (await owner.files.stat(path)).kind
        if kind == "folder":
            folder = _folders.setdefault((owner, path), _NamedFolder(owner, path))
            return f"folder {before_ns} {await folder.digest(before_ns)}"
        if kind != "file":
            return _UNREADABLE
        status = await owner.files.use(FileOperation(path, os.fstat))
        digest = await owner.digests.compute(path, file_version(status))
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ENAMETOOLONG):
            return _UNREADABLE
        raise UnknownInputsError(f"its arguments name {path}: {error.strerror or error}") from None
    # Other jobs may be adding to it just now.
    if content := digest.hex() or await _prefix(owner, path, status.st_size, status.st_size + 1):
        return f"file {status.st_size} {content}"
    raise UnknownInputsError(f"{path}, which its arguments name, was changing")


class _NamedFolder:
    """Lists a folder once for all the jobs that wait, since a whole sweep may name a large one."""

    def __init__(self, owner: OwnerFiles, path: str) -> None:
        self._files, self._path = owner.files, path
        self._turn = asyncio.Lock()
        self._listed_at = -1
        self._listing: list[FileInfo] = []
        self._digests: dict[int, str] = {}

    async def digest(self, before_ns: int) -> str:
        asked_at = time.monotonic_ns()
        async with self._turn:
            if self._listed_at <= asked_at:
                began = time.monotonic_ns()
                self._listing = await self._files.list_tree(self._path)
                self._listed_at, self._digests = began, {}
            if before_ns not in self._digests:
                self._digests[before_ns] = await asyncio.to_thread(self._hash, before_ns)
            return self._digests[before_ns]

    def _hash(self, before_ns: int) -> str:
        counted = self._listing
        if before_ns:
            counted = [f for f in counted if f.kind != "folder" and f.mtime_ns < before_ns]
        return blake3(ascii(list(map(tuple, counted))).encode()).hexdigest()


_folders: WeakValueDictionary[tuple[OwnerFiles, str], _NamedFolder] = WeakValueDictionary()


async def _begins_as(owner: OwnerFiles, path: str, state: str) -> bool:
    _, size, digest = state.split(" ")
    return await _prefix(owner, path, int(size), int(size)) == digest


async def _is_cleared(owner: OwnerFiles, path: str) -> bool:
    found = await owner.files.find(path)
    return found is None or not found.size


async def _prefix(owner: OwnerFiles, path: str, size: int, least_size: int) -> str:
    """The digest of a file's first bytes; empty if the file is shorter than `least_size`."""
    hasher = FileHasher(size)

    def advance(descriptor: int) -> bool:
        hasher.advance(descriptor)
        return regular_file(descriptor).st_size >= least_size

    while (await owner.files.use_each([FileOperation(path, advance)])) == [True]:
        if hasher.is_done:
            return hasher.digest().hex()
    return ""
