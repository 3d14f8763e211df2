"""What a job asks of a slot, and a slot of a job, as criteria that are judged one by one.

They add up to `shared.matching.fit`. Taken singly, each is the same for many jobs and slots.
"""

import math
import re
import struct
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

from ...shared.classad import ClassAd, ClassAdSyntaxError, Expr, Value, clauses, is_true, parse
from ...shared.matching.devices import further_claim
from ...shared.matching.fit import RESOURCES, requests_of, slot_accepts
from .free_slots import LARGEST
from .inputs import Names, inputs
from .policy import Ranking, as_rank

# Each clause has the whole budget of an evaluation, so a longer list is judged in one piece.
_MOST_CLAUSES = 24
_REQUESTS = tuple(f"request{name.lower()}" for name in RESOURCES)
_SIZE_CLAUSE = re.compile(rf"TARGET\.({'|'.join(RESOURCES)}) >= ([A-Za-z_]\w*)")


class Criterion(NamedTuple):
    identity: Hashable
    # Where it starts to read; references are followed from there.
    slot_names: Names
    job_names: Names
    # Of a job and a slot: 1 for a condition that fails and else 0, or the higher the better.
    grade: Callable[[ClassAd, ClassAd], int]
    resource: int | None = None  # for a rank that is simply the amount of one of RESOURCES


class Question(NamedTuple):
    floors: list[tuple[str, str]]  # a resource, and the job's attribute that it must reach
    size_names: Names  # slots with any of these make the job ask for another size
    needs_devices: bool
    conditions: list[Criterion]
    ranks: list[Criterion]  # the weightiest first


def question_of(job: ClassAd, ranking: Ranking) -> Question:
    floors, conditions = [], []
    for text in _clauses_of(job.text("Requirements") or "undefined"):
        if (size := _SIZE_CLAUSE.fullmatch(text)) and size[2] in job:
            floors.append((size[1], size[2]))
        else:
            conditions.append(_of_job(job, text, _objection))
    conditions.append(Criterion("start", ("requirements",), (), _slot_objection))
    if devices := _devices(job):
        conditions.append(devices)
    ranks = (
        _of_pool(ranking.before),
        _of_job(job, "MY.Rank", _order)._replace(resource=_ranked_resource(job)),
        Criterion("rank", ("rank",), (), lambda job, slot: _order(slot.evaluate("Rank", job))),
        _of_pool(ranking.after),
    )
    _, of_slot = inputs(job, [*(f"MY.{n}" for n in _REQUESTS), *(n for _, n in floors)])
    telling = [each for each in ranks if each and each.slot_names]
    return Question(floors, _names(of_slot), bool(devices), conditions, telling)


def least_size(job: ClassAd, question: Question) -> tuple[int, ...] | None:
    """Of a slot without the question's `size_names`. None if none is large enough."""
    least = {name: [amount] for name, amount in zip(RESOURCES, requests_of(job), strict=True)}
    for resource, name in question.floors:
        least[resource].append(job.real(name, math.nan))
    if not all(amount <= LARGEST for amounts in least.values() for amount in amounts):
        return None
    return tuple(math.ceil(max(amounts)) for amounts in least.values())


@lru_cache(maxsize=1024)
def _clauses_of(requirements: str) -> list[str]:
    with suppress(ClassAdSyntaxError):
        if len(parts := clauses(parse(requirements))) <= _MOST_CLAUSES:
            # Written out, a clause may grow past what the parser takes.
            return [text for text in map(str, parts) if parse(text)]
    return ["MY.Requirements"]


def _of_job(job: ClassAd, text: str, grade: Callable[[Value], int]) -> Criterion:
    own, of_slot = inputs(job, [text])
    judge = partial(_graded, parse(text), grade)
    return Criterion((text, grade), _names(of_slot), _names(own), judge)


def _ranked_resource(job: ClassAd) -> int | None:
    text = (job.text("Rank") or "").lower()
    for index, name in enumerate(map(str.lower, RESOURCES)):
        if text == f"target.{name}" or (text == name and name not in job):
            return index
    return None


def _graded(expression: Expr, grade: Callable[[Value], int], job: ClassAd, slot: ClassAd) -> int:
    return grade(expression.evaluate(job, slot))


@lru_cache(maxsize=8)
def _of_pool(rank: Expr | None) -> Criterion | None:
    if rank is None:
        return None
    own, either = inputs(ClassAd(), [str(rank)])
    return Criterion(
        rank,
        _names(own | either),
        _names(either),
        lambda job, slot: _order(rank.evaluate(slot, job)),
    )


def _devices(job: ClassAd) -> Criterion | None:
    """For a job that asks for more than cores, memory and disk."""
    asked = {name.lower() for name in job.attributes()}.difference(_REQUESTS)
    resources = [name.removeprefix("request") for name in asked if name.startswith("request")]
    if all(job.find(f"request{name}") == "0" for name in resources):
        return None
    of_slot = ["machineresources", *resources, *(f"available{name}" for name in resources)]
    # A device is judged within its slot, whose attributes hide the job's.
    of_slot += inputs(job, [job.find(f"require{name}") or "true" for name in resources])[0]
    of_job = _names(verb + name for name in resources for verb in ("request", "require"))
    return Criterion(
        "devices",
        _names(of_slot),
        of_job,
        lambda job, slot: int(further_claim(job, slot, whole=False) is None),
    )


def _objection(value: Value) -> int:
    return int(not is_true(value))


def _slot_objection(job: ClassAd, slot: ClassAd) -> int:
    return int(not slot_accepts(slot, job))


def _order(value: Value) -> int:
    """A whole number that sorts as the rank does. The bits of a positive float already do."""
    rank = as_rank(value)
    magnitude = int.from_bytes(struct.pack(">d", abs(rank)))
    return 2**63 + (magnitude if rank > 0 else -magnitude)


def _names(names: Iterable[str]) -> Names:
    return tuple(sorted(set(names)))
