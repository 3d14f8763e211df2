"""Events as entries of the stream, addressed to their jobs' logs."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from ....shared.classad import ClassAd
from ....shared.eventlog.events import Event, EventType
from ....shared.job.gangs import on_first_node
from ...event_stream import Entry, LogFile
from ..job import Job, QueuedCluster

_MAX_JOBS_PER_ENTRY = 1000
_SUBMIT_NAMES = (
    *("userlog", "userlogusexml", "dagmannodeslog", "iwd"),
    *("dagnodename", "submiteventnotes", "submiteventusernotes"),
)


def logs_of(ad: ClassAd) -> tuple[LogFile, ...]:
    styles = {
        ad.string("DAGManNodesLog"): "text",
        ad.string("UserLog"): "xml" if ad.boolean("UserLogUseXML") else "text",
    }
    return tuple(
        LogFile(on_first_node(os.path.join(ad.string("Iwd"), path)), style)
        for path, style in styles.items()
        if path not in ("", os.devnull)
    )


def job_entry(job: Job, event: EventType, details: dict[str, Any], now: float) -> Entry:
    told = Event(event, *job.id, now, details)
    return Entry(told, job.cluster.owner, logs_of(job.ad), dag=job.cluster.dag)


def cluster_entry(
    cluster: QueuedCluster, event: EventType, details: dict[str, Any], now: float
) -> Entry:
    told = Event(event, cluster.id, -1, now, details)
    return Entry(told, cluster.owner, logs_of(cluster.ad), dag=cluster.dag)


def submit_entries(jobs: Iterable[Job], host: str, now: float) -> Iterator[Entry]:
    """For consecutive jobs of one cluster. Neighbours whose events are alike share an entry."""
    run: list[Job] = []
    likeness = None
    for job in jobs:
        texts = [job.ad.find(name) for name in _SUBMIT_NAMES]
        is_next = run and job.id.proc == run[-1].id.proc + 1
        if run and (texts != likeness or not is_next or len(run) == _MAX_JOBS_PER_ENTRY):
            yield _submit_entry(run, host, now)
            run = []
        run.append(job)
        likeness = texts
    if run:
        yield _submit_entry(run, host, now)


def _submit_entry(run: list[Job], host: str, now: float) -> Entry:
    ad = run[0].ad
    node = ad.string("DAGNodeName")
    details = {
        "SubmitHost": host,
        "LogNotes": f"DAG Node: {node}" if node else ad.string("SubmitEventNotes"),
        "UserNotes": ad.string("SubmitEventUserNotes"),
    }
    present = {key: value for key, value in details.items() if value}
    return job_entry(run[0], EventType.SUBMIT, present, now)._replace(jobs=len(run))
