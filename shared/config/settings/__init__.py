"""Declares every setting, with its kind and default, in a module for each part of Kuntur.

Code reads one as `config[startd.NUM_CPUS]`. The tables of docs/reference/settings.md are generated
from these modules: the docstring below a setting is its description, and a `## Heading` comment
above one starts a section.
"""

import os
import re
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from ..setting import Setting


def parts() -> list[ModuleType]:
    """The modules of this package. They are found by listing it, so a new one needs no entry."""
    names = sorted(name[:-3] for name in os.listdir(__path__[0]) if name.endswith(".py"))
    return [import_module(f".{name}", __name__) for name in names if not name.startswith("_")]


def declared_in(part: ModuleType) -> list[Setting[Any]]:
    return [value for value in vars(part).values() if isinstance(value, Setting)]


@cache
def declared() -> dict[str, Setting[Any]]:
    """Every setting and family, by its name in upper case."""
    return {setting.name.upper(): setting for part in parts() for setting in declared_in(part)}


def find(name: str) -> Setting[Any] | None:
    """The declaration that covers `name`: its own, or else the most specific family's."""
    if setting := declared().get(name.upper()):
        return setting
    if for_slots := re.fullmatch(r"SLOT(?:_TYPE_)?[0-9]+_(.*)", name.upper()):
        from .policy import EXPRESSIONS

        if (setting := declared().get(for_slots[1])) in EXPRESSIONS.values():
            return setting
    matching = [family for family in _families() if family.key_in(name) is not None]
    return max(matching, key=lambda family: len(family.name), default=None)


@cache
def _families() -> list[Setting[Any]]:
    return [setting for setting in declared().values() if setting.is_family]
