"""What the schedd counts for Prometheus. Counters start from zero with each schedd."""

from collections import Counter as Tally
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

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

from ...shared.classad import ClassAd
from ...shared.eventlog.events import EventType
from ...shared.job.status import JobStatus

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


def exposition(jobs: Mapping[str, Mapping[int, int]], slots: Iterable[ClassAd]) -> bytes:
    """Prometheus's text format. `jobs` has the queue's counts by owner and status."""
    counted = _REGISTRY.collect()
    return generate_latest(_Reading([_queue(jobs), *_capacity(slots), *map(_plain, counted)]))


@dataclass
class _Reading(Collector):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def _plain(family: Metric) -> Metric:
    """Each series would otherwise have a twin that only repeats the schedd's time of starting."""
    family.samples = [each for each in family.samples if not each.name.endswith("_created")]
    return family


def _queue(jobs: Mapping[str, Mapping[int, int]]) -> Metric:
    gauge = GaugeMetricFamily("kuntur_queue_jobs", "Jobs in the queue.", labels=("user", "status"))
    for owner, counts in sorted(jobs.items()):
        for status in JobStatus:
            if status is not JobStatus.TRANSFERRING_OUTPUT:
                gauge.add_metric((owner, status.name.lower()), counts.get(status, 0))
    return gauge


def _capacity(slots: Iterable[ClassAd]) -> Iterator[Metric]:
    # Machines are not trusted, so they cannot make up labels.
    states = ("unclaimed", "claimed", "owner", "preempting", "drained", "other")
    counts, cores, memory = Tally[str](), Tally[str](), Tally[str]()
    for slot in slots:
        state = slot.string("State").lower()
        state = state if state in states else "other"
        counts[state] += 1
        cores[state] += slot.integer("Cpus")
        memory[state] += slot.integer("Memory") * 2**20
    for name, meaning, tally in (
        ("kuntur_slots", "Slots of the whole pool.", counts),
        ("kuntur_cores", "Cores of the whole pool, by their slot's state.", cores),
        ("kuntur_memory_bytes", "Memory of the whole pool, by its slot's state.", memory),
    ):
        gauge = GaugeMetricFamily(name, meaning, labels=("state",))
        for state in states:
            gauge.add_metric((state,), tally[state])
        yield gauge
