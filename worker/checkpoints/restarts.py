"""When a job that keeps checkpoints is saved, and when it is started again on the same machine."""

import signal

from ...shared.agent.types import JobExit
from ...shared.classad import ClassAd
from ...shared.job.checkpoints import is_standard, restart_code, saves_on_eviction
from ..staging import Staging
from .checkpoints import Checkpoints
from .images import Images


class Restarts:
    def __init__(self, staging: Staging, job: ClassAd, scratch: str) -> None:
        self.checkpoints = Checkpoints.of(staging, job)
        self.has_image = False  # whether its processes are to be restored, not started
        self.is_saved = False  # whether the job's checkpoint is as new as its last process
        self._job = job
        self.images = (
            Images(self.checkpoints, scratch) if self.checkpoints and is_standard(job) else None
        )

    def is_asked_for(self, ended: JobExit) -> bool:
        return ended.code is not None and ended.code == restart_code(self._job)

    async def restore(self) -> None:
        if self.checkpoints and await self.checkpoints.restore() and self.images:
            self.has_image = await self.images.lay_out()

    async def restore_failure(self) -> str | None:
        """Why the processes that have just ended never got the job going again."""
        return await self.images.restore_failure() if self.images else None

    async def start_afresh(self, why: str) -> None:
        self.has_image = False
        if self.checkpoints:
            await self.checkpoints.start_afresh(why)

    async def save_for_restart(self) -> None:
        if self.checkpoints:
            await self.checkpoints.save_or_hold()
            self.is_saved = True

    async def save_on_leaving(self, ended: JobExit) -> None:
        # What a job leaves when it is killed may be half written.
        is_whole = saves_on_eviction(self._job) and ended.signal != signal.SIGKILL
        is_worthy = is_whole or is_standard(self._job) or self.is_asked_for(ended)
        if self.checkpoints and is_worthy and not self.is_saved:
            self.is_saved = await self.checkpoints.save_on_leaving()

    async def close(self) -> None:
        if self.checkpoints:
            await self.checkpoints.workshop.close()
