"""One attempt, from its inputs to the removal of its sandbox."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, Literal, Protocol

from ...shared.agent.client import Agent
from ...shared.agent.launching import start_job, wait_until
from ...shared.agent.types import HeldJob, JobExit, boot_time
from ...shared.classad import ClassAd
from ...shared.job import machine_attrs
from ...shared.job.launch import kill_signal
from ...shared.job.terms import CannotStartError, deferred_until, vacate_seconds
from ...shared.protocol.orders import Wish
from ...shared.protocol.reports import Ended, Exit, Hold, Phase, Progress, Start, Usage
from ...shared.protocol.transfer import OutputFile
from ...shared.transfer.access import patiently
from ...shared.transfer.errors import SHORTAGES
from ..containment.cell import Cell
from ..staging import Shadows, Staging, StagingError
from ..universes.universe import Run
from ..universes.universes import Universes
from . import sandbox
from .assignment import Assignment, Note
from .launch import make_launch
from .meter import Meter
from .verdict import AGENT_DIED, LEASE_EXPIRED, Verdict, trouble

# A phase or a job that is briefer than this is not worth a report or a look at its folder.
_BRIEF_SECONDS = 1.0
_SHORTAGE_SECONDS = 30
_VACATED = Verdict("evicted", "the schedd had the job vacate")
_KILLED = Verdict("evicted", "the schedd had the job killed")

Stage = Literal["matched", "preparing", "running", "finished"]
Leaving = Literal["", "Vacating", "Killing"]
Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]


class Host(Protocol):
    """The startd, as a starter needs it."""

    shadows: Shadows
    spawn: Spawn
    universes: Universes

    def report(self, starter: "Starter") -> None:
        """Pass on the starter's `status`, and show what it is doing in the slot's ad."""

    def release(self, starter: "Starter") -> None:
        """The attempt is over and confirmed."""


class Starter:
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
        self.agent = agent
        self.assignment = assignment
        self.key = assignment.scratch
        self.job = job
        self.cell = cell
        self.lease = lease
        self.meter = Meter()
        self.phase: Phase = "running" if note else "input"
        self.ended: Ended | None = None
        self.staging = Staging(
            host.shadows,
            agent,
            schedd=assignment.schedd,
            attempt=assignment.attempt,
            job=job,
            slot=slot,
            scratch=assignment.scratch,
            note=note.staging if note else None,
        )
        self._host = host
        self.slot = slot
        self._start = note.start if note else None
        self._exit: Exit | None = None
        self._outputs: tuple[OutputFile, ...] = ()
        self._verdict = Verdict.load(sandbox.verdict_file(self.key)) if note else None
        self._verdict_saved = self._verdict is not None
        self._killed = False
        self._halted = False
        self._signal = 0
        self.is_frozen = False  # at its schedd's wish
        self._is_paused = False  # by the machine's policy
        self._kill_timer: asyncio.TimerHandle | None = None
        self._interruption: asyncio.Timeout | None = None
        self._confirmed = asyncio.Event()

    @property
    def is_running(self) -> bool:
        return self.phase in ("running", "suspended") and self.ended is None

    @property
    def is_doomed(self) -> bool:
        """Whether the agent has been told to kill the job."""
        return self._killed or self._halted

    @property
    def stage(self) -> Stage:
        if self.ended or self.phase == "output":
            return "finished"
        return "preparing" if self.phase == "input" else "running"

    @property
    def leaving(self) -> Leaving:
        return "Killing" if self.is_doomed else "Vacating" if self._verdict_saved else ""

    def run_seconds(self, now: float) -> int:
        """Since its process began, without suspensions."""
        began = self._start.time if self._start else now
        return max(0, int(now - began - self.meter.suspended_seconds(now)))

    def status(self) -> Progress | Ended:
        by_policy = self.phase == "suspended" and not self.is_frozen
        attempt = self.assignment.attempt
        return self.ended or Progress(attempt, self.phase, self._start, self._usage(), by_policy)

    def resume_from(self, held: HeldJob) -> None:
        """Take up an adopted job where it was. If it was frozen too, its schedd says so again."""
        if held.suspended and held.exit is None:
            self.is_frozen = not self._is_paused
            self._follow_suspension()
        if self._verdict:
            self._ask_to_leave()

    def pause(self, is_paused: bool) -> None:
        self._is_paused = is_paused
        self._follow_suspension()

    def obey(self, wish: Wish, signal: int = 0) -> None:
        self._signal = signal
        if wish == "kill":
            self.kill(_KILLED)
        elif wish == "vacate":
            self.vacate(_VACATED)
        else:
            self.is_frozen = wish == "suspend"
            self._follow_suspension()
        self._host.report(self)

    def confirm(self) -> None:
        self.kill(_KILLED)
        self._confirmed.set()

    def vacate(self, verdict: Verdict) -> None:
        if self.ended or self._verdict:
            return
        self._judge(verdict)
        if self.is_running:
            self._ask_to_leave()
        else:
            self._interrupt()

    def kill(self, verdict: Verdict) -> None:
        if self.ended or self._killed:
            return
        self._judge(verdict)
        self._killed = True
        if self.is_running:
            self.agent.kill(self.key)
        else:
            self._interrupt()

    def halt(self, verdict: Verdict) -> None:
        """Kill a running job, but still return its output so far."""
        if self.is_running and not self.is_doomed:
            self._judge(verdict)
            self._halted = True
            self.agent.kill(self.key)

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
        self.ended = self._conclusion()
        self._host.report(self)
        await self.cell.close()
        await self._confirmed.wait()
        self.agent.forget(self.key)
        # A slot user's next job must find nothing of this one.
        if not self.cell.is_dedicated:
            self._host.release(self)
        await self.staging.close()
        await sandbox.remove(self.agent, self.assignment.scratch)
        if self.cell.is_dedicated:
            self._host.release(self)
        if self._verdict_saved:
            sandbox.verdict_file(self.key).unlink(missing_ok=True)

    async def _perform(self) -> None:
        if self._start is None:
            sandbox.provide(self.agent, self.assignment.scratch)
            if not self._verdict and (self.staging.has_inputs or "DeferralTime" in self.job):
                await self._interruptibly(self._prepare())
            await self._launch_unless_stopped()
            if self._start is None:
                return
        ended = await self._supervise()
        self.phase = "output"
        measure = ended.usage.seconds >= _BRIEF_SECONDS or self.cell.limits.disk.hard_kib
        disk_kib = await sandbox.disk_used_kib(self.agent, self.key) if measure else 0
        self.meter.record(ended.usage, disk_kib)
        if excess := await self.cell.conclude(ended, disk_kib):
            self._judge(excess)
        self.meter.raise_peak(self.cell.peak_kib)
        if ended.lost or ended.lease_expired:
            self._verdict = self._verdict or (AGENT_DIED if ended.lost else LEASE_EXPIRED)
            return
        await self._host.universes.check_exit(self._in_place(), ended)
        self._exit = Exit(ended.code, ended.signal, ended.core_dumped)
        if not self._killed:
            await self._interruptibly(self._stage_out())

    async def _prepare(self) -> None:
        due = deferred_until(self.job, time.time())
        if self.staging.has_inputs:
            await patiently(lambda: self.agent.make_folders(self.assignment.scratch, 0o700))
            await self.staging.stage_in()
        if due is not None:
            await wait_until(due)

    async def _launch_unless_stopped(self) -> None:
        """A shortage of descriptors is waited out for a while, since the inputs are here now."""
        deadline = boot_time() + _SHORTAGE_SECONDS
        while self._start is None:
            if boot_time() >= self.lease:
                self._judge(LEASE_EXPIRED)
            if self._verdict:
                return
            try:
                await self._launch()
            except OSError as error:
                if error.errno not in SHORTAGES or boot_time() > deadline:
                    raise
                await asyncio.sleep(_BRIEF_SECONDS)

    async def _launch(self) -> None:
        claim, scratch = self.assignment.claim, self.assignment.scratch
        recorded = machine_attrs.record(self.job, self.slot)
        start = Start(time.time(), claim.name, scratch, claim.resources, claim.devices, recorded)
        cgroup = self.cell.open()
        note = Note(self.assignment, self.job.attributes(), start, self.staging.note, cgroup)
        launch = make_launch(note, self.job, self.slot, self.staging.layout, self.agent.user)
        launch = self._host.universes.wrap(launch, self._in_place())
        lease = self.lease
        with self.cell.around(launch._replace(lease=lease, note=note.to_bytes())) as confined:
            await start_job(self.agent, confined, self.job)
        self._start, self.phase = start, "running"
        # Catch up with what came while the agent was starting it.
        if self.lease != lease:
            self.agent.renew({self.key: self.lease})
        if self._killed:
            self.agent.kill(self.key)
        elif self._verdict:
            self._ask_to_leave()
        self._follow_suspension()
        self._host.report(self)

    def _in_place(self) -> Run:
        return Run(self.job, self.slot, self.staging.layout, self.assignment.scratch, self.agent)

    async def _supervise(self) -> JobExit:
        streams = self._host.spawn(self._stream()) if self.staging.has_streams else None
        try:
            return await self.agent.wait(self.key)
        finally:
            if self._kill_timer:
                self._kill_timer.cancel()
            if streams:
                streams.cancel()
                await asyncio.wait([streams])

    async def _stream(self) -> None:
        try:
            await self.staging.stream()
        except StagingError as error:
            self.kill(trouble(str(error), error.hold))

    async def _stage_out(self) -> None:
        stopped = self._verdict is not None
        self._outputs = await self.staging.stage_out(self._exit, only_streams=stopped)

    async def _interruptibly(self, work: Coroutine[Any, Any, None]) -> None:
        """Do the work of the input or output phase, until it is done or the attempt is stopped."""
        announce = asyncio.get_running_loop().call_later(_BRIEF_SECONDS, self._host.report, self)
        interruption = asyncio.timeout(None)
        try:
            async with interruption:
                self._interruption = interruption
                await work
        except TimeoutError:
            if not interruption.expired():
                raise
        finally:
            self._interruption = None
            announce.cancel()

    def _interrupt(self) -> None:
        if self._interruption:
            self._interruption.reschedule(0)
            self._interruption = None

    def _judge(self, verdict: Verdict) -> None:
        """The first reason to stop is the one that is reported."""
        if self._verdict is None:
            self._verdict, self._verdict_saved = verdict, True
            verdict.save(sandbox.verdict_file(self.key))

    def _ask_to_leave(self) -> None:
        assert self._verdict is not None
        self.phase = "running"  # the agent continues a suspended job that it signals
        self.meter.note_suspension(False, time.time())
        self.agent.signal(self.key, self._signal or kill_signal(self.job))
        self._kill_timer = asyncio.get_running_loop().call_later(
            vacate_seconds(self.job, self.slot), self.kill, self._verdict
        )

    def _follow_suspension(self) -> None:
        suspended = self.is_frozen or self._is_paused
        wanted: Phase = "suspended" if suspended else "running"
        if self.is_running and not self._verdict and self.phase != wanted:
            (self.agent.suspend if suspended else self.agent.resume)(self.key)
            self.meter.note_suspension(suspended, time.time())
            self.phase = wanted

    def _usage(self) -> Usage:
        return self.meter.usage(self.staging.input_bytes, self.staging.output_bytes)

    def _conclusion(self) -> Ended:
        verdict = self._verdict or Verdict("exited", "")
        return Ended(
            attempt=self.assignment.attempt,
            outcome=verdict.outcome,
            reason=verdict.reason,
            start=self._start,
            exit=self._exit,
            usage=self._usage(),
            hold=verdict.hold,
            outputs=self._outputs,
        )
