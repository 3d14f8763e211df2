"""`BuildCache`: lets descriptions that are built one after another share the rules' work."""

from typing import NamedTuple

from ..classad import Attributes
from .draft import JobDraft, Rule, Submission
from .file_checks import FileChecks
from .rules import ALWAYS_RUN, rules_for


class _RuleResult(NamedTuple):
    """What a rule did for one job."""

    rule: Rule
    is_repeatable: bool  # whether it would do the same again, given the same of what it read
    macros_read: set[str]
    attributes_read: set[str]
    written: Attributes
    forced: set[str]


class _FirstJob(NamedTuple):
    """How a description's first job was made."""

    macros: dict[str, object]
    spellings: dict[str, str]
    results: list[_RuleResult]


class BuildCache:
    """Makes a description's first job by redoing only what differs from the last description's.

    It serves descriptions of one configuration, whose options differ at most in `directory` and
    `recorded`. It takes the user's files to stay as they are, so keep it only for one batch.
    """

    def __init__(self) -> None:
        self.checks = FileChecks()
        self._last: dict[object, _FirstJob] = {}

    def first_job(self, submission: Submission) -> Attributes:
        table, draft = submission.table, JobDraft(submission)
        # What decides which rules there are, and what they read without saying so.
        declared = *table.attributes.items(), *table.resources.items(), *table.direct_keys
        key, macros = (submission.cwd, table.directory, declared), table.unexpanded()
        last = self._last.get(key) or _FirstJob({}, {}, [*map(_not_run, rules_for(table))])
        submission.spellings |= last.spellings
        changed_macros = {name for name, _ in macros.items() ^ last.macros.items()}
        changed: set[str] = set()
        results, is_forced_alike = [], True
        for result in last.results:
            if not (
                result.is_repeatable
                and is_forced_alike
                and changed_macros.isdisjoint(result.macros_read)
                and changed.isdisjoint(result.attributes_read)
            ):
                before, result = result, _run(result.rule, draft)
                changed.update(name for name, _ in result.written.items() ^ before.written.items())
                is_forced_alike &= result.forced == before.forced
            draft.attributes |= result.written
            draft.forced |= result.forced
            results.append(result)
        if submission.options.warn_unused:
            table.mark_used(set().union(*(result.macros_read for result in results)))
        self._last[key] = _FirstJob(macros, submission.spellings.copy(), results)
        return draft.attributes


def _not_run(rule: Rule) -> _RuleResult:
    return _RuleResult(rule, False, set(), set(), {}, set())


def _run(rule: Rule, draft: JobDraft) -> _RuleResult:
    table, warnings, forced = draft.table, draft.submission.warnings, draft.forced.copy()
    draft.forget_keys()  # or a macro that an earlier rule has read would not be noted
    draft.read, draft.written, table.names_read, table.volatile = set(), {}, set(), False
    rule(draft)
    is_repeatable = not (
        table.volatile or draft.submission.warnings > warnings or rule in ALWAYS_RUN
    )
    macros_read = table.names_read.copy()
    return _RuleResult(
        rule, is_repeatable, macros_read, draft.read, draft.written, draft.forced - forced
    )
