"""The shell around an attempt's state machine: it feeds it events, and acts on what it says.

It is also the startd's fault boundary: no other module of the worker catches unexpected errors.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import InitVar, dataclass
from typing import Protocol, TypeVar

from ..agent.client import Agent
from ..classad import ClassAd
from ..daemon.faults import fault_hold
from ..job.execution import CannotStartError, kill_signal, vacate_seconds
from ..protocol.reports import Hold
from . import state_machine
from .records import StopReason, failure

Result = TypeVar("Result")


class StarterWork(Protocol):
    """What differs between a job on an execute machine and one on the submit host."""

    async def do_stage(self, stage: state_machine.Stage) -> state_machine.AttemptEvent:
        """Do a stage's work, and return the event that ends it."""

    def carry_out(self, instruction: state_machine.Instruction) -> None:
        """Carry out an instruction that the runner cannot."""


@dataclass(eq=False)
class AttemptRunner:
    """Runs one attempt for the startd's starter or the schedd's. It decides nothing."""

    _work: StarterWork
    plan: InitVar[state_machine.AttemptPlan]
    _agent: Agent
    _key: str  # names the job to the agent
    _job: ClassAd
    _slot: ClassAd

    def __post_init__(self, plan: state_machine.AttemptPlan) -> None:
        self.state = state_machine.AttemptStatus(plan)
        self._stage_work = Interruptible()
        self._vacate_timer: asyncio.TimerHandle | None = None
        self._wait: asyncio.Future[None] | None = None

    async def run(self) -> None:
        """Do the work of one stage after another, until the attempt is done."""
        while (stage := self.state.stage) != "done":
            try:
                event = await self._do_stage(stage)
            except Exception as error:
                if self.state.is_concluded:  # what is left changes the daemon's own state
                    raise
                event = state_machine.StageFailed(self._explain(error))
            self.handle(event)
        del self._work  # it refers to the runner, and a cycle would wait for the garbage collector

    def handle(self, event: state_machine.AttemptEvent) -> None:
        self.state, instructions = state_machine.step(self.state, event)
        for instruction in instructions:
            try:
                self._carry_out(instruction)
            except Exception as error:
                if self.state.is_concluded:
                    raise
                self.handle(state_machine.Kill(self._explain(error)))

    @contextmanager
    def killing_on_error(self) -> Iterator[None]:
        """For other work on this attempt. After an unexpected error, its job is held."""
        try:
            yield
        except Exception as error:
            self.handle(state_machine.Kill(self._explain(error)))

    def _explain(self, error: Exception) -> StopReason:
        """Say whose fault an error is: the job's, the machine's or Kuntur's."""
        if isinstance(error, CannotStartError):
            return start_failure(error)
        if isinstance(error, OSError):
            return failure(str(error), None)
        hold = fault_hold(error, job=job_id_text(self._job))
        return failure(hold.reason, hold)

    async def _do_stage(self, stage: state_machine.Stage) -> state_machine.AttemptEvent:
        if stage in state_machine.INTERRUPTIBLE:
            return (
                await self._stage_work.run(self._work.do_stage(stage)) or state_machine.StageDone()
            )
        if stage == "unconfirmed":
            self._wait = asyncio.get_running_loop().create_future()
            await self._wait
        elif stage == "reaping":
            await self._agent.wait(self._key)
        else:
            return await self._work.do_stage(stage)
        return state_machine.StageDone()

    def _carry_out(self, instruction: state_machine.Instruction) -> None:
        match instruction:
            case "cancel_vacate_timer":
                if self._vacate_timer:
                    self._vacate_timer.cancel()
                    self._vacate_timer = None
            case "end_wait":
                if self._wait and not self._wait.done():
                    self._wait.set_result(None)
            case "start_vacate_timer":
                self._vacate_timer = self._vacate_timer or asyncio.get_running_loop().call_later(
                    vacate_seconds(self._job, self._slot), self.handle, state_machine.VacateTimeUp()
                )
            case "signal_job":
                self._agent.signal(self._key, self.state.signal or kill_signal(self._job))
            case "kill_job":
                self._agent.kill(self._key)
            case "suspend_job":
                self._agent.suspend(self._key)
            case "continue_job":
                self._agent.resume(self._key)
            case "interrupt_stage":
                self._stage_work.interrupt()
            case _:
                self._work.carry_out(instruction)


@contextmanager
def fault_boundary(on_fault: Callable[[Hold], object], **about: object) -> Iterator[None]:
    """For work on a job that has no runner to kill. Logs an unexpected error, with `about`."""
    try:
        yield
    except Exception as error:
        on_fault(fault_hold(error, **about))


def start_failure(error: CannotStartError) -> StopReason:
    return failure(str(error), Hold(error.code.value, error.subcode, str(error)))


def job_id_text(job: ClassAd) -> str:
    return f"{job.integer('ClusterId')}.{job.integer('ProcId')}"


class Interruptible:
    """Runs work that another task may cut short, without cancelling the task that does it."""

    def __init__(self) -> None:
        self._timeout: asyncio.Timeout | None = None

    async def run(self, work: Awaitable[Result]) -> Result | None:
        """Return the work's result, or None if it is interrupted."""
        timeout = asyncio.timeout(None)
        try:
            async with timeout:
                self._timeout = timeout
                return await work
        except TimeoutError:
            if not timeout.expired():
                raise
            return None
        finally:
            self._timeout = None

    def interrupt(self) -> None:
        """Does nothing unless work is under way."""
        if self._timeout:
            self._timeout.reschedule(0)
            self._timeout = None
