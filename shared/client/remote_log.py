"""Reads event logs on a laptop, where a log grows only as its events are fetched from the host."""

import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from ..classad import ClassAd, literal
from ..errors import KunturError
from ..eventlog.events import Event, EventType
from ..eventlog.reader import LogReader
from ..eventlog.render import render
from ..job import spooling
from ..job.ids import JobId
from ..job.status import JobStatus
from ..system.paths import local_path
from . import NoPoolError, Schedd, Selection
from .dag_folder.record import folder_around, path_here
from .dag_folder.sync import FolderSync
from .fetch import fetch_outputs
from .job_ads import job_id
from .spooling.record import SubmitRecord

_SHORTEST_PAUSE_SECONDS = 0.5
_PAUSE_PER_COST = 5
_NEEDED = ("ClusterId", "ProcId", "UserLog")
_ENDING = (
    *("ClusterId", "ProcId", "JobStatus", "EnteredCurrentStatus", "RemoveReason"),
    *("ExitCode", "ExitBySignal", "ExitSignal"),
)
_LAST_EVENTS = (EventType.JOB_TERMINATED, EventType.JOB_ABORTED, EventType.CLUSTER_REMOVE)


class RemoteLogReader(LogReader):
    """Brings the log up to date before it looks at it, as often as that is cheap."""

    def __init__(
        self, path: str | os.PathLike[str], position: int = 0, beginning: bytes = b""
    ) -> None:
        super().__init__(path, position, beginning)
        self._updater = LogUpdater(self.path)
        self._problem = ""
        self._due = 0.0
        self._update()

    def read_with_text(self, *, details: bool = True) -> Iterator[tuple[Event, bytes]]:
        self._update()
        return super().read_with_text(details=details)

    def changed(self) -> bool:
        self._update()
        return super().changed()

    def _update(self) -> None:
        if time.monotonic() < self._due:
            return
        cost, problem = 0.0, ""
        try:
            with Schedd() as schedd:
                began = time.monotonic()
                problem = "\n".join(self._updater.update(schedd))
                cost = time.monotonic() - began
        except NoPoolError as error:
            if not error.patience:
                raise
            problem = f"{error}\n{self.path} may lack events. Trying again."
        if problem and not self._problem:
            print(problem, file=sys.stderr)
        self._problem = problem
        self._due = time.monotonic() + max(_SHORTEST_PAUSE_SECONDS, _PAUSE_PER_COST * cost)


class LogUpdater:
    """Adds to one log the events that wait on the host."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._reader = LogReader(path)
        self._unfinished: set[JobId] = set()  # a ProcId of -1 is a cluster that will add jobs
        self._departed: set[int] = set()
        self._style = "text"

    def update(self, schedd: Schedd) -> list[str]:
        """Returns what went wrong."""
        problems = []
        if folder := folder_around(self._path):
            name = Path(os.path.realpath(self._path)).relative_to(folder.path).as_posix()
            with FolderSync.open(schedd.config.host, folder.path) as sync:
                problems += sync.fetch([name])
        # By its last name alone, since a link may lead to its folder.
        ending = literal(f"/{os.path.basename(self._path)}")
        is_alike = f"{spooling.SPOOLS_OUTPUTS} && substr(UserLog, -size({ending})) =?= {ending}"
        jobs = schedd.query(Selection(owners=[schedd.info().user], constraint=is_alike), _NEEDED)
        users = {(job.integer("ClusterId"), job.string("UserLog")): job_id(job) for job in jobs}
        if users:
            one_of_each = Selection(jobs=list(users.values()))
            problems += fetch_outputs(schedd, one_of_each, logs_only=True).failures
        if os.path.isfile(self._path):
            self._add_last_events(schedd, is_alike, queued={cluster for cluster, _ in users})
        return problems

    def _add_last_events(self, schedd: Schedd, is_alike: str, queued: set[int]) -> None:
        """The host frees a log with its cluster, so the history must say how the rest ended."""
        self._read_on()
        gone = {job.cluster for job in self._unfinished} - queued - self._departed
        if not gone:
            return
        if still := list(schedd.query(Selection(clusters=sorted(gone)), _NEEDED)):
            gone -= {job.integer("ClusterId") for job in still}  # submitted just now
        past = (
            list(schedd.history(Selection((), sorted(gone), (), is_alike), _ENDING)) if gone else []
        )
        self._read_on()
        events = [_last_event(job) for job in past if job_id(job) in self._unfinished]
        events += [
            Event(EventType.CLUSTER_REMOVE, cluster, -1, time.time(), {})
            for cluster in {job.integer("ClusterId") for job in past}
            if JobId(cluster, -1) in self._unfinished
        ]
        if events:
            with open(self._path, "ab") as log:
                log.write(b"".join(render(event, self._style) for event in events))
        self._departed |= gone

    def _read_on(self) -> None:
        for event, text in self._reader.read_with_text(details=False):
            self._style = "xml" if text.rstrip().endswith(b">") else "text"
            if event.type in (EventType.SUBMIT, EventType.CLUSTER_SUBMIT):
                self._unfinished.add(JobId(event.cluster, event.proc))
            elif event.type in _LAST_EVENTS:
                self._unfinished.discard(JobId(event.cluster, event.proc))


def fetched_log(schedd: Schedd, job: ClassAd) -> str:
    """The path of a job's log on this computer, once that is up to date."""
    with SubmitRecord.open(job.string(spooling.RECORD)) as record:
        submitted = record.submitted_as(job) if record else None
    if submitted is not None:
        path = local_path(submitted.string("UserLog"))
    elif (path := path_here(job.string("UserLog"))) == job.string("UserLog"):
        raise KunturError(
            f"Job {job_id(job)} was not submitted from here, and its log is not here."
        )
    with schedd:
        if problems := LogUpdater(path).update(schedd):
            raise KunturError("\n".join(problems))
    return path


def _last_event(job: ClassAd) -> Event:
    kind, details = EventType.JOB_ABORTED, dict[str, object](Reason=job.string("RemoveReason"))
    if job.integer("JobStatus") == JobStatus.COMPLETED:
        kind, details = EventType.JOB_TERMINATED, {"TerminatedNormally": True}
        details["ReturnValue"] = job.integer("ExitCode")
        if job.boolean("ExitBySignal"):
            details = {"TerminatedNormally": False, "TerminatedBySignal": job.integer("ExitSignal")}
    return Event(kind, *job_id(job), job.integer("EnteredCurrentStatus"), details)
