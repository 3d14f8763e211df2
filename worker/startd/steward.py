"""Carrying out the owner's policy and a drain: `states` decides, and this acts."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import structlog

from ...shared.classad import ClassAd, is_true
from ...shared.classad.limits import meter
from ...shared.config import Config
from ...shared.config.settings import pool
from ...shared.job.cost import MAX_ROUTINE_STEPS, costly_attribute, too_costly
from ...shared.job.hold_codes import HoldCode
from ...shared.job.terms import vacate_seconds
from ...shared.protocol.reports import Hold
from ..starter.assignment import Claim
from ..starter.starter import Starter
from ..starter.verdict import Verdict
from . import states
from .attempts import Attempts
from .machine import Machine
from .machine_ad import literals
from .memory import Draining, Memory
from .preemption import retirement_seconds
from .senses import Senses
from .states import Shown, Standing

_AFTER_DRAIN = {"reconfig": signal.SIGHUP, "restart": signal.SIGTERM}
_DISMISSED = Verdict("evicted", "an administrator ran condor_vacate")

log = structlog.get_logger()


class Steward:
    def __init__(
        self, machine: Machine, attempts: Attempts, config: Config, changed: Callable[[], None]
    ) -> None:
        """Made before jobs are adopted, and followed by `take_over`."""
        self.senses = Senses(machine, attempts, config)
        self.drain: Draining | None = None
        self._machine = machine
        self._attempts = attempts
        self._changed = changed
        self._file = config[pool.SPOOL] / f"startd.{machine.name}.state"
        self._openness: dict[str, object] = {}  # by slot: what START came to without a job
        self._inherited = Memory.load(self._file)
        attempts.standings = {key: kept[0] for key, kept in self._inherited.standings.items()}
        attempts.on_release = self._released
        if self._inherited.drain:
            self._show_drain(self._inherited.drain)

    def take_over(self) -> None:
        inherited, self._attempts.standings = self._attempts.standings, {}
        for starter in self._attempts:
            if starter.key in inherited:
                standing, since = self._inherited.standings[starter.key]
                self._attempts.standings[starter.key] = standing
                self._attempts.show(starter)
                entered = {"EnteredCurrentActivity": str(since)}
                self._machine.slots.annotate(starter.assignment.claim, entered)
        self.review()

    def tick(self) -> None:
        """Called every second. The default policy has nothing to look for."""
        if self._machine.has_policy or self.drain or self._attempts.standings:
            self.review()

    def review(self) -> None:
        now = time.time()
        self.senses.refresh(now)
        self._review_jobs(now)
        self._review_vacancies(self._machine.slots.names(), int(now))

    def set_drain(self, drain: Draining | None) -> None:
        """Raises OSError, and changes nothing, if it cannot be stored."""
        self._memory(drain).save(self._file, durably=True)
        self._show_drain(drain)
        log.info("drain_changed", speed=drain and drain.speed, reason=drain and drain.reason)
        self.review()
        self._changed()

    def dismiss(self, starters: list[Starter], *, at_once: bool) -> None:
        standings = self._attempts.standings
        for starter in starters:
            if at_once and starter.stage != "finished":
                starter.kill(_DISMISSED)
            standing = standings.get(starter.key, states.WELCOME)
            standings[starter.key] = standing._replace(dismissed=True)
        self.review()
        self._remember()

    def _review_jobs(self, now: float) -> None:
        slots = {each: self._machine.claimed_slot(each.assignment.claim) for each in self._attempts}
        left: dict[Starter, int] = {}
        costly: set[str] = set()  # users whose other jobs wait for the next review
        for starter, slot in slots.items():
            if starter.stage == "running" and not starter.leaving and _user(starter) not in costly:
                with _cost_checked(starter, costly):
                    left[starter] = retirement_seconds(starter.job, slot) - starter.run_seconds(now)
        longest = max(left.values(), default=0)
        before = dict(self._attempts.standings)
        for starter, slot in slots.items():
            if _user(starter) not in costly:
                with starter.fault_boundary(), _cost_checked(starter, costly):
                    self._review_job(starter, slot, left.get(starter, 0), longest)
        if self._attempts.standings != before:
            self._remember()

    def _review_job(self, starter: Starter, slot: ClassAd, left: int, longest: int) -> None:
        """`left` is what remains of its retirement, and `longest` of any job's."""
        holds = partial(_holds, slot, starter.job)

        def has_retired(standing: Standing) -> bool:
            # A drain waits for the last job anyway. The time to save comes out of the retirement.
            seconds = left if standing.unwanted or standing.dismissed else longest
            saves = states.gets_time_to_save(standing, holds)
            return seconds <= (vacate_seconds(starter.job, slot) if saves else 0)

        before = self._attempts.standings.get(starter.key, states.WELCOME)
        facts = self._attempts.facts(starter)
        standing, leaving = states.step(before, facts, holds, has_retired)
        if (standing, leaving) == (before, facts.leaving):
            self._attempts.show(starter)
            return
        self._attempts.standings[starter.key] = standing
        if standing == states.WELCOME:
            del self._attempts.standings[starter.key]
        if leaving:
            verdict = self._verdict(standing, slot, starter.job)
            (starter.vacate if leaving == "Vacating" else starter.kill)(verdict)
        else:
            starter.pause(standing.suspended)
        self._attempts.report(starter)
        state, activity = states.occupied(standing, self._attempts.facts(starter))
        about = {"job": slot.string("JobId"), "attempt": starter.assignment.attempt}
        log.info("slot_changed", slot=slot.string("Name"), state=state, activity=activity, **about)

    def _verdict(self, standing: Standing, slot: ClassAd, job: ClassAd) -> Verdict:
        if standing.unwanted and _holds(slot, job, "WANT_HOLD"):
            why = slot.string("WANT_HOLD_REASON", "its WANT_HOLD was true", target=job)
            subcode = slot.integer("WANT_HOLD_SUBCODE", target=job)
            reason = f"Error from {slot.string('Name')}: {why}"
            return Verdict("failed", reason, Hold(HoldCode.STARTD_HELD_JOB.value, subcode, reason))
        if standing.unwanted:
            return Verdict("evicted", "the machine's PREEMPT was true")
        if self.drain and not standing.dismissed:
            return Verdict("evicted", f"the machine is draining: {self.drain.reason}")
        return _DISMISSED

    def _released(self, claim: Claim) -> None:
        slots = self._machine.slots
        if self.drain:
            self._review_vacancies(slots.names(), int(time.time()))
        elif self._machine.has_policy:
            self._review_vacancies([slots.name_of(claim.slot)], int(time.time()))

    def _review_vacancies(self, names: list[str], now: int) -> None:
        is_empty = not any(self._attempts)
        for name in names:
            # A slot that stops being drained passes through the Owner state.
            if self._review_vacancy(name, is_empty, now):
                self._review_vacancy(name, is_empty, now)
                self._machine.publish()
                self._changed()
        if self.drain and is_empty and self.drain.then != "stay":
            self._finish_drain(self.drain)

    def _review_vacancy(self, name: str, is_empty: bool, now: int) -> bool:
        """True if the negotiator should look at the slot again."""
        if (slot := self._machine.free_slot(name)) is None:
            return False
        before = Shown(slot.string("State"), slot.string("Activity"))
        holds = partial(_holds, slot, None)
        shown = states.vacant(before, holds, draining=bool(self.drain), machine_is_empty=is_empty)
        if moved := self._machine.slots.enter(name, *shown, now):
            log.info("slot_changed", slot=name, state=shown.state, activity=shown.activity)
        openness, self._openness[name] = self._openness.get(name), slot.evaluate("Start")
        return moved or openness != self._openness[name]

    def _finish_drain(self, drain: Draining) -> None:
        try:
            self.set_drain(None)
        except OSError as error:
            log.warning("state_not_saved", error=str(error))
            return
        if drain.then in _AFTER_DRAIN:
            signal.raise_signal(_AFTER_DRAIN[drain.then])

    def _show_drain(self, drain: Draining | None) -> None:
        self.drain = drain
        self._attempts.drain = drain.speed if drain else None
        facts: dict[str, object] = {"LastDrainStopTime": int(time.time())}
        if drain:
            facts = {
                "Requirements": False,
                "Draining": True,
                "DrainReason": drain.reason,
                "DrainingRequestId": drain.id,
                "LastDrainStartTime": drain.since,
            }
        self._machine.set_drain(literals(facts))

    def _memory(self, drain: Draining | None) -> Memory:
        standings = {}
        for starter in self._attempts:
            if standing := self._attempts.standings.get(starter.key):
                slot = self._machine.claimed_slot(starter.assignment.claim)
                standings[starter.key] = standing, slot.integer("EnteredCurrentActivity")
        return Memory(drain, standings)

    def _remember(self) -> None:
        try:
            self._memory(self.drain).save(self._file, durably=bool(self.drain))
        except OSError as error:  # a full disk must not keep the owner waiting
            log.warning("state_not_saved", error=str(error))


def kill_if_costly(starter: Starter) -> bool:
    """For a job whose review was costly. If that is its own doing, it is killed and held."""
    if starter.is_doomed or starter.stage == "finished":
        return False
    if name := costly_attribute(starter.job, starter.slot, MAX_ROUTINE_STEPS):
        reason = too_costly(name)
        starter.kill(Verdict("failed", reason, Hold(HoldCode.TOO_COSTLY.value, 0, reason)))
    return name is not None


@contextmanager
def _cost_checked(starter: Starter, costly_users: set[str]) -> Iterator[None]:
    steps = meter.steps
    yield
    if meter.steps - steps > MAX_ROUTINE_STEPS and kill_if_costly(starter):
        costly_users.add(_user(starter))


def _user(starter: Starter) -> str:
    return starter.job.short_string("User")


def _holds(slot: ClassAd, job: ClassAd | None, name: str) -> bool:
    return is_true(slot.evaluate(name, job))
