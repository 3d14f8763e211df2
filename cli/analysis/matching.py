"""What each machine of a pool makes of a job."""

from collections.abc import Iterable, Sequence
from enum import IntEnum

from ...shared.classad import ClassAd, references
from ...shared.matching.devices import demand_attributes
from ...shared.matching.fit import (
    RESOURCES,
    claim_size,
    fit,
    is_available,
    job_accepts,
    slot_accepts,
    undivided,
)


class Verdict(IntEnum):
    """From the least hopeful to the most. A machine gets the best of its slots' verdicts."""

    REJECTED_BY_JOB = 0
    REJECTS_JOB = 1
    SERVING_OTHERS = 2
    RUNNING_OWN_JOBS = 3
    AVAILABLE = 4


def machine_verdicts(job: ClassAd, slots: Sequence[ClassAd]) -> dict[str, Verdict]:
    """By machine name. One that would do, were it not in use, counts as busy, not as rejected."""
    users: dict[str, set[str]] = {}
    for slot in slots:
        claimants = users.setdefault(slot.string("Machine"), set())
        if user := slot.string("RemoteUser"):
            claimants.add(user.partition("@")[0])
    verdicts = dict.fromkeys(users, Verdict.REJECTED_BY_JOB)
    for slot in slots:
        machine = slot.string("Machine")
        verdicts[machine] = max(verdicts[machine], _verdict(job, slot, users[machine]))
    return verdicts


def like_jobs(jobs: Iterable[ClassAd], slots: Sequence[ClassAd]) -> list[list[ClassAd]]:
    """The jobs, in groups whose members must get the same verdicts."""
    watched = {"Owner", "Requirements", *(f"Request{name}" for name in RESOURCES)}
    for slot in slots:
        watched |= references(slot, ["Requirements"])[1] | demand_attributes(slot)
    groups: dict[frozenset[tuple[str, str | None]], list[ClassAd]] = {}
    for job in jobs:
        used = references(job, watched)[0]
        groups.setdefault(frozenset((name, job.text(name)) for name in used), []).append(job)
    return list(groups.values())


def _verdict(job: ClassAd, slot: ClassAd, users: set[str]) -> Verdict:
    if is_available(slot) and fit(job, slot):
        return Verdict.AVAILABLE
    whole = undivided(slot)
    if not (job_accepts(job, whole) and claim_size(job, whole)):
        return Verdict.REJECTED_BY_JOB
    if not (slot_accepts(whole, job) and users):
        return Verdict.REJECTS_JOB
    return Verdict.RUNNING_OWN_JOBS if job.string("Owner") in users else Verdict.SERVING_OTHERS
