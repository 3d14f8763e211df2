"""Gives a job private copies of its owner's proxy and token, and replaces them as they change."""

import asyncio
import contextlib
import posixpath
import time
from collections.abc import Sequence

from ...shared.agent.types import NewFile
from ...shared.errors import KunturError
from ...shared.job.credentials import FOLDER, PROXY, CredentialKind, CredentialPaths
from ...shared.job.status import HoldCode
from ...shared.protocol.transfer import CredentialFile, ReadCredential
from ...shared.transfer.chunks import is_intact
from ...shared.transfer.concurrency import run_to_completion
from ...shared.transfer.errors import TransferError, keeps_changing
from ...shared.transfer.limits import MAX_TRIES
from ...shared.transfer.tree import TransferItem
from ...shared.transfer.user_files import UserFiles, with_retries
from .shadow_link import ShadowClient, hold_on_error

# A job asks less often as it grows older, which bounds the shadow's work for long jobs.
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS, _POLL_SHARE_OF_AGE = 2, 60, 0.1


class JobCredentials:
    """One attempt's copies. They lie in its scratch folder, and so go when that does."""

    def __init__(
        self, shadow: ShadowClient, files: UserFiles, scratch: str, sources: CredentialPaths
    ) -> None:
        self.paths = {kind: f"{scratch}/{FOLDER}/{kind.name}" for kind in sources}
        self._shadow = shadow
        self._files = files
        self._scratch = scratch
        self._sources = sources
        self._versions: dict[CredentialKind, str] = {}

    async def deliver(self) -> None:
        """Make the copies before the job starts. Raises StagingError."""
        self._versions.clear()
        with hold_on_error(HoldCode.TRANSFER_INPUT_ERROR):
            for kind in self.paths:
                await self._renew(kind)
            # Scripts for HTCondor may look for the proxy under its own name.
            name = posixpath.basename(self._sources.get(PROXY, ""))
            if name and not await self._files.find(f"{self._scratch}/{name}", follow_links=False):
                await self._write(NewFile(name, 0o777, None, link=f"{FOLDER}/{PROXY.name}"))

    async def keep_renewing(self) -> None:
        """Run until cancelled. While a file is missing or unusable, the job keeps what it has."""
        began = time.monotonic()
        while True:
            pause = (time.monotonic() - began) * _POLL_SHARE_OF_AGE
            await asyncio.sleep(min(max(_FIRST_POLL_SECONDS, pause), _LONGEST_POLL_SECONDS))
            for kind in self.paths:
                with contextlib.suppress(KunturError, OSError):
                    await self._renew(kind)

    async def leave_out(self, outputs: Sequence[TransferItem]) -> list[TransferItem]:
        """The outputs without those that are links to the copies."""
        real = [await self._files.real_path(path) for path in self.paths.values()]
        copies = await self._files.read_each(real)
        sizes = {copy.info.size for copy in copies if not isinstance(copy, OSError)}
        return [
            item
            for item in outputs
            if item.size not in sizes or await self._files.real_path(item.path) not in real
        ]

    async def _renew(self, kind: CredentialKind) -> None:
        for _ in range(MAX_TRIES):
            async with self._shadow.reserve(0):
                answer = await self._shadow.ask(
                    CredentialFile, ReadCredential, kind.name, self._versions.get(kind, "")
                )
            if isinstance(answer, CredentialFile) and answer.version == self._versions.get(kind):
                return
            if isinstance(answer, CredentialFile) and answer.content and is_intact(answer.content):
                await self._replace(kind, answer.content.data)
                self._versions[kind] = answer.version
                return
        raise TransferError.reading(self._sources[kind], keeps_changing())

    async def _replace(self, kind: CredentialKind, content: bytes) -> None:
        """By a rename, so that the job reads either the old one or the new one."""
        new = f"{FOLDER}/new"
        await self._write(NewFile(FOLDER, 0o700, None), NewFile(new, 0o600, content))
        renames = [(f"{self._scratch}/{new}", self.paths[kind])]
        await with_retries(lambda: run_to_completion(self._files.agent.rename_all(renames)))

    async def _write(self, *files: NewFile) -> None:
        fill = self._files.agent.fill_folder
        await with_retries(lambda: run_to_completion(fill(self._scratch, files, int(time.time()))))
