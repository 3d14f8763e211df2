"""Keeps a job's checkpoint archive at its `checkpoint_destination`.

Each has a name of its own. The one before is deleted once the schedd has stored the new name.
"""

from functools import partial

from ...shared.classad import ClassAd
from ...shared.errors import NO_ROOM
from ...shared.job import checkpoints, urls
from ...shared.job.checkpoints import CheckpointName
from ...shared.job.status import HoldCode
from ...shared.protocol.transfer import FinishCheckpoint
from ...shared.transfer.chunks import file_checksum
from ...shared.transfer.errors import DAMAGED, TransferError
from ...shared.transfer.user_files import FileOperation
from ..staging.shadow_link import StagingError
from ..staging.staging import Staging
from ..staging.urls import MISSING, UrlFile
from .transfer import CheckpointLostError, CheckpointTransfer, new_serial


class UrlCheckpointTransfer(CheckpointTransfer):
    """Moves the archive between the machine and the store. The shadow gets only its checksum."""

    def __init__(self, staging: Staging, job: ClassAd) -> None:
        super().__init__(staging.shadow, staging.files)
        self._urls = staging.urls
        self._credentials = staging.credentials
        self._job = job
        self._current = job.string(checkpoints.NAME)

    async def fetch(self, path: str, size: int, expected: int) -> None:
        file = self._file(self._current, path)
        if self._credentials:  # a plug-in may need them
            await self._credentials.deliver()
        try:
            await self._urls.download([file])
        except TransferError as error:
            if error.number in MISSING:
                raise CheckpointLostError(error.number, f"{file.shown} is missing") from error
            # Starting afresh would throw the job's work away for the sake of an outage.
            hold = error.to_hold(HoldCode.TRANSFER_INPUT_ERROR)
            raise StagingError(hold.reason, None if error.number in NO_ROOM else hold) from error
        if await self._checksum(path) != (size, expected):
            raise CheckpointLostError(DAMAGED, f"{file.shown} has been damaged")

    async def send(self, path: str) -> int:
        name = CheckpointName(self._shadow.attempt, new_serial())
        size, checksum = await self._checksum(path)
        await self._urls.upload([file := self._file(str(name), path, size)])
        if failure := file.failure:
            raise failure
        async with self._shadow.reserve(0):
            await self._shadow.ask_until_done(FinishCheckpoint, name.serial, size, checksum)
        earlier, self._current = self._current, str(name)
        if earlier:
            await self._urls.tidy(self._file(earlier, path).at("delete"))
        return size

    def _file(self, name: str, path: str, size: int = 0) -> UrlFile:
        return UrlFile("checkpoint", name, urls.checkpoint_url(self._job, name), path, size)

    async def _checksum(self, path: str) -> tuple[int, int]:
        size = (await self._files.stat(path)).size
        return size, await self._files.use(FileOperation(path, partial(file_checksum, size=size)))
