"""How built-in functions are declared, and how calls to them are compiled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from ..ad import ClassAd
from ..expr import Code
from ..limits import CHARACTERS_PER_STEP, MAX_TOKENS, Budget, check_length
from ..tree import Node
from ..values import ERROR, Value

Function = TypeVar("Function", bound=Callable[..., Value])

_CO_VARARGS = 0x04  # from `inspect`, which is slow to import
_STEPS_PER_CALL = 2


class Site(NamedTuple):
    """Where a call is being evaluated."""

    my: ClassAd | None
    target: ClassAd | None
    budget: Budget


class Argument(NamedTuple):
    """An argument that has not been evaluated."""

    node: Node
    code: Code


class _Builtin(NamedTuple):
    function: Callable[..., Value]
    arity: range
    takes_site: bool
    lazy: bool


BUILTINS: dict[str, _Builtin] = {}


def builtin(*names: str, site: bool = False, lazy: bool = False) -> Callable[[Function], Function]:
    """Declare a function. Its Python signature says how many arguments it takes.

    With `site`, a Site comes first. With `lazy`, so it does, and Arguments replace the values.
    """

    def declare(function: Function) -> Function:
        most = function.__code__.co_argcount - (site or lazy)
        fewest = most - len(function.__defaults__ or ())
        if function.__code__.co_flags & _CO_VARARGS:
            most = MAX_TOKENS
        for name in names:
            BUILTINS[name.lower()] = _Builtin(function, range(fewest, most + 1), site, lazy)
        return function

    return declare


def compile_call(name: str, nodes: Sequence[Node], codes: Sequence[Code]) -> Code:
    """An unknown name or a wrong number of arguments is an error only when it is evaluated."""
    if name not in BUILTINS or len(codes) not in BUILTINS[name].arity:
        return lambda my, target, budget: ERROR
    function, _, takes_site, lazy = BUILTINS[name]
    unevaluated = list(map(Argument, nodes, codes)) if lazy else []

    def run(my: ClassAd | None, target: ClassAd | None, budget: Budget) -> Value:
        arguments = unevaluated if lazy else [code(my, target, budget) for code in codes]
        if takes_site or lazy:
            result = function(Site(my, target, budget), *arguments)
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
