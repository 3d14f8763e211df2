"""The ways to stop and suspend an attempt, and what has been asked of it so far."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from ...shared.agent.client import Agent
from ...shared.agent.types import HeldJob, JobExit
from ...shared.classad import ClassAd
from ...shared.daemon.faults import fault_hold
from ...shared.job.checkpoints import is_standard
from ...shared.job.launch import kill_signal
from ...shared.job.terms import vacate_seconds
from ...shared.protocol.orders import Order
from ...shared.protocol.reports import Ended, Phase
from ..containment.cell import Cell
from ..staging import StagingError
from . import sandbox
from .host import Spawn
from .interruption import Interruption
from .meter import Meter
from .verdict import Verdict, trouble

_VACATED = Verdict("evicted", "the schedd had the job vacate")
_KILLED = Verdict("evicted", "the schedd had the job killed")

Duty = Callable[[], Awaitable[None]]
Stage = Literal["matched", "preparing", "running", "finished"]
Leaving = Literal["", "Vacating", "Killing"]


class Controls:
    def __init__(
        self, agent: Agent, key: str, job: ClassAd, slot: ClassAd, cell: Cell, *, is_adopted: bool
    ) -> None:
        self.agent = agent
        self.cell = cell
        self.key = key
        self.job = job
        self.slot = slot
        self.meter = Meter()
        self.phase: Phase = "running" if is_adopted else "input"
        self.ended: Ended | None = None
        self.is_frozen = False  # at its schedd's wish
        # What a standard universe job's starter does until the job is asked to leave.
        self.routine = Interruption()
        self._transfer = Interruption()
        self._verdict = Verdict.load(sandbox.verdict_file(key)) if is_adopted else None
        self._verdict_saved = self._verdict is not None
        self._killed = False
        self._halted = False
        self._is_removed = False
        self._is_paused = False  # by the machine's policy
        self._is_held_still = False
        self._signal = 0
        self._kill_timer: asyncio.TimerHandle | None = None
        self._confirmed = asyncio.Event()

    @property
    def is_running(self) -> bool:
        return self.phase in ("running", "suspended") and self.ended is None

    @property
    def is_stopping(self) -> bool:
        return self._verdict is not None

    @property
    def is_doomed(self) -> bool:
        """Whether the agent has been told to kill the job."""
        return self._killed or self._halted

    @property
    def may_save(self) -> bool:
        """Whether it is being evicted gently, and may run again."""
        is_evicted = self._verdict is not None and self._verdict.outcome == "evicted"
        return is_evicted and not self.is_doomed and not self._is_removed

    @property
    def stage(self) -> Stage:
        if self.ended or self.phase == "output":
            return "finished"
        return "preparing" if self.phase == "input" else "running"

    @property
    def leaving(self) -> Leaving:
        return "Killing" if self.is_doomed else "Vacating" if self._verdict_saved else ""

    def resume_from(self, held: HeldJob) -> None:
        """Take up an adopted job where it was. If it was frozen too, its schedd says so again."""
        if held.suspended and held.exit is None:
            self.is_frozen = not self._is_paused
            self._follow_suspension()
        self.cell.freeze(self.phase == "suspended")
        if self._verdict:
            self._ask_to_leave()

    def pause(self, is_paused: bool) -> None:
        self._is_paused = is_paused
        self._follow_suspension()

    def obey(self, order: Order) -> None:
        self._signal, self._is_removed = order.signal, order.is_removed
        if order.wish == "kill":
            self.kill(_KILLED)
        elif order.wish == "vacate":
            self.vacate(_VACATED)
        else:
            self.is_frozen = order.wish == "suspend"
            self._follow_suspension()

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
            self._transfer.interrupt()

    def kill(self, verdict: Verdict) -> None:
        if self.ended or self._killed:
            return
        self._judge(verdict)
        self._killed = True
        if self.is_running:
            self.agent.kill(self.key)
        self._transfer.interrupt()

    def halt(self, verdict: Verdict) -> None:
        """Kill a running job, but still return its output so far."""
        if self.is_running and not self.is_doomed:
            self._judge(verdict)
            self._halted = True
            self.agent.kill(self.key)

    @contextmanager
    def fault_boundary(self) -> Iterator[None]:
        """An unexpected error in work for this attempt kills it, and its job is held."""
        try:
            yield
        except Exception as error:
            self._fault(error)

    def send_kill_signal(self) -> None:
        self.agent.signal(self.key, self._signal or kill_signal(self.job))

    @contextmanager
    def held_still(self) -> Iterator[None]:
        """For work that stops the job behind the agent's back. No order continues it meanwhile."""
        self._is_held_still = True
        self.cell.freeze(False)
        try:
            yield
        finally:
            self._is_held_still = False
            self.agent.suspend(self.key)  # it continues only what it has stopped itself
            self.cell.freeze(self.phase == "suspended")
            if self.phase != "suspended":
                self.agent.resume(self.key)

    async def _attend(
        self, job: "str | asyncio.Future[Any]", duties: list[Duty], spawn: Spawn
    ) -> JobExit:
        """As `Agent.wait`, with the duties done meanwhile. One that fails ends the job."""
        tasks = [spawn(self._do(duty)) for duty in duties]
        try:
            return await self.agent.wait(job)
        finally:
            if self._kill_timer:
                self._kill_timer.cancel()
            for task in tasks:
                task.cancel()
            if tasks:
                await asyncio.wait(tasks)

    async def _do(self, duty: Duty) -> None:
        try:
            await duty()
        except StagingError as error:
            self.kill(trouble(str(error), error.hold))
        except OSError as error:
            self.kill(trouble(str(error), None))
        except Exception as error:
            self._fault(error)

    def _fault(self, error: Exception) -> None:
        job_id = f"{self.job.integer('ClusterId')}.{self.job.integer('ProcId')}"
        hold = fault_hold(error, job=job_id)
        self.kill(trouble(hold.reason, hold))

    def _judge(self, verdict: Verdict) -> None:
        """The first reason to stop is the one that is reported."""
        if self._verdict is None:
            self._verdict, self._verdict_saved = verdict, True
            verdict.save(sandbox.verdict_file(self.key))

    def _cancel_halt(self) -> None:
        """The job exited before the kill reached it, so its results count."""
        if self._halted and not self._killed and self._verdict and self._verdict.hold:
            self._verdict, self._verdict_saved, self._halted = None, False, False
            sandbox.verdict_file(self.key).unlink(missing_ok=True)

    def _catch_up(self) -> None:
        """Pass on what came while the agent was starting the job."""
        if self._killed:
            self.agent.kill(self.key)
        elif self._verdict:
            self._ask_to_leave()
        self._follow_suspension()

    def _ask_to_leave(self) -> None:
        assert self._verdict is not None
        self.phase = "running"  # the agent continues a suspended job that it signals
        self.cell.freeze(False)
        self.meter.note_suspension(False, time.time())
        if is_standard(self.job):
            self.routine.interrupt()  # it is saved instead, if that can be done
        else:
            self.send_kill_signal()
        self._kill_timer = asyncio.get_running_loop().call_later(
            vacate_seconds(self.job, self.slot), self.kill, self._verdict
        )

    def _follow_suspension(self) -> None:
        suspended = self.is_frozen or self._is_paused
        wanted: Phase = "suspended" if suspended else "running"
        if self.is_running and not self._verdict and self.phase != wanted:
            if not self._is_held_still:
                (self.agent.suspend if suspended else self.agent.resume)(self.key)
                self.cell.freeze(suspended)
            self.meter.note_suspension(suspended, time.time())
            self.phase = wanted
