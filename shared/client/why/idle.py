"""Diagnoses an idle job.

A job that no machine could ever run is left to `unmatched`. Then come the job's own reasons to
wait and its schedd's, and last the pool's: closed machines, limits, and other users' jobs.
"""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from ...classad import ClassAd, literal
from ...config.detected import uses_site
from ...job import dependencies, reuse, sweeps
from ...job.crontab import has_crontab
from ...job.execution import ENDLESS_WINDOW
from ...job.gangs import is_parallel, node_count
from ...job.status import Universe
from ...matching.fit import fit, is_available
from ...matching.objections import Objection, room_for
from ...protocol.client.diagnosis import MatchOutlook, ReachedLimit, SchedulingStatus, SimilarJobs
from ..job_ads import job_id
from ..text import join_names, local_time, plural, rough_duration, truncate
from .allocations import diagnose_awaiting_worker, source_lines
from .ended import earlier_runs, why_it_runs
from .explanation import CommandLines, Diagnosis, Fact, Suggestion
from .pool_view import PoolSlot, PoolView, SlotObjections
from .unmatched import clause_text, diagnose_unmatched

_ON_SUBMIT_HOST = (Universe.LOCAL, Universe.SCHEDULER)
_MATERIALIZE_LIMITS = {
    "JobMaterializeMaxIdle": "max_idle",
    "JobMaterializeLimit": "max_materialize",
}
_CLOSED = {
    "draining": "are being drained",
    "owner": "are in use by their owners, or closed by their policy for now",
    "set-aside": "are set aside, for failing jobs that succeed elsewhere",
    "retry-elsewhere": "are those that it has just failed on; it waits a little for another",
    "not-now": "fail a clause of the job's requirements that changes with time",
}
_HOLDERS = "condor_q -allusers -run -constraint 'ConcurrencyLimits =!= undefined'"


def diagnose_idle(job_class: SimilarJobs, view: PoolView, commands: CommandLines) -> Diagnosis:
    diagnosis = _cause(job_class, view, commands)
    return diagnosis.with_details(*why_it_runs(job_class.ad), *earlier_runs(job_class.ad))


def diagnose_unmaterialized(job: ClassAd, commands: CommandLines) -> Diagnosis:
    """For a job that max_idle or max_materialize keeps out of the queue."""
    limits = {name: job.integer(name) for name in _MATERIALIZE_LIMITS if name in job}
    terms = join_names(f"{_MATERIALIZE_LIMITS[name]} = {limit}" for name, limit in limits.items())
    doubled = {name: str(2 * max(limit, 1)) for name, limit in limits.items()}
    on_cluster = CommandLines.for_one(job.integer("ClusterId"))
    return Diagnosis(
        "idle",
        "paced",
        f"Waiting to join the queue, as earlier jobs move on: the cluster has {terms}.",
        suggestions=[Suggestion("To let more in", on_cluster.edit(doubled))],
        facts={_MATERIALIZE_LIMITS[name]: limit for name, limit in limits.items()},
    )


def _cause(job_class: SimilarJobs, view: PoolView, commands: CommandLines) -> Diagnosis:
    job, scheduling = job_class.ad, job_class.status
    if scheduling.slot:
        return _deferral(job, commands, is_matched=True) or _matched(scheduling)
    if dependencies.awaited_clusters(job):
        return _waits_for_clusters(job, commands)
    if reuse.awaits_lookup(job) and not sweeps.awaits_canaries(job):
        summary = "The submit host is reading its files, to see whether it has to run."
        return Diagnosis("idle", "looking-up", summary)
    if job.integer("JobUniverse") in _ON_SUBMIT_HOST:
        return _throttled(scheduling)
    by_slot = None if scheduling.is_mixed else view.objections_to(job, scheduling.flocks_to)
    if by_slot is None:
        suggestion = Suggestion("Ask about one of them", f"kuntur why {job_id(job)}")
        summary = "Not examined: the jobs are of too many different kinds."
        return Diagnosis("idle", "unexamined", summary, suggestions=[suggestion])
    away = sorted(view.unreachable.intersection(scheduling.flocks_to))
    notes = [f"Pool {pool}, to which it may flock, cannot be reached from here." for pool in away]
    diagnosis = (
        (diagnose_unmatched(job, by_slot, commands) if by_slot else _no_machines(view))
        or _deferral(job, commands, is_matched=False)
        or _waits_for_siblings(job, scheduling)
        or (_throttled(scheduling) if scheduling.setting else None)
        or _diagnose_wait(job, scheduling, by_slot, view)
    )
    return diagnosis.with_details(*notes)


def _matched(scheduling: SchedulingStatus) -> Diagnosis:
    cause, summary, slot = "matched", "Matched with a machine, and about to start.", scheduling.slot
    if scheduling.phase == "backlog":
        cause, summary = "backlog", "Sent to a machine already, to follow the short jobs now there."
    return Diagnosis("idle", cause, summary, [f"The slot is {slot}."], facts={"slot": slot})


def _no_machines(view: PoolView) -> Diagnosis:
    diagnosis = Diagnosis("idle", "no-machines", "The pool has no machines just now.")
    diagnosis = diagnosis.with_details(*source_lines(view.sources))
    if uses_site():
        purpose = "Tell the pool's administrator. Machines show, as they join, in"
        return diagnosis.suggesting(purpose, "condor_status")
    return diagnosis.suggesting("To see whether the workers run", "kuntur ps")


def _throttled(scheduling: SchedulingStatus) -> Diagnosis:
    setting, allowed = scheduling.setting, scheduling.allowed
    if not setting:
        return Diagnosis("idle", "starting", "About to start on the submit host.")
    summary = f"The submit host already runs the {plural(allowed, 'job')} that {setting} allows."
    facts: dict[str, Fact] = {"setting": setting, "allowed": allowed}
    return Diagnosis("idle", "schedd-limit", summary, facts=facts).suggesting(
        "To see where that is set", f"condor_config_val -verbose {shlex.quote(setting)}"
    )


def _deferral(job: ClassAd, commands: CommandLines, *, is_matched: bool) -> Diagnosis | None:
    due, now = job.integer("DeferralTime", -1), job.integer("ServerTime")
    if due > now:
        return diagnose_deferred(job, commands, is_matched=is_matched)
    if is_matched or due < 0 or now < due + job.integer("DeferralWindow"):
        return None
    return Diagnosis(
        "idle",
        "too-late",
        "The time to start has passed, and so has the deferral_window: no machine will take it.",
        [f"Job {job_id(job)} was due at {local_time(due)}."],
        [Suggestion("To run it anyway", commands.edit({"DeferralWindow": str(ENDLESS_WINDOW)}))],
        {"due": due},
    )


def diagnose_deferred(job: ClassAd, commands: CommandLines, *, is_matched: bool) -> Diagnosis:
    due, now = job.integer("DeferralTime"), job.integer("ServerTime")
    at_once = commands.edit({"DeferralTime": str(now), "DeferralWindow": str(ENDLESS_WINDOW)})
    if is_matched:  # its machine keeps to the old time
        at_once = f"{commands.act('condor_hold')} && {at_once} && {commands.act('condor_release')}"
    # A schedule would set the time anew, and a group's name would not outlast the hold.
    is_fixed = has_crontab(job) or (is_matched and commands.asks_again)
    return Diagnosis(
        "idle",
        "deferred",
        "Waiting for the start time that deferral_time or a cron schedule sets.",
        [f"Job {job_id(job)} is due at {local_time(due)}, in {rough_duration(due - now)}."],
        [] if is_fixed else [Suggestion("To start now", at_once)],
        {"due": due},
        "matched" if is_matched else "",
    )


def _waits_for_clusters(job: ClassAd, commands: CommandLines) -> Diagnosis:
    numbers = sorted(dependencies.awaited_clusters(job))
    awaited, head = list(map(str, numbers)), job.integer(dependencies.FIRST_IN_LINE, numbers[0])
    summary = f"Waiting for cluster{'s' * (len(awaited) > 1)} {join_names(awaited)} to succeed."
    details = [] if head in numbers else [f"That now depends on cluster {head}."]
    ignored = sorted(dependencies.clusters_in(job, dependencies.IGNORED).union(numbers))
    suggestions = [
        Suggestion("To see how that is going", f"kuntur why {head}"),
        Suggestion(
            "To start without waiting", commands.edit({dependencies.IGNORED: literal(ignored)})
        ),
    ]
    return Diagnosis("idle", "after", summary, details, suggestions, {"after": awaited})


def _waits_for_siblings(job: ClassAd, scheduling: SchedulingStatus) -> Diagnosis | None:
    cluster = job.integer("ClusterId")
    if sweeps.awaits_canaries(job):
        canaries = [f"{cluster}.{proc}" for proc in job.elements(sweeps.CANARY_PROCS)]
        go_on = CommandLines.for_one(cluster).edit({sweeps.CANARY_JOBS: "0"})
        summary = f"Waiting to see how the cluster's canaries fare: {join_names(canaries)}."
        suggestion = Suggestion("To go on without their verdict", go_on)
        return Diagnosis("idle", "canaries", summary, (), [suggestion], {"canaries": canaries})
    if is_parallel(job) and not scheduling.autocluster:
        summary = "The parallel jobs of a cluster start together, and another of them is not idle."
        suggestion = Suggestion("To see which", f"condor_q -nobatch {cluster}")
        return Diagnosis("idle", "gang-incomplete", summary, suggestions=[suggestion])
    return None


def _diagnose_wait(
    job: ClassAd, scheduling: SchedulingStatus, by_slot: SlotObjections, view: PoolView
) -> Diagnosis:
    """Say why a job waits although some machine, or a new allocation, could run it."""
    suitable = [pair for pair in by_slot if not any(each.lasts for each in pair[1])]
    sources = [slot.source for slot, _ in suitable if slot.source]
    if not (present := [pair for pair in suitable if not pair[0].source]):
        return diagnose_awaiting_worker(sources)
    diagnosis = _diagnose_contention(job, scheduling, present, view)
    if diagnosis.cause in ("busy", "gang") and any(each.state == "waiting" for each in sources):
        return diagnose_awaiting_worker(sources).with_details(diagnosis.summary)
    return diagnosis.with_details(*source_lines(sources))


def _diagnose_contention(
    job: ClassAd, scheduling: SchedulingStatus, suitable: SlotObjections, view: PoolView
) -> Diagnosis:
    closed: defaultdict[str, dict[str, str]] = defaultdict(dict)  # a sentence for each machine
    usable = []
    for slot, transient in suitable:
        if reason := _why_closed(job, slot, transient):
            closed[reason[0]][slot.machine] = reason[1]
        else:
            usable.append(slot)
    notes = [_first_of(sentences) for sentences in closed.values()]
    if not usable:
        cause = max(closed, key=lambda cause: len(closed[cause]))
        summary = f"The machines that could run it {_CLOSED[cause]}."
        machines = sorted(closed[cause])
        diagnosis = Diagnosis("idle", cause, summary, notes, facts={"machines": machines})
        if cause == "set-aside":
            return diagnosis.suggesting("To see them", "kuntur set-aside")
        return diagnosis.suggesting("To see the machines", "condor_status -state")
    if local := [slot for slot in usable if not slot.pool]:
        diagnosis = _in_own_pool(job, scheduling, local, view)
    else:
        diagnosis = _flocking(usable)
    if local and (pools := sorted({slot.pool for slot in usable} - {""})):
        notes.append(f"It is also offered to pool {join_names(pools)}.")
    return diagnosis.with_details(*notes)


def _why_closed(
    job: ClassAd, slot: PoolSlot, transient: Sequence[Objection]
) -> tuple[str, str] | None:
    """The cause and a sentence, if a slot that suits the job would not take it just now."""
    machine = slot.machine
    if slot.ad.boolean("Draining"):
        return "draining", f"{machine} is being drained: {truncate(slot.ad.string('DrainReason'))}"
    for notice in sweeps.quarantine_notices(slot.ad):
        if notice.user in (sweeps.EVERYONE, job.string("Owner")):
            until = local_time(notice.until)
            return "set-aside", f"{machine} is set aside until {until}: {notice.reason}"
    for side, clause, *_ in reversed(transient):
        text = clause_text(clause)
        if side == "machine":
            return "owner", f"{machine} takes no job while its START policy fails: {text}"
        return "not-now", f"{machine} does not meet this clause just now: {text}"
    if slot.ad.string("State") == "Owner":
        return "owner", f"{machine} is in use by its owner"
    if machine in sweeps.avoided_machines(job):
        return "retry-elsewhere", f"{machine} is where it failed, so a retry prefers another"
    return None


def _first_of(sentences: dict[str, str]) -> str:
    others = len(sentences) - 1
    return sentences[min(sentences)] + (f" (likewise {others:,} more)." if others else ".")


def _flocking(usable: Sequence[PoolSlot]) -> Diagnosis:
    pools = sorted({slot.pool for slot in usable})
    names = join_names(pools)
    summary = f"No machine of this pool can run it now; it waits for its turn in pool {names}."
    details = [f"{plural(len({slot.machine for slot in usable}), 'machine')} there could run it."]
    suggestion = Suggestion("To see that pool", f"condor_status -pool {shlex.quote(pools[0])}")
    return Diagnosis("idle", "flocking", summary, details, [suggestion], {"pools": pools})


def _in_own_pool(
    job: ClassAd, scheduling: SchedulingStatus, usable: Sequence[PoolSlot], view: PoolView
) -> Diagnosis:
    if view.match_outlooks is None:
        summary = "The negotiator, which matches jobs with machines, does not answer."
        diagnosis = Diagnosis("idle", "no-negotiator", summary)
        if uses_site():
            purpose = "Tell the pool's administrator. It is back when this answers"
            return diagnosis.suggesting(purpose, "condor_userprio")
        return diagnosis.suggesting("To see whether it runs", "kuntur ps")
    outlook = view.match_outlooks.get(scheduling.autocluster)
    if outlook and outlook.fault:
        summary = "The negotiator passes over it, because of a bug in Kuntur."
        return Diagnosis("idle", "internal-error", summary, [outlook.fault])
    if outlook and outlook.limits:
        first, *others = map(_limit_reached, outlook.limits)
        return first.with_details(*(each.summary for each in others))
    nodes = node_count(job) if is_parallel(job) else 1
    free = [slot for slot in usable if is_available(slot.ad) and fit(job, slot.ad)]
    room = sum(max(1, room_for(job, slot.ad)) for slot in free)
    if room >= nodes and not (outlook and outlook.reserved_for_others):
        summary = "A machine has room for it, and the negotiator is about to match it."
        return Diagnosis("idle", "starting", summary, facts={"machine": free[0].machine})
    machines = {slot.machine for slot in usable}
    details = [*_current_users(machines, view), *(_place_in_line(outlook) if outlook else ())]
    facts: dict[str, Fact] = {"machines": len(machines)}
    busy = Diagnosis("idle", "busy", "The machines that could run it are busy.", details, (), facts)
    if room >= nodes:
        summary = "The free slots are being kept for a job that has waited longer."
        return busy._replace(cause="reserved", summary=summary)
    if nodes > 1:
        summary = f"It needs {nodes:,} nodes at once, and there is room for {room} just now."
        return busy._replace(cause="gang", summary=summary)
    if outlook and outlook.ahead:
        summary = "The machines that could run it are busy, and better-placed users come first."
        facts["ahead"] = [share.submitter for share in outlook.ahead]
        shares = Suggestion("To see everyone's share", "condor_userprio")
        return Diagnosis("idle", "fair-share", summary, details, [shares], facts)
    return busy


def _limit_reached(limit: ReachedLimit) -> Diagnosis:
    facts: dict[str, Fact] = dict(zip(ReachedLimit._fields[1:], limit[1:], strict=True))
    if limit.kind == "limit":
        summary = f"Waiting for the concurrency limit {limit.name}"
        allowed = f"{limit.allowed:g}"
        suggestion = Suggestion("To see who holds it", f"{_HOLDERS} -af:j Owner ConcurrencyLimits")
    else:
        whose = "quota of group" if limit.kind == "quota" else "ceiling of"
        summary = f"Waiting for room under the {whose} {limit.name}"
        allowed = plural(limit.allowed, "core")
        shows = "-quotas" if limit.kind == "quota" else "-allusers -all"
        suggestion = Suggestion("To see its use", f"condor_userprio {shows}")
    use = f"{limit.used:g} of {allowed} in use, and the job needs {limit.wanted:g}"
    never = ["That is more than the whole of it: only an administrator can raise it."]
    details = never if limit.wanted > limit.allowed else []
    variant = "".join(each for each in limit.name if each.isascii() and each.isalnum())
    return Diagnosis(
        "idle", limit.kind, f"{summary}: {use}.", details, [suggestion], facts, variant
    )


def _current_users(machines: set[str], view: PoolView) -> Iterator[str]:
    cores: Counter[str] = Counter()
    for ad in view.ads():
        if (user := ad.string("RemoteUser")) and ad.string("Machine") in machines:
            cores[ad.string("AccountingGroup", user).partition("@")[0]] += ad.integer("Cpus")
    users = join_names(f"{user} ({plural(held, 'core')})" for user, held in cores.most_common())
    in_use = f", in use by {users}" if users else ""
    yield f"{plural(len(machines), 'machine')} could run it{in_use}."


def _place_in_line(outlook: MatchOutlook) -> Iterator[str]:
    own = outlook.own
    if outlook.ahead:
        others = join_names(
            f"{each.submitter} (priority {each.priority:.0f}, {plural(each.cores, 'core')})"
            for each in outlook.ahead
        )
        yield f"The next free core goes to {others}."
        yield (
            f"{own.submitter} has priority {own.priority:.0f} and {plural(own.cores, 'core')}; "
            "lower comes first."
        )
    if outlook.own_ahead:
        yield f"Its owner has {plural(outlook.own_ahead, 'other waiting job')} ahead of it."
    elif not outlook.ahead:
        yield "No other user, and no other kind of job, is ahead of it."
    if outlook.reserved:
        yield f"Room is being made for it on {join_names(outlook.reserved)}."
