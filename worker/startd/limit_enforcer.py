"""Watching the running jobs of a machine: their limits, and the room that they leave."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable
from weakref import WeakKeyDictionary

import psutil

from ...shared.agent.client import Agent
from ...shared.agent.types import AgentError, boot_time
from ...shared.classad import ClassAd
from ...shared.classad.memo import Memo
from ...shared.config import Config
from ...shared.config.settings import pool, startd
from ..starter import sandbox
from ..starter.accounts import Accounts
from ..starter.assignment import Claim
from ..starter.host import Spawn
from ..starter.starter import Starter
from .cell import Cell
from .facilities import Facilities
from .limits import Allowance, Limits, Policy, greediest, meddling

_MEMORY_SECONDS = 1.5
_DISK_SECONDS = 2.0
_LENIENT_DISK_SECONDS = 10.0
_DISK_TIME_SHARE = 0.05  # a folder of many files is measured less often
_NEWSWORTHY_GROWTH = 1.1
_MOST_STOPS = 5  # of a job's agent, within _STOPS_SECONDS
_STOPS_SECONDS = 20
_SPARE_MEMORY_KIB = 128 * 1024
_SPARE_DISK_KIB = 64 * 1024


class _Watch:
    def __init__(self, now: float) -> None:
        self.memory_due = now + _MEMORY_SECONDS / 2
        self.disk_due = now + _MEMORY_SECONDS / 2
        self.disk_kib = 0
        self.reported_kib = 0
        self.overdue = 0  # ticks for which it has run on although it was to end
        self._stops: list[float] = []

    def is_one_stop_too_many(self, now: float) -> bool:
        self._stops = [*(then for then in self._stops if now - then < _STOPS_SECONDS), now]
        return len(self._stops) > _MOST_STOPS


class Warden:
    def __init__(
        self, machine: str, config: Config, spawn: Spawn, report: Callable[[Starter], None]
    ) -> None:
        self.accounts = Accounts(config)
        self._spawn = spawn
        self._report = report
        self._execute = config[pool.EXECUTE]
        self.facilities = Facilities(machine, config)
        self._watches: WeakKeyDictionary[Starter, _Watch] = WeakKeyDictionary()
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Jobs that run keep the limits that they began with."""
        self.accounts.configure(config)
        self.facilities.configure(config)
        self._policy = Policy.read(config)
        self._memory_kib = (config[startd.MEMORY] - config[startd.RESERVED_MEMORY]) * 1024
        self._disk_kib = config[startd.DISK]
        self._kept_disk_kib = config[startd.RESERVED_DISK] * 1024

    def cell(self, job: ClassAd, slot: ClassAd, claim: Claim, agent: Agent, cgroup: str) -> Cell:
        limits = _limits_of(job, slot, self._policy, *claim.resources.items())
        dedicated = self.accounts.is_dedicated(agent.user)
        return Cell(limits, self.facilities.cgroups, agent, cgroup, dedicated=dedicated)

    def sweep(self, adopted: Iterable[Starter]) -> None:
        """Remove the cgroups that an earlier startd left, and whatever is in them."""
        if cgroups := self.facilities.cgroups:
            for name in cgroups.existing() - {each.cell.cgroup for each in adopted}:
                self._spawn(cgroups.give_back(name, None))

    def close(self) -> None:
        self.facilities.close()

    def tick(self, starters: Iterable[Starter], now: float) -> None:
        starters = list(starters)
        running = [starter for starter in starters if starter.is_running]
        self.facilities.tick(now, has_jobs=bool(running))
        due: defaultdict[Agent, list[Starter]] = defaultdict(list)
        stopped = {agent for agent in {starter.agent for starter in running} if agent.wake()}
        for starter in running:
            watch = self._watches.setdefault(starter, _Watch(now))
            if starter.agent in stopped and watch.is_one_stop_too_many(now):
                starter.halt(meddling(starter.agent.user))
            if verdict := starter.cell.memory_verdict(starter.meter.latest.peak_memory_kib):
                if verdict.hold:
                    starter.halt(verdict)
                else:  # its true peak, which decides who is to blame, is known once it has ended
                    starter.agent.kill(starter.key)
            watch.overdue = watch.overdue + 1 if starter.is_doomed or now > starter.lease else 0
            if watch.overdue > 2:
                starter.cell.force()
            if now >= watch.memory_due:
                due[starter.agent].append(starter)
            if now >= watch.disk_due:
                self._spawn(self._measure_disk(starter, watch))
        for agent, its_jobs in due.items():
            self._spawn(self._measure_memory(agent, its_jobs))
        # What a job that is being killed holds is about to come free.
        if staying := [starter for starter in running if not starter.is_doomed]:
            frees_disk = any(each.is_doomed and each.ended is None for each in starters)
            self._make_room(staying, alone=len(staying) == len(running), frees_disk=frees_disk)

    def _make_room(self, jobs: list[Starter], *, alone: bool, frees_disk: bool) -> None:
        memory = {job: (job.cell.limits.memory, job.meter.latest.held_memory_kib) for job in jobs}
        disk = {job: (job.cell.limits.disk, self._watches[job].disk_kib) for job in jobs}
        _relieve(memory, lambda used: used > self._memory_kib or (alone and _lacks_memory()))
        _relieve(disk, lambda used: self._lacks_disk(used, alone=not frees_disk))

    def _lacks_disk(self, used_kib: int, *, alone: bool) -> bool:
        if self._disk_kib and used_kib > self._disk_kib - self._kept_disk_kib:
            return True
        free_kib = shutil.disk_usage(self._execute).free // 1024
        return alone and free_kib < max(self._kept_disk_kib, _SPARE_DISK_KIB)

    async def _measure_memory(self, agent: Agent, starters: list[Starter]) -> None:
        watches = [self._watches[starter] for starter in starters]
        for watch in watches:
            watch.memory_due = float("inf")
        try:
            usages = await agent.usage([starter.key for starter in starters])
        except AgentError:
            usages = {}
        for starter, watch in zip(starters, watches, strict=True):
            watch.memory_due = boot_time() + _MEMORY_SECONDS
            if starter.is_running and (usage := usages.get(starter.key)):
                starter.meter.record(usage, 0)
                if usage.peak_memory_kib > watch.reported_kib * _NEWSWORTHY_GROWTH:
                    watch.reported_kib = usage.peak_memory_kib
                    self._report(starter)

    async def _measure_disk(self, starter: Starter, watch: _Watch) -> None:
        began, watch.disk_due = boot_time(), float("inf")
        watch.disk_kib = await sandbox.disk_used_kib(starter.agent, starter.key)
        starter.meter.disk_kib = max(starter.meter.disk_kib, watch.disk_kib)
        disk = starter.cell.limits.disk
        gap = _LENIENT_DISK_SECONDS if disk.is_default else _DISK_SECONDS
        watch.disk_due = began + max(gap, (boot_time() - began) / _DISK_TIME_SHARE)
        if 0 < disk.hard_kib < watch.disk_kib:
            starter.halt(disk.exceeded(watch.disk_kib))


@Memo
def _limits_of(job: ClassAd, slot: ClassAd, policy: Policy, *claimed: tuple[str, int]) -> Limits:
    return Limits.of(job, slot, dict(claimed), policy)


def _relieve(uses: dict[Starter, tuple[Allowance, int]], is_short: Callable[[int], bool]) -> None:
    if (victim := greediest(uses)) and is_short(sum(kib for _, kib in uses.values())):
        allowance, kib = uses[victim]
        victim.halt(allowance.exceeded(kib))


def _lacks_memory() -> bool:
    return bool(psutil.virtual_memory().available < _SPARE_MEMORY_KIB * 1024)
