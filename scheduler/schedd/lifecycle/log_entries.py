"""Turns jobs' log events into entries of the event stream, addressed to their event logs."""

import math
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from ....shared.classad import ClassAd
from ....shared.classad.ad import load
from ....shared.classad.limits import MAX_STEPS, meter
from ....shared.eventlog.events import Event, EventType
from ....shared.eventlog.render import ad_details
from ....shared.job.gangs import on_first_node
from ....shared.job.output_names import umask_of
from ....shared.job.spooling import spooled_log_name
from ...event_stream import LogFile, StreamEntry
from ...spooled.users import outputs_folder
from ..jobs import Job, QueuedCluster, is_private
from ..like_jobs import consecutive_runs, evaluate_by_class

_MAX_JOBS_PER_ENTRY = 1000
_MAX_LOGGED_ATTRIBUTES = 100
_MAX_LOGGED_CHARACTERS = 8192


def logs_of(ad: ClassAd) -> tuple[LogFile, ...]:
    paths = ad.string("DAGManNodesLog"), ad.string("UserLog")
    # Jobs that differ only in what is left unread count as alike.
    folder = ad.string("Iwd") if any(path and not os.path.isabs(path) for path in paths) else ""
    return _log_files(folder, *paths, ad.boolean("UserLogUseXML"))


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
) -> list[StreamEntry]:
    logs, cluster = logs_of(job.ad), job.cluster
    entries = [
        _entry(Event(kind, *job.id, now, details), cluster, logs) for kind, details in events
    ]
    return list(_with_attributes(job, entries))


def shared_entries(
    jobs: list[Job], events: list[tuple[EventType, dict[str, Any]]], now: float
) -> Iterator[StreamEntry]:
    """`job_entries` for jobs of one cluster with the same logs and no `job_ad_information_attrs`.

    Neighbours share an entry.
    """
    logs = logs_of(jobs[0].ad)
    for run in consecutive_runs(jobs, _MAX_JOBS_PER_ENTRY):
        for kind, details in events:
            yield _entry(Event(kind, *run[0].id, now, details), run[0].cluster, logs, len(run))


def _with_attributes(job: Job, entries: list[StreamEntry]) -> Iterator[StreamEntry]:
    """Follow each entry with one for the job's `job_ad_information_attrs`, if it has any."""
    if not job.ad.find("jobadinformationattrs"):
        yield from entries
        return
    ad = job.ad
    logs = _log_files(ad.string("Iwd"), "", ad.string("UserLog"), ad.boolean("UserLogUseXML"))
    logs = _in_spool(job.cluster, logs) if job.cluster.spools_outputs else logs
    attributes = _logged_attributes(ad) if logs else {}
    for entry in entries:
        yield entry
        if logs:
            kind = entry.event.type
            trigger = {
                "TriggerEventTypeNumber": int(kind),
                "TriggerEventTypeName": f"ULOG_{kind.name}",
            }
            details = ad_details(entry.event) | attributes | trigger
            event = entry.event._replace(type=EventType.JOB_AD_INFORMATION, details=details)
            yield entry._replace(event=event, logs=logs)


def _logged_attributes(ad: ClassAd) -> dict[str, Any]:
    """The values to log. Once they have taken `MAX_STEPS`, further formulas are left out."""
    listed = ad.string("JobAdInformationAttrs")[:_MAX_LOGGED_CHARACTERS].replace(",", " ").split()
    values: dict[str, Any] = {}
    room, last_step = _MAX_LOGGED_CHARACTERS, meter.steps + MAX_STEPS
    for name in listed[:_MAX_LOGGED_ATTRIBUTES]:
        text = None if is_private(name) else ad.text(name)
        if text is None or (meter.steps > last_step and load(text).constant is None):
            continue
        value = ad.evaluate(name)
        if isinstance(value, str) and len(value) <= room:
            values[name], room = value, room - len(value)
        elif isinstance(value, int | float) and math.isfinite(value):
            values[name] = value
    return values


def cluster_entry(
    cluster: QueuedCluster, event: EventType, details: dict[str, Any], now: float
) -> StreamEntry:
    return _entry(Event(event, cluster.id, -1, now, details), cluster, logs_of(cluster.ad))


def _entry(
    event: Event, cluster: QueuedCluster, logs: tuple[LogFile, ...], jobs: int = 1
) -> StreamEntry:
    is_submit = event.type in (EventType.SUBMIT, EventType.CLUSTER_SUBMIT)
    umask = umask_of(cluster.ad) if is_submit else None
    logs = _in_spool(cluster, logs) if cluster.spools_outputs else logs
    return StreamEntry(event, cluster.owner, logs, jobs, cluster.dag, umask, cluster.spools_outputs)


def _in_spool(cluster: QueuedCluster, logs: tuple[LogFile, ...]) -> tuple[LogFile, ...]:
    """The files that stand in for another computer's logs."""
    folder = f"{outputs_folder(cluster.owner)}/{cluster.id}"
    return tuple(log._replace(path=f"{folder}/{spooled_log_name(log.path)}") for log in logs)


def submit_entries(jobs: list[Job], host: str, now: float) -> Iterator[StreamEntry]:
    """Make submit events for one cluster's jobs, in no order. Like neighbours share an entry.

    Each job's formulas may be slow, so a caller with many jobs pauses between entries.
    """

    def describe(ad: ClassAd) -> tuple[dict[str, str], tuple[LogFile, ...], int]:
        node = ad.string("DAGNodeName")
        details = {
            "SubmitHost": host,
            "LogNotes": f"DAG Node: {node}" if node else ad.string("SubmitEventNotes"),
            "UserNotes": ad.string("SubmitEventUserNotes"),
        }
        most = 1 if ad.find("jobadinformationattrs") else _MAX_JOBS_PER_ENTRY
        return {key: value for key, value in details.items() if value}, logs_of(ad), most

    for (details, logs, most), job_class in evaluate_by_class(jobs, describe):
        for run in consecutive_runs(job_class, most):
            event = Event(EventType.SUBMIT, *run[0].id, now, details)
            yield from _with_attributes(run[0], [_entry(event, run[0].cluster, logs, len(run))])
