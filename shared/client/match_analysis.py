"""A job's Requirements, taken apart into conditions, with the slots that meet each."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from ...shared.classad import ClassAd, Expr, is_true, references, tree
from ...shared.classad.expr import load
from ...shared.classad.unparse import OLD


class Condition(NamedTuple):
    step: int  # its place in the order of evaluation, by which later conditions refer to it
    text: str
    slots: frozenset[int]  # the indexes of those that meet it
    constant: bool = False  # it looks at neither the job nor the slot


def conditions(job: ClassAd, slots: Sequence[ClassAd]) -> list[Condition]:
    """Those that explain the outcome: a step that changes nothing is left out."""
    requirements = load(job.text("Requirements") or "undefined")
    return _Walk(job, slots).visit(requirements.tree).shown


def attributes_used(job: ClassAd) -> dict[str, str]:
    """The job's attributes on which its Requirements depend, with their expressions."""
    used = references(job, ["Requirements"])[0] - {"requirements"}
    pairs = [pair for pair in job.attributes().items() if pair[0].lower() in used]
    return dict(sorted(pairs, key=lambda pair: pair[0].lower()))


class _Outcome(NamedTuple):
    result: Condition
    shown: list[Condition]


class _Walk:
    def __init__(self, job: ClassAd, slots: Sequence[ClassAd]) -> None:
        self._job = job
        self._slots = slots
        self._steps = count()

    def visit(self, node: tree.Node) -> _Outcome:
        node = tree.without_parentheses(node)
        if not isinstance(node, tree.ShortCircuit) or node.operator == "?:":
            return self._test(node)
        outcome = self.visit(node.operands[0])
        for operand in node.operands[1:]:
            outcome = self._join(outcome, node.operator, self.visit(operand))
        return outcome

    def _test(self, node: tree.Node) -> _Outcome:
        expr = Expr(node)
        met = frozenset(
            index
            for index, slot in enumerate(self._slots)
            if is_true(expr.evaluate(self._job, slot))
        )
        result = Condition(next(self._steps), OLD.node(node), met, isinstance(node, tree.Literal))
        return _Outcome(result, [result])

    def _join(self, left: _Outcome, operator: str, right: _Outcome) -> _Outcome:
        step = next(self._steps)
        first, second = left.result, right.result
        met = first.slots | second.slots if operator == "||" else first.slots & second.slots
        same = next((side for side in (left, right) if side.result.slots == met), None)
        if same and ((operator == "||" and met) or (same.result.constant and not met)):
            return same  # this side alone decides
        if same:
            return _Outcome(same.result, left.shown + right.shown)
        result = Condition(step, f"[{first.step}] {operator} [{second.step}]", met)
        return _Outcome(result, [*left.shown, *right.shown, result])
