"""The source of workers in a batch system: it submits allocations, and follows each to its end.

An allocation is named after its worker, whose credentials are stored before it is submitted. So
the source needs no record of its own, and after a crash it finds every allocation by name.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from ....scheduler.negotiator.policy import NegotiatorPolicy
from ....shared.client.text import join_names, plural
from ....shared.collector.machines import AdvertisedMachine, read_heartbeats, read_machines
from ....shared.collector.schedds import Demand, read_demand
from ....shared.config.settings import pool, startd
from ....shared.system.blocking import in_own_thread
from ...home import write_private
from ..source import SourceContext, worker_command
from .demand import DemandMeter
from .planner import AllocationCounts, AllocationPlanner, IdleJobs
from .system import Allocation, AllocationRefusedError, BatchOptions, BatchSystem

PAUSE_FILE = "paused"  # in the source's folder, with the last failure
_FAILURES_TO_PAUSE = 3
_ROUND_SECONDS = 1
_QUIET_ROUND_SECONDS = 0.25  # with no allocation and no waiting job, a round costs next to nothing
_LONGEST_POLL_SECONDS = 20  # a batch system is shared, so it is asked less often as little changes
_SILENT_SECONDS = 5
_JOIN_SECONDS = 300
_REFUSED_SECONDS = 60
_LAST_LINES = 3


@dataclass
class _Worker:
    """A worker that has credentials, and what is known of its allocation."""

    allocation: Allocation | None = None  # until the batch system has told
    running_since: float = math.inf
    beat: tuple[str, int] | None = None  # its latest, once it has joined
    heard: float = -math.inf
    is_cancelled: bool = False

    @property
    def is_pending(self) -> bool:
        return not self.beat and self.allocation is not None and self.allocation.state == "pending"


class BatchSource:
    """Keeps as many allocations as the waiting jobs need."""

    def __init__(
        self, system: Callable[[BatchOptions], BatchSystem], context: SourceContext
    ) -> None:
        self._context = context
        self._options = options = msgspec.convert(context.options, BatchOptions)
        self._system = system(options)
        self._planner = AllocationPlanner(options.max_allocations, time.monotonic())
        domain = context.config[pool.FILESYSTEM_DOMAIN]
        self._meter = DemandMeter(options, self._system.title, domain)
        self._settings = (
            # The nodes share the user's files with this host, as sbatch itself expects.
            f"{pool.FILESYSTEM_DOMAIN.name} = {domain}\n"
            f"{startd.ALLOCATION_VACATE_TIME.name} = {options.vacate_time}\n"
            f"{startd.ALLOCATION_IDLE_TIME.name} = {options.idle}\n"
        )
        self._workers: dict[str, _Worker] = {}
        self._beating: set[str] = set()
        self._changed = self._polled = self._refused = -math.inf
        self._failures, self._last_failure, self._pause = 0, "", ""

    async def run(self) -> None:
        while True:
            self._workers = {n: self._workers.get(n) or _Worker() for n in self._context.workers()}
            await self._read_pause()
            demand = await read_demand(self._context.redis)
            waiting = {f"{s}/{n}": each for s, own in demand.items() for n, each in own.items()}
            is_active = bool(waiting or self._workers)
            machines = await read_machines(self._context.redis) if is_active else []
            self._hear(machines, time.monotonic())
            self._context.slot = self._meter.slot
            await self._poll_if_due(time.monotonic())
            idle_jobs = (
                await in_own_thread(partial(self._measure, waiting, machines)) if waiting else {}
            )
            counts = self._counts()
            change = self._planner.decide(idle_jobs, counts, bool(machines), time.monotonic())
            for _ in range(change):
                if not self._pause and time.monotonic() > self._refused + _REFUSED_SECONDS:
                    await self._submit()
            if change < 0:  # the newest are the furthest from a start
                await self._cancel(self._pending()[change:])
            self._report()
            await asyncio.sleep(_ROUND_SECONDS if is_active else _QUIET_ROUND_SECONDS)

    async def stop(self) -> None:
        names = self._context.workers()
        found = (await self._find(names)).values()
        if ids := [each.id for each in found if each.state in ("pending", "running")]:
            await in_own_thread(partial(self._system.cancel, ids))
        # Their jobs may be saving, and must not start again elsewhere before they have ended.
        while await read_heartbeats(self._context.redis, names) and any(  # noqa: ASYNC110
            each.state == "running" for each in (await self._find(names)).values()
        ):
            await asyncio.sleep(_ROUND_SECONDS)
        await asyncio.gather(*map(self._dismiss, names))

    def _measure(
        self, waiting: dict[str, Demand], machines: Sequence[AdvertisedMachine]
    ) -> dict[str, IdleJobs]:
        policy = NegotiatorPolicy.read(self._context.config)
        return self._meter.measure(waiting, machines, policy.limit)

    def _hear(self, machines: Sequence[AdvertisedMachine], now: float) -> None:
        for machine in machines:
            beat = machine.heartbeat.incarnation, machine.heartbeat.beat
            if (worker := self._workers.get(machine.name)) and beat != worker.beat:
                if not worker.beat:
                    self._failures = 0
                worker.beat, worker.heard = beat, now
                self._meter.learn(machine)
        beating = {
            each.name
            for each in machines
            if each.name in self._workers and now < self._workers[each.name].heard + _SILENT_SECONDS
        }
        if beating != self._beating:
            self._beating, self._changed = beating, now

    async def _poll_if_due(self, now: float) -> None:
        for name in self._workers:
            self._context.renew(name)
        interval = min((now - self._changed) / 4, _LONGEST_POLL_SECONDS)
        if now < self._polled + interval and all(w.allocation for w in self._workers.values()):
            return
        found = await self._find(list(self._workers))
        self._polled = now
        for name, worker in list(self._workers.items()):
            worker.allocation = allocation = found.get(name)
            if allocation is None or allocation.state in ("ended", "failed"):
                if allocation and allocation.state == "failed" and not worker.beat:
                    await self._failed(name, f"allocation {allocation.id}: {allocation.reason}")
                await self._dismiss(name)
            elif allocation.state == "running" and not (worker.beat or worker.is_cancelled):
                worker.running_since = min(worker.running_since, now)
                if now > worker.running_since + _JOIN_SECONDS:
                    await self._cancel([worker])
                    await self._failed(name, f"allocation {allocation.id}: its worker never joined")

    async def _find(self, machines: Sequence[str]) -> dict[str, Allocation]:
        by_name = {self._name_of(machine): machine for machine in machines}
        found = await in_own_thread(partial(self._system.find, list(by_name))) if by_name else {}
        return {by_name[name]: each for name, each in found.items() if name in by_name}

    async def _submit(self) -> None:
        machine = (await self._context.admit(settings=self._settings)).credentials.name
        command = worker_command(self._context.grant_file(machine))
        name, output = self._name_of(machine), self._output(machine)
        try:
            number = await in_own_thread(partial(self._system.submit, name, command, output))
        except AllocationRefusedError as error:
            await self._dismiss(machine)
            if self._workers:  # the same options have worked, so this is a limit on the user's jobs
                self._refused, self._last_failure = time.monotonic(), str(error)
            else:
                await self._failed("", str(error))
        else:
            self._workers[machine] = _Worker(Allocation(number, "pending"))
            self._changed = time.monotonic()

    async def _cancel(self, workers: Sequence[_Worker]) -> None:
        ids = [each.allocation.id for each in workers if each.allocation]
        await in_own_thread(partial(self._system.cancel, ids))
        for worker in workers:
            worker.is_cancelled = True
        self._changed = time.monotonic()

    async def _dismiss(self, machine: str) -> None:
        self._workers.pop(machine, None)
        await self._context.dismiss(machine)
        await in_own_thread(partial(self._output(machine).unlink, missing_ok=True))

    async def _failed(self, machine: str, failure: str) -> None:
        if machine:
            failure += f". {await in_own_thread(partial(_last_words, self._output(machine)))}"
        self._failures, self._last_failure = self._failures + 1, failure
        if self._failures >= _FAILURES_TO_PAUSE:
            await in_own_thread(partial(write_private, self._context.folder / PAUSE_FILE, failure))
            self._pause = failure

    async def _read_pause(self) -> None:
        was_paused = self._pause
        self._pause = await in_own_thread(partial(_text_of, self._context.folder / PAUSE_FILE))
        if was_paused and not self._pause:
            self._failures = 0

    def _pending(self) -> list[_Worker]:
        pending = [w for w in self._workers.values() if w.is_pending and not w.is_cancelled]
        return sorted(pending, key=lambda w: w.allocation.id.zfill(20) if w.allocation else "")

    def _counts(self) -> AllocationCounts:
        pending = len(self._pending())
        others = sum(bool(each.beat or each.is_cancelled) for each in self._workers.values())
        return AllocationCounts(pending, len(self._workers) - pending - others, others)

    def _report(self) -> None:
        counts, title, running = self._counts(), self._system.title, len(self._beating)
        parts = []
        if self._pause:
            parts.append(
                f"paused, as {title} allocations keep failing: {self._pause.rstrip('.')}. "
                f"To try again, run `kuntur workers resume {self._context.name}`"
            )
        if counts.pending:
            reasons = Counter(w.allocation.reason for w in self._pending() if w.allocation)
            why = join_names(reason for reason, _ in reasons.most_common() if reason)
            waits = f"{plural(counts.pending, 'allocation')} pending" + (f" ({why})" if why else "")
            parts.append(f"waiting for {title}: {waits}")
        elif counts.starting:
            parts.append(f"waiting for {title}: {plural(counts.starting, 'allocation')} starting")
        if running or not parts:
            most = plural(self._options.max_allocations, f"{title} allocation")
            parts.append(f"{running} of at most {most} running")
        is_refused = time.monotonic() < self._refused + _REFUSED_SECONDS
        if (self._failures or is_refused) and not self._pause:
            parts.append(f"the last try failed: {self._last_failure}")
        is_waiting = counts.pending or counts.starting
        self._context.report(
            "failed" if self._pause else "waiting" if is_waiting else "ready", "; ".join(parts)
        )

    def _name_of(self, machine: str) -> str:
        return f"{self._options.tag}-{machine}"

    def _output(self, machine: str) -> Path:
        return self._context.folder / f"{machine}.out"


def _text_of(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except FileNotFoundError:
        return ""


def _last_words(output: Path) -> str:
    if lines := _text_of(output).strip().splitlines():
        return " ".join(lines[-_LAST_LINES:])
    return f"It wrote nothing. The nodes must be able to read and write {output.parent}"
