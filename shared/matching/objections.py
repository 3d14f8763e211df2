"""Why a job would not match a slot even if that were empty, and whether waiting can help."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ..classad import ClassAd, Expr, clauses, is_true, references, tree
from ..classad.ad import load
from ..classad.analysis import is_volatile
from .allocations import IS_FORECAST, depends_on_node
from .fit import (
    RESOURCES,
    claim_size,
    custom_resources,
    fit,
    requested_amount,
    requests_of,
    unpartitioned,
    usable_amount,
)

# Attributes of a machine that change while it stays as it is configured.
_TRANSIENT = re.compile(
    r"(keyboard|console)idle|(total)?(condor)?loadavg|cpuisbusy|cpubusytime|state|activity"
    r"|enteredcurrent\w+|clock(day|min)|currenttime|numdynamicslots|totalslots|slot\d+_\w+"
    r"|hascheckpointing"
)
_MAX_DEPTH = 8


class Objection(NamedTuple):
    """One clause of Requirements that keeps a job from a slot."""

    side: Literal["job", "machine"]  # whose Requirements has the clause
    clause: str
    lasts: bool = True  # waiting will not help
    resource: str = ""  # that the slot has too little of


def emptied_slot(slot: ClassAd) -> ClassAd:
    """A slot as it would be with no job on it, and no drain."""
    slot = unpartitioned(slot)
    return ClassAd({"Requirements": "START"}, slot) if slot.boolean("Draining") else slot


def objections(job: ClassAd, slot: ClassAd) -> list[Objection]:
    """The objections to a job on an `emptied_slot`. There are none if the job fits."""
    if fit(job, slot):
        return []
    short = list(_shortfalls(job, slot))
    found = [Objection("job", f"TARGET.{n} >= Request{n}", resource=n) for n in short]
    requests = {f"request{name.lower()}" for name in short}
    for clause in _failing(_requirements(job), job, slot):
        if IS_FORECAST in slot and depends_on_node(job, str(clause)):
            continue
        if requests.isdisjoint(set().union(*references(ClassAd(), [str(clause)]))):
            found.append(Objection("job", str(clause), not _is_transient(clause, job, slot)))
    for clause in _failing(_requirements(slot), slot, job):
        found.append(Objection("machine", str(clause), _refuses_job(clause, slot, job)))
    return found


def could_ever_run(job: ClassAd, slot: ClassAd) -> bool:
    return not any(each.lasts for each in objections(job, slot))


def room_for(job: ClassAd, slot: ClassAd) -> int:
    """How many such jobs a slot holds at once, going by size alone."""
    claim = claim_size(job, slot) or {}
    return min((slot.integer(name) // size for name, size in claim.items() if size), default=0)


def _requirements(ad: ClassAd) -> Expr:
    return load(ad.text("Requirements") or "undefined")


def _shortfalls(job: ClassAd, slot: ClassAd) -> Iterator[str]:
    for name, request in zip(RESOURCES, requests_of(job, slot), strict=True):
        if not request <= slot.integer(name):
            yield name
    for name in custom_resources(slot):
        if requested_amount(job, slot, name) > max(0, usable_amount(job, slot, name)):
            yield name


def _failing(expr: Expr, own: ClassAd, other: ClassAd, depth: int = 0) -> Iterator[Expr]:
    """Yield the failing clauses. One that only names an expression, like START, is expanded."""
    for clause in clauses(expr):
        if is_true(clause.evaluate(own, other)):
            continue
        named = own.text(tree.bare_name(clause.tree) or "")
        if named and load(named).constant is None and depth < _MAX_DEPTH:
            yield from _failing(load(named), own, other, depth + 1)
        else:
            yield clause


def _is_transient(clause: Expr, own: ClassAd, other: ClassAd) -> bool:
    inner, outer = references(own, [str(clause)])
    there = references(other, filter(str.isidentifier, outer))[0]
    texts = [str(clause), *map(own.find, inner), *map(other.find, there)]
    return any(map(_TRANSIENT.fullmatch, inner | outer | there)) or any(
        is_volatile(text) for text in texts if text
    )


def _refuses_job(clause: Expr, slot: ClassAd, job: ClassAd, depth: int = 0) -> bool:
    """Whether a machine's failing clause refuses this job, rather than closing it for a time."""
    node = clause.tree
    if isinstance(node, tree.ShortCircuit) and node.operator == "||" and depth < _MAX_DEPTH:
        ways = [Expr.from_tree(way) for way in node.operands if not isinstance(way, tree.Literal)]
        return bool(ways) and all(
            any(_refuses_job(each, slot, job, depth + 1) for each in _failing(way, slot, job))
            for way in ways
        )
    return bool(references(slot, [str(clause)])[1]) and not _is_transient(clause, slot, job)
