"""One job inside the agent: signalling its processes, measuring them, and enforcing limits."""

import os
import resource
import signal
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..types import JOINED_ALLOWANCE_KIB, AgentJob, JobExit, JobUsage, Launch, boot_time
from . import processes
from .namespaces import Mounts
from .processes import SoftSignal, read_sizes

_RESIDENT = (b"RssAnon", b"RssShmem", b"VmSwap")
_PROPORTIONAL = (b"Pss_Anon", b"Pss_Shmem", b"SwapPss")
# To tell who shares a page the kernel walks them all, which gets at most this part of the time.
_SMAPS_TIME_SHARE = 0.05
# A loop that only sleeps uses a little, and the kernel counts in hundredths of a second.
_IDLE_LOAD = 0.01
_TICKS_SECONDS = 0.025
Answer = Callable[[Any], None]
_FIRST_SAMPLE_SECONDS = 0.1
_MAX_SAMPLE_SECONDS = 5.0
_LIMITED_SAMPLE_SECONDS = 1.0
_SUSPEND_ROUNDS = 10
_CPU_SLACK = 1.5  # clocks tick coarsely, and a runtime has threads of its own
_CPU_GRACE_SECONDS = 1.0
_OVER_CPU_NICENESS = 10


class MemoryMeter:
    """Measures the memory that processes really hold: not address space, nor cached files."""

    def __init__(self) -> None:
        self.held_kib = 0
        self.peak_kib = 0  # or the most that one process had resident, if that is more
        self.is_certain = True  # false if a child may have been caught in its parent's memory
        self.tmpfs: list[int] = []  # descriptors of the job's own file systems in memory
        self._next_walk = 0.0

    def files_kib(self) -> int:
        sizes = map(os.fstatvfs, self.tmpfs)
        return sum((each.f_blocks - each.f_bfree) * each.f_frsize for each in sizes) // 1024

    def read(self, pids: Sequence[int]) -> bool:
        """Measure again. False if it is too soon, and `held_kib` is still the earlier figure."""
        sizes = [read_sizes(f"/proc/{pid}/status") for pid in pids]
        resident = list(map(_resident_kib, sizes))
        self.peak_kib = max([self.peak_kib, *(each.get(b"VmHWM", 0) for each in sizes)])
        began = time.monotonic()
        if len(pids) > 1 and began < self._next_walk:
            return False
        earlier = self.held_kib
        self.held_kib = sum(map(_share_kib, pids, resident)) if len(pids) > 1 else sum(resident)
        # Files that are mapped have been counted already.
        mapped_kib = sum(each.get(b"RssShmem", 0) for each in sizes)
        files_kib = self.files_kib()
        self.held_kib = max(self.held_kib + max(0, files_kib - mapped_kib), files_kib)
        self._next_walk = began + (time.monotonic() - began) / _SMAPS_TIME_SHARE
        # Between vfork and exec, a child seems to hold all that its parent does, a second time.
        self.is_certain = len(pids) <= 1
        self.peak_kib = max(self.peak_kib, min(earlier, self.held_kib), files_kib, *resident)
        return True


def _resident_kib(sizes: dict[bytes, int]) -> int:
    return sum(sizes.get(name, 0) for name in _RESIDENT)


def _share_kib(pid: int, resident_kib: int) -> int:
    """A process's memory, where a page that several processes map is divided among them."""
    sizes = read_sizes(f"/proc/{pid}/smaps_rollup")
    if _PROPORTIONAL[0] in sizes:
        return sum(sizes.get(name, 0) for name in _PROPORTIONAL)
    return min(resident_kib, sizes.get(b"Pss", resident_kib))  # an old kernel, or a closed process


class ActivityMeter:
    """Measures how long a job has done nothing."""

    def __init__(self) -> None:
        self._cpu = self._read_at = self._active_at = 0.0
        self._written = -1

    def quiet_seconds(self, age: float, cpu: float, pids: Sequence[int], suspended: bool) -> float:
        """The time since the job last used the CPU or wrote a byte, to any file or pipe."""
        is_busy = cpu - self._cpu > _IDLE_LOAD * (age - self._read_at) + _TICKS_SECONDS
        written = -1 if is_busy or suspended else sum(map(processes.bytes_written, pids))
        if written < 0 or written != self._written:
            self._active_at = age
        self._cpu, self._read_at, self._written = cpu, age, written
        return age - self._active_at


class SampledLimits(NamedTuple):
    """The limits that the agent checks at each sample, as `Launch` describes them."""

    memory_kib: int = 0
    threads: int = 0
    cpus: int = 0


class JobProcesses:
    """The processes of one job, what they have used, and how the job ended."""

    def __init__(self, key: str, note: bytes, tag: int = -1, lease: float | None = None) -> None:
        self.key = key
        self.note = note
        self.tag = tag
        self.lease = lease
        self.pid = 0
        self.roots: set[int] = set()  # its processes that are the agent's children, not yet reaped
        self.launch: Launch | None = None  # while it runs
        self.joined: set[int] = set()  # the roots that `Agent.join` has started
        self.joining = 0  # how many more are being started
        self.sessions: set[int] = set()  # in which its processes were last seen
        self.is_killed = False  # if so, any process of it that turns up is killed
        self.suspended = False
        self.early_signals: list[int] = []  # asked for while it was starting
        self.waiters: list[Answer] = []
        self.ending = JobExit()  # what is known so far
        self.exit: JobExit | None = None
        self.next_sample = 0.0
        self.limits = SampledLimits()
        self.mounts: Mounts | None = None
        self._memory = MemoryMeter()
        self._activity = ActivityMeter()
        self._soft_signal: SoftSignal | None = None
        self._was_over = False
        self._began = boot_time()
        self._reaped_cpu = (0.0, 0.0)
        self._usage = JobUsage()

    @property
    def running(self) -> bool:
        return self.pid in self.roots

    def set_started(self, pid: int, mounts: Mounts | None = None, began: float = 0.0) -> None:
        self.mounts = mounts
        self._memory.tmpfs = mounts.tmpfs if mounts else []
        self.pid = pid
        self.roots.add(pid)
        self.sessions.add(pid)
        self._began = began or boot_time()
        self.next_sample = self._began + _FIRST_SAMPLE_SECONDS

    def describe(self) -> AgentJob:
        return AgentJob(self.key, self.note, self.pid, self.lease, self.suspended, self.exit)

    def ask_to_leave(self, number: int) -> None:
        self._soft_signal = SoftSignal(number)
        self._soft_signal.send(self.pid)

    def kill_unless_saving(self) -> None:
        """Kill what the main process has left, unless it is still handling a soft signal."""
        if self._soft_signal and not self.is_killed:
            self._soft_signal.send_to_orphans(self.roots)
            if not self._soft_signal.is_being_handled(self.roots):
                self.kill()

    def reap_joined(self) -> set[int]:
        """Collect those that have ended. After the main process, the others are killed first."""
        if self.is_killed or not self.running:
            processes.signal_all(processes.with_descendants(self.joined), signal.SIGKILL)
        reaped = set(filter(self.reap, self.joined))
        self.joined -= reaped
        return reaped

    def kill(self) -> None:
        self.is_killed = True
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
        if pid == self.pid and self.ending.code is None and self.ending.signal is None:
            self._main_ended(status)
        self.roots.discard(pid)
        user, system = self._reaped_cpu
        self._reaped_cpu = (user + used.ru_utime, system + used.ru_stime)
        # A child's figure starts from its parent's peak, so it is only true above that.
        is_true = used.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + 1024
        if is_true and pid not in self.joined:
            peak = max(self._usage.peak_memory_kib, used.ru_maxrss)
            self._usage = self._usage._replace(peak_memory_kib=peak)
        return True

    def sample(self) -> JobUsage:
        """Measure the job, enforce its limits, and set the time of the next sample."""
        if self.exit is not None:
            return self.exit.usage
        pids = processes.with_descendants(self.roots)
        found = [status for pid in pids if (status := processes.status_of(pid))]
        self.sessions = {self.pid, *(status.session for status in found)}
        now, before = boot_time(), self._usage
        user, system = self._reaped_cpu
        is_fresh = self._memory.read(list(filter(self._is_charged, pids)) if self.joined else pids)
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
        if not self.is_killed:
            self._limit_cpus(pids)
            self._limit_threads(sum(each.threads for each in found))
        if is_fresh and not self.is_killed:
            self._limit_memory()
        longest = _LIMITED_SAMPLE_SECONDS if self.limits.memory_kib else _MAX_SAMPLE_SECONDS
        self.next_sample = now if self._was_over else now + min(self._usage.seconds / 4, longest)
        return self._usage

    def final_usage(self) -> JobUsage:
        """The usage of a job that has no process left to sample."""
        before, (user, system) = self._usage, self._reaped_cpu
        user, system = max(before.user_cpu, user), max(before.system_cpu, system)
        peak_kib = max(before.peak_memory_kib, self._memory.files_kib())
        return JobUsage(boot_time() - self._began, user, system, peak_kib)

    def _is_charged(self, pid: int) -> bool:
        """Opening a shell must not take a job past its memory."""
        if pid not in self.joined:
            return True
        return _resident_kib(read_sizes(f"/proc/{pid}/status")) > JOINED_ALLOWANCE_KIB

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
            processes.make_nice(pids, _OVER_CPU_NICENESS)

    def _main_ended(self, status: int) -> None:
        self.is_killed |= self._soft_signal is None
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
