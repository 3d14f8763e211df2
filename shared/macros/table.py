"""Stores macro definitions, and expands `$(references)` and `$FUNCTION(calls)` in text."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from .masking import EMPTY
from .source import (
    MAX_NESTING,
    MAX_REFERENCES_PER_VALUE,
    MAX_VALUE_CHARACTERS,
    Location,
    MacroError,
)

# `$$(...)` is expanded when the job is matched, so here it is only skipped.
_OPENING = re.compile(
    r"\$\$|\$(|ENV|INT|REAL|STRING|EVAL|SUBSTR|CHOICE|RANDOM_CHOICE|RANDOM_INTEGER"
    r"|BASENAME|DIRNAME|F(?i:[fpdnxbqauw]*))\("
)
_PARENTHESIS = re.compile(r"[()]")
NAME = re.compile(r"[\w./]+")


class MacroReference(NamedTuple):
    """`$(name)` or `$(name:default)`; the name may itself be built from macros."""

    name: "Template"
    default: "Template | None"
    key: str | None  # the name in lower case, if it is plain text


class MacroCall(NamedTuple):
    """`$FUNCTION(arguments)`."""

    function: str
    arguments: "Template"


Template = tuple[str | MacroReference | MacroCall, ...]


@lru_cache(maxsize=4096)
def parse_template(text: str) -> Template:
    """Split a value into plain text, references and calls.

    Whatever is not a well-formed macro, such as a shell's `$(date +%s)`, stays text.
    """
    return _parse(text, 0, len(text), _pair_parentheses(text), 0)


def unparse(template: Template) -> str:
    return "".join(map(_unparse_part, template))


def _unparse_part(part: str | MacroReference | MacroCall) -> str:
    if isinstance(part, str):
        return part
    if isinstance(part, MacroCall):
        return f"${part.function}({unparse(part.arguments)})"
    default = "" if part.default is None else f":{unparse(part.default)}"
    return f"$({unparse(part.name)}{default})"


def _pair_parentheses(text: str) -> dict[int, int]:
    closing: dict[int, int] = {}
    unclosed: list[int] = []
    for match in _PARENTHESIS.finditer(text):
        if match[0] == "(":
            unclosed.append(match.start())
        elif unclosed:
            closing[unclosed.pop()] = match.start()
    return closing


def _parse(text: str, start: int, end: int, closing: dict[int, int], depth: int) -> Template:
    if depth > MAX_NESTING:
        raise MacroError(f"macros are nested deeper than the limit of {MAX_NESTING}")
    parts: list[str | MacroReference | MacroCall] = []
    position = start
    while match := _OPENING.search(text, position, end):
        position = match.end()
        close = closing.get(position - 1)
        if match[1] is None or close is None:
            continue
        body = _parse(text, position, close, closing, depth + 1)
        parts.append(text[start : match.start()])
        if match[1]:
            parts.append(MacroCall(match[1], body))
        elif reference := _reference(body):
            parts.append(reference)
        else:
            parts += ["$(", *body, ")"]
        start = position = close + 1
    parts.append(text[start:end])
    return tuple(part for part in parts if part)


def _reference(body: Template) -> MacroReference | None:
    name: Template = body
    default = None
    for index, part in enumerate(body):
        if isinstance(part, str) and ":" in part:
            before, _, after = part.partition(":")
            name = (*body[:index], before) if before else body[:index]
            default = (after, *body[index + 1 :])
            break
    words = [part for part in name if isinstance(part, str)]
    if not name or not all(map(NAME.fullmatch, words)):
        return None
    return MacroReference(
        name, default, "".join(words).lower() if len(words) == len(name) else None
    )


class Definition:
    """A macro's unexpanded value, where it was set, and whether anything has read it."""

    __slots__ = ("location", "name", "used", "value")

    def __init__(self, name: str, value: str, location: Location | None = None) -> None:
        self.name = name
        self.value = value
        self.location = location
        self.used = False


class MacroTable:
    """Macros by name, ignoring case. Values are expanded when read, not when defined.

    `variables` holds values, under lower-case names, that change from one use to the next (a
    job's number, say) and hide definitions. `volatile` is set whenever an expansion reads one of
    them or draws a random number, which tells a caller that the result cannot be reused.
    """

    def __init__(self, environ: Mapping[str, str] | None = None, directory: str = ".") -> None:
        self.environ: Mapping[str, str] = os.environ if environ is None else environ
        self.directory = directory
        self.variables: dict[str, str] = {}
        self.variables_read: set[str] = set()
        self.volatile = False
        self._definitions: dict[str, Definition] = {}
        self._expanding: list[str] = []
        self._depth = 0
        self._references = 0

    def __iter__(self) -> Iterator[Definition]:
        return iter(self._definitions.values())

    def __contains__(self, name: str) -> bool:
        return self.definition(name) is not None

    def definition(self, name: str) -> Definition | None:
        """The macro's definition. Every look-up by name comes through here."""
        return self._definitions.get(name.lower())

    def define(self, name: str, value: str, location: Location | None = None) -> None:
        """Set a macro. Its own name in the value stands for the value that it had before."""
        key = name.lower()
        if "$" in value and key in value.lower():
            value = unparse(self._resolve_self(parse_template(value), key))
        _check_size(len(value))
        definition = Definition(name, value, location)
        if earlier := self._definitions.get(key):
            definition.used = earlier.used
        self._definitions[key] = definition

    def lookup(self, name: str) -> str | None:
        """The expanded value of a macro, or None if there is no such macro."""
        key = name.lower()
        value = self.variables.get(key)
        if value is not None:
            self.volatile = True
            self.variables_read.add(key)
            return self._expand_value(key, value) if "$" in value else value
        definition = self.definition(key)
        if definition is None:
            return "$" if key == "dollar" else None
        definition.used = True
        if "$" not in definition.value:
            return definition.value
        try:
            return self._expand_value(key, definition.value)
        except MacroError as error:
            raise error.at(definition.location) from None

    def expand(self, text: str) -> str:
        """Replace the macros in any text. Unknown ones are empty; `$$(...)` is left alone."""
        return self._render(parse_template(text)) if "$" in text else text

    def _expand_value(self, key: str, value: str) -> str:
        expanding = self._expanding
        if key in expanding:
            cycle = " -> ".join([*expanding[expanding.index(key) :], key])
            raise MacroError(f"a macro refers to itself: {cycle}")
        expanding.append(key)
        try:
            return self._render(parse_template(value))
        finally:
            expanding.pop()

    def _render(self, template: Template) -> str:
        if not self._depth:
            self._references = 0
        elif self._depth > MAX_NESTING:
            raise MacroError(f"macros are nested deeper than the limit of {MAX_NESTING}")
        self._depth += 1
        try:
            text = ""
            for part in template:
                if isinstance(part, str):
                    text += part
                else:
                    text += self._substitute(part)
                    _check_size(len(text))
            return text
        finally:
            self._depth -= 1

    def _substitute(self, part: MacroReference | MacroCall) -> str:
        self._references += 1
        if self._references > MAX_REFERENCES_PER_VALUE:
            raise MacroError(
                f"one value uses macros more than the limit of {MAX_REFERENCES_PER_VALUE} times"
            )
        if isinstance(part, MacroCall):
            from .functions import call  # most files need no functions, nor their imports

            return call(self, part.function, self._render(part.arguments))
        value = self.lookup(part.key or self._render(part.name))
        if part.default and (not value or value == EMPTY):
            return self._render(part.default)
        return value or ""

    def _resolve_self(self, template: Template, key: str) -> Template:
        parts: list[str | MacroReference | MacroCall] = []
        size = 0
        for part in template:
            resolved = part if isinstance(part, str) else self._resolve_part(part, key)
            size += len(resolved) if isinstance(resolved, str) else 0
            _check_size(size)
            parts.append(resolved)
        return tuple(parts)

    def _resolve_part(
        self, part: MacroReference | MacroCall, key: str
    ) -> str | MacroReference | MacroCall:
        if isinstance(part, MacroCall):
            subject = unparse(part.arguments).partition(",")[0].strip().lower()
            if subject == key and part.function not in ("ENV", "RANDOM_CHOICE"):
                return self._render((part,))
            return MacroCall(part.function, self._resolve_self(part.arguments, key))
        default = part.default and self._resolve_self(part.default, key)
        if part.key != key:
            return MacroReference(self._resolve_self(part.name, key), default, part.key)
        earlier = self.definition(key)
        return earlier.value if earlier and earlier.value else unparse(default or ())


def _check_size(characters: int) -> None:
    if characters > MAX_VALUE_CHARACTERS:
        raise MacroError(f"a value is larger than the limit of {MAX_VALUE_CHARACTERS >> 20} MiB")
