"""Deletes from SPOOL the checkpoints that no job will use."""

import asyncio
import os
from collections.abc import Iterable
from pathlib import Path

import structlog

from ....shared.classad import ClassAd
from ....shared.job import checkpoints
from ....shared.job.checkpoints import CheckpointName
from ....shared.job.ids import JobId
from ...spool import PARTIAL_SUFFIX
from ..jobs import Job
from ..lifecycle.events import JobChange
from ..like_jobs import jobs_where
from ..pacing import wait_for_event
from ..queue.index import JobIndex
from ..storage.journal import QueueJournal

# For what the shadow was still writing when its attempt ended.
_FULL_SWEEP_SECONDS = 600

log = structlog.get_logger()


def is_wanted(job: Job | None, file: str) -> bool:
    """Whether the file is the job's checkpoint, or may become it. Once false, it stays false."""
    if job is None:
        return False
    if file == job.ad.string(checkpoints.NAME):
        return True
    name, attempt = CheckpointName.parse(file.removesuffix(PARTIAL_SUFFIX)), job.attempt
    if name is None or attempt is None:
        return False
    return name.attempt == attempt.number and name.serial > attempt.checkpoint


def _may_have_checkpoints(job: ClassAd) -> bool:
    return checkpoints.NAME in job or checkpoints.saves_checkpoints(job)


class CheckpointSweeper:
    """Checks a job's checkpoint folder when the job changes, and all of them now and then."""

    def __init__(self, index: JobIndex, journal: QueueJournal, folder: Path) -> None:
        self._index = index
        self._journal = journal
        self._folder = folder
        self._due: set[str] = set()
        self._has_work = asyncio.Event()

    async def run(self) -> None:
        while True:
            await self._sweep(await asyncio.to_thread(_names_in, self._folder))
            deadline = asyncio.get_running_loop().time() + _FULL_SWEEP_SECONDS
            while await self._work_comes_by(deadline):
                due, self._due = self._due, set()
                await self._sweep(due)

    def job_changed(self, jobs: list[Job], change: JobChange) -> None:
        if change.attempt is None:
            jobs = jobs_where(jobs, _may_have_checkpoints)
        elif not change.ad.has_own(checkpoints.NAME):
            return
        for job in jobs:
            self._due.add(str(job.id))
            self._has_work.set()

    async def _work_comes_by(self, deadline: float) -> bool:
        await wait_for_event(self._has_work, deadline - asyncio.get_running_loop().time())
        self._has_work.clear()
        return bool(self._due)

    async def _sweep(self, job_ids: Iterable[str]) -> None:
        found = await asyncio.to_thread(self._list, job_ids)
        unwanted: list[Path] = []
        for job_id, files in found.items():
            cluster, _, proc = job_id.partition(".")
            if cluster.isdecimal() and proc.isdecimal():
                job = self._index.find(JobId(int(cluster), int(proc)))
                folder = self._folder / job_id
                unwanted += [folder / file for file in files if not is_wanted(job, file)]
                unwanted += [] if job else [folder]
        if unwanted:
            await self._journal.stored()  # until then, a crash would bring the old one back
            await asyncio.to_thread(_remove, unwanted)

    def _list(self, job_ids: Iterable[str]) -> dict[str, list[str]]:
        present = (name for name in job_ids if os.path.isdir(self._folder / name))
        return {name: _names_in(self._folder / name) for name in present}


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _remove(paths: list[Path]) -> None:
    for path in paths:
        try:
            path.rmdir() if path.is_dir() else path.unlink(missing_ok=True)
        except OSError as error:
            log.warning("checkpoint_not_removed", path=str(path), error=str(error))
