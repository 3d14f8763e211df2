"""A key's value as a format, which is filled in much faster than its macros are expanded."""

from ..macros import MacroTable
from ..macros.template import Reference, parse_template


def stencil(table: MacroTable, name: str) -> str | None:
    """A format for `% table.variables`; None if the macro needs more than to be filled in.

    The macro has just been expanded, so it is within the limits. A variable's own macros are left
    in the result as they stand.
    """
    key = name.lower()
    if key in table.variables:
        return f"%({key})s"
    definition = table.definition(key)
    if definition is None:
        return "$" if key == "dollar" else ""
    whole = ""
    for part in parse_template(definition.value):
        if isinstance(part, str):
            whole += part.replace("%", "%%")
        elif not (isinstance(part, Reference) and part.key and part.default is None):
            return None
        elif (inner := stencil(table, part.key)) is not None:
            whole += inner
        else:
            return None
    return whole
