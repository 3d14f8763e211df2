"""Why a job waits although some machine could run it."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from ...shared.classad import ClassAd
from ...shared.client.standing import Bar, Prospect, Standing
from ...shared.config.detected import uses_site
from ...shared.job import sweeps
from ...shared.job.gangs import is_parallel, node_count
from ...shared.matching.fit import fit, is_available
from ...shared.matching.objections import Objection, room_for
from .answer import Fact, Finding, Remedy
from .clauses import shown
from .survey import Opinions, Slot, Survey
from .words import clipped, count, moment, some

_STATES = Remedy("To see the machines", "condor_status -state")
_CLOSED = {
    "draining": "are being drained",
    "owner": "are in use by their owners, or closed by their policy for now",
    "set-aside": "are set aside, for failing jobs that succeed elsewhere",
    "retry-elsewhere": "are those that it has just failed on; it waits a little for another",
    "not-now": "fail a clause of the job's requirements that changes with time",
}
_HOLDERS = "condor_q -allusers -run -constraint 'ConcurrencyLimits =!= undefined'"


def competition(job: ClassAd, standing: Standing, opinions: Opinions, survey: Survey) -> Finding:
    suitable = [pair for pair in opinions if not any(each.lasts for each in pair[1])]
    closed: defaultdict[str, dict[str, str]] = defaultdict(dict)  # a sentence for each machine
    usable = []
    for slot, passing in suitable:
        if closure := _closure(job, slot, passing):
            closed[closure[0]][slot.machine] = closure[1]
        else:
            usable.append(slot)
    notes = [_first_of(sentences) for sentences in closed.values()]
    if not usable:
        cause = max(closed, key=lambda cause: len(closed[cause]))
        summary = f"The machines that could run it {_CLOSED[cause]}."
        remedy = Remedy("To see them", "kuntur set-aside") if cause == "set-aside" else _STATES
        return Finding("idle", cause, summary, notes, [remedy], {"machines": sorted(closed[cause])})
    if home := [slot for slot in usable if not slot.pool]:
        finding = _at_home(job, standing, home, survey)
    else:
        finding = _flocking(usable)
    if home and (pools := sorted({slot.pool for slot in usable} - {""})):
        notes.append(f"It is also offered to pool {some(pools)}.")
    return finding._replace(details=[*finding.details, *notes])


def _closure(job: ClassAd, slot: Slot, passing: Sequence[Objection]) -> tuple[str, str] | None:
    machine = slot.machine
    if slot.now.boolean("Draining"):
        return "draining", f"{machine} is being drained: {clipped(slot.now.string('DrainReason'))}"
    for spell in sweeps.set_asides(slot.now):
        if spell.user in (sweeps.EVERYONE, job.string("Owner")):
            return (
                "set-aside",
                f"{machine} is set aside until {moment(spell.until)}: {spell.reason}",
            )
    for side, clause, *_ in reversed(passing):
        if side == "machine":
            return "owner", f"{machine} takes no job while its START policy fails: {shown(clause)}"
        return "not-now", f"{machine} does not meet this clause just now: {shown(clause)}"
    if slot.now.string("State") == "Owner":
        return "owner", f"{machine} is in use by its owner"
    if machine in sweeps.avoided_machines(job):
        return "retry-elsewhere", f"{machine} is where it failed, so a retry prefers another"
    return None


def _first_of(sentences: dict[str, str]) -> str:
    others = len(sentences) - 1
    return sentences[min(sentences)] + (f" (likewise {others:,} more)." if others else ".")


def _flocking(usable: Sequence[Slot]) -> Finding:
    pools = sorted({slot.pool for slot in usable})
    summary = (
        f"No machine of this pool can run it now; it waits for its turn in pool {some(pools)}."
    )
    details = [f"{count(len({slot.machine for slot in usable}), 'machine')} there could run it."]
    remedy = Remedy("To see that pool", f"condor_status -pool {shlex.quote(pools[0])}")
    return Finding("idle", "flocking", summary, details, [remedy], {"pools": pools})


def _at_home(job: ClassAd, standing: Standing, usable: Sequence[Slot], survey: Survey) -> Finding:
    if survey.prospects is None:
        summary = "The negotiator, which matches jobs with machines, does not answer."
        remedy = Remedy("To see whether it runs", "kuntur ps")
        if uses_site():
            remedy = Remedy(
                "Tell the pool's administrator. It is back when this answers", "condor_userprio"
            )
        return Finding("idle", "no-negotiator", summary, remedies=[remedy])
    prospect = survey.prospects.get(standing.group)
    if prospect and prospect.fault:
        summary = "The negotiator passes over it, because of a bug in Kuntur."
        return Finding("idle", "internal-error", summary, [prospect.fault])
    if prospect and prospect.bars:
        first, *others = map(_barred, prospect.bars)
        return first._replace(details=[*first.details, *(each.summary for each in others)])
    nodes = node_count(job) if is_parallel(job) else 1
    free = [slot for slot in usable if is_available(slot.now) and fit(job, slot.now)]
    room = sum(max(1, room_for(job, slot.now)) for slot in free)
    if room >= nodes and not (prospect and prospect.kept_for_others):
        summary = "A machine has room for it, and the negotiator is about to match it."
        return Finding("idle", "starting", summary, facts={"machine": free[0].machine})
    machines = {slot.machine for slot in usable}
    details = [*_occupation(machines, survey), *(_turn(prospect) if prospect else ())]
    facts: dict[str, Fact] = {"machines": len(machines)}
    if room >= nodes:
        cause, summary = (
            "reserved",
            "The free slots are being kept for a job that has waited longer.",
        )
    elif nodes > 1:
        cause = "gang"
        summary = f"It needs {count(nodes, 'node')} at once, and there is room for {room} just now."
    elif prospect and prospect.ahead:
        cause = "fair-share"
        summary = "The machines that could run it are busy, and better-placed users come first."
        facts["ahead"] = [share.submitter for share in prospect.ahead]
    else:
        cause, summary = "busy", "The machines that could run it are busy."
    remedies = [Remedy("To see everyone's share", "condor_userprio")]
    return Finding(
        "idle", cause, summary, details, remedies if cause == "fair-share" else [], facts
    )


def _barred(bar: Bar) -> Finding:
    facts: dict[str, Fact] = dict(zip(Bar._fields[1:], bar[1:], strict=True))
    if bar.kind == "limit":
        summary = f"Waiting for the concurrency limit {bar.name}"
        use = f"{bar.used:g} of {bar.allowed:g} in use, and the job needs {bar.wanted:g}"
        remedy = Remedy("To see who holds it", f"{_HOLDERS} -af:j Owner ConcurrencyLimits")
    else:
        whose = f"quota of group {bar.name}" if bar.kind == "quota" else f"ceiling of {bar.name}"
        summary = f"Waiting for room under the {whose}"
        use = (
            f"{bar.used:g} of {count(bar.allowed, 'core')} in use, and the job needs {bar.wanted:g}"
        )
        shows = "-quotas" if bar.kind == "quota" else "-allusers -all"
        remedy = Remedy("To see its use", f"condor_userprio {shows}")
    never = ["That is more than the whole of it: only an administrator can raise it."]
    details = never if bar.wanted > bar.allowed else []
    variant = "".join(each for each in bar.name if each.isascii() and each.isalnum())
    return Finding("idle", bar.kind, f"{summary}: {use}.", details, [remedy], facts, variant)


def _occupation(machines: set[str], survey: Survey) -> Iterator[str]:
    cores: Counter[str] = Counter()
    for ad in survey.ads():
        if (user := ad.string("RemoteUser")) and ad.string("Machine") in machines:
            cores[ad.string("AccountingGroup", user).partition("@")[0]] += ad.integer("Cpus")
    users = some(f"{user} ({count(held, 'core')})" for user, held in cores.most_common())
    yield f"{count(len(machines), 'machine')} could run it" + (
        f", in use by {users}." if users else "."
    )


def _turn(prospect: Prospect) -> Iterator[str]:
    own = prospect.own
    if prospect.ahead:
        others = some(
            f"{each.submitter} (priority {each.priority:.0f}, {count(each.cores, 'core')})"
            for each in prospect.ahead
        )
        yield f"The next free core goes to {others}."
        yield (
            f"{own.submitter} has priority {own.priority:.0f} and {count(own.cores, 'core')}; "
            "lower comes first."
        )
    if prospect.own_ahead:
        yield f"Its owner has {count(prospect.own_ahead, 'other waiting job')} ahead of it."
    elif not prospect.ahead:
        yield "No other user, and no other kind of job, is ahead of it."
    if prospect.kept:
        yield f"Room is being made for it on {some(prospect.kept)}."
