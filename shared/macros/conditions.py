"""`if`, `elif`, `else` and `endif`."""

import operator
import re

from ..version import HTCONDOR_VERSION
from .limits import MAX_NESTING
from .source import Line, Location, MacroError, excerpt
from .table import MacroTable

KEYWORDS = ("if", "elif", "else", "endif")

_WORDS = dict.fromkeys(["true", "t", "yes"], True) | dict.fromkeys(["false", "f", "no", ""], False)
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


def holds(condition: str, table: MacroTable) -> bool:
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
    return _WORDS.get(text.lower())


class _Block:
    def __init__(self, opened: Location, settled: bool) -> None:
        self.opened = opened
        self.settled = settled  # no later branch can run
        self.active = False
        self.has_else = False


class Branches:
    """The open `if` blocks of one file."""

    def __init__(self, table: MacroTable) -> None:
        self._table = table
        self._blocks: list[_Block] = []

    @property
    def active(self) -> bool:
        return not self._blocks or self._blocks[-1].active

    def follow(self, line: Line) -> None:
        keyword = line.keyword
        if keyword == "if":
            if len(self._blocks) == MAX_NESTING:
                raise MacroError(f"if is nested deeper than the limit of {MAX_NESTING}")
            self._blocks.append(_Block(line.location, settled=not self.active))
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
        block.active = not block.settled and (block.has_else or holds(line.rest, self._table))
        block.settled |= block.active

    def finish(self) -> None:
        if self._blocks:
            raise MacroError("this if has no endif", self._blocks[-1].opened)
