"""`use CATEGORY : Name(arguments)`: named groups of settings."""

import re
from collections.abc import Iterator

from ..macros.source import excerpt
from .config import ConfigError
from .policies import FEATURES, POLICIES

# `$(1:x)` is the first argument or else x; `$(2+:x)` is the second and all after it.
# `$(1)` must be given.
TEMPLATES: dict[str, dict[str, dict[str, str]]] = {
    "ROLE": {"Personal": {"CONDOR_HOST": "$(FULL_HOSTNAME)"}},
    "FEATURE": {
        "PartitionableSlot": {
            "NUM_SLOTS_TYPE_$(1:1)": "1",
            "SLOT_TYPE_$(1:1)": "$(2+:100%)",
            "SLOT_TYPE_$(1:1)_PARTITIONABLE": "true",
        },
        "StaticSlots": {
            "NUM_SLOTS_TYPE_$(1:1)": "$(2:$(NUM_CPUS))",
            "SLOT_TYPE_$(1:1)": "$(3+:auto)",
            "SLOT_TYPE_$(1:1)_PARTITIONABLE": "false",
        },
        "GPUs": {"STARTD_DETECT_GPUS": "-properties $(1+:) $(GPU_DISCOVERY_EXTRA)"},
        **FEATURES,
    },
    "POLICY": POLICIES,
    "SECURITY": {},
}

_PARAMETER = re.compile(r"\$\((\d)(\+?)(?::((?:[^()]|\([^()]*\))*))?\)")
_USE = re.compile(r"(\w++)\s*+(?:\(((?:[^()]|\([^()]*+\))*+)\))?[\s,]*+")


def category(name: str) -> dict[str, dict[str, str]]:
    if name.upper() not in TEMPLATES:
        known = ", ".join(TEMPLATES)
        raise ConfigError(f"`{excerpt(name)}` is not a category of template; they are {known}")
    return TEMPLATES[name.upper()]


def template(category_name: str, name: str) -> dict[str, str]:
    templates = category(category_name)
    for known, lines in templates.items():
        if known.lower() == name.lower():
            return lines
    offered = f"; it has {', '.join(templates)}" if templates else ""
    wanted = f"{category_name.upper()} : {excerpt(name)}"
    raise ConfigError(f"Kuntur has no template `use {wanted}`{offered}")


def expand_use(text: str) -> Iterator[tuple[str, str]]:
    """The names and values that the text after `use` stands for."""
    category_name, _, rest = (part.strip() for part in text.partition(":"))
    position = 0
    while not position or position < len(rest):
        found = _USE.match(rest, position)
        if not found:
            raise ConfigError(f"expected `use CATEGORY : Name`, not `use {excerpt(text)}`")
        arguments = (found[2] or "").split(",")
        for name, value in template(category_name, found[1]).items():
            yield _fill(name, arguments), _fill(value, arguments)
        position = found.end()


def _fill(text: str, arguments: list[str]) -> str:
    def argument(parameter: re.Match[str]) -> str:
        number = int(parameter[1])
        given = arguments[number - 1 : None if parameter[2] else number]
        value = ",".join(given).strip() or parameter[3]
        if value is None:
            raise ConfigError(f"the template needs an argument in place {number}")
        return value

    return _PARAMETER.sub(argument, text)
