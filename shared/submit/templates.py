"""Submit templates: lines from the pool's configuration that `use TEMPLATE : Name` brings in."""

import re

from ..config import Config
from ..config.settings import submit as settings
from ..macros import Location, MacroReader, Source, SourceLine
from ..macros.source import excerpt
from ..macros.use import used_templates, with_arguments
from .macro_table import SubmitTable, macro_name
from .values import SubmitError

_REFERENCE = re.compile(r"(?<!\$)\$\(([A-Za-z_][\w.]*)(?::[^()]*)?\)")


class TemplateReader(MacroReader):
    """A reader of submit descriptions that knows `use`. A subclass adds `queue` to `statement`."""

    def __init__(self, table: SubmitTable) -> None:
        super().__init__(table)
        self._config = table.config

    def statement(self, line: SourceLine, source: Source) -> None:
        if line.keyword != "use":
            return super().statement(line, source)
        outermost = str(line.location).partition(": template ")[0]
        # The arguments stay unexpanded, since a macro in one may differ from job to job.
        for category, name, arguments in list(used_templates(line.rest)):
            if category.upper() != "TEMPLATE":
                raise SubmitError(
                    f"a submit file has `use TEMPLATE : Name`, not `use {excerpt(category)}`"
                )
            self.count_include()
            text = with_arguments(_template_text(name, self._config), arguments)
            self._read_template(text, f"{outermost}: template {name}", arguments)
        return None

    def _read_template(self, text: str, name: str, arguments: str) -> None:
        reader = _HostTemplateReader(self, arguments) if self._config.host else self
        reader.read(Source(text, name))


class _HostTemplateReader(TemplateReader):
    """Reads a host's template on a laptop. It reaches no variable or program there."""

    def __init__(self, outer: TemplateReader, arguments: str) -> None:
        assert isinstance(outer.table, SubmitTable)
        super().__init__(outer.table)
        self.warnings = outer.warnings
        self._outer = outer
        self._arguments = arguments  # the user's own, also within a template that this one uses

    def read(self, source: Source) -> None:
        for line in Source(source.text, source.name):
            self._refuse_variables(line.text)
        super().read(source)

    def assign(self, name: str, value: str, location: Location) -> None:
        from .host_templates import may_set

        if not may_set(name, value, self._arguments):
            raise self._refusal(f"set {name} = {excerpt(value)}")
        self._outer.assign(name, value, location)
        if whole := self.table.definition(macro_name(name)):  # which has its earlier value too
            self._refuse_variables(whole.value)

    def value_warning(self, name: str, value: str) -> str | None:
        return self._outer.value_warning(name, value)

    def include(self, text: str, source: Source) -> None:
        raise self._refusal("use include")

    def _read_template(self, text: str, name: str, arguments: str) -> None:
        self.read(Source(text, name))

    def _refuse_variables(self, text: str) -> None:
        if "$env" in text.lower():
            raise self._refusal("use $ENV")

    def _refusal(self, action: str) -> SubmitError:
        return SubmitError(
            f"a template of {self._config.host} cannot {action} on this computer. If you trust "
            "it, copy its lines into your submit file; condor_config_val -dump TEMPLATE shows them"
        )


def _template_text(name: str, config: Config) -> str:
    """A template's lines. The pool's settings are filled in, and other macros left to the job."""
    names = config[settings.SUBMIT_TEMPLATE_NAMES]
    if name.lower() not in map(str.lower, names):
        offered = f"the pool has {', '.join(names)}" if names else "the pool has none"
        raise SubmitError(
            f"there is no submit template {excerpt(name)}; {offered} (SUBMIT_TEMPLATE_NAMES)"
        )
    setting = settings.SUBMIT_TEMPLATE.member(name)
    if not config[setting]:
        raise SubmitError(f"SUBMIT_TEMPLATE_NAMES lists {name}, but {setting.name} is not set")
    return _REFERENCE.sub(lambda macro: _pool_value(macro[1], config) or macro[0], config[setting])


def _pool_value(name: str, config: Config) -> str | None:
    value = config.lookup(name) if config.definition(name) else None
    return value and value.replace("$", "$(DOLLAR)")
