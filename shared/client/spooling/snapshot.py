"""Lists and hashes jobs' inputs, by the rules that the submit host follows for a plain job."""

import asyncio
import os
import stat
from collections.abc import Iterable, Iterator

from blake3 import blake3

from ...agent.types import FileInfo
from ...classad import ClassAd
from ...job.job_files import ListedFile
from ...job.spooling import input_paths
from ...protocol.client.spool import PIECE_BYTES
from ...system.blocking import start_thread
from ...system.paths import local_path, real_ad_path
from ...transfer import manifest as manifests
from ...transfer.errors import TransferError
from ...transfer.manifest import Manifest, SnapshotItem
from ...transfer.tree import TransferItem, expand

_TOP = "top"  # any name would do for the listed path itself


class Snapshot:
    """The inputs of some jobs as they are now. Each path is read once, whoever lists it."""

    def __init__(self, paths: Iterable[str]) -> None:
        """Raises TransferError if a path cannot be read."""
        self.manifest: Manifest = {}
        self.sources: dict[str, tuple[str, int]] = {}  # by digest: a file that has it, and its size
        self._hashed: dict[str, tuple[int, str]] = {}
        self._digests: dict[str, bytes] = {}
        # In a thread, since the caller may be in an event loop of its own, as in a notebook.
        trees = start_thread(lambda: asyncio.run(_list_each(set(paths)))).result()
        for path, items in trees.items():
            self.manifest[path] = [self._describe(item) for item in items]

    def fingerprint(self, job: ClassAd) -> str:
        """A text that differs after any change to the job's inputs."""
        paths = input_paths(job)
        for path in paths:
            if path not in self._digests:
                self._digests[path] = blake3(manifests.encode({"": self.manifest[path]})).digest()
        return blake3(b"".join(self._digests[path] for path in paths)).hexdigest(8)

    def _describe(self, item: TransferItem) -> SnapshotItem:
        name = item.name[len(_TOP) + 1 :]
        if item.folder:
            return SnapshotItem(name, item.mode, link=item.link)
        if item.path not in self._hashed:
            hasher, size = blake3(), 0
            for piece in read_pieces(item.path):
                hasher.update(piece)
                size += len(piece)
            self._hashed[item.path] = size, hasher.hexdigest()
            self.sources[hasher.hexdigest()] = item.path, size
        return SnapshotItem(name, item.mode, *self._hashed[item.path])


def read_pieces(path: str, offset: int = 0) -> Iterator[bytes]:
    try:
        with open(local_path(path), "rb", buffering=0) as file:
            file.seek(offset)
            while piece := file.read(PIECE_BYTES):
                yield piece
    except OSError as error:
        raise TransferError.reading(path, error) from error


async def _list_each(paths: Iterable[str]) -> dict[str, list[TransferItem]]:
    trees = {}
    for path in sorted(paths):
        trees[path], failures = await expand(_OwnFiles(), "/", [ListedFile(path, _TOP)], {})
        if failures:
            raise failures[0]
    return trees


class _OwnFiles:
    """This process's view of files, as `tree.expand` asks for it."""

    async def stat(self, path: str) -> FileInfo:
        return _info(path, os.stat(local_path(path)))

    async def real_path(self, path: str) -> str:
        return real_ad_path(path)

    async def list_tree(self, folder: str) -> list[FileInfo]:
        found, unvisited = [], [""]
        while unvisited:
            prefix = unvisited.pop()
            for name in os.listdir(local_path(f"{folder}/{prefix}")):
                status = os.lstat(local_path(f"{folder}/{prefix}{name}"))
                found.append(_info(prefix + name, status))
                if stat.S_ISDIR(status.st_mode):
                    unvisited.append(f"{prefix}{name}/")
        return sorted(found)


def _info(name: str, status: os.stat_result) -> FileInfo:
    return FileInfo(name, status.st_mode, status.st_size, status.st_mtime_ns)
