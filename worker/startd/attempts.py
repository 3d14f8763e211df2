"""The attempts that the machine holds: their slots, their starters, and reports on them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import time

import structlog

from ...shared.agent.client import Agent
from ...shared.agent.types import boot_time
from ...shared.classad import ClassAd, literal
from ...shared.config import Config
from ...shared.config.settings import starter as settings
from ...shared.protocol.reports import Report
from ..containment.warden import Warden
from ..staging import Shadows
from ..starter.assignment import Assignment, Note
from ..starter.meter import report_gap
from ..starter.starter import Spawn, Starter
from ..starter.verdict import LEASE_EXPIRED
from .ledger import Ledger
from .machine import Machine
from .preemption import advertise_retirement
from .slots import tenant_attributes

_REPEAT_SECONDS = 3

log = structlog.get_logger()


@dataclass
class _Entry:
    starter: Starter
    accepted: float
    due: float  # when to report on it next


class Attempts:
    def __init__(
        self,
        machine: Machine,
        ledger: Ledger,
        shadows: Shadows,
        config: Config,
        *,
        send: Callable[[str, Report], None],
        changed: Callable[[], None],
        spawn: Spawn,
    ) -> None:
        """`send` takes a report to a schedd's shadow; `changed` asks for a heartbeat."""
        self.shadows = shadows
        self.spawn = spawn
        self._machine = machine
        self._ledger = ledger
        self._send = send
        self._changed = changed
        self._entries: dict[tuple[str, int], _Entry] = {}
        self.warden = Warden(machine.name, config, spawn, self._measured)
        self.configure(config)

    def __iter__(self) -> Iterator[Starter]:
        return (entry.starter for entry in self._entries.values())

    def configure(self, config: Config) -> None:
        self.warden.configure(config)
        self._first_gap = config[settings.STARTER_INITIAL_UPDATE_INTERVAL]
        self._longest_gap = config[settings.STARTER_UPDATE_INTERVAL]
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
        slot = ClassAd(slots.occupy(claim, tenant), self._machine.ad)
        if rank := slot.real("Rank", target=job):
            slots.annotate(claim, {"CurrentRank": literal(rank)})
        cell = self.warden.cell(job, slot, claim, agent, note.cgroup if note else "")
        if limits := job.string("ConcurrencyLimits", target=slot):
            slots.annotate(claim, {"ConcurrencyLimits": literal(limits)})
        starter = Starter(self, agent, assignment, job, slot, cell, lease, note)
        advertise_retirement(starter, slots)
        entry = _Entry(starter, now, now + self._first_gap)
        self._entries[assignment.schedd, assignment.attempt] = entry
        self._ledger.hold(assignment.schedd, assignment.attempt)
        self.spawn(starter.run())
        return starter

    def report(self, starter: Starter) -> None:
        assignment = starter.assignment
        self._send(assignment.schedd, starter.status())
        if self._machine.slots.enter(assignment.claim, *starter.activity, int(time())):
            self._changed()
        if starter.ended:
            entry = self._entries[assignment.schedd, assignment.attempt]
            entry.due = boot_time() + _REPEAT_SECONDS
            # The report may be as cut off as the renewals were, while heartbeats get through.
            if starter.ended.reason == LEASE_EXPIRED.reason:
                self._ledger.release(assignment.schedd, assignment.attempt)
                self._changed()

    def report_all(self) -> None:
        for starter in self:
            self.report(starter)

    def release(self, starter: Starter) -> None:
        assignment = starter.assignment
        del self._entries[assignment.schedd, assignment.attempt]
        self._ledger.release(assignment.schedd, assignment.attempt)
        self._machine.slots.release(assignment.claim, int(time()))
        self._changed()
        assert starter.ended is not None
        log.info(
            "attempt_ended",
            job=f"{starter.job.integer('ClusterId')}.{starter.job.integer('ProcId')}",
            attempt=assignment.attempt,
            schedd=assignment.schedd,
            outcome=starter.ended.outcome,
            reason=starter.ended.reason,
        )

    def tick(self, now: float) -> None:
        """End what has outstayed its lease, and report on what is due."""
        self.warden.tick(self, now)
        for entry in self._entries.values():
            starter = entry.starter
            # The agent ends a running job. A finished one's outputs may yet be wanted.
            if starter.phase == "input" and now >= starter.lease:
                starter.kill(LEASE_EXPIRED)
            if now < entry.due:
                continue
            entry.due = now + report_gap(now - entry.accepted, self._first_gap, self._longest_gap)
            self._measured(starter)

    def _measured(self, starter: Starter) -> None:
        if starter.is_running:
            load = literal(round(starter.meter.load, 2))
            claim = starter.assignment.claim
            self._machine.slots.annotate(claim, {"LoadAvg": load, "CondorLoadAvg": load})
        self.report(starter)
