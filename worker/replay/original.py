"""The job as its machine got it, and a slot like the one that it ran in."""

from collections.abc import Callable
from typing import NamedTuple

from ...scheduler.schedd.match_macros import MATCHED_PREFIX, ExpansionError, expand_match_macros
from ...shared.classad import ClassAd
from ...shared.client import Schedd
from ...shared.config.settings import pool
from ...shared.errors import KunturError
from ...shared.eventlog.events import EventType
from ...shared.job import checkpoints
from ...shared.job.gangs import is_parallel
from ...shared.job.ids import JobId
from ...shared.matching.devices import choose_devices, further_claim
from ...shared.matching.fit import RESOURCES, as_claimed, claim_size, requests_of
from ...shared.matching.objections import could_ever_run, emptied
from ..why.dag import is_dag

Warn = Callable[[str], None]


class Original(NamedTuple):
    job: ClassAd
    slot: ClassAd
    started: float | None  # its latest run


def find_original(schedd: Schedd, name: JobId, warn: Warn) -> Original:
    job = _own_job(schedd, name)
    if is_dag(job):
        raise KunturError(f"Job {name} is a DAG's manager. Replay the job of one of its nodes.")
    if is_parallel(job):
        raise KunturError(f"Job {name} is of the parallel universe, and needs its other nodes.")
    if checkpoints.NAME in job:
        warn("The job has a checkpoint. The replay starts from the beginning.")
    whole = _machine_of(job, [emptied(s) for s in schedd.ads("slots") if "DynamicSlot" not in s])
    if whole is None:
        whole = ClassAd()
        whole.set("Name", f"slot1@{schedd.config[pool.FULL_HOSTNAME]}")
        whole.set("FileSystemDomain", schedd.config[pool.FILESYSTEM_DOMAIN])
    matched = _as_matched(job, as_claimed(whole, claim_size(job, whole) or {}), warn)
    if job.string("RemotePool") or job.string("LastRemotePool"):
        matched.set("ShouldTransferFiles", "YES")
    return Original(matched, _slot_in(whole, job, warn), _start_time(schedd, name, job))


def _own_job(schedd: Schedd, name: JobId) -> ClassAd:
    if (job := schedd.find(name)) is None:
        raise KunturError(f"There is no job {name} in the queue or the history.")
    if (owner := job.string("Owner")) != schedd.info().user:
        raise KunturError(f"Job {name} is {owner}'s, and only its owner may replay it.")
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


def _slot_in(whole: ClassAd, job: ClassAd, warn: Warn) -> ClassAd:
    slot = ClassAd(whole.attributes())
    slot.set("Name", _last_slot(job) or whole.string("Name"))
    if whole.boolean("PartitionableSlot", True):
        slot.delete("PartitionableSlot")
        slot.set("DynamicSlot", True)
    size = claim_size(job, whole) or {}
    for resource, request in zip(RESOURCES, requests_of(job), strict=True):
        amount = job.integer(f"{resource}Provisioned") or size.get(resource) or int(request)
        slot.set(resource, amount)
    devices = choose_devices(job, whole, further_claim(job, whole, whole=False) or {})
    for resource, ids in devices.items():
        slot.set(f"Assigned{resource}", given := job.string(f"Assigned{resource}", ",".join(ids)))
        warn(f"The job is told that it has the {resource} {given}, but they are not reserved.")
    return slot


def _as_matched(job: ClassAd, whole: ClassAd, warn: Warn) -> ClassAd:
    """What the match filled in is on record, apart from the environment, which is private."""
    recorded = {
        name: text
        for name, template in job.attributes().items()
        if "$$(" in template and (text := job.text(MATCHED_PREFIX + name))
    }
    matched = ClassAd({n: t for n, t in job.attributes().items() if n not in recorded})
    try:
        filled = expand_match_macros(matched, whole)
    except ExpansionError as error:
        raise KunturError(f"The job's $$() needs a machine that suits it. {error}") from None
    if filled:
        warn(f"The $$() in {', '.join(filled)} is filled in from {whole.string('Name')} as it is.")
    matched.update(filled | recorded)
    return matched


def _start_time(schedd: Schedd, name: JobId, job: ClassAd) -> float | None:
    """The ad has whole seconds, in which an input may be written, used and changed."""
    if not (second := job.integer("JobCurrentStartExecutingDate")):
        return None
    events = schedd.job_events(name)
    return max((each.time for each in events if each.type is EventType.EXECUTE), default=second + 1)
