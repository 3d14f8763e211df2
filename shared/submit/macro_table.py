"""The macros of one submit description, and warnings about those that were never used."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..config import Config
from ..macros import Definition, Location, MacroTable
from ..macros.hints import closest_name
from ..macros.source import excerpt
from ..macros.table import NAME, MacroCall, MacroReference, Template, parse_template
from .keys import BY_NAME, SubmitKey
from .values import SubmitError

_ATTRIBUTE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_FROM_CONFIG = ("arch", "opsys", "opsysandver", "opsysmajorver", "opsysver", "spool")
_DEFINED_LATER = ("cluster", "clusterid", "node", "dollar")  # built in, but not from the start
_NOT_RESOURCES = ("request_mem", "request_dsik", "request_cups")  # common misspellings

_MAX_WARNINGS = 50


def macro_name(name: str) -> str:
    """The checked name of a macro. `+Name` becomes `MY.Name`, which sets the attribute `Name`."""
    if name.startswith("+"):
        name = f"MY.{name[1:]}"
    valid = _ATTRIBUTE.fullmatch(name[3:]) if name[:3].lower() == "my." else NAME.fullmatch(name)
    if not valid:
        raise SubmitError(f"{excerpt(name)!r} is not a valid name")
    return name


class SubmitTable(MacroTable):
    """A description's macros, with built-in ones such as `$(Process)`.

    It classifies each name as it is set, so that no job has to scan them all.
    """

    def __init__(self, config: Config, environ: Mapping[str, str], directory: str) -> None:
        super().__init__(environ, directory)
        self.direct_keys: dict[SubmitKey[Any], None] = {}
        self.attributes: dict[str, str] = {}  # each maps a macro's name to what it sets
        self.resources: dict[str, str] = {}
        self.config = config
        self.names_read: set[str] = set()  # whether or not they have a value
        self._built_in: dict[str, Definition] = {}
        now = time.localtime()
        self.provide(
            Process="0",
            ProcId="0",
            Step="0",
            Row="0",
            ItemIndex="0",
            JobId="$(ClusterId).$(ProcId)",
            IsLinux="1",
            IsWindows="0",
            SUBMIT_TIME=str(int(time.mktime(now))),
            YEAR=str(now.tm_year),
            MONTH=f"{now.tm_mon:02}",
            DAY=f"{now.tm_mday:02}",
        )

    def provide(self, **values: str) -> None:
        """Set built-in macros, which a description's own definitions hide."""
        for name, value in values.items():
            self._built_in[name.lower()] = Definition(name, value)

    def is_assigned(self, name: str) -> bool:
        return super().definition(name) is not None

    def references(self) -> dict[str, bool]:
        """The names that definitions refer to, and whether one of them needs a value for it."""
        found: dict[str, bool] = {}
        for definition in self:
            for name, required in _references(parse_template(definition.value)):
                found[name] = required or found.get(name, False)
        return found

    def unexpanded(self) -> dict[str, object]:
        """Each macro's value as it was written, or True for a variable, which has no one value."""
        definitions = self._built_in | self._definitions
        values: dict[str, object] = {key: each.value for key, each in definitions.items()}
        return values | dict.fromkeys(self.variables, True)

    def mark_used(self, keys: set[str]) -> None:
        for key in keys & self._definitions.keys():
            self._definitions[key].used = True

    def mentions(self, text: str) -> bool:
        return any(text.lower() in definition.value.lower() for definition in self)

    def knows(self, name: str) -> bool:
        """Whether a macro has a value by the time that jobs are made."""
        return name in self or name.lower() in _DEFINED_LATER

    def definition(self, name: str) -> Definition | None:
        self.names_read.add(key := name.lower())
        found = self._definitions.get(key) or self._built_in.get(key)
        if found is None and key in _FROM_CONFIG:
            value = self.config.lookup(name) or ""
            # A laptop's host must not make a path of `bin/$(Arch)` lead elsewhere.
            return Definition(name, re.sub(r"\W", "_", value) if self.config.host else value)
        return found

    def define(self, name: str, value: str, location: Location | None = None) -> None:
        name = macro_name(name)
        super().define(name, value, location)
        self.declare(name)

    def declare(self, name: str) -> None:
        """Note a name that has a value, from a definition or a queue statement."""
        lower = name.lower()
        if key := BY_NAME.get(lower):
            if key.direct:
                self.direct_keys[key] = None
        elif lower.startswith("my."):
            self.attributes.setdefault(lower, name[3:])
        elif lower.startswith("request_") and is_resource(lower):
            self.resources.setdefault(lower, name.partition("_")[2])


def _references(template: Template) -> Iterator[tuple[str, bool]]:
    for part in template:
        if isinstance(part, MacroReference):
            if part.key:
                yield part.key, part.default is None
            yield from _references(part.name)
            yield from ((name, False) for name, _ in _references(part.default or ()))
        elif isinstance(part, MacroCall):
            first = next(iter(part.arguments), None)
            if isinstance(first, str) and part.function != "ENV":  # a name, or else plain text
                yield first.partition(",")[0].strip().lower(), False
            yield from _references(part.arguments)


def is_resource(lower: str) -> bool:
    """Whether `request_x` asks for a custom resource, rather than misspells a standard one."""
    standard = ("cpus", "gpus", "memory", "disk")
    resource = lower.removeprefix("request_")
    return (
        _ATTRIBUTE.fullmatch(resource) is not None
        and lower not in _NOT_RESOURCES
        and not closest_name(resource, standard, 0.8)
    )


def unused_warnings(table: SubmitTable, variables: Iterable[tuple[str, Location]]) -> Iterator[str]:
    """Warnings about lines that had no effect, which are usually misspelt keys."""
    unused = [
        (macro.name, f"the line '{macro.name} = {excerpt(macro.value)}'", macro.location)
        for macro in table
        if macro.value and not macro.used and macro.name.lower() not in table.variables_read
    ]
    unused += [
        (name, f"the queue variable '{name}'", location)
        for name, location in variables
        if name.lower() not in table.variables_read
    ]
    for name, subject, location in unused[:_MAX_WARNINGS]:
        place = f"{location}: " if location else ""
        yield f"{place}{subject} was unused by condor_submit. {_suggestion(name.lower())}"
    if len(unused) > _MAX_WARNINGS:
        yield f"{len(unused) - _MAX_WARNINGS} more lines were unused by condor_submit."


def _suggestion(name: str) -> str:
    if name in BY_NAME:
        return "It has no effect on this job."
    likely = closest_name(name, BY_NAME, 0.75)
    return f"Did you mean {BY_NAME[likely].name}?" if likely else "Is it a typo?"
