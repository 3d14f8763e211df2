"""The macros of one submit description."""

import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

from ..config import Config
from ..macros import Definition, Location, MacroTable
from ..macros.source import excerpt
from ..macros.template import Call, Reference, Template, parse_template
from .keys import BY_NAME, Key
from .values import SubmitError

_NAME = re.compile(r"[\w./]+")
_ATTRIBUTE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_FROM_CONFIG = ("arch", "opsys", "opsysandver", "opsysmajorver", "opsysver", "spool")
_LATER = ("cluster", "clusterid", "node", "dollar")  # built in, but not defined from the start
_NOT_RESOURCES = ("request_mem", "request_dsik", "request_cups")  # slips of the pen


def macro_name(name: str) -> str:
    """`+Name` and `MY.Name` are one macro, which becomes the attribute `Name`."""
    if name.startswith("+"):
        name = f"MY.{name[1:]}"
    valid = _ATTRIBUTE.fullmatch(name[3:]) if name[:3].lower() == "my." else _NAME.fullmatch(name)
    if not valid:
        raise SubmitError(f"{excerpt(name)!r} is not a valid name")
    return name


class SubmitTable(MacroTable):
    """Adds the built-in macros, and sorts names as they are set so that no job has to scan."""

    def __init__(self, config: Config, environ: Mapping[str, str], directory: str) -> None:
        super().__init__(environ, directory)
        self.direct_keys: dict[Key[Any], None] = {}
        self.attributes: dict[str, str] = {}  # each maps a macro's name to what it sets
        self.resources: dict[str, str] = {}
        self._config = config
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

    def mentions(self, text: str) -> bool:
        return any(text.lower() in definition.value.lower() for definition in self)

    def knows(self, name: str) -> bool:
        """Whether a macro has a value by the time that jobs are made."""
        return name in self or name.lower() in _LATER

    def definition(self, name: str) -> Definition | None:
        key = name.lower()
        found = self._definitions.get(key) or self._built_in.get(key)
        if found is None and key in _FROM_CONFIG:
            return Definition(name, self._config.lookup(name) or "")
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
        if isinstance(part, Reference):
            if part.key:
                yield part.key, part.default is None
            yield from _references(part.name)
            yield from ((name, False) for name, _ in _references(part.default or ()))
        elif isinstance(part, Call):
            first = next(iter(part.arguments), None)
            if isinstance(first, str) and part.function != "ENV":  # a name, or else plain text
                yield first.partition(",")[0].strip().lower(), False
            yield from _references(part.arguments)


def is_resource(lower: str) -> bool:
    """Whether `request_x` asks for a custom resource, rather than misspells a standard one."""
    from difflib import get_close_matches

    standard = ("cpus", "gpus", "memory", "disk")
    resource = lower.removeprefix("request_")
    return (
        _ATTRIBUTE.fullmatch(resource) is not None
        and lower not in _NOT_RESOURCES
        and not get_close_matches(resource, standard, 1, 0.8)
    )
