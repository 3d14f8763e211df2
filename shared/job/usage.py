"""Compares what a cluster's jobs requested with what they used, and suggests better requests."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median
from typing import NamedTuple

from ..classad import ClassAd
from . import reuse
from .requests import is_defaulted
from .status import JobStatus
from .sweeps import has_succeeded, is_auto_memory

# All that `ClusterUsageCollector.add` needs of what a job does not share with its cluster.
USAGE_ATTRIBUTES = (
    *("JobStatus", "ExitCode", "JobSuccessExitCode", "LastRemoteWallClockTime"),
    *("RequestMemory", "MemoryProvisioned", "ResidentSetSize", "AllowedExecuteDuration"),
    *("RequestCpus", "CpusProvisioned", "CpusUsage", "AllowedJobDuration"),
    *("RequestDisk", "DiskProvisioned", "DiskUsage", reuse.WAS_REUSED, reuse.SKIPPED),
)

_HEADROOM = 1.25
_NEAR_TIME_LIMIT = 0.9
_SPARE_CORE = 0.25  # of a core, which helper threads and measuring may add


class _AdviceRule(NamedTuple):
    """How a better request for one resource is suggested."""

    key: str  # of the submit language
    step: int  # advice is a multiple of it
    min_saving: int


_ADVICE_RULES = {
    "memory": _AdviceRule("request_memory", 128, 256),
    "cores": _AdviceRule("request_cpus", 1, 1),
    "disk": _AdviceRule("request_disk", 128, 896),
    "run time": _AdviceRule("allowed_execute_duration", 60, 0),
}


class ResourceUse(NamedTuple):
    """A cluster's request for one resource, and its use of it.

    Memory and disk are in MiB, and time in seconds. None means not known.
    """

    resource: str
    requested: float | None  # the median, if the jobs differ
    is_automatic: bool  # by the pool's default, or `auto`
    median: float | None
    most: float | None
    advice: str = ""  # a line for the submit file


class ClusterUsage(NamedTuple):
    """What a cluster's finished jobs requested and used, for mail and `kuntur why`."""

    jobs: int  # that ran to an exit
    uses: Sequence[ResourceUse]

    def lines(self) -> Iterator[str]:
        whose = "its job" if self.jobs == 1 else f"{self.jobs:,} jobs"
        yield f"Requested and used by {whose}:"
        yield f"  {'':8}{'requested':>17}{'median':>10}{'most':>10}"
        for use in self.uses:
            asked, *used = (_amount(use.resource, n) for n in (use.requested, use.median, use.most))
            asked += " (auto)" * (use.is_automatic and use.requested is not None)
            yield f"  {use.resource:8}{asked:>17}{used[0]:>10}{used[1]:>10}"
        if any(use.most is None for use in self.uses):
            yield "  The jobs were too brief for everything to be measured."
        if advice := [use.advice for use in self.uses if use.advice]:
            yield "  These would fit better:"
            yield from (f"    {line}" for line in advice)


class ClusterUsageCollector:
    """Adds up the jobs of one cluster into a `ClusterUsage`."""

    def __init__(self, cluster: ClassAd) -> None:
        self._cluster = cluster
        self._jobs = self._successes = 0
        self._requested: defaultdict[str, list[float]] = defaultdict(list)
        self._used: defaultdict[str, list[float]] = defaultdict(list)
        self._worst: defaultdict[str, float] = defaultdict(float)  # use over request, of any job
        self._chosen: set[str] = set()  # requests that the user made

    def add(self, job: ClassAd, number: int = 1) -> None:
        """Count `number` jobs that are all like this one."""
        if job.integer("JobStatus") != JobStatus.COMPLETED:
            return
        if job.boolean(reuse.WAS_REUSED) or job.boolean(reuse.SKIPPED):
            return
        self._jobs += number
        self._successes += number * has_succeeded(job)
        is_measured = "CpusUsage" in job  # it ran for a second at least
        memory, disk = job.real("ResidentSetSize") / 1024, job.real("DiskUsage") / 1024
        record = partial(self._record, number)
        record("memory", _request(job, "Memory"), memory or None)
        record("cores", _request(job, "Cpus"), job.real("CpusUsage") if is_measured else None)
        record("disk", _request(job, "Disk") / 1024, disk if is_measured else None)
        limit = job.real("AllowedExecuteDuration") or job.real("AllowedJobDuration")
        record("run time", limit, job.real("LastRemoteWallClockTime"))
        for name, request in (("memory", "RequestMemory"), ("disk", "RequestDisk")):
            if name not in self._chosen and not is_defaulted(job, request):
                self._chosen.add(name)

    def consumption(self) -> ClusterUsage | None:
        """The totals; None if no job ran to an exit."""
        return ClusterUsage(self._jobs, list(map(self._use, _ADVICE_RULES))) if self._jobs else None

    def _record(self, number: int, name: str, requested: float, used: float | None) -> None:
        has_request = 0 < requested < math.inf
        if has_request:
            self._requested[name] += [requested] * number
        if used is not None and 0 <= used < math.inf:
            self._used[name] += [used] * number
            if has_request:
                self._worst[name] = max(self._worst[name], used / requested)

    def _use(self, name: str) -> ResourceUse:
        requested, used = self._requested[name], self._used[name]
        is_auto = name == "memory" and is_auto_memory(self._cluster)
        is_automatic = is_auto or (name in ("memory", "disk") and name not in self._chosen)
        use = ResourceUse(name, median(requested) if requested else None, is_automatic, None, None)
        if not used:
            return use
        use = use._replace(median=median(used), most=max(used))
        return use if is_auto else use._replace(advice=self._advice(use))

    def _advice(self, use: ResourceUse) -> str:
        if use.requested is None or use.most is None:
            return ""
        (key, step, min_saving), worst = _ADVICE_RULES[use.resource], self._worst[use.resource]
        need = use.most - _SPARE_CORE if use.resource == "cores" else use.most * _HEADROOM
        fitting = max(1, math.ceil(need / step)) * step
        if use.resource == "run time":
            if "AllowedExecuteDuration" not in self._cluster:
                key = "allowed_job_duration"
            return f"{key} = {fitting}" if worst >= _NEAR_TIME_LIMIT else ""
        is_short = (
            worst > 1 and fitting > use.requested and (use.most > step or not use.is_automatic)
        )
        # Jobs that fail may never have come to their real work.
        may_shrink = not use.is_automatic and 2 * self._successes >= self._jobs
        is_wasteful = may_shrink and use.requested >= max(2 * fitting, fitting + min_saving)
        unit = "" if use.resource == "cores" else "MB"
        return f"{key} = {fitting}{unit}" if is_short or is_wasteful else ""


def _request(job: ClassAd, resource: str) -> float:
    """What the job requested. For a default request, which follows its use, what it was given."""
    given = job.real(f"{resource}Provisioned")
    if resource != "Cpus" and is_defaulted(job, f"Request{resource}"):
        return given
    return min(job.real(f"Request{resource}", given), given or math.inf)


def _amount(resource: str, number: float | None) -> str:
    if number is None:
        return "-"
    if resource == "cores":
        return f"{round(number, 2):g}"
    if resource == "run time":
        minutes, seconds = divmod(round(number), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return f"{math.ceil(number)} MB" if number < 10240 else f"{number / 1024:.1f} GB"
