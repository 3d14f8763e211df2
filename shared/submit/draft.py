"""`JobDraft`: a job under construction, through which rules read keys and set attributes."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ..classad import Attributes, literal, parse
from ..config import Config
from ..config.setting import Setting
from ..durations import subtraction_hint
from ..macros import masking
from ..macros.hints import with_hint
from ..macros.source import excerpt
from . import values
from .description import SubmitOptions
from .file_checks import FileChecks
from .keys import SubmitKey
from .macro_table import SubmitTable
from .values import Expression, SubmitError

if TYPE_CHECKING:
    from ..environments.cache import PackedEnvironment

T = TypeVar("T")

_ONE_MACRO = re.compile(r"\$\([^()]*\)")


class Submission:
    """What all the jobs of one call to `build` share."""

    def __init__(
        self,
        table: SubmitTable,
        config: Config,
        options: SubmitOptions,
        cwd: str,
        checks: FileChecks,
    ) -> None:
        self.table = table
        self.config = config
        self.options = options
        self.cwd = cwd
        self.checks = checks
        self.environments: dict[str, PackedEnvironment] = {}  # by file
        self.warnings = 0  # how many were raised, the repeated ones too
        self._warned: set[object] = set()
        self._settings: dict[Setting[Any], Any] = {}
        self.spellings: dict[str, str] = {}

    def warn(self, message: str, subject: object = None) -> None:
        """Warn once, however many jobs share the message or its subject."""
        self.warnings += 1
        if (subject or message) not in self._warned:
            self._warned.add(subject or message)
            self.options.warn(message)

    def has_warned(self, subject: object) -> bool:
        return subject in self._warned

    def setting(self, setting: Setting[T]) -> T:
        if setting not in self._settings:
            self._settings[setting] = self.config[setting]
        value: T = self._settings[setting]
        return value

    def spelling(self, attribute: str) -> str:
        """The one spelling used for an attribute, so that jobs can be compared as dictionaries."""
        return self.spellings.setdefault(attribute.lower(), attribute)


class FastPath(NamedTuple):
    """Replaces a rule while only one of its keys changes, as `output` does in a sweep."""

    key: SubmitKey[Any]
    attribute: str
    # From the key's text to the attribute's; None if it needs the rule, as any with "$" does.
    translate: Callable[[str], str | None]


class JobDraft:
    """Gives a rule the keys and the attributes so far, and notes what the rule read and wrote.

    `job[KEY]` is the key's value, or None if it is unset or empty. An attribute given as `+Name`
    wins over any that a rule sets.
    """

    def __init__(self, submission: Submission) -> None:
        self._submission = submission
        self.has_looked_outside = False
        self.table = submission.table
        self.setting = submission.setting
        self.attributes: Attributes = {}
        self.forced: set[str] = set()
        self.read: set[str] = set()
        self.written: Attributes = {}
        self.varied: set[SubmitKey[Any]] = set()  # the keys it read that differ from job to job
        self.fast_path: FastPath | None = None
        self.spelling = submission.spelling
        self._constants: dict[SubmitKey[Any], Any] = {}

    @property
    def submission(self) -> Submission:
        """A rule's only way to files, the environment and options, so that a cache can tell."""
        self.has_looked_outside = True
        return self._submission

    def __getitem__(self, key: SubmitKey[T]) -> T | None:
        if key in self._constants:
            known: T | None = self._constants[key]
            return known
        table = self.table
        was_volatile, table.volatile = table.volatile, False
        for name in key.spellings:
            if (value := self.macro(name, key.kind)) is not None:
                break
        if table.volatile:
            self.varied.add(key)
        else:
            self._constants[key] = value
            table.volatile = was_volatile
        return value

    def forget_keys(self) -> None:
        """Look each key up again when it is next read."""
        self._constants.clear()

    def macro(self, name: str, kind: Callable[[str], T]) -> T | None:
        """A macro's value, converted by `kind`; None if it is unset or empty."""
        text = self.table.lookup(name)
        if not text or not (text := text.strip()):
            return None
        masked = masking.is_masked(text) and not self._keeps_data(name, kind)
        if masked and not (text := values.unmasked_text(text)):
            return None
        try:
            value = kind(text)
        except SubmitError as error:
            raise self._about(name, text, with_hint(masking.unmask(error.problem), text)) from None
        if kind in values.DURATIONS and (hint := subtraction_hint(text)):
            self.submission.warn(str(self._about(name, text, hint)), ("subtraction", name))
        return value

    def _about(self, name: str, text: str, problem: str) -> SubmitError:
        """A problem with a macro's value, at the line that set it."""
        definition = None if name in self.table.variables else self.table.definition(name)
        shown, location = (definition.name, definition.location) if definition else (name, None)
        return SubmitError(f"{shown} = {excerpt(text)}: {problem}", location)

    def _keeps_data(self, name: str, kind: Callable[[str], object]) -> bool:
        """Whether `kind` gets the value still masked.

        A cell that is a key's whole value is read in that key's notation, except that it is only
        ever one argument.
        """
        if kind is values.argument_list or kind not in values.READS_MASKED_DATA:
            return kind is values.argument_list
        line = None if name in self.table.variables else self.table.definition(name)
        return line is not None and not _ONE_MACRO.fullmatch(line.value)

    def error(self, key: SubmitKey[Any], problem: str) -> SubmitError:
        """An error that names the line which set `key`."""
        definition = next(filter(None, map(self.table.definition, key.spellings)), None)
        return SubmitError(problem, definition.location if definition else None)

    def warn(self, key: SubmitKey[Any], problem: str) -> None:
        self.submission.warn(str(self.error(key, problem)), subject=key)

    def set(self, attribute: str, value: object) -> None:
        """Give an attribute a Python value or an `Expression`; None leaves it out."""
        if value is not None and (name := self.spelling(attribute)) not in self.forced:
            self.written[name] = str(value) if type(value) is Expression else literal(value)

    def text(self, attribute: str) -> str | None:
        """The expression that an earlier rule gave an attribute."""
        name = self.spelling(attribute)
        self.read.add(name)
        return self.attributes.get(name)

    def value(self, attribute: str) -> object:
        text = self.text(attribute)
        return None if text is None else parse(text).evaluate()

    def string(self, attribute: str) -> str:
        return string_of(self.text(attribute))


def string_of(text: str | None) -> str:
    """The value of an attribute's text if that is a string, or else an empty one."""
    text = text or '""'
    if text[0] == '"' and "\\" not in text and text.find('"', 1) == len(text) - 1:
        return text[1:-1]
    value = parse(text).evaluate()
    return value if isinstance(value, str) else ""


Rule = Callable[[JobDraft], None]
