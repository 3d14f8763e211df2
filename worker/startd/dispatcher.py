"""Acting on what arrives in the machine's control queue."""

import time
from collections import defaultdict
from collections.abc import Callable

import structlog

from ...shared.agent.client import Agent, Agents
from ...shared.agent.types import boot_time
from ...shared.brokers import addresses
from ...shared.classad import ClassAd
from ...shared.job.guests import guest_identity
from ...shared.job.hold_codes import HoldCode
from ...shared.job.terms import lease_seconds
from ...shared.protocol.gangs import Begin
from ...shared.protocol.matching import Match, Matches, Preempt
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
from ...shared.protocol.reports import Ended, Hold, Peeked, Report
from ..starter.accounts import NoAccountError
from ..starter.assignment import Assignment
from ..starter.sandbox import Sandboxes
from .admission import admit
from .attempts import Attempts
from .directives import Directives
from .ledger import Ledger
from .machine import Machine
from .preemption import preempt

ToMachine = (
    Matches | Preempt | Order | Begin | Confirm | Renew | Peek | Drain | CancelDrain | VacateSlots
)

log = structlog.get_logger()


class Dispatcher:
    def __init__(
        self,
        machine: Machine,
        ledger: Ledger,
        attempts: Attempts,
        agents: Agents,
        sandboxes: Sandboxes,
        directives: Directives,
        *,
        send: Callable[[str, Report], None],
        changed: Callable[[], None],
    ) -> None:
        self._machine = machine
        self._ledger = ledger
        self._attempts = attempts
        self._agents = agents
        self._sandboxes = sandboxes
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
        clusters = {number: ClassAd(ad) for number, ad in batch.clusters.items()}
        for match in batch.matches:
            if self._attempts.get(batch.schedd, match.attempt):
                continue  # a repeat, which must not be answered with a refusal
            if self._raise_mark(batch.schedd, match.attempt):
                self._match(batch, match, ClassAd(match.ad, clusters.get(match.cluster)))
            else:
                self._refuse(batch.schedd, match.attempt, "the match came too late")

    def _match(self, batch: Matches, match: Match, job: ClassAd) -> None:
        job.update(guest_identity(batch.schedd, job))
        beat_sent = self._ledger.sent_at(batch.incarnation, match.beat)
        answer = admit(job, self._machine.free_slot(match.slot), beat_sent, boot_time())
        if isinstance(answer, str):
            self._refuse(batch.schedd, match.attempt, answer)
            return
        claim = self._machine.slots.carve(
            match.slot, answer.resources, int(time.time()), answer.devices
        )
        if (user := self._account(batch.schedd, match.attempt, job, claim.name)) is None:
            return
        assignment = Assignment(batch.schedd, match.attempt, claim, self._sandboxes.new())
        agent = self._agents.for_user(user)
        about = {"job": f"{match.cluster}.{match.proc}", "attempt": match.attempt}
        log.debug("attempt_accepted", **about, schedd=batch.schedd, scratch=assignment.scratch)
        self._attempts.begin(assignment, job, agent, answer.lease)

    def _account(self, schedd: str, attempt: int, job: ClassAd, slot: str) -> str | None:
        """None if there is none, which the schedd is then told."""
        busy = (starter.agent.user for starter in self._attempts)
        try:
            user = self._attempts.warden.accounts.choose(schedd, job, slot, busy)
        except NoAccountError as error:
            hold = Hold(HoldCode.FAILED_TO_ACCESS_USER_ACCOUNT.value, 0, str(error))
            self._send(schedd, Ended(attempt, "failed", hold.reason, hold=hold))
            return None
        if user is None:
            self._refuse(schedd, attempt, "all the machine's slot users are busy")
        return user

    def _preempt(self, request: Preempt) -> None:
        if starter := self._attempts.get(request.schedd, request.attempt):
            preempt(starter, self._machine.slots, request.reason, time.time())
            self._attempts.report(starter)

    def _order(self, schedd: str, order: Order) -> None:
        if starter := self._attempts.get(schedd, order.attempt):
            starter.obey(order)
        else:
            self._raise_mark(schedd, order.attempt)
            self._refuse(schedd, order.attempt, "the machine does not hold the attempt")

    def _begin(self, schedd: str, begin: Begin) -> None:
        if (starter := self._attempts.get(schedd, begin.attempt)) and starter.barrier:
            starter.barrier.open(begin.peers)

    def _confirm(self, schedd: str, confirm: Confirm) -> None:
        for attempt in confirm.attempts:
            if starter := self._attempts.get(schedd, attempt):
                starter.confirm()
            else:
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
            self._send(schedd, await starter.staging.peek(peek))
        else:
            self._send(schedd, Peeked(peek.request, error="the job is not running"))

    def _raise_mark(self, schedd: str, attempt: int) -> bool:
        raised = self._ledger.raise_mark(schedd, attempt)
        if raised:
            self._changed()
        return raised

    def _refuse(self, schedd: str, attempt: int, reason: str) -> None:
        log.info("attempt_refused", schedd=schedd, attempt=attempt, reason=reason)
        self._send(schedd, Ended(attempt, "refused", reason))
