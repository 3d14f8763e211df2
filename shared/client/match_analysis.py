"""Matches a job against a pool's slots, for condor_q -analyze and -better-analyze."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import count
from typing import NamedTuple

from ..classad import ClassAd, Expr, is_true, references, tree
from ..classad.ad import load
from ..classad.unparse import OLD
from ..matching.fit import (
    RESOURCES,
    claim_size,
    fit,
    is_available,
    job_accepts,
    request_attributes,
    slot_accepts,
    unpartitioned,
)


class MatchVerdict(IntEnum):
    """What a machine makes of a job, from worst to best. Its best slot decides."""

    REJECTED_BY_JOB = 0
    REJECTS_JOB = 1
    SERVING_OTHERS = 2
    RUNNING_OWN_JOBS = 3
    AVAILABLE = 4


def machine_verdicts(job: ClassAd, slots: Sequence[ClassAd]) -> dict[str, MatchVerdict]:
    """Each machine's verdict. One that would do, were it free, counts as busy, not as rejected."""
    users: dict[str, set[str]] = {}
    for slot in slots:
        claimants = users.setdefault(slot.string("Machine"), set())
        if user := slot.string("RemoteUser"):
            claimants.add(user.partition("@")[0])
    verdicts = dict.fromkeys(users, MatchVerdict.REJECTED_BY_JOB)
    for slot in slots:
        machine = slot.string("Machine")
        verdicts[machine] = max(verdicts[machine], _verdict(job, slot, users[machine]))
    return verdicts


def group_like_jobs(jobs: Iterable[ClassAd], slots: Sequence[ClassAd]) -> list[list[ClassAd]]:
    """The jobs, in groups whose members must get the same verdicts."""
    watched = {"Owner", "Requirements", *(f"Request{name}" for name in RESOURCES)}
    for slot in slots:
        watched |= references(slot, ["Requirements"])[1] | request_attributes(slot)
    groups: dict[frozenset[tuple[str, str | None]], list[ClassAd]] = {}
    for job in jobs:
        used = references(job, watched)[0]
        groups.setdefault(frozenset((name, job.text(name)) for name in used), []).append(job)
    return list(groups.values())


def _verdict(job: ClassAd, slot: ClassAd, users: set[str]) -> MatchVerdict:
    if is_available(slot) and fit(job, slot):
        return MatchVerdict.AVAILABLE
    whole = unpartitioned(slot)
    if not (job_accepts(job, whole) and claim_size(job, whole)):
        return MatchVerdict.REJECTED_BY_JOB
    if not (slot_accepts(whole, job) and users):
        return MatchVerdict.REJECTS_JOB
    return (
        MatchVerdict.RUNNING_OWN_JOBS
        if job.string("Owner") in users
        else MatchVerdict.SERVING_OTHERS
    )


class RequirementStep(NamedTuple):
    """One condition of a job's Requirements, with the slots that meet it."""

    step: int  # its place in the order of evaluation, by which later conditions refer to it
    text: str
    slots: frozenset[int]  # the indexes of those that meet it
    constant: bool = False  # it looks at neither the job nor the slot


def requirement_steps(job: ClassAd, slots: Sequence[ClassAd]) -> list[RequirementStep]:
    """The conditions that explain the outcome. A step that changes nothing is left out."""
    requirements = load(job.text("Requirements") or "undefined")
    return _StepFinder(job, slots).visit(requirements.tree).shown


def attributes_used(job: ClassAd) -> dict[str, str]:
    """The job's attributes on which its Requirements depend, with their expressions."""
    used = references(job, ["Requirements"])[0] - {"requirements"}
    pairs = [pair for pair in job.attributes().items() if pair[0].lower() in used]
    return dict(sorted(pairs, key=lambda pair: pair[0].lower()))


class _Subexpression(NamedTuple):
    """The result of a part of the Requirements, and the steps that are shown for it."""

    result: RequirementStep
    shown: list[RequirementStep]


class _StepFinder:
    """Walks the && and

    of an expression, and tests each operand against the slots.
    """

    def __init__(self, job: ClassAd, slots: Sequence[ClassAd]) -> None:
        self._job = job
        self._slots = slots
        self._steps = count()

    def visit(self, node: tree.Node) -> _Subexpression:
        node = tree.without_parentheses(node)
        if not isinstance(node, tree.ShortCircuit) or node.operator == "?:":
            return self._test(node)
        outcome = self.visit(node.operands[0])
        for operand in node.operands[1:]:
            outcome = self._join(outcome, node.operator, self.visit(operand))
        return outcome

    def _test(self, node: tree.Node) -> _Subexpression:
        expr = Expr.from_tree(node)
        met = frozenset(
            index
            for index, slot in enumerate(self._slots)
            if is_true(expr.evaluate(self._job, slot))
        )
        result = RequirementStep(
            next(self._steps), OLD.node(node), met, isinstance(node, tree.Literal)
        )
        return _Subexpression(result, [result])

    def _join(self, left: _Subexpression, operator: str, right: _Subexpression) -> _Subexpression:
        step = next(self._steps)
        first, second = left.result, right.result
        met = first.slots | second.slots if operator == "||" else first.slots & second.slots
        same = next((side for side in (left, right) if side.result.slots == met), None)
        if same and ((operator == "||" and met) or (same.result.constant and not met)):
            return same  # this side alone decides
        if same:
            return _Subexpression(same.result, left.shown + right.shown)
        result = RequirementStep(step, f"[{first.step}] {operator} [{second.step}]", met)
        return _Subexpression(result, [*left.shown, *right.shown, result])
