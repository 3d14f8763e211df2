"""Getting jobs back from machines' backlogs, so that what is done to idle jobs holds for them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from .clerk import AttemptChange, Clerk
from .job import Attempt, AttemptState, Job
from .lifecycle.change import Change
from .machine_link import MachineLink

# A machine that takes longer is treated as for any match that it has not answered.
_PATIENCE_SECONDS = 3


class Backlog:
    def __init__(self, clerk: Clerk, machines: MachineLink) -> None:
        self._on_machine = clerk.queue.on_machine
        self._backlogged = clerk.queue.backlogged
        self._machines = machines
        self._kept_here: list[Callable[[Job], bool]] = []
        self._progress = asyncio.Event()
        clerk.on_change.append(self._job_changed)
        clerk.on_attempt_change.append(self._attempt_changed)

    def may_take(self, job: Job) -> bool:
        return not any(is_chosen(job) for is_chosen in self._kept_here)

    def recall_from(self, machine: str, is_chosen: Callable[[Job], bool]) -> None:
        for number, job in self._on_machine.get(machine, {}).items():
            if job.attempt and number in self._backlogged and is_chosen(job):
                self._ask_for(job.attempt)

    @contextlib.asynccontextmanager
    async def without(self, is_chosen: Callable[[Job], bool]) -> AsyncIterator[None]:
        """Within this, each chosen job is either back or known to have begun."""
        self._kept_here.append(is_chosen)
        try:
            await self._recall([job for job in self._backlogged.values() if is_chosen(job)])
            yield
        finally:
            self._kept_here.remove(is_chosen)

    async def _recall(self, jobs: list[Job]) -> None:
        awaited = [job.attempt for job in jobs if job.attempt]
        for attempt in awaited:
            self._ask_for(attempt)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                while awaited := [each for each in awaited if each.number in self._backlogged]:
                    self._progress.clear()
                    await self._progress.wait()

    def _job_changed(self, job: Job, change: Change) -> None:
        """The machine has the job as it was before this edit."""
        if change.is_edit and job.attempt and job.attempt.state is AttemptState.BACKLOGGED:
            self._ask_for(job.attempt)

    def _attempt_changed(self, _: AttemptChange) -> None:
        self._progress.set()

    def _ask_for(self, attempt: Attempt) -> None:
        self._machines.send_once_stored(attempt.machine, attempt.order)
