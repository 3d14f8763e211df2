"""The manifest of a snapshot: what was at each path that a cluster's jobs list as an input.

It is stored as lines of JSON, `[path, [[name, mode, size, digest, link], ...]]`, one for each path.
A client writes it, so the submit host checks every line.
"""

import errno
import json
import posixpath
from collections.abc import Iterable
from typing import NamedTuple

from ..job import job_files
from ..job.job_files import ListedFile
from ..job.spooling import is_digest
from .errors import TransferError
from .limits import MAX_FILES, MAX_NAME_BYTES
from .tree import too_many_files

MAX_MANIFEST_BYTES = 32 * 2**20


class SnapshotItem(NamedTuple):
    """A file, folder or link, as it was at submit."""

    name: str  # beneath the listed path; empty for that path itself
    mode: int = 0o755
    size: int = 0
    digest: str = ""  # of a file's content
    link: str = ""


# By absolute path: the file or folder itself, and then all that is in it.
Manifest = dict[str, list[SnapshotItem]]


def encode(manifest: Manifest) -> bytes:
    lines = (json.dumps([path, manifest[path]], separators=(",", ":")) for path in sorted(manifest))
    return "\n".join(lines).encode()


def decode(content: bytes) -> Manifest:
    """Raises ValueError for anything that `encode` would not have made."""
    manifest: Manifest = {}
    try:
        for line in content.splitlines():
            match json.loads(line):
                case [str(path), [["", *_], *_] as items]:
                    manifest[path] = [_checked(item) for item in items]
                case _:
                    raise ValueError("a line is not a path and its items")
    except RecursionError:
        raise ValueError("a line is nested too deeply") from None
    return manifest


def _checked(item: object) -> SnapshotItem:
    match item:
        case [str(name), int(mode), int(size), str(digest), str(link)] if (
            (not name or job_files.is_plain_name(name))
            and 0 <= mode <= 0o777
            and 0 <= size < 2**63
            and (not digest or is_digest(digest))
        ):
            return SnapshotItem(name, mode, size, digest, link)
    raise ValueError("an item is not a file, a folder or a link")


def contents_of(manifest: Manifest) -> set[str]:
    return {item.digest for items in manifest.values() for item in items if item.digest}


def items_at(manifest: Manifest, path: str) -> list[SnapshotItem]:
    if path not in manifest:
        raise TransferError(errno.ENOENT, f"{path} was not spooled when the job was submitted")
    return manifest[path]


def expand_from(manifest: Manifest, iwd: str, entries: Iterable[ListedFile]) -> list[SnapshotItem]:
    """Like `tree.expand`: what a job gets, by the names that it sees, each folder first."""
    found: dict[str, SnapshotItem] = {}
    implied: set[str] = set()  # folders that so far only lead to a listed path
    for entry in entries:
        for parent in job_files.parents(entry.name):
            if parent not in found:
                found[parent] = SnapshotItem(parent)
                implied.add(parent)
        for item in items_at(manifest, job_files.beneath(iwd, entry.source)):
            name = posixpath.join(entry.name, item.name).rstrip("/")
            if name in found and found[name].digest != item.digest:
                raise TransferError(errno.EEXIST, f"two inputs would both arrive as {name}")
            if name and (name not in found or name in implied):
                found[name] = item._replace(name=name)
                implied.discard(name)
        if len(found) > MAX_FILES:
            raise too_many_files()
    if sum(map(len, found)) > MAX_NAME_BYTES:
        raise too_many_files()
    return list(found.values())
