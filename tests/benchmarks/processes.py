"""What a pool's processes use, as the kernel tells it, by the part that each plays."""

import contextlib
import re
import resource
from collections import Counter
from pathlib import Path

import psutil

BROKERS = ("Redis", "RabbitMQ")
# By command line, the first that fits. A process that fits none plays its parent's part.
_PARTS = {
    r"^condor_agent \S+ startd": "startd's agent",
    r"^condor_agent \S+ shadow": "shadow's agent",
    r"^condor_agent": "other agents",
    r"^condor_dagman": "DAGMan",
    r"^condor_schedd": "schedd",
    r"^condor_negotiator": "negotiator",
    r"^condor_shadow": "shadow",
    r"^condor_startd": "startd",
    r"redis-server|valkey-server": "Redis",
    r"beam\.smp|rabbitmq-server|epmd": "RabbitMQ",
}
_CHILDREN = {"startd's agent": "jobs", "other agents": "DAGMan"}


def census(system):
    """The part of each living process of the system."""
    master = psutil.Process(system.master)
    parts = {master: "master"}
    for process in master.children(recursive=True):  # each comes after its parent
        with contextlib.suppress(psutil.NoSuchProcess):
            line = " ".join(process.cmdline())
            fitting = (part for pattern, part in _PARTS.items() if re.search(pattern, line))
            parts[process] = next(fitting, parts.get(process.parent(), "master"))
    return parts


def readings(parts, read):
    """`read(process)` for those of a census that still live."""
    found = {}
    for process in parts:
        with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            found[process] = read(process)
    return found


class CpuMeter:
    """Counts from its making. Work that the benchmark's own children did goes to `clients`."""

    def __init__(self, system):
        self._system = system
        self._before = readings(census(system), psutil.Process.cpu_times)
        self._clients_before = _clients_seconds()

    def seconds(self):
        """By part. The time of a child that has ended is found with its parent."""
        used = Counter(clients=_clients_seconds() - self._clients_before)
        parts = census(self._system)
        for process, now in readings(parts, psutil.Process.cpu_times).items():
            own, reaped = _own_and_reaped(now)
            earlier = self._before.get(process)
            own_before, reaped_before = _own_and_reaped(earlier) if earlier else (0, 0)
            part = parts[process]
            used[part] += own - own_before
            used[_CHILDREN.get(part, part)] += reaped - reaped_before
        return used


def _own_and_reaped(times):
    return times.user + times.system, times.children_user + times.children_system


def _clients_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def pss_bytes(parts):
    """By part, with shared pages divided among those that share them."""
    total = Counter()
    for process, memory in readings(parts, psutil.Process.memory_full_info).items():
        total[parts[process]] += memory.pss
    return total


def reset_peaks(system):
    readings(census(system), lambda each: Path(f"/proc/{each.pid}/clear_refs").write_text("5"))


def peak_rss_bytes(system):
    """By part, the kernel's high-water mark of its largest process since `reset_peaks`."""
    parts, peaks = census(system), Counter()
    statuses = readings(parts, lambda each: Path(f"/proc/{each.pid}/status").read_text())
    for process, status in statuses.items():
        if peak := re.search(r"VmHWM:\s*(\d+) kB", status):  # a zombie has none
            peaks[parts[process]] = max(peaks[parts[process]], int(peak[1]) * 1024)
    return peaks
