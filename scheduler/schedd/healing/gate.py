"""Keeping jobs from the negotiator while their canaries run."""

from ....shared.job import sweeps
from ..job import Job, alike

_EXEMPTING_KEYS = frozenset({"canaryjobs", "numholdsbyreason"})


def startable(jobs: list[Job]) -> list[Job]:
    """Of one cluster's jobs, those of which `sweeps.awaits_canaries` is false; in bulk."""
    if not jobs or not sweeps.is_on_trial(jobs[0].cluster.ad):
        return jobs
    procs = set(sweeps.listed(jobs[0].cluster.ad, sweeps.CANARY_PROCS))
    passed = []
    for like in alike(jobs, _EXEMPTING_KEYS):
        is_exempt = sweeps.is_exempt_from_trial(like[0].ad)
        passed += like if is_exempt else [job for job in like if job.id.proc in procs]
    return passed
