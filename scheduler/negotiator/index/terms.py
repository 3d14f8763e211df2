"""A match split into terms: the clauses of both sides' Requirements, and the ranks.

Together they give the same answer as `shared.matching.fit`. Taken singly, each term has the same
value for many jobs and slots, so it is evaluated once for all of them.
"""

import math
import re
import struct
from collections.abc import Callable, Collection, Hashable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

from ....shared import classad
from ....shared.classad.analysis import PREDEFINED, functions_in, is_volatile
from ....shared.matching.fit import RESOURCES, custom_claim, requests_of, slot_accepts
from ..ads import MAX_AMOUNT
from ..policy import PoolRanks, rank_value

Names = tuple[str, ...]  # of attributes and markers: in lower case, and sorted

# Markers for dependencies that no attribute name shows.
VOLATILE = "(volatile)"  # the same attributes may give another answer another time
PER_SLOT = "(per slot)"  # no slot can stand in for another
PER_JOB = "(per job)"  # nor any job

# A clause that reads its own whole, or that reads in the scope of a nested ad.
_READS_INDIRECTLY = re.compile(r"\brequirements\b|[\w)]\s*\[", re.IGNORECASE)
_CONTEXT_FUNCTIONS = {"evalineachcontext", "countmatches"}
_WHOLE_ADS = PREDEFINED - {"currenttime"}

# Each clause has the whole budget of an evaluation, so a longer list is evaluated in one piece.
_MAX_CLAUSES = 24
_REQUESTS = tuple(f"request{name.lower()}" for name in RESOURCES)
_SIZE_CLAUSE = re.compile(rf"TARGET\.({'|'.join(RESOURCES)}) >= ([A-Za-z_]\w*)")


def dependencies(ad: classad.ClassAd, texts: Collection[str]) -> tuple[set[str], set[str]]:
    """The attributes that these texts read in the ad and in its target, with any markers."""
    own, other = classad.references(ad, texts)
    reached = [*texts, *filter(None, map(ad.find, own))]
    called = {name for text in reached for name in functions_in(text)}
    if in_contexts := called & _CONTEXT_FUNCTIONS:
        other |= own  # the ad around the contexts has the first say on a bare name
    if "eval" in called or not (_WHOLE_ADS.isdisjoint(own) and _WHOLE_ADS.isdisjoint(other)):
        markers = {VOLATILE, PER_SLOT, PER_JOB}  # it may make up a name
    elif in_contexts or any(is_volatile(t) or _READS_INDIRECTLY.search(t) for t in reached):
        markers = {VOLATILE, PER_SLOT} if "random" in called else {VOLATILE}
    else:
        return own, other
    return own | markers, other | markers


class MatchTerm(NamedTuple):
    """One condition or rank, and the attributes that it reads."""

    identity: Hashable
    # Where it starts to read; references are followed from there.
    slot_names: Names
    job_names: Names
    # Given a job and a slot. A condition scores 1 if it fails, else 0. A higher rank is better.
    score: Callable[[classad.ClassAd, classad.ClassAd], int]
    resource: int | None = None  # for a rank that is simply the amount of one of RESOURCES


class JobTerms(NamedTuple):
    """All the terms that decide which slot one job gets."""

    floors: list[tuple[str, str]]  # a resource, and the job's attribute that it must reach
    size_names: Names  # slots with any of these make the job ask for another size
    needs_devices: bool
    conditions: list[MatchTerm]
    ranks: list[MatchTerm]  # the most important first
    tie_break: MatchTerm | None  # NEGOTIATOR_POST_JOB_RANK, which says nothing of what a job wants


def job_terms(job: classad.ClassAd, ranking: PoolRanks) -> JobTerms:
    floors, conditions = [], []
    for text in _clauses_of(job.text("Requirements") or "undefined"):
        if (size := _SIZE_CLAUSE.fullmatch(text)) and size[2] in job:
            floors.append((size[1], size[2]))
        else:
            conditions.append(_job_term(job, text, _condition_score))
    conditions.append(MatchTerm("start", ("requirements",), (), _slot_requirements_score))
    if devices := _custom_resources_term(job):
        conditions.append(devices)
    ranks = (
        _pool_rank_term(ranking.before),
        _job_term(job, "MY.Rank", _rank_score)._replace(resource=_ranked_resource(job)),
        MatchTerm("rank", ("rank",), (), lambda job, slot: _rank_score(slot.evaluate("Rank", job))),
    )
    _, of_slot = dependencies(job, [*(f"MY.{n}" for n in _REQUESTS), *(n for _, n in floors)])
    varying = [each for each in ranks if each and each.slot_names]
    last = _pool_rank_term(ranking.after)
    tie_break = last if last and last.slot_names else None
    return JobTerms(floors, _names(of_slot), bool(devices), conditions, varying, tie_break)


def min_size(job: classad.ClassAd, terms: JobTerms) -> tuple[int, ...] | None:
    """The least size of a slot that has none of `size_names`. None if none is large enough."""
    least = {name: [amount] for name, amount in zip(RESOURCES, requests_of(job), strict=True)}
    for resource, name in terms.floors:
        least[resource].append(job.real(name, math.nan))
    if not all(amount <= MAX_AMOUNT for amounts in least.values() for amount in amounts):
        return None
    return tuple(math.ceil(max(amounts)) for amounts in least.values())


@lru_cache(maxsize=1024)
def _clauses_of(requirements: str) -> list[str]:
    with suppress(classad.ClassAdSyntaxError):
        if len(parts := classad.clauses(classad.parse(requirements))) <= _MAX_CLAUSES:
            # Written out, a clause may grow past what the parser takes.
            return [text for text in map(str, parts) if classad.parse(text)]
    return ["MY.Requirements"]


def _job_term(job: classad.ClassAd, text: str, score: Callable[[classad.Value], int]) -> MatchTerm:
    own, of_slot = dependencies(job, [text])
    evaluate = partial(_evaluate, classad.parse(text), score)
    return MatchTerm((text, score), _names(of_slot), _names(own), evaluate)


def _ranked_resource(job: classad.ClassAd) -> int | None:
    text = (job.text("Rank") or "").lower()
    for index, name in enumerate(map(str.lower, RESOURCES)):
        if text == f"target.{name}" or (text == name and name not in job):
            return index
    return None


def _evaluate(
    expression: classad.Expr,
    score: Callable[[classad.Value], int],
    job: classad.ClassAd,
    slot: classad.ClassAd,
) -> int:
    return score(expression.evaluate(job, slot))


@lru_cache(maxsize=8)
def _pool_rank_term(rank: classad.Expr | None) -> MatchTerm | None:
    if rank is None:
        return None
    own, either = dependencies(classad.ClassAd(), [str(rank)])
    return MatchTerm(
        rank,
        _names(own | either),
        _names(either),
        lambda job, slot: _rank_score(rank.evaluate(slot, job)),
    )


def _custom_resources_term(job: classad.ClassAd) -> MatchTerm | None:
    """The condition for a job that asks for more than cores, memory and disk."""
    asked = {name.lower() for name in job.attributes()}.difference(_REQUESTS)
    resources = [name.removeprefix("request") for name in asked if name.startswith("request")]
    if all(job.find(f"request{name}") == "0" for name in resources):
        return None
    of_slot = ["machineresources", *resources, *(f"available{name}" for name in resources)]
    # A device is evaluated within its slot, whose attributes hide the job's.
    of_slot += dependencies(job, [job.find(f"require{name}") or "true" for name in resources])[0]
    of_job = _names(verb + name for name in resources for verb in ("request", "require"))
    return MatchTerm(
        "devices",
        _names(of_slot),
        of_job,
        lambda job, slot: int(custom_claim(job, slot, whole=False) is None),
    )


def _condition_score(value: classad.Value) -> int:
    return int(not classad.is_true(value))


def _slot_requirements_score(job: classad.ClassAd, slot: classad.ClassAd) -> int:
    return int(not slot_accepts(slot, job))


def _rank_score(value: classad.Value) -> int:
    """A whole number that sorts as the rank does. The bits of a positive float already do."""
    rank = rank_value(value)
    magnitude = int.from_bytes(struct.pack(">d", abs(rank)))
    return 2**63 + (magnitude if rank > 0 else -magnitude)


def _names(names: Iterable[str]) -> Names:
    return tuple(sorted(set(names)))
