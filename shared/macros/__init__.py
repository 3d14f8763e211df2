"""The macro language that submit files and configuration files share.

    source     reads files and commands' output as logical lines; the limits; `MacroError`
    table      stores definitions, and expands `$(name)` on demand
    functions  `$ENV()`, `$INT()`, `$F()` and the rest
    reader     runs `name = value`, `name @=end`, `if`, `include`, `error` and `warning`
    use        the syntax of `use CATEGORY : Name(arguments)`
    masking    keeps data, such as a table's cells, from being read as syntax
    hints      guesses why a line does not mean what its author thinks

A dialect subclasses `MacroReader`. Its `statement` takes the lines that are left, such as `use` or
`queue`, and may take further lines from the `Source`. It may also override `assign` (to respell
names), `locate` (to find included files) and `MacroTable.definition` (to add defaults).
"""

from .reader import MacroReader
from .source import Location, MacroError, Source, SourceLine
from .table import Definition, MacroTable

__all__ = [
    "Definition",
    "Location",
    "MacroError",
    "MacroReader",
    "MacroTable",
    "Source",
    "SourceLine",
]
