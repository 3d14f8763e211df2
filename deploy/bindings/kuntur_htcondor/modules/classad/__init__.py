"""ClassAds, with the interface of version 1 of HTCondor's Python bindings.

It differs from `classad2` in that Python's operators build expressions, and nested ads are dicts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from enum import IntEnum
from typing import Any

import classad2
from classad2 import lastError, quote, unquote, version
from classad2._ad import SpecialValue, expression_text
from classad2._errors import (
    ClassAdEnumError,
    ClassAdEvaluationError,
    ClassAdException,
    ClassAdInternalError,
    ClassAdOSError,
    ClassAdParseError,
    ClassAdTypeError,
    ClassAdValueError,
)
from classad2._parsing import Input, read_each, read_merged

from kuntur.shared.classad import tree
from kuntur.shared.classad.unparse import CANONICAL

__all__ = [
    "Attribute",
    "ClassAd",
    "ClassAdEnumError",
    "ClassAdEvaluationError",
    "ClassAdException",
    "ClassAdInternalError",
    "ClassAdOSError",
    "ClassAdParseError",
    "ClassAdTypeError",
    "ClassAdValueError",
    "ExprTree",
    "Function",
    "Literal",
    "Parser",
    "Value",
    "lastError",
    "parseAds",
    "parseNext",
    "parseOne",
    "quote",
    "register",
    "registerLibrary",
    "unquote",
    "version",
]
__version__ = version()


class Value(SpecialValue):
    """The two ClassAd values that Python lacks. `Undefined` is false."""

    Error = 1
    Undefined = 2

    def __bool__(self) -> bool:
        return self is not Value.Undefined

    def __str__(self) -> str:
        return self.name


class Parser(IntEnum):
    """The syntax of the input. `Auto` tells it from the first character."""

    Auto = 0
    Old = 1
    New = 2


def _operand(value: object) -> str:
    """In brackets where its own operators could otherwise bind to a neighbour."""
    text = expression_text(value)
    compound = tree.Binary | tree.ShortCircuit | tree.Conditional
    is_compound = isinstance(value, classad2.ExprTree) and isinstance(value._expr.tree, compound)
    return f"({text})" if is_compound else text


def _operator(form: str) -> Callable[..., ExprTree]:
    def build(*operands: object) -> ExprTree:
        return ExprTree(form.format(*map(_operand, operands)))

    return build


class ExprTree(classad2.ExprTree):
    """An expression that has not been evaluated. Python's operators make larger ones of it."""

    and_, or_ = _operator("{} && {}"), _operator("{} || {}")
    is_, isnt_ = _operator("{} =?= {}"), _operator("{} =!= {}")
    __eq__ = _operator("{} == {}")
    __ne__: Callable[..., Any] = _operator("{} != {}")
    __lt__, __le__ = _operator("{} < {}"), _operator("{} <= {}")
    __gt__, __ge__ = _operator("{} > {}"), _operator("{} >= {}")
    __add__, __radd__ = _operator("{} + {}"), _operator("{1} + {0}")
    __sub__, __rsub__ = _operator("{} - {}"), _operator("{1} - {0}")
    __mul__, __rmul__ = _operator("{} * {}"), _operator("{1} * {0}")
    __truediv__, __rtruediv__ = _operator("{} / {}"), _operator("{1} / {0}")
    __mod__, __rmod__ = _operator("{} % {}"), _operator("{1} % {0}")
    __and__, __rand__ = _operator("{} & {}"), _operator("{1} & {0}")
    __or__, __ror__ = _operator("{} | {}"), _operator("{1} | {0}")
    __xor__, __rxor__ = _operator("{} ^ {}"), _operator("{1} ^ {0}")
    __lshift__, __rlshift__ = _operator("{} << {}"), _operator("{1} << {0}")
    __rshift__, __rrshift__ = _operator("{} >> {}"), _operator("{1} >> {0}")
    __neg__, __pos__, __invert__ = _operator("-{}"), _operator("+{}"), _operator("~{}")

    def sameAs(self, expr: classad2.ExprTree) -> bool:
        """Whether the two are written alike."""
        return repr(self) == repr(expr)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(value := self.eval(), SpecialValue):
            raise ClassAdValueError(f"{self} is {value}, so it has no items.")
        return value[index]

    def __bool__(self) -> bool:
        if (value := self.eval()) is Value.Error:
            raise ClassAdEvaluationError(f"{self} evaluates to an error.")
        return bool(value)

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def _number(self) -> Any:
        value = self.eval()
        if isinstance(value, SpecialValue) or not isinstance(value, int | float | str):
            raise ClassAdValueError(f"{self} is not a number.")
        return value

    def __hash__(self) -> int:
        return hash(repr(self))


class ClassAd(classad2.ClassAd):
    """A mapping whose names ignore case. It gives a constant as a value, else an `ExprTree`."""

    _expr_type = ExprTree
    _special = Value

    @classmethod
    def _from_time(cls, moment: datetime) -> datetime:
        return moment.replace(tzinfo=None)

    @classmethod
    def _from_nested(cls, attributes: Mapping[str, str]) -> Mapping[str, Any]:
        return dict(cls._of(attributes))


ExprTree._ad_type = ClassAd


def Attribute(name: str) -> ExprTree:
    """The expression that refers to this attribute."""
    return ExprTree(CANONICAL.name(name))


def Literal(obj: object) -> ExprTree:
    """The constant expression that has this value."""
    return obj.simplify() if isinstance(obj, ExprTree) else ExprTree(expression_text(obj))


def Function(name: str, *arguments: object) -> ExprTree:
    """The expression that calls a ClassAd function."""
    return ExprTree(f"{CANONICAL.name(name)}({','.join(map(expression_text, arguments))})")


def parseAds(input: Input, parser: Parser = Parser.Auto) -> Iterator[ClassAd]:
    """Each ad of the text or the open file."""
    return read_each(ClassAd, input, parser)


def parseNext(input: Input, parser: Parser = Parser.Auto) -> ClassAd:
    """The next ad of an open file, or the first of a text. Raises StopIteration at the end."""
    return next(read_each(ClassAd, input, parser))


def parseOne(input: Input, parser: Parser = Parser.Auto) -> ClassAd:
    """One ad with the attributes of all those in the input."""
    return read_merged(ClassAd, input, parser)


def register(function: Callable[..., Any], name: str | None = None) -> None:
    raise NotImplementedError("Kuntur's ClassAds cannot call Python functions.")


def registerLibrary(path: str) -> None:
    raise NotImplementedError("Kuntur's ClassAds cannot load libraries of functions.")
