"""Makes the ads of a rerun: as first submitted, with any changed requests, and no trace of runs.

If the submit file has been edited since, the jobs can be built from it again instead.
"""

import itertools
import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping

from ...classad import Attributes, ClassAd
from ...config import Config
from ...durations import subtraction_hint
from ...errors import KunturError
from ...job import checkpoints, spooling, sweeps
from ...job.accounting import RUN_END_TIME
from ...job.chirp import PROGRESS
from ...job.crontab import has_crontab
from ...job.execution import ENDLESS_WINDOW, QUIET_SECONDS
from ...job.ids import JobId
from ...job.output_names import DELAY_REASON, NOTICE
from ...job.submission import (
    ORIGINAL_CLUSTER,
    ORIGINAL_PROC,
    RERUN_OF_CLUSTER,
    RERUN_OF_PROC,
    SUBMIT_CLUSTER_INDEX,
    SUBMIT_DIRECTORY,
    Cluster,
    original_proc,
)
from ...job.transformed import TRANSFORM_RECORD, own_changes, undoing, with_changes
from ...submit import Description, SubmitError, SubmitOptions, build, keys
from ...submit.provenance import (
    build_with_provenance,
    changed_sources,
    current_description,
    sources,
)
from ...submit.values import DURATIONS
from .. import Schedd
from ..job_ads import job_id
from ..why.dag import resubmit_command

# The schedd replaces a job's identity by itself.
_OF_THE_QUEUE = {
    name.lower()
    for name in (
        *("JobStatus", "HoldReason", "HoldReasonCode", "EnteredCurrentStatus", "ServerTime"),
        *("TotalSubmitProcs", RERUN_OF_CLUSTER, RERUN_OF_PROC, *sweeps.SCHEDD_ONLY_ATTRIBUTES),
    )
}
_LEFT_BY_RUNS = _OF_THE_QUEUE | {
    name.lower()
    for name in (
        *("ImageSize", "DiskUsage", NOTICE, "LastJobStatus", "EnteredHistoryTime"),
        *("JobFinishedHookDone", "CompletionDate", "CommittedTime"),
        *("ExitCode", "ExitSignal", "ExitBySignal", "JobCoreDumped"),
        *("RemoveReason", "ReleaseReason"),
        *("NumHolds", "NumHoldsByReason", "NumJobStarts", "NumJobCompletions", "NumJobMatches"),
        *("NumShadowStarts", "NumShadowExceptions", "NumStartFailures", "NumCkpts", "JobRunCount"),
        *("JobStartDate", "JobLastStartDate", "NumAllocationsOutlasted"),
        *("JobCurrentStartDate", "JobCurrentStartExecutingDate"),
        *("ShadowBday", "EarlierRuns", "LastMatchTime", "LastVacateTime", "VacateReason"),
        *(RUN_END_TIME, DELAY_REASON, spooling.FETCHED, PROGRESS),
        *("TotalSuspensions", "LastSuspensionTime"),
        *("CumulativeSuspensionTime", "CumulativeSlotTime"),
        *("ResidentSetSize", "MemoryUsage", "CpusUsage", "BytesSent", "BytesRecvd", QUIET_SECONDS),
        *("CheckpointNumber", "LastCkptTime", checkpoints.NAME, checkpoints.BYTES),
        *("ProvisionedResources", "AllRemoteHosts", "CurrentHosts", checkpoints.CHECKSUM),
    )
}
_RUN_NAME = re.compile(
    r"(last)?holdreason(code|subcode)?|(last|cumulative)?remote(hosts?|pool|wallclocktime|usercpu|syscpu)"
    r"|match_exp_\w+|machineattr\w+\d+"
)
CHANGEABLE = (
    *("request_cpus", "request_memory", "request_disk", "request_gpus"),
    *("retry_request_memory", "retry_request_disk", "auto_memory_start", "auto_memory_max"),
    *("allowed_job_duration", "allowed_execute_duration", "deferral_window", "priority"),
    *("max_transfer_input_mb", "max_transfer_output_mb"),
)


def copy_as_cluster(jobs: Iterable[ClassAd], cluster: int, changes: Attributes) -> Cluster:
    """A new cluster with a copy of each job. They are of one cluster, and there is at least one."""
    shared, members = ClassAd(), list[Attributes]()
    for job in map(_untransformed, jobs):
        if not members:
            assert job.parent is not None
            submitted = job.parent.own().items()
            shared.update({n: text for n, text in submitted if n.lower() not in _OF_THE_QUEUE})
            shared.update({**changes, RERUN_OF_CLUSTER: str(job.integer("ClusterId"))})
            shared.set(ORIGINAL_CLUSTER, job.integer(ORIGINAL_CLUSTER, job.integer("ClusterId")))
        resources = job.string("ProvisionedResources", "Cpus,Memory,Disk").lower().split(",")
        held = {text for name in resources for text in (f"{name}provisioned", f"assigned{name}")}
        if _restarts_auto_memory(job, shared):
            held.add("requestmemory")
        own = ClassAd(_as_submitted(job.own(), {*held, *map(str.lower, changes)}))
        own.set(RERUN_OF_PROC, job.integer("ProcId"))
        own.set(ORIGINAL_PROC, original_proc(job))
        own.update(_without_past_deferral(job))
        members.append(own.own())
    return Cluster(cluster, shared.own(), members)


def _untransformed(job: ClassAd) -> ClassAd:
    """The job as it was before the site's transforms, which the schedd will apply afresh."""
    if job.parent is None or TRANSFORM_RECORD not in job:
        return job
    shared = undoing(job.parent) | {TRANSFORM_RECORD: None}
    cluster = ClassAd(with_changes(job.parent.own(), shared))
    changes = own_changes(job, undoing(job) | {TRANSFORM_RECORD: None}, shared, cluster)
    return ClassAd(with_changes(job.own(), changes), cluster)


def _as_submitted(attributes: Attributes, also: set[str]) -> Attributes:
    return {
        name: text
        for name, text in attributes.items()
        if not ((key := name.lower()) in _LEFT_BY_RUNS or key in also or _RUN_NAME.fullmatch(key))
    }


def _restarts_auto_memory(job: ClassAd, cluster: ClassAd) -> bool:
    """Whether the copy goes back to `auto`. A match's number is kept only if it has grown."""
    is_auto = sweeps.is_auto_memory(job) and sweeps.is_auto_memory(cluster)
    return is_auto and job.integer("RequestMemory") <= cluster.integer("RequestMemory")


def _without_past_deferral(job: ClassAd) -> Attributes:
    """Open the window of a start time that has passed, or the copy would never start."""
    is_past = 0 <= job.integer("DeferralTime", -1) <= time.time()
    return {"DeferralWindow": str(ENDLESS_WINDOW)} if is_past and not has_crontab(job) else {}


def changed_attributes(
    requests: Mapping[str, str], config: Config, warn: Callable[[str], None]
) -> Attributes:
    """The attributes that submit keys would set, found by building a job with and without them."""
    chosen = {_key(name): value for name, value in requests.items()}
    if not chosen:
        return {}
    try:
        plain = _built_ad({}, config)
        changed = _built_ad({key.name: value for key, value in chosen.items()}, config)
        changes = {name: text for name, text in changed.items() if text != plain.get(name)}
        for key, value in chosen.items():
            changes[key.attribute] = changed.get(key.attribute) or str(key.kind(value))
    except SubmitError as error:
        raise KunturError(f"Cannot change the request: {error.problem}") from None
    changes.pop("Requirements", None)
    ad = ClassAd(changes, ClassAd(changed))
    for key, value in chosen.items():
        if not isinstance(ad.evaluate(key.attribute), int | float | list):
            raise KunturError(f"Cannot change the request: {key.name} = {value} is not an amount.")
        if key.kind in DURATIONS and (hint := subtraction_hint(value)):
            warn(f"{key.name} = {value}: {hint}")
    return changes


def _key(name: str) -> keys.SubmitKey[object]:
    key = keys.BY_NAME.get(name.lower().replace("-", "_"))
    if key is None or key.name not in CHANGEABLE:
        raise KunturError(f"A rerun cannot change {name}, only {', '.join(CHANGEABLE)}.")
    return key


def _built_ad(lines: Mapping[str, str], config: Config) -> Attributes:
    macros = [("executable", sys.executable), *lines.items()]
    description = Description(name="<rerun>")._replace(macros=macros, queue="1")
    options = SubmitOptions(warn=lambda _: None, dry_run=True)
    return build(description, config, itertools.count(1).__next__, options)[0].ad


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
            f"and once it has left the queue, let it go on:\n  {resubmit_command(dag)}"
        )
    if current_description(job) is None:
        return "To use the change, submit the jobs again."
    return f"To make these jobs from the files as they are now:\n  {command} --reread"


def rebuild_jobs(
    schedd: Schedd, jobs: Iterable[ClassAd], warn: Callable[[str], None], *, dry_run: bool
) -> Iterator[ClassAd]:
    """For each of a cluster's jobs, the one in its place in what the submit file makes now."""
    ahead, jobs = itertools.tee(jobs)
    first = next(ahead)
    del ahead
    cluster = _rebuilt_cluster(schedd, first, warn, dry_run)
    shared = ClassAd(cluster.ad | {"ClusterId": str(first.integer("ClusterId"))})
    shared.set(ORIGINAL_CLUSTER, cluster.id)
    fresh = [ClassAd(own, shared) for own in cluster.jobs]
    every_work = set(map(_work, fresh))
    original = schedd.find(JobId(cluster.id, original_proc(first)))
    is_as_long = original is not None and original.integer("TotalSubmitProcs") == len(fresh)
    for job in jobs:
        place, work = original_proc(job), _work(job)
        is_same = place < len(fresh) and _work(fresh[place]) == work
        if not (is_same or (is_as_long and place < len(fresh) and work not in every_work)):
            raise KunturError(
                f"Items have been added, dropped or moved, so job {job_id(job)} has lost its "
                f"place. Nothing was queued. To run all that the file now makes:\n"
                f"  {_submit_command(job)}"
            )
        fresh[place].set("ProcId", job.integer("ProcId"))
        fresh[place].set(ORIGINAL_PROC, place)
        yield fresh[place]


def _rebuilt_cluster(
    schedd: Schedd, job: ClassAd, warn: Callable[[str], None], dry_run: bool
) -> Cluster:
    """Build the job's cluster again. $(Cluster) keeps its value, so copies write the same files."""
    if (description := current_description(job)) is None:
        raise KunturError(f"Job {job_id(job)} has no submit file that a rerun can read again.")
    folder = job.string(SUBMIT_DIRECTORY)
    number = job.integer(ORIGINAL_CLUSTER, job.integer("ClusterId"))
    options = SubmitOptions(warn, folder, {**os.environ, "PWD": folder}, check_files=not dry_run)
    numbers = itertools.count(number - job.integer(SUBMIT_CLUSTER_INDEX))
    for cluster in build_with_provenance(description, schedd.config, numbers.__next__, options):
        if cluster.id == number:
            return cluster
    raise KunturError(f"{description.name} no longer makes these jobs. Nothing was queued.")


def _work(job: ClassAd) -> tuple[str, ...]:
    return tuple(job.string(name) for name in _WORK)


def _submit_command(job: ClassAd) -> str:
    description = current_description(job)
    assert description is not None
    words = [description.name, *(f"{name}={value}" for name, value in description.macros)]
    lines = [*description.append, *(f"{name}={value}" for name, value in description.overrides)]
    words += [word for line in lines for word in ("-append", line)]
    words += ["-queue", description.queue] if description.queue else []
    directory = shlex.quote(job.string(SUBMIT_DIRECTORY))
    return f"(cd {directory} && condor_submit {shlex.join(words)})"
