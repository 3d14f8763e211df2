"""Expands the files and folders that a job lists into the single items that are sent.

A link travels as the file or folder that it leads to. Only an input's link to a folder within the
same listed folder stays a link: machines are not trusted to make links on the submit host. Sockets,
pipes, devices and other links to a folder above themselves are left behind.
"""

import errno
import posixpath
from collections.abc import Mapping, Sequence
from itertools import count
from typing import NamedTuple, Protocol, Self

from ..agent.open_files import not_a_file
from ..agent.types import FileInfo
from ..job.job_files import ListedFile, beneath, is_own, parents
from ..job.output_names import with_tag
from .concurrency import map_concurrently
from .errors import TransferError
from .limits import MAX_FILES, MAX_NAME_BYTES


class FileView(Protocol):
    """A user's files: through their agent in a daemon, and directly in a client that spools."""

    async def stat(self, path: str) -> FileInfo: ...

    async def real_path(self, path: str) -> str: ...

    async def list_tree(self, folder: str) -> list[FileInfo]: ...


class TransferItem(NamedTuple):
    """One file, folder or link to send: its name at the other end, and its path here."""

    name: str
    path: str
    mode: int = 0o755
    size: int = 0
    folder: bool = False
    mtime_ns: int = 0
    link: str = ""  # with `folder`: it stays a link, with this text

    @classmethod
    def of(cls, name: str, path: str, info: FileInfo) -> Self:
        is_folder = info.kind == "folder"
        size = 0 if is_folder else info.size
        return cls(name, path, info.mode & 0o777, size, is_folder, info.mtime_ns)


_ItemOrError = TransferItem | TransferError


def may_be_file(entry: ListedFile) -> bool:
    return bool(entry.name) and not entry.source.endswith(("/", "/."))


async def expand(
    files: FileView,
    folder: str,
    entries: Sequence[ListedFile],
    regular: Mapping[str, FileInfo],
    *,
    are_outputs: bool = False,
) -> tuple[list[TransferItem], list[TransferError]]:
    """Return what can be sent, each folder before its contents, and why the rest cannot.

    `regular` has the sources that were just seen to be files. Of two different files with one name,
    the second is a failure among inputs, and gets a number among outputs.
    """
    found: dict[str, TransferItem] = {}
    failures: list[TransferError] = []
    unseen = [entry for entry in entries if not (may_be_file(entry) and entry.source in regular)]
    expansions = await map_concurrently(
        unseen, lambda entry: _expand_entry(files, folder, entry, not are_outputs)
    )
    expanded = dict(zip(unseen, expansions, strict=True))
    for entry in entries:
        items = expanded.get(entry)
        if items is None:
            items = _with_parents(entry, beneath(folder, entry.source), regular[entry.source])
        for item in items:
            if isinstance(item, TransferError):
                failures.append(item)
            elif (first := found.get(item.name)) is None or not first.path:
                found[item.name] = item
            elif await _are_same(files, first, item):
                continue
            elif are_outputs:
                names = (with_tag(item.name, str(number)) for number in count(2))
                name = next(name for name in names if name not in found)
                found[name] = item._replace(name=name)
            else:
                reason = f"{first.path} and {item.path} would both arrive as {first.name}"
                failures.append(TransferError(errno.EEXIST, reason))
    if len(found) > MAX_FILES or sum(map(len, found)) > MAX_NAME_BYTES:
        return [], [too_many_files()]
    return list(found.values()), failures


def too_many_files() -> TransferError:
    reason = f"more than {MAX_FILES} files, or {MAX_NAME_BYTES} bytes of names; send an archive"
    return TransferError(errno.E2BIG, reason)


async def _are_same(files: FileView, first: TransferItem, second: TransferItem) -> bool:
    """Whether two items of one name are the same file, or folders that can be merged."""
    if second.path in ("", first.path) or (first.folder and second.folder):
        return True
    return await files.real_path(first.path) == await files.real_path(second.path)


async def _expand_entry(
    files: FileView, folder: str, entry: ListedFile, keeps_links: bool
) -> list[_ItemOrError]:
    path = beneath(folder, entry.source)
    walk = _FolderWalk(files, keeps_links)
    try:
        info = await files.stat(path if may_be_file(entry) else path + "/")
        if info.kind not in ("file", "folder"):
            raise not_a_file(is_folder=False)
        if info.kind == "folder":
            await walk.add_contents(path, entry.name)
    except OSError as error:
        return [TransferError.reading(error.filename or path, error)]
    except TransferError as error:
        return [error]
    return _with_parents(entry, path, info) + walk.items


def _with_parents(entry: ListedFile, path: str, info: FileInfo) -> list[_ItemOrError]:
    above: list[_ItemOrError] = [
        TransferItem(parent, "", folder=True) for parent in parents(entry.name)
    ]
    return [*above, TransferItem.of(entry.name, path, info)] if entry.name else above


class _FolderWalk:
    """Collects what lies beneath one listed folder, through its links."""

    def __init__(self, files: FileView, keeps_links: bool) -> None:
        self._files = files
        self._keeps_links = keeps_links
        self.items: list[_ItemOrError] = []

    async def add_contents(self, folder: str, name: str, route: tuple[str, ...] = ()) -> None:
        """`route` has the real folders of the links that led here."""
        for listed in await self._files.list_tree(folder):
            if is_own(listed.name):
                continue
            path = posixpath.join(folder, listed.name)
            try:
                info = await self._files.stat(path) if listed.kind == "link" else listed
            except OSError as error:
                self.items.append(TransferError.reading(path, error))
                continue
            found = TransferItem.of(posixpath.join(name, listed.name), path, info)
            if listed.kind == "link" and found.folder:
                await self._add_link(found, await self._files.real_path(folder), route)
            elif info.kind != "other":
                self.items.append(found)
            if len(self.items) > MAX_FILES:
                raise too_many_files()

    async def _add_link(self, link: TransferItem, top: str, route: tuple[str, ...]) -> None:
        target = await self._files.real_path(link.path)
        here = await self._files.real_path(posixpath.dirname(link.path))
        if self._keeps_links and _is_within(target, top):
            self.items.append(link._replace(link=posixpath.relpath(target, here)))
        elif not any(_is_within(folder, target) for folder in (*route, here)):
            self.items.append(link)
            await self.add_contents(link.path, link.name, (*route, here))


def _is_within(path: str, folder: str) -> bool:
    return posixpath.commonpath([path, folder]) == folder
