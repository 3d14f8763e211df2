"""Watching the machines that hold attempts: renewing leases, and giving up on lost attempts."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from ...shared.brokers.redis_link import OUTAGES
from ...shared.collector.machines import Heartbeat
from ...shared.job.terms import lease_seconds
from ...shared.protocol.orders import Renew
from ..flock import locate_machine
from .clerk import Clerk
from .job import SUBMIT_HOST, Attempt
from .lifecycle.happenings import Lost
from .machine_link import MachineLink
from .options import Options
from .reconcile import is_unheeded, reconcile

_CHECK_SECONDS = 1
_STALL_SECONDS = 10
_MATCH_SECONDS = 5  # a match that takes longer to arrive is fenced off


class LeaseWatch:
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
        # By attempt: a time that is no earlier than the start of its lease on the machine.
        self._renewed: dict[int, float] = {}
        self._answered: dict[str, tuple[str, int]] = {}  # each machine's latest heartbeat

    async def run(self) -> None:
        last_check = time.monotonic()
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            await self._clerk.journal.stored()
            attempts = self._attempts_by_machine()
            try:
                heartbeats = await self._read(list(attempts))
            except OUTAGES:
                continue
            now = time.monotonic()
            # After an outage of its own, the schedd gives every machine its whole time afresh.
            renewed = self._renewed if now - last_check < _STALL_SECONDS else {}
            last_check = now
            self._renewed = {
                attempt.number: renewed.get(attempt.number, now)
                for on_machine in attempts.values()
                for attempt in on_machine
            }
            self._answered = {
                name: beat for name, beat in self._answered.items() if name in attempts
            }
            for machine, on_machine in attempts.items():
                if heartbeat := heartbeats.get(machine):
                    self._answer(machine, on_machine, heartbeat, now)
                self._follow_up(machine, on_machine, now)

    def _attempts_by_machine(self) -> dict[str, list[Attempt]]:
        return {
            machine: [job.attempt for job in jobs.values() if job.attempt]
            for machine, jobs in self._clerk.queue.on_machine.items()
            if machine != SUBMIT_HOST and self._watches(locate_machine(machine)[0])
        }

    def _answer(
        self, machine: str, attempts: list[Attempt], heartbeat: Heartbeat, now: float
    ) -> None:
        incarnation, count = self._answered.get(machine, ("", 0))
        is_alive = incarnation == heartbeat.incarnation and count < heartbeat.beat
        findings = reconcile(attempts, heartbeat, self._name, may_be_old=not is_alive)
        for number in findings.missing:
            self._give_up(number, Lost(f"{machine} no longer has the job"))
        beat = (heartbeat.incarnation, heartbeat.beat)
        if self._answered.get(machine) == beat:
            return
        self._answered[machine] = beat
        overdue = (n for n in findings.unseen if now - self._renewed[n] > _MATCH_SECONDS)
        live = [number for number in findings.held if number in self._clerk.queue.attempts]
        self._machines.send(machine, Renew(*beat, live, fence=max(overdue, default=0)))
        self._renewed.update(dict.fromkeys(live, now))

    def _follow_up(self, machine: str, attempts: list[Attempt], now: float) -> None:
        margin = self._options().lease_margin
        for number in (attempt.number for attempt in attempts):
            job = self._clerk.queue.attempts.get(number)
            if job is None or job.attempt is None:
                continue
            silence = now - self._renewed[number]
            if silence > margin and silence > margin + lease_seconds(job.ad):
                reason = f"{machine} has been silent for longer than the job's lease"
                self._give_up(number, Lost(reason, unreachable=True))
            elif is_unheeded(job.attempt) and silence < _STALL_SECONDS:
                self._machines.send_once_stored(machine, job.attempt.order)

    def _give_up(self, number: int, lost: Lost) -> None:
        if job := self._clerk.queue.attempts.get(number):
            self._clerk.apply(job, lost)
