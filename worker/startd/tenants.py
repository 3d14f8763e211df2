"""What a claimed slot's ad says of its job."""

from ...shared.classad import Attributes, ClassAd, literal
from ...shared.classad.memo import Memo
from ...shared.job.charges import submitter_of
from .preemption import retirement_seconds

_NO_SLOT = ClassAd()


def tenant_attributes(schedd: str, attempt: int, job: ClassAd, now: int) -> Attributes:
    job_id = f"{job.integer('ClusterId')}.{job.integer('ProcId')}"
    return {
        **_submitter(job, _NO_SLOT, schedd),
        "KunturAttempt": str(attempt),
        "JobId": f'"{job_id}"',
        "GlobalJobId": literal(job.string("GlobalJobId", f"{schedd}#{job_id}")),
        "JobStart": str(now),
    }


def tenancy_attributes(job: ClassAd, slot: ClassAd, since: int) -> Attributes:
    """Those that depend on the slot, which has the `tenant_attributes` already."""
    attributes, retirement = _tenancy(job, slot)
    return {**attributes, "JobRetirementEnd": str(since + retirement)}


@Memo
def _submitter(job: ClassAd, _: ClassAd, schedd: str) -> Attributes:
    user = literal(job.string("User") or f"{job.string('Owner')}@{schedd}")
    charged = submitter_of(job)
    return {
        **({"AccountingGroup": literal(charged)} if charged != job.string("User") else {}),
        "JobUniverse": str(job.integer("JobUniverse")),
        "RemoteUser": user,
        "RemoteOwner": user,
        "RemoteScheddName": literal(schedd),
        "ClientMachine": literal(schedd.rpartition("@")[2]),
        "LoadAvg": "0.0",
    }


@Memo
def _tenancy(job: ClassAd, slot: ClassAd) -> tuple[Attributes, int]:
    attributes = {}
    if rank := slot.real("Rank", target=job):
        attributes["CurrentRank"] = literal(rank)
    if limits := job.string("ConcurrencyLimits", target=slot):
        attributes["ConcurrencyLimits"] = literal(limits)
    return attributes, retirement_seconds(job, slot)
