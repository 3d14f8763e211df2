"""The macro language that submit files and configuration share.

`Reader` runs a `Source` line by line. It handles `name = value`, `name @=end`, `if`, `include`,
`error` and `warning` itself and stores definitions, unexpanded, in a `MacroTable`, which expands
them on demand. A dialect subclasses `Reader` and takes the lines that are left:

    class ConfigReader(Reader):
        def statement(self, line: Line, source: Source) -> None:
            if line.keyword == "use":
                self.read(Source(template_for(line.rest), name=line.text))
            else:
                super().statement(line, source)  # a syntax error

    table = MacroTable()
    ConfigReader(table).read(Source.from_file("condor_config"))
    table.lookup("LOG")  # expanded text, or None

A statement that spans lines, such as `queue ... from (`, takes them from `source`. A dialect may
also override `Reader.assign` (to respell names), `Reader.locate` (where an included file is) and
`MacroTable.definition` (to add defaults or prefixed names). Every failure is a `MacroError`.
"""

from .reader import Reader
from .source import Line, Location, MacroError, Source
from .table import Definition, MacroTable

__all__ = ["Definition", "Line", "Location", "MacroError", "MacroTable", "Reader", "Source"]
