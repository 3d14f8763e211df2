"""Evaluates expressions, by compiling each syntax tree into closures of (my, target, budget).

Constant parts are folded. A name is sought in the nested ads around it from the inside out, then in
MY, then in TARGET. Compiling, resolving names and functions such as `eval` call each other, so they
share this module.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from . import tree
from .analysis import PREDEFINED, spelled_references
from .calls import CallContext, LazyArgument, builtin, compile_call
from .limits import MAX_REFERENCE_DEPTH, Budget, TooCostlyError
from .operators import BINARY, UNARY
from .parser import ParsedText, parse_text
from .tree import Node
from .unparse import CANONICAL, HTCONDOR
from .values import ERROR, UNDEFINED, BaseAd, Code, NestedAd, Special, Value, is_true, key_of, truth


class _Compiled(NamedTuple):
    """The code for one node of a syntax tree."""

    code: Code
    constant: Value | None = None  # set when the code always gives this scalar


# Compiling


def compile_parsed(parsed: ParsedText) -> Code:
    """Compile a text, and keep the result with it."""
    parsed.code, parsed.constant = _compile(parsed.tree)
    return parsed.code


def _compile(node: Node) -> _Compiled:
    match node:
        case tree.Literal(value):
            return _constant(value)
        case tree.Parentheses(inner):
            return _compile(inner)
        case tree.Reference(name, absolute=True):
            return _Compiled(_in_outermost(key_of(name)))
        case tree.Reference(name, _):
            return _Compiled(_reference(key_of(name), _resolve))
        case tree.Select(base, name):
            return _Compiled(_select(base, key_of(name)))
        case tree.AdLiteral(attributes):
            content = BaseAd({name: CANONICAL.node(value) for name, value in attributes})
            return _Compiled(lambda my, target, budget: NestedAd(content, my, target))
    parts = list(map(_compile, tree.children(node)))
    code = _combine(node, parts)
    # A function may read the clock, and each caller needs a list of its own.
    never_folds = isinstance(node, (tree.FunctionCall, tree.ListLiteral))
    if never_folds or any(part.constant is None for part in parts):
        return _Compiled(code)
    return _constant(code(None, None, Budget()))


def _combine(node: Node, parts: list[_Compiled]) -> Code:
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
            return lambda my, target, budget: _subscript(
                base(my, target, budget), key(my, target, budget), budget
            )
        case tree.FunctionCall(name, arguments):
            return _call(name.lower(), arguments, codes)
    return _list(parts)


def _constant(value: Value) -> _Compiled:
    return _Compiled(lambda my, target, budget: value, value)


def _reference(key: str, search: Callable[..., Value]) -> Code:
    def run(my: BaseAd | None, target: BaseAd | None, budget: Budget) -> Value:
        if my is not None and (text := my.find(key)) is not None:
            return _run(my, key, text, target, budget)
        return search(key, my, target, budget)

    return run


def _in_outermost(key: str) -> Code:
    return lambda my, target, budget: _attribute_of(key, _outermost(my), target, budget)


def _in_target(key: str) -> Code:
    def run(my: BaseAd | None, target: BaseAd | None, budget: Budget) -> Value:
        if target is None or (text := target.find(key)) is None:
            return UNDEFINED
        other = my if my is None or my.outer is None else _outermost(my)
        return _run(target, key, text, other, budget)

    return run


def _select(base: Node, key: str) -> Code:
    match tree.bare_name(base):
        case "my":
            return _reference(key, _within)
        case "target" if key not in PREDEFINED:
            return _in_target(key)
    code = _compile(base).code
    return lambda my, target, budget: _select_from(code(my, target, budget), key, budget)


def _binary(symbol: str, left: Code, right: _Compiled) -> Code:
    apply = BINARY[symbol]
    code, constant = right
    if constant is not None:
        return lambda my, target, budget: apply(left(my, target, budget), constant)
    return lambda my, target, budget: apply(left(my, target, budget), code(my, target, budget))


def _chain(symbols: list[str], codes: list[Code]) -> Code:
    first = codes[0]
    steps = [(BINARY[symbol], code) for symbol, code in zip(symbols, codes[1:], strict=True)]

    def run(my: BaseAd | None, target: BaseAd | None, budget: Budget) -> Value:
        value = first(my, target, budget)
        for apply, code in steps:
            value = apply(value, code(my, target, budget))
        return value

    return run


def _logical(codes: list[Code], decisive: bool) -> Code:
    """`||` stops at the first true operand and `&&` at the first false; both stop at an error."""
    neutral = not decisive

    def run(my: BaseAd | None, target: BaseAd | None, budget: Budget) -> Value:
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
    def run(my: BaseAd | None, target: BaseAd | None, budget: Budget) -> Value:
        for code in codes:
            if (value := code(my, target, budget)) is not UNDEFINED:
                return value
        return UNDEFINED

    return run


def _conditional(codes: list[Code]) -> Code:
    branches, otherwise = list(zip(codes[:-1:2], codes[1::2], strict=True)), codes[-1]

    def run(my: BaseAd | None, target: BaseAd | None, budget: Budget) -> Value:
        for test, result in branches:
            known = truth(test(my, target, budget))
            if known is not False:
                return result(my, target, budget) if known is True else known
        return otherwise(my, target, budget)

    return run


def _list(parts: list[_Compiled]) -> Code:
    constants = [part.constant for part in parts if part.constant is not None]
    if len(constants) == len(parts):
        return lambda my, target, budget: constants.copy()
    return lambda my, target, budget: [part.code(my, target, budget) for part in parts]


def _call(name: str, arguments: Sequence[Node], codes: list[Code]) -> Code:
    if name == "ifthenelse" and len(codes) == 3:
        return _conditional(codes)
    from .functions import BUILTINS  # most expressions call nothing

    return compile_call(BUILTINS.get(name), arguments, codes)


# Resolving names


def _run(ad: BaseAd, key: str, text: str, target: BaseAd | None, budget: Budget) -> Value:
    """Evaluate an attribute of `ad`, whose text has been found, within a larger evaluation."""
    parsed = parse_text(text)
    budget.steps -= parsed.weight
    if budget.steps < 0:
        raise TooCostlyError
    if parsed.constant is not None:
        return parsed.constant
    active = budget.active
    mark = (id(ad._texts), id(target), key)
    if mark in active:
        return UNDEFINED  # it depends on itself
    if len(active) >= MAX_REFERENCE_DEPTH:
        raise TooCostlyError
    active.add(mark)
    value = (parsed.code or compile_parsed(parsed))(ad, target, budget)
    active.remove(mark)
    return value


def _outermost(ad: BaseAd | None) -> BaseAd | None:
    while ad is not None and ad.outer is not None:
        ad = ad.outer
    return ad


def _holder(key: str, ad: BaseAd | None) -> BaseAd | None:
    """The innermost ad, from `ad` outwards, that has the attribute."""
    while ad is not None and ad.find(key) is None:
        ad = ad.outer
    return ad


def _attribute_of(key: str, ad: BaseAd | None, target: BaseAd | None, budget: Budget) -> Value:
    """The value of an attribute of exactly this ad."""
    if ad is None or (text := ad.find(key)) is None:
        return UNDEFINED
    return _run(ad, key, text, target, budget)


def _within(key: str, ad: BaseAd | None, target: BaseAd | None, budget: Budget) -> Value:
    """The value of `ad.key`, which may come from an enclosing ad but never from the target."""
    if owner := _holder(key, ad):
        return _attribute_of(key, owner, target, budget)
    return UNDEFINED if ad is None else _predefined(key, ad, target)


def _resolve(key: str, my: BaseAd | None, target: BaseAd | None, budget: Budget) -> Value:
    """The value of a bare name."""
    if owner := _holder(key, my):
        return _attribute_of(key, owner, target, budget)
    visible = not isinstance(my, NestedAd) or my.sees_target
    if visible and target is not None and (text := target.find(key)) is not None:
        return _run(target, key, text, _outermost(my), budget)
    return _predefined(key, my, target)


def _predefined(key: str, my: BaseAd | None, target: BaseAd | None) -> Value:
    match key:
        case "currenttime":
            return int(time.time())
        case "my" | "self":
            return _as_value(my, target)
        case "root" | "toplevel":
            return _as_value(_outermost(my), target)
        case "target" | "other":
            return _as_value(target, _outermost(my))
        case "parent" if isinstance(my, NestedAd):
            return _as_value(my.outer, target)
    return UNDEFINED


def _as_value(ad: BaseAd | None, target: BaseAd | None) -> Value:
    if ad is None:
        return UNDEFINED
    return ad if isinstance(ad, NestedAd) else NestedAd(ad, None, target, sees_target=True)


def _select_from(base: Value, key: str, budget: Budget) -> Value:
    """`base.key`. On a list, it selects from each element."""
    if isinstance(base, NestedAd):
        return _within(key, base, base.target, budget)
    if isinstance(base, list):
        budget.spend(len(base))
        return [_select_from(item, key, budget) for item in base]
    return UNDEFINED if base is UNDEFINED else ERROR


def _subscript(base: Value, index: Value, budget: Budget) -> Value:
    if isinstance(base, list) and type(index) is int:
        return base[index] if 0 <= index < len(base) else ERROR
    if isinstance(base, NestedAd) and isinstance(index, str):
        return _attribute_of(index.lower(), base, base.target, budget)
    if base is ERROR or index is ERROR:
        return ERROR
    return UNDEFINED if base is UNDEFINED or index is UNDEFINED else ERROR


# The built-in functions that look at expressions, or evaluate them somewhere else


@builtin("eval", context=True)
def evaluate_text(context: CallContext, value: Value) -> Value:
    from .functions.conversions import text_of

    if isinstance(value, Special):
        return ERROR
    parsed = parse_text(text_of(value, context.budget))
    context.budget.spend(parsed.weight)
    return (parsed.code or compile_parsed(parsed))(*context)


def _definition(context: CallContext, node: tree.Node) -> tuple[BaseAd, str] | None:
    """The ad that holds the attribute which `node` names, and the attribute's text."""
    owner: Value | None = None
    match node:
        case tree.Reference(name, _):
            owner = _holder(name.lower(), context.my) or context.target
        case tree.Select(tree.Reference(base, _), name):
            owner = _resolve(base.lower(), *context)
    if not isinstance(owner, BaseAd) or (text := owner.text(name)) is None:
        return None
    context.budget.spend(parse_text(text).weight)
    return owner, text


@builtin("unparse", lazy=True)
def unparse(context: CallContext, attribute: LazyArgument) -> Value:
    if not isinstance(attribute.node, (tree.Reference, tree.Select)):
        return ERROR
    found = _definition(context._replace(target=None), attribute.node)
    return HTCONDOR.member(found[1]) if found and tree.bare_name(attribute.node) else ""


@builtin("unresolved", lazy=True)
def unresolved(
    context: CallContext, attribute: LazyArgument, pattern: LazyArgument | None = None
) -> Value:
    if not isinstance(attribute.node, (tree.Reference, tree.Select)):
        return ERROR
    found = _definition(context, attribute.node)
    if found is None:
        return UNDEFINED
    owner, text = found
    internal, external = spelled_references(owner, [text], context.budget)
    missing = {key: name for key, name in internal.items() if key not in owner} | external
    names = [name for key, name in sorted(missing.items()) if key != "currenttime"]
    if pattern is None:
        return ",".join(names)
    from .functions.regexps import search_any

    wanted = pattern.code(*context)
    return search_any(context, wanted, "i", names) if isinstance(wanted, str) else ERROR


@builtin("evalInEachContext", lazy=True)
def eval_in_each_context(
    context: CallContext, expression: LazyArgument, contexts: LazyArgument
) -> Value:
    """An attribute's name stands for its expression, as in `MY.RequireGPUs`."""
    ads = contexts.code(*context)
    if not isinstance(ads, list):
        return UNDEFINED if ads is UNDEFINED else ERROR
    if found := _definition(context, expression.node):
        parsed = parse_text(found[1])
        code, weight = parsed.code or compile_parsed(parsed), parsed.weight
    else:
        code, weight = expression.code, tree.size(expression.node)
    context.budget.spend(weight * (len(ads) + 1))
    return [
        code(NestedAd(ad, ad.outer, ad.target, sees_target=True), ad.target, context.budget)
        if isinstance(ad, NestedAd)
        else (UNDEFINED if ad is UNDEFINED else ERROR)
        for ad in ads
    ]


@builtin("countMatches", lazy=True)
def count_matches(context: CallContext, expression: LazyArgument, contexts: LazyArgument) -> Value:
    results = eval_in_each_context(context, expression, contexts)
    if isinstance(results, list):
        return sum(map(is_true, results))
    return 0 if results is UNDEFINED else ERROR
