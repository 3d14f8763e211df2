"""Reads jobs from a file and not from a schedd, for -userlog, -jobads and -file."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..classad import ClassAd, is_true, parse
from ..classad.formats import read_ads
from ..eventlog.events import STATUS_AFTER, Event, EventType
from ..job.status import JobStatus
from ..macros import Source
from . import Selection
from .job_ads import job_id
from .log_waiter import log_reader

_HISTORY_BANNER = re.compile(r"^\*\*\*.*$", re.MULTILINE)  # ends each ad in HTCondor's history
_HOLD = ("HoldReason", "HoldReasonCode", "HoldReasonSubCode")
_SAME = (*_HOLD, "MemoryUsage", "ResidentSetSize", "DiskUsage", "RemoteUserCpu", "RemoteSysCpu")
_ATTRIBUTE_OF_DETAIL = {
    **{name: name for name in (*_SAME, "RequestCpus", "RequestMemory", "RequestDisk")},
    "Size": "ImageSize",
    "ReturnValue": "ExitCode",
    "TerminatedBySignal": "ExitSignal",
}


def saved_jobs(path: str) -> list[ClassAd]:
    """The ads in saved -long or -json output, or in an HTCondor history file."""
    text = _HISTORY_BANNER.sub("", Source.from_file(path).text)
    return [ClassAd(attributes) for attributes in read_ads(text, path)]


def logged_jobs(path: str) -> list[ClassAd]:
    """The jobs of an event log. It names no owners, so the file's owner is taken for theirs."""
    jobs: dict[tuple[int, int], ClassAd] = {}
    common = ClassAd({"MyType": '"Job"', "Cmd": '"???"', "JobPrio": "0", "NumJobStarts": "0"})
    for event in log_reader(path).read():
        if event.proc >= 0:
            key = event.cluster, event.proc
            if key not in jobs:
                job = jobs[key] = ClassAd(parent=common)
                _set(job, ClusterId=event.cluster, ProcId=event.proc, QDate=int(event.time))
            _note(jobs[key], event)
    _set(common, Owner=_owner_of(path), ServerTime=int(time.time()))
    return [jobs[key] for key in sorted(jobs)]


def among(jobs: Iterable[ClassAd], selection: Selection) -> Iterator[ClassAd]:
    """The jobs that a selection takes in."""
    constraint = parse(selection.constraint or "true")
    names_any = selection.jobs or selection.clusters or selection.owners
    for job in jobs:
        is_named = job_id(job) in selection.jobs or job_id(job).cluster in selection.clusters
        is_named = is_named or job.string("Owner") in selection.owners
        if (is_named or not names_any) and is_true(constraint.evaluate(job)):
            yield job


def _note(job: ClassAd, event: Event) -> None:
    if event.type is EventType.JOB_AD_INFORMATION:  # it repeats the event before it
        return
    now, details, status = int(event.time), event.details, STATUS_AFTER.get(event.type)
    if status is not None:
        for name in _HOLD:
            job.delete(name)
        _set(job, JobStatus=int(status), EnteredCurrentStatus=now)
        if status not in (JobStatus.RUNNING, JobStatus.SUSPENDED):
            _end_run(job, now)
    for key, name in _ATTRIBUTE_OF_DETAIL.items():
        if details.get(key) is not None:
            job.set(name, details[key])
    if "TerminatedNormally" in details:
        job.set("ExitBySignal", not details["TerminatedNormally"])
        job.delete("ExitSignal" if details["TerminatedNormally"] else "ExitCode")
    if status == JobStatus.COMPLETED:
        job.set("CompletionDate", now)
    elif status == JobStatus.REMOVED:
        job.set("RemoveReason", details.get("Reason", ""))
    elif event.type == EventType.EXECUTE:
        host = details.get("SlotName") or details.get("ExecuteHost", "")
        _set(job, RemoteHost=host, ShadowBday=now, JobCurrentStartDate=now)
        job.set("NumJobStarts", job.integer("NumJobStarts") + 1)


def _end_run(job: ClassAd, now: int) -> None:
    if began := job.integer("ShadowBday"):
        seconds = float(max(0, now - began))
        _set(job, LastRemoteWallClockTime=seconds, LastRemoteHost=job.string("RemoteHost"))
        job.set("RemoteWallClockTime", job.real("RemoteWallClockTime") + seconds)
        job.delete("ShadowBday")
        job.delete("RemoteHost")


def _set(job: ClassAd, **values: object) -> None:
    for name, value in values.items():
        job.set(name, value)


def _owner_of(path: str) -> str:
    try:
        return Path(path).owner()
    except (KeyError, NotImplementedError):  # no such account, or Windows
        return str(os.stat(path).st_uid)
