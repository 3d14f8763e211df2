"""`Config`: a configuration that has been read, and the typed values of its settings."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeVar, cast

from ..macros import Definition, Location, MacroError
from ..macros.hints import pasted_character
from ..macros.source import excerpt
from . import settings
from .detected import DETECTED
from .setting import Setting, unexpanded
from .table import ConfigTable

T = TypeVar("T")

# A configuration with no such name has no site policy, and is spared the import of its readers.
_OF_SITE_POLICY = re.compile(
    r"ALLOW_|DENY_|SUBMIT_REQUIREMENT|JOB_TRANSFORM|SECURE_JOB|SSH_TO_JOB"
    r"|_(UNIVERSE|CONSTRAINT)$|COLLECTOR_REQUIREMENTS",
    re.IGNORECASE,
)


class ConfigError(MacroError):
    """A setting whose value is not of its kind."""


class Config:
    """The settings of one daemon or command, read as `config[SETTING]`.

    A value is expanded and converted when it is first asked for, so a command pays for few.
    """

    def __init__(
        self,
        table: ConfigTable,
        files: Sequence[str] = (),
        notices: Sequence[str] = (),
        host: str = "",
    ) -> None:
        """`host` is the submit host that these came from, if it is one that ssh reaches."""
        self.table = table
        self.host = host
        self.files = list(files)
        self._notices = notices
        self._values: dict[tuple[str, object], Any] = {}

    def __getitem__(self, setting: Setting[T]) -> T:
        key = setting.name, setting.kind
        if key not in self._values:
            self._values[key] = self._convert(setting)
        return cast(T, self._values[key])

    def members(self, family: Setting[T]) -> dict[str, T]:
        """The members of a family that have a value, by what stands for its placeholder."""
        found = {}
        for name in self._assigned_names():
            key = family.key_in(name)
            if key is not None and self.lookup(name):
                declaration = settings.find(name)
                if declaration is None or declaration.name == family.name:
                    found[key] = self[family.member(key)]
        return found

    def lookup(self, name: str) -> str | None:
        """The expanded text of any macro. As in HTCondor, an empty one is not defined."""
        return (self.table.lookup(name) or "").strip() or None

    def expand(self, text: str) -> str:
        return self.table.expand(text)

    def definition(self, name: str) -> Definition | None:
        """The unexpanded definition that is in force."""
        return self.table.assigned(name) or self.table.built_in(name)

    def source(self, name: str) -> Location | None:
        """The file and line that set `name`, or `<Environment>`, `<Detected>` or `<Default>`."""
        definition = self.definition(name)
        return definition.location if definition else None

    def is_set(self, setting: Setting[Any]) -> bool:
        """Whether a file or the environment gives the setting a value."""
        return bool(self.table.assigned(setting.name) and self.lookup(setting.name))

    def names(self) -> list[str]:
        """Every name that has a definition, in alphabetical order."""
        plain = [setting.name for setting in settings.declared().values() if not setting.is_family]
        names = [*DETECTED, *self.table.facts, *plain, *(each.name for each in self.table)]
        return sorted({name.upper(): name for name in names}.values(), key=str.upper)

    def check(self) -> None:
        """Raise for the first invalid value, whichever subsystem it is meant for."""
        for setting in settings.declared().values():
            if not setting.is_family and (setting.default or self.is_set(setting)):
                self[setting]
        for definition in self.table:
            declaration = settings.find(definition.name.rpartition(".")[2])
            declaration = declaration or settings.find(definition.name)
            name = self._without_own_prefix(definition.name)
            if declaration and declaration.kind is not unexpanded and self.lookup(name):
                self[Setting(name, declaration.kind, declaration.default)]
        if any(_OF_SITE_POLICY.search(definition.name) for definition in self.table):
            from .site_policy.access import AccessPolicy
            from .site_policy.job_rules import JobRules

            AccessPolicy(self.table)
            JobRules.read(self.table)

    @cached_property
    def warnings(self) -> list[str]:
        """The files' own warnings, then one for each line that has no effect."""
        from .unused import misleading_values, unused_warnings

        return [*self._notices, *misleading_values(self.table), *unused_warnings(self.table)]

    def _assigned_names(self) -> list[str]:
        names = [self._without_own_prefix(each.name) for each in self.table]
        return list({name.upper(): name for name in names}.values())

    def _without_own_prefix(self, name: str) -> str:
        prefix = f"{self.table.subsystem}."
        return name[len(prefix) :] if name.upper().startswith(prefix) else name

    def _convert(self, setting: Setting[T]) -> T:
        assigned = self.table.assigned(setting.name)
        if assigned:
            is_expanded = setting.kind is not unexpanded
            value = (self.lookup(setting.name) or "") if is_expanded else assigned.value
            try:
                return setting.kind(value)
            except ValueError as error:
                if value:  # an empty value that is of no use means the default
                    raise _invalid(assigned.name, value, error, assigned.location) from None
        detected = self.table.built_in(setting.name) if setting.name in DETECTED else None
        value = self.expand(detected.value if detected else setting.default).strip()
        try:
            return setting.kind(value)
        except ValueError as error:
            where = Location(f"the default `{setting.default}`")
            raise _invalid(setting.name, value, error, where) from None


def _invalid(name: str, value: str, error: ValueError, where: Location | None) -> ConfigError:
    hint = "; a comment needs a line of its own" if "#" in value else ""
    if cause := pasted_character(value):
        hint += f"; {cause}"
    return ConfigError(f"{name} is `{excerpt(value)}`: {error}{hint}", where)
