"""Jobs whose submit file has been edited since they were submitted."""

import itertools
import os
import shlex
from collections.abc import Callable, Iterable, Iterator

from ...shared.classad import ClassAd
from ...shared.client import Schedd
from ...shared.errors import KunturError
from ...shared.job import origin
from ...shared.job.cluster import Cluster
from ...shared.job.ids import JobId
from ...shared.job.outcomes import ORIGINAL_CLUSTER, ORIGINAL_PROC
from ...shared.submit import Options
from ...shared.submit.origin import build_with_origin, changed_sources, description_now, sources
from ..why.dag import resubmission
from ..why.words import job_name

# What tells the jobs of a cluster apart.
_WORK = ("Args", "Arguments", "In", "Iwd", "TransferInput")


def edited_files(job: ClassAd) -> list[str]:
    if sources(job):
        return changed_sources(job)
    # A DAG's node has no digests, so the file's time has to tell.
    name, folder = job.string("JobSubmitFile"), job.string("Iwd")
    for path in (os.path.join(folder, name), os.path.join(folder, os.path.basename(name))):
        if os.path.isfile(path):
            return [path] if int(os.path.getmtime(path)) > job.integer("QDate") else []
    return []


def ways_to_use_edits(schedd: Schedd, job: ClassAd, command: str) -> str:
    """The advice that follows a refusal. `command` is the rerun that was asked for."""
    dag = schedd.find(JobId(number, 0)) if (number := job.integer("DAGManJobId")) else None
    if dag is not None:
        return (
            f"To use the change, remove the DAG:\n  condor_rm {number}\n"
            f"and once it has left the queue, let it go on:\n  {resubmission(dag)}"
        )
    if description_now(job) is None:
        return "To use the change, submit the jobs again."
    return f"To make these jobs from the files as they are now:\n  {command} --reread"


def made_anew(
    schedd: Schedd, jobs: Iterable[ClassAd], warn: Callable[[str], None], *, dry_run: bool
) -> Iterator[ClassAd]:
    """For each of a cluster's jobs, the one in its place in what the submit file makes now."""
    ahead, jobs = itertools.tee(jobs)
    first = next(ahead)
    del ahead
    cluster = _built(schedd, first, warn, dry_run)
    shared = ClassAd(cluster.ad | {"ClusterId": str(first.integer("ClusterId"))})
    shared.set(ORIGINAL_CLUSTER, cluster.id)
    fresh = [ClassAd(own, shared) for own in cluster.jobs]
    every_work = set(map(_work, fresh))
    original = schedd.find(JobId(cluster.id, _place(first)))
    is_as_long = original is not None and original.integer("TotalSubmitProcs") == len(fresh)
    for job in jobs:
        place, work = _place(job), _work(job)
        is_same = place < len(fresh) and _work(fresh[place]) == work
        if not (is_same or (is_as_long and place < len(fresh) and work not in every_work)):
            raise KunturError(
                f"Items have been added, dropped or moved, so job {job_name(job)} has lost its "
                f"place. Nothing was queued. To run all that the file now makes:\n  {_submit(job)}"
            )
        fresh[place].set("ProcId", job.integer("ProcId"))
        fresh[place].set(ORIGINAL_PROC, place)
        yield fresh[place]


def _built(schedd: Schedd, job: ClassAd, warn: Callable[[str], None], dry_run: bool) -> Cluster:
    """$(Cluster) keeps its first value, so that the copies write the same files."""
    if (description := description_now(job)) is None:
        raise KunturError(f"Job {job_name(job)} has no submit file that a rerun can read again.")
    folder, number = (
        job.string(origin.DIRECTORY),
        job.integer(ORIGINAL_CLUSTER, job.integer("ClusterId")),
    )
    options = Options(warn, folder, {**os.environ, "PWD": folder}, check_files=not dry_run)
    numbers = itertools.count(number - job.integer(origin.INDEX))
    for cluster in build_with_origin(description, schedd.config, numbers.__next__, options):
        if cluster.id == number:
            return cluster
    raise KunturError(f"{description.name} no longer makes these jobs. Nothing was queued.")


def _place(job: ClassAd) -> int:
    return job.integer(ORIGINAL_PROC, job.integer("ProcId"))


def _work(job: ClassAd) -> tuple[str, ...]:
    return tuple(job.string(name) for name in _WORK)


def _submit(job: ClassAd) -> str:
    description = description_now(job)
    assert description is not None
    words = [description.name, *(f"{name}={value}" for name, value in description.macros)]
    lines = [*description.append, *(f"{name}={value}" for name, value in description.overrides)]
    words += [word for line in lines for word in ("-append", line)]
    words += ["-queue", description.queue] if description.queue else []
    return f"(cd {shlex.quote(job.string(origin.DIRECTORY))} && condor_submit {shlex.join(words)})"
