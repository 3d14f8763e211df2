"""Submit templates: lines from the pool's configuration that `use TEMPLATE : Name` brings in."""

import re

from ..config import Config
from ..config.settings import submit as settings
from ..macros import MacroReader, Source, SourceLine
from ..macros.source import excerpt
from ..macros.use import used_templates, with_arguments
from .macro_table import SubmitTable
from .values import SubmitError

_REFERENCE = re.compile(r"(?<!\$)\$\(([A-Za-z_][\w.]*)(?::[^()]*)?\)")


class TemplateReader(MacroReader):
    """A reader of submit descriptions that knows `use`. A subclass adds `queue` to `statement`."""

    def __init__(self, table: SubmitTable) -> None:
        super().__init__(table)
        self._config = table.config

    def include(self, text: str, source: Source) -> None:
        if (host := self._config.host) and ": template " in source.name:
            raise SubmitError(f"a template of {host} cannot use include on this computer")
        super().include(text, source)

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
            self.read(Source(text, f"{outermost}: template {name}"))
        return None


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
