"""The ClassAd language: ads, expressions and their values.

`ad` has what most callers use. Text goes through `parser` to a `tree`, which `evaluator` compiles
and `unparse` writes back. `formats` reads and writes whole ads as files.
"""

from .ad import ClassAd, Expr, clauses, parse
from .analysis import references
from .parser import ClassAdSyntaxError
from .unparse import literal
from .values import ERROR, UNDEFINED, AbsTime, Attributes, RelTime, Value, is_true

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
