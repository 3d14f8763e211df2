"""The life of a claim: a match is accepted, backlogged or refused; at its end the slot passes on.

As in HTCondor, a claim is one attempt's hold on a slot.
"""

import asyncio
import time
from dataclasses import InitVar, dataclass
from functools import partial
from typing import NamedTuple

import structlog

from ...shared.agent.client import Agents
from ...shared.agent.types import boot_time
from ...shared.attempt.records import LEASE_EXPIRED
from ...shared.attempt.runner import fault_boundary, job_id_text
from ...shared.attempt.state_machine import Kill, LeaseExpired, ResultConfirmed
from ...shared.classad import ClassAd
from ...shared.classad.limits import MAX_STEPS, STEPS_PER_SECOND, meter
from ...shared.classad.memo import Memo
from ...shared.config import Config
from ...shared.config.settings import startd as settings
from ...shared.config.settings.starter import KEEP_RESULT_AFTER_LEASE
from ...shared.daemon.cpu_quota import CpuQuota
from ...shared.daemon.faults import StateError
from ...shared.daemon.logs import is_debugging
from ...shared.job.execution import lease_seconds
from ...shared.job.status import HoldCode
from ...shared.job.validation import MAX_ROUTINE_STEPS
from ...shared.matching import fit
from ...shared.protocol.reports import Ended, Hold
from ...shared.system.accounts import DirectoryError
from ..sandbox import SandboxFolder
from ..staging.shadow_link import FRESH_SECONDS, MAX_READ_AHEAD
from ..starter.accounts import NoAccountError, UnknownOwnerError
from ..starter.launch import Assignment, Claim
from ..starter.starter import Starter
from .attempts import AttemptTable, SendReport
from .backlog import BacklogKey, MachineBacklogs, MatchedJob
from .heartbeats import HeartbeatSender
from .policy import PolicyEnforcer, kill_if_costly
from .resources.machine import ExecuteMachine

_EVALUATION_SECONDS = 1.0  # that one user's jobs may take at a stretch
_TOO_COSTLY = "its user's jobs have been too costly to evaluate here"
_NO_SLOT = ClassAd()
_requests_of = Memo(fit.requests_of)

log = structlog.get_logger()


class Admission(NamedTuple):
    """What a job gets when the machine accepts its match."""

    resources: fit.Resources
    lease: float
    devices: fit.Devices


def admit(
    job: ClassAd, slot: ClassAd | None, beat_sent: float | None, now: float
) -> Admission | str:
    """Check a match again, and say why if it is refused. `slot` is None if it is not on offer."""
    if beat_sent is None:
        return "the match was made from a heartbeat that this startd does not remember"
    lease = beat_sent + lease_seconds(job)
    if lease <= now:
        return "the job's lease ran out before the match arrived"
    if slot is None:
        return "the slot is not free"
    share = _share_of_slot(job, slot)
    return share if isinstance(share, str) else Admission(share[0], lease, share[1])


@Memo
def _share_of_slot(job: ClassAd, slot: ClassAd) -> tuple[fit.Resources, fit.Devices] | str:
    if not fit.is_available(slot):
        return f"the slot is in the {slot.string('State')} state"
    if (resources := fit.claim_size(job, slot)) is None:
        return "the job asks for more than the slot has left"
    if not fit.job_accepts(job, slot):
        return "the job's Requirements are not met"
    if not fit.slot_accepts(slot, job):
        return "the slot's Requirements are not met"
    return resources, fit.choose_devices(job, slot, resources)


@dataclass(eq=False)
class ClaimManager:
    """Gives slots to matched jobs, and takes them back. It is the starters' `StarterListener`."""

    _machine: ExecuteMachine
    _heartbeats: HeartbeatSender
    _backlogs: MachineBacklogs
    _attempts: AttemptTable
    _policy: PolicyEnforcer
    _agents: Agents
    _sandboxes: SandboxFolder
    config: InitVar[Config]
    _send: SendReport

    def __post_init__(self, config: Config) -> None:
        self._quota = CpuQuota(_EVALUATION_SECONDS)
        self._expiry: asyncio.TimerHandle | None = None
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._backlogs.jobs_per_slot = config[settings.BACKLOG_PER_SLOT]
        self._backlogs.longest_wait = config[settings.BACKLOG_MAX_WAIT]
        self._keep_result_seconds = config[KEEP_RESULT_AFTER_LEASE]

    def begin(self, matched: MatchedJob, slot: str) -> bool:
        """Start the job in this slot. If the machine will not, its schedd is told why."""
        schedd, attempt = matched.schedd, matched.attempt
        with fault_boundary(partial(self._hold, matched), schedd=schedd, attempt=attempt):
            return self._begin_within_quota(matched, slot)
        return False

    def refuse(self, schedd: str, attempt: int, reason: str) -> None:
        log.info("attempt_refused", schedd=schedd, attempt=attempt, reason=reason)
        self._reject(schedd, Ended(attempt, "refused", reason))

    def add_to_backlog(self, jobs: list[MatchedJob]) -> None:
        for matched in jobs:
            if (size := self._size_within_quota(matched.job)) is None:
                self._send_back([matched], _TOO_COSTLY)
            elif self._backlogs.add(matched._replace(size=size)):
                self._heartbeats.state.hold(matched.schedd, matched.attempt)
            else:
                self._send_back([matched], "no job of its kind has run here of late")
        # Jobs that have ended keep their slots until their schedd confirms that.
        for key in {matched.backlog for matched in jobs}:
            for attempt in self._backlogs.attempts_in_slots(key):
                if (starter := self._attempts.get(key[0], attempt)) and starter.result:
                    self._pass_slot_on_early(starter)
        self._expire_backlogs()

    def withdraw(self, schedd: str, attempt: int) -> bool:
        """Send a job back if it is in a backlog."""
        if matched := self._backlogs.withdraw(schedd, attempt):
            self._send_back([matched], "its schedd wants it back")
        return matched is not None

    def recall(self, key: BacklogKey, reason: str) -> None:
        self._send_back(self._backlogs.recall(key), reason)

    def tick(self, now: float) -> None:
        """End the attempts that have outlived their leases, and backlogs that have stalled."""
        for starter in self._attempts.unconfirmed():
            if now >= starter.lease:
                starter.runner.handle(LeaseExpired())
            # The lease of a job that had ended when it was adopted may be long past.
            overdue = now - max(starter.lease, starter.accepted)
            if overdue >= 0 and starter.state.is_finished:
                self._keep_result(starter, overdue)
        self._expire_backlogs()

    def job_started(self, starter: Starter) -> None:
        self._attempts.report_start(starter)

    def status_changed(self, starter: Starter) -> None:
        self._attempts.report(starter)

    def attempt_ended(self, starter: Starter, result: Ended) -> None:
        schedd, attempt = starter.assignment.schedd, starter.assignment.attempt
        if result.exit:
            self._attempts.note_run_time(starter.meter.latest.seconds)
        # The report may be as cut off as the renewals were, while heartbeats get through.
        if result.reason == LEASE_EXPIRED.reason:
            self._heartbeats.state.release(schedd, attempt)
            self._heartbeats.send_now()
        succeeded = result.outcome == "exited" and bool(result.exit and result.exit.code == 0)
        self._backlogs.note_end(schedd, attempt, boot_time(), succeeded=succeeded)
        self._pass_slot_on_early(starter)
        self._attempts.report(starter)

    def attempt_released(self, starter: Starter) -> None:
        assignment, result = starter.assignment, starter.result
        assert result is not None
        is_routine = starter not in self._attempts  # it exited, and its slot went to one like it
        if not self._pass_slot_on(starter):
            self._leave_backlog(starter)
        if starter in self._attempts:
            self._free_slot(starter)
            self._heartbeats.send_now()
        else:
            self._heartbeats.send_soon()
        self._attempts.remove(starter)
        if result.outcome == "broken":  # if the disk is full, the job should not come back
            self._attempts.measure_disk()
        if not is_routine or is_debugging():
            log.info(
                "attempt_ended",
                job=job_id_text(starter.job),
                attempt=assignment.attempt,
                schedd=assignment.schedd,
                outcome=result.outcome,
                reason=result.reason,
            )

    def _begin_within_quota(self, matched: MatchedJob, slot: str) -> bool:
        schedd, attempt = matched.schedd, matched.attempt
        now, user, steps = boot_time(), matched.job.short_string("User"), meter.steps
        if self._quota.left(user, now) <= 0:
            self.refuse(schedd, attempt, _TOO_COSTLY)
            return False
        try:
            return self._claim_slot(matched, slot, now)
        finally:
            self._charge(user, steps := meter.steps - steps, now)
            if steps > MAX_STEPS and (starter := self._attempts.get(schedd, attempt)):
                kill_if_costly(starter)

    def _size_within_quota(self, job: ClassAd) -> list[float] | None:
        now, user, steps = boot_time(), job.short_string("User"), meter.steps
        if self._quota.left(user, now) <= 0:
            return None
        size = _requests_of(job, _NO_SLOT)
        self._charge(user, meter.steps - steps, now)
        return size

    def _charge(self, user: str, steps: int, now: float) -> None:
        if steps > MAX_ROUTINE_STEPS:
            self._quota.charge(user, steps / STEPS_PER_SECOND, now)

    def _claim_slot(self, matched: MatchedJob, slot: str, now: float) -> bool:
        schedd, attempt, _, job, beat_sent, *_ = matched
        answer = admit(job, self._machine.free_slot(slot), beat_sent, now)
        if isinstance(answer, str):
            self.refuse(schedd, attempt, answer)
            return False
        claim = self._machine.slots.carve(slot, answer.resources, int(time.time()), answer.devices)
        if (user := self._choose_account(matched, claim.name)) is None:
            return False
        assignment = Assignment(schedd, attempt, claim, self._sandboxes.new_path())
        if is_debugging():
            about = {"job": job_id_text(job), "attempt": attempt, "schedd": schedd}
            log.debug("attempt_accepted", **about, scratch=assignment.scratch)
        self._backlogs.note_start(matched, slot, now)
        self._attempts.add(self, assignment, job, self._agents.for_user(user), answer.lease)
        return True

    def _choose_account(self, matched: MatchedJob, slot: str) -> str | None:
        """Return None if there is none, which the schedd is then told."""
        schedd, attempt = matched.schedd, matched.attempt
        busy = (starter.agent.user for starter in self._attempts)
        try:
            if user := self._attempts.limits.accounts.choose(schedd, matched.job, slot, busy):
                return user
            self.refuse(schedd, attempt, "all the machine's slot users are busy")
        except NoAccountError as error:
            hold = Hold(HoldCode.FAILED_TO_ACCESS_USER_ACCOUNT.value, 0, str(error))
            self._reject(schedd, Ended(attempt, "failed", hold.reason, hold=hold))
        except DirectoryError as error:
            self.refuse(schedd, attempt, str(error))
        except UnknownOwnerError as error:
            log.warning("owner_unknown", schedd=schedd, attempt=attempt, error=str(error))
            self._reject(schedd, Ended(attempt, "broken", str(error)))
        return None

    def _hold(self, matched: MatchedJob, hold: Hold) -> None:
        """Have a job held after an unexpected error in `begin`."""
        schedd, attempt = matched.schedd, matched.attempt
        if self._attempts.get(schedd, attempt):
            raise StateError(f"attempt {attempt} of {schedd} has half begun")
        self._reject(schedd, Ended(attempt, "failed", hold.reason, hold=hold))
        self._send_back(self._backlogs.leave(schedd, attempt), "a job of its kind failed here")

    def _keep_result(self, starter: Starter, overdue: float) -> None:
        """Its schedd is away. If the result is dropped, that runs the job again on its return."""
        if overdue >= self._keep_result_seconds:
            starter.runner.handle(Kill(LEASE_EXPIRED))
            starter.runner.handle(ResultConfirmed())
        # A slot user's next job could read the files.
        elif starter in self._attempts and not starter.confinement.is_dedicated:
            self._free_slot(starter)
            self._heartbeats.send_now()

    def _free_slot(self, starter: Starter) -> None:
        self._attempts.free_slot(starter)
        self._policy.slot_freed(starter.assignment.claim)

    def _pass_slot_on_early(self, starter: Starter) -> None:
        # A slot user's next job must find nothing of this one, whose sandbox is still there.
        if not starter.confinement.is_dedicated:
            self._pass_slot_on(starter)

    def _pass_slot_on(self, starter: Starter) -> bool:
        """Give the slot of a job that has exited to the next in its backlog, if there is one."""
        assignment = starter.assignment
        has_exited = starter.result is not None and starter.result.outcome == "exited"
        if not has_exited or starter not in self._attempts:
            return False
        fits = partial(self._fits_after, assignment.claim)
        successor = self._backlogs.take_successor(
            assignment.schedd, assignment.attempt, fits, boot_time()
        )
        if successor is None:
            return False
        if starter.staging.had_small_inputs:
            next_up = self._backlogs.next_up(successor.backlog, MAX_READ_AHEAD, FRESH_SECONDS / 2)
            shadows = self._attempts.services.shadows
            shadows.channel(successor.schedd).read_ahead.expect(next_up)
        self._free_slot(starter)
        if not self.begin(successor, self._machine.slots.name_of(assignment.claim.slot)):
            self.recall(successor.backlog, "the machine refused one like it")
        self._leave_backlog(starter)
        self._heartbeats.send_soon()
        return True

    def _fits_after(self, claim: Claim, matched: MatchedJob) -> bool:
        """Whether the slot is large enough for a backlogged job once this claim has ended."""
        lacking = {
            name: request - claim.resources[name]
            for name, request in zip(fit.RESOURCES, matched.size, strict=True)
            if request > claim.resources[name]
        }
        spare = self._machine.slots.spare(claim.slot) if lacking else {}
        return all(amount <= spare.get(name, 0) for name, amount in lacking.items())

    def _leave_backlog(self, starter: Starter) -> None:
        stranded = self._backlogs.leave(starter.assignment.schedd, starter.assignment.attempt)
        self._send_back(stranded, "no job of its kind has a slot here any more")

    def _expire_backlogs(self) -> None:
        now = boot_time()
        self._send_back(list(self._backlogs.expire(now)), "it waited for BACKLOG_MAX_WAIT")
        if self._expiry:
            self._expiry.cancel()
        due = self._backlogs.next_expiry()
        loop = asyncio.get_running_loop()
        self._expiry = None if due is None else loop.call_later(due - now, self._expire_backlogs)

    def _send_back(self, jobs: list[MatchedJob], reason: str) -> None:
        for matched in jobs:
            self._reject(matched.schedd, Ended(matched.attempt, "refused", reason))
        if jobs:
            log.debug("backlog_returned", jobs=len(jobs), reason=reason)
            self._heartbeats.send_soon()

    def _reject(self, schedd: str, result: Ended) -> None:
        """End an attempt that never had a starter."""
        self._heartbeats.state.release(schedd, result.attempt)
        self._send(schedd, result)
