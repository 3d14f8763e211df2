"""One attempt, from its inputs to the removal of its sandbox."""

import asyncio
import os
import time
from collections.abc import Awaitable, Sequence
from functools import partial
from typing import Any

from ...shared.agent.client import Agent
from ...shared.agent.launching import start_job, wait_until
from ...shared.agent.types import JobExit, boot_time
from ...shared.classad import ClassAd
from ...shared.job.temporary import with_short_tmpdir
from ...shared.job.terms import CannotStartError, deferred_until
from ...shared.protocol.orders import Order
from ...shared.protocol.reports import (
    MAX_DELAY_CHARACTERS,
    Ended,
    Exit,
    Hold,
    Progress,
    Start,
    Usage,
)
from ...shared.protocol.transfer import OutputFile
from ...shared.transfer.access import patiently
from ...shared.transfer.earlier_results import settle_streams
from ...shared.transfer.errors import SHORTAGES
from ..checkpoints.restarts import Restarts
from ..containment.cell import Cell
from ..containment.limits import naming_partial_outputs
from ..staging import RoomWait, Staging, StagingError
from ..universes.universe import Run
from . import sandbox
from .assignment import Assignment, Note
from .barrier import Barrier
from .controls import Controls, Duty
from .host import Host
from .imaging import keep_saving
from .launch import make_launch
from .terms import terms_of
from .verdict import AGENT_DIED, LEASE_EXPIRED, Verdict, trouble

# A phase or a job that is briefer than this is not worth a report or a look at its folder.
_BRIEF_SECONDS = 1.0
_SHORTAGE_SECONDS = 30
# A briefer job runs again if its folder is full, which spares it a round trip at every end.
_WORTH_WAITING_SECONDS = 5.0


class Starter(Controls):
    def __init__(
        self,
        host: Host,
        agent: Agent,
        assignment: Assignment,
        job: ClassAd,
        slot: ClassAd,
        cell: Cell,
        lease: float,
        note: Note | None = None,
    ) -> None:
        """`note` is given for a job that an earlier startd began."""
        super().__init__(agent, assignment.scratch, job, slot, cell, is_adopted=note is not None)
        self.assignment = assignment
        self.lease = lease
        self.meter.earlier = note.earlier if note else None
        self.staging = Staging(
            host.shadows,
            agent,
            schedd=assignment.schedd,
            attempt=assignment.attempt,
            job=job,
            slot=slot,
            scratch=assignment.scratch,
            note=note.staging if note else None,
            cache=host.input_cache,
        )
        self._host = host
        self._start = note.start if note else None
        self._exit: Exit | None = None
        self._outputs: tuple[OutputFile, ...] = ()
        self._output_delay = ""
        self._is_adopted = note is not None
        self._terms = terms = terms_of(job, slot)
        self.barrier = Barrier() if terms.is_parallel else None
        self._restarts = Restarts(self.staging, job, self.key) if terms.saves_checkpoints else None
        self._ending: asyncio.Future[Any] | None = None  # of the processes that it has started
        self._may_leave_spare = False
        self._folders: Sequence[str] = ()  # that its launch made

    def run_seconds(self, now: float) -> int:
        """Since its process began, without suspensions."""
        began = self._start.time if self._start else now
        return max(0, int(now - began - self.meter.suspended_seconds(now)))

    def status(self) -> Progress | Ended:
        by_policy = self.phase == "suspended" and not self.is_frozen
        attempt = self.assignment.attempt
        contact = self.barrier.contact if self.barrier else None
        return self.ended or Progress(
            attempt, self.phase, self._start, self._usage(), by_policy, contact, self._output_delay
        )

    def obey(self, order: Order) -> None:
        super().obey(order)
        self._host.report(self)

    async def run(self) -> None:
        try:
            await self._perform()
        except StagingError as error:
            self._verdict = self._verdict or trouble(str(error), error.hold)
            self._outputs = error.outputs
        except CannotStartError as error:
            hold = Hold(error.code.value, error.subcode, str(error))
            self._verdict = self._verdict or trouble(str(error), hold)
        except OSError as error:
            self._verdict = self._verdict or trouble(str(error), None)
        except Exception as error:
            self._fault(error)
            if self.is_running:  # the report of its end says that every process is gone
                await self.agent.wait(self.key)
        ended = self._conclusion()
        # Without a lease the job may run elsewhere by now, and write the same files.
        if (paths := self.staging.layout.streams_in_place) and boot_time() < self.lease:
            ended.notice = await settle_streams(self.agent, self.job, paths, ended)
        self.ended = ended
        self._host.report(self)
        await self.cell.close()
        await self._confirmed.wait()
        self.agent.forget(self.key)
        # A slot user's next job must find nothing of this one.
        if not self.cell.is_dedicated:
            self._host.release(self)
        await self.staging.close()
        if self._restarts:
            await self._restarts.close()
        if self._may_leave_spare:
            await self._host.spares.take_back(self.agent, self.key, self._folders)
        else:
            await sandbox.remove(self.agent, self.key)
        if self.cell.is_dedicated:
            self._host.release(self)
        if self._verdict_saved:
            sandbox.verdict_file(self.key).unlink(missing_ok=True)

    async def _perform(self) -> None:
        if self._start is None:
            waits = self._terms.is_deferred or self._restarts or self.barrier
            is_plain = not (waits or self.cell.is_dedicated)
            (self._host.spares.provide if is_plain else sandbox.provide)(self.agent, self.key)
            if (self.staging.has_inputs or not is_plain) and not self._verdict:
                await self._interruptibly(self._prepare())
            if not await self._launch_unless_stopped():
                return
            # Not sooner: a transfer that is stopped or still streams may yet write to the folder.
            self._may_leave_spare = is_plain and not self.staging.has_streams
        while ended := await self._see_out(await self._supervise()):
            if not (await self._is_to_go_on(ended) and await self._launch_unless_stopped()):
                self.phase = "output"
                self._exit = Exit(ended.code, ended.signal, ended.core_dumped)
                if self.staging.layout.transfers and not self._killed:
                    await self._interruptibly(self._stage_out(ended))
                return

    async def _see_out(self, ended: JobExit) -> JobExit | None:
        """Take stock once the job's processes are gone. None if their exit means nothing."""
        if not (self._restarts and self._restarts.is_asked_for(ended)):
            self.phase = "output"
        measure = ended.usage.seconds >= _BRIEF_SECONDS
        disk_kib = await sandbox.disk_used_kib(self.agent, self.key) if measure else 0
        self.meter.record(ended.usage, disk_kib)
        if ended.code is not None:
            self._cancel_halt()
        if excess := await self.cell.conclude(ended):
            self._judge(excess)
        self.meter.raise_peak(self.cell.peak_kib)
        if ended.lost or ended.lease_expired:
            self._verdict = self._verdict or (AGENT_DIED if ended.lost else LEASE_EXPIRED)
            return None
        await self._host.universes.check_exit(self._in_place(), ended)
        return ended

    async def _is_to_go_on(self, ended: JobExit) -> bool:
        """If the job is to be started again here, do what must come first."""
        if self._verdict or not (restarts := self._restarts):
            return False
        if restarts.is_asked_for(ended):
            try:
                await self._interruptibly(restarts.save_for_restart())
            except StagingError as error:
                self._judge(trouble(str(error), error.hold))
            return True
        if why := await restarts.restore_failure():
            self.phase = "input"
            if not self._verdict:
                await self._interruptibly(restarts.start_afresh(why))
        return bool(why)

    async def _prepare(self) -> None:
        due = deferred_until(self.job, time.time())
        if self._restarts and self._restarts.checkpoints:
            await patiently(lambda: self.agent.make_folders(self.assignment.scratch, 0o700))
        await self.staging.stage_in()
        if self._restarts:
            await self._restarts.restore()
        if due is not None:
            await wait_until(due)
        if self.barrier:
            host, cores = self._host.universes.own_host, self.assignment.claim.resources["Cpus"]
            await self.barrier.wait(host, cores, partial(self._host.report, self))

    async def _launch_unless_stopped(self) -> bool:
        """A shortage of descriptors is waited out for a while, since the inputs are here now."""
        deadline = boot_time() + _SHORTAGE_SECONDS
        while True:
            if boot_time() >= self.lease:
                self._judge(LEASE_EXPIRED)
            if self._verdict:
                return False
            try:
                await self._launch()
                return True
            except OSError as error:
                if error.errno not in SHORTAGES or boot_time() > deadline:
                    raise
                await asyncio.sleep(_BRIEF_SECONDS)

    async def _launch(self) -> None:
        claim, scratch = self.assignment.claim, self.assignment.scratch
        start = self._start or Start(
            time.time(), claim.name, scratch, claim.resources, claim.devices, self._terms.recorded
        )
        cgroup = self.cell.open()
        earlier = self.meter.latest if self._start else None
        attributes = self.job.attributes()
        note = Note(self.assignment, attributes, start, self.staging.note, cgroup, earlier)
        layout, user = self.staging.layout, self.agent.user
        plain = make_launch(note, self.job, self.slot, self._terms, layout, user)
        run = self._in_place()
        launch = self._host.isolator.isolate(self._host.universes.wrap(plain, run), plain, run)
        launch = launch._replace(env=with_short_tmpdir(launch.env, os.path.dirname(scratch)))
        self._folders = launch.folders
        lease = self.lease
        if earlier:
            self.agent.forget(self.key)
        self._ending = await start_job(self.agent, self.cell.confine(launch, lease), self.job)
        self._start, self.phase = start, "running"
        self.meter.earlier = earlier
        if self._restarts:
            self._restarts.is_saved = False
        if self.lease != lease:
            self.agent.renew({self.key: self.lease})
        self._catch_up()
        self._host.report_start(self)

    def _in_place(self) -> Run:
        has_image = self._restarts is not None and self._restarts.has_image
        run = Run(self.job, self.slot, self.staging.layout, self.key, self.agent, has_image)
        barrier = self.barrier
        return run._replace(contact=barrier.own, peers=barrier.peers) if barrier else run

    async def _supervise(self) -> JobExit:
        duties: list[Duty] = [self.staging.stream] if self.staging.has_streams else []
        if (restarts := self._restarts) and restarts.images and restarts.checkpoints:
            adopted = self._is_adopted
            duties.append(partial(keep_saving, self, restarts.checkpoints, is_adopted=adopted))
        return await self._attend(self._ending or self.key, duties, self._host.spawn)

    async def _stage_out(self, ended: JobExit) -> None:
        if self._restarts and self.may_save:
            await self._restarts.save_on_leaving(ended)
        # Waiting for as long as the job ran takes the slot for no longer than a second run would.
        ran = self.meter.latest.seconds
        waits = ran >= _WORTH_WAITING_SECONDS and not self.is_stopping
        self._outputs = await self.staging.stage_out(
            self._exit,
            only_streams=self.is_stopping,
            partial_bytes=self.cell.limits.partial_bytes(self.job, self._verdict),
            room=RoomWait(ran if waits else 0, self._report_delay),
        )

    def _report_delay(self, reason: str) -> None:
        self._output_delay = reason[:MAX_DELAY_CHARACTERS]
        self._host.report(self)

    async def _interruptibly(self, work: Awaitable[None]) -> None:
        """Move the job's files, until that is done or the attempt is stopped."""
        announce = asyncio.get_running_loop().call_later(_BRIEF_SECONDS, self._host.report, self)
        try:
            await self._transfer.run(work)
        finally:
            announce.cancel()

    def _usage(self) -> Usage:
        checkpoints = self._restarts and self._restarts.checkpoints
        received, sent = checkpoints.traffic if checkpoints else (0, 0)
        staging = self.staging
        return self.meter.usage(staging.input_bytes + received, staging.output_bytes + sent)

    def _conclusion(self) -> Ended:
        verdict = self._verdict or Verdict("exited", "")
        if any(file.is_partial for file in self._outputs):
            verdict = naming_partial_outputs(verdict, self.job)
        return Ended(
            attempt=self.assignment.attempt,
            outcome=verdict.outcome,
            reason=verdict.reason,
            start=self._start,
            exit=self._exit,
            usage=self._usage(),
            hold=verdict.hold,
            outputs=self._outputs,
            is_removed=self._is_removed,
            checkpointed=self._restarts is not None and self._restarts.is_saved,
        )
