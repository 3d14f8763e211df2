"""Applies one attempt's limits, and tells afterwards whether the job passed one."""

import contextlib
import errno
from collections.abc import Iterator, Sequence

from ...shared.agent.client import Agent
from ...shared.agent.types import JOINED_ALLOWANCE_KIB, JobExit, Launch
from ...shared.attempt.records import StopReason, failure
from .cgroups import CgroupLimits, CgroupPool
from .limits import JobLimits

_OUT_OF_MEMORY = failure("the machine ran out of memory, and its kernel killed the job", None)
# If the jobs together run out of memory, one without a limit of its own is the cause.
_FIRST_TO_BE_KILLED = 1000


class Confinement:
    """One attempt's limits, and the cgroup and account that keep it to them."""

    def __init__(
        self,
        limits: JobLimits,
        cgroups: CgroupPool | None,
        agent: Agent,
        cgroup: str,
        *,
        dedicated: bool,
    ) -> None:
        """`cgroup` is empty unless an earlier startd began the job."""
        self.limits = limits
        self.cgroup = cgroup if cgroups else ""
        self.is_dedicated = dedicated  # whether no other job has its account
        self.peak_kib = 0  # known from a limit that it reached
        self._cgroups = cgroups
        self._agent = agent
        self._cgroup_limits = CgroupLimits(
            limits.memory.hard_kib, limits.cpus, limits.caps_cpus, limits.threads
        )
        self._is_reusable = False
        self._is_frozen = bool(self.cgroup)  # an earlier startd may have left it so
        self._entering = 0  # calls for which the agent may be inside the cgroup
        if cgroups and cgroup:
            with contextlib.suppress(OSError):  # under an older systemd, a restart lifts them
                cgroups.hierarchy.limit(cgroup, self._cgroup_limits)

    def open(self) -> str:
        """Get the job a cgroup, if the machine has any, and return its name."""
        if self._cgroups and not self.cgroup:
            self.cgroup = self._cgroups.take(self._cgroup_limits)
        self.freeze(False)  # the agent is about to enter it
        return self.cgroup

    def freeze(self, is_frozen: bool) -> None:
        """Freeze or thaw the cgroup. Unlike SIGSTOP, no process of the job can undo it."""
        if self._cgroups and self.cgroup and is_frozen != self._is_frozen:
            self._is_frozen = is_frozen
            self._apply_freeze()

    @contextlib.contextmanager
    def entering(self, joined: int) -> Iterator[Sequence[int]]:
        """Lend the running job's `Launch.cgroups`, with room for so many joined processes in all.

        A freeze waits, or it would catch the agent.
        """
        if self._is_frozen:
            raise OSError(errno.EAGAIN, "the job is suspended")
        self._make_room(joined)
        self._entering += 1
        try:
            yield (
                self._cgroups.member_descriptors(self.cgroup)
                if self._cgroups and self.cgroup
                else ()
            )
        finally:
            self._entering -= 1
            if self._is_frozen:
                self._apply_freeze()

    def _make_room(self, joined: int) -> None:
        """The room is never taken back, which could kill. The agent holds the job to its limit."""
        hard_kib = self.limits.memory.hard_kib
        kib = hard_kib + joined * JOINED_ALLOWANCE_KIB
        if self._cgroups and self.cgroup and hard_kib and kib > self._cgroup_limits.memory_kib:
            earlier = self._cgroup_limits.memory_kib
            self._cgroup_limits = self._cgroup_limits._replace(memory_kib=kib)
            self._cgroups.hierarchy.change_memory_limit(self.cgroup, earlier * 1024, kib * 1024)

    def _apply_freeze(self) -> None:
        if self._cgroups and self.cgroup and not self._entering:
            with contextlib.suppress(OSError):  # kernels before 5.2 cannot
                self._cgroups.hierarchy.freeze(self.cgroup, self._is_frozen)

    def confine(self, launch: Launch, lease: float) -> Launch:
        """Add the limits to a launch."""
        limits, cgroups = self.limits, self._cgroups
        enforced = cgroups.hierarchy.tops if cgroups else {}
        return launch._replace(
            lease=lease,
            max_memory_kib=limits.memory.hard_kib,  # holds even if the cgroup is lost
            max_threads=0 if "pids" in enforced else limits.threads,
            max_cpus=0 if "cpu" in enforced else limits.cpus,
            cgroups=cgroups.member_descriptors(self.cgroup) if cgroups else (),
            oom_score_adj=launch.oom_score_adj if limits.memory.hard_kib else _FIRST_TO_BE_KILLED,
        )

    def memory_kill_reason(self, peak_kib: int) -> StopReason | None:
        """Why to stop the job, if the kernel has killed a process of it for lack of memory."""
        if not (self._cgroups and self.cgroup):
            return None
        hierarchy, memory = self._cgroups.hierarchy, self.limits.memory
        if not hierarchy.memory_kills(self.cgroup):
            return None
        if memory.hard_kib and hierarchy.reached_memory_limit(self.cgroup):
            self.peak_kib = memory.hard_kib + 1
        elif not memory.excess_kib(peak_kib):
            return _OUT_OF_MEMORY
        return memory.exceeded(max(peak_kib, self.peak_kib))

    async def conclude(self, ended: JobExit) -> StopReason | None:
        """Clean up once the job's processes are gone, and say which limit it passed, if any."""
        if self.is_dedicated:
            await self._agent.kill_account()
        peak_kib = max(ended.usage.peak_memory_kib, ended.excess_memory_kib)
        if ended.excess_memory_kib:
            self.peak_kib = peak_kib
            return self.limits.memory.exceeded(peak_kib)
        if ended.excess_threads:
            return self.limits.too_many_threads(ended.excess_threads)
        stop = self.memory_kill_reason(peak_kib)
        self._is_reusable = stop is None and not ended.lost
        return stop

    def kill_cgroup(self) -> None:
        """Kill the job without its agent, which the job may have stopped."""
        if self._cgroups and self.cgroup:
            self._cgroups.kill(self.cgroup)

    async def close(self) -> None:
        self.freeze(False)
        if self._cgroups and self.cgroup:
            name, self.cgroup = self.cgroup, ""
            # That of an adopted job may have been made under other settings.
            may_reuse = self._is_reusable and self._cgroups.made(name)
            await self._cgroups.give_back(name, self._cgroup_limits if may_reuse else None)
