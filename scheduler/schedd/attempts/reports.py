"""Receives machines' reports on their attempts from the shadow, and applies them to the queue."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

import msgspec

from ....shared.classad import ClassAd
from ....shared.classad.limits import STEPS_PER_SECOND, meter
from ....shared.eventlog.events import EventType
from ....shared.job import reuse
from ....shared.job.credentials import EXPIRATION
from ....shared.job.output_names import umask_of
from ....shared.job.validation import MAX_ROUTINE_STEPS
from ....shared.protocol import shadow
from ....shared.protocol.channel import Channel
from ....shared.protocol.orders import ConfirmEnded
from ....shared.protocol.reports import Ended, Hold, OrderReply, Progress, Report
from ....shared.protocol.shadow import CommitCheckpoint, FromShadow, Rename
from ....shared.protocol.transfer import ChirpJob, ChirpReply
from ....shared.system.accounts import own_account
from ..jobs import AttemptChange, AttemptState, Job, QueuedCluster, public_part
from ..lifecycle.events import (
    AddToLog,
    AttemptProgressed,
    CheckpointStored,
    EditJob,
    JobFaulted,
    OutputsReceived,
)
from ..queue.job_queue import JobQueue
from ..sweeps.manager import SweepManager
from .machine_link import MachineLink

_FAILURES_BEFORE_BACKOFF = 8
_MAX_PAUSE_SECONDS = 30


class ReportHandler:
    """Turns each report, from the shadow or a local job, into an event for its job."""

    def __init__(self, queue: JobQueue, machines: MachineLink, sweeps: SweepManager) -> None:
        self._queue = queue
        self._machines = machines
        self._sweeps = sweeps
        self._failures: WeakKeyDictionary[QueuedCluster, int] = WeakKeyDictionary()

    def receive(self, machine: str, report: Report, renames: tuple[Rename, ...] = ()) -> None:
        if isinstance(report, OrderReply):
            self._machines.answered(machine, report)
            return
        job = self._queue.index.attempts.get(report.attempt)
        if job is None or job.attempt is None or job.attempt.machine != machine:
            self._machines.send_once_stored(machine, ConfirmEnded([report.attempt]))
            return
        try:
            if isinstance(report, Progress):
                self._queue.apply(job, AttemptProgressed(report))
            elif renames:
                self._queue.apply(
                    job, OutputsReceived(msgspec.structs.replace(report, outputs=()), renames)
                )
            elif job.attempt.state is not AttemptState.COMMITTING:
                self._finish(job, report)
        except Exception as error:
            self._queue.faults.hold_job(
                job, error, report.attempt if isinstance(report, Ended) else None
            )

    def committed(self, number: int, hold: Hold | None) -> None:
        """End an attempt whose outputs the shadow has put in place, or has failed to."""
        job = self._queue.index.attempts.get(number)
        if job and job.attempt and (report := job.attempt.result):
            if hold:
                report = msgspec.structs.replace(report, outcome="failed", hold=hold)
            try:
                self._finish(job, report)
            except Exception as error:
                self._queue.faults.hold_job(job, error, number)

    def _finish(self, job: Job, report: Ended) -> None:
        is_sent_back = (
            report.outcome == "refused" and report.attempt in self._queue.index.backlogged
        )
        self._sweeps.finish(job, report)
        if report.outcome == "exited":
            self._failures.pop(job.cluster, None)
        elif report.outcome in ("refused", "broken") and job.is_waiting and not is_sent_back:
            self._back_off(job, report)

    def _back_off(self, job: Job, report: Ended) -> None:
        """Pause a job that machines keep sending back, which would spin as matching is instant."""
        failures = self._failures[job.cluster] = self._failures.get(job.cluster, 0) + 1
        if report.outcome == "broken" or failures > _FAILURES_BEFORE_BACKOFF:
            self._queue.pause_matching(job, min(failures / 2, _MAX_PAUSE_SECONDS))


_MAX_REST_SECONDS = 2
_MAX_NOTE_CHARACTERS = 900


# Takes a job's Chirp request, and the function that answers it.
ChirpListener = Callable[[ChirpJob, Callable[[ChirpReply], None]], None]


class ShadowConnection:
    """Receives the shadow's reports and questions, and tells it when to commit outputs."""

    def __init__(self, queue: JobQueue, reports: ReportHandler) -> None:
        self.stuck_logs: dict[tuple[str, str], str] = {}  # the reason, by owner and path
        self.on_chirp: ChirpListener | None = None
        self.on_connect: list[Callable[[], None]] = []
        self.on_looked_up: Callable[[shadow.ResultLookedUp], None] = lambda _: None
        self._queue = queue
        self._reports = reports
        self._account = own_account()
        self._channel: Channel[FromShadow] | None = None
        self._looked_up: set[int] = set()
        # By owner, while they rest after a job's policy was costly: the messages that wait.
        self._deferred: dict[str, deque[FromShadow]] = {}
        self._logged = (0, 0)
        self._progress = asyncio.Event()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._channel:
            self._channel.close()
        channel = self._channel = Channel(reader, writer, FromShadow)
        self._looked_up.clear()
        self._deferred.clear()  # like those that were never read, they come again
        self.stuck_logs.clear()
        self._logged = (0, 0)
        for job in self._queue.index.attempts.values():
            self._resume_commit(job)
        for listener in self.on_connect:
            listener()
        # The shadow must hear of unfinished commits before it gets any answer, or it takes their
        # temporary files for leftovers.
        await self._queue.journal.stored()
        try:
            async for batch in channel.batches():
                for message in batch:
                    self._receive_or_defer(channel, message)
        finally:
            channel.close()
            if self._channel is channel:
                self._channel = None

    @property
    def is_connected(self) -> bool:
        return self._channel is not None

    def send(self, message: shadow.ToShadow) -> None:
        """The message is dropped while the shadow is away."""
        if self._channel:
            self._channel.send(message)

    def tell_of_end(self, number: int) -> None:
        """Tell the shadow when an attempt that it has begun is over: now, if no job has it."""
        if number in self._queue.index.attempts:
            self._looked_up.add(number)
        else:
            self.send(shadow.AttemptGone(number))

    async def logs_written(self, seconds: float) -> bool:
        """Wait until the event logs have caught up. Gives up after `seconds` without progress."""
        await self._queue.journal.stored()
        goal = _position(self._queue.journal.last_event)
        with contextlib.suppress(TimeoutError):
            while self._logged < goal:
                async with asyncio.timeout(seconds):
                    await self._progress.wait()
        return self._logged >= goal

    def attempt_changed(self, change: AttemptChange) -> None:
        job, before, after = change
        if self._channel is None:
            return
        if after is not None and after.state is AttemptState.COMMITTING:
            owner = self._account if job.cluster.spools_outputs else job.cluster.owner
            umask = umask_of(job.ad)
            self._channel.send(shadow.CommitOutputs(after.number, owner, after.renames, umask))
        elif after is None and before is not None and before.number in self._looked_up:
            self._looked_up.discard(before.number)
            self._channel.send(shadow.AttemptGone(before.number))

    def _resume_commit(self, job: Job) -> None:
        if job.attempt and job.attempt.state is AttemptState.COMMITTING:
            change = AttemptChange(job, job.attempt, job.attempt)
            self._queue.journal.when_stored(lambda: self.attempt_changed(change))

    def _receive_or_defer(self, channel: Channel[FromShadow], message: FromShadow) -> None:
        job = self._queue.index.attempts.get(_attempt_of(message))
        if job and job.cluster.owner in self._deferred:
            self._deferred[job.cluster.owner].append(message)
            return
        steps = meter.steps
        self._receive(channel, message)
        if job and meter.steps - steps > MAX_ROUTINE_STEPS:
            self._rest(channel, job.cluster.owner, meter.steps - steps)

    def _rest(self, channel: Channel[FromShadow], owner: str, steps: int) -> None:
        """Defer the owner's messages for as long as the last took, so that others' pass them."""
        self._deferred.setdefault(owner, deque())
        asyncio.get_running_loop().call_later(
            min(steps / STEPS_PER_SECOND, _MAX_REST_SECONDS),
            self._queue.journal.when_stored,
            partial(self._catch_up, channel, owner),
        )

    def _catch_up(self, channel: Channel[FromShadow], owner: str) -> None:
        if channel is not self._channel:
            return
        waiting, steps = self._deferred[owner], meter.steps
        while waiting:
            self._receive(channel, waiting.popleft())
            if meter.steps - steps > MAX_ROUTINE_STEPS:
                self._rest(channel, owner, meter.steps - steps)
                return
        del self._deferred[owner]

    def _receive(self, channel: Channel[FromShadow], message: FromShadow) -> None:
        match message:
            case shadow.MachineReport():
                self._reports.receive(message.machine, message.report, message.renames)
            case shadow.OutputsCommitted():
                self._reports.committed(message.attempt, message.hold)
            case CommitCheckpoint():
                self._commit_checkpoint(channel, message)
            case shadow.RelayedChirp(number, request) if self.on_chirp:
                self.on_chirp(
                    request, lambda reply: channel.send(shadow.ChirpAnswered(number, reply))
                )
            case shadow.ProxySent() if job := self._queue.index.attempts.get(message.attempt):
                self._note_expiration(self._queue.index.find(job.id), message.expiration)
            case shadow.ResultLookedUp():
                self.on_looked_up(message)
            case shadow.ResultNotSaved() if job := self._queue.index.attempts.get(message.attempt):
                note = f"The result is not saved for reuse: {message.reason[:_MAX_NOTE_CHARACTERS]}"
                self._queue.apply(job, AddToLog(EventType.GENERIC, {"Info": note}))
            case shadow.LookupAttempt():
                self._look_up(channel, message.attempt)
            case shadow.AttemptFault() if job := self._queue.index.attempts.get(message.attempt):
                ended = message.attempt if message.is_over else None
                self._queue.faults.hold_reported(job, JobFaulted(message.reason, ended))
            case shadow.EventLogStuck(reason=""):
                self.stuck_logs.pop((message.owner, message.path), None)
            case shadow.EventLogStuck():
                self.stuck_logs[message.owner, message.path] = message.reason
            case shadow.EventsLogged():
                self._logged = _position(message.entry)
                self._progress.set()
                self._progress = asyncio.Event()

    def _note_expiration(self, job: Job | None, expiration: int) -> None:
        """So that a policy on the proxy's expiry sees that it has been renewed."""
        if job and job.ad.integer(EXPIRATION) != expiration:
            self._queue.apply(job, EditJob({EXPIRATION: str(expiration)}))

    def _commit_checkpoint(
        self, channel: Channel[FromShadow], checkpoint: CommitCheckpoint
    ) -> None:
        job = self._queue.index.attempts.get(checkpoint.attempt)
        if job and self._queue.apply(job, CheckpointStored(checkpoint)) != "wrong_state":
            self._queue.journal.when_stored(
                lambda: channel.send(
                    shadow.CheckpointCommitted(checkpoint.attempt, checkpoint.serial)
                )
            )

    def _look_up(self, channel: Channel[FromShadow], number: int) -> None:
        job = self._queue.index.attempts.get(number)
        if job is None or job.attempt is None:
            self._queue.journal.when_stored(lambda: channel.send(shadow.AttemptGone(number)))
            return
        self._looked_up.add(number)
        whole = ClassAd(job.attempt.expanded, job.ad).attributes()
        ad = whole if reuse.saves_result(job.ad) else public_part(whole)
        cluster = job.cluster
        about = cluster.owner, ad, cluster.manifest, cluster.spools_outputs
        channel.send(shadow.AttemptInfo(number, job.attempt.machine, str(job.id), *about))


def _attempt_of(message: FromShadow) -> int:
    """Return the attempt that the message changes, or 0."""
    if isinstance(message, shadow.MachineReport):
        return 0 if isinstance(message.report, OrderReply) else message.report.attempt
    if isinstance(
        message,
        shadow.OutputsCommitted
        | CommitCheckpoint
        | shadow.AttemptFault
        | shadow.RelayedChirp
        | shadow.ProxySent,
    ):
        return message.attempt
    return 0


def _position(entry: str) -> tuple[int, int]:
    milliseconds, _, serial = entry.partition("-")
    return int(milliseconds or 0), int(serial or 0)
