"""Watches the files that a job's arguments name by absolute path, and that it does not list.

On a shared file system the job may read them. So a result is reused only while they are as they
were. One that the run itself writes to, such as a log, is no input.
"""

import asyncio
import errno
import os
from collections.abc import Iterable

from blake3 import blake3

from ....shared.agent.open_files import file_version
from ....shared.transfer.chunks import FileHasher, regular_file
from ....shared.transfer.user_files import FileOperation
from ..owners import OwnerFiles
from .keys import UnknownInputsError

_UNREADABLE = "unreadable"


async def states_of(owner: OwnerFiles, paths: Iterable[str]) -> dict[str, str]:
    """For each path: `file SIZE DIGEST`, `folder DIGEST`, or `unreadable`."""
    return {path: await _state_of(owner, path) for path in paths}


async def read_only_states(owner: OwnerFiles, before: dict[str, str]) -> dict[str, str]:
    """After a run: the states of those paths that it has not made, or added to."""
    kept = {}
    for path, now in (await states_of(owner, before)).items():
        if now == before[path]:
            kept[path] = now
        elif before[path].startswith("file") and not await _has_grown(owner, path, before[path]):
            raise UnknownInputsError(f"{path}, which its arguments name, changed while it ran")
    return kept


async def _state_of(owner: OwnerFiles, path: str) -> str:
    try:
        kind = (await owner.files.stat(path)).kind
        if kind == "folder":
            listing = await owner.files.list_tree(path)
            return f"folder {await asyncio.to_thread(_listing_digest, listing)}"
        if kind != "file":
            return _UNREADABLE
        status = await owner.files.use(FileOperation(path, os.fstat))
        digest = await owner.digests.compute(path, file_version(status))
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ENAMETOOLONG):
            return _UNREADABLE
        raise UnknownInputsError(f"its arguments name {path}: {error.strerror or error}") from None
    # Other jobs may be adding to it just now.
    if content := digest.hex() or await _prefix(owner, path, status.st_size):
        return f"file {status.st_size} {content}"
    raise UnknownInputsError(f"{path}, which its arguments name, was changing")


def _listing_digest(listing: object) -> str:
    return blake3(ascii(listing).encode()).hexdigest()


async def _has_grown(owner: OwnerFiles, path: str, before: str) -> bool:
    _, size, digest = before.split(" ")
    return await _prefix(owner, path, int(size)) == digest


async def _prefix(owner: OwnerFiles, path: str, size: int) -> str:
    """The digest of the first bytes of a file that is longer; empty for any other."""
    hasher = FileHasher(size)

    def advance(descriptor: int) -> bool:
        hasher.advance(descriptor)
        return regular_file(descriptor).st_size > size

    while (await owner.files.use_each([FileOperation(path, advance)])) == [True]:
        if hasher.is_done:
            return hasher.digest().hex()
    return ""
