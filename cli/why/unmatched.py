"""Why no machine could ever run a job, and the least change after which one could."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

from ...shared.classad import Attributes, ClassAd
from ...shared.job.gangs import is_parallel, node_count
from ...shared.matching.fit import RESOURCES
from ...shared.matching.objections import Objection, could_ever_run, objections, room_for
from . import clauses
from .answer import Fact, Finding, Remedy
from .commands import Commands
from .survey import Opinions, Slot
from .words import amount, count, in_pool, job_name, some

_NOUNS = {"Cpus": "cores", "Memory": "memory", "Disk": "disk"}
_MOST_FAULTS = 4


class _Fault(NamedTuple):
    cause: str
    summary: str
    details: list[str]
    facts: dict[str, Fact]
    # Ways to mend it, the best first: a purpose, and the changes to the job.
    repairs: list[tuple[str, Attributes]]
    variant: str = ""


def unmatched(job: ClassAd, opinions: Opinions, commands: Commands) -> Finding | None:
    """None if waiting can help. There must be at least one opinion."""
    lasting = [(slot, [each for each in found if each.lasts]) for slot, found in opinions]
    if suitable := [slot for slot, found in lasting if not found]:
        return _too_many_nodes(job, suitable, commands) if is_parallel(job) else None
    # The machine that comes closest says what stands in the way.
    culprits = min((found for _, found in lasting), key=_distance)
    near = [slot for slot, found in lasting if found == culprits]
    resources = [each.resource for each in culprits if each.resource]
    best = max(near, key=lambda slot: [slot.whole.integer(name) for name in resources])
    mended, faults, purposes = ClassAd(parent=job), list[_Fault](), list[str]()
    for culprit in culprits[:_MOST_FAULTS]:
        fault = _fault(culprit, job, mended, best, lasting)
        faults.append(fault)
        for purpose, changes in fault.repairs:
            if _is_cured(culprit, ClassAd(changes, mended), best, len(culprits) - len(purposes)):
                mended.update(changes)
                purposes.append(purpose)
                break
    first = faults[0]
    details = [line for fault in faults for line in (fault.summary, *fault.details)][1:]
    if could_ever_run(mended, best.whole):
        purpose = purposes[0] if len(set(purposes)) == 1 else "If these changes suit the job"
        remedy = Remedy(purpose, commands.edit(mended.own()))
    else:
        remedy = Remedy(
            "It waits until such a machine joins. To give up", commands.act("condor_rm")
        )
    facts = {**first.facts, "side": culprits[0].side, "clause": clauses.shown(culprits[0].clause)}
    return Finding("idle", first.cause, first.summary, details, [remedy], facts, first.variant)


def _distance(found: list[Objection]) -> tuple[int, int, int]:
    """A job's owner can more readily mend a request than a clause, and a clause than a policy."""
    refusals = sum(each.side == "machine" for each in found)
    return len(found), refusals, sum(not each.resource for each in found)


def _is_cured(culprit: Objection, changed: ClassAd, slot: Slot, before: int) -> bool:
    left = [each for each in objections(changed, slot.whole) if each.lasts]
    return culprit not in left and len(left) < before


def _fault(culprit: Objection, job: ClassAd, mended: ClassAd, best: Slot, all_: Opinions) -> _Fault:
    machines = {slot.machine for slot, _ in all_}
    meeting = {slot.machine for slot, found in all_ if culprit not in found}
    if culprit.side == "machine":
        return _refusal(culprit.clause, job, best, len(machines - meeting), len(machines))
    if culprit.resource:
        return _shortage(culprit.resource, job, best, meeting)
    fault = _false_clause(culprit.clause, job, mended, [slot.whole for slot, _ in all_], meeting)
    return _no_amount(culprit.clause, job, best, fault) or fault


def _no_amount(clause: str, job: ClassAd, best: Slot, fault: _Fault) -> _Fault | None:
    """A request such as `GB` reads as an attribute. To drop its clause would hide the mistake."""
    for resource in RESOURCES:
        name, most = f"Request{resource}", best.whole.integer(resource)
        text, value = job.text(name), job.evaluate(name, best.whole)
        if text and name.lower() in clause.lower() and not isinstance(value, int | float):
            summary = f"Its request_{resource.lower()} is not an amount: {clauses.shown(text)}"
            repairs = fault.repairs[:1] if fault.facts["likely"] else []
            repairs.append((f"To ask for the most, {amount(resource, most)}", {name: str(most)}))
            return _Fault(
                "bad-request", summary, fault.details, fault.facts, repairs, _digest(text)
            )
    return None


def _shortage(resource: str, job: ClassAd, best: Slot, meeting: set[str]) -> _Fault:
    asked, most = job.real(f"Request{resource}", target=best.whole), best.whole.integer(resource)
    noun = _NOUNS.get(resource, resource)
    which = "No machine that suits the job otherwise" if meeting else "No machine"
    offer = f"the most on offer is {amount(resource, most)}, on {best.machine}{in_pool(best.pool)}"
    details = [
        f"Job {job_name(job)} asks for {amount(resource, asked)} (request_{resource.lower()}); "
        f"{offer if most else 'there is none on offer'}."
    ]
    repairs = [("If the job can do with less", {f"Request{resource}": str(most)})] if most else []
    if 0 < asked <= most and (condition := job.text(f"Require{resource}")):
        details = [f"Too few of the {noun} meet the job's condition: {clauses.shown(condition)}"]
        repairs = [(f"If any {noun} will do", {f"Require{resource}": "true"})]
    if meeting:
        details.append(f"There is enough on {some(sorted(meeting))}, which fails another clause.")
    facts: dict[str, Fact] = {"resource": resource, "requested": min(asked, 2**63), "most": most}
    variant = "".join(filter(str.isalnum, resource.lower()))
    return _Fault("too-big", f"{which} has enough {noun}.", details, facts, repairs, variant)


def _false_clause(
    clause: str, job: ClassAd, mended: ClassAd, slots: Sequence[ClassAd], meeting: set[str]
) -> _Fault:
    flaw = clauses.flaw_in(clause, job, slots)
    which = "No machine that suits the job otherwise" if meeting else "No machine"
    summary = f"{which} meets this clause of the job's requirements: {clauses.shown(clause)}"
    details = list(flaw.sentences)
    if meeting:
        details.append(f"It is met by {some(sorted(meeting))}, which fails another clause.")
    repairs = []
    if flaw.respelling:
        repairs.append(("To correct the spelling", clauses.respelled(mended, *flaw.respelling)))
    if not flaw.is_needed:
        repairs.append(("If the job can do without that clause", clauses.without(mended, clause)))
    facts: dict[str, Fact] = {"attribute": flaw.unknown or None, "likely": flaw.meant or None}
    cause = "unknown-attribute" if flaw.unknown else "requirements"
    # The remedy rewrites the whole expression, so jobs with different ones must stay apart.
    return _Fault(cause, summary, details, facts, repairs, _digest(job.text("Requirements") or ""))


def _refusal(clause: str, job: ClassAd, best: Slot, refusing: int, machines: int) -> _Fault:
    who = "Every machine" if refusing == machines else "Every machine that the job accepts"
    summary = f"{who} refuses it by its START policy; on {best.machine}: {clauses.shown(clause)}"
    details = list(clauses.job_values(clause, best.whole, job))
    details.append("That clause is the machine's owner's, not the job's.")
    repairs = [("If that is true of the job", clauses.wanted_of_job(clause, best.whole, job))]
    return _Fault("refused", summary, details, {"machine": best.machine}, repairs, _digest(clause))


def _too_many_nodes(job: ClassAd, suitable: Sequence[Slot], commands: Commands) -> Finding | None:
    nodes, room = node_count(job), sum(max(1, room_for(job, slot.whole)) for slot in suitable)
    if nodes <= room:
        return None
    return Finding(
        "idle",
        "too-many-nodes",
        "The pool is too small for all the nodes at once.",
        [f"Job {job_name(job)} asks for {count(nodes, 'node')}; the most on offer is {room}."],
        [Remedy("Submit it with a lower machine_count, after", commands.act("condor_rm"))],
        {"requested": nodes, "most": room},
    )


def _digest(text: str) -> str:
    return f"{zlib.crc32(ascii(text).encode()):08x}"[:6]
