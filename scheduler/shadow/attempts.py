"""The attempts whose files the shadow handles: whose they are, and whether they still count."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import structlog

from ...shared.agent.client import Agents
from ...shared.classad import ClassAd
from ...shared.daemon.faults import report_fault
from ...shared.protocol.reports import Exit
from ...shared.protocol.shadow import Fault, Kept, Known, Lookup
from ...shared.transfer.access import patiently
from ...shared.transfer.sharing import in_lanes
from .checkpoints import Checkpoints, Shelf
from .claims import Claims
from .filing import Filing
from .inputs import InputServer
from .journal import Journal
from .landing import Landing
from .owners import Owner, owner_of
from .schedd_link import ScheddLink
from .streams import Streams

Work = Coroutine[Any, Any, None]
Spawn = Callable[[Work], asyncio.Task[None]]

OnFault = Callable[[Exception, bool], None]  # also told whether the attempt is over

log = structlog.get_logger()


class JobFiles:
    """What one attempt may read and write, as the stored job says."""

    def __init__(
        self,
        known: Known,
        ad: ClassAd,
        owner: Owner,
        journal: Journal,
        checkpoints: Checkpoints,
        claims: Claims,
    ) -> None:
        self._claims = claims
        self.checkpoints = checkpoints
        self.id = known.job
        self.machine = known.machine
        self._ad = ad
        self._owner = owner
        self._journal = journal

    @property
    def has_streamed(self) -> bool:
        return bool(self._journal.written_in_place())

    @cached_property
    def inputs(self) -> InputServer:
        return InputServer(self._ad, self._owner)

    @cached_property
    def landing(self) -> Landing:
        return Landing(self._ad, self._owner, self._journal)

    @cached_property
    def filing(self) -> Filing:
        return Filing(self._ad, self._owner.files, self._journal, self._claims)

    @cached_property
    def streams(self) -> Streams:
        return Streams(self._ad, self._owner.files, self._journal)


class Attempt:
    def __init__(self, journal: Journal, spawn: Spawn, on_fault: OnFault) -> None:
        self.journal = journal
        self.job: JobFiles | None = None  # None once it is gone
        self.vouched = asyncio.Event()  # whether the schedd that is connected has answered
        self.reporting: set[str] = set()  # machines whose last report is being dealt with
        self.exit: Exit | None = None
        self.committing = False
        self.tasks: set[asyncio.Task[None]] = set()
        self.earlier: set[asyncio.Task[None]] = set()  # the `tasks` of its job's last attempt
        self._spawn = spawn
        self._on_fault = on_fault

    async def job_for(self, machine: str) -> JobFiles | None:
        """None if the attempt is over, or if another machine has it."""
        await self.vouched.wait()
        if self.earlier:  # or a late write of an earlier attempt could land in this one's stream
            await asyncio.wait(set(self.earlier))
        return self.job if self.job is not None and self.job.machine == machine else None

    def run(self, work: Work, *, is_over: bool = False) -> None:
        """The shadow's fault boundary. `is_over` says that the machine has reported the end."""
        task = self._spawn(self._guarded(work, is_over))
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    async def _guarded(self, work: Work, is_over: bool) -> None:
        try:
            await work
        except Exception as error:
            self._on_fault(error, is_over)


class Attempts:
    def __init__(
        self,
        schedd: ScheddLink,
        agents: Agents,
        journals: Path,
        shelf: Shelf,
        claims: Claims,
        spawn: Spawn,
    ) -> None:
        self._claims = claims
        self._shelf = shelf
        self._schedd = schedd
        self._agents = agents
        self._journals = journals
        self._spawn = spawn
        self._attempts: dict[int, Attempt] = {}
        self._unfinished: dict[str, set[asyncio.Task[None]]] = {}  # of ended attempts, by job

    def recover(self) -> None:
        """Take up the attempts that may have temporary files from an earlier shadow."""
        for number, journal in Journal.read_all(self._journals).items():
            self._add(number, journal)

    def get(self, number: int) -> Attempt:
        if number not in self._attempts:
            self._add(number, Journal(self._journals, number))
            self._schedd.send(Lookup(number))
        return self._attempts[number]

    def has_streamed(self, number: int) -> bool:
        attempt = self._attempts.get(number)
        return attempt is not None and bool(attempt.journal.written_in_place())

    def known(self, known: Known) -> None:
        if attempt := self._attempts.get(known.attempt):
            if attempt.job is None:
                attempt.journal.owner = known.owner
                owner = owner_of(self._agents.for_user(known.owner))
                ad = ClassAd(known.ad)
                try:
                    checkpoints = Checkpoints(known, ad, self._shelf, self._schedd.send)
                    attempt.job = JobFiles(
                        known, ad, owner, attempt.journal, checkpoints, self._claims
                    )
                except Exception as error:
                    # It counts as over, lest an end whose outputs are refused complete the job.
                    self._fault(known.attempt, error, is_over=True)
                    return
                attempt.earlier = self._unfinished.get(known.job, set())
            attempt.vouched.set()

    def kept(self, kept: Kept) -> None:
        if (attempt := self._attempts.get(kept.attempt)) and attempt.job:
            attempt.job.checkpoints.heard(kept.serial)

    def gone(self, number: int) -> None:
        if attempt := self._attempts.pop(number, None):
            if attempt.job and attempt.tasks:
                self._unfinished[attempt.job.id] = attempt.tasks
                attempt.job.checkpoints.heard(None)
            attempt.job = None
            attempt.vouched.set()
            if attempt.tasks or attempt.journal.temporaries:
                self._spawn(self._clear_away(number, attempt))
            else:
                attempt.journal.delete()

    def doubt_all(self) -> None:
        """Any attempt may end unnoticed while the schedd is away, so their transfers pause."""
        for attempt in self._attempts.values():
            attempt.vouched.clear()
            if attempt.job:
                attempt.job.checkpoints.heard(0)

    def look_up_all(self) -> None:
        for number in self._attempts:
            self._schedd.send(Lookup(number))

    def cancel_all(self) -> None:
        for attempt in self._attempts.values():
            for task in attempt.tasks:
                task.cancel()

    def _add(self, number: int, journal: Journal) -> None:
        self._attempts[number] = Attempt(journal, self._spawn, partial(self._fault, number))

    def _fault(self, number: int, error: Exception, is_over: bool) -> None:
        self._schedd.send(Fault(number, report_fault(error, attempt=number), is_over))

    async def _clear_away(self, number: int, attempt: Attempt) -> None:
        if attempt.tasks:
            await asyncio.wait(attempt.tasks)
        self._unfinished = {job: tasks for job, tasks in self._unfinished.items() if tasks}
        journal = attempt.journal

        async def remove(path: str) -> None:
            agent = self._agents.for_user(journal.owner)
            action = agent.remove_tree if journal.temporaries[path] else agent.unlink
            try:
                await patiently(lambda: action(path))
            except OSError as error:
                log.warning("temporary_left", attempt=number, path=path, error=str(error))

        await in_lanes(list(journal.temporaries), remove)
        journal.delete()
