"""The attempts whose files the shadow handles: whose they are, and whether they are current."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from ...shared.agent.client import Agents
from ...shared.classad import ClassAd
from ...shared.job import reuse
from ...shared.job.ids import JobId
from ...shared.protocol.reports import Exit
from ...shared.protocol.shadow import AttemptInfo, CheckpointCommitted, LookupAttempt
from ...shared.protocol.transfer import ReadCredential, TransferReply
from ...shared.transfer.concurrency import map_concurrently
from ...shared.transfer.user_files import with_retries
from ..spooled.users import SpoolArea
from .checkpoints import CheckpointServer, CheckpointSpool
from .faults import attempt_boundary
from .inputs import InputServer
from .links import ScheddLink, Spawn, Work
from .outputs.commit import OutputNamer, ReturnedPaths
from .outputs.journal import OutputJournal
from .outputs.receiver import OutputReceiver, StreamWriter
from .owners import OwnerFiles, owner_files
from .spooled_jobs import OutputSpool, SnapshotServer, read_environment

if TYPE_CHECKING:
    from .chirp.server import ChirpServer
    from .reuse.recorder import ResultRecorder
    from .urls import UrlServer

log = structlog.get_logger()


@dataclass(eq=False)
class JobFiles:
    """What one attempt may read and write, as the stored job says."""

    id: str
    machine: str
    _ad: ClassAd
    _owner: OwnerFiles
    journal: OutputJournal
    checkpoints: CheckpointServer
    _returned: ReturnedPaths
    _schedd: ScheddLink
    _user: str  # the job's owner
    read_environment: Callable[[int], Awaitable[TransferReply]]  # from that offset
    _info: AttemptInfo
    _snapshot: InputServer | None = None
    # Set for a remote job. `_ad` and `_owner` are then those that write in SPOOL.
    output_spool: OutputSpool | None = None
    recorder: "ResultRecorder | None" = None  # if its result is to be saved for reuse

    @cached_property
    def chirp(self) -> "ChirpServer":
        from .chirp.files import ChirpFiles  # few jobs need these
        from .chirp.server import ChirpServer

        is_remote = self.output_spool is not None
        files = ChirpFiles(
            self._ad, self._owner.files, self.journal, self.namer, in_spool=is_remote
        )
        return ChirpServer(self._schedd, self._user, files)

    async def credential(self, request: ReadCredential) -> TransferReply:
        from .credentials import serve_credential  # few jobs need it

        # A remote job's `_ad` names none, so no file is read as the daemons' account.
        return await serve_credential(self._ad, self._owner.files, request, self._schedd.send)

    @cached_property
    def urls(self) -> "UrlServer":
        from .urls import UrlServer  # few jobs need it

        job = ClassAd(self._info.ad)
        claim = partial(self._returned.claim_for, job, self._user)
        return UrlServer(job, self._info.attempt, self.inputs, claim)

    @cached_property
    def inputs(self) -> InputServer:
        return self._snapshot or InputServer(self._ad, self._owner)

    @cached_property
    def receiver(self) -> OutputReceiver:
        return OutputReceiver(self._ad, self._owner, self.journal)

    @cached_property
    def namer(self) -> OutputNamer:
        return OutputNamer(self._ad, self._owner.files, self.journal, self._returned)

    @cached_property
    def streams(self) -> StreamWriter:
        return StreamWriter(self._ad, self._owner.files, self.journal)


@dataclass(eq=False)
class ShadowAttempt:
    """One attempt: its journal, its job once the schedd has named it, and its running tasks."""

    number: int
    journal: OutputJournal
    job: JobFiles | None = None  # None once it is over
    # Set once the schedd that is connected has answered.
    confirmed: asyncio.Event = field(default_factory=asyncio.Event)
    reporting: set[str] = field(default_factory=set)  # machines whose last report is in hand
    exit: Exit | None = None
    committing: bool = False
    tasks: set[asyncio.Task[None]] = field(default_factory=set)
    earlier: set[asyncio.Task[None]] = field(default_factory=set)  # of its job's last attempt

    async def job_for(self, machine: str) -> JobFiles | None:
        """Wait for the schedd's answer. None if the attempt is over, or another machine has it."""
        await self.confirmed.wait()
        if self.earlier:  # or a late write of an earlier attempt could end up in this one's stream
            await asyncio.wait(set(self.earlier))
        return self.job if self.job is not None and self.job.machine == machine else None


@dataclass(eq=False)
class ShadowAttempts:
    """All attempts by number. One that is new here is looked up at the schedd."""

    _schedd: ScheddLink
    _agents: Agents
    _journals: Path
    _spool: CheckpointSpool
    _spooled: SpoolArea
    _returned: ReturnedPaths
    _spawn: Spawn
    _recorder_for: Callable[[AttemptInfo, OwnerFiles], "ResultRecorder | None"]
    _attempts: dict[int, ShadowAttempt] = field(default_factory=dict)
    # The tasks of ended attempts, by job.
    _unfinished: dict[str, set[asyncio.Task[None]]] = field(default_factory=dict)

    def recover(self) -> None:
        """Take up the attempts that may have temporary files from an earlier shadow."""
        for number, journal in OutputJournal.read_all(self._journals).items():
            self._attempts[number] = ShadowAttempt(number, journal)

    def get(self, number: int) -> ShadowAttempt:
        if number not in self._attempts:
            self._attempts[number] = ShadowAttempt(number, OutputJournal(self._journals, number))
            self._schedd.send(LookupAttempt(number))
        return self._attempts[number]

    def begin(self, info: AttemptInfo) -> ShadowAttempt:
        """Take up an attempt that no machine has, and that may put back a saved result."""
        attempt = ShadowAttempt(info.attempt, OutputJournal(self._journals, info.attempt))
        self._attempts[info.attempt] = attempt
        self.confirm(info)
        return attempt

    def has_written(self, number: int) -> bool:
        """Whether the attempt has streamed, put a file with Chirp, or begun a saved result."""
        attempt = self._attempts.get(number)
        return attempt is not None and bool(
            attempt.journal.written_in_place()
            or attempt.journal.put_files()
            or (attempt.job and attempt.job.recorder)
        )

    def run(self, attempt: ShadowAttempt, work: Work, *, is_over: bool = False) -> None:
        """Run work inside the fault boundary. `is_over` says that the machine reported the end."""

        async def guarded() -> None:
            with attempt_boundary(self._schedd.send, attempt.number, is_over=is_over):
                await work

        attempt.tasks.add(task := self._spawn(guarded()))
        task.add_done_callback(attempt.tasks.discard)

    def confirm(self, info: AttemptInfo) -> None:
        """Take the schedd's answer that an attempt is current."""
        if (attempt := self._attempts.get(info.attempt)) is None:
            return
        # A fault counts as the end, lest a report whose outputs are refused complete the job.
        with attempt_boundary(self._schedd.send, info.attempt, is_over=True):
            if attempt.job is None:
                attempt.job = self._files_of(info, attempt.journal)
                attempt.earlier = self._unfinished.get(info.job, set())
            attempt.confirmed.set()

    def _files_of(self, info: AttemptInfo, journal: OutputJournal) -> JobFiles:
        ad, journal.owner = ClassAd(info.ad), info.owner
        checkpoints = CheckpointServer(info, ad, self._spool, self._schedd.send)
        environment = partial(self._read_environment, ad, info.owner)
        snapshot = outputs = None
        saves_result = info.machine and reuse.saves_result(ad)
        if info.manifest or info.spools_outputs:
            spool = self._spooled.of(info.owner)
            daemon = owner_files(self._agents.for_user(self._spooled.account))
            snapshot = SnapshotServer(ad, daemon, spool.store, info.manifest)
            if info.spools_outputs:
                outputs = OutputSpool(spool, JobId.parse(info.job))
                ad, journal.owner = outputs.as_local_job(ad), self._spooled.account
        owner, returned = owner_files(self._agents.for_user(journal.owner)), self._returned
        return JobFiles(
            info.job,
            info.machine,
            ad,
            owner,
            journal,
            checkpoints,
            returned,
            self._schedd,
            info.owner,
            environment,
            info,
            snapshot,
            outputs,
            self._recorder_for(info, owner) if saves_result else None,
        )

    async def _read_environment(self, job: ClassAd, owner: str, offset: int) -> TransferReply:
        daemon = owner_files(self._agents.for_user(self._spooled.account))
        return await read_environment(job, daemon, self._spooled.of(owner).store, offset)

    def checkpoint_committed(self, message: CheckpointCommitted) -> None:
        if (attempt := self._attempts.get(message.attempt)) and attempt.job:
            attempt.job.checkpoints.notify(message.serial)

    def end(self, number: int) -> None:
        if attempt := self._attempts.pop(number, None):
            if attempt.job and attempt.tasks:
                self._unfinished[attempt.job.id] = attempt.tasks
                attempt.job.checkpoints.notify(None)
            attempt.job = None
            attempt.confirmed.set()
            if attempt.tasks or attempt.journal.temporaries:
                self._spawn(self._clean_up(attempt))
            else:
                attempt.journal.delete()

    def schedd_changed(self, is_connected: bool) -> None:
        """Pause all transfers while the schedd is away, since any attempt may end unnoticed."""
        for number, attempt in self._attempts.items():
            if is_connected:
                self._schedd.send(LookupAttempt(number))
            else:
                attempt.confirmed.clear()
                if attempt.job:
                    attempt.job.checkpoints.notify(0)

    def cancel_all(self) -> None:
        for attempt in self._attempts.values():
            for task in attempt.tasks:
                task.cancel()

    async def _clean_up(self, attempt: ShadowAttempt) -> None:
        if attempt.tasks:
            await asyncio.wait(attempt.tasks)
        self._unfinished = {job: tasks for job, tasks in self._unfinished.items() if tasks}
        journal = attempt.journal

        async def remove(path: str) -> None:
            agent = self._agents.for_user(journal.owner)
            action = agent.remove_tree if journal.temporaries[path] else agent.unlink
            try:
                await with_retries(lambda: action(path))
            except OSError as error:
                log.warning("temporary_left", attempt=attempt.number, path=path, error=str(error))

        await map_concurrently(list(journal.temporaries), remove)
        journal.delete()
