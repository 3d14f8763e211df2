"""Why a job is idle. What it, or its schedd, holds it back for comes before what the pool does."""

import shlex

from ...shared.classad import ClassAd
from ...shared.client.standing import Crowd, Standing
from ...shared.config.detected import uses_site
from ...shared.job import sweeps
from ...shared.job.crontab import has_crontab
from ...shared.job.gangs import is_parallel
from ...shared.job.status import Universe
from ...shared.job.terms import ENDLESS_WINDOW
from .answer import Finding, Remedy
from .commands import Commands
from .competition import competition
from .restarts import earlier_runs
from .survey import Survey
from .unmatched import unmatched
from .words import count, job_name, moment, period, some

_ON_SUBMIT_HOST = (Universe.LOCAL, Universe.SCHEDULER)
_PACING = {"JobMaterializeMaxIdle": "max_idle", "JobMaterializeLimit": "max_materialize"}


def idle(crowd: Crowd, survey: Survey, commands: Commands) -> Finding:
    finding = _cause(crowd, survey, commands)
    return finding._replace(details=[*finding.details, *earlier_runs(crowd.ad)])


def unborn(job: ClassAd, commands: Commands) -> Finding:
    limits = {name: job.integer(name) for name in _PACING if name in job}
    terms = some(f"{_PACING[name]} = {limit}" for name, limit in limits.items())
    doubled = {name: str(2 * max(limit, 1)) for name, limit in limits.items()}
    whole = Commands.for_one(job.integer("ClusterId"))
    return Finding(
        "idle",
        "paced",
        f"Waiting to join the queue, as earlier jobs move on: the cluster has {terms}.",
        remedies=[Remedy("To let more in", whole.edit(doubled))],
        facts={_PACING[name]: limit for name, limit in limits.items()},
    )


def _cause(crowd: Crowd, survey: Survey, commands: Commands) -> Finding:
    job, standing = crowd.ad, crowd.standing
    if standing.slot:
        return _deferral(job, commands, is_matched=True) or _matched(standing)
    if job.integer("JobUniverse") in _ON_SUBMIT_HOST:
        return _throttled(standing)
    opinions = None if standing.is_mixed else survey.opinions(job, standing.flocks_to)
    if opinions is None:
        remedy = Remedy("Ask about one of them", f"kuntur why {job_name(job)}")
        summary = "Not examined: the jobs are of too many different kinds."
        return Finding("idle", "unexamined", summary, remedies=[remedy])
    away = sorted(survey.unreachable.intersection(standing.flocks_to))
    notes = [f"Pool {pool}, to which it may flock, cannot be reached." for pool in away]
    finding = (
        (unmatched(job, opinions, commands) if opinions else _no_machines())
        or _deferral(job, commands, is_matched=False)
        or _siblings(job, standing)
        or (_throttled(standing) if standing.setting else None)
        or competition(job, standing, opinions, survey)
    )
    return finding._replace(details=[*finding.details, *notes])


def _matched(standing: Standing) -> Finding:
    cause, summary, slot = "matched", "Matched with a machine, and about to start.", standing.slot
    if standing.phase == "backlog":
        cause, summary = "backlog", "Sent to a machine already, to follow the short jobs now there."
    return Finding("idle", cause, summary, [f"The slot is {slot}."], facts={"slot": slot})


def _no_machines() -> Finding:
    remedy = Remedy("To see whether the workers run", "kuntur ps")
    if uses_site():
        remedy = Remedy(
            "Tell the pool's administrator. Machines show, as they join, in", "condor_status"
        )
    return Finding("idle", "no-machines", "The pool has no machines just now.", remedies=[remedy])


def _throttled(standing: Standing) -> Finding:
    setting, allowed = standing.setting, standing.allowed
    if not setting:
        return Finding("idle", "starting", "About to start on the submit host.")
    return Finding(
        "idle",
        "schedd-limit",
        f"The submit host already runs the {count(allowed, 'job')} that {setting} allows.",
        remedies=[
            Remedy("To see where that is set", f"condor_config_val -verbose {shlex.quote(setting)}")
        ],
        facts={"setting": setting, "allowed": allowed},
    )


def _deferral(job: ClassAd, commands: Commands, *, is_matched: bool) -> Finding | None:
    due, now = job.integer("DeferralTime", -1), job.integer("ServerTime")
    if due > now:
        return deferred(job, commands, is_matched=is_matched)
    if is_matched or due < 0 or now < due + job.integer("DeferralWindow"):
        return None
    return Finding(
        "idle",
        "too-late",
        "The time to start has passed, and so has the deferral_window: no machine will take it.",
        [f"Job {job_name(job)} was due at {moment(due)}."],
        [Remedy("To run it anyway", commands.edit({"DeferralWindow": str(ENDLESS_WINDOW)}))],
        {"due": due},
    )


def deferred(job: ClassAd, commands: Commands, *, is_matched: bool) -> Finding:
    due, now = job.integer("DeferralTime"), job.integer("ServerTime")
    at_once = commands.edit({"DeferralTime": str(now), "DeferralWindow": str(ENDLESS_WINDOW)})
    if is_matched:  # its machine keeps to the old time
        at_once = f"{commands.act('condor_hold')} && {at_once} && {commands.act('condor_release')}"
    # A schedule would set the time anew, and a group's name would not outlast the hold.
    is_fixed = has_crontab(job) or (is_matched and commands.asks_again)
    return Finding(
        "idle",
        "deferred",
        "Waiting for the start time that deferral_time or a cron schedule sets.",
        [f"Job {job_name(job)} is due at {moment(due)}, in {period(due - now)}."],
        [] if is_fixed else [Remedy("To start now", at_once)],
        {"due": due},
        "matched" if is_matched else "",
    )


def _siblings(job: ClassAd, standing: Standing) -> Finding | None:
    cluster = job.integer("ClusterId")
    if sweeps.awaits_canaries(job):
        canaries = [f"{cluster}.{proc}" for proc in sweeps.listed(job, sweeps.CANARY_PROCS)]
        go_on = Commands.for_one(cluster).edit({sweeps.CANARY_JOBS: "0"})
        summary = f"Waiting to see how the cluster's canaries fare: {some(canaries)}."
        remedy = Remedy("To go on without their verdict", go_on)
        return Finding("idle", "canaries", summary, (), [remedy], {"canaries": canaries})
    if is_parallel(job) and not standing.group:
        summary = "The parallel jobs of a cluster start together, and another of them is not idle."
        remedy = Remedy("To see which", f"condor_q -nobatch {cluster}")
        return Finding("idle", "gang-incomplete", summary, remedies=[remedy])
    return None
