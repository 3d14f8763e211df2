"""How built-in functions are declared, and how calls to them are compiled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from .limits import CHARACTERS_PER_STEP, MAX_TOKENS, Budget, check_length
from .tree import Node
from .values import ERROR, BaseAd, Code, Value

Function = TypeVar("Function", bound=Callable[..., Value])

_CO_VARARGS = 0x04  # from `inspect`, which is slow to import
_STEPS_PER_CALL = 2


class CallContext(NamedTuple):
    """The ads and the budget with which a function call is being evaluated."""

    my: BaseAd | None
    target: BaseAd | None
    budget: Budget


class LazyArgument(NamedTuple):
    """An argument that has not been evaluated."""

    node: Node
    code: Code


class _Builtin(NamedTuple):
    """A built-in function, and how it is to be called."""

    function: Callable[..., Value]
    arity: range
    takes_context: bool
    lazy: bool


BUILTINS: dict[str, _Builtin] = {}


def builtin(
    *names: str, context: bool = False, lazy: bool = False
) -> Callable[[Function], Function]:
    """Declare a function. Its Python signature says how many arguments it takes.

    With `context`, its first parameter is a CallContext. With `lazy` that is so too, and it gets
    LazyArguments in place of values.
    """

    def declare(function: Function) -> Function:
        most = function.__code__.co_argcount - (context or lazy)
        fewest = most - len(function.__defaults__ or ())
        if function.__code__.co_flags & _CO_VARARGS:
            most = MAX_TOKENS
        for name in names:
            BUILTINS[name.lower()] = _Builtin(function, range(fewest, most + 1), context, lazy)
        return function

    return declare


def compile_call(called: _Builtin | None, nodes: Sequence[Node], codes: Sequence[Code]) -> Code:
    """The code for a call. An unknown function or a wrong number of arguments gives ERROR."""
    if called is None or len(codes) not in called.arity:
        return lambda my, target, budget: ERROR
    function, _, takes_context, lazy = called
    unevaluated = list(map(LazyArgument, nodes, codes)) if lazy else []

    def run(my: BaseAd | None, target: BaseAd | None, budget: Budget) -> Value:
        arguments = unevaluated if lazy else [code(my, target, budget) for code in codes]
        if takes_context or lazy:
            result = function(CallContext(my, target, budget), *arguments)
        else:
            result = function(*arguments)
        # Whatever uses a value does work in proportion to its size, so making it pays for that.
        if isinstance(result, str):
            check_length(len(result))
            budget.spend(_STEPS_PER_CALL + len(result) // CHARACTERS_PER_STEP)
        else:
            budget.spend(_STEPS_PER_CALL + (len(result) if isinstance(result, list) else 0))
        return result

    return run
