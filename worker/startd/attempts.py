"""The attempts that the machine holds: their slots, reports, and adoption after a restart."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import time
from typing import TYPE_CHECKING, NamedTuple

import structlog

from ...shared.agent.client import Agent, Agents
from ...shared.agent.types import AgentJob, boot_time
from ...shared.attempt.runner import fault_boundary, job_id_text
from ...shared.attempt.state_machine import PolicySuspension
from ...shared.classad import ClassAd, literal
from ...shared.config import Config
from ...shared.config.settings import policy
from ...shared.config.settings import starter as settings
from ...shared.protocol.reports import Report
from ...shared.system.accounts import own_account
from .. import sandbox
from ..sandbox import SandboxFolder, SpareSandboxes
from ..staging.cache import InputCache
from ..staging.helpers import attempt_of_helper
from ..staging.shadow_link import TransferLink
from ..starter.allocation_end import AllocationEnd
from ..starter.launch import AdoptionRecord, Assignment
from ..starter.starter import Spawn, Starter, StarterListener, StarterServices
from ..universes.universes import Universes
from . import slot_states
from .heartbeats import HeartbeatSender
from .limit_enforcer import LimitEnforcer
from .resources import slots
from .resources.machine import ExecuteMachine
from .resources.machine_ad import may_be_added

if TYPE_CHECKING:
    from ..environments.store import EnvironmentStore

_BRIEF_JOB_SECONDS = 0.05
_REPEAT_SECONDS = 3  # between reports of a result that is not confirmed

SendReport = Callable[[str, Report], None]  # to a schedd's shadow


@dataclass
class _AttemptEntry:
    """An attempt in the `AttemptTable`."""

    starter: Starter
    report_due: float
    is_matched: bool  # it has inputs to fetch, and its schedd has not heard of it yet


class AttemptTable:
    """Every attempt from its start until its result is confirmed, and the slot that it has.

    `claims.ClaimManager` says when attempts come and go.
    """

    def __init__(
        self,
        machine: ExecuteMachine,
        heartbeats: HeartbeatSender,
        decisions: slot_states.PolicyDecisions,
        shadows: TransferLink,
        sandboxes: SandboxFolder,
        config: Config,
        send: SendReport,
        spawn: Spawn,
        allocation_end: AllocationEnd | None = None,
    ) -> None:
        self.past_cpu = 0.0  # the seconds used by attempts that have given up their slots
        self.limits = LimitEnforcer(machine.name, config, spawn, self.report)
        self.services = StarterServices(
            InputCache(sandboxes.cache_folder, self._disk_asked_for),
            self.limits.kernel.isolator,
            shadows,
            SpareSandboxes(spawn),
            Universes(config),
            spawn,
            self.environments,
            allocation_end,
        )
        self._environments_folder = sandboxes.environments_folder
        self._environments: EnvironmentStore | None = None
        self._machine = machine
        self._heartbeats = heartbeats
        self._decisions = decisions
        self._reports = ReportBatcher(send)
        self._entries: dict[tuple[str, int], _AttemptEntry] = {}
        self._in_slots: dict[Starter, None] = {}
        self._brief_jobs_until = 0.0  # till then, a new job is expected to end almost at once
        self.configure(config)

    def __iter__(self) -> Iterator[Starter]:
        """The attempts that have a slot."""
        return iter(self._in_slots)

    def __contains__(self, starter: Starter) -> bool:
        return starter in self._in_slots

    def unconfirmed(self) -> list[Starter]:
        """All attempts, even those that have ended and passed their slots on."""
        return [entry.starter for entry in self._entries.values()]

    def get(self, schedd: str, attempt: int) -> Starter | None:
        entry = self._entries.get((schedd, attempt))
        return entry.starter if entry else None

    def environments(self) -> "EnvironmentStore":
        from ..environments.store import EnvironmentStore  # few machines need it

        if self._environments is None:
            folder, promised = self._environments_folder, self._disk_asked_for
            self._environments = EnvironmentStore(folder, self._config, promised)
        return self._environments

    def configure(self, config: Config) -> None:
        self._config = config
        if self._environments:
            self._environments.configure(config)
        self.limits.configure(config)
        self.services.universes.configure(config)
        self.services.input_cache.configure(config)
        self._job_attrs = list(filter(may_be_added, config[policy.STARTD_JOB_ATTRS]))
        self._first_interval = config[settings.STARTER_INITIAL_UPDATE_INTERVAL]
        self._longest_interval = config[settings.STARTER_UPDATE_INTERVAL]
        for starter in self:
            self.advertise_retirement(starter)

    def add(
        self,
        listener: StarterListener,
        assignment: Assignment,
        job: ClassAd,
        agent: Agent,
        lease: float,
        record: AdoptionRecord | None = None,
    ) -> Starter:
        """Claim the slot, and set a starter going."""
        machine, claim = self._machine, assignment.claim
        copied = {name: literal(job.evaluate(name)) for name in self._job_attrs if name in job}
        attributes = slots.attributes_that_fit(copied, machine.ad) | slots.claim_attributes(
            assignment.schedd, assignment.attempt, job, claim.since
        )
        slot = ClassAd(machine.slots.occupy(claim, attributes), machine.ad)
        try:
            machine.slots.annotate(
                claim.name, slots.evaluated_claim_attributes(job, slot, claim.since)
            )
            cgroup = record.cgroup if record else ""
            confinement = self.limits.confinement(job, slot, claim, agent, cgroup)
            starter = Starter(
                self.services, listener, agent, assignment, job, slot, confinement, lease, record
            )
        except BaseException:
            machine.slots.release(claim, int(time()))  # the caller's fault boundary does the rest
            raise
        is_matched = not record and starter.staging.has_inputs
        entry = _AttemptEntry(starter, starter.accepted + self._first_interval, is_matched)
        self._entries[assignment.schedd, assignment.attempt] = entry
        self._in_slots[starter] = None
        if is_matched:
            self.update_slot(starter)
        if decision := self._decisions.by_job.get(starter.key):
            starter.runner.handle(PolicySuspension(decision.suspended))
        self._heartbeats.state.hold(assignment.schedd, assignment.attempt)
        self.services.spawn(starter.runner.run())
        return starter

    def free_slot(self, starter: Starter) -> None:
        del self._in_slots[starter]
        self._machine.slots.release(starter.assignment.claim, int(time()))
        self._decisions.by_job.pop(starter.key, None)
        self.past_cpu += starter.meter.cpu

    def remove(self, starter: Starter) -> None:
        """Forget an attempt that has no slot any more."""
        del self._entries[starter.assignment.schedd, starter.assignment.attempt]
        self._heartbeats.state.release(starter.assignment.schedd, starter.assignment.attempt)

    def claim_status(self, starter: Starter) -> slot_states.ClaimStatus:
        state, speed = starter.state, self._decisions.eviction_speed
        stage: slot_states.JobStage = "preparing" if state.phase == "input" else "running"
        if self._entry(starter).is_matched:
            stage = "matched"
        elif state.is_finished:
            stage = "finished"
        leaving: slot_states.Leaving = (
            "Killing" if state.is_killed else "Vacating" if state.stop else ""
        )
        return slot_states.ClaimStatus(stage, state.suspended_by_schedd, leaving, speed)

    def update_slot(self, starter: Starter) -> None:
        """Bring its slot's State and Activity up to date."""
        decision = self._decisions.by_job.get(starter.key, slot_states.UNDISTURBED)
        slot_state = slot_states.claimed_slot_state(decision, self.claim_status(starter))
        if self._machine.slots.enter(starter.assignment.claim.name, *slot_state, int(time())):
            self._heartbeats.send_soon()

    def advertise_retirement(self, starter: Starter) -> int:
        """Tell the negotiator when the job may be preempted, and return that time."""
        claim = starter.assignment.claim
        end = claim.since + slots.retirement_seconds(starter.job, starter.slot)
        self._machine.slots.annotate(claim.name, {"JobRetirementEnd": str(end)})
        return end

    def report(self, starter: Starter) -> None:
        """Tell the schedd what the attempt is doing, and show that in its slot's ad."""
        entry = self._entry(starter)
        entry.is_matched = False
        if starter.result:
            entry.report_due = boot_time() + _REPEAT_SECONDS
        if starter in self._in_slots:
            self._reports.send_now(starter)
            self.update_slot(starter)
        else:  # no slot waits for the answer
            self._reports.queue_result(starter)

    def report_start(self, starter: Starter) -> None:
        if boot_time() < self._brief_jobs_until:
            self._reports.queue_start(starter)
        else:
            self.report(starter)

    def report_all(self) -> None:
        for starter in self.unconfirmed():
            self.report(starter)

    def note_run_time(self, seconds: float) -> None:
        """A job has exited. After a brief one, the next jobs' starts are reported in batches."""
        if seconds < _BRIEF_JOB_SECONDS:
            self._brief_jobs_until = boot_time() + 2 * _BRIEF_JOB_SECONDS

    def measure_disk(self) -> None:
        """The input cache's disk is on offer to jobs, since the cache shrinks to make room."""
        if self._environments:
            self._environments.shrink_to_fit()
        cache = self.services.input_cache
        cache.shrink_to_fit()
        cached_kib = cache.index.stored // 1024
        self._machine.measure(cached_kib + sum(starter.meter.disk_kib for starter in self))

    def tick(self, now: float) -> None:
        """Enforce limits, and send the periodic reports that are due."""
        self.limits.tick(self, now)
        if self.services.input_cache.index.stored:
            self.services.input_cache.shrink_to_fit()
        for entry in self._entries.values():
            if now >= entry.report_due:
                age = now - entry.starter.accepted  # reports grow sparser as it grows older
                interval = min(max(self._first_interval, age / 2), self._longest_interval)
                entry.report_due = now + interval
                self.report(entry.starter)
                entry.starter.look_for_delayed_updates()

    def _entry(self, starter: Starter) -> _AttemptEntry:
        return self._entries[starter.assignment.schedd, starter.assignment.attempt]

    def _disk_asked_for(self) -> int:
        """In bytes, beyond what the jobs have been seen to use."""
        asked = ((s.job.integer("RequestDisk", target=s.slot), s.meter.disk_kib) for s in self)
        return 1024 * sum(max(0, requested - used) for requested, used in asked)


class ReportBatcher:
    """Sends the `AttemptTable`'s reports: at once, or in batches while jobs are brief."""

    def __init__(self, send: SendReport) -> None:
        self._send = send
        self._starts: dict[Starter, float] = {}
        self._results: dict[Starter, None] = {}
        self._timer: asyncio.TimerHandle | None = None

    def send_now(self, starter: Starter) -> None:
        """Results go first, so that a schedd never hears of two jobs in one slot."""
        self._starts.pop(starter, None)
        self._results.pop(starter, None)
        self._send_results()
        self._send(starter.assignment.schedd, starter.report())

    def queue_start(self, starter: Starter) -> None:
        """It is not sent at all if the job ends first, since a result tells of the start too."""
        self._starts[starter] = boot_time()
        self._start_timer()

    def queue_result(self, starter: Starter) -> None:
        self._starts.pop(starter, None)
        self._results[starter] = None
        self._start_timer()

    def _start_timer(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_BRIEF_JOB_SECONDS, self._send_due)

    def _send_due(self) -> None:
        self._timer = None
        self._send_results()
        due = boot_time() - _BRIEF_JOB_SECONDS
        for starter in [starter for starter, began in self._starts.items() if began <= due]:
            self.send_now(starter)
        if self._starts:
            self._start_timer()

    def _send_results(self) -> None:
        results, self._results = self._results, {}
        for starter in results:
            self._send(starter.assignment.schedd, starter.report())


log = structlog.get_logger()


class _AdoptableJob(NamedTuple):
    """A job that an agent holds, with the record that its starter left there."""

    agent: Agent
    held: AgentJob
    record: AdoptionRecord


async def adopt(
    agents: Agents,
    attempts: AttemptTable,
    listener: StarterListener,
    sandboxes: sandbox.SandboxFolder,
) -> None:
    """Take over what an earlier startd left: running jobs, unconfirmed results and sandboxes."""
    # Asking its own user's agent starts it, so that the first job need not wait for that.
    known = {agents.for_user(own_account()), *agents.existing()}
    found = [(agent, held) for agent in known for held in await agent.jobs()]
    # A job that has ended may have passed its slot and its cgroup on to a later one.
    jobs = sorted(_adoptable(found), key=lambda job: (job.held.exit is None, job.record.start.time))
    last_in_cgroup = {job.record.cgroup: job for job in jobs}
    for job in jobs:
        if last_in_cgroup[job.record.cgroup] is not job:
            job.record.cgroup = ""
        _adopt_job(job, attempts, listener)
    for agent, held in found:
        if (served := attempt_of_helper(held.key)) and not attempts.get(*served):
            agent.forget(held.key)
    if sandboxes.environments_folder.exists():
        attempts.environments().finish_adopting()
    adopted = attempts.unconfirmed()
    attempts.limits.sweep(adopted)
    unused = sandboxes.unused({starter.key for starter in adopted})
    attempts.services.spawn(remove_sandboxes(agents, unused))


def _adoptable(found: list[tuple[Agent, AgentJob]]) -> Iterator[_AdoptableJob]:
    for agent, held in found:
        if attempt_of_helper(held.key):
            continue
        if record := AdoptionRecord.from_bytes(held.note):
            yield _AdoptableJob(agent, held, record)
        else:
            log.warning("job_not_adopted", key=held.key, error="its note cannot be read")
            agent.forget(held.key)


def _adopt_job(found: _AdoptableJob, attempts: AttemptTable, listener: StarterListener) -> None:
    agent, held, record = found
    assignment = record.assignment
    # After an error its schedd finds the job missing, and matches it again.
    with fault_boundary(lambda _: agent.forget(held.key), attempt=assignment.attempt):
        job = ClassAd(record.job)
        for earlier in [s for s in attempts if s.assignment.claim.name == assignment.claim.name]:
            attempts.free_slot(earlier)
        starter = attempts.add(listener, assignment, job, agent, held.lease or 0.0, record)
        with starter.runner.killing_on_error():
            starter.adopt(held)
        about = {"schedd": assignment.schedd, "attempt": assignment.attempt}
        log.info("attempt_adopted", job=job_id_text(job), **about)


async def remove_sandboxes(agents: Agents, paths: list[str]) -> None:
    for path in paths:
        await sandbox.remove(agents.for_user(await sandbox.owner_of(path)), path)
