"""Macro definitions, and their expansion."""

import os
from collections.abc import Iterator, Mapping

from .data import EMPTY
from .limits import MAX_NESTING, MAX_REFERENCES_PER_VALUE, MAX_VALUE_CHARACTERS
from .source import Location, MacroError
from .template import Call, Reference, Template, parse_template, unparse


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
        self.environ = os.environ if environ is None else environ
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
        """Every look-up by name comes through here."""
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

    def remove(self, name: str) -> None:
        self._definitions.pop(name.lower(), None)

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

    def _substitute(self, part: Reference | Call) -> str:
        self._references += 1
        if self._references > MAX_REFERENCES_PER_VALUE:
            raise MacroError(
                f"one value uses macros more than the limit of {MAX_REFERENCES_PER_VALUE} times"
            )
        if isinstance(part, Call):
            from .functions import call  # most files need no functions, nor their imports

            return call(self, part.function, self._render(part.arguments))
        value = self.lookup(part.key or self._render(part.name))
        if part.default and (not value or value == EMPTY):
            return self._render(part.default)
        return value or ""

    def _resolve_self(self, template: Template, key: str) -> Template:
        parts: list[str | Reference | Call] = []
        size = 0
        for part in template:
            resolved = part if isinstance(part, str) else self._resolve_part(part, key)
            size += len(resolved) if isinstance(resolved, str) else 0
            _check_size(size)
            parts.append(resolved)
        return tuple(parts)

    def _resolve_part(self, part: Reference | Call, key: str) -> str | Reference | Call:
        if isinstance(part, Call):
            subject = unparse(part.arguments).partition(",")[0].strip().lower()
            if subject == key and part.function not in ("ENV", "RANDOM_CHOICE"):
                return self._render((part,))
            return Call(part.function, self._resolve_self(part.arguments, key))
        default = part.default and self._resolve_self(part.default, key)
        if part.key != key:
            return Reference(self._resolve_self(part.name, key), default, part.key)
        earlier = self.definition(key)
        return earlier.value if earlier and earlier.value else unparse(default or ())


def _check_size(characters: int) -> None:
    if characters > MAX_VALUE_CHARACTERS:
        raise MacroError(f"a value is larger than the limit of {MAX_VALUE_CHARACTERS >> 20} MiB")
