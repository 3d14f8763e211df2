"""Turns a syntax tree into closures of (my, target, budget), folding what is constant."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from . import scope, tree
from .ad import ClassAd, NestedAd, key_of
from .expr import Code
from .limits import Budget
from .operators import BINARY, UNARY
from .tree import Node
from .unparse import CANONICAL
from .values import ERROR, UNDEFINED, Value, truth


class Compiled(NamedTuple):
    code: Code
    constant: Value | None = None  # set when the code always gives this scalar


def compile_tree(node: Node) -> Compiled:
    match node:
        case tree.Literal(value):
            return _constant(value)
        case tree.Parentheses(inner):
            return compile_tree(inner)
        case tree.Reference(name, absolute):
            return Compiled(_in_outermost(key_of(name)) if absolute else _reference(key_of(name)))
        case tree.Select(base, name):
            return Compiled(_select(base, key_of(name)))
        case tree.Record(attributes):
            content = ClassAd({name: CANONICAL.node(value) for name, value in attributes})
            return Compiled(lambda my, target, budget: NestedAd(content, my, target))
    parts = list(map(compile_tree, tree.children(node)))
    code = _combine(node, parts)
    # Functions may read the clock, and a list is its receiver's to change.
    if isinstance(node, (tree.Call, tree.List)) or any(part.constant is None for part in parts):
        return Compiled(code)
    return _constant(code(None, None, Budget()))


def _combine(node: Node, parts: list[Compiled]) -> Code:
    codes = [part.code for part in parts]
    match node:
        case tree.Unary(symbol, _):
            apply, operand = UNARY[symbol], codes[0]
            return lambda my, target, budget: apply(operand(my, target, budget))
        case tree.Binary(_, ((symbol, _),)):
            return _binary(symbol, codes[0], parts[1])
        case tree.Binary(_, rest):
            return _chain([symbol for symbol, _ in rest], codes)
        case tree.ShortCircuit("?:", _):
            return _first_defined(codes)
        case tree.ShortCircuit(symbol, _):
            return _logical(codes, decisive=symbol == "||")
        case tree.Conditional():
            return _conditional(codes)
        case tree.Subscript():
            base, key = codes
            return lambda my, target, budget: scope.subscript(
                base(my, target, budget), key(my, target, budget), budget
            )
        case tree.Call(name, arguments):
            return _call(name.lower(), arguments, codes)
    return _list(parts)


def _constant(value: Value) -> Compiled:
    return Compiled(lambda my, target, budget: value, value)


def _reference(key: str, search: Callable[..., Value] = scope.resolve) -> Code:
    def run(my: ClassAd | None, target: ClassAd | None, budget: Budget) -> Value:
        if my is not None and (text := my.find(key)) is not None:
            return my.run(key, text, target, budget)
        return search(key, my, target, budget)

    return run


def _in_outermost(key: str) -> Code:
    return lambda my, target, budget: scope.attribute(key, scope.outermost(my), target, budget)


def _in_target(key: str) -> Code:
    def run(my: ClassAd | None, target: ClassAd | None, budget: Budget) -> Value:
        if target is None or (text := target.find(key)) is None:
            return UNDEFINED
        return target.run(key, text, scope.outermost(my) if type(my) is NestedAd else my, budget)

    return run


def _select(base: Node, key: str) -> Code:
    match tree.bare_name(base):
        case "my":
            return _reference(key, scope.within)
        case "target" if key not in scope.PREDEFINED:
            return _in_target(key)
    code = compile_tree(base).code
    return lambda my, target, budget: scope.select(code(my, target, budget), key, budget)


def _binary(symbol: str, left: Code, right: Compiled) -> Code:
    apply = BINARY[symbol]
    code, constant = right
    if constant is not None:
        return lambda my, target, budget: apply(left(my, target, budget), constant)
    return lambda my, target, budget: apply(left(my, target, budget), code(my, target, budget))


def _chain(symbols: list[str], codes: list[Code]) -> Code:
    first = codes[0]
    steps = [(BINARY[symbol], code) for symbol, code in zip(symbols, codes[1:], strict=True)]

    def run(my: ClassAd | None, target: ClassAd | None, budget: Budget) -> Value:
        value = first(my, target, budget)
        for apply, code in steps:
            value = apply(value, code(my, target, budget))
        return value

    return run


def _logical(codes: list[Code], decisive: bool) -> Code:
    """`||` stops at the first true operand and `&&` at the first false; both stop at an error."""
    neutral = not decisive

    def run(my: ClassAd | None, target: ClassAd | None, budget: Budget) -> Value:
        result: Value = neutral
        for code in codes:
            value = code(my, target, budget)
            if value is neutral:
                continue
            if value is decisive or (value := truth(value)) is decisive or value is ERROR:
                return value
            if value is UNDEFINED:
                result = value
        return result

    return run


def _first_defined(codes: list[Code]) -> Code:
    def run(my: ClassAd | None, target: ClassAd | None, budget: Budget) -> Value:
        for code in codes:
            if (value := code(my, target, budget)) is not UNDEFINED:
                return value
        return UNDEFINED

    return run


def _conditional(codes: list[Code]) -> Code:
    branches, otherwise = list(zip(codes[:-1:2], codes[1::2], strict=True)), codes[-1]

    def run(my: ClassAd | None, target: ClassAd | None, budget: Budget) -> Value:
        for test, result in branches:
            known = truth(test(my, target, budget))
            if known is not False:
                return result(my, target, budget) if known is True else known
        return otherwise(my, target, budget)

    return run


def _list(parts: list[Compiled]) -> Code:
    constants = [part.constant for part in parts if part.constant is not None]
    if len(constants) == len(parts):
        return lambda my, target, budget: constants.copy()
    return lambda my, target, budget: [part.code(my, target, budget) for part in parts]


def _call(name: str, arguments: Sequence[Node], codes: list[Code]) -> Code:
    if name == "ifthenelse" and len(codes) == 3:
        return _conditional(codes)
    from .functions import compile_call  # most expressions call nothing

    return compile_call(name, arguments, codes)
