"""The built-in functions, a family to a module. Importing a family declares its functions."""

from . import (  # noqa: F401
    conversions,
    environments,
    lists,
    numbers,
    reflection,
    regexps,
    string_lists,
    strings,
    times,
    versions,
)
from .registry import compile_call

__all__ = ["compile_call"]
