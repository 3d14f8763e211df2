"""One attempt's checkpoints, as its starter sees them. Each is a tar file of the job's state."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from ...shared.classad import ClassAd
from ...shared.job import checkpoints
from ...shared.job.hold_codes import HoldCode
from ...shared.transfer.access import patiently
from ...shared.transfer.errors import TransferError
from ..staging import Staging, StagingError
from ..staging.checkpoint_link import CheckpointLink, CheckpointLostError
from ..staging.failures import holding
from .contents import members
from .workshop import Workshop

_ARCHIVE = "checkpoint.tar"
_MEMBERS = "members"
# So many machines' failures to take a checkpoint in are blamed on the machines.
_PATIENCE = 2


class Checkpoints:
    """Every method may be cancelled, and waits out outages of any length."""

    def __init__(self, staging: Staging, job: ClassAd) -> None:
        scratch = staging.layout.folder
        self.workshop = Workshop(staging.files, staging.helper("checkpoint"), scratch)
        self._received_bytes = self._sent_bytes = 0
        self._is_packed = False  # whether an archive waits to be sent
        self._failure: str | None = None  # that the job's log has yet to hear of
        self._has_one = checkpoints.NAME in job
        self._staging = staging
        self._job = job
        self._scratch = scratch
        self._agent = staging.files.agent
        self._link = CheckpointLink(staging.shadow, staging.files)
        self._archive = self.workshop.path(_ARCHIVE)

    @classmethod
    def of(cls, staging: Staging, job: ClassAd) -> Self | None:
        """None if the job has none. On a shared file system, its files are safe where they are."""
        is_used = staging.layout.transfers and checkpoints.saves_checkpoints(job)
        return cls(staging, job) if is_used else None

    @property
    def traffic(self) -> tuple[int, int]:
        """The bytes received and sent."""
        return self._received_bytes, self._sent_bytes

    async def restore(self) -> bool:
        """Lay the job's checkpoint over its inputs. False if it has none that can be used."""
        if checkpoints.NAME not in self._job:
            return False
        size = self._job.integer(checkpoints.BYTES)
        with holding(None):
            try:
                await self.workshop.open()
                await self._link.fetch(self._archive, size, self._job.integer(checkpoints.CHECKSUM))
                await self._tar("--extract", "--no-same-owner", "--same-permissions")
            except TransferError as error:
                is_lost = isinstance(error, CheckpointLostError)
                if not is_lost and self._job.integer("NumStartFailures") < _PATIENCE:
                    reason = f"the job's checkpoint could not be put in place: {error}"
                    raise StagingError(reason, None) from error
                await self.start_afresh(str(error))
            else:
                self._received_bytes = size
            await self._agent.unlink(self._archive)
        return bool(self._received_bytes)

    async def start_afresh(self, why: str) -> None:
        """Leave nothing of the checkpoint in the scratch folder."""
        await self._warn(f"The checkpoint could not be restored, so the job starts afresh: {why}")
        self._has_one = False
        await self._staging.stage_in_again()

    async def save_or_hold(self) -> None:
        """For a job that asks for it, and would otherwise go on in the belief that it is safe."""
        with holding(HoldCode.FAILED_TO_CHECKPOINT):
            await self.pack()
            await self._send()

    async def save_on_leaving(self) -> bool:
        """Says whether the job has a new checkpoint. A standard job's is packed before it ends."""
        if not checkpoints.is_standard(self._job):
            with self.noting_failure():
                await self.pack()
        return await self.deliver()

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        """For the making of a checkpoint that the job can do without."""
        self._failure = None
        try:
            yield
        except (TransferError, OSError) as error:
            self._failure = str(error)

    async def deliver(self) -> bool:
        """Send what is packed, or tell the job's log why nothing is. True if it was sent."""
        if self._is_packed:
            with holding(None), self.noting_failure():
                await self._send()
                return True
        if self._failure:
            fallback = "keeps its previous one" if self._has_one else "would start afresh"
            why, self._failure = self._failure, None
            await self._warn(f"A checkpoint could not be saved, so the job {fallback}: {why}")
        return False

    async def pack(self, extra: Sequence[str] = ()) -> None:
        """Nothing may write to the scratch folder meanwhile. `extra` names more in the workshop."""
        self._is_packed = False
        await self.workshop.open()
        tree = await patiently(lambda: self._agent.list_tree(self._scratch))
        names = members(self._job, self._scratch, tree, set(self._staging.note.inputs))
        listing = self.workshop.path(_MEMBERS)
        await self._agent.write_file(listing, b"".join(os.fsencode(n) + b"\0" for n in names))
        await self._tar(
            *("--create", "--format=posix", "--sparse"),
            *("--no-recursion", "--null", f"--files-from={listing}"),
            *(["--recursion", f"--directory={self.workshop.folder}", *extra] if extra else []),
        )
        self._is_packed = True

    async def _send(self) -> None:
        try:
            self._sent_bytes += await self._link.send(self._archive)
            self._has_one = True
        finally:
            self._is_packed = False
        await self._agent.unlink(self._archive)

    async def _tar(self, *arguments: str) -> None:
        places = [f"--file={self._archive}", f"--directory={self._scratch}"]
        await self.workshop.run("tar", [*places, *arguments])

    async def _warn(self, text: str) -> None:
        with holding(None):
            await self._link.report_failure(text)
