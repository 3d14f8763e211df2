"""The schedd's end of its connection to the shadow."""

import asyncio
import contextlib

from ...shared.classad import ClassAd
from ...shared.classad.limits import MAX_STEPS, meter
from ...shared.job.output_names import umask_of
from ...shared.local.channel import Channel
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


class ShadowLink:
    def __init__(self, clerk: Clerk, results: Results) -> None:
        self.stuck_logs: dict[tuple[str, str], str] = {}  # the reason, by owner and path
        self._clerk = clerk
        self._results = results
        self._channel: Channel[FromShadow] | None = None
        self._looked_up: set[int] = set()
        self._logged = (0, 0)
        self._progress = asyncio.Event()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._channel:
            self._channel.close()
        channel = self._channel = Channel(reader, writer, FromShadow)
        self._looked_up.clear()
        self.stuck_logs.clear()
        self._logged = (0, 0)
        for job in self._clerk.queue.attempts.values():
            self._resume_commit(job)
        # The shadow must hear of unfinished commits before it gets any answer, lest it take their
        # temporary files for leftovers.
        await self._clerk.journal.stored()
        try:
            async for batch in channel.batches():
                steps = meter.steps
                for message in batch:
                    self._receive(channel, message)
                    if meter.steps - steps > MAX_STEPS:  # some jobs' exit policy is costly
                        await asyncio.sleep(0)
                        steps = meter.steps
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


def _position(entry: str) -> tuple[int, int]:
    milliseconds, _, serial = entry.partition("-")
    return int(milliseconds or 0), int(serial or 0)
