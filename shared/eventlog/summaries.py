"""Sums up each job of an event log: its last run, its evictions and its CPU time."""

from dataclasses import dataclass

from ..job.ids import JobId
from ..job.status import ON_A_MACHINE
from .events import STATUS_AFTER, Event, EventType


@dataclass(eq=False)
class JobSummary:
    """What a log has said of one job so far. Times are in seconds."""

    id: JobId
    is_submitted: bool = False
    starts: int = 0
    evictions: int = 0
    cpu: int = 0  # of all runs
    host: str = ""  # of the last run, like the next two
    start: int | None = None
    end: int | None = None
    has_terminated: bool = False
    exit_code: int | None = None  # None also if a signal ended it
    group: str = ""

    @property
    def wall(self) -> int:
        return 0 if self.start is None or self.end is None else max(self.end - self.start, 0)

    @property
    def good(self) -> int:
        return self.wall if self.has_terminated else 0


class JobSummaries:
    """The jobs of one log. A job's `group` is the last value of `group_by` in its events."""

    def __init__(self, group_by: str | None = None) -> None:
        self.jobs: list[JobSummary] = []
        self._latest: dict[JobId, JobSummary] = {}
        self._group_by = (group_by or "").lower()

    def note(self, event: Event) -> JobSummary | None:
        """Take an event into account, and return its job if it is about one."""
        if event.proc < 0:
            return None
        named = JobId(event.cluster, event.proc)
        job = self._latest.get(named)
        # A log that has outlived its pool holds the same id twice.
        if job is None or (event.type is EventType.SUBMIT and job.is_submitted):
            job = self._latest[named] = JobSummary(named)
            self.jobs.append(job)
        _apply(job, event)
        if self._group_by:
            properties = event.details.get("ExecuteProps")
            known = event.details | (properties if isinstance(properties, dict) else {})
            for name, value in known.items():
                if name.lower() == self._group_by:
                    job.group = str(value)
        return job


def _apply(job: JobSummary, event: Event) -> None:
    kind, now, details = event.type, int(event.time), event.details
    if kind is EventType.SUBMIT:
        job.is_submitted = True
    elif kind is EventType.EXECUTE:
        job.starts += 1
        job.start, job.end, job.has_terminated, job.exit_code = now, None, False, None
        job.host = str(details.get("SlotName") or details.get("ExecuteHost", ""))
    elif kind is EventType.JOB_EVICTED:
        job.evictions += 1
        job.cpu += _cpu_seconds(event, "Remote")
    elif kind is EventType.JOB_TERMINATED:
        job.has_terminated = True
        job.exit_code = details.get("ReturnValue") if details.get("TerminatedNormally") else None
        job.cpu = max(_cpu_seconds(event, "TotalRemote"), job.cpu + _cpu_seconds(event, "Remote"))
    has_stopped = kind in STATUS_AFTER and STATUS_AFTER[kind] not in ON_A_MACHINE
    if has_stopped and job.starts and job.end is None:
        job.end = now


def _cpu_seconds(event: Event, prefix: str) -> int:
    used = (event.details.get(f"{prefix}{mode}Cpu") for mode in ("User", "Sys"))
    return sum(each for each in used if isinstance(each, int))
