"""What would keep a job from a slot even if no other job were on it, and whether that can pass."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ..classad import ClassAd, Expr, clauses, is_true, references, tree
from ..classad.expr import load
from .devices import further_resources, requested, usable
from .fit import RESOURCES, claim_size, fit, undivided

# Attributes of a machine that change while it stays as it is configured.
_PASSING = re.compile(
    r"(keyboard|console)idle|(total)?(condor)?loadavg|cpuisbusy|cpubusytime|state|activity"
    r"|enteredcurrent\w+|clock(day|min)|currenttime|numdynamicslots|totalslots|slot\d+_\w+"
    r"|hascheckpointing"
)
_READS_THE_CLOCK = re.compile(r"(?i)\b(time|formatTime|absTime|random)\s*\(")
_MAX_DEPTH = 8


class Objection(NamedTuple):
    side: Literal["job", "machine"]  # whose Requirements has the clause
    clause: str
    lasts: bool = True  # waiting will not help
    resource: str = ""  # that the slot has too little of


def emptied(slot: ClassAd) -> ClassAd:
    """A slot as it would be with no job on it, and no drain."""
    whole = undivided(slot)
    return ClassAd({"Requirements": "START"}, whole) if slot.boolean("Draining") else whole


def objections(job: ClassAd, whole: ClassAd) -> list[Objection]:
    """`whole` is emptied. There are none if the job fits it."""
    if fit(job, whole):
        return []
    short = list(_shortfalls(job, whole))
    found = [Objection("job", f"TARGET.{n} >= Request{n}", resource=n) for n in short]
    requests = {f"request{name.lower()}" for name in short}
    for clause in _failing(_requirements(job), job, whole):
        if requests.isdisjoint(set().union(*references(ClassAd(), [str(clause)]))):
            found.append(Objection("job", str(clause), not _may_pass(clause, job, whole)))
    for clause in _failing(_requirements(whole), whole, job):
        found.append(Objection("machine", str(clause), _bars(clause, whole, job)))
    return found


def could_ever_run(job: ClassAd, whole: ClassAd) -> bool:
    return not any(each.lasts for each in objections(job, whole))


def room_for(job: ClassAd, whole: ClassAd) -> int:
    """How many such jobs a slot holds at once, going by size alone."""
    claim = claim_size(job, whole) or {}
    return min((whole.integer(name) // size for name, size in claim.items() if size), default=0)


def _requirements(ad: ClassAd) -> Expr:
    return load(ad.text("Requirements") or "undefined")


def _shortfalls(job: ClassAd, whole: ClassAd) -> Iterator[str]:
    for name in RESOURCES:
        if not max(job.real(f"Request{name}", 1.0, target=whole), 1.0) <= whole.integer(name):
            yield name
    for name in further_resources(whole):
        if requested(job, whole, name) > max(0, usable(job, whole, name)):
            yield name


def _failing(expr: Expr, own: ClassAd, other: ClassAd, depth: int = 0) -> Iterator[Expr]:
    """A clause that only names another expression, as START does, gives way to that one's."""
    for clause in clauses(expr):
        if is_true(clause.evaluate(own, other)):
            continue
        named = own.text(tree.bare_name(clause.tree) or "")
        if named and load(named).constant is None and depth < _MAX_DEPTH:
            yield from _failing(load(named), own, other, depth + 1)
        else:
            yield clause


def _may_pass(clause: Expr, own: ClassAd, other: ClassAd) -> bool:
    inner, outer = references(own, [str(clause)])
    there = references(other, filter(str.isidentifier, outer))[0]
    texts = [str(clause), *map(own.find, inner), *map(other.find, there)]
    return any(map(_PASSING.fullmatch, inner | outer | there)) or any(
        _READS_THE_CLOCK.search(text) for text in texts if text
    )


def _bars(clause: Expr, slot: ClassAd, job: ClassAd, depth: int = 0) -> bool:
    """Whether a machine's failing clause refuses this job, rather than closing it for a time."""
    node = clause.tree
    if isinstance(node, tree.ShortCircuit) and node.operator == "||" and depth < _MAX_DEPTH:
        ways = [Expr(way) for way in node.operands if not isinstance(way, tree.Literal)]
        return bool(ways) and all(
            any(_bars(each, slot, job, depth + 1) for each in _failing(way, slot, job))
            for way in ways
        )
    return bool(references(slot, [str(clause)])[1]) and not _may_pass(clause, slot, job)
