"""Diagnoses a job that no machine could ever run, and finds the least change that would do."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...classad import Attributes, ClassAd, clauses, literal, parse, tree
from ...classad.ad import load
from ...classad.analysis import spelled_references
from ...classad.formats import to_old_syntax
from ...job.gangs import is_parallel, node_count
from ...matching.allocations import DURATIONS, MAX_ALLOCATIONS, TIME_TO_LIVE
from ...matching.fit import RESOURCES
from ...matching.objections import Objection, could_ever_run, objections, room_for
from ..job_ads import job_id
from ..text import (
    in_pool,
    join_names,
    plural,
    resource_amount,
    short_digest,
    truncate,
)
from .explanation import CommandLines, Diagnosis, Fact, Suggestion
from .pool_view import PoolSlot, SlotObjections

_NOUNS = {"Cpus": "cores", "Memory": "memory", "Disk": "disk"}
_MAX_OBSTACLES = 4
# Submit adds clauses about these, and the job cannot do without them.
_NEEDS = {
    "hasjava": "Java",
    "hasmpi": "MPI",
    "haspvm": "PVM",
    "hascheckpointing": "CRIU, for checkpoints",
    "filesystemdomain": "the submit host's file system, as it transfers no files",
    "pythonversions": "the Python of its python_environment. A conda file would bring its own",
    "glibcversion": "a C library (glibc) as new as its python_environment's packages need",
    "pythonenvironmentcachemb": (
        "room for its python_environment (PYTHON_ENVIRONMENT_CACHE_MB, and ACLs in EXECUTE)"
    ),
    "hasfiletransferpluginmethods": "a plug-in for its URLs, or for osdf and pelican that extra",
    "hasjobtransferplugins": "a release that runs jobs' own transfer plug-ins",
    **dict.fromkeys(
        ["hasdocker", "hasdockerurl", "hascontainer", "hassif", "hassandboximage"],
        "a container runtime",
    ),
}
_STRING_OR_NAME = re.compile(r'"(?:[^"\\]|\\.)*"|\w+')
_MIN_SIMILARITY = 0.7
_MAX_NAMES = 3
_USABLE_SHARE = 0.9  # of a machine's time, which is passing


class _Obstacle(NamedTuple):
    """One reason that the closest machine cannot run the job, and the ways to remove it."""

    cause: str
    summary: str
    details: list[str]
    facts: dict[str, Fact]
    # Ways to fix it, the best first: a purpose, and the changes to the job.
    fixes: list[tuple[str, Attributes]]
    variant: str = ""


def diagnose_unmatched(
    job: ClassAd, by_slot: SlotObjections, commands: CommandLines
) -> Diagnosis | None:
    """Say why no slot of `by_slot`, which is not empty, suits the job. None if waiting can help."""
    lasting = [(slot, [each for each in found if each.lasts]) for slot, found in by_slot]
    if suitable := [slot for slot, found in lasting if not found]:
        return _too_many_nodes(job, suitable, commands) if is_parallel(job) else None
    # The machine that comes closest says what stands in the way.
    closest = min((found for _, found in lasting), key=_distance)
    near = [slot for slot, found in lasting if found == closest]
    resources = [each.resource for each in closest if each.resource]
    best = max(
        near, key=lambda slot: [slot.empty.integer(name) for name in (*resources, TIME_TO_LIVE)]
    )
    fixed, obstacles, purposes = ClassAd(parent=job), list[_Obstacle](), list[str]()
    for objection in closest[:_MAX_OBSTACLES]:
        obstacle = _obstacle(objection, job, fixed, best, lasting)
        obstacles.append(obstacle)
        for purpose, changes in obstacle.fixes:
            if _is_fixed(objection, ClassAd(changes, fixed), best, len(closest) - len(purposes)):
                fixed.update(changes)
                purposes.append(purpose)
                break
    first = obstacles[0]
    details = [line for obstacle in obstacles for line in (obstacle.summary, *obstacle.details)][1:]
    if unasked := [slot.source.name for slot, _ in by_slot if slot.source]:
        details.append(f"It fits no allocation of {join_names(unasked)}, so none is asked for.")
    if could_ever_run(fixed, best.empty):
        purpose = purposes[0] if len(set(purposes)) == 1 else "If these changes suit the job"
        suggestion = Suggestion(purpose, commands.edit(fixed.own()))
    else:
        suggestion = Suggestion(
            "It waits until such a machine joins. To give up", commands.act("condor_rm")
        )
    facts = {**first.facts, "side": closest[0].side, "clause": clause_text(closest[0].clause)}
    return Diagnosis(
        "idle", first.cause, first.summary, details, [suggestion], facts, first.variant
    )


def _distance(found: list[Objection]) -> tuple[int, int, int]:
    """A sort key. A request is easier to change than a clause, and a clause than a policy."""
    refusals = sum(each.side == "machine" for each in found)
    return len(found), refusals, sum(not each.resource for each in found)


def _is_fixed(objection: Objection, changed: ClassAd, slot: PoolSlot, before: int) -> bool:
    left = [each for each in objections(changed, slot.empty) if each.lasts]
    return objection not in left and len(left) < before


def _obstacle(
    objection: Objection, job: ClassAd, fixed: ClassAd, best: PoolSlot, lasting: SlotObjections
) -> _Obstacle:
    machines = {slot.machine for slot, _ in lasting}
    meeting = {slot.machine for slot, found in lasting if objection not in found}
    if objection.side == "machine":
        if TIME_TO_LIVE in objection.clause and (obstacle := _too_long(objection, job, best)):
            return obstacle
        return _refusal(objection.clause, job, best, len(machines - meeting), len(machines))
    if objection.resource:
        return _shortage(objection.resource, job, best, meeting)
    slots = [slot.empty for slot, _ in lasting]
    obstacle = _false_clause(objection.clause, job, fixed, slots, meeting)
    return _no_amount(objection.clause, job, best, obstacle) or obstacle


def _too_long(objection: Objection, job: ClassAd, best: PoolSlot) -> _Obstacle | None:
    if not (name := next((each for each in DURATIONS if each in objection.clause), None)):
        return None
    asked, most = job.integer(name, target=best.empty), best.empty.integer(TIME_TO_LIVE)
    detail = (
        f"Job {job_id(job)} may run for {_clock(asked)} ({DURATIONS[name]}); the most "
        f"before jobs are evicted is {_clock(most)}, on {best.machine}."
    )
    fixes = [("If the job can do with less", {name: str(int(most * _USABLE_SHARE))})]
    facts: dict[str, Fact] = {"requested": asked, "most": most}
    return _Obstacle("too-long", "No machine has enough time left.", [detail], facts, fixes)


def _clock(seconds: int) -> str:
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _no_amount(clause: str, job: ClassAd, best: PoolSlot, obstacle: _Obstacle) -> _Obstacle | None:
    """Detect a request such as `GB`, read as an attribute. Dropping its clause would hide it."""
    for resource in RESOURCES:
        name, most = f"Request{resource}", best.empty.integer(resource)
        text, value = job.text(name), job.evaluate(name, best.empty)
        if text and name.lower() in clause.lower() and not isinstance(value, int | float):
            summary = f"Its request_{resource.lower()} is not an amount: {clause_text(text)}"
            fixes = obstacle.fixes[:1] if obstacle.facts["likely"] else []
            fixes.append(
                (f"To ask for the most, {resource_amount(resource, most)}", {name: str(most)})
            )
            return _Obstacle(
                "bad-request", summary, obstacle.details, obstacle.facts, fixes, short_digest(text)
            )
    return None


def _shortage(resource: str, job: ClassAd, best: PoolSlot, meeting: set[str]) -> _Obstacle:
    asked, most = job.real(f"Request{resource}", target=best.empty), best.empty.integer(resource)
    noun = _NOUNS.get(resource, resource)
    which = "No machine that suits the job otherwise" if meeting else "No machine"
    place = best.machine + in_pool(best.pool)
    offer = f"the most on offer is {resource_amount(resource, most)}, on {place}"
    details = [
        f"Job {job_id(job)} asks for {resource_amount(resource, asked)} "
        f"(request_{resource.lower()}); {offer if most else 'there is none on offer'}."
    ]
    fixes = [("If the job can do with less", {f"Request{resource}": str(most)})] if most else []
    if 0 < asked <= most and (condition := job.text(f"Require{resource}")):
        details = [f"Too few of the {noun} meet the job's condition: {clause_text(condition)}"]
        fixes = [(f"If any {noun} will do", {f"Require{resource}": "true"})]
    if meeting:
        details.append(
            f"There is enough on {join_names(sorted(meeting))}, which fails another clause."
        )
    facts: dict[str, Fact] = {"resource": resource, "requested": min(asked, 2**63), "most": most}
    variant = "".join(filter(str.isalnum, resource.lower()))
    return _Obstacle("too-big", f"{which} has enough {noun}.", details, facts, fixes, variant)


def _false_clause(
    clause: str, job: ClassAd, fixed: ClassAd, slots: Sequence[ClassAd], meeting: set[str]
) -> _Obstacle:
    flaw = _find_flaw(clause, job, slots)
    which = "No machine that suits the job otherwise" if meeting else "No machine"
    summary = f"{which} meets this clause of the job's requirements: {clause_text(clause)}"
    details = list(flaw.sentences)
    if meeting:
        details.append(f"It is met by {join_names(sorted(meeting))}, which fails another clause.")
    fixes = []
    if flaw.respelling:
        fixes.append(("To correct the spelling", _respelled(fixed, *flaw.respelling)))
    if not flaw.is_needed:
        fixes.append(("If the job can do without that clause", _without_clause(fixed, clause)))
    facts: dict[str, Fact] = {"attribute": flaw.unknown or None, "likely": flaw.meant or None}
    cause = "unknown-attribute" if flaw.unknown else "requirements"
    # The suggestion rewrites the whole expression, so jobs with different ones must stay apart.
    return _Obstacle(
        cause, summary, details, facts, fixes, short_digest(job.text("Requirements") or "")
    )


def _refusal(clause: str, job: ClassAd, best: PoolSlot, refusing: int, machines: int) -> _Obstacle:
    who = "Every machine" if refusing == machines else "Every machine that the job accepts"
    summary = f"{who} refuses it by its START policy; on {best.machine}: {clause_text(clause)}"
    details = list(_job_values(clause, best.empty, job))
    details.append("That clause is the machine's owner's, not the job's.")
    fixes = [("If that is true of the job", _wanted_of_job(clause, best.empty, job))]
    return _Obstacle(
        "refused", summary, details, {"machine": best.machine}, fixes, short_digest(clause)
    )


def _too_many_nodes(
    job: ClassAd, suitable: Sequence[PoolSlot], commands: CommandLines
) -> Diagnosis | None:
    copies = ((slot.empty, slot.empty.integer(MAX_ALLOCATIONS, 1)) for slot in suitable)
    nodes, room = node_count(job), sum(max(1, room_for(job, ad)) * number for ad, number in copies)
    if nodes <= room:
        return None
    return Diagnosis(
        "idle",
        "too-many-nodes",
        "The pool is too small for all the nodes at once.",
        [f"Job {job_id(job)} asks for {plural(nodes, 'node')}; the most on offer is {room}."],
        [Suggestion("Submit it with a lower machine_count, after", commands.act("condor_rm"))],
        {"requested": nodes, "most": room},
    )


class _ClauseFlaw(NamedTuple):
    """What is wrong with a clause that no machine meets, and how it might have been meant."""

    sentences: list[str]
    unknown: str = ""  # an attribute that no machine has
    meant: str = ""  # the likely spelling of that, or of a value
    respelling: tuple[str, str] | None = None  # a word of the clause, and what to put for it
    is_needed: bool = False


def clause_text(text: str) -> str:
    return truncate(to_old_syntax(text))


def _find_flaw(clause: str, job: ClassAd, slots: Sequence[ClassAd]) -> _ClauseFlaw:
    """Look for a missing feature, or a misspelt name or value, in a clause of the job's."""
    own, sought = spelled_references(job, [clause])
    sentences = [
        f"The job has {name} = {clause_text(t)}." for name in own.values() if (t := job.text(name))
    ]
    sentences = sentences[:_MAX_NAMES]
    if need := next(filter(None, map(_NEEDS.get, sought)), None):
        return _ClauseFlaw([f"The job needs a machine with {need}."], is_needed=True)
    sought.pop("currenttime", None)
    for name in sought.values():
        if not any(name in slot for slot in slots):
            known = {each for ad in slots for each in ad.attributes()}
            of_job = set(job.attributes()) - {f"Request{name}"}
            meant = _closest_spelling(name, known) or _closest_spelling(name, of_job)
            hint = f" Did you mean {meant}?" if meant else ""
            sentence = f"No machine has an attribute named {name}.{hint}"
            return _ClauseFlaw([sentence], name, meant, (name, meant) if meant else None)
    if lacking := [name for name in own.values() if name not in job]:
        sentences.append(f"The job has no attribute named {lacking[0]}.")
    offered: set[str] = set()
    for name in list(sought.values())[:_MAX_NAMES]:
        values = [slot.evaluate(name, job) for slot in slots if name in slot]
        offered.update(value for value in values if isinstance(value, str))
        sentences.append(f"On offer: {name} = {_range_of(values)}.")
    for word in _strings(load(clause).tree):
        if (meant := _closest_spelling(word, offered)) and meant != word:
            sentences[-1] += f" Did you mean {literal(meant)}?"
            return _ClauseFlaw(sentences, "", meant, (literal(word), literal(meant)))
    return _ClauseFlaw(sentences)


def _respelled(job: ClassAd, wrong: str, right: str) -> Attributes:
    """The job's Requirements, and what those refer to, where a word changes."""

    def replace(word: re.Match[str]) -> str:
        return right if word[0].lower() == wrong.lower() else word[0]

    names = spelled_references(job, ["Requirements"])[0].values()
    texts = {name: text for name in names if (text := job.text(name))}
    changed = {name: _STRING_OR_NAME.sub(replace, text) for name, text in texts.items()}
    return {name: text for name, text in changed.items() if text != texts[name]}


def _without_clause(job: ClassAd, clause: str) -> Attributes:
    kept = [
        each for each in clauses(load(job.text("Requirements") or "true")) if str(each) != clause
    ]
    return {"Requirements": " && ".join(f"({each})" for each in kept) or "true"}


def _job_values(clause: str, slot: ClassAd, job: ClassAd) -> Iterator[str]:
    """What a machine's clause sees of the job."""
    for name in list(spelled_references(slot, [clause])[1].values())[:_MAX_NAMES]:
        if name in job:
            yield f"The job has {name} = {truncate(literal(job.evaluate(name, slot)))}."
        else:
            yield f"The job has no attribute named {name}."


def _wanted_of_job(clause: str, slot: ClassAd, job: ClassAd) -> Attributes:
    """The attribute to set, if a machine's clause only asks for one that the job lacks."""
    names = [name for name in spelled_references(slot, [clause])[1].values() if name not in job]
    if len(names) != 1 or not re.fullmatch(r"[A-Za-z_]\w*", names[0], re.ASCII):
        return {}
    match parse(clause).tree:
        case tree.Binary(_, (("==" | "=?=" | "is", tree.Literal(value)),)):
            return {names[0]: literal(value)}
    return {names[0]: "true"}


def _closest_spelling(word: str, known: Iterable[str]) -> str:
    spellings = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), spellings, 1, _MIN_SIMILARITY)
    return spellings[close[0]] if close else ""


def _range_of(values: Sequence[object]) -> str:
    numbers = [
        each for each in values if type(each) in (int, float) and isinstance(each, int | float)
    ]
    if len(numbers) == len(values) and len(set(numbers)) > 2:
        return f"{min(numbers)} to {max(numbers)}"
    return truncate(join_names(sorted({literal(value) for value in values})))


def _strings(node: tree.Node) -> Iterator[str]:
    if isinstance(node, tree.Literal) and isinstance(node.value, str):
        yield node.value
    for child in tree.children(node):
        yield from _strings(child)
