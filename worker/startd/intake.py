"""What becomes of a match: its job begins, waits in the backlog for a slot, or is sent back."""

import asyncio
import time
from collections.abc import Callable, Iterable

import structlog

from ...shared.agent.client import Agents
from ...shared.agent.types import boot_time
from ...shared.classad.limits import MAX_STEPS, STEPS_PER_SECOND, meter
from ...shared.config import Config
from ...shared.config.settings import startd as settings
from ...shared.cpu_quota import CpuQuota
from ...shared.daemon.faults import StateError, fault_hold
from ...shared.daemon.logs import is_debugging
from ...shared.directory import DirectoryError
from ...shared.job.cost import MAX_ROUTINE_STEPS
from ...shared.job.hold_codes import HoldCode
from ...shared.protocol.reports import Ended, Hold, Report
from ..staging.read_ahead import FRESH_SECONDS, MOST_AHEAD
from ..starter.accounts import NoAccountError, UnknownOwnerError
from ..starter.assignment import Assignment
from ..starter.sandbox import Sandboxes
from ..starter.starter import Starter
from .admission import admit
from .attempts import Attempts
from .backlog import Arrival, Backlog, LaneKey
from .ledger import Ledger
from .machine import Machine
from .steward import kill_if_costly

_EVALUATION_SECONDS = 1.0  # that one user's jobs may take at a stretch

log = structlog.get_logger()


class Intake:
    def __init__(
        self,
        machine: Machine,
        ledger: Ledger,
        backlog: Backlog,
        attempts: Attempts,
        agents: Agents,
        sandboxes: Sandboxes,
        config: Config,
        *,
        send: Callable[[str, Report], None],
        changed: Callable[[], None],
    ) -> None:
        self.backlog = backlog
        self._machine = machine
        self._ledger = ledger
        self._attempts = attempts
        self._agents = agents
        self._sandboxes = sandboxes
        self._send = send
        self._changed = changed
        self._quota = CpuQuota(_EVALUATION_SECONDS)
        self._expiry: asyncio.TimerHandle | None = None
        attempts.on_end, attempts.on_leaving = self._ended, self._leaving
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.backlog.jobs_per_slot = config[settings.BACKLOG_PER_SLOT]
        self.backlog.longest_wait = config[settings.BACKLOG_MAX_WAIT]

    def begin(self, arrival: Arrival, slot: str) -> bool:
        """If the machine will not have it in this slot, its schedd is told why."""
        try:
            return self._begin(arrival, slot)
        except Exception as error:
            schedd, attempt = arrival.schedd, arrival.attempt
            if self._attempts.get(schedd, attempt):
                raise StateError(f"attempt {attempt} of {schedd} has half begun") from error
            self._fail(arrival, fault_hold(error, schedd=schedd, attempt=attempt))
            self._send_back(self.backlog.left(schedd, attempt), "a job of its kind failed here")
            return False

    def _begin(self, arrival: Arrival, slot: str) -> bool:
        schedd, attempt, job = arrival.schedd, arrival.attempt, arrival.job
        now, user, steps = boot_time(), job.short_string("User"), meter.steps
        if self._quota.left(user, now) <= 0:
            self.refuse(schedd, attempt, "its user's jobs have been too costly to evaluate here")
            return False
        try:
            return self._start(arrival, slot, now)
        finally:
            if (steps := meter.steps - steps) > MAX_ROUTINE_STEPS:
                self._quota.charge(user, steps / STEPS_PER_SECOND, now)
            if steps > MAX_STEPS and (starter := self._attempts.get(schedd, attempt)):
                kill_if_costly(starter)

    def _start(self, arrival: Arrival, slot: str, now: float) -> bool:
        schedd, attempt, _, job, beat_sent, _ = arrival
        answer = admit(job, self._machine.free_slot(slot), beat_sent, now)
        if isinstance(answer, str):
            self.refuse(schedd, attempt, answer)
            return False
        claim = self._machine.slots.carve(slot, answer.resources, int(time.time()), answer.devices)
        if (user := self._account(arrival, claim.name)) is None:
            return False
        assignment = Assignment(schedd, attempt, claim, self._sandboxes.new())
        if is_debugging():
            job_id = f"{job.integer('ClusterId')}.{job.integer('ProcId')}"
            about = {"job": job_id, "attempt": attempt, "schedd": schedd}
            log.debug("attempt_accepted", **about, scratch=assignment.scratch)
        self.backlog.began(arrival, slot, now)
        self._attempts.begin(assignment, job, self._agents.for_user(user), answer.lease)
        return True

    def line_up(self, arrivals: list[Arrival]) -> None:
        for arrival in arrivals:
            if self.backlog.add(arrival):
                self._ledger.hold(arrival.schedd, arrival.attempt)
            else:
                self._send_back([arrival], "no job of its kind has run here of late")
        # Jobs that have ended keep their slots until their schedd confirms that.
        for schedd, group in {(arrival.schedd, arrival.group) for arrival in arrivals}:
            for attempt in self.backlog.holders((schedd, group)):
                if (starter := self._attempts.get(schedd, attempt)) and starter.ended:
                    self._pass_slot_on_early(starter)
        self.expire()

    def withdraw(self, schedd: str, attempt: int) -> bool:
        """Send a job back if it is in the backlog."""
        if arrival := self.backlog.withdraw(schedd, attempt):
            self._send_back([arrival], "its schedd wants it back")
        return arrival is not None

    def recall(self, key: LaneKey, reason: str) -> None:
        self._send_back(self.backlog.recall(key), reason)

    def expire(self) -> None:
        now = boot_time()
        self._send_back(self.backlog.expire(now), "it waited for BACKLOG_MAX_WAIT")
        if self._expiry:
            self._expiry.cancel()
        due = self.backlog.next_expiry()
        loop = asyncio.get_running_loop()
        self._expiry = None if due is None else loop.call_later(due - now, self.expire)

    def refuse(self, schedd: str, attempt: int, reason: str) -> None:
        log.info("attempt_refused", schedd=schedd, attempt=attempt, reason=reason)
        self._ledger.release(schedd, attempt)
        self._send(schedd, Ended(attempt, "refused", reason))

    def _fail(self, arrival: Arrival, hold: Hold) -> None:
        self._ledger.release(arrival.schedd, arrival.attempt)
        self._send(arrival.schedd, Ended(arrival.attempt, "failed", hold.reason, hold=hold))

    def _ended(self, starter: Starter) -> None:
        assert starter.ended is not None
        assignment, exit = starter.assignment, starter.ended.exit
        succeeded = starter.ended.outcome == "exited" and exit is not None and exit.code == 0
        self.backlog.ended(assignment.schedd, assignment.attempt, boot_time(), succeeded=succeeded)
        self._pass_slot_on_early(starter)

    def _leaving(self, starter: Starter) -> None:
        if not self._pass_slot_on(starter):
            self._forget(starter)

    def _pass_slot_on_early(self, starter: Starter) -> None:
        # A slot user's next job must find nothing of this one, whose sandbox is still there.
        if not starter.cell.is_dedicated:
            self._pass_slot_on(starter)

    def _pass_slot_on(self, starter: Starter) -> bool:
        assignment = starter.assignment
        has_exited = starter.ended is not None and starter.ended.outcome == "exited"
        if not has_exited or starter not in self._attempts:
            return False
        successor = self.backlog.take_successor(assignment.schedd, assignment.attempt)
        if successor is None:
            return False
        if starter.staging.had_small_inputs:
            lane = successor.schedd, successor.group
            next_up = self.backlog.next_up(lane, MOST_AHEAD, FRESH_SECONDS / 2)
            self._attempts.shadows.conversation(successor.schedd).read_ahead.expect(next_up)
        self._attempts.free_slot(starter)
        if not self.begin(successor, self._machine.slots.name_of(assignment.claim.slot)):
            self.recall((successor.schedd, successor.group), "the machine refused one like it")
        self._forget(starter)
        self._changed()
        return True

    def _forget(self, starter: Starter) -> None:
        stranded = self.backlog.left(starter.assignment.schedd, starter.assignment.attempt)
        self._send_back(stranded, "no job of its kind has a slot here any more")

    def _send_back(self, arrivals: Iterable[Arrival], reason: str) -> None:
        count = 0
        for schedd, attempt, *_ in arrivals:
            self._ledger.release(schedd, attempt)
            self._send(schedd, Ended(attempt, "refused", reason))
            count += 1
        if count:
            log.debug("backlog_returned", jobs=count, reason=reason)
            self._changed()

    def _account(self, arrival: Arrival, slot: str) -> str | None:
        """None if there is none, which the schedd is then told."""
        schedd, attempt = arrival.schedd, arrival.attempt
        busy = (starter.agent.user for starter in self._attempts)
        try:
            user = self._attempts.warden.accounts.choose(schedd, arrival.job, slot, busy)
        except NoAccountError as error:
            self._fail(arrival, Hold(HoldCode.FAILED_TO_ACCESS_USER_ACCOUNT.value, 0, str(error)))
            return None
        except DirectoryError as error:
            self.refuse(schedd, attempt, str(error))
            return None
        except UnknownOwnerError as error:
            log.warning("owner_unknown", schedd=schedd, attempt=attempt, error=str(error))
            self._ledger.release(schedd, attempt)
            self._send(schedd, Ended(attempt, "broken", str(error)))
            return None
        if user is None:
            self.refuse(schedd, attempt, "all the machine's slot users are busy")
        return user
