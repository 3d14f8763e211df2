"""Enforces the owner's policy (START, SUSPEND, PREEMPT and the rest), drains and preemption.

`slot_states` decides, and this module measures and acts. Decisions are saved for the next startd.
"""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Self

import structlog
from msgspec import field

from ...shared.agent.types import boot_time
from ...shared.attempt.records import StopReason, Stored, failure
from ...shared.attempt.state_machine import Kill, PolicySuspension, Vacate
from ...shared.classad import Attributes, ClassAd, is_true, literal
from ...shared.classad.limits import meter
from ...shared.config import Config
from ...shared.config.settings import policy as settings
from ...shared.config.settings import pool
from ...shared.job.execution import vacate_seconds
from ...shared.job.status import HoldCode
from ...shared.job.validation import MAX_ROUTINE_STEPS, costly_attribute, too_costly_reason
from ...shared.protocol.client.pool import ShutdownSpeed
from ...shared.protocol.reports import Hold
from ...shared.system.atomic import write_atomically
from ..probes import owner_activity
from ..starter.launch import Claim
from ..starter.starter import Starter
from . import slot_states
from .attempts import AttemptTable
from .heartbeats import HeartbeatSender
from .resources.machine import ExecuteMachine
from .resources.machine_ad import literals
from .resources.slots import retirement_seconds
from .slot_states import UNDISTURBED, DrainState, PolicyDecision, PolicyDecisions, SlotState

SHUTDOWN = StopReason("evicted", "the machine is shutting down")
_SIGNAL_AFTER_DRAIN = {"reconfig": signal.SIGHUP, "restart": signal.SIGTERM}
_VACATED_BY_ADMIN = StopReason("evicted", "an administrator ran condor_vacate")

log = structlog.get_logger()


class SavedPolicyState(Stored):
    """The `PolicyDecisions`, as they are kept in SPOOL across a restart."""

    drain: DrainState | None = None
    # By starter's key: the decision, and the slot's EnteredCurrentActivity.
    by_job: dict[str, tuple[PolicyDecision, int]] = field(default_factory=dict, name="standings")

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            found = cls.from_bytes(path.read_bytes())
        except FileNotFoundError:
            return cls()
        except OSError:
            found = None
        if found is None:
            log.warning("state_not_read", path=str(path))
        return found or cls()

    def save(self, path: Path, *, durably: bool) -> None:
        """A reboot ends the jobs, so only a drain has to be durable."""
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, self.to_bytes(), durable=durably)


class PolicyEnforcer:
    """Suspends and evicts jobs as the policy or a drain says, and sets free slots' states."""

    def __init__(
        self,
        machine: ExecuteMachine,
        heartbeats: HeartbeatSender,
        attempts: AttemptTable,
        decisions: PolicyDecisions,
        config: Config,
    ) -> None:
        """Loads the last startd's `decisions`. Call `resume` once its jobs are adopted."""
        self.inputs = PolicyInputs(machine, attempts, config)
        self.decisions = decisions
        self._machine = machine
        self._heartbeats = heartbeats
        self._attempts = attempts
        self._file = config[pool.SPOOL] / f"startd.{machine.name}.state"
        self._start_values: dict[str, object] = {}  # by slot: what START came to without a job
        self._saved = SavedPolicyState.load(self._file)
        decisions.by_job = {key: saved[0] for key, saved in self._saved.by_job.items()}
        if self._saved.drain:
            self._advertise_drain(self._saved.drain)

    def resume(self) -> None:
        """Keep the saved decisions about the jobs that were adopted, and drop the others."""
        adopted = {starter.key: starter for starter in self._attempts}
        by_job = self.decisions.by_job
        for key, (_, since) in self._saved.by_job.items():
            if starter := adopted.get(key):
                self._attempts.update_slot(starter)
                entered = {"EnteredCurrentActivity": str(since)}
                self._machine.slots.annotate(starter.assignment.claim.name, entered)
            else:
                by_job.pop(key, None)
        self.review()

    def tick(self) -> None:
        """Called every second. The default policy has nothing to check."""
        if self._machine.has_policy or self.decisions.eviction_speed or self.decisions.by_job:
            self.review()

    def review(self) -> None:
        """Evaluate the policy for every slot, and act on it."""
        now = time.time()
        self.inputs.refresh(now)
        self._review_jobs(now)
        self._review_free_slots(self._machine.slots.names())

    def slot_freed(self, claim: Claim) -> None:
        if self.decisions.drain:
            self._review_free_slots(self._machine.slots.names())
        elif self._machine.has_policy:
            self._review_free_slots([self._machine.slots.name_of(claim.slot)])

    def set_drain(self, drain: DrainState | None) -> None:
        """Raises OSError, and changes nothing, if it cannot be stored."""
        self._state_to_save(drain).save(self._file, durably=True)
        self._advertise_drain(drain)
        log.info("drain_changed", speed=drain and drain.speed, reason=drain and drain.reason)
        self.review()
        self._heartbeats.send_now()

    def wind_down(self, speed: ShutdownSpeed | None) -> None:
        """Take no more jobs, and evict them as a drain would unless peaceful. None undoes it."""
        self.decisions.shutdown = None if speed == "peaceful" else speed
        if self._machine.is_closed != bool(speed):
            self._machine.set_closed(bool(speed))
            self._heartbeats.send_now()
        self.review()

    def vacate_by_admin(self, starters: list[Starter], *, at_once: bool) -> None:
        by_job = self.decisions.by_job
        for starter in starters:
            if at_once and not starter.state.is_finished:
                starter.runner.handle(Kill(_VACATED_BY_ADMIN))
            decision = by_job.get(starter.key, UNDISTURBED)
            by_job[starter.key] = decision._replace(vacated_by_admin=True)
        self.review()
        self._save()

    def preempt(self, starter: Starter, reason: str) -> None:
        """Evict a job for the negotiator, if its retirement is over. If not, it may ask again."""
        with starter.runner.killing_on_error():
            # A finished job's slot may have gone to a job of the backlog.
            has_slot = starter in self._attempts and not starter.result
            has_retired = has_slot and time.time() >= self._attempts.advertise_retirement(starter)
            if has_retired and not starter.state.is_finished:
                starter.runner.handle(Vacate(StopReason("evicted", reason)))
        self._attempts.report(starter)

    def _review_jobs(self, now: float) -> None:
        slots = {each: self._machine.claimed_slot(each.assignment.claim) for each in self._attempts}
        left: dict[Starter, int] = {}
        costly: set[str] = set()  # users whose other jobs wait for the next review
        for starter, slot in slots.items():
            if starter.state.is_active and not starter.state.stop and _user(starter) not in costly:
                with _cost_checked(starter, costly):
                    left[starter] = retirement_seconds(starter.job, slot) - starter.run_seconds(now)
        longest = max(left.values(), default=0)
        before = dict(self.decisions.by_job)
        for starter, slot in slots.items():
            if _user(starter) not in costly:
                with _cost_checked(starter, costly):
                    self._review_job(starter, slot, left.get(starter, 0), longest)
        if self.decisions.by_job != before:
            self._save()

    def _review_job(self, starter: Starter, slot: ClassAd, left: int, longest: int) -> None:
        """`left` is what remains of its retirement, and `longest` of any job's."""
        is_true_here = partial(_is_true, slot, starter.job)

        def has_retired(decision: PolicyDecision) -> bool:
            # A drain waits for the last job anyway. The vacate time comes out of the retirement.
            seconds = left if decision.preempted or decision.vacated_by_admin else longest
            is_gentle = slot_states.gets_vacate_time(decision, is_true_here)
            return seconds <= (vacate_seconds(starter.job, slot) if is_gentle else 0)

        by_job = self.decisions.by_job
        before = by_job.get(starter.key, UNDISTURBED)
        status = self._attempts.claim_status(starter)
        decision, leaving = slot_states.apply_policy(before, status, is_true_here, has_retired)
        if (decision, leaving) == (before, status.leaving):
            self._attempts.update_slot(starter)
            return
        by_job[starter.key] = decision
        if decision == UNDISTURBED:
            del by_job[starter.key]
        if leaving:
            reason = self._stop_reason(decision, slot, starter.job)
            starter.runner.handle(Vacate(reason) if leaving == "Vacating" else Kill(reason))
        else:
            starter.runner.handle(PolicySuspension(decision.suspended))
        self._attempts.report(starter)
        status = self._attempts.claim_status(starter)
        state, activity = slot_states.claimed_slot_state(decision, status)
        about = {"job": slot.string("JobId"), "attempt": starter.assignment.attempt}
        log.info("slot_changed", slot=slot.string("Name"), state=state, activity=activity, **about)

    def _stop_reason(self, decision: PolicyDecision, slot: ClassAd, job: ClassAd) -> StopReason:
        if decision.preempted and _is_true(slot, job, "WANT_HOLD"):
            why = slot.string("WANT_HOLD_REASON", "its WANT_HOLD was true", target=job)
            subcode = slot.integer("WANT_HOLD_SUBCODE", target=job)
            reason = f"Error from {slot.string('Name')}: {why}"
            return failure(reason, Hold(HoldCode.STARTD_HELD_JOB.value, subcode, reason))
        if decision.preempted:
            return StopReason("evicted", "the machine's PREEMPT was true")
        if (drain := self.decisions.drain) and not decision.vacated_by_admin:
            return StopReason("evicted", f"the machine is draining: {drain.reason}")
        return _VACATED_BY_ADMIN if decision.vacated_by_admin else SHUTDOWN

    def _review_free_slots(self, names: list[str]) -> None:
        is_empty = not any(self._attempts)
        for name in names:
            # A slot that stops being drained passes through the Owner state.
            if self._review_free_slot(name, is_empty):
                self._review_free_slot(name, is_empty)
                self._machine.publish()
                self._heartbeats.send_now()
        if (drain := self.decisions.drain) and is_empty and drain.then != "stay":
            self._finish_drain(drain)

    def _review_free_slot(self, name: str, is_empty: bool) -> bool:
        """Return whether the negotiator should consider the slot again."""
        if (slot := self._machine.free_slot(name)) is None:
            return False
        state = slot_states.free_slot_state(
            SlotState(slot.string("State"), slot.string("Activity")),
            partial(_is_true, slot, None),
            draining=bool(self.decisions.drain),
            machine_is_empty=is_empty,
        )
        if moved := self._machine.slots.enter(name, *state, int(time.time())):
            log.info("slot_changed", slot=name, state=state.state, activity=state.activity)
        before, self._start_values[name] = self._start_values.get(name), slot.evaluate("Start")
        return moved or before != self._start_values[name]

    def _finish_drain(self, drain: DrainState) -> None:
        try:
            self.set_drain(None)
        except OSError as error:
            log.warning("state_not_saved", error=str(error))
            return
        if drain.then in _SIGNAL_AFTER_DRAIN:
            signal.raise_signal(_SIGNAL_AFTER_DRAIN[drain.then])

    def _advertise_drain(self, drain: DrainState | None) -> None:
        self.decisions.drain = drain
        attributes: dict[str, object] = {"LastDrainStopTime": int(time.time())}
        if drain:
            attributes = {
                "Requirements": False,
                "Draining": True,
                "DrainReason": drain.reason,
                "DrainingRequestId": drain.id,
                "LastDrainStartTime": drain.since,
            }
        self._machine.set_drain(literals(attributes))

    def _state_to_save(self, drain: DrainState | None) -> SavedPolicyState:
        by_job = {}
        for starter in self._attempts:
            if decision := self.decisions.by_job.get(starter.key):
                slot = self._machine.claimed_slot(starter.assignment.claim)
                by_job[starter.key] = decision, slot.integer("EnteredCurrentActivity")
        return SavedPolicyState(drain, by_job)

    def _save(self) -> None:
        drain = self.decisions.drain
        try:
            self._state_to_save(drain).save(self._file, durably=bool(drain))
        except OSError as error:  # a full disk must not keep the owner waiting
            log.warning("state_not_saved", error=str(error))


def kill_if_costly(starter: Starter) -> bool:
    """After a costly evaluation: kill and hold the job if one of its attributes is the cause."""
    if starter.state.is_killed or starter.state.is_finished:
        return False
    if name := costly_attribute(starter.job, starter.slot, MAX_ROUTINE_STEPS):
        reason = too_costly_reason(name)
        starter.runner.handle(Kill(failure(reason, Hold(HoldCode.TOO_COSTLY.value, 0, reason))))
    return name is not None


@contextmanager
def _cost_checked(starter: Starter, costly_users: set[str]) -> Iterator[None]:
    """For evaluating the policy against one job, which is killed if that fails or is costly."""
    with starter.runner.killing_on_error():
        steps = meter.steps
        yield
        if meter.steps - steps > MAX_ROUTINE_STEPS and kill_if_costly(starter):
            costly_users.add(_user(starter))


def _user(starter: Starter) -> str:
    return starter.job.short_string("User")


def _is_true(slot: ClassAd, job: ClassAd | None, name: str) -> bool:
    return is_true(slot.evaluate(name, job))


_KIB_PER_MIB = 1024


class PolicyInputs:
    """Keeps attributes such as KeyboardIdle and LoadAvg up to date in the slots' ads."""

    def __init__(self, machine: ExecuteMachine, attempts: AttemptTable, config: Config) -> None:
        self._machine = machine
        self._attempts = attempts
        self._devices = owner_activity.DeviceActivity()
        self._logind = owner_activity.Logind()
        self._load = owner_activity.LoadAverage(self._reading())
        self._busy_since: dict[str, int] = {}  # by slot
        self._shared: Attributes = {}
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._console = config[settings.CONSOLE_DEVICES]
        self._terminals = [*config[settings.TERMINAL_DEVICES], *self._console]
        self._console_devices = owner_activity.DeviceActivity()
        self._uses_logind = config[settings.USE_LOGIND]
        self._shared_names = config[settings.STARTD_SLOT_ATTRS]

    async def ask_logind(self) -> None:
        if self._uses_logind:
            await self._logind.ask(time.time())

    def sample_load(self) -> None:
        self._load.record(self._reading())

    def refresh(self, now: float) -> None:
        """Update the startd's own copy of the ads. The pool sees the values at intervals."""
        other, jobs = self._load.other, self._load.jobs
        loads = {"LoadAvg": other, "TotalCondorLoadAvg": jobs, "TotalLoadAvg": other + jobs}
        rounded = {name: round(load, 2) for name, load in loads.items()}
        self._machine.set_unpublished(literals({**rounded, **self._idleness(now)}))
        for starter in self._attempts:
            self._describe_job(starter, now)
        self._split_load(other, int(now))
        if self._shared_names:
            self._share_among_slots()

    def _reading(self) -> owner_activity.CpuReading:
        now = boot_time()
        current = (each.meter.cpu_by(now, each.state.phase == "running") for each in self._attempts)
        return owner_activity.CpuReading(
            now, owner_activity.busy_seconds(), self._attempts.past_cpu + sum(current)
        )

    def _idleness(self, now: float) -> dict[str, object]:
        graphical = self._logind.latest if self._uses_logind else owner_activity.LastUse()
        booted = now - boot_time()
        console = max(self._console_devices.last_use(self._console, now), graphical.at_console)
        keyboard = max(self._devices.last_use(self._terminals, now), graphical.anywhere)
        return {
            "KeyboardIdle": max(0, int(now - (keyboard or booted))),
            "ConsoleIdle": max(0, int(now - (console or booted))),
        }

    def _describe_job(self, starter: Starter, now: float) -> None:
        meter, ran = starter.meter, starter.run_seconds(now)
        cores = round(meter.load, 2) if starter.state.phase == "running" else 0.0
        attributes: dict[str, object] = {
            "CondorLoadAvg": cores,
            "CpusUsage": cores,
            "TotalJobRunTime": ran,
            "TotalJobSuspendTime": int(meter.suspended_seconds(now)),
            "RetirementTimeRemaining": max(0, retirement_seconds(starter.job, starter.slot) - ran),
            "DiskUsage": meter.disk_kib,
        }
        if kib := meter.latest.peak_memory_kib:
            attributes.update(
                ImageSize=kib, ResidentSetSize=kib, MemoryUsage=-(-kib // _KIB_PER_MIB)
            )
        self._machine.slots.annotate(starter.assignment.claim.name, literals(attributes))

    def _split_load(self, other: float, now: int) -> None:
        """Other work counts against free cores first, so that it disturbs few jobs."""
        slots = self._machine.slots
        ads = sorted(self._slot_ads(), key=lambda ad: ("JobId" in ad, ad.integer("SlotID")))
        busy_since = {}
        shares = owner_activity.split_load(other, [ad.integer("Cpus") for ad in ads])
        for ad, share in zip(ads, shares, strict=True):
            name = ad.string("Name")
            # A partitionable slot's free cores come and go, so it stands for the whole machine.
            load = other if "PartitionableSlot" in ad else share + ad.real("CondorLoadAvg")
            attributes = {"LoadAvg": literal(round(load, 2))}
            ad.update(attributes)
            if is_busy := ad.boolean("CpuBusy"):
                busy_since[name] = self._busy_since.get(name, now)
            attributes.update(
                CpuIsBusy=literal(is_busy), CpuBusyTime=str(now - busy_since.get(name, now))
            )
            slots.annotate(name, attributes)
        self._busy_since = busy_since

    def _share_among_slots(self) -> None:
        shared = {
            f"slot{ad.integer('SlotID')}_{name}": literal(ad.evaluate(name))
            for ad in self._slot_ads()
            for name in self._shared_names
            if "DynamicSlot" not in ad
        }
        self._machine.set_unpublished(shared)
        if shared != self._shared:
            self._shared = shared
            self._machine.publish()

    def _slot_ads(self) -> list[ClassAd]:
        return [ClassAd(own, self._machine.ad) for own in self._machine.slots.ads()]
