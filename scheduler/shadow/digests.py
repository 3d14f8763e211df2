"""The digests of one owner's inputs, remembered so that a shared file is hashed once."""

import asyncio
import os
import time
from collections import OrderedDict

from ...shared.agent.contents import version_of
from ...shared.transfer.access import Files, Use
from ...shared.transfer.digests import Digesting
from ...shared.transfer.sharing import Locks
from .file_times import seconds_to_settle, shows_every_change

_REMEMBERED = 20_000


class Digests:
    def __init__(self, files: Files) -> None:
        self._files = files
        # By version, least recently used first. Empty: it was asked for, but not hashed.
        self._digests: OrderedDict[str, bytes] = OrderedDict()
        self._hashing = Locks()

    def known(self, version: str) -> bytes:
        """Empty if it is not."""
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
        """Empty if the file is no longer at `version`."""
        async with self._hashing[version]:
            if digest := self.known(version):
                return digest
            status = await self._files.use(Use(path, os.fstat))
            await asyncio.sleep(seconds_to_settle(status.st_ctime_ns, time.time()))
            digesting = Digesting(status.st_size)
            is_lasting = True

            def advance(descriptor: int) -> bool:
                nonlocal is_lasting
                is_lasting = is_lasting and shows_every_change(descriptor)
                digesting.advance(descriptor)
                return version_of(os.fstat(descriptor)) == version

            is_same = version_of(status) == version
            while is_same and not digesting.is_done:
                is_same = await self._files.use(Use(path, advance))
            if not is_same:
                return b""
            if is_lasting:
                self._remember(version, digesting.digest())
            return digesting.digest()

    def _remember(self, version: str, digest: bytes) -> None:
        self._digests[version] = digest
        if len(self._digests) > _REMEMBERED:
            self._digests.popitem(last=False)
