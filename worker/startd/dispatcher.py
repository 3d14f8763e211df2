"""Acting on what arrives in the machine's control queue."""

import time
from collections import defaultdict
from collections.abc import Callable

import structlog

from ...shared.agent.client import Agent
from ...shared.agent.types import boot_time
from ...shared.brokers import addresses
from ...shared.classad import ClassAd
from ...shared.daemon.faults import report_fault
from ...shared.job.guests import guest_identity
from ...shared.job.terms import lease_seconds
from ...shared.protocol.gangs import Begin
from ...shared.protocol.matching import Matches, Preempt, Recall
from ...shared.protocol.orders import (
    CancelDrain,
    Confirm,
    Directive,
    Drain,
    Order,
    Peek,
    Renew,
    VacateSlots,
)
from ...shared.protocol.reports import Peeked, Report
from .attempts import Attempts
from .backlog import Arrival
from .directives import Directives
from .intake import Intake
from .ledger import Ledger
from .machine import Machine
from .preemption import preempt

ToMachine = (
    Matches
    | Recall
    | Preempt
    | Order
    | Begin
    | Confirm
    | Renew
    | Peek
    | Drain
    | CancelDrain
    | VacateSlots
)

log = structlog.get_logger()


class Dispatcher:
    def __init__(
        self,
        machine: Machine,
        ledger: Ledger,
        attempts: Attempts,
        intake: Intake,
        directives: Directives,
        *,
        send: Callable[[str, Report], None],
        changed: Callable[[], None],
    ) -> None:
        self._machine = machine
        self._ledger = ledger
        self._attempts = attempts
        self._intake = intake
        self._directives = directives
        self._send = send
        self._changed = changed

    def receive(self, sender: str, messages: list[ToMachine]) -> None:
        schedd = addresses.schedd_of(sender)
        for message in messages:
            match message:
                case Matches() if sender == addresses.NEGOTIATOR_ACCOUNT:
                    self._matches(message)
                case Preempt() if sender == addresses.NEGOTIATOR_ACCOUNT:
                    self._preempt(message)
                case Recall() if sender == addresses.NEGOTIATOR_ACCOUNT:
                    self._intake.recall((message.schedd, message.group), message.reason)
                case Order() if schedd:
                    self._order(schedd, message)
                case Begin() if schedd:
                    self._begin(schedd, message)
                case Confirm() if schedd:
                    self._confirm(schedd, message)
                case Renew() if schedd:
                    self._renew(schedd, message)
                case Peek() if schedd:
                    self._attempts.spawn(self._peek(schedd, message))
                case Directive() if schedd:
                    self._send(schedd, self._directives.obey(schedd, message))
                case _:
                    log.warning("message_refused", sender=sender, kind=type(message).__name__)

    def _matches(self, batch: Matches) -> None:
        schedd, now = batch.schedd, boot_time()
        clusters = {number: ClassAd(ad) for number, ad in batch.clusters.items()}
        backlogged = []
        for match in batch.matches:
            attempt = match.attempt
            if self._ledger.holds(schedd, attempt) or self._attempts.get(schedd, attempt):
                continue  # a repeat, which must not be answered with a refusal
            if not self._raise_mark(schedd, attempt):
                self._intake.refuse(schedd, attempt, "the match came too late")
                continue
            job = ClassAd(match.ad, clusters.get(match.cluster))
            job.update(guest_identity(schedd, job))
            beat_sent = self._ledger.sent_at(batch.incarnation, match.beat)
            arrival = Arrival(schedd, attempt, match.group, job, beat_sent, now)
            if match.is_backlog:
                backlogged.append(arrival)
            else:
                self._intake.begin(arrival, match.slot)
        if backlogged:
            self._intake.line_up(backlogged)

    def _preempt(self, request: Preempt) -> None:
        if starter := self._attempts.get(request.schedd, request.attempt):
            with starter.fault_boundary():
                preempt(starter, self._machine.slots, request.reason, time.time())
            self._attempts.report(starter)

    def _order(self, schedd: str, order: Order) -> None:
        if starter := self._attempts.get(schedd, order.attempt):
            with starter.fault_boundary():
                starter.obey(order)
        elif not self._intake.withdraw(schedd, order.attempt):
            self._raise_mark(schedd, order.attempt)
            self._intake.refuse(schedd, order.attempt, "the machine does not hold the attempt")

    def _begin(self, schedd: str, begin: Begin) -> None:
        if (starter := self._attempts.get(schedd, begin.attempt)) and starter.barrier:
            starter.barrier.open(begin.peers)

    def _confirm(self, schedd: str, confirm: Confirm) -> None:
        for attempt in confirm.attempts:
            if starter := self._attempts.get(schedd, attempt):
                starter.confirm()
            elif not self._intake.withdraw(schedd, attempt):
                self._raise_mark(schedd, attempt)

    def _renew(self, schedd: str, renew: Renew) -> None:
        self._raise_mark(schedd, renew.fence)
        beat_sent = self._ledger.sent_at(renew.incarnation, renew.beat)
        if beat_sent is None:
            return
        leases: defaultdict[Agent, dict[str, float]] = defaultdict(dict)
        for attempt in renew.attempts:
            if starter := self._attempts.get(schedd, attempt):
                starter.lease = max(starter.lease, beat_sent + lease_seconds(starter.job))
                if starter.is_running:
                    leases[starter.agent][starter.key] = starter.lease
        for agent, deadlines in leases.items():
            agent.renew(deadlines)

    async def _peek(self, schedd: str, peek: Peek) -> None:
        if starter := self._attempts.get(schedd, peek.attempt):
            try:
                answer = await starter.staging.peek(peek)
            except Exception as error:
                answer = Peeked(peek.request, error=report_fault(error, attempt=peek.attempt))
        else:
            answer = Peeked(peek.request, error="the job is not running")
        self._send(schedd, answer)

    def _raise_mark(self, schedd: str, attempt: int) -> bool:
        raised = self._ledger.raise_mark(schedd, attempt)
        if raised:
            self._changed()
        return raised
