"""Keeps running jobs to their memory and disk limits, and stops one if the machine runs short."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable
from weakref import WeakKeyDictionary

import psutil

from ...shared.agent.client import Agent
from ...shared.agent.types import AgentError, boot_time
from ...shared.attempt.state_machine import LimitExceeded
from ...shared.classad import ClassAd
from ...shared.classad.memo import Memo
from ...shared.config import Config
from ...shared.config.settings import pool, startd
from .. import sandbox
from ..containment.confinement import Confinement
from ..containment.kernel_features import KernelFeatures
from ..containment.limits import (
    JobLimits,
    LimitPolicy,
    ResourceLimit,
    agent_stopped_reason,
    furthest_over_limit,
)
from ..starter.accounts import AccountChooser
from ..starter.launch import Claim
from ..starter.starter import Spawn, Starter

_MEMORY_SECONDS = 1.5
_DISK_SECONDS = 2.0
_LENIENT_DISK_SECONDS = 10.0
_DISK_TIME_SHARE = 0.05  # a folder of many files is measured less often
_REPORTED_GROWTH = 1.1
_MAX_AGENT_STOPS = 5  # of a job's agent, within _STOPS_SECONDS
_STOPS_SECONDS = 20
_SPARE_MEMORY_KIB = 128 * 1024
_SPARE_DISK_KIB = 64 * 1024


class _JobPollState:
    """When a job is next measured, and what the last polls found."""

    def __init__(self, now: float) -> None:
        self.memory_due = now + _MEMORY_SECONDS / 2
        self.disk_due = now + _MEMORY_SECONDS / 2
        self.disk_kib = 0
        self.reported_kib = 0
        self.overdue = 0  # ticks for which it has run on although it was to end
        self._stops: list[float] = []

    def is_one_stop_too_many(self, now: float) -> bool:
        self._stops = [*(then for then in self._stops if now - then < _STOPS_SECONDS), now]
        return len(self._stops) > _MAX_AGENT_STOPS


class LimitEnforcer:
    """Gives each attempt its `Confinement`, and polls what the running jobs use."""

    def __init__(
        self, machine: str, config: Config, spawn: Spawn, report: Callable[[Starter], None]
    ) -> None:
        self.accounts = AccountChooser(config)
        self._spawn = spawn
        self._report = report
        self._execute = config[pool.EXECUTE]
        self.kernel = KernelFeatures(machine, config)
        self._polls: WeakKeyDictionary[Starter, _JobPollState] = WeakKeyDictionary()
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Jobs that run keep the limits that they began with."""
        self.accounts.configure(config)
        self.kernel.configure(config)
        self._policy = LimitPolicy.read(config)
        self._memory_kib = (config[startd.MEMORY] - config[startd.RESERVED_MEMORY]) * 1024
        self._disk_kib = config[startd.DISK]
        self._reserved_disk_kib = config[startd.RESERVED_DISK] * 1024

    def confinement(
        self, job: ClassAd, slot: ClassAd, claim: Claim, agent: Agent, cgroup: str
    ) -> Confinement:
        limits = _limits_of(job, slot, self._policy, *claim.resources.items())
        dedicated = self.accounts.is_dedicated(agent.user)
        return Confinement(limits, self.kernel.cgroups, agent, cgroup, dedicated=dedicated)

    def sweep(self, adopted: Iterable[Starter]) -> None:
        """Remove the cgroups that an earlier startd left, and whatever is in them."""
        if cgroups := self.kernel.cgroups:
            for name in cgroups.existing() - {each.confinement.cgroup for each in adopted}:
                self._spawn(cgroups.give_back(name, None))

    def tick(self, starters: Iterable[Starter], now: float) -> None:
        starters = list(starters)
        running = [starter for starter in starters if starter.state.is_active]
        self.kernel.tick(now, has_jobs=bool(running))
        due: defaultdict[Agent, list[Starter]] = defaultdict(list)
        stopped = set(filter(Agent.continue_if_stopped, {starter.agent for starter in running}))
        for starter in running:
            poll = self._polls.setdefault(starter, _JobPollState(now))
            if starter.agent in stopped and poll.is_one_stop_too_many(now):
                starter.runner.handle(LimitExceeded(agent_stopped_reason(starter.agent.user)))
            peak_kib = starter.meter.latest.peak_memory_kib
            if reason := starter.confinement.memory_kill_reason(peak_kib):
                # Without a hold, who is to blame depends on its true peak, known once it has ended.
                starter.runner.handle(LimitExceeded(reason if reason.hold else None))
            should_be_gone = starter.state.is_killed or now > starter.lease
            poll.overdue = poll.overdue + 1 if should_be_gone else 0
            if poll.overdue > 2:
                starter.confinement.kill_cgroup()
            if now >= poll.memory_due:
                due[starter.agent].append(starter)
            if now >= poll.disk_due:
                self._spawn(self._measure_disk(starter, poll))
        for agent, its_jobs in due.items():
            self._spawn(self._measure_memory(agent, its_jobs))
        # What a job that is being killed holds is about to come free.
        if staying := [starter for starter in running if not starter.state.is_killed]:
            frees_disk = any(each.state.is_killed and each.result is None for each in starters)
            self._make_room(staying, alone=len(staying) == len(running), frees_disk=frees_disk)

    def _make_room(self, jobs: list[Starter], *, alone: bool, frees_disk: bool) -> None:
        memory = {
            job: (job.confinement.limits.memory, job.meter.latest.held_memory_kib) for job in jobs
        }
        disk = {job: (job.confinement.limits.disk, self._polls[job].disk_kib) for job in jobs}
        _stop_furthest_over(
            memory, lambda used: used > self._memory_kib or (alone and _lacks_memory())
        )
        _stop_furthest_over(disk, lambda used: self._lacks_disk(used, alone=not frees_disk))

    def _lacks_disk(self, used_kib: int, *, alone: bool) -> bool:
        if self._disk_kib and used_kib > self._disk_kib - self._reserved_disk_kib:
            return True
        free_kib = shutil.disk_usage(self._execute).free // 1024
        return alone and free_kib < max(self._reserved_disk_kib, _SPARE_DISK_KIB)

    async def _measure_memory(self, agent: Agent, starters: list[Starter]) -> None:
        polls = [self._polls[starter] for starter in starters]
        for poll in polls:
            poll.memory_due = float("inf")
        try:
            usages = await agent.usage([starter.key for starter in starters])
        except AgentError:
            usages = {}
        for starter, poll in zip(starters, polls, strict=True):
            poll.memory_due = boot_time() + _MEMORY_SECONDS
            if starter.state.is_active and (usage := usages.get(starter.key)):
                starter.meter.record(usage, 0)
                if usage.peak_memory_kib > poll.reported_kib * _REPORTED_GROWTH:
                    poll.reported_kib = usage.peak_memory_kib
                    self._report(starter)

    async def _measure_disk(self, starter: Starter, poll: _JobPollState) -> None:
        began, poll.disk_due = boot_time(), float("inf")
        poll.disk_kib = await sandbox.disk_used_kib(starter.agent, starter.key)
        starter.meter.disk_kib = max(starter.meter.disk_kib, poll.disk_kib)
        disk = starter.confinement.limits.disk
        gap = _LENIENT_DISK_SECONDS if disk.is_default else _DISK_SECONDS
        poll.disk_due = began + max(gap, (boot_time() - began) / _DISK_TIME_SHARE)
        if 0 < disk.hard_kib < poll.disk_kib:
            starter.runner.handle(LimitExceeded(disk.exceeded(poll.disk_kib)))


@Memo
def _limits_of(
    job: ClassAd, slot: ClassAd, policy: LimitPolicy, *claimed: tuple[str, int]
) -> JobLimits:
    return JobLimits.of(job, slot, dict(claimed), policy)


def _stop_furthest_over(
    uses: dict[Starter, tuple[ResourceLimit, int]], is_short: Callable[[int], bool]
) -> None:
    if (victim := furthest_over_limit(uses)) and is_short(sum(kib for _, kib in uses.values())):
        limit, kib = uses[victim]
        victim.runner.handle(LimitExceeded(limit.exceeded(kib)))


def _lacks_memory() -> bool:
    return bool(psutil.virtual_memory().available < _SPARE_MEMORY_KIB * 1024)
