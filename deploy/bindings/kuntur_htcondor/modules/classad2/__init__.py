"""ClassAds, with the interface of version 2 of HTCondor's Python bindings."""

from kuntur.shared.version import HTCONDOR_VERSION

from ._ad import ClassAd, ExprTree, Value
from ._errors import ClassAdException
from ._parsing import Parser, ParserType, lastError, parseAds, parseNext, parseOne, quote, unquote

__all__ = [
    "ClassAd",
    "ClassAdException",
    "ExprTree",
    "Parser",
    "ParserType",
    "Value",
    "lastError",
    "parseAds",
    "parseNext",
    "parseOne",
    "quote",
    "unquote",
    "version",
]


def version() -> str:
    """The HTCondor release whose language this is."""
    return HTCONDOR_VERSION
