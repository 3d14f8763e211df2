"""Watching the machines that hold attempts: renewing leases, and giving up on lost attempts."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field

from ...shared.brokers.redis_link import OUTAGES
from ...shared.collector.machines import Heartbeat
from ...shared.collector.pace import extra_rest
from ...shared.job.terms import lease_seconds
from ...shared.protocol.orders import Renew
from ..flock import locate_machine
from .clerk import AttemptChange, Clerk
from .job import SUBMIT_HOST, Attempt
from .lifecycle.happenings import Lost
from .machine_link import MachineLink
from .options import Options
from .reconcile import is_unheeded, reconcile

_CHECK_SECONDS = 1
_STALL_SECONDS = 10
_MATCH_SECONDS = 5  # a match that takes longer to arrive is fenced off
_PHASES = 1009


@dataclass(slots=True)
class _Watch:
    """What is remembered of a machine while it has attempts."""

    # By attempt: a time that is no earlier than the start of its lease on the machine.
    renewed: dict[int, float] = field(default_factory=dict)
    answered: tuple[str, int] = ("", 0)  # its latest heartbeat
    due: float = 0.0  # when to look at it again


class LeaseWatch:
    """Among many machines, one whose attempts are settled is read only as often as it beats."""

    def __init__(
        self,
        name: str,
        clerk: Clerk,
        machines: MachineLink,
        options: Callable[[], Options],
        *,
        watches: Callable[[str], bool],
        read: Callable[[list[str]], Awaitable[dict[str, Heartbeat]]],
    ) -> None:
        """`name` is the schedd's in the pools that it `watches`."""
        self._name = name
        self._clerk = clerk
        self._watches = watches
        self._read = read
        self._machines = machines
        self._options = options
        self._watched: dict[str, _Watch] = {}
        clerk.on_attempt_change.append(self._attempt_changed)

    async def run(self) -> None:
        last_check = time.monotonic()
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            await self._clerk.journal.stored()
            attempts = self._take_due(time.monotonic())
            try:
                heartbeats = await self._read(list(attempts))
            except OUTAGES:
                self._look_again(attempts)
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
            self._look_again([change.after.machine])

    def _look_again(self, machines: Iterable[str]) -> None:
        for machine in machines:
            if watch := self._watched.get(machine):
                watch.due = 0.0

    def _take_due(self, now: float) -> dict[str, list[Attempt]]:
        """The attempts of each machine whose turn it is."""
        on_machine = self._clerk.queue.on_machine
        self._watched = {name: each for name, each in self._watched.items() if name in on_machine}
        for machine in on_machine.keys() - self._watched.keys():
            if machine != SUBMIT_HOST and self._watches(locate_machine(machine)[0]):
                self._watched[machine] = _Watch()
        due = {}
        for machine, watch in self._watched.items():
            if watch.due <= now:
                jobs = on_machine[machine].values()
                due[machine] = [job.attempt for job in jobs if job.attempt]
                if rest := extra_rest(len(self._watched), (lease_seconds(j.ad) for j in jobs)):
                    # Each has a phase of its own, lest machines that were filled together stay so.
                    watch.due = now + rest - (now + hash(machine) % _PHASES) % rest
        return due

    def _answer(
        self, machine: str, attempts: list[Attempt], heartbeat: Heartbeat, now: float
    ) -> None:
        watch, beat = self._watched[machine], (heartbeat.incarnation, heartbeat.beat)
        incarnation, count = watch.answered
        is_alive = incarnation == heartbeat.incarnation and count < heartbeat.beat
        findings = reconcile(attempts, heartbeat, self._name, may_be_old=not is_alive)
        for number in findings.missing:
            self._give_up(number, Lost(f"{machine} no longer has the job"))
        if findings.unseen:
            watch.due = 0.0
        if watch.answered == beat:
            return
        watch.answered = beat
        overdue = (n for n in findings.unseen if now - watch.renewed[n] > _MATCH_SECONDS)
        live = [number for number in findings.held if number in self._clerk.queue.attempts]
        self._machines.send(machine, Renew(*beat, live, fence=max(overdue, default=0)))
        watch.renewed.update(dict.fromkeys(live, now))

    def _follow_up(self, machine: str, attempts: list[Attempt], now: float) -> None:
        watch, margin = self._watched[machine], self._options().lease_margin
        for number in (attempt.number for attempt in attempts):
            job = self._clerk.queue.attempts.get(number)
            if job is None or job.attempt is None:
                continue
            silence = now - watch.renewed[number]
            if silence > margin and silence > margin + lease_seconds(job.ad):
                reason = f"{machine} has been silent for longer than the job's lease"
                self._give_up(number, Lost(reason, unreachable=True))
            elif is_unheeded(job.attempt) and silence < _STALL_SECONDS:
                self._machines.send_once_stored(machine, job.attempt.order)
                watch.due = 0.0

    def _give_up(self, number: int, lost: Lost) -> None:
        if job := self._clerk.queue.attempts.get(number):
            self._clerk.apply(job, lost)
