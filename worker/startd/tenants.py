"""What a claimed slot's ad says of its job."""

import json

from ...shared.classad import Attributes, ClassAd, literal
from ...shared.classad.memo import Memo
from ...shared.collector.machines import MAX_HEARTBEAT_CHARACTERS
from ...shared.job.charges import submitter_of
from .preemption import retirement_seconds

_NO_SLOT = ClassAd()
_MOST_PER_JOB = 2**14  # characters
_MAX_NAME_CHARACTERS = 255


def as_room_allows(attributes: Attributes, machine: ClassAd) -> Attributes:
    """Those of a job's values that fit, so that a job on each core leaves the heartbeat valid."""
    if not attributes:
        return attributes
    cores = max(1, machine.integer("TotalCpus"))
    room, kept = min(_MOST_PER_JOB, MAX_HEARTBEAT_CHARACTERS // 8 // cores), {}
    for name, text in attributes.items():
        if (size := len(json.dumps(text))) <= room:
            kept[name], room = text, room - size
    return kept


def tenant_attributes(schedd: str, attempt: int, job: ClassAd, now: int) -> Attributes:
    job_id = f"{job.integer('ClusterId')}.{job.integer('ProcId')}"
    return {
        **_submitter(job, _NO_SLOT, schedd),
        "KunturAttempt": str(attempt),
        "JobId": f'"{job_id}"',
        "GlobalJobId": _name(job.string("GlobalJobId", f"{schedd}#{job_id}")),
        "JobStart": str(now),
    }


def tenancy_attributes(job: ClassAd, slot: ClassAd, since: int) -> Attributes:
    """Those that depend on the slot, which has the `tenant_attributes` already."""
    attributes, retirement = _tenancy(job, slot)
    return {**attributes, "JobRetirementEnd": str(since + retirement)}


@Memo
def _submitter(job: ClassAd, _: ClassAd, schedd: str) -> Attributes:
    user = _name(job.string("User") or f"{job.string('Owner')}@{schedd}")
    charged = submitter_of(job)
    return {
        **({"AccountingGroup": _name(charged)} if charged != job.string("User") else {}),
        "JobUniverse": str(job.integer("JobUniverse")),
        "RemoteUser": user,
        "RemoteOwner": user,
        "RemoteScheddName": literal(schedd),
        "ClientMachine": literal(schedd.rpartition("@")[2]),
        "LoadAvg": "0.0",
    }


@Memo
def _tenancy(job: ClassAd, slot: ClassAd) -> tuple[Attributes, int]:
    attributes: Attributes = {}
    # Not bounded as by `real`, since the negotiator compares it with other jobs' ranks.
    if isinstance(rank := slot.evaluate("Rank", job), int | float) and rank:
        attributes["CurrentRank"] = literal(float(rank))
    if limits := job.short_string("ConcurrencyLimits", target=slot):
        attributes |= as_room_allows({"ConcurrencyLimits": literal(limits)}, slot)
    return attributes, retirement_seconds(job, slot)


def _name(text: str) -> str:
    return literal(text[:_MAX_NAME_CHARACTERS])
