"""`BuildCache`: lets descriptions that are built one after another share the rules' work."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from ..classad import Attributes
from .draft import JobDraft, Rule, Submission
from .file_checks import FileChecks


class _Inputs(NamedTuple):
    """Some names, and what each stood for; None if nothing."""

    names: tuple[str, ...]
    values: tuple[object, ...]

    @classmethod
    def of(cls, names: set[str], table: Mapping[str, object]) -> Self:
        return cls(tuple(names), tuple(map(table.get, names)))


class RuleResult(NamedTuple):
    """What a rule wrote, and all that it depended on apart from files."""

    macros: _Inputs
    attributes: _Inputs
    forced: frozenset[str]
    written: Attributes

    @classmethod
    def of(cls, draft: JobDraft, macros: Mapping[str, object]) -> Self:
        """The result of the rule that has just run, before the draft has what it wrote."""
        return cls(
            _Inputs.of(draft.table.names_read, macros),
            _Inputs.of(draft.read, draft.attributes),
            frozenset(draft.forced),
            draft.written.copy(),
        )

    def holds_for(self, draft: JobDraft, macros: Mapping[str, object]) -> bool:
        (macro_names, macro_values), (names, texts), forced, _ = self
        return (
            tuple(map(macros.get, macro_names)) == macro_values
            and tuple(map(draft.attributes.get, names)) == texts
            and forced == draft.forced
        )


class BuildCache:
    """Each rule's last result, so that a description pays only for how it differs from the last.

    It serves descriptions of one configuration, whose options differ at most in `directory` and
    `recorded`. It takes the user's files to stay as they are, so keep it only for one batch.
    """

    def __init__(self) -> None:
        self.checks = FileChecks()
        self._results: dict[object, dict[Rule, RuleResult]] = {}

    def results_for(self, submission: Submission) -> dict[Rule, RuleResult]:
        """The results among descriptions that agree in what rules read without saying so."""
        table = submission.table
        key = submission.cwd, table.directory, *table.attributes.items(), *table.resources.items()
        return self._results.setdefault(key, {})
