"""The schedd's end of its connection to the shadow."""

import asyncio
import contextlib
from collections import deque
from functools import partial

from ...shared.classad import ClassAd
from ...shared.classad.limits import STEPS_PER_SECOND, meter
from ...shared.job.cost import MAX_ROUTINE_STEPS
from ...shared.job.output_names import umask_of
from ...shared.local.channel import Channel
from ...shared.protocol.reports import Answer
from ...shared.protocol.shadow import (
    Commit,
    Committed,
    Fault,
    FromShadow,
    Gone,
    Keep,
    Kept,
    Known,
    Logged,
    Lookup,
    Relayed,
    Stuck,
)
from .clerk import AttemptChange, Clerk
from .job import AttemptState, Job, public_part
from .lifecycle.happenings import Checkpointed, Faulted
from .results import Results

_LONGEST_REST_SECONDS = 2


class ShadowLink:
    def __init__(self, clerk: Clerk, results: Results) -> None:
        self.stuck_logs: dict[tuple[str, str], str] = {}  # the reason, by owner and path
        self._clerk = clerk
        self._results = results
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
        for job in self._clerk.queue.attempts.values():
            self._resume_commit(job)
        # The shadow must hear of unfinished commits before it gets any answer, lest it take their
        # temporary files for leftovers.
        await self._clerk.journal.stored()
        try:
            async for batch in channel.batches():
                for message in batch:
                    self._receive_or_defer(channel, message)
        finally:
            channel.close()
            if self._channel is channel:
                self._channel = None

    async def logs_written(self, patience: float) -> bool:
        """Wait until the event logs have caught up, for as long as the shadow is getting on."""
        await self._clerk.journal.stored()
        goal = _position(self._clerk.journal.last_event)
        with contextlib.suppress(TimeoutError):
            while self._logged < goal:
                await asyncio.wait_for(self._progress.wait(), patience)
        return self._logged >= goal

    def attempt_changed(self, change: AttemptChange) -> None:
        job, before, after = change
        if self._channel is None:
            return
        if after is not None and after.state is AttemptState.COMMITTING:
            owner, umask = job.cluster.owner, umask_of(job.ad)
            self._channel.send(Commit(after.number, owner, after.renames, umask))
        elif after is None and before is not None and before.number in self._looked_up:
            self._looked_up.discard(before.number)
            self._channel.send(Gone(before.number))

    def _resume_commit(self, job: Job) -> None:
        if job.attempt and job.attempt.state is AttemptState.COMMITTING:
            change = AttemptChange(job, job.attempt, job.attempt)
            self._clerk.journal.then(lambda: self.attempt_changed(change))

    def _receive_or_defer(self, channel: Channel[FromShadow], message: FromShadow) -> None:
        job = self._clerk.queue.attempts.get(_attempt_of(message))
        if job and job.cluster.owner in self._deferred:
            self._deferred[job.cluster.owner].append(message)
            return
        steps = meter.steps
        self._receive(channel, message)
        if job and meter.steps - steps > MAX_ROUTINE_STEPS:
            self._rest(channel, job.cluster.owner, meter.steps - steps)

    def _rest(self, channel: Channel[FromShadow], owner: str, steps: int) -> None:
        """The owner's messages wait for as long as the last took, and other users' pass them."""
        self._deferred.setdefault(owner, deque())
        asyncio.get_running_loop().call_later(
            min(steps / STEPS_PER_SECOND, _LONGEST_REST_SECONDS),
            self._clerk.journal.then,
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
            case Relayed():
                self._results.receive(message.machine, message.report, message.renames)
            case Committed():
                self._results.committed(message.attempt, message.hold)
            case Keep():
                self._keep(channel, message)
            case Lookup():
                self._look_up(channel, message.attempt)
            case Fault() if job := self._clerk.queue.attempts.get(message.attempt):
                ended = message.attempt if message.is_over else None
                self._clerk.hold_faulted(job, Faulted(message.reason, ended))
            case Stuck(reason=""):
                self.stuck_logs.pop((message.owner, message.path), None)
            case Stuck():
                self.stuck_logs[message.owner, message.path] = message.reason
            case Logged():
                self._logged = _position(message.entry)
                self._progress.set()
                self._progress = asyncio.Event()

    def _keep(self, channel: Channel[FromShadow], keep: Keep) -> None:
        job = self._clerk.queue.attempts.get(keep.attempt)
        if job and self._clerk.apply(job, Checkpointed(keep)) != "wrong_state":
            self._clerk.journal.then(lambda: channel.send(Kept(keep.attempt, keep.serial)))

    def _look_up(self, channel: Channel[FromShadow], number: int) -> None:
        job = self._clerk.queue.attempts.get(number)
        if job is None or job.attempt is None:
            self._clerk.journal.then(lambda: channel.send(Gone(number)))
            return
        self._looked_up.add(number)
        ad = public_part(ClassAd(job.attempt.expanded, job.ad).attributes())
        channel.send(Known(number, job.attempt.machine, str(job.id), job.cluster.owner, ad))


def _attempt_of(message: FromShadow) -> int:
    """The attempt that the message changes, or 0."""
    if isinstance(message, Relayed):
        return 0 if isinstance(message.report, Answer) else message.report.attempt
    return message.attempt if isinstance(message, Committed | Keep | Fault) else 0


def _position(entry: str) -> tuple[int, int]:
    milliseconds, _, serial = entry.partition("-")
    return int(milliseconds or 0), int(serial or 0)
