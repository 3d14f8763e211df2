"""The attempts that the machine holds: their slots, their starters, and reports on them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import time

import structlog

from ...shared.agent.client import Agent
from ...shared.agent.types import boot_time
from ...shared.classad import ClassAd, literal
from ...shared.client.requests import Speed
from ...shared.config import Config
from ...shared.config.settings import policy
from ...shared.config.settings import starter as settings
from ...shared.daemon.logs import is_debugging
from ...shared.protocol.reports import Ended, Report
from ..containment.warden import Warden
from ..staging import InputCache, Shadows
from ..starter.assignment import Assignment, Claim, Note
from ..starter.host import Spawn
from ..starter.meter import report_gap
from ..starter.sandbox import Sandboxes
from ..starter.spares import Spares
from ..starter.starter import Starter
from ..starter.verdict import LEASE_EXPIRED
from ..universes.universes import Universes
from . import states
from .ledger import Ledger
from .machine import Machine
from .machine_ad import may_be_added
from .preemption import advertise_retirement
from .reporter import FLEETING_SECONDS, Reporter
from .tenants import as_room_allows, tenancy_attributes, tenant_attributes

_REPEAT_SECONDS = 3

log = structlog.get_logger()


@dataclass
class _Entry:
    starter: Starter
    accepted: float
    due: float  # when to report on it next
    is_matched: bool  # it has inputs to fetch, and its schedd has not heard of it yet
    has_ended: bool = False


class Attempts:
    def __init__(
        self,
        machine: Machine,
        ledger: Ledger,
        shadows: Shadows,
        sandboxes: Sandboxes,
        config: Config,
        *,
        send: Callable[[str, Report], None],
        freed: Callable[[], None],
        changed: Callable[[], None],
        spawn: Spawn,
    ) -> None:
        """`send` takes a report to a schedd's shadow.

        `freed` asks for a heartbeat at once, and `changed` for one before long.
        """
        self.shadows = shadows
        self.spares = Spares(spawn)
        self.input_cache = InputCache(sandboxes.cache_folder, self._disk_asked_for)
        self.spawn = spawn
        self.past_cpu = 0.0  # the seconds that released attempts used
        # These three are the steward's.
        self.standings: dict[str, states.Standing] = {}  # by starter's key; few jobs have one
        self.drain: Speed | None = None
        self.on_release: Callable[[Claim], None] = lambda _: None
        # These two are the intake's. Each may free the slot for a job of the backlog.
        self.on_end: Callable[[Starter], None] = lambda _: None
        self.on_leaving: Callable[[Starter], None] = lambda _: None
        self._machine = machine
        self._ledger = ledger
        self._reporter = Reporter(send)
        self._freed = freed
        self._changed = changed
        self._entries: dict[tuple[str, int], _Entry] = {}
        self._tenants: dict[Starter, None] = {}
        self._fleeting_until = 0.0  # while jobs here end almost as they start
        self.warden = Warden(machine.name, config, spawn, self.report)
        self.isolator = self.warden.facilities.isolator
        self.universes = Universes(config)
        self.configure(config)

    def __iter__(self) -> Iterator[Starter]:
        """Those that have a slot."""
        return iter(self._tenants)

    def __contains__(self, starter: Starter) -> bool:
        return starter in self._tenants

    def unconfirmed(self) -> list[Starter]:
        """Also those that have ended and passed their slots on."""
        return [entry.starter for entry in self._entries.values()]

    def configure(self, config: Config) -> None:
        self.warden.configure(config)
        self.universes.configure(config)
        self.input_cache.configure(config)
        self._copied = list(filter(may_be_added, config[policy.STARTD_JOB_ATTRS]))
        self._first_gap = config[settings.STARTER_INITIAL_UPDATE_INTERVAL]
        self._longest_gap = config[settings.STARTER_UPDATE_INTERVAL]
        self._keep_seconds = config[settings.KEEP_RESULT_AFTER_LEASE]
        for starter in self:
            advertise_retirement(starter, self._machine.slots)

    def get(self, schedd: str, attempt: int) -> Starter | None:
        entry = self._entries.get((schedd, attempt))
        return entry.starter if entry else None

    def begin(
        self,
        assignment: Assignment,
        job: ClassAd,
        agent: Agent,
        lease: float,
        note: Note | None = None,
    ) -> Starter:
        slots, claim, now = self._machine.slots, assignment.claim, boot_time()
        tenant = tenant_attributes(assignment.schedd, assignment.attempt, job, claim.since)
        copied = {name: literal(job.evaluate(name)) for name in self._copied if name in job}
        tenant = as_room_allows(copied, self._machine.ad) | tenant
        slot = ClassAd(slots.occupy(claim, tenant), self._machine.ad)
        try:
            slots.annotate(claim, tenancy_attributes(job, slot, claim.since))
            cell = self.warden.cell(job, slot, claim, agent, note.cgroup if note else "")
            starter = Starter(self, agent, assignment, job, slot, cell, lease, note)
            is_matched = not note and starter.staging.has_inputs
        except Exception:
            slots.release(claim, int(time()))  # the caller's fault boundary does the rest
            raise
        entry = _Entry(starter, now, now + self._first_gap, is_matched)
        self._entries[assignment.schedd, assignment.attempt] = entry
        self._tenants[starter] = None
        if entry.is_matched:
            self.show(starter)
        if standing := self.standings.get(starter.key):
            starter.pause(standing.suspended)
        self._ledger.hold(assignment.schedd, assignment.attempt)
        self.spawn(starter.run())
        return starter

    def facts(self, starter: Starter) -> states.Facts:
        entry = self._entries[starter.assignment.schedd, starter.assignment.attempt]
        stage = "matched" if entry.is_matched else starter.stage
        return states.Facts(stage, starter.is_frozen, starter.leaving, self.drain)

    def show(self, starter: Starter) -> None:
        """Bring its slot's State and Activity up to date."""
        standing = self.standings.get(starter.key, states.WELCOME)
        shown = states.occupied(standing, self.facts(starter))
        if self._machine.slots.enter(starter.assignment.claim.name, *shown, int(time())):
            self._changed()

    def report_start(self, starter: Starter) -> None:
        if boot_time() < self._fleeting_until:
            self._reporter.start_unless_brief(starter)
        else:
            self.report(starter)

    def report(self, starter: Starter) -> None:
        assignment = starter.assignment
        entry = self._entries[assignment.schedd, assignment.attempt]
        entry.is_matched = False
        if starter.ended:
            entry.due = boot_time() + _REPEAT_SECONDS
            if not entry.has_ended:
                self._note_end(entry, starter.ended)
        if starter in self._tenants:
            self._reporter.at_once(starter)
            self.show(starter)
        else:  # no slot waits for the answer
            self._reporter.end_with_others(starter)

    def report_all(self) -> None:
        for starter in self.unconfirmed():
            self.report(starter)

    def free_slot(self, starter: Starter) -> None:
        del self._tenants[starter]
        self._machine.slots.release(starter.assignment.claim, int(time()))
        self.standings.pop(starter.key, None)
        self.past_cpu += starter.meter.cpu
        self.on_release(starter.assignment.claim)

    def release(self, starter: Starter) -> None:
        assignment = starter.assignment
        is_routine = starter not in self._tenants  # it exited, and its slot went to one like it
        self.on_leaving(starter)
        if starter in self._tenants:
            self.free_slot(starter)
            self._freed()
        else:
            self._changed()
        del self._entries[assignment.schedd, assignment.attempt]
        self._ledger.release(assignment.schedd, assignment.attempt)
        assert starter.ended is not None
        if starter.ended.outcome == "broken":  # if the disk is full, the job should not come back
            self.measure()
        if is_routine and not is_debugging():
            return
        log.info(
            "attempt_ended",
            job=f"{starter.job.integer('ClusterId')}.{starter.job.integer('ProcId')}",
            attempt=assignment.attempt,
            schedd=assignment.schedd,
            outcome=starter.ended.outcome,
            reason=starter.ended.reason,
        )

    def measure(self) -> None:
        """The cache's disk is on offer to jobs, since it gives way to them."""
        self.input_cache.make_way()
        cached_kib = self.input_cache.index.stored // 1024
        self._machine.measure(cached_kib + sum(starter.meter.disk_kib for starter in self))

    def _disk_asked_for(self) -> int:
        """In bytes, beyond what the jobs have been seen to use."""
        asked = ((s.job.integer("RequestDisk", target=s.slot), s.meter.disk_kib) for s in self)
        return 1024 * sum(max(0, requested - used) for requested, used in asked)

    def tick(self, now: float) -> None:
        """End what has outstayed its lease, and report on what is due."""
        self.warden.tick(self, now)
        if self.input_cache.index.stored:
            self.input_cache.make_way()
        for entry in list(self._entries.values()):
            starter = entry.starter
            # The agent ends a running job. A finished one's outputs may yet be wanted.
            if starter.phase == "input" and now >= starter.lease:
                starter.kill(LEASE_EXPIRED)
            # The lease of a job that had ended when it was adopted may be long past.
            overdue = now - max(starter.lease, entry.accepted)
            if overdue >= 0 and starter.stage == "finished":
                self._keep_result(starter, overdue)
            if now < entry.due:
                continue
            entry.due = now + report_gap(now - entry.accepted, self._first_gap, self._longest_gap)
            self.report(starter)

    def _keep_result(self, starter: Starter, overdue: float) -> None:
        """Its schedd is away. If the result is dropped, that runs the job again on its return."""
        if overdue >= self._keep_seconds:
            starter.kill(LEASE_EXPIRED)
            starter.confirm()
        # A slot user's next job could read the files.
        elif starter in self._tenants and not starter.cell.is_dedicated:
            self.free_slot(starter)
            self._freed()

    def _note_end(self, entry: _Entry, ended: Ended) -> None:
        entry.has_ended, starter = True, entry.starter
        if ended.exit and starter.meter.latest.seconds < FLEETING_SECONDS:
            self._fleeting_until = boot_time() + 2 * FLEETING_SECONDS
        # The report may be as cut off as the renewals were, while heartbeats get through.
        if ended.reason == LEASE_EXPIRED.reason:
            self._ledger.release(starter.assignment.schedd, starter.assignment.attempt)
            self._freed()
        self.on_end(starter)
