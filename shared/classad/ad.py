"""`ClassAd` and `Expr`: an ad and a lone expression, which can be evaluated."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache
from sys import intern

from . import tree
from .limits import MAX_STEPS, Budget, TooCostlyError, meter
from .parser import ClassAdSyntaxError, ParsedText, parse_text
from .tree import Node
from .unparse import CANONICAL, literal
from .values import ERROR, UNDEFINED, BaseAd, NestedAd, Value, key_of

# The bounds of the typed accessors. Sums of such numbers stay finite, and fit in a message.
LARGEST_INTEGER = 2**53
LARGEST_REAL = 1e30
MAX_SHORT_STRING = 1024

_MAY_HOLD_ADS = (list, NestedAd)


class ClassAd(BaseAd):
    """A job's, machine's or daemon's attributes, which are parsed only when they are evaluated.

    Text that does not parse evaluates to ERROR. Anyone may have written an ad, so Kuntur's own
    code reads it through the typed accessors, which give their default for a value of another type.
    """

    __slots__ = ()

    def evaluate(self, name: str, target: BaseAd | None = None) -> Value:
        """The value of this ad's attribute; UNDEFINED if it has none, whatever the target has."""
        key, ad = key_of(name), self
        while (text := ad._texts.get(key)) is None:  # find, without a call
            if ad.parent is None:
                return UNDEFINED
            ad = ad.parent
        parsed = parse_text(text)
        if parsed.constant is not None:
            return parsed.constant
        budget = Budget()
        budget.active.add((id(self._texts), id(target), key))
        return evaluate_parsed(parsed, self, target, budget)

    def string(self, name: str, default: str = "", *, target: ClassAd | None = None) -> str:
        value = self.evaluate(name, target)
        return value if isinstance(value, str) else default

    def short_string(self, name: str, default: str = "", *, target: ClassAd | None = None) -> str:
        """For a name or a list of names, which daemons copy into other ads and messages."""
        return self.string(name, default, target=target)[:MAX_SHORT_STRING]

    def integer(self, name: str, default: int = 0, *, target: ClassAd | None = None) -> int:
        """Reals are truncated, booleans count as 0 and 1, and a huge number is the largest."""
        value = self.evaluate(name, target)
        if type(value) is int and abs(value) <= LARGEST_INTEGER:
            return value
        if isinstance(value, (int, float)) and math.isfinite(value):
            return max(-LARGEST_INTEGER, min(int(value), LARGEST_INTEGER))
        return default

    def real(self, name: str, default: float = 0.0, *, target: ClassAd | None = None) -> float:
        """NaN counts as missing, and a huge or infinite number is the largest."""
        value = self.evaluate(name, target)
        if not isinstance(value, (int, float)) or math.isnan(value):
            return default
        return float(value) if abs(value) <= LARGEST_REAL else math.copysign(LARGEST_REAL, value)

    def boolean(self, name: str, default: bool = False, *, target: ClassAd | None = None) -> bool:
        value = self.evaluate(name, target)
        return value != 0 if isinstance(value, (int, float)) else default

    def elements(self, name: str) -> list[Value]:
        """The elements of a list, or none if the attribute is not one."""
        value = self.evaluate(name)
        return value if isinstance(value, list) else []

    def set(self, name: str, value: object) -> None:
        self.set_text(name, literal(value))

    def set_all(self, values: Mapping[str, object]) -> None:
        texts, names = self._texts, self._names
        for name, value in values.items():  # set, without two calls for each attribute
            if (key := key_of(name)) not in texts:
                names.append(intern(name))
            texts[key] = literal(value)

    def __str__(self) -> str:
        return literal(self)

    def __repr__(self) -> str:
        return f"ClassAd({self.attributes()!r})"


class _ResultAd(NestedAd, ClassAd):
    """A nested ad as the caller of an evaluation gets it: a ClassAd that is the caller's own."""

    __slots__ = ()

    def __init__(self, ad: NestedAd) -> None:
        self.parent, self.outer = ad.parent, ad.outer
        self.target, self.sees_target = ad.target, ad.sees_target
        # The content belongs to a cached expression, which a change must not reach.
        self._texts, self._names = ad._texts.copy(), ad._names.copy()

    def evaluate(self, name: str, target: BaseAd | None = None) -> Value:
        return super().evaluate(name, target or self.target)


def evaluate_parsed(
    parsed: ParsedText, my: BaseAd | None, target: BaseAd | None, budget: Budget
) -> Value:
    """Run one whole evaluation, and add its cost to the meter. One that costs too much is ERROR."""
    budget.steps -= parsed.weight
    try:
        if (code := parsed.code) is None:
            from .evaluator import compile_parsed  # commands that read only literals never load it

            code = compile_parsed(parsed)
        value = code(my, target, budget)
        if type(value) in _MAY_HOLD_ADS:
            value = _with_result_ads(value)
    except (TooCostlyError, RecursionError):
        meter.overrun()
        return ERROR
    meter.steps += MAX_STEPS - budget.steps
    return value


def _with_result_ads(value: Value) -> Value:
    if isinstance(value, NestedAd):
        return _ResultAd(value)
    if isinstance(value, list):
        return [_with_result_ads(item) if type(item) in _MAY_HOLD_ADS else item for item in value]
    return value


class Expr:
    """An immutable expression. Get one from `parse`."""

    __slots__ = ("_parsed",)

    def __init__(self, parsed: ParsedText) -> None:
        self._parsed = parsed

    @classmethod
    def from_tree(cls, node: Node, weight: int = 1) -> Expr:
        return cls(ParsedText(node, weight))

    @property
    def tree(self) -> Node:
        return self._parsed.tree

    @property
    def constant(self) -> Value | None:
        """Its value, if that is known to need no ad."""
        return self._parsed.constant

    def evaluate(self, my: ClassAd | None = None, target: ClassAd | None = None) -> Value:
        parsed = self._parsed
        if parsed.constant is not None:
            return parsed.constant
        return evaluate_parsed(parsed, my, target, Budget())

    def __str__(self) -> str:
        return CANONICAL.node(self.tree)

    def __repr__(self) -> str:
        return f"parse({str(self)!r})"


@lru_cache(maxsize=256)
def parse(text: str) -> Expr:
    """The expression that `text` spells in new ClassAd syntax; raises ClassAdSyntaxError."""
    parsed = parse_text(text)
    if parsed.problem:
        raise ClassAdSyntaxError(parsed.problem)
    return Expr(parsed)


def load(text: str) -> Expr:
    """Like `parse`, but text that is no expression gives one that evaluates to ERROR."""
    return Expr(parse_text(text))


def clauses(expr: Expr) -> list[Expr]:
    """The conditions that `&&` joins at the top of an expression, however they are bracketed."""
    return [Expr.from_tree(node, expr._parsed.weight) for node in _conjuncts(expr.tree)]


def _conjuncts(node: Node) -> list[Node]:
    node = tree.without_parentheses(node)
    if isinstance(node, tree.ShortCircuit) and node.operator == "&&":
        return [clause for operand in node.operands for clause in _conjuncts(operand)]
    return [node]
