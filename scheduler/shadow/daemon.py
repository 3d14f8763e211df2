"""The shadow's process: it routes each message, relays machines' reports and commits outputs."""

import asyncio
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import structlog
from msgspec.structs import replace

from ...shared.agent.client import Agents
from ...shared.brokers.credentials import Credentials
from ...shared.daemon.logs import is_debugging
from ...shared.errors import SHORTAGES
from ...shared.job.status import HoldCode
from ...shared.protocol import shadow
from ...shared.protocol.reports import Ended, Exit, Hold, Report
from ...shared.protocol.transfer import ToShadowData
from ...shared.protocol.tunnel import TunnelMessage
from ...shared.transfer.concurrency import batches
from ...shared.transfer.errors import TransferError
from ..spooled.results import ResultStores
from ..spooled.users import SpoolArea
from .attempts import JobFiles, ShadowAttempt, ShadowAttempts
from .checkpoints import CheckpointSpool
from .file_requests import FileRequestServer
from .links import BrokerLinks, ScheddLink, Spawn
from .outputs.commit import ReceivedOutput, ReturnedPaths, commit_outputs
from .owners import owner_files
from .tunnels import ShadowTunnels

if TYPE_CHECKING:
    from .lookups import LookupServer

log = structlog.get_logger()


class ShadowDaemon:
    """The shadow without its event logs, which `__main__` runs beside it."""

    def __init__(
        self,
        credentials: Credentials,
        agents: Agents,
        *,
        socket: Path,
        journals: Path,
        returned: Path,
        spool: CheckpointSpool,
        spooled: SpoolArea,
        results: ResultStores,
        buffer_mb: int,
        spawn: Spawn,
    ) -> None:
        self._spawn = spawn
        self.schedd = ScheddLink(socket, self._from_schedd, self._schedd_changed)
        self._returned = ReturnedPaths(returned)
        self._attempts = ShadowAttempts(
            self.schedd,
            agents,
            journals,
            spool,
            spooled,
            self._returned,
            spawn,
            lambda info, writer: self._lookups.recorder_for(info, writer),
        )
        self._results = results
        self._agents = agents
        self.pools = BrokerLinks(credentials, spawn, self._report, self._requested)
        self.requests = FileRequestServer(self.pools.send, self._attempts, buffer_mb)
        self.tunnels = ShadowTunnels(self.pools, spawn)
        self._tasks: list[asyncio.Task[None]] = []

    async def open(self) -> None:
        self._attempts.recover()
        self._tasks = [
            self._spawn(self.schedd.stay_connected()),
            self._spawn(self._returned.expire()),
        ]
        await self.pools.open()

    async def close(self) -> None:
        await self.pools.close()
        self._attempts.cancel_all()
        for task in self._tasks:
            task.cancel()

    @cached_property
    def _lookups(self) -> "LookupServer":
        from .lookups import LookupServer  # few jobs need it

        return LookupServer(self.schedd, self._agents, self._attempts, self._results, self._spawn)

    def _requested(self, machine: str, message: ToShadowData | TunnelMessage) -> None:
        if isinstance(message, TunnelMessage):
            self.tunnels.receive(machine, message)
        else:
            self.requests.receive(machine, message)

    def _from_schedd(self, message: shadow.ToShadow) -> None:
        if isinstance(message, shadow.CommitOutputs):
            attempt = self._attempts.get(message.attempt)
            attempt.committing = True
            commit = self._commit(attempt, message, set(attempt.tasks))
            self._attempts.run(attempt, commit, is_over=True)
        elif isinstance(message, shadow.AttemptInfo):
            self._attempts.confirm(message)
        elif isinstance(message, shadow.CheckpointCommitted):
            self._attempts.checkpoint_committed(message)
        elif isinstance(message, shadow.ChirpAnswered):
            self.schedd.answer_chirp(message)
        elif isinstance(message, shadow.LookUpResults):
            self._lookups.look_up(message)
        elif isinstance(message, shadow.RunJudged):
            self._lookups.judge(message)
        else:
            self._attempts.end(message.attempt)

    def _schedd_changed(self, is_connected: bool) -> None:
        self._attempts.schedd_changed(is_connected)

    def _report(self, machine: str, report: Report) -> None:
        """Relay a report. One that ends a run waits until its outputs are on disk."""
        if isinstance(report, Ended) and is_debugging():
            log.debug("end_reported", attempt=report.attempt, machine=machine)
        if isinstance(report, Ended) and (
            report.outputs or self._attempts.has_written(report.attempt)
        ):
            attempt = self._attempts.get(report.attempt)
            if machine not in attempt.reporting:
                attempt.reporting.add(machine)
                work = self._relay_with_files(machine, attempt, report)
                self._attempts.run(attempt, work, is_over=True)
        else:
            self.schedd.relay(shadow.MachineReport(machine, report))

    async def _relay_with_files(self, machine: str, attempt: ShadowAttempt, report: Ended) -> None:
        try:
            job = await attempt.job_for(machine)
            if job is None:
                # The schedd still has to tell the machine to let go.
                self.schedd.relay(shadow.MachineReport(machine, replace(report, outputs=())))
            elif not attempt.committing:
                attempt.exit = report.exit
                if received := await _receive_outputs(job, report):
                    self.schedd.relay(received)
        finally:
            attempt.reporting.discard(machine)

    async def _commit(
        self, attempt: ShadowAttempt, order: shadow.CommitOutputs, earlier: set[asyncio.Task[None]]
    ) -> None:
        if earlier:
            await asyncio.wait(earlier)
        owner = owner_files(self._agents.for_user(order.owner))
        failure = await commit_outputs(owner, order.renames, order.umask)
        about: dict[str, object] = {"attempt": order.attempt}
        if attempt.job:
            about |= {"job": attempt.job.id, "machine": attempt.job.machine}
        if failure is None:
            for temporary, _ in order.renames:
                attempt.journal.temporaries.pop(temporary, None)
            if attempt.job:
                await attempt.job.namer.remove_leftovers()
            log.debug("outputs_committed", **about, files=len(order.renames))
            self.schedd.send(shadow.OutputsCommitted(order.attempt))
        else:
            log.info("commit_failed", **about, error=str(failure))
            self.schedd.send(shadow.OutputsCommitted(order.attempt, _hold(failure, attempt.exit)))


async def _receive_outputs(job: JobFiles, report: Ended) -> shadow.MachineReport | None:
    """Store the outputs, and add their renames to the report. None after a transient error."""
    outputs: list[ReceivedOutput] = []
    failure: TransferError | None = None
    if job.output_spool:  # what a report carries is too small to need room
        await job.output_spool.prepare()
    if job.journal.written_in_place():
        await job.streams.close()
    if report.is_removed:  # whoever removed the job may have tidied its folders away too
        job.receiver.resolver.allows_missing_folders = False
    for batch in batches(report.outputs):
        failures = await job.receiver.finish(batch)
        if any(error.number in SHORTAGES for error in failures.values()):
            return None
        failure = failure or (failures[min(failures)] if failures else None)
        received = (file for index, file in enumerate(batch) if index not in failures)
        outputs += (
            ReceivedOutput(f, paths)
            for f in received
            if (paths := job.receiver.paths_of(f)).temporary
        )
    if job.recorder and failure is None:
        await job.recorder.save(report, job.inputs, job.receiver, job.journal)
    report = replace(report, outputs=())
    if failure is not None:
        report = _failed(job, report, failure)
    try:
        renames, notice = await job.namer.renames(outputs, report)
    except TransferError as error:
        if error.number in SHORTAGES:
            return None
        return shadow.MachineReport(job.machine, _failed(job, report, error))
    if not renames:
        await job.namer.remove_leftovers()
    report = replace(report, notice=". ".join(filter(None, [report.notice, notice])))
    return shadow.MachineReport(job.machine, report, tuple(renames))


def _failed(job: JobFiles, report: Ended, failure: TransferError) -> Ended:
    about = {"job": job.id, "attempt": report.attempt, "machine": job.machine}
    log.info("transfer_failed", **about, error=str(failure))
    if report.outcome != "exited":
        return report
    hold = _hold(failure, report.exit)
    return replace(report, outcome="failed", reason=hold.reason, hold=hold)


def _hold(failure: TransferError, exit: Exit | None) -> Hold:
    return failure.to_hold(HoldCode.TRANSFER_OUTPUT_ERROR, exit, on_submit_host=True)
