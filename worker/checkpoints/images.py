"""The processes of a standard universe job, as part of its checkpoints."""

import errno

import psutil

from ...shared.classad import ClassAd
from ...shared.transfer.errors import TransferError
from . import criu
from .checkpoints import Checkpoints


def interval_seconds(job: ClassAd, slot: ClassAd) -> int | None:
    """None if the job is saved only when it is evicted."""
    usual = slot.integer("PeriodicCheckpointInterval")
    seconds = job.integer("CheckpointInterval", usual, target=slot)
    return seconds if seconds > 0 else None


def _has_orphans(first_process: int) -> bool:
    try:
        return len(psutil.Process(first_process).children()) > 1
    except psutil.Error:  # the job has been killed
        return True


class Images:
    def __init__(self, checkpoints: Checkpoints, scratch: str) -> None:
        self._checkpoints = checkpoints
        self._workshop = checkpoints.workshop
        self._agent = checkpoints.workshop.files.agent
        self._scratch = scratch

    async def lay_out(self) -> bool:
        """Move the image of a restored checkpoint out of the job's sight, if there is one."""
        unpacked = f"{self._scratch}/{criu.IMAGE}"
        if not await self._workshop.files.find(unpacked):
            return False
        await self._agent.rename_all([(unpacked, self._workshop.path(criu.IMAGE))])
        return True

    async def take(self) -> bool:
        """Pack the job's processes and files, and leave it stopped. False if it has not begun."""
        first_process = await self._workshop.read(criu.RUNNING)
        if not first_process or not first_process.isdecimal():
            return False
        workshop = self._workshop
        program = await workshop.read(criu.PROGRAM) or ""
        await workshop.discard(criu.IMAGE)
        await self._agent.make_folders(workshop.path(criu.IMAGE), 0o700)
        try:
            arguments = criu.dump_arguments(program, int(first_process), workshop.folder)
            await workshop.run("nsenter", arguments, criu.complaint)
            if _has_orphans(int(first_process)):
                reason = "one of its processes has outlived its parent, and would be left behind"
                raise TransferError(errno.ECHILD, reason)
            await self._checkpoints.pack(extra=[criu.IMAGE])
        finally:
            await workshop.discard(criu.IMAGE)
        return True

    async def restore_failure(self) -> str | None:
        """Why the keeper that has just ended never got the job going again."""
        output = await self._workshop.read(criu.UNRESTORED)
        return None if output is None else criu.complaint(output)
