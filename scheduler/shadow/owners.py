"""What the jobs of one owner share in the shadow."""

import posixpath
from collections.abc import Sequence
from functools import cache, partial

from ...shared.agent.client import Agent
from ...shared.agent.contents import Whole, version_of
from ...shared.protocol.shadow import Rename
from ...shared.protocol.transfer import Chunk
from ...shared.transfer.access import Use, files_of, for_each, patiently
from ...shared.transfer.chunks import read_chunk, regular_file
from ...shared.transfer.gathering import Gathering
from .digests import Digests

_MOST_LANDED = 16  # they are flushed one after another, and on a file server each takes a while
_MOST_RENAMED = 1024
_MOST_READ = 4

Read = Chunk | OSError | None


class Owner:
    """Work that falls due together is done in one call, if it is for the same folder or file."""

    def __init__(self, agent: Agent) -> None:
        self.files = files_of(agent)
        self.digests = Digests(self.files)
        self._agent = agent
        self._landing = Gathering(self._land, _MOST_LANDED)
        self._renaming = Gathering(self._rename, _MOST_RENAMED)
        self._reading = Gathering(self._read, _MOST_READ)

    async def land(self, iwd: str, files: Sequence[Whole]) -> Sequence[OSError | None]:
        """Write and flush small files."""
        return await self._landing.add(iwd, files)

    async def rename(self, renames: Sequence[Rename]) -> bool:
        """Rename, and flush the folders. If False, the fault may be another job's."""
        return all(await self._renaming.add(posixpath.dirname(renames[0][1]), renames))

    async def read(self, path: str, version: str | None, offset: int) -> Read:
        """None if the file is no longer at `version`."""
        [chunk] = await self._reading.add((path, version), [offset])
        return chunk

    async def _land(self, _: str, files: list[Whole]) -> Sequence[OSError | None]:
        return await for_each(files, partial(self._agent.land_each, files))

    async def _rename(self, _: str, renames: list[Rename]) -> list[bool]:
        try:
            await patiently(partial(self._agent.rename_all, renames))
        except OSError:
            return [False] * len(renames)
        return [True] * len(renames)

    async def _read(self, file: tuple[str, str | None], offsets: list[int]) -> Sequence[Read]:
        path, version = file

        def read(descriptor: int) -> Sequence[Read]:
            regular_file(descriptor)
            chunks = [read_chunk(descriptor, offset) for offset in offsets]
            is_same = version in (None, version_of(regular_file(descriptor)))
            return chunks if is_same else [None] * len(offsets)

        try:
            return await self.files.use(Use(path, read))
        except OSError as error:
            return [error] * len(offsets)


@cache
def owner_of(agent: Agent) -> Owner:
    return Owner(agent)
