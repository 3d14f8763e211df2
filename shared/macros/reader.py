"""Runs the statements that submit and configuration files share: assignment, `if`, `include`."""

import operator
import os
import re

from ..version import HTCONDOR_VERSION
from .hints import likely_mistake, with_hint
from .source import (
    MAX_INCLUDE_DEPTH,
    MAX_INCLUDES,
    MAX_NESTING,
    Location,
    MacroError,
    Source,
    SourceLine,
    excerpt,
)
from .table import NAME, MacroTable

BOOLEAN_WORDS = {"true": True, "t": True, "yes": True, "false": False, "f": False, "no": False}

_ASSIGNMENT = re.compile(r"([^\s=:@]++)\s*+(@?=)(.*)", re.DOTALL)
_INCLUDE = re.compile(
    r"(?P<optional>ifexists?\s*+)?(?P<command>command(?:\s++into\s++(?P<cache>[^:]++))?\s*+)?"
    r":(?P<target>.*)",
    re.IGNORECASE,
)
_IF_KEYWORDS = ("if", "elif", "else", "endif")
_DEFINED = re.compile(r"defined(?:\s+(.*))?", re.IGNORECASE | re.DOTALL)
_VERSION = re.compile(r"version\s*([<>=!]=|[<>=])\s*(\d{1,9}(?:\.\d{1,9}){1,2})", re.IGNORECASE)
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}


def _evaluate_condition(condition: str, table: MacroTable) -> bool:
    if not condition:
        raise MacroError("the condition is missing")
    text = table.expand(condition).strip()
    answer = _simple_test(text.removeprefix("!").strip(), table)
    if answer is not None:
        return answer != text.startswith("!")
    from .functions import evaluate

    value = evaluate(text)
    if not isinstance(value, int | float):
        raise MacroError(f"`{excerpt(text)}` is not a valid if condition")
    return bool(value)


def _simple_test(text: str, table: MacroTable) -> bool | None:
    if match := _DEFINED.fullmatch(text):
        name = match[1] or ""
        if not re.fullmatch(r"[A-Za-z_][\w./]*", name) or name.lower() in ("true", "false"):
            return bool(name)  # `defined $(X)` asks whether X expands to anything
        if definition := table.definition(name):
            definition.used = True
        return bool(table.variables.get(name.lower()) or (definition and definition.value))
    if match := _VERSION.fullmatch(text):
        wanted = [int(number) for number in match[2].split(".")]
        ours = [int(number) for number in HTCONDOR_VERSION.split(".")]
        return bool(_COMPARISONS[match[1]](ours[: len(wanted)], wanted))
    return BOOLEAN_WORDS.get(text.lower()) if text else False


class _IfBlock:
    """The state of one `if` ... `endif`."""

    def __init__(self, opened: Location, is_decided: bool) -> None:
        self.opened = opened
        self.is_decided = is_decided  # no later branch can run
        self.active = False
        self.has_else = False


class _IfStack:
    """The open `if` blocks of one file."""

    def __init__(self, table: MacroTable) -> None:
        self._table = table
        self._blocks: list[_IfBlock] = []

    @property
    def active(self) -> bool:
        return not self._blocks or self._blocks[-1].active

    def apply(self, line: SourceLine) -> None:
        """Apply an `if`, `elif`, `else` or `endif` line."""
        keyword = line.keyword
        if keyword == "if":
            if len(self._blocks) == MAX_NESTING:
                raise MacroError(f"if is nested deeper than the limit of {MAX_NESTING}")
            self._blocks.append(_IfBlock(line.location, is_decided=not self.active))
        elif not self._blocks:
            raise MacroError(f"{keyword} without if")
        if keyword in ("else", "endif") and line.rest and not line.rest.startswith("#"):
            hint = "; write elif" if line.rest.lower().startswith("if") else ""
            raise MacroError(f"unexpected `{excerpt(line.rest)}` after {keyword}{hint}")
        block = self._blocks[-1]
        if keyword == "endif":
            self._blocks.pop()
            return
        if block.has_else:
            raise MacroError(f"{keyword} after else")
        block.has_else = keyword == "else"
        block.active = not block.is_decided and (
            block.has_else or _evaluate_condition(line.rest, self._table)
        )
        block.is_decided |= block.active

    def finish(self) -> None:
        if self._blocks:
            raise MacroError("this if has no endif", self._blocks[-1].opened)


class MacroReader:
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
        branches = _IfStack(self.table)
        self.depth += 1
        try:
            for line in source:
                try:
                    self._run(line, source, branches)
                except MacroError as error:
                    if not error.location:
                        error.problem = with_hint(error.problem, line.text)
                    raise error.at(line.location) from None
            branches.finish()
        finally:
            self.depth -= 1

    def assign(self, name: str, value: str, location: Location) -> None:
        if not NAME.fullmatch(name):
            raise MacroError(f"{excerpt(name)!r} is not a valid name")
        self.table.define(name, value, location)

    def value_warning(self, name: str, value: str) -> str | None:
        """A warning if the value may not mean what it seems to."""
        return likely_mistake(f" {value}")

    def statement(self, line: SourceLine, source: Source) -> None:
        """Handle a line that is none of the common statements."""
        raise MacroError(f"expected `name = value`, not `{excerpt(line.text)}`")

    def locate(self, name: str, source: Source) -> str:
        """The path of a file that `source` includes."""
        return name if self.table.directory == "." else os.path.join(self.table.directory, name)

    def count_include(self) -> None:
        self._includes += 1
        if self._includes > MAX_INCLUDES:
            raise MacroError(f"more includes than the limit of {MAX_INCLUDES}")

    def _run(self, line: SourceLine, source: Source, branches: _IfStack) -> None:
        if match := _ASSIGNMENT.fullmatch(line.text):
            name, sign, value = match.groups()
            value = _read_block(value.strip(), source) if sign == "@=" else value.strip()
            if branches.active:
                self.assign(self.table.expand(name), value, line.location)
                if sign == "=" and (cause := self.value_warning(name, value)):
                    self.warnings.append(f"{line.location}: {name} = {excerpt(value)}: {cause}")
        elif line.keyword in _IF_KEYWORDS:
            branches.apply(line)
        elif not branches.active or not line.text:
            return
        elif line.keyword == "include":
            self.include(line.rest, source)
        elif line.keyword in ("error", "warning") and (match := re.match(r"\d*\s*:", line.rest)):
            message = self.table.expand(line.rest[match.end() :].strip())
            if line.keyword == "error":
                raise MacroError(message)
            self.warnings.append(f"{line.location}: {message}")
        else:
            self.statement(line, source)

    def include(self, text: str, source: Source) -> None:
        match = _INCLUDE.fullmatch(text)
        if not match:
            raise MacroError("expected `include [ifexist] [command [into FILE]] : TARGET`")
        self.count_include()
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
