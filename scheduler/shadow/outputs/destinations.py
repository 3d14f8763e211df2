"""Finds the final and the temporary path of each output."""

import errno
import posixpath
import secrets
from collections.abc import Iterable

from ....shared.agent.open_files import not_a_file
from ....shared.agent.types import FileInfo, StatRequest
from ....shared.errors import os_error
from ....shared.job.job_files import (
    NULL,
    OWN_PREFIX,
)
from ....shared.job.output_names import with_tag
from ....shared.protocol.transfer import OutputFile
from ....shared.transfer.destinations import Destination
from ....shared.transfer.user_files import UserFiles, with_retries, with_retries_for_each
from .journal import OutputPaths


class PathResolver:
    """Finds an output's real final path, and a temporary one on the same file system.

    It changes nothing: missing folders are made by the commit. The owner's links are followed, but
    a name that the machine chose stays in the job's folder.
    """

    def __init__(self, files: UserFiles, iwd: str, umask: int, tag: str) -> None:
        self._tag = tag
        self.allows_missing_folders = True
        self._files = files
        self._stream_mode = 0o666 & ~umask
        # A job's own folder is not made again if it has been removed.
        self._exists = {iwd: True, "/": True}
        self._seen: dict[StatRequest, FileInfo | OSError | None] = {}

    async def prefetch(self, outputs: Iterable[tuple[OutputFile, Destination]]) -> None:
        """Ask in one call for all that `resolve` usually needs to know."""
        wanted: dict[StatRequest, None] = {}
        for file, destination in outputs:
            wanted[StatRequest(destination.path, follow_links=False)] = None
            if file.kind == "folder":
                wanted[StatRequest(destination.path)] = None
            if (folder := posixpath.dirname(destination.path)) not in self._exists:
                wanted[StatRequest(folder)] = None
        stats = list(wanted)
        seen = await with_retries_for_each(stats, lambda: self._files.agent.stat_each(stats))
        self._seen = dict(zip(stats, seen, strict=True))

    async def resolve(self, file: OutputFile, destination: Destination) -> OutputPaths:
        if destination.path == NULL:
            return OutputPaths("", NULL)
        path = await self._confined(destination)
        if file.kind == "folder":
            # Beside a link, a folder is made only for the files that go into it.
            is_diverted = path != destination.path
            return OutputPaths("", path + "/") if is_diverted else await self._resolve_folder(path)
        wanted = destination.path if path != destination.path else ""
        final, present = await self._follow_link(path)
        is_folder = destination.is_folder or (present is not None and present.kind == "folder")
        if destination.is_remapped and is_folder:
            path = posixpath.join(path, posixpath.basename(file.name))
            final, present = await self._follow_link(path)
        if final == NULL:
            return OutputPaths("", NULL)
        if present is not None and present.kind != "file":
            raise not_a_file(present.kind == "folder")
        mode = None if file.kind == "file" else present.mode if present else self._stream_mode
        agent = self._files.agent
        if final != path and not await with_retries(lambda: agent.may_replace(final)):
            final, wanted = with_tag(path, self._tag), wanted or path
        return OutputPaths(await self._temporary_for(final), final, mode, wanted=wanted)

    async def _confined(self, destination: Destination) -> str:
        """Its path, with a tag on each name that is a link out of the folder that the job named."""
        if not (path := destination.within):
            return destination.path
        for name in destination.path[len(path) :].lstrip("/").split("/"):
            path = posixpath.join(path, name)
            while await self._leads_out(path, destination.within):
                path = with_tag(path, self._tag)
        return path

    async def _leads_out(self, path: str, folder: str) -> bool:
        present = await self._find(StatRequest(path, follow_links=False))
        if present is None or present.kind != "link":
            return False
        target, top = await self._files.real_path(path), await self._files.real_path(folder)
        return target != NULL and posixpath.commonpath([target, top]) != top

    async def _resolve_folder(self, path: str) -> OutputPaths:
        present = await self._find(StatRequest(path))
        if present is None:
            return OutputPaths(await self._temporary_for(path), path + "/")
        if present.kind != "folder":
            raise os_error(errno.ENOTDIR)
        return OutputPaths("", path + "/")

    async def _follow_link(self, path: str) -> tuple[str, FileInfo | None]:
        """The path past a link at its end, and what is there now."""
        present = await self._find(StatRequest(path, follow_links=False))
        if present is None or present.kind != "link":
            return path, present
        return await self._files.real_path(path), await self._files.find(path)

    async def _temporary_for(self, path: str) -> str:
        """A temporary path in the nearest folder that exists."""
        while True:
            path = posixpath.dirname(path)
            if path not in self._exists:
                self._exists[path] = await self._find(StatRequest(path)) is not None
            if self._exists[path]:
                return temporary_in(path)
            if not self.allows_missing_folders:
                raise os_error(errno.ENOENT)

    async def _find(self, stat: StatRequest) -> FileInfo | None:
        if stat not in self._seen:
            self._seen[stat] = await self._files.find(stat.path, follow_links=stat.follow_links)
        seen = self._seen[stat]
        if isinstance(seen, FileNotFoundError):
            return None
        if isinstance(seen, OSError):
            raise seen
        return seen


def temporary_in(folder: str) -> str:
    return posixpath.join(folder, f"{OWN_PREFIX}{secrets.token_hex(8)}.part")
