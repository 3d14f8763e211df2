"""The syntax of `use CATEGORY : Name(arguments)`, which submit and configuration files share."""

import re
from collections.abc import Iterator

from .source import MacroError, excerpt

_TEMPLATE = re.compile(r"(\w++)\s*+(?:\(((?:[^()]|\([^()]*+\))*+)\))?[\s,]*+")
_ARGUMENT = re.compile(r"((?:\([^()]*+\)|[^,])*+),")
_PARAMETER = re.compile(r"\$\((\d{1,2})([+?#]?)(?::((?:[^()]|\([^()]*\))*))?\)")


def used_templates(text: str) -> Iterator[tuple[str, str, str]]:
    """The category, name and arguments of each template in the text that follows `use`."""
    category, _, rest = (part.strip() for part in text.partition(":"))
    position = 0
    while not position or position < len(rest):
        found = _TEMPLATE.match(rest, position)
        if not found:
            raise MacroError(f"expected `use CATEGORY : Name`, not `use {excerpt(text)}`")
        yield category, found[1], found[2] or ""
        position = found.end()


def with_arguments(template: str, arguments: str, *, required: bool = False) -> str:
    """Fill in `$(1)`, `$(1:default)`, `$(2+)`, `$(1?)`, `$(0)` and `$(0#)`.

    An argument that is missing and has no default is empty, unless arguments are `required`.
    """
    listed = _ARGUMENT.findall(f"{arguments},") if arguments.strip() else []

    def argument(parameter: re.Match[str]) -> str:
        number, sign, default = int(parameter[1]), parameter[2], parameter[3]
        to_the_end = number == 0 or sign in ("+", "#")
        given = listed[max(number - 1, 0) : None if to_the_end else number]
        value = ",".join(given).strip()
        if sign in ("?", "#"):
            return str(len(given) if sign == "#" else int(bool(value)))
        if required and not value and default is None:
            raise MacroError(f"the template needs an argument in place {number}")
        return value or with_arguments(default or "", arguments, required=required)

    return _PARAMETER.sub(argument, template)
