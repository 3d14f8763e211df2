"""Which outputs a machine may return, and the final and temporary path of each."""

import errno
import posixpath
import secrets
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

from ....shared.agent.open_files import not_a_file
from ....shared.agent.types import FileInfo, StatRequest
from ....shared.classad import ClassAd
from ....shared.errors import os_error
from ....shared.job import job_files
from ....shared.job.job_files import (
    NULL,
    OWN_PREFIX,
    Stream,
    in_iwd,
    is_own,
    is_plain_name,
    is_url,
    parents,
    parse_remaps,
)
from ....shared.job.output_names import partial_folder, with_tag
from ....shared.protocol.transfer import OutputFile
from ....shared.transfer.errors import TransferError
from ....shared.transfer.user_files import UserFiles, with_retries, with_retries_for_each
from .journal import OutputPaths

_MAX_PATH = 4096


class Destination(NamedTuple):
    """Where the job's ad says that an output belongs."""

    path: str
    is_remapped: bool = False  # by its own name, so that it goes inside a folder at `path`
    is_folder: bool = False  # whether the job wrote `path` with a slash at its end
    within: str = ""  # if the machine chose the end of `path`: the folder that the job named


class Destinations:
    """Checks outputs and applies remaps. Only the stored job decides, never the machine."""

    def __init__(self, job: ClassAd) -> None:
        self._job = job
        self._transfers = job_files.transfer_mode(job) != "NO"
        self._remaps = parse_remaps(job.string("TransferOutputRemaps"))
        listed = job_files.listed_outputs(job)
        self._listed = None if listed is None else {entry.name for entry in listed}
        self._above_listed = {above for name in self._listed or () for above in parents(name)}

    def of(self, file: OutputFile) -> Destination:
        if not self._transfers or not self._is_expected(file):
            reason = f"the machine returned {file.name[:200] or file.kind}, no output of this job"
            raise TransferError(errno.EACCES, reason)
        if file.kind not in ("file", "folder"):
            place = self._remaps.get(self._job.string(job_files.STREAM_SUFFIXES[file.kind]))
            return Destination(
                self._remapped(place, "").path if place else self._streams[file.kind]
            )
        if file.is_partial:
            return self._beneath(partial_folder(self._job), file.name)
        longest_first = [file.name, *reversed(parents(file.name))]
        for prefix in longest_first:
            if prefix in self._remaps:
                return self._remapped(self._remaps[prefix], file.name[len(prefix) + 1 :])
        for prefix in longest_first:
            if prefix in (self._listed or ()) or prefix in self._above_listed:
                return self._beneath(prefix, file.name[len(prefix) + 1 :])
        return self._beneath("", file.name)

    def _beneath(self, named: str, rest: str) -> Destination:
        folder = in_iwd(self._job, named)
        if not rest:
            return Destination(folder)
        return Destination(posixpath.join(folder, rest), within=folder)

    @cached_property
    def _streams(self) -> dict[Stream, str]:
        return job_files.returned_streams(self._job)

    def _is_expected(self, file: OutputFile) -> bool:
        name = file.name
        if file.kind not in ("file", "folder"):
            return not name and file.kind in self._streams
        if len(name) > _MAX_PATH or not is_plain_name(name) or is_own(name):
            return False
        if self._listed is None:
            return file.kind == "file" and "/" not in name
        return (
            not self._listed.isdisjoint(["", name, *parents(name)])
            or (file.kind == "folder" and name in self._above_listed)
            or (file.kind == "file" and name == job_files.core_name(self._job))
        )

    def _remapped(self, place: str, rest: str) -> Destination:
        if place.startswith("file:///"):
            place = unquote(place.removeprefix("file://"))
        if is_url(place) or "\0" in place:
            scheme = place.partition(":")[0]
            raise TransferError(errno.EPROTONOSUPPORT, f"outputs cannot be sent to {scheme} URLs")
        if rest and place != job_files.NULL:
            return self._beneath(place, rest)
        return Destination(in_iwd(self._job, place), True, place.endswith("/"))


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
