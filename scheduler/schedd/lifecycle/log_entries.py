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
# They decide where an event goes, and what a submit event says.
_EVENT_KEYS = (
    *("userlog", "userlogusexml", "dagmannodeslog", "iwd"),
    *("dagnodename", "submiteventnotes", "submiteventusernotes", "jobadinformationattrs"),
)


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
    return list(_with_attributes(job, entries, meter.steps + MAX_STEPS))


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


def _with_attributes(job: Job, entries: list[StreamEntry], last_step: int) -> Iterator[StreamEntry]:
    """Follow each entry with one for the job's `job_ad_information_attrs`, if it has any."""
    if not job.ad.find("jobadinformationattrs"):
        yield from entries
        return
    ad = _within_limit(job.ad, last_step)
    logs = _log_files(ad.string("Iwd"), "", ad.string("UserLog"), ad.boolean("UserLogUseXML"))
    logs = _in_spool(job.cluster, logs) if job.cluster.spools_outputs else logs
    names = ad.string("JobAdInformationAttrs") if logs else ""
    attributes = _logged_attributes(job.ad, names, last_step)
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


def _logged_attributes(ad: ClassAd, names: str, last_step: int) -> dict[str, Any]:
    """The values to log. Once the meter has passed `last_step`, formulas are left out."""
    listed = names[:_MAX_LOGGED_CHARACTERS].replace(",", " ").split()
    values: dict[str, Any] = {}
    room = _MAX_LOGGED_CHARACTERS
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


def submit_entries(jobs: list[Job], host: str, now: float) -> list[StreamEntry]:
    """Make submit events for one cluster's jobs, in order. Like neighbours share an entry.

    The jobs share one limit on steps, since a restarted schedd does this before it serves anyone.
    """
    last_step = meter.steps + MAX_STEPS

    def describe(ad: ClassAd) -> tuple[dict[str, str], tuple[LogFile, ...], int]:
        most = 1 if ad.find("jobadinformationattrs") else _MAX_JOBS_PER_ENTRY
        ad = _within_limit(ad, last_step)
        node = ad.string("DAGNodeName")
        details = {
            "SubmitHost": host,
            "LogNotes": f"DAG Node: {node}" if node else ad.string("SubmitEventNotes"),
            "UserNotes": ad.string("SubmitEventUserNotes"),
        }
        return {key: value for key, value in details.items() if value}, logs_of(ad), most

    entries: list[StreamEntry] = []
    for (details, logs, most), job_class in evaluate_by_class(jobs, describe):
        for run in consecutive_runs(job_class, most):
            event = Event(EventType.SUBMIT, *run[0].id, now, details)
            entry = _entry(event, run[0].cluster, logs, len(run))
            entries += _with_attributes(run[0], [entry], last_step)
    return sorted(entries, key=lambda entry: entry.event.proc)


def _within_limit(ad: ClassAd, last_step: int) -> ClassAd:
    """The ad or, once the meter has passed `last_step`, those of `_EVENT_KEYS` that are plain."""
    if meter.steps <= last_step:
        return ad
    texts = ((key, ad.find(key)) for key in _EVENT_KEYS)
    return ClassAd({key: text for key, text in texts if text and load(text).constant is not None})
