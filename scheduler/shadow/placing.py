"""Finding an output's final path, and a temporary one on the same file system."""

import errno
import posixpath
import secrets
from collections.abc import Iterable

from ...shared.agent.contents import Look, not_a_file
from ...shared.agent.types import FileInfo
from ...shared.protocol.transfer import OutputFile
from ...shared.transfer.access import Files, for_each
from ...shared.transfer.errors import os_error
from ...shared.transfer.job_files import NULL, OWN_PREFIX
from .destinations import Destination
from .journal import Place

_STREAM_MODE = 0o644


class Placer:
    """It only looks: missing folders are made by the commit."""

    def __init__(self, files: Files, iwd: str) -> None:
        self._files = files
        # A job's own folder is not made again if it has been removed.
        self._exists = {iwd: True, "/": True}
        self._seen: dict[Look, FileInfo | OSError] = {}

    async def look_ahead(self, outputs: Iterable[tuple[OutputFile, Destination]]) -> None:
        """Ask in one call for all that `place` usually needs to know."""
        wanted: dict[Look, None] = {}
        for file, destination in outputs:
            wanted[_look_at(destination, follow_links=file.kind == "folder")] = None
            if (folder := posixpath.dirname(destination.path)) not in self._exists:
                wanted[Look(folder)] = None
        looks = list(wanted)
        seen = await for_each(looks, lambda: self._files.agent.stat_each(looks))
        self._seen = dict(zip(looks, seen, strict=True))

    async def place(self, file: OutputFile, destination: Destination) -> Place:
        if destination.base == NULL:
            return Place("", NULL)
        if file.kind == "folder":
            return await self._place_folder(destination)
        destination, present = await self._resolve(file, destination)
        final = destination.path
        if final == NULL:
            return Place("", NULL)
        if present is not None and present.kind in ("folder", "other"):
            raise not_a_file(present.kind == "folder")
        if file.kind == "file":
            return Place(_temporary_in(await self._nearest_folder(final)), final)
        mode = present.mode if present and present.kind == "file" else _STREAM_MODE
        return Place(_temporary_in(posixpath.dirname(final)), final, mode)

    async def _place_folder(self, destination: Destination) -> Place:
        present = await self._find(_look_at(destination, follow_links=True))
        final = destination.path
        if present is None:
            return Place(_temporary_in(await self._nearest_folder(final)), final + "/")
        if present.kind != "folder":
            raise os_error(errno.ELOOP if present.kind == "link" else errno.ENOTDIR)
        return Place("", final + "/")

    async def _resolve(
        self, file: OutputFile, destination: Destination
    ) -> tuple[Destination, FileInfo | None]:
        """The destination past the links and folders that the job names, and what is there now."""
        if not destination.rest:
            base = destination.base
            present = await self._find(_look_at(destination))
            if present and present.kind == "link" and (target := await self._files.find(base)):
                base, present = await self._files.real_path(base), target
            into = destination.is_folder or (present is not None and present.kind == "folder")
            if not (destination.remapped and into):
                return Destination(base), present
            destination = Destination(base, posixpath.basename(file.name))
        return destination, await self._find(_look_at(destination))

    async def _nearest_folder(self, path: str) -> str:
        while True:
            path = posixpath.dirname(path)
            if path not in self._exists:
                self._exists[path] = await self._find(Look(path)) is not None
            if self._exists[path]:
                return path

    async def _find(self, look: Look) -> FileInfo | None:
        seen = self._seen.get(look)
        if seen is None:
            path, beneath, follow_links = look
            return await self._files.find(path, follow_links=follow_links, beneath=beneath)
        if isinstance(seen, FileNotFoundError):
            return None
        if isinstance(seen, OSError):
            raise seen
        return seen


def _look_at(destination: Destination, *, follow_links: bool = False) -> Look:
    if destination.rest:
        return Look(destination.rest, destination.base)
    return Look(destination.base, None, follow_links)


def _temporary_in(folder: str) -> str:
    return posixpath.join(folder, f"{OWN_PREFIX}{secrets.token_hex(8)}.part")
