"""Expressions: parsed once, shared by every ad with the same text, compiled on first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from .lexer import CONSTANTS, ClassAdSyntaxError
from .limits import (
    CHARACTERS_PER_STEP,
    MAX_LENGTH,
    MAX_STEPS,
    MAX_TOKENS,
    Budget,
    TooCostlyError,
    meter,
)
from .parser import Parser
from .tree import Literal, Node
from .unparse import CANONICAL
from .values import ERROR, Value

if TYPE_CHECKING:
    from .ad import ClassAd

Code: TypeAlias = "Callable[[ClassAd | None, ClassAd | None, Budget], Value]"

_CACHE_ENTRIES = 50_000
_CACHE_WEIGHT = 1_000_000


class Expr:
    """An immutable expression. Get one from `parse`."""

    __slots__ = ("code", "constant", "problem", "tree", "weight")

    def __init__(self, tree: Node, weight: int = 1, problem: str = "") -> None:
        self.tree = tree
        self.weight = weight  # the steps that one pass over it costs
        self.problem = problem  # why its text did not parse, for one that came from `load`
        self.constant: Value | None = tree.value if isinstance(tree, Literal) else None
        self.code: Code | None = None

    def evaluate(self, my: ClassAd | None = None, target: ClassAd | None = None) -> Value:
        if self.constant is not None:
            return self.constant
        try:
            value = (self.code or self.compile())(my, target, budget := Budget())
        except (TooCostlyError, RecursionError):
            meter.overrun()
            return ERROR
        meter.steps += MAX_STEPS - budget.steps + self.weight
        return value

    def compile(self) -> Code:
        from .compiler import compile_tree  # commands that read only literals never load it

        self.code, self.constant = compile_tree(self.tree)
        return self.code

    def __str__(self) -> str:
        return CANONICAL.node(self.tree)

    def __repr__(self) -> str:
        return f"parse({str(self)!r})"


class _Cache(dict[str, Expr]):
    """Emptied when full, which keeps a hit down to one dictionary look-up."""

    weight = 0

    def __missing__(self, text: str) -> Expr:
        if len(self) >= _CACHE_ENTRIES or self.weight >= _CACHE_WEIGHT:
            self.clear()
            self.weight = 0
        expr = self[text] = _read(text)
        self.weight += expr.weight
        return expr


# Like `parse`, but text that is no expression gives one that evaluates to ERROR.
load: Callable[[str], Expr] = _Cache().__getitem__


def parse(text: str) -> Expr:
    """The expression that `text` spells in new ClassAd syntax; raises ClassAdSyntaxError."""
    expr = load(text)
    if expr.problem:
        raise ClassAdSyntaxError(expr.problem)
    return expr


def _read(text: str) -> Expr:
    weight = 1 + len(text) // CHARACTERS_PER_STEP
    if plain := _plain_literal(text):
        return Expr(plain, weight)
    try:
        parser = Parser(text)
        # An escape takes about as long to read as a token.
        return Expr(parser.parse(), weight + parser.token_count + text.count("\\") // 4)
    except ClassAdSyntaxError as error:
        return Expr(Literal(ERROR), weight + min(len(text), MAX_TOKENS), str(error))


def _plain_literal(text: str) -> Literal | None:
    """Most attributes are simple literals, which need no parser."""
    if text.startswith('"'):
        simple = text.find('"', 1) == len(text) - 1 and "\\" not in text and text.isprintable()
        return Literal(text[1:-1]) if simple and len(text) <= MAX_LENGTH else None
    if len(text) > 18 or not text.isascii():
        return None
    whole, point, fraction = text.partition(".")
    if not whole.isdigit():
        return Literal(CONSTANTS[text]) if text in CONSTANTS else None
    if point:
        return Literal(float(text)) if fraction.isdigit() else None
    return Literal(int(text)) if text == "0" or text[0] != "0" else None
