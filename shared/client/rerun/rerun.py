"""Chooses the jobs to run again. A finished one is copied, and a held one is released."""

import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Literal, NamedTuple, NoReturn

from ...classad import Attributes, ClassAd
from ...config import Config
from ...errors import KunturError
from ...job.dropped import dropped_failures_notice
from ...job.gangs import is_parallel
from ...job.ids import JobId
from ...job.spooling import is_spooled
from ...job.status import JobStatus
from ...protocol.client.diagnosis import SimilarJobs
from ...protocol.client.jobs import BeginRerun
from .. import Schedd, Selection
from ..dropped import dropped_jobs
from ..job_ads import ENDED, is_dag, job_id
from ..text import join_names
from ..why.dag import resubmit_command
from ..why.ended import diagnose_ended
from ..why.explain import job_classes_of
from ..why.explanation import CommandLines, Diagnosis, no_such_group
from ..why.held import AFTER_FAILURE, DELIBERATE, diagnose_held
from ..why.pool_view import PoolView
from . import spooled
from .copies import (
    changed_attributes,
    copy_as_cluster,
    edited_files,
    rebuild_jobs,
    ways_to_use_edits,
)

_JOBS_PER_REQUEST = 20_000
_TURN_SECONDS = 0.1
# To release a job whose prerequisite has failed would start it without its inputs.
_PASSED_OVER = (*DELIBERATE, AFTER_FAILURE)

# What to do if the submit file has been edited since. It may have been for another experiment.
Edits = Literal["refuse", "reread", "ignore"]


class Rerun(NamedTuple):
    """What a rerun did. In a dry run, the new jobs' cluster is 0."""

    queued: dict[JobId, JobId]  # for each finished job, its copy
    released: list[JobId]
    already: dict[int, list[JobId]]  # left alone, by the cluster that has their copies
    passed_over: dict[str, list[JobId]]  # held or removed on purpose, by the name of their group
    replaced: list[JobId]  # held jobs that were removed, as they have copies
    outgrown: list[str]  # requests that released jobs were held for, and that have not changed


def rerun(
    schedd: Schedd,
    subject: JobId | int,
    groups: Sequence[str] = (),
    requests: Mapping[str, str] | None = None,
    *,
    dry_run: bool = False,
    edits: Edits = "refuse",
    warn: Callable[[str], None] = lambda _: None,
) -> Rerun:
    """Run the failed and held jobs of a job or cluster again, or those of the named `groups`."""
    changes = changed_attributes(requests or {}, schedd.config, warn)
    with _one_at_a_time(schedd.config):
        classes = _job_classes(schedd, subject)
        if isinstance(subject, int) and (lost := dropped_jobs(schedd, subject)[1]):
            warn(f"{dropped_failures_notice(subject, lost)} They cannot be run again.")
        finished, done = _choose(classes, groups, PoolView(schedd), changes)
        if finished and is_parallel(classes[0].ad):
            finished = _whole_gang(schedd, finished[0].cluster)
        _check_owner(schedd, classes[0].ad, will_copy=bool(finished) or edits == "reread")
        if edits == "refuse":
            words = [str(subject), *(f"--group={name}" for name in groups)]
            words += [f"{key}={value}" for key, value in (requests or {}).items()]
            command = f"kuntur rerun {shlex.join(words)}"
            _refuse_if_edited(schedd, [*finished, *done.released], command)
        ads = _ads(schedd, finished)
        if edits == "reread" and (finished := sorted([*finished, *done.released])):
            if is_parallel(ad := classes[0].ad) and len(finished) < ad.integer("TotalSubmitProcs"):
                raise KunturError("These parallel jobs run together, so only all can be made anew.")
            done = done._replace(released=[], replaced=done.released, outgrown=[])
            originals = spooled.rereadable(schedd, _ads(schedd, finished))
            ads = rebuild_jobs(schedd, originals, warn, dry_run=dry_run)
        cluster = 0
        if finished:
            copies = copy_as_cluster(ads, 0, changes)
            if not dry_run:
                original = next(_ads(schedd, finished[:1]))
                copies = copies._replace(id=(cluster := schedd.new_cluster()))
                spooled.submit_copies(schedd, copies, original, warn, reread=edits == "reread")
        for piece in _pieces([] if dry_run else done.replaced):
            schedd.act("remove", Selection(jobs=piece), f"queued again as cluster {cluster}")
        done.queued.update((job, JobId(cluster, proc)) for proc, job in enumerate(finished))
        for piece in _pieces([] if dry_run else done.released):
            still_held = Selection(jobs=piece, constraint=f"JobStatus == {JobStatus.HELD:d}")
            if changes:
                schedd.edit(still_held, changes)
            schedd.act("release", still_held, "via kuntur rerun")
    return done


def _job_classes(schedd: Schedd, subject: JobId | int) -> list[SimilarJobs]:
    """The jobs to choose from. A DAG reruns its failed nodes itself, so only held ones count."""
    classes = job_classes_of(schedd, subject)
    first = classes[0].ad
    if not is_dag(first):
        return classes
    if first.integer("JobStatus") in ENDED:
        _check_owner(schedd, first, will_copy=True)
        command = resubmit_command(first)
        how = f":\n  {command}" if command.isprintable() else ", with condor_submit_dag."
        raise KunturError(f"{subject} is a DAG. It goes on from its rescue file{how}")
    nodes = schedd.classify(Selection(), 0, dag=first.integer("ClusterId"))
    return [*classes, *(each for each in nodes if each.ad.integer("JobStatus") == JobStatus.HELD)]


def _choose(
    classes: Sequence[SimilarJobs], groups: Sequence[str], view: PoolView, changes: Attributes
) -> tuple[list[JobId], Rerun]:
    """The finished jobs to copy, and all else that is to be done."""
    finished: list[JobId] = []
    done, names = Rerun({}, [], {}, {}, [], []), set()
    for job_class in classes:
        if (diagnosis := _diagnose(job_class, view)) is None:
            continue
        names.add(diagnosis.name)
        has_failed = diagnosis.state in ("failed", "held") and diagnosis.cause not in _PASSED_OVER
        if not (diagnosis.name in groups if groups else has_failed):
            if not groups and diagnosis.state != "done" and not job_class.status.rerun_as:
                done.passed_over.setdefault(diagnosis.name, []).extend(job_class.jobs)
        elif diagnosis.state == "held":
            done.released.extend(job_class.jobs)
            if "used" in diagnosis.facts and f"Request{diagnosis.cause.title()}" not in changes:
                done.outgrown[:] = sorted({*done.outgrown, f"request_{diagnosis.cause}"})
        elif dag := job_class.ad.integer("DAGManJobId"):
            raise KunturError(
                f"Job {job_class.jobs[0]} is a node of a DAG, which must run it: kuntur why {dag}"
            )
        elif job_class.status.rerun_as:
            done.already.setdefault(job_class.status.rerun_as, []).extend(job_class.jobs)
        else:
            finished += job_class.jobs
    if unknown := [name for name in groups if name not in names]:
        raise no_such_group(unknown[0], sorted(names), "held or finished jobs")
    for jobs in (finished, done.released, *done.already.values(), *done.passed_over.values()):
        jobs.sort()
    return finished, done


def _diagnose(job_class: SimilarJobs, view: PoolView) -> Diagnosis | None:
    """The diagnosis that `why` gives, or gave before a rerun. None for a job under way."""
    status, scheduling = job_class.ad.integer("JobStatus"), job_class.status
    if status == JobStatus.HELD and scheduling.place == "queue":
        return diagnose_held(job_class.ad, view, CommandLines())
    first_time = job_class._replace(status=scheduling._replace(rerun_as=0))
    return diagnose_ended(first_time, CommandLines()) if status in ENDED else None


def _whole_gang(schedd: Schedd, cluster: int) -> list[JobId]:
    classes = job_classes_of(schedd, cluster)
    if any(job_class.ad.integer("JobStatus") not in ENDED for job_class in classes):
        raise KunturError(
            f"The parallel jobs of cluster {cluster} run together; some have not ended."
        )
    return sorted(job for job_class in classes for job in job_class.jobs)


def _check_owner(schedd: Schedd, job: ClassAd, *, will_copy: bool) -> None:
    """Refuse another's jobs. A copy runs as the caller, so even a superuser may not make one."""
    info, owner = schedd.info(), job.string("Owner")
    if owner != info.user and (will_copy or not info.is_superuser):
        raise KunturError(f"Permission denied: only {owner} can run these jobs again.")


def _refuse_if_edited(schedd: Schedd, jobs: list[JobId], command: str) -> None:
    def refuse(what: str, job: ClassAd) -> NoReturn:
        raise KunturError(
            f"{what} changed after cluster {job.integer('ClusterId')} was "
            f"submitted. Nothing was run.\n{ways_to_use_edits(schedd, job, command)}\n"
            f"To run them as they were submitted:\n  {command} --as-submitted"
        )

    samples = list(_ads(schedd, list({job.cluster: job for job in jobs}.values())))
    for job in samples:
        if spooled.has_files_here(schedd, job) and (files := edited_files(job)):
            refuse(join_names(files), job)
    every, changed = list(_ads(schedd, jobs if any(map(is_spooled, samples)) else [])), None
    with suppress(KunturError):  # an input that is gone has not changed
        changed = spooled.changed_inputs(schedd, every)
    if changed is not None:
        refuse(f"The spooled inputs of job {job_id(changed)}", changed)


def _ads(schedd: Schedd, jobs: list[JobId]) -> Iterator[ClassAd]:
    for piece in _pieces(jobs):
        selection = Selection(jobs=piece)
        found = {
            job_id(ad): ad
            for ask in (schedd.query, schedd.history)
            for ad in ask(selection, as_stored=True)
        }
        if lost := [job for job in piece if job not in found]:
            raise KunturError(f"Job {lost[0]} is no longer in the history. Nothing was queued.")
        if schedd.is_remote:
            spooled.restore_recorded_paths(list(found.values()))
        yield from map(found.__getitem__, piece)


def _pieces(jobs: list[JobId]) -> Iterator[list[JobId]]:
    for start in range(0, len(jobs), _JOBS_PER_REQUEST):
        yield jobs[start : start + _JOBS_PER_REQUEST]


@contextmanager
def _one_at_a_time(config: Config) -> Iterator[None]:
    with Schedd(config=config) as turn:
        while not turn.call(BeginRerun()):
            time.sleep(_TURN_SECONDS)
        yield
