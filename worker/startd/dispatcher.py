"""Acts on the messages in the machine's control queue, from the negotiator and from schedds."""

import time
from collections import defaultdict
from dataclasses import InitVar, dataclass
from fnmatch import fnmatchcase

import structlog

from ...shared.agent.client import Agent
from ...shared.agent.types import boot_time
from ...shared.attempt.runner import fault_boundary
from ...shared.attempt.state_machine import ResultConfirmed
from ...shared.brokers import addresses
from ...shared.classad import ClassAd
from ...shared.config import Config
from ...shared.config.settings import pool
from ...shared.config.settings.starter import UID_DOMAIN_SCHEDDS
from ...shared.job.execution import lease_seconds
from ...shared.job.flocking import guest_identity, guest_name
from ...shared.protocol import orders
from ...shared.protocol.matching import Matches, Preempt, RecallBacklog
from ...shared.protocol.reports import AdminOrderReply, Hold, PeekReply
from ...shared.protocol.tunnel import OpenTunnel
from .attempts import AttemptTable, SendReport
from .backlog import MatchedJob
from .claims import ClaimManager
from .heartbeats import HeartbeatSender
from .policy import PolicyEnforcer
from .shells import ShellSessions
from .slot_states import DrainState

ToMachine = (
    Matches
    | RecallBacklog
    | Preempt
    | orders.Order
    | orders.GangReady
    | orders.ConfirmEnded
    | orders.RenewLeases
    | orders.Peek
    | OpenTunnel
    | orders.Drain
    | orders.CancelDrain
    | orders.VacateSlots
)

_MAX_REASON_CHARACTERS = 1000

log = structlog.get_logger()


@dataclass(eq=False)
class MessageDispatcher:
    """Checks each message's sender, and hands it to the part of the startd that it concerns."""

    _heartbeats: HeartbeatSender
    _attempts: AttemptTable
    _claims: ClaimManager
    _policy: PolicyEnforcer
    config: InitVar[Config]
    _send: SendReport

    def __post_init__(self, config: Config) -> None:
        self._shells = ShellSessions(self._attempts, config)
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._shells.configure(config)
        # Not TRUST_UID_DOMAIN: that would hand the machine to every schedd that flocks here.
        self._admin_schedds = [config[pool.SCHEDD_NAME], *config[UID_DOMAIN_SCHEDDS]]

    def receive(self, sender: str, messages: list[ToMachine]) -> None:
        schedd = addresses.schedd_of(sender)
        for message in messages:
            match message:
                case Matches() if sender == addresses.NEGOTIATOR_ACCOUNT:
                    self._take_matches(message)
                case Preempt() if sender == addresses.NEGOTIATOR_ACCOUNT:
                    if starter := self._attempts.get(message.schedd, message.attempt):
                        self._policy.preempt(starter, message.reason)
                case RecallBacklog() if sender == addresses.NEGOTIATOR_ACCOUNT:
                    self._claims.recall((message.schedd, message.backlog), message.reason)
                case orders.Order() if schedd:
                    self._obey(schedd, message)
                case orders.GangReady() if schedd:
                    if (starter := self._attempts.get(schedd, message.attempt)) and starter.barrier:
                        starter.barrier.open(message.peers)
                case orders.ConfirmEnded() if schedd:
                    self._confirm(schedd, message)
                case orders.RenewLeases() if schedd:
                    self._renew(schedd, message)
                case orders.Peek() if schedd:
                    self._attempts.services.spawn(self._peek(schedd, message))
                case OpenTunnel() if schedd:
                    self._shells.open(schedd, message)
                case orders.AdminOrder() if schedd:
                    self._obey_admin(schedd, message)
                case _:
                    kind = message.__struct_config__.tag  # its wire name, which never changes
                    log.warning("message_refused", sender=sender, kind=kind)

    def _take_matches(self, batch: Matches) -> None:
        schedd, now, beats = batch.schedd, boot_time(), self._heartbeats.state
        clusters = {number: ClassAd(ad) for number, ad in batch.clusters.items()}
        backlogged = []
        for match in batch.matches:
            attempt = match.attempt
            if beats.holds(schedd, attempt) or self._attempts.get(schedd, attempt):
                continue  # a repeat, which must not be answered with a refusal
            if not self._raise_mark(schedd, attempt):
                self._claims.refuse(schedd, attempt, "the match came too late")
                continue
            job = ClassAd(match.ad, clusters.get(match.cluster))
            job.update(guest_identity(schedd, job))
            beat_sent = beats.sent_at(batch.incarnation, match.beat)
            matched = MatchedJob(schedd, attempt, match.backlog, job, beat_sent, now)
            if match.is_backlog:
                backlogged.append(matched)
            else:
                self._claims.begin(matched, match.slot)
        if backlogged:
            self._claims.add_to_backlog(backlogged)

    def _obey(self, schedd: str, order: orders.Order) -> None:
        if starter := self._attempts.get(schedd, order.attempt):
            with starter.runner.killing_on_error():
                starter.runner.handle(order)
                self._attempts.report(starter)
        elif not self._claims.withdraw(schedd, order.attempt):
            self._raise_mark(schedd, order.attempt)
            self._claims.refuse(schedd, order.attempt, "the machine does not hold the attempt")

    def _confirm(self, schedd: str, confirm: orders.ConfirmEnded) -> None:
        for attempt in confirm.attempts:
            if starter := self._attempts.get(schedd, attempt):
                starter.runner.handle(ResultConfirmed())
            elif not self._claims.withdraw(schedd, attempt):
                self._raise_mark(schedd, attempt)

    def _renew(self, schedd: str, renew: orders.RenewLeases) -> None:
        self._raise_mark(schedd, renew.fence)
        beat_sent = self._heartbeats.state.sent_at(renew.incarnation, renew.beat)
        if beat_sent is None:
            return
        leases: defaultdict[Agent, dict[str, float]] = defaultdict(dict)
        for attempt in renew.attempts:
            if starter := self._attempts.get(schedd, attempt):
                starter.lease = max(starter.lease, beat_sent + lease_seconds(starter.job))
                if starter.state.is_active:
                    leases[starter.agent][starter.key] = starter.lease
        for agent, deadlines in leases.items():
            agent.renew(deadlines)

    async def _peek(self, schedd: str, peek: orders.Peek) -> None:
        def fail(hold: Hold) -> None:
            self._send(schedd, PeekReply(peek.request, error=hold.reason))

        if starter := self._attempts.get(schedd, peek.attempt):
            with fault_boundary(fail, attempt=peek.attempt):
                self._send(schedd, await starter.staging.peek(peek))
        else:
            self._send(schedd, PeekReply(peek.request, error="the job is not running"))

    def _raise_mark(self, schedd: str, attempt: int) -> bool:
        raised = self._heartbeats.state.raise_mark(schedd, attempt)
        if raised:
            self._heartbeats.send_soon()
        return raised

    def _obey_admin(self, schedd: str, order: orders.AdminOrder) -> None:
        """Answer condor_drain or condor_vacate, which come by way of a schedd."""
        error = self._objection(schedd, order) or self.carry_out(order)
        log.info("directed", schedd=schedd, kind=type(order).__name__, error=error or None)
        self._send(schedd, AdminOrderReply(order.request, error))

    def _objection(self, schedd: str, order: orders.AdminOrder) -> str:
        if guest_name(schedd) is not None:
            return "it takes no orders from a schedd of another pool"
        if not any(fnmatchcase(schedd.lower(), each.lower()) for each in self._admin_schedds):
            return f"it takes no orders from {schedd}, which is not in its UID_DOMAIN_SCHEDDS"
        if order.incarnation != self._heartbeats.state.incarnation:
            return "its startd has just restarted; try again"
        return ""

    def carry_out(self, order: orders.AdminOrder) -> str:
        """Obey an administrator whose rights have been checked. Return an error, or nothing."""
        try:
            return self._apply(order)
        except OSError as cause:
            return f"it cannot store the order: {cause}"

    def _apply(self, order: orders.AdminOrder) -> str:
        policy = self._policy
        match order:
            case orders.Drain(request, _, speed, reason, then):
                reason = reason[:_MAX_REASON_CHARACTERS]
                policy.set_drain(DrainState(str(request), speed, reason, then, int(time.time())))
            case orders.CancelDrain(drain=wanted) if drain := policy.decisions.drain:
                if wanted not in ("", drain.id):
                    return f"its drain has the request id {drain.id}"
                policy.set_drain(None)
            case orders.VacateSlots(slots=slots, at_once=at_once):
                starters = [
                    starter
                    for starter in self._attempts
                    if slots is None or starter.assignment.claim.name in slots
                ]
                policy.vacate_by_admin(starters, at_once=at_once)
        return ""
