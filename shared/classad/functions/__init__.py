"""The built-in functions, a family to a module. Each is declared with `calls.builtin`."""

from ..calls import BUILTINS
from . import conversions, environments, lists, regexps, strings, times  # noqa: F401

__all__ = ["BUILTINS"]  # which is complete once the families have been imported
