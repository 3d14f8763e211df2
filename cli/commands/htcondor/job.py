"""htcondor job: submits jobs, and shows one's status, files and slot."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from typing import Literal

import click

from ....shared.classad import ClassAd
from ....shared.client import RefusedError, Schedd, Selection
from ....shared.client.job_ads import ENDED, job_id
from ....shared.client.selection import parse_id
from ....shared.client.text import job_ranges, resource_amount, rough_duration
from ....shared.client.why.explain import explain
from ....shared.client.why.explanation import explanation_lines, group_lines
from ....shared.errors import KunturError
from ....shared.job.ids import JobId, from_spans
from ....shared.job.job_files import in_iwd
from ....shared.job.status import ON_A_MACHINE, JobStatus
from ....shared.submit import Description
from ....shared.submit.provenance import build_with_provenance
from ...options import stacked, unsupported
from ...output.table import print_lines
from ..tail import TailedFile
from .words import WordGroup, queue, skip_history_option, submitting

_PIECE_BYTES = 2**24
_OWN_POOL = "Jobs run in the pool, which other machines enter with `kuntur join`."
_STATES: dict[int, str] = {
    JobStatus.IDLE: "is currently idle",
    JobStatus.RUNNING: "is currently running",
    JobStatus.REMOVED: "was removed",
    JobStatus.COMPLETED: "has completed",
    JobStatus.HELD: "is currently held",
    JobStatus.TRANSFERRING_OUTPUT: "is currently transferring output",
    JobStatus.SUSPENDED: "is currently suspended",
}

_job_argument = stacked(click.argument("word", metavar="JOB"), unsupported("--resource", _OWN_POOL))


@click.group(
    cls=WordGroup,
    refused={
        "template": "Copy one of the submit files in Kuntur's examples folder.",
        "hold": "Use condor_hold.",
        "release": "Use condor_release.",
        "remove": "Use condor_rm.",
    },
)
def job() -> None:
    """Submit a job, and see its status and its files."""


@job.command()
@click.argument("file")
@unsupported("--resource", _OWN_POOL)
@unsupported("--annex-name", _OWN_POOL)
@unsupported("--runtime", "Set allowed_execute_duration in the submit file.")
@unsupported("--email", "Set notify_user and notification in the submit file.")
def submit(file: str) -> None:
    """Queue the jobs of a submit file, as condor_submit does."""
    with submitting() as (schedd, options):
        description = Description.from_file(file)
        clusters = build_with_provenance(description, schedd.config, schedd.new_cluster, options)
        queue(schedd, clusters, options)
    for cluster in clusters:
        if len(cluster.jobs) == 1:
            print(f"Job {cluster.id} was submitted.")
        else:
            jobs = from_spans([(cluster.id, 0, len(cluster.jobs))])
            print(f"Jobs {job_ranges(jobs)} were submitted.")


@job.command()
@_job_argument
@skip_history_option
def status(word: str, skip_history: bool) -> None:
    """Say what state a job is in, and why. A cluster's jobs are grouped by cause."""
    with Schedd() as schedd:
        ad = _find(schedd, word, skip_history)
        explanation = explain(schedd, job_id(ad).cluster if _is_many(word, ad) else job_id(ad))
    if explanation.kind == "job":
        print(f"Job {job_id(ad)} {_STATES[ad.integer('JobStatus')]}.")
        print_lines([*group_lines(explanation.groups[0]), *_facts(ad)])
    else:
        print_lines(explanation_lines(explanation))


@job.command()
@_job_argument
@skip_history_option
def out(word: str, skip_history: bool) -> None:
    """Print a job's standard output. That of a running job comes from its machine."""
    _print_stream(word, skip_history, "stdout")


@job.command()
@_job_argument
@skip_history_option
def err(word: str, skip_history: bool) -> None:
    """Print a job's standard error. That of a running job comes from its machine."""
    _print_stream(word, skip_history, "stderr")


job.add_command(err, "error")  # HTCondor's manual has both names


@job.command()
@_job_argument
@skip_history_option
def log(word: str, skip_history: bool) -> None:
    """Print a job's event log, with the events of any other jobs that share it."""
    with Schedd() as schedd:
        ad = _find(schedd, word, skip_history)
    if not (name := ad.string("UserLog")):
        raise KunturError(f"Job {job_id(ad)} has no log; its submit file names none.")
    path = in_iwd(ad, name)
    if schedd.config.host:
        from ....shared.client.remote_log import fetched_log

        path = fetched_log(schedd, ad)
    if not os.path.isfile(path):
        raise KunturError(f"The log of job {job_id(ad)} is not there: {path!r}")
    with open(path, "rb") as stream:
        shutil.copyfileobj(stream, sys.stdout.buffer)


@job.command()
@_job_argument
@skip_history_option
def resources(word: str, skip_history: bool) -> None:
    """Name the slot on which a job runs, or on which a finished one last ran."""
    with Schedd() as schedd:
        ad = _find_one(schedd, word, skip_history)
    state = ad.integer("JobStatus")
    if state in ON_A_MACHINE:
        print_lines([f"Job is using resource {ad.string('RemoteHost', 'on the submit host')}"])
    elif state in ENDED and (host := ad.string("LastRemoteHost")):
        print_lines([f"Job last used resource {host}"])
    else:
        raise KunturError(f"Job {job_id(ad)} is not running.")


def _find(schedd: Schedd, word: str, skip_history: bool) -> ClassAd:
    """The ad of a job, or of one job of a cluster."""
    if (named := parse_id(word)) is None:
        raise click.UsageError(f"expected a job such as 12.0, not {word}")
    selection = Selection(jobs=[named]) if isinstance(named, JobId) else Selection(clusters=[named])
    found = list(schedd.query(selection, limit=1))
    if not (found or skip_history):
        found = list(schedd.history(selection, limit=1))
    if not found:
        raise KunturError(f"No job found for ID {word}.")
    return found[0]


def _is_many(word: str, ad: ClassAd) -> bool:
    return not isinstance(parse_id(word), JobId) and ad.integer("TotalSubmitProcs") > 1


def _find_one(schedd: Schedd, word: str, skip_history: bool) -> ClassAd:
    if _is_many(word, ad := _find(schedd, word, skip_history)):
        raise KunturError(f"Cluster {word} has several jobs. Name one, such as {job_id(ad)}.")
    return ad


def _facts(ad: ClassAd) -> Iterator[str]:
    yield f"It was submitted {rough_duration(time.time() - ad.integer('QDate'))} ago."
    when = "current" if ad.integer("JobStatus") in ON_A_MACHINE else "last"
    for resource in ("Memory", "Disk") if ad.integer("NumJobStarts") else ():
        used, requested = ad.real(f"{resource}Usage"), ad.real(f"Request{resource}")
        if used and requested:
            amounts = (resource_amount(resource, each) for each in (used, requested))
            yield f"Its {when} {resource.lower()} usage: {' out of '.join(amounts)} requested."


def _print_stream(word: str, skip_history: bool, stream: Literal["stdout", "stderr"]) -> None:
    attribute, key = ("Out", "output") if stream == "stdout" else ("Err", "error")
    with Schedd() as schedd:
        ad = _find_one(schedd, word, skip_history)
        named, offset = job_id(ad), 0
        if ad.string(attribute) in ("", os.devnull):
            raise KunturError(f"Job {named} has no {key} file; its submit file names none.")
        if ad.integer("JobStatus") in ON_A_MACHINE:
            live = TailedFile(schedd, named, stream, "")
            try:
                live.copy()
                return
            except RefusedError:
                # If the job has ended meanwhile, the rest is in the file that came back.
                if _find(schedd, str(named), False).integer("JobStatus") != JobStatus.COMPLETED:
                    raise
                offset = live.offset
        while data := schedd.read_file(named, stream, offset, _PIECE_BYTES)[1]:
            sys.stdout.buffer.write(data)
            offset += len(data)
