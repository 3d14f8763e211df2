"""Events as entries of the stream, addressed to their jobs' logs."""

import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from ....shared.classad import ClassAd
from ....shared.eventlog.events import Event, EventType
from ....shared.job.gangs import on_first_node
from ....shared.job.output_names import umask_of
from ...event_stream import Entry, LogFile
from ..job import Job, QueuedCluster, alike

_MAX_JOBS_PER_ENTRY = 1000
_SUBMIT_KEYS = frozenset(
    {"userlog", "userlogusexml", "dagmannodeslog", "iwd"}
    | {"dagnodename", "submiteventnotes", "submiteventusernotes"}
)


def logs_of(ad: ClassAd) -> tuple[LogFile, ...]:
    paths = ad.string("Iwd"), ad.string("DAGManNodesLog"), ad.string("UserLog")
    return _log_files(*paths, ad.boolean("UserLogUseXML"))


@lru_cache(maxsize=256)
def _log_files(folder: str, nodes_log: str, own_log: str, is_xml: bool) -> tuple[LogFile, ...]:
    styles = {nodes_log: "text", own_log: "xml" if is_xml else "text"}
    return tuple(
        LogFile(on_first_node(os.path.join(folder, path)), style)
        for path, style in styles.items()
        if path not in ("", os.devnull)
    )


def job_entries(
    job: Job, events: Iterable[tuple[EventType, dict[str, Any]]], now: float
) -> list[Entry]:
    logs, cluster = logs_of(job.ad), job.cluster
    return [
        Entry(
            Event(event, *job.id, now, details),
            cluster.owner,
            logs,
            1,
            cluster.dag,
            _umask(event, cluster),
        )
        for event, details in events
    ]


def cluster_entry(
    cluster: QueuedCluster, event: EventType, details: dict[str, Any], now: float
) -> Entry:
    told = Event(event, cluster.id, -1, now, details)
    return Entry(told, cluster.owner, logs_of(cluster.ad), 1, cluster.dag, _umask(event, cluster))


def _umask(event: EventType, cluster: QueuedCluster) -> int | None:
    return umask_of(cluster.ad) if event in (EventType.SUBMIT, EventType.CLUSTER_SUBMIT) else None


def submit_entries(jobs: list[Job], host: str, now: float) -> Iterator[Entry]:
    """For jobs of one cluster, in order. Neighbours whose events are alike share an entry."""
    runs = [run for like in alike(jobs, _SUBMIT_KEYS) for run in _neighbours(like)]
    runs.sort(key=lambda run: run[0].id)
    return (_submit_entry(run, host, now) for run in runs)


def _neighbours(jobs: list[Job]) -> Iterator[list[Job]]:
    for first in range(0, len(jobs), _MAX_JOBS_PER_ENTRY):
        some = jobs[first : first + _MAX_JOBS_PER_ENTRY]
        has_gaps = some[-1].id.proc - some[0].id.proc >= len(some)
        yield from ([job] for job in some) if has_gaps else [some]


def _submit_entry(run: list[Job], host: str, now: float) -> Entry:
    ad = run[0].ad
    node = ad.string("DAGNodeName")
    details = {
        "SubmitHost": host,
        "LogNotes": f"DAG Node: {node}" if node else ad.string("SubmitEventNotes"),
        "UserNotes": ad.string("SubmitEventUserNotes"),
    }
    present = {key: value for key, value in details.items() if value}
    [entry] = job_entries(run[0], [(EventType.SUBMIT, present)], now)
    return entry._replace(jobs=len(run))
