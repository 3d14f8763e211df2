"""Runs the statements that every dialect has."""

import os
import re

from .conditions import KEYWORDS, Branches
from .limits import MAX_INCLUDE_DEPTH, MAX_INCLUDES
from .pasted import misleading, with_cause
from .source import Line, Location, MacroError, Source, excerpt
from .table import MacroTable

_ASSIGNMENT = re.compile(r"([^\s=:@]++)\s*+(@?=)(.*)", re.DOTALL)
_NAME = re.compile(r"[\w./]+")
_INCLUDE = re.compile(
    r"(?P<optional>ifexists?\s*+)?(?P<command>command(?:\s++into\s++(?P<cache>[^:]++))?\s*+)?"
    r":(?P<target>.*)",
    re.IGNORECASE,
)


class Reader:
    """Reads sources into `table`, and gathers `warnings` for the caller to show."""

    def __init__(self, table: MacroTable) -> None:
        self.table = table
        self.warnings: list[str] = []
        self.depth = 0
        self._includes = 0

    def read(self, source: Source) -> None:
        if self.depth > MAX_INCLUDE_DEPTH:
            raise MacroError(
                f"includes are nested deeper than the limit of {MAX_INCLUDE_DEPTH}; "
                f"does {source.name} include itself?"
            )
        branches = Branches(self.table)
        self.depth += 1
        try:
            for line in source:
                try:
                    self._run(line, source, branches)
                except MacroError as error:
                    if not error.location:
                        error.problem = with_cause(error.problem, line.text)
                    raise error.at(line.location) from None
            branches.finish()
        finally:
            self.depth -= 1

    def assign(self, name: str, value: str, location: Location) -> None:
        if not _NAME.fullmatch(name):
            raise MacroError(f"{excerpt(name)!r} is not a valid name")
        self.table.define(name, value, location)

    def doubt(self, name: str, value: str) -> str | None:
        """Why a value may not mean what it seems to."""
        return misleading(f" {value}")

    def statement(self, line: Line, source: Source) -> None:
        """Handle a line that is none of the common statements."""
        raise MacroError(f"expected `name = value`, not `{excerpt(line.text)}`")

    def locate(self, name: str, source: Source) -> str:
        """The path of a file that `source` includes."""
        return name if self.table.directory == "." else os.path.join(self.table.directory, name)

    def _run(self, line: Line, source: Source, branches: Branches) -> None:
        if match := _ASSIGNMENT.fullmatch(line.text):
            name, sign, value = match.groups()
            value = _read_block(value.strip(), source) if sign == "@=" else value.strip()
            if branches.active:
                self.assign(self.table.expand(name), value, line.location)
                if sign == "=" and (cause := self.doubt(name, value)):
                    self.warnings.append(f"{line.location}: {name} = {excerpt(value)}: {cause}")
        elif line.keyword in KEYWORDS:
            branches.follow(line)
        elif not branches.active or not line.text:
            return
        elif line.keyword == "include":
            self._include(line.rest, source)
        elif line.keyword in ("error", "warning") and (match := re.match(r"\d*\s*:", line.rest)):
            message = self.table.expand(line.rest[match.end() :].strip())
            if line.keyword == "error":
                raise MacroError(message)
            self.warnings.append(f"{line.location}: {message}")
        else:
            self.statement(line, source)

    def _include(self, text: str, source: Source) -> None:
        match = _INCLUDE.fullmatch(text)
        if not match:
            raise MacroError("expected `include [ifexist] [command [into FILE]] : TARGET`")
        self._includes += 1
        if self._includes > MAX_INCLUDES:
            raise MacroError(f"more includes than the limit of {MAX_INCLUDES}")
        target = self.table.expand(match["target"]).strip()
        if match["cache"]:
            cache = self.locate(self.table.expand(match["cache"]).strip(), source)
            self.read(self._cached_output(target, cache))
        elif match["command"] or target.endswith("|"):
            self.read(Source.from_command(target.removesuffix("|"), self.table.directory))
        elif not match["optional"] or os.path.exists(self.locate(target, source)):
            self.read(Source.from_file(self.locate(target, source)))

    def _cached_output(self, command: str, cache: str) -> Source:
        if os.path.exists(cache):
            return Source.from_file(cache)
        output = Source.from_command(command, self.table.directory)
        try:
            with open(cache, "w", encoding="utf-8", errors="surrogateescape") as stream:
                stream.write(output.text)
        except OSError as error:
            raise MacroError(f"cannot write {cache}: {error.strerror}") from None
        return output


def _read_block(tag: str, source: Source) -> str:
    lines: list[str] = []
    for line in source:
        if line.text.partition("#")[0].rstrip() == f"@{tag}":
            return "\n".join(lines)
        lines.append(line.text)
    raise MacroError(f"the value opened by @={excerpt(tag)} has no closing @{excerpt(tag)}")
