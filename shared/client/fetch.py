"""Fetches spooled jobs' outputs and event logs, which is what condor_transfer_data does."""

from collections import defaultdict
from contextlib import ExitStack, closing
from itertools import groupby
from typing import NamedTuple

from ..classad import ClassAd
from ..job import spooling
from ..job.ids import JobId
from ..job.status import JobStatus, Universe
from ..job.submission import ORIGINAL_PROC
from ..protocol.client.jobs import Selection
from ..protocol.client.spool import ListSpooledOutputs, MarkFetched, SpooledOutput
from .dag_folder.record import copied_folders
from .dag_folder.sync import FolderSync, PartialFetchError
from .job_ads import job_id
from .schedd import Schedd
from .selection import narrowed
from .spooling.download import OutputDownload
from .spooling.logs import fetch_logs
from .spooling.placing import OutputPlacer
from .spooling.record import SubmitRecord

_JOBS_AT_ONCE = 500
_NEEDED = (
    *("ClusterId", "ProcId", ORIGINAL_PROC, "Owner", "JobStatus", "ExitCode", "JobSuccessExitCode"),
    *(spooling.MANIFEST, spooling.SPOOLS_OUTPUTS, spooling.RECORD, "Iwd", *spooling.LOG_NAMES),
    spooling.LEAVE,
)
_NOT_RUNNING = (JobStatus.COMPLETED, JobStatus.HELD, JobStatus.REMOVED)
_IS_OF_A_DAG = f"JobUniverse == {Universe.SCHEDULER:d} || DAGManJobId isnt undefined"
_PLACE = ("ClusterId", "ProcId", "Iwd")


class Fetched(NamedTuple):
    """What became of the selected jobs."""

    done: list[JobId]  # completed, and their outputs are in place
    unfinished: list[JobId]
    not_spooled: list[JobId]
    denied: list[JobId]  # another user's
    failures: list[str]  # these jobs stay in the queue, and can be fetched again
    notes: list[str]


def fetch_outputs(
    schedd: Schedd, selection: Selection, *, logs_only: bool = False, recorded_only: bool = False
) -> Fetched:
    """Bring the caller's selected jobs' outputs and event logs to where their submit files said.

    Any job's event log is brought up to date. Completed and held jobs' outputs are fetched, and
    completed jobs then leave the queue. It is safe to interrupt, to repeat, and to run twice.
    `recorded_only` leaves out the jobs that another computer has submitted.
    """
    fetched, user = Fetched([], [], [], [], [], []), schedd.info().user
    remote: list[ClassAd] = []
    returned: list[JobId] = []  # their outputs came back unasked
    for job in list(schedd.query(selection, _NEEDED)):
        is_completed = job.integer("JobStatus") == JobStatus.COMPLETED
        if job.string("Owner") != user:
            fetched.denied.append(job_id(job))
        elif not (spooling.is_spooled(job) or spooling.awaits_fetch(job)):
            fetched.not_spooled.append(job_id(job))
        else:
            if not is_completed:
                fetched.unfinished.append(job_id(job))
            if spooling.spools_outputs(job):
                remote.append(job)
            elif is_completed and not logs_only:
                returned.append(job_id(job))
    for first in range(0, len(returned), _JOBS_AT_ONCE):
        _mark_fetched(schedd, returned[first : first + _JOBS_AT_ONCE], fetched)
    for _, jobs in groupby(remote, lambda job: job.integer("ClusterId")):
        _fetch_cluster(schedd, list(jobs), fetched, logs_only, recorded_only or logs_only)
    if schedd.is_remote and not logs_only:
        _fetch_dag_folders(schedd, selection, fetched)
    return fetched


def _fetch_dag_folders(schedd: Schedd, selection: Selection, fetched: Fetched) -> None:
    """Bring what the selected DAGs have written into the host's copies of their folders."""
    if not (folders := [each for each in copied_folders() if each.path.is_dir()]):
        return
    of_dags = narrowed(selection, _IS_OF_A_DAG)
    is_broad = not (selection.jobs or selection.clusters or selection.constraint)
    asked = (schedd.query,) if is_broad else (schedd.query, schedd.history)
    places = {job_id(job): job.string("Iwd") for ask in asked for job in ask(of_dags, _PLACE)}
    for folder in folders:
        inside = {job for job, place in places.items() if folder.holds(place)}
        fetched.not_spooled[:] = [job for job in fetched.not_spooled if job not in inside]
        if inside or is_broad:
            with FolderSync.open(schedd.config.host, folder.path) as sync:
                try:
                    fetched.notes.extend(sync.fetch())
                except PartialFetchError as error:
                    fetched.failures.append(str(error))


def _fetch_cluster(
    schedd: Schedd, jobs: list[ClassAd], fetched: Fetched, logs_only: bool, recorded_only: bool
) -> None:
    with ExitStack() as stack:
        record = stack.enter_context(SubmitRecord.open(jobs[0].string(spooling.RECORD)))
        if record is None:
            if recorded_only:
                return
            record = stack.enter_context(closing(SubmitRecord.in_memory()))
            cluster = jobs[0].integer("ClusterId")
            fetched.notes.append(
                f"Cluster {cluster} was not submitted from this computer and account, so its files "
                f"go to job{cluster}.* and cluster{cluster}.log in the current folder."
            )
        placers = [OutputPlacer(job, record) for job in jobs]
        failures: dict[JobId, str] = {}
        is_ready = [not logs_only and job.integer("JobStatus") in _NOT_RUNNING for job in jobs]
        ready = [placer for placer, is_so in zip(placers, is_ready, strict=True) if is_so]
        for first in range(0, len(ready), _JOBS_AT_ONCE):
            download = _download(schedd, record, ready[first : first + _JOBS_AT_ONCE])
            record.save()
            failures |= download.failures
            fetched.notes.extend(download.notes)
        # After the outputs, since a script may take a job's last event to mean that they are there.
        failures = fetch_logs(schedd.stream, record, placers) | failures
    fetched.failures.extend(f"Job {job}: {reason}" for job, reason in failures.items())
    done = [placer.id for placer in ready if placer.is_completed and placer.id not in failures]
    for first in range(0, len(done), _JOBS_AT_ONCE):
        _mark_fetched(schedd, done[first : first + _JOBS_AT_ONCE], fetched)


def _download(schedd: Schedd, record: SubmitRecord, placers: list[OutputPlacer]) -> OutputDownload:
    outputs: defaultdict[JobId, list[SpooledOutput]] = defaultdict(list)
    for part in schedd.stream(ListSpooledOutputs([placer.id for placer in placers])):
        for output in part:
            outputs[output.job].append(output)
    download = OutputDownload(schedd.stream, record.submitted)
    for placer in placers:
        download.add(placer, outputs[placer.id])
    download.run()
    return download


def _mark_fetched(schedd: Schedd, jobs: list[JobId], fetched: Fetched) -> None:
    schedd.call(MarkFetched(jobs))
    fetched.done.extend(jobs)
