"""The macros of a configuration: what was set, over what is detected, over the defaults."""

from collections.abc import Mapping

from ..durations import DurationError, parse_duration
from ..macros import Definition, Location, MacroError, MacroTable
from . import settings
from .detected import DETECTED
from .settings import pool

DEFAULT = Location("<Default>")
FOUND = Location("<Detected>")
ENVIRONMENT = Location("<Environment>")

# Most defaults refer only to these, which spares a command the import of every part's settings.
_POOL_SETTINGS = {setting.name: setting for setting in settings.declared_in(pool)}
# These become parts of policy expressions, so a duration in one is turned into seconds at once.
POLICY_TIMES = frozenset(
    {"maxjobretirementtime", "machinemaxvacatetime", "max_job_runtime"}
    | {"startidletime", "continueidletime", "maxsuspendtime", "maxvacatetime"}
)


class ConfigTable(MacroTable):
    """Macros as one subsystem sees them: for the schedd, `SCHEDD.NAME` hides `NAME`."""

    def __init__(self, subsystem: str, environ: Mapping[str, str]) -> None:
        super().__init__(environ)
        self.subsystem = subsystem.upper()
        self.facts = {"SUBSYSTEM": self.subsystem}
        self._hiding: set[str] = set()

    def definition(self, name: str) -> Definition | None:
        return super().definition(name) or self.built_in(name)

    def define(self, name: str, value: str, location: Location | None = None) -> None:
        if name.rpartition(".")[2].lower() in POLICY_TIMES:
            try:
                seconds = parse_duration(value)
            except DurationError as error:
                raise MacroError(f"{name} is `{value}`: {error}", location) from None
            value = value if seconds is None else str(seconds)
        super().define(name, value, location)

    def lookup(self, name: str) -> str | None:
        prefixed = f"{self.subsystem}.{name}".lower()
        if prefixed in self._hiding or not super().definition(prefixed):
            return super().lookup(name)
        # Inside `SCHEDD.NAME = $(NAME) more`, the plain name means the plain definition.
        self._hiding.add(prefixed)
        try:
            return super().lookup(prefixed)
        finally:
            self._hiding.remove(prefixed)

    def assigned(self, name: str) -> Definition | None:
        """The definition from a file or the environment that this subsystem goes by."""
        return super().definition(f"{self.subsystem}.{name}") or super().definition(name)

    def built_in(self, name: str) -> Definition | None:
        """What `name` is when nothing sets it."""
        key = name.upper()
        if key in self.facts or key in DETECTED:
            fact = self.facts[key] if key in self.facts else str(DETECTED[key](self))
            return Definition(key, fact.replace("$", "$(DOLLAR)"), FOUND)
        setting = _POOL_SETTINGS.get(key) or settings.declared().get(key)
        return Definition(setting.name, setting.default, DEFAULT) if setting else None
