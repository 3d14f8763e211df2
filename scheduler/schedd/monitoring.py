"""What administrators see of the schedd: metrics, log lines about jobs, and the load over time.

Prometheus's counters start from zero with each schedd. The load is for the web pages' charts.
"""

import asyncio
import contextlib
import time
from collections import Counter as Tally
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import structlog
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from redis.asyncio import Redis

from ...shared.brokers.redis_link import OUTAGES
from ...shared.classad import ClassAd
from ...shared.collector.machines import each_machine
from ...shared.daemon.logs import is_debugging
from ...shared.eventlog.events import EventType
from ...shared.job.status import JobStatus
from ...shared.protocol.client.web import LoadSample
from ...shared.protocol.reports import Usage
from .jobs import Attempt, AttemptState, Job, QueuedCluster
from .lifecycle.events import (
    AttemptFinished,
    AttemptLost,
    AttemptProgressed,
    JobChange,
    JobEvent,
    OutputsReceived,
)

_REGISTRY = CollectorRegistry()
ProcessCollector(namespace="kuntur_schedd", registry=_REGISTRY)

_QUICK = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_SLOW = (0.01, 0.05, 0.25, 1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600, 7 * 24 * 3600)


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"kuntur_{name}", meaning, labels, registry=_REGISTRY)


def _seconds(name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
    return Histogram(f"kuntur_{name}_seconds", meaning, labels, buckets=buckets, registry=_REGISTRY)


SUBMITTED = _counter("jobs_submitted", "Jobs that were submitted.")
BY_EVENT = {
    EventType.EXECUTE: _counter("jobs_started", "Starts of a job's process."),
    EventType.JOB_TERMINATED: _counter("jobs_completed", "Jobs that completed."),
    EventType.JOB_HELD: _counter("jobs_held", "Times that a queued job was put on hold."),
    EventType.JOB_EVICTED: _counter(
        "jobs_evicted", "Runs that were stopped or are to be repeated."
    ),
    EventType.JOB_ABORTED: _counter("jobs_removed", "Jobs that were removed."),
}
_BYTES = _counter("transferred_bytes", "Bytes of the files of runs that have ended.", "direction")
INPUT_BYTES, OUTPUT_BYTES = _BYTES.labels("input"), _BYTES.labels("output")

_SET_ASIDE = Gauge(
    "kuntur_machines_set_aside", "Machines that are set aside.", ["scope"], registry=_REGISTRY
)
SET_ASIDE_FOR_SOME, SET_ASIDE_FOR_EVERYONE = map(_SET_ASIDE.labels, ("some_users", "everyone"))

SUBMIT_TO_START = _seconds("submit_to_start", "From a job's submission to its first start.", _SLOW)
MATCH_TO_START = _seconds("match_to_start", "From a match to the start, inputs included.", _SLOW)
COMMIT = _seconds("redis_commit", "Storing one batch of changes in Redis.", _QUICK)
REQUESTS = _seconds("request", "Answering a request, until its last byte.", _QUICK, "request")


def exposition(jobs: Mapping[str, Mapping[int, int]], gauges: Iterable[Metric]) -> bytes:
    """Return all metrics in Prometheus's text format. `jobs` has counts by owner and status."""
    counted = _REGISTRY.collect()
    return generate_latest(_MetricsSnapshot([_index(jobs), *gauges, *map(_plain, counted)]))


@dataclass
class _MetricsSnapshot(Collector):
    """Metrics that were gathered already, in the form that `generate_latest` takes."""

    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def _plain(family: Metric) -> Metric:
    """Drop the `_created` twin of each series, which would only repeat the schedd's start time."""
    family.samples = [each for each in family.samples if not each.name.endswith("_created")]
    return family


def _index(jobs: Mapping[str, Mapping[int, int]]) -> Metric:
    gauge = GaugeMetricFamily("kuntur_queue_jobs", "Jobs in the queue.", labels=("user", "status"))
    for owner, counts in sorted(jobs.items()):
        for status in JobStatus:
            if status is not JobStatus.TRANSFERRING_OUTPUT:
                gauge.add_metric((owner, status.name.lower()), counts.get(status, 0))
    return gauge


_REPORTED = (AttemptProgressed, OutputsReceived, AttemptFinished)

log = structlog.get_logger()


class JobLogger:
    """Told by the job queue of each submission and change, which it logs and counts."""

    def __init__(self) -> None:
        # Ads have these times in whole seconds, which must do after a restart.
        self._submitted: WeakKeyDictionary[QueuedCluster, float] = WeakKeyDictionary()
        self._matched: dict[int, float] = {}  # by attempt

    def submitted(self, cluster: QueuedCluster, now: float) -> None:
        self._submitted[cluster] = now
        SUBMITTED.inc(cluster.size)

    def changed(
        self,
        jobs: list[Job],
        event: JobEvent,
        before: Attempt | None,
        change: JobChange,
        now: float,
    ) -> None:
        """Log a change that has been applied already. `before` was a single job's attempt."""
        job = jobs[0]
        attempt = before or job.attempt
        if attempt and not before:
            self._matched[attempt.number] = now
            if is_debugging():
                log.debug("attempt_granted", **_about(job, attempt), slot=attempt.slot)
        for logged, _ in change.events:
            for each in jobs if is_debugging() else ():
                log.debug("job_event", **_about(each, attempt), kind=logged.name)
            if counter := BY_EVENT.get(logged):
                counter.inc(len(jobs))
            if logged is EventType.EXECUTE and attempt:
                self._started(job, attempt, now - _usage(event).seconds)
        if before and not job.attempt:
            self._ended(job, before, event)

    def _started(self, job: Job, attempt: Attempt, began: float) -> None:
        matched = self._matched.get(attempt.number) or job.ad.integer("LastMatchTime")
        MATCH_TO_START.observe(max(0, began - matched))
        if job.ad.integer("NumJobStarts") == 1:
            submitted = self._submitted.get(job.cluster) or job.ad.integer("QDate")
            SUBMIT_TO_START.observe(max(0, began - submitted))

    def _ended(self, job: Job, attempt: Attempt, event: JobEvent) -> None:
        self._matched.pop(attempt.number, None)
        usage = _usage(event)
        if usage.input_bytes > 0:
            INPUT_BYTES.inc(usage.input_bytes)
        if usage.output_bytes > 0:
            OUTPUT_BYTES.inc(usage.output_bytes)
        match event:
            case AttemptFinished(report=report):
                outcome, reason = str(report.outcome), (report.hold or report).reason
            case AttemptLost(reason=reason):
                outcome = "lost"
            case _:
                outcome, reason = "abandoned", ""
        write = log.warning if outcome == "lost" else log.info
        if outcome == "refused" and attempt.state is AttemptState.BACKLOGGED:
            write = log.debug
        facts = {"owner": job.cluster.owner, "status": JobStatus(job.status).name.lower()}
        write("attempt_ended", **_about(job, attempt), **facts, outcome=outcome, reason=reason)


def _about(job: Job, attempt: Attempt | None) -> dict[str, object]:
    if attempt is None:
        return {"job": str(job.id)}
    return {"job": str(job.id), "attempt": attempt.number, "machine": attempt.machine}


def _usage(event: JobEvent) -> Usage:
    if isinstance(event, _REPORTED) and event.report.usage:
        return event.report.usage
    return Usage()


_SAMPLE_SECONDS = 10
_KEPT = 360
# How many samples make one point, for an hour, a day and a week.
_COARSENESS = (1, 24, 168)
# Reading a large pool takes at most about a hundredth of the schedd's time.
_REST_PER_WORK = 100
_FIRST_REST_SECONDS = 2  # for the machines to show up


class LoadHistory:
    """Samples of the load, kept in memory at three resolutions."""

    def __init__(self) -> None:
        self._points = {each: deque[LoadSample](maxlen=_KEPT) for each in _COARSENESS}
        self._pending: dict[int, list[LoadSample]] = {each: [] for each in _COARSENESS}

    def add(self, sample: LoadSample) -> None:
        for coarseness, pending in self._pending.items():
            pending.append(sample)
            if sample.time - pending[0].time >= (coarseness - 1) * _SAMPLE_SECONDS:
                self._points[coarseness].append(_mean(pending))
                pending.clear()

    def since(self, begin: float) -> list[LoadSample]:
        """Return samples at the finest resolution that reaches `begin`, or else the coarsest."""
        for coarseness, points in self._points.items():
            if len(points) < _KEPT or points[0].time <= begin + coarseness * _SAMPLE_SECONDS * 2:
                break
        latest = self._pending[coarseness][-1:]
        return [sample for sample in (*points, *latest) if sample.time >= begin]

    async def run(self, totals: Callable[[], Tally[int]], collector: Redis) -> None:
        rest: float = _FIRST_REST_SECONDS
        while True:
            await asyncio.sleep(rest)
            began = time.thread_time()
            with contextlib.suppress(*OUTAGES):
                self.add(await _take(totals, collector))
            rest = max(_SAMPLE_SECONDS, _REST_PER_WORK * min(time.thread_time() - began, 1))


async def _take(totals: Callable[[], Tally[int]], collector: Redis) -> LoadSample:
    cores = busy = 0
    async for machine in each_machine(collector):
        for slot in map(ClassAd, machine.heartbeat.slots):
            cores += slot.integer("Cpus")
            busy += slot.integer("Cpus") * (slot.string("State") in ("Claimed", "Preempting"))
    jobs = totals()
    counts = (jobs[JobStatus.IDLE], jobs[JobStatus.RUNNING], jobs[JobStatus.HELD])
    return LoadSample(int(time.time()), cores, busy, *counts)


def _mean(samples: Sequence[LoadSample]) -> LoadSample:
    return LoadSample._make(round(sum(each) / len(samples)) for each in zip(*samples, strict=True))
