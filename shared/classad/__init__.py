"""The ClassAd language: ads, expressions and their values."""

from .ad import Attributes, ClassAd
from .analysis import clauses, references
from .expr import Expr, parse
from .lexer import ClassAdSyntaxError
from .unparse import literal
from .values import ERROR, UNDEFINED, AbsTime, RelTime, Value, is_true

__all__ = [
    "ERROR",
    "UNDEFINED",
    "AbsTime",
    "Attributes",
    "ClassAd",
    "ClassAdSyntaxError",
    "Expr",
    "RelTime",
    "Value",
    "clauses",
    "is_true",
    "literal",
    "parse",
    "references",
]
