"""The built-in functions, a family to a module. Importing a family declares its functions."""

from .registry import compile_call

__all__ = ["compile_call"]
