"""`$$(Name)`, `$$(Name:default)` and `$$([expression])`, filled in from the matched slot."""

import re

from ...shared.classad import (
    ERROR,
    UNDEFINED,
    Attributes,
    ClassAd,
    ClassAdSyntaxError,
    literal,
    parse,
)
from ...shared.errors import KunturError

_MACRO = re.compile(r"\$\$\((?:\[(?P<expression>.*?)\]|(?P<name>[\w.]+)(?::(?P<default>[^)]*))?)\)")
_RECORD_PREFIXES = ("match_exp_", "holdreason", "lastholdreason")


class ExpansionError(KunturError):
    pass


def uses_match_macros(attributes: Attributes) -> bool:
    return any("$$(" in text for text in attributes.values())


def expand_match_macros(job: ClassAd, slot: ClassAd) -> Attributes:
    """The job's string attributes that hold such macros, with them filled in."""
    expanded = {}
    for name, text in job.attributes().items():
        if "$$(" in text and not name.lower().startswith(_RECORD_PREFIXES):
            value = parse(text).constant
            if isinstance(value, str):
                expanded[name] = literal(_MACRO.sub(lambda macro: _fill(macro, job, slot), value))
    return expanded


def _fill(macro: re.Match[str], job: ClassAd, slot: ClassAd) -> str:
    if macro["name"] == "DOLLARDOLLAR":
        return "$$"
    try:
        if macro["name"]:
            value = parse(macro["name"]).evaluate(slot, job)
        else:
            value = parse(macro["expression"]).evaluate(job, slot)
    except ClassAdSyntaxError:
        value = ERROR
    if value is not UNDEFINED and value is not ERROR:
        return value if isinstance(value, str) else literal(value)
    if macro["default"] is not None:
        return macro["default"]
    inner = macro[0].removeprefix("$$")
    raise ExpansionError(f"Cannot expand $$ expression {inner}: {slot.string('Name')} lacks it.")
