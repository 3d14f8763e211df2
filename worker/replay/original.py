"""Looks up a job as its machine got it, and builds a slot like the one that it ran in."""

import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ...shared.classad import ClassAd
from ...shared.client import Schedd
from ...shared.client.job_ads import is_dag
from ...shared.client.text import join_names
from ...shared.config.settings import pool
from ...shared.errors import KunturError
from ...shared.eventlog.events import EventType
from ...shared.job import checkpoints
from ...shared.job.accounting import SUBMIT_TIME
from ...shared.job.gangs import is_parallel
from ...shared.job.ids import JobId
from ...shared.job.match_macros import MATCHED_PREFIX, ExpansionError, expand_match_macros
from ...shared.job.spooling import is_spooled, spools_outputs
from ...shared.job.urls import SECRETS, has_hidden_parts
from ...shared.matching import fit
from ...shared.matching.objections import could_ever_run, emptied_slot
from ...shared.protocol.client.events import GetJobEvents

Warn = Callable[[str], None]


class OriginalJob(NamedTuple):
    """A job to replay, with its slot and the time at which its latest run began."""

    job: ClassAd
    slot: ClassAd
    started: float | None


def find_original(schedd: Schedd, name: JobId, warn: Warn) -> OriginalJob:
    job = _own_job(schedd, name)
    if is_dag(job):
        raise KunturError(f"Job {name} is a DAG's manager. Replay the job of one of its nodes.")
    if spools_outputs(job):
        raise KunturError(f"Job {name} came from another computer, whose files are not here.")
    if is_parallel(job):
        raise KunturError(f"Job {name} is of the parallel universe, and needs its other nodes.")
    if checkpoints.NAME in job:
        warn("The job has a checkpoint. The replay starts from the beginning.")
    slots = [emptied_slot(slot) for slot in schedd.ads("slots") if "DynamicSlot" not in slot]
    parent = _machine_of(job, slots)
    if parent is None:
        parent = ClassAd({"DynamicSlot": "true"})
        parent.set("Name", f"slot1@{schedd.config[pool.FULL_HOSTNAME]}")
        parent.set("FileSystemDomain", schedd.config[pool.FILESYSTEM_DOMAIN])
    matched = _as_matched(job, fit.claimed_slot(parent, fit.claim_size(job, parent) or {}), warn)
    if job.string("RemotePool") or job.string("LastRemotePool"):
        matched.set("ShouldTransferFiles", "YES")
    return OriginalJob(matched, _slot_in(parent, job, warn), _start_time(schedd, name, job))


def _own_job(schedd: Schedd, name: JobId) -> ClassAd:
    if (job := schedd.find(name)) is None:
        raise KunturError(f"There is no job {name} in the queue or the history.")
    if (owner := job.string("Owner")) != schedd.info().user:
        raise KunturError(f"Job {name} is {owner}'s, and only its owner may replay it.")
    if has_hidden_parts(job.string("TransferInput")):
        job.set(SECRETS, (schedd.find(name, as_stored=True) or job).string(SECRETS))
    return job


def _last_slot(job: ClassAd) -> str:
    return job.string("RemoteHost") or job.string("LastRemoteHost")


def _machine_of(job: ClassAd, slots: list[ClassAd]) -> ClassAd | None:
    """The slot that it last ran in or was carved from; else one that could run it."""
    name = _last_slot(job)
    number, _, machine = name.partition("@")
    names = (name, f"{number.partition('_')[0]}@{machine}")
    known = next((slot for slot in slots if slot.string("Name") in names), None)
    return known or next((slot for slot in slots if could_ever_run(job, slot)), None)


def _slot_in(parent: ClassAd, job: ClassAd, warn: Warn) -> ClassAd:
    """The slot that the job would claim, with the name, sizes and devices of its last run."""
    size = fit.claim_size(job, parent) or {}
    slot = ClassAd(fit.claimed_slot(parent, size).attributes())
    slot.set("Name", _last_slot(job) or parent.string("Name"))
    for resource, request in zip(fit.RESOURCES, fit.requests_of(job), strict=True):
        amount = job.integer(f"{resource}Provisioned") or size.get(resource) or int(request)
        slot.set(resource, amount)
    devices = fit.choose_devices(job, parent, fit.custom_claim(job, parent, whole=False) or {})
    for resource, ids in devices.items():
        slot.set(f"Assigned{resource}", given := job.string(f"Assigned{resource}", ",".join(ids)))
        warn(f"The job is told that it has the {resource} {given}, but they are not reserved.")
    return slot


def _as_matched(job: ClassAd, parent: ClassAd, warn: Warn) -> ClassAd:
    """The job with its $$() as on record. The environment is private, so it is expanded anew."""
    recorded = {
        name: text
        for name, template in job.attributes().items()
        if "$$(" in template and (text := job.text(MATCHED_PREFIX + name))
    }
    matched = ClassAd({n: t for n, t in job.attributes().items() if n not in recorded})
    try:
        filled = expand_match_macros(matched, parent)
    except ExpansionError as error:
        raise KunturError(f"The job's $$() needs a machine that suits it. {error}") from None
    if filled:
        warn(f"The $$() in {', '.join(filled)} is filled in from {parent.string('Name')} as it is.")
    matched.update(filled | recorded)
    return matched


def _start_time(schedd: Schedd, name: JobId, job: ClassAd) -> float | None:
    """From the event log: within the ad's one second, an input may be used and then changed."""
    if not (second := job.integer("JobCurrentStartExecutingDate")):
        return None
    events = schedd.call(GetJobEvents(name))
    return max((each.time for each in events if each.type is EventType.EXECUTE), default=second + 1)


def warn_of_changes(paths: Iterable[str], original: OriginalJob, warn: Warn) -> None:
    taken, when = original.started, "ran"
    if is_spooled(original.job):
        taken, when = original.job.real(SUBMIT_TIME), "was spooled"
    if taken and (changed := [path for path in paths if changed_at(path) > taken]):
        warn(f"Changed since the job {when}, and used as it is now: {join_names(changed)}")


def changed_at(path: str) -> float:
    """When a file last changed, or was moved into its place. 0 if there is none."""
    try:
        return os.stat(path).st_ctime
    except (OSError, ValueError):
        return 0
