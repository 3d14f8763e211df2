"""Passing machines' reports to the schedd, and committing the outputs that come with them."""

import asyncio

import structlog
from msgspec.structs import replace

from ...shared.agent.client import Agents
from ...shared.daemon.logs import is_debugging
from ...shared.job.hold_codes import HoldCode
from ...shared.protocol.reports import Ended, Exit, Hold, Report
from ...shared.protocol.shadow import Commit, Committed, Relayed
from ...shared.transfer.errors import SHORTAGES, TransferError
from ...shared.transfer.sharing import batches
from .attempts import Attempt, Attempts, JobFiles
from .commit import put_in_place
from .filing import Landed
from .owners import owner_of
from .schedd_link import ScheddLink

log = structlog.get_logger()


class Relay:
    def __init__(self, schedd: ScheddLink, attempts: Attempts, agents: Agents) -> None:
        self._schedd = schedd
        self._attempts = attempts
        self._agents = agents

    def report(self, machine: str, report: Report) -> None:
        if isinstance(report, Ended) and is_debugging():
            log.debug("end_reported", attempt=report.attempt, machine=machine)
        if isinstance(report, Ended) and (
            report.outputs or self._attempts.has_streamed(report.attempt)
        ):
            attempt = self._attempts.get(report.attempt)
            if machine not in attempt.reporting:
                attempt.reporting.add(machine)
                attempt.run(self._relay_with_files(machine, attempt, report), is_over=True)
        else:
            self._schedd.relay(Relayed(machine, report))

    def commit(self, order: Commit) -> None:
        attempt = self._attempts.get(order.attempt)
        attempt.committing = True
        attempt.run(self._commit(attempt, order, set(attempt.tasks)), is_over=True)

    async def _relay_with_files(self, machine: str, attempt: Attempt, report: Ended) -> None:
        try:
            job = await attempt.job_for(machine)
            if job is None:
                # The schedd still has to tell the machine to let go.
                self._schedd.relay(Relayed(machine, replace(report, outputs=())))
            elif not attempt.committing:
                attempt.exit = report.exit
                if landed := await _land(job, report):
                    self._schedd.relay(landed)
        finally:
            attempt.reporting.discard(machine)

    async def _commit(
        self, attempt: Attempt, order: Commit, earlier: set[asyncio.Task[None]]
    ) -> None:
        if earlier:
            await asyncio.wait(earlier)
        owner = owner_of(self._agents.for_user(order.owner))
        failure = await put_in_place(owner, order.renames, order.umask)
        about: dict[str, object] = {"attempt": order.attempt}
        if attempt.job:
            about |= {"job": attempt.job.id, "machine": attempt.job.machine}
        if failure is None:
            for temporary, _ in order.renames:
                attempt.journal.temporaries.pop(temporary, None)
            if attempt.job:
                await attempt.job.filing.tidy_up()
            log.debug("outputs_committed", **about, files=len(order.renames))
            self._schedd.send(Committed(order.attempt))
        else:
            log.info("commit_failed", **about, error=str(failure))
            self._schedd.send(Committed(order.attempt, _hold(failure, attempt.exit)))


async def _land(job: JobFiles, report: Ended) -> Relayed | None:
    """None if it may go better when the machine repeats its report."""
    outputs: list[Landed] = []
    failure: TransferError | None = None
    if job.has_streamed:
        await job.streams.close()
    if report.is_removed:  # whoever removed the job may have tidied its folders away too
        job.landing.placer.allows_missing_folders = False
    for batch in batches(report.outputs):
        failures = await job.landing.finish(batch)
        if any(error.number in SHORTAGES for error in failures.values()):
            return None
        failure = failure or (failures[min(failures)] if failures else None)
        landed = (file for index, file in enumerate(batch) if index not in failures)
        outputs += (
            Landed(f, place) for f in landed if (place := job.landing.place_of(f)).temporary
        )
    report = replace(report, outputs=())
    if failure is not None:
        report = _failed(job, report, failure)
    try:
        renames, notice = await job.filing.renames(outputs, report)
    except TransferError as error:
        return (
            None if error.number in SHORTAGES else Relayed(job.machine, _failed(job, report, error))
        )
    if not renames:
        await job.filing.tidy_up()
    return Relayed(job.machine, replace(report, notice=notice or report.notice), tuple(renames))


def _failed(job: JobFiles, report: Ended, failure: TransferError) -> Ended:
    about = {"job": job.id, "attempt": report.attempt, "machine": job.machine}
    log.info("transfer_failed", **about, error=str(failure))
    if report.outcome != "exited":
        return report
    hold = _hold(failure, report.exit)
    return replace(report, outcome="failed", reason=hold.reason, hold=hold)


def _hold(failure: TransferError, exit: Exit | None) -> Hold:
    return failure.as_hold(HoldCode.TRANSFER_OUTPUT_ERROR, exit, on_submit_host=True)
