"""Reads the heartbeats of machines with attempts, renews leases, and gives up on lost attempts."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ....shared.brokers.redis_link import OUTAGES
from ....shared.collector.machines import Heartbeat, HeldAttempts, extra_interval
from ....shared.job.execution import lease_seconds
from ....shared.protocol.orders import RenewLeases
from ...flock import locate_machine
from ..jobs import SUBMIT_HOST, Attempt, AttemptChange, AttemptState
from ..lifecycle.events import AttemptLost
from ..options import ScheddOptions
from ..queue.job_queue import JobQueue
from .machine_link import MachineLink

_NOTHING = HeldAttempts(mark=0, attempts=[])
_CHECK_SECONDS = 1
_STALL_SECONDS = 10
_MATCH_SECONDS = 5  # a match that takes longer to arrive is fenced off
_PHASES = 1009


class HeartbeatFindings(NamedTuple):
    """A machine's attempts, sorted by what its heartbeat says of them."""

    held: list[int]
    missing: list[int]  # certain not to run, now or later
    unseen: list[int]  # their matches may still arrive


def reconcile(
    attempts: Iterable[Attempt], heartbeat: Heartbeat, schedd: str, *, may_be_old: bool = False
) -> HeartbeatFindings:
    """Compare attempts with a heartbeat, which must have been read after they were granted.

    Until its startd is seen to beat again, the heartbeat `may_be_old`: a failover of Redis can
    bring back that of an earlier startd, which knows nothing of what the present one runs.
    """
    holdings = heartbeat.schedds.get(schedd, _NOTHING)
    held = set(holdings.attempts)
    findings = HeartbeatFindings([], [], [])
    for attempt in attempts:
        if attempt.number in held:
            findings.held.append(attempt.number)
        elif attempt.state is AttemptState.COMMITTING:
            continue  # its machine has no more to do with it
        elif attempt.number <= holdings.mark or (
            attempt.incarnation != heartbeat.incarnation and not may_be_old
        ):
            findings.missing.append(attempt.number)
        else:
            findings.unseen.append(attempt.number)
    return findings


def awaits_order(attempt: Attempt) -> bool:
    """Whether the machine has yet to report the attempt's desired state."""
    if attempt.state is AttemptState.RUNNING:
        by_order = attempt.phase == "suspended" and not attempt.by_policy
        return (attempt.desired_state == "suspend") != by_order
    return attempt.state is AttemptState.STOPPING


@dataclass(slots=True)
class _MachineLeases:
    """What is remembered of a machine while it has attempts."""

    # By attempt: a time that is no earlier than the start of its lease on the machine.
    renewed: dict[int, float] = field(default_factory=dict)
    answered: tuple[str, int] = ("", 0)  # its latest heartbeat
    due: float = 0.0  # when to poll it again


@dataclass(eq=False)
class LeaseMonitor:
    """Renews or expires the leases in one pool, and repeats orders that had no effect.

    In a large pool, a machine whose attempts are settled is read only as often as it beats.
    """

    name: str  # the schedd's, in the pools that it `watches`
    queue: JobQueue
    machines: MachineLink
    options: Callable[[], ScheddOptions]
    watches: Callable[[str], bool]
    read: Callable[[list[str]], Awaitable[dict[str, Heartbeat]]]

    def __post_init__(self) -> None:
        self._watched: dict[str, _MachineLeases] = {}
        self.queue.on_attempt_change.append(self._attempt_changed)

    async def run(self) -> None:
        last_check = time.monotonic()
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            await self.queue.journal.stored()
            attempts = self._take_due(time.monotonic())
            try:
                heartbeats = await self.read(list(attempts))
            except OUTAGES:
                self._poll_soon(attempts)
                continue
            now = time.monotonic()
            # After an outage of its own, the schedd gives every machine its whole time afresh.
            if now - last_check >= _STALL_SECONDS:
                for watch in self._watched.values():
                    watch.renewed.clear()
            last_check = now
            for machine, on_machine in attempts.items():
                watch = self._watched[machine]
                watch.renewed = {a.number: watch.renewed.get(a.number, now) for a in on_machine}
                if heartbeat := heartbeats.get(machine):
                    self._answer(machine, on_machine, heartbeat, now)
                self._follow_up(machine, on_machine, now)

    def _attempt_changed(self, change: AttemptChange) -> None:
        if change.after:
            self._poll_soon([change.after.machine])

    def _poll_soon(self, machines: Iterable[str]) -> None:
        for machine in machines:
            if watch := self._watched.get(machine):
                watch.due = 0.0

    def _take_due(self, now: float) -> dict[str, list[Attempt]]:
        """Return the attempts of each machine whose turn it is."""
        on_machine = self.queue.index.on_machine
        self._watched = {name: each for name, each in self._watched.items() if name in on_machine}
        for machine in on_machine.keys() - self._watched.keys():
            if machine != SUBMIT_HOST and self.watches(locate_machine(machine)[0]):
                self._watched[machine] = _MachineLeases()
        due = {}
        for machine, watch in self._watched.items():
            if watch.due <= now:
                jobs = on_machine[machine].values()
                due[machine] = [job.attempt for job in jobs if job.attempt]
                if rest := extra_interval(len(self._watched), (lease_seconds(j.ad) for j in jobs)):
                    # Each has its own phase, to spread out machines that were filled together.
                    watch.due = now + rest - (now + hash(machine) % _PHASES) % rest
        return due

    def _answer(
        self, machine: str, attempts: list[Attempt], heartbeat: Heartbeat, now: float
    ) -> None:
        watch, beat = self._watched[machine], (heartbeat.incarnation, heartbeat.beat)
        incarnation, count = watch.answered
        is_alive = incarnation == heartbeat.incarnation and count < heartbeat.beat
        findings = reconcile(attempts, heartbeat, self.name, may_be_old=not is_alive)
        for number in findings.missing:
            self._give_up(number, AttemptLost(f"{machine} no longer has the job"))
        if findings.unseen:
            watch.due = 0.0
        if watch.answered == beat:
            return
        watch.answered = beat
        overdue = (n for n in findings.unseen if now - watch.renewed[n] > _MATCH_SECONDS)
        live = [number for number in findings.held if number in self.queue.index.attempts]
        self.machines.send(machine, RenewLeases(*beat, live, fence=max(overdue, default=0)))
        watch.renewed.update(dict.fromkeys(live, now))

    def _follow_up(self, machine: str, attempts: list[Attempt], now: float) -> None:
        watch, margin = self._watched[machine], self.options().lease_margin
        for number in (attempt.number for attempt in attempts):
            job = self.queue.index.attempts.get(number)
            if job is None or job.attempt is None:
                continue
            silence = now - watch.renewed[number]
            if silence > margin and silence > margin + lease_seconds(job.ad):
                reason = f"{machine} has been silent for longer than the job's lease"
                self._give_up(number, AttemptLost(reason, unreachable=True))
            elif awaits_order(job.attempt) and silence < _STALL_SECONDS:
                self.machines.send_once_stored(machine, job.attempt.order)
                watch.due = 0.0

    def _give_up(self, number: int, lost: AttemptLost) -> None:
        if job := self.queue.index.attempts.get(number):
            self.queue.apply(job, lost)
