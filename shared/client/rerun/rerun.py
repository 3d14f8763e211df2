"""Choosing the jobs to run again. A finished one is copied, and a held one is released."""

import shlex
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

from ...shared.classad import Attributes, ClassAd
from ...shared.client import Schedd, Selection
from ...shared.client.standing import Crowd
from ...shared.config import Config
from ...shared.errors import KunturError
from ...shared.job.gangs import is_parallel
from ...shared.job.ids import JobId
from ...shared.job.status import JobStatus
from ..selecting import job_id
from ..why.answer import Finding, no_such_group
from ..why.commands import Commands
from ..why.dag import is_dag, resubmission
from ..why.ended import ended
from ..why.explain import crowds_of
from ..why.held import DELIBERATE, held
from ..why.survey import Survey
from ..why.words import some
from .changes import changed_attributes
from .copies import copy_as_cluster
from .edited import edited_files, made_anew, ways_to_use_edits

_JOBS_PER_REQUEST = 20_000
_TURN_SECONDS = 0.1
_ENDED = (JobStatus.COMPLETED, JobStatus.REMOVED)

# What to do if the submit file has been edited since. It may have been for another experiment.
Edits = Literal["refuse", "reread", "ignore"]


class Rerun(NamedTuple):
    """What was done. In a dry run, the new jobs' cluster is 0."""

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
    changes = changed_attributes(requests or {}, schedd.config)
    with _one_at_a_time(schedd.config):
        crowds = _crowds(schedd, subject)
        finished, done = _choose(crowds, groups, Survey(schedd), changes)
        if finished and is_parallel(crowds[0].ad):
            finished = _whole_gang(schedd, finished[0].cluster)
        _check_owner(schedd, crowds[0].ad, will_copy=bool(finished) or edits == "reread")
        if edits == "refuse":
            words = [str(subject), *(f"--group={name}" for name in groups)]
            words += [f"{key}={value}" for key, value in (requests or {}).items()]
            _refuse_if_edited(
                schedd, [*finished, *done.released], f"kuntur rerun {shlex.join(words)}"
            )
        ads = _ads(schedd, finished)
        if edits == "reread" and (finished := sorted([*finished, *done.released])):
            if is_parallel(ad := crowds[0].ad) and len(finished) < ad.integer("TotalSubmitProcs"):
                raise KunturError("These parallel jobs run together, so only all can be made anew.")
            done = done._replace(released=[], replaced=done.released, outgrown=[])
            ads = made_anew(schedd, _ads(schedd, finished), warn, dry_run=dry_run)
        cluster = 0
        if finished:
            copies = copy_as_cluster(ads, 0, changes)
            if not dry_run:
                schedd.submit([copies._replace(id=(cluster := schedd.new_cluster()))])
        for piece in _pieces([] if dry_run else done.replaced):
            schedd.act("remove", Selection(jobs=piece), f"queued again as cluster {cluster}")
        done.queued.update((job, JobId(cluster, proc)) for proc, job in enumerate(finished))
        for piece in _pieces([] if dry_run else done.released):
            still_held = Selection(jobs=piece, constraint=f"JobStatus == {JobStatus.HELD:d}")
            if changes:
                schedd.edit(still_held, changes)
            schedd.act("release", still_held, "via kuntur rerun")
    return done


def _crowds(schedd: Schedd, subject: JobId | int) -> list[Crowd]:
    """A DAG runs its own failed nodes again; only its held jobs are for a rerun."""
    crowds = crowds_of(schedd, subject)
    first = crowds[0].ad
    if not is_dag(first):
        return crowds
    if first.integer("JobStatus") in _ENDED:
        _check_owner(schedd, first, will_copy=True)
        command = resubmission(first)
        how = f":\n  {command}" if command.isprintable() else ", with condor_submit_dag."
        raise KunturError(f"{subject} is a DAG. It goes on from its rescue file{how}")
    nodes = schedd.census(Selection(), 0, dag=first.integer("ClusterId"))
    return [*crowds, *(each for each in nodes if each.ad.integer("JobStatus") == JobStatus.HELD)]


def _choose(
    crowds: Sequence[Crowd], groups: Sequence[str], survey: Survey, changes: Attributes
) -> tuple[list[JobId], Rerun]:
    """The finished jobs to copy, and all else that is to be done."""
    finished: list[JobId] = []
    done, names = Rerun({}, [], {}, {}, [], []), set()
    for crowd in crowds:
        if (finding := _finding(crowd, survey)) is None:
            continue
        names.add(finding.name)
        has_failed = finding.state in ("failed", "held") and finding.cause not in DELIBERATE
        if not (finding.name in groups if groups else has_failed):
            if not groups and finding.state != "done" and not crowd.standing.rerun_as:
                done.passed_over.setdefault(finding.name, []).extend(crowd.jobs)
        elif finding.state == "held":
            done.released.extend(crowd.jobs)
            if "used" in finding.facts and f"Request{finding.cause.title()}" not in changes:
                done.outgrown[:] = sorted({*done.outgrown, f"request_{finding.cause}"})
        elif dag := crowd.ad.integer("DAGManJobId"):
            raise KunturError(
                f"Job {crowd.jobs[0]} is a node of a DAG, which must run it: kuntur why {dag}"
            )
        elif crowd.standing.rerun_as:
            done.already.setdefault(crowd.standing.rerun_as, []).extend(crowd.jobs)
        else:
            finished += crowd.jobs
    if unknown := [name for name in groups if name not in names]:
        raise no_such_group(unknown[0], sorted(names), "held or finished jobs")
    for jobs in (finished, done.released, *done.already.values(), *done.passed_over.values()):
        jobs.sort()
    return finished, done


def _finding(crowd: Crowd, survey: Survey) -> Finding | None:
    """As `why` names it, or did before it was rerun. None for a job that is under way."""
    status, standing = crowd.ad.integer("JobStatus"), crowd.standing
    if status == JobStatus.HELD and standing.place == "queue":
        return held(crowd.ad, survey, Commands())
    first_time = crowd._replace(standing=standing._replace(rerun_as=0))
    return ended(first_time, Commands()) if status in _ENDED else None


def _whole_gang(schedd: Schedd, cluster: int) -> list[JobId]:
    crowds = crowds_of(schedd, cluster)
    if any(crowd.ad.integer("JobStatus") not in _ENDED for crowd in crowds):
        raise KunturError(
            f"The parallel jobs of cluster {cluster} run together; some have not ended."
        )
    return sorted(job for crowd in crowds for job in crowd.jobs)


def _check_owner(schedd: Schedd, job: ClassAd, *, will_copy: bool) -> None:
    """A copy would run as the caller, so not even a superuser may make one of another's job."""
    info, owner = schedd.info(), job.string("Owner")
    if owner != info.user and (will_copy or not info.is_superuser):
        raise KunturError(f"Permission denied: only {owner} can run these jobs again.")


def _refuse_if_edited(schedd: Schedd, jobs: list[JobId], command: str) -> None:
    for job in _ads(schedd, list({job.cluster: job for job in jobs}.values())):
        if files := edited_files(job):
            raise KunturError(
                f"{some(files)} changed after cluster {job.integer('ClusterId')} was submitted. "
                f"Nothing was run.\n{ways_to_use_edits(schedd, job, command)}\n"
                f"To run them as they were submitted:\n  {command} --as-submitted"
            )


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
        yield from map(found.__getitem__, piece)


def _pieces(jobs: list[JobId]) -> Iterator[list[JobId]]:
    for start in range(0, len(jobs), _JOBS_PER_REQUEST):
        yield jobs[start : start + _JOBS_PER_REQUEST]


@contextmanager
def _one_at_a_time(config: Config) -> Iterator[None]:
    with Schedd(config=config) as turn:
        while not turn.begin_rerun():
            time.sleep(_TURN_SECONDS)
        yield
