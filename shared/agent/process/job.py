"""One job's processes, and what they have used."""

import os
import resource
import signal
from collections.abc import Callable
from typing import Any, NamedTuple

from ..types import HeldJob, JobExit, JobUsage, boot_time
from . import processes
from .activity import Activity
from .memory import MemoryGauge
from .namespaces import Mounts
from .soft_signal import SoftSignal

Answer = Callable[[Any], None]

_FIRST_SAMPLE_SECONDS = 0.1
_MAX_SAMPLE_SECONDS = 5.0
_LIMITED_SAMPLE_SECONDS = 1.0
_SUSPEND_ROUNDS = 10
_CPU_SLACK = 1.5  # clocks tick coarsely, and a runtime has threads of its own
_CPU_GRACE_SECONDS = 1.0
_GREEDY_NICENESS = 10


class Limits(NamedTuple):
    """As `Launch` describes them."""

    memory_kib: int = 0
    threads: int = 0
    cpus: int = 0


class Job:
    def __init__(self, key: str, note: bytes, tag: int = -1, lease: float | None = None) -> None:
        self.key = key
        self.note = note
        self.tag = tag
        self.lease = lease
        self.pid = 0
        self.roots: set[int] = set()  # its processes that are the agent's children, not yet reaped
        self.sessions: set[int] = set()  # in which its processes were last seen
        self.doomed = False  # whatever is found of it gets killed
        self.suspended = False
        self.early_signals: list[int] = []  # asked for while it was starting
        self.waiters: list[Answer] = []
        self.ending = JobExit()  # what is known so far
        self.exit: JobExit | None = None
        self.next_sample = 0.0
        self.limits = Limits()
        self.mounts: Mounts | None = None
        self._memory = MemoryGauge()
        self._activity = Activity()
        self._soft_signal: SoftSignal | None = None
        self._was_over = False
        self._began = boot_time()
        self._reaped_cpu = (0.0, 0.0)
        self._usage = JobUsage()

    @property
    def running(self) -> bool:
        return self.pid in self.roots

    def began(self, pid: int, mounts: Mounts | None = None) -> None:
        self.mounts = mounts
        self._memory.tmpfs = mounts.tmpfs if mounts else []
        self.pid = pid
        self.roots.add(pid)
        self.sessions.add(pid)
        self._began = boot_time()
        self.next_sample = self._began + _FIRST_SAMPLE_SECONDS

    def held(self) -> HeldJob:
        return HeldJob(self.key, self.note, self.pid, self.lease, self.suspended, self.exit)

    def ask_to_leave(self, number: int) -> None:
        self._soft_signal = SoftSignal(number)
        self._soft_signal.send(self.pid)

    def kill_unless_saving(self) -> None:
        """Its main process is gone. What is handling a request to leave may finish doing so."""
        if self._soft_signal and not self.doomed:
            self._soft_signal.send_to_orphans(self.roots)
            if not self._soft_signal.is_being_handled(self.roots):
                self.kill()

    def kill(self) -> None:
        self.doomed = True
        self._signal_tree(signal.SIGKILL)

    def suspend(self) -> None:
        self.suspended = True
        stopped: set[int] = set()
        for _ in range(_SUSPEND_ROUNDS):  # one may fork before it is reached
            found = self._signal_tree(signal.SIGSTOP)
            if stopped.issuperset(found):
                return
            stopped.update(found)

    def resume(self) -> None:
        if self.suspended:
            self.suspended = False
            self._signal_tree(signal.SIGCONT)

    def reap(self, pid: int) -> bool:
        """Collect one of its roots, if that has ended."""
        reaped, status, used = os.wait4(pid, os.WNOHANG)
        if not reaped:
            return False
        if pid == self.pid and not self._ended():
            self._main_ended(status)
        self.roots.discard(pid)
        user, system = self._reaped_cpu
        self._reaped_cpu = (user + used.ru_utime, system + used.ru_stime)
        # A child's figure starts from its parent's peak, so it is only true above that.
        if used.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + 1024:
            peak = max(self._usage.peak_memory_kib, used.ru_maxrss)
            self._usage = self._usage._replace(peak_memory_kib=peak)
        return True

    def sample(self) -> JobUsage:
        if self.exit is not None:
            return self.exit.usage
        pids = processes.with_descendants(self.roots)
        found = [status for pid in pids if (status := processes.status_of(pid))]
        self.sessions = {self.pid, *(status.session for status in found)}
        now, before = boot_time(), self._usage
        user, system = self._reaped_cpu
        is_fresh = self._memory.read(pids)
        age = now - self._began
        user = max(before.user_cpu, user + sum(each.user_cpu for each in found))
        system = max(before.system_cpu, system + sum(each.system_cpu for each in found))
        self._usage = JobUsage(
            seconds=age,
            user_cpu=user,
            system_cpu=system,
            peak_memory_kib=max(before.peak_memory_kib, self._memory.peak_kib),
            processes=sum(not each.dead for each in found),
            held_memory_kib=self._memory.held_kib,
            quiet_seconds=self._activity.quiet_seconds(age, user + system, pids, self.suspended),
        )
        if not self.doomed:
            self._limit_cpus(pids)
            self._limit_threads(sum(each.threads for each in found))
        if is_fresh and not self.doomed:
            self._limit_memory()
        longest = _LIMITED_SAMPLE_SECONDS if self.limits.memory_kib else _MAX_SAMPLE_SECONDS
        self.next_sample = now if self._was_over else now + min(self._usage.seconds / 4, longest)
        return self._usage

    def total(self) -> JobUsage:
        """`sample`, for a job of which nothing is left to look at."""
        before, (user, system) = self._usage, self._reaped_cpu
        user, system = max(before.user_cpu, user), max(before.system_cpu, system)
        peak_kib = max(before.peak_memory_kib, self._memory.files_kib())
        return JobUsage(boot_time() - self._began, user, system, peak_kib)

    def _limit_memory(self) -> None:
        is_over = 0 < self.limits.memory_kib < self._memory.held_kib
        if is_over and (self._was_over or self._memory.is_certain):
            self.ending = self.ending._replace(excess_memory_kib=self._memory.held_kib)
            self.kill()
        self._was_over = is_over

    def _limit_threads(self, threads: int) -> None:
        if 0 < self.limits.threads < threads:
            self.ending = self.ending._replace(excess_threads=threads)
            self.kill()

    def _limit_cpus(self, pids: list[int]) -> None:
        usage = self._usage
        allowed = self.limits.cpus * _CPU_SLACK * usage.seconds + _CPU_GRACE_SECONDS
        if self.limits.cpus and usage.user_cpu + usage.system_cpu > allowed:
            processes.make_nice(pids, _GREEDY_NICENESS)

    def _ended(self) -> bool:
        return self.ending.code is not None or self.ending.signal is not None

    def _main_ended(self, status: int) -> None:
        self.doomed |= self._soft_signal is None
        if os.WIFSIGNALED(status):
            self.ending = self.ending._replace(
                signal=os.WTERMSIG(status), core_dumped=os.WCOREDUMP(status)
            )
        else:  # it ended by itself, even if the agent was about to kill it
            self.ending = JobExit(code=os.WEXITSTATUS(status))

    def _signal_tree(self, number: int) -> list[int]:
        pids = processes.with_descendants(self.roots)
        self.sessions.update(seen.session for pid in pids if (seen := processes.status_of(pid)))
        processes.signal_all(pids, number)
        return pids
