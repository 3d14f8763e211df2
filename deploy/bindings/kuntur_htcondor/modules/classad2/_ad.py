"""`ClassAd` and `ExprTree`, and the conversion between Python's values and theirs."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from datetime import UTC, datetime
from enum import IntEnum
from typing import Any, ClassVar, Self

from kuntur.shared import classad as core
from kuntur.shared.classad import formats, tree
from kuntur.shared.classad.ad import load
from kuntur.shared.classad.analysis import spelled_references
from kuntur.shared.classad.unparse import CANONICAL, HTCONDOR
from kuntur.shared.classad.values import MAX_INTEGER, MIN_INTEGER

from ._errors import ClassAdParseError, ClassAdTypeError, ClassAdValueError, parse_errors
from ._trees import flattened, in_print_order, indented

# An ad keeps its names and its texts apart, so a change takes several steps.
_changing = threading.RLock()


class SpecialValue(IntEnum):
    """The base of both versions' `Value`."""


class Value(SpecialValue):
    """The two ClassAd values that Python lacks."""

    Error = 1
    Undefined = 2


def expression_text(value: object) -> str:
    """A Python value in ClassAd syntax. A string is a string, never an expression."""
    match value:
        case ExprTree():
            return str(value._expr)
        case ClassAd():
            return core.literal(value._copy())
        case SpecialValue():
            return value.name.lower()
        case int() if not MIN_INTEGER <= value <= MAX_INTEGER:
            raise ClassAdValueError(f"{value} does not fit in a ClassAd's 64 bits.")
        case None | str() | int() | float():
            return core.literal(value)
        case bytes() | os.PathLike():
            return core.literal(os.fsdecode(value))
        case datetime():
            moment = value if value.tzinfo else value.replace(tzinfo=UTC)
            return core.literal(core.AbsTime(int(moment.timestamp())))
        case Mapping():
            return CANONICAL.record((_name(k), expression_text(v)) for k, v in value.items())
        case Iterable():
            return "{ " + ",".join(map(expression_text, value)) + " }"
    raise ClassAdValueError(f"A ClassAd cannot hold a {type(value).__name__}.")


def _name(name: object) -> str:
    if not isinstance(name, str):
        raise ClassAdTypeError(f"An attribute's name is a string, not {name!r}.")
    if not name:
        raise ClassAdValueError("An attribute's name cannot be empty.")
    return name


class ExprTree:
    """An expression that has not been evaluated."""

    _ad_type: ClassVar[type[ClassAd]]

    def __init__(self, expr: object = None) -> None:
        self._scope: ClassAd | None = None  # the ad that it was taken from
        with parse_errors():
            self._expr = core.parse(expr if isinstance(expr, str) else expression_text(expr))

    @classmethod
    def _of(cls, expr: core.Expr, scope: ClassAd | None = None) -> Self:
        made = cls.__new__(cls)
        made._expr, made._scope = expr, scope
        return made

    def eval(self, scope: ClassAd | None = None, target: ClassAd | None = None) -> Any:
        """Its value, with `scope` as MY and `target` as TARGET."""
        if isinstance(self._expr.tree, tree.ListLiteral):  # as in HTCondor, items stay unevaluated
            return self._ad_type._from_tree(self._expr.tree, scope or self._scope)
        return self._ad_type._from_value(self._value(scope, target))

    def simplify(self, scope: ClassAd | None = None, target: ClassAd | None = None) -> Self:
        """Its value, as an expression."""
        return self._of(load(core.literal(self._value(scope, target))))

    def _value(self, scope: ClassAd | None, target: ClassAd | None) -> core.Value:
        return self._expr.evaluate(_inner(self._scope if scope is None else scope), _inner(target))

    def __eq__(self, other: object) -> Any:
        return isinstance(other, ExprTree) and repr(self) == repr(other)

    def __repr__(self) -> str:
        return HTCONDOR.node(self._expr.tree)

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (str(self._expr),)


def _inner(ad: ClassAd | None) -> core.ClassAd | None:
    if ad is not None and not isinstance(ad, ClassAd):
        raise ClassAdTypeError(f"Expected a ClassAd, not a {type(ad).__name__}.")
    return None if ad is None else ad._ad


class ClassAd(MutableMapping[str, Any]):
    """A mapping whose names ignore case. It gives a constant as a value, else an `ExprTree`."""

    _expr_type: ClassVar[type[ExprTree]] = ExprTree
    _special: ClassVar[Any] = Value

    def __init__(self, input: str | Mapping[str, Any] | None = None) -> None:
        self._ad = core.ClassAd()
        if isinstance(input, str):
            with parse_errors():
                ads = formats.read_new(input)
            if len(ads) != 1:
                raise ClassAdParseError("Expected one ad in brackets; parseOne reads the rest.")
            self._ad.update(ads[0])
        elif isinstance(input, Mapping):
            self.update(input)
        elif input is not None:
            raise ClassAdTypeError(f"An ad is made from text or a mapping, not {input!r}.")

    @classmethod
    def _of(cls, attributes: Mapping[str, str]) -> Self:
        made = cls()
        made._ad = core.ClassAd(attributes)
        return made

    @classmethod
    def _from_value(cls, value: core.Value) -> Any:
        match value:
            case core.AbsTime(seconds):
                try:
                    return cls._from_time(datetime.fromtimestamp(seconds, UTC))
                except (ValueError, OverflowError):
                    raise ClassAdValueError(f"Python has no date for {seconds} s.") from None
            case core.RelTime(length):
                return float(length)
            case list():
                return [cls._from_value(item) for item in value]
            case core.ClassAd():
                return cls._from_nested(value.attributes())
            case core.UNDEFINED:
                return cls._special.Undefined
            case core.ERROR:
                return cls._special.Error
        return value

    @classmethod
    def _from_time(cls, moment: datetime) -> datetime:
        return moment

    @classmethod
    def _from_nested(cls, attributes: Mapping[str, str]) -> Mapping[str, Any]:
        return cls._of(attributes)

    @classmethod
    def _from_tree(cls, node: tree.Node, scope: ClassAd | None) -> Any:
        match node:
            case tree.Literal(value):
                return cls._from_value(value)
            case tree.ListLiteral(items):
                return [cls._from_tree(item, scope) for item in items]
            case tree.AdLiteral(attributes):
                return cls._from_nested({name: CANONICAL.node(each) for name, each in attributes})
            case tree.FunctionCall("absTime" | "real", (tree.Literal(str()),)):
                # Times and infinities have no other literal.
                return cls._from_value(core.Expr.from_tree(node).evaluate())
        return cls._expr_type._of(core.Expr.from_tree(node, tree.size(node)), scope)

    def _copy(self) -> core.ClassAd:
        with _changing:
            return core.ClassAd(dict(in_print_order(self._ad.own().items())))

    def _text(self, name: str) -> str:
        if not isinstance(name, str) or (text := self._ad.text(name)) is None:
            raise KeyError(name)
        return text

    def __getitem__(self, name: str) -> Any:
        return self._from_tree(load(self._text(name)).tree, self)

    def __setitem__(self, name: str, value: object) -> None:
        text = expression_text(value)
        with _changing:
            self._ad.set_text(_name(name), text)

    def __delitem__(self, name: str) -> None:
        with _changing:
            self._text(name)
            self._ad.delete(name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._ad

    def __iter__(self) -> Iterator[str]:
        return iter(self._copy().own_names())

    def __len__(self) -> int:
        return len(self._ad.own_names())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClassAd) and self._comparable() == other._comparable()

    def _comparable(self) -> dict[str, str]:
        return {name.lower(): HTCONDOR.member(text) for name, text in self._copy().own().items()}

    def __repr__(self) -> str:
        return HTCONDOR.value(self._copy())

    def __str__(self) -> str:
        texts = self._copy().own().items()
        return indented(tree.AdLiteral(tuple((name, load(text).tree) for name, text in texts)))

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (core.literal(self._copy()),)

    def lookup(self, attr: str) -> ExprTree:
        """The attribute as an expression, even if it is a constant."""
        return self._expr_type._of(load(self._text(attr)), self)

    def eval(self, attr: str) -> Any:
        """The attribute's value in this ad."""
        return self.lookup(attr).eval()

    def flatten(self, expr: ExprTree) -> Any:
        """The expression, with all that this ad can decide replaced by its value."""
        return self._from_tree(flattened(self._expr_type(expr)._expr.tree, self._copy()), self)

    def internalRefs(self, expr: ExprTree) -> list[str]:
        """The attributes of this ad that the expression reads, directly or through others."""
        internal, _ = spelled_references(self._ad, [str(self._expr_type(expr)._expr)])
        return sorted((name for name in internal.values() if name in self), key=str.lower)

    def externalRefs(self, expr: ExprTree) -> list[str]:
        """The attributes that the expression reads and this ad cannot supply."""
        internal, external = spelled_references(self._ad, [str(self._expr_type(expr)._expr)])
        missing = [name for name in internal.values() if name not in self]
        return sorted({*missing, *external.values()}, key=str.lower)

    def matches(self, ad: ClassAd) -> bool:
        """Whether this ad meets the `Requirements` of the other."""
        other = _inner(ad)
        return other is not None and core.is_true(other.evaluate("Requirements", self._ad))

    def symmetricMatch(self, ad: ClassAd) -> bool:
        return self.matches(ad) and ad.matches(self)

    def printOld(self) -> str:
        """A `Name = value` line for each attribute."""
        return formats.write_old(self._copy().own())

    def printJson(self) -> str:
        return formats.json_object(self._copy().own())

    formatOld = printOld
    formatJson = printJson


ExprTree._ad_type = ClassAd
