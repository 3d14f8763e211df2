"""`BuildCache`: lets descriptions that are built one after another share the rules' work."""

import re
from typing import NamedTuple

from ..classad import Attributes
from ..config import Config
from .draft import JobDraft, Rule, Submission
from .file_checks import FileChecks
from .rules import ALWAYS_RUN, rules_for

_MAX_KINDS = 256
# The same text may give another value: $ENV(X), $Ff(x), random(9), time() or CurrentTime.
_VARYING_MACRO = re.compile(r"\$ENV|\$F|(?i:random|time)")
_VARYING_SETTING = re.compile(r"\$[A-Z]")  # any function, as in $INT(time())


class _RuleResult(NamedTuple):
    """What a rule did for one job."""

    rule: Rule
    is_repeatable: bool  # whether it would do the same again, given the same of what it read
    has_looked_outside: bool  # at files, the environment or options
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

    It is not used for a queue statement of several jobs, for which a `JobFactory` runs every rule.

    A cache `for_one_batch` saves more. It takes the user's files and environment to stay as they
    are, and serves descriptions of one configuration, whose options differ at most in `directory`
    and `recorded`. Any other cache may be kept for as long as one likes.
    """

    def __init__(self, *, for_one_batch: bool = True) -> None:
        self.checks = FileChecks() if for_one_batch else None
        self._for_one_batch = for_one_batch
        self._last: dict[object, _FirstJob] = {}

    def first_job(self, submission: Submission) -> Attributes:
        table, draft = submission.table, JobDraft(submission)
        # What decides which rules there are, and what they read without saying so.
        declared = *table.attributes.items(), *table.resources.items(), *table.direct_keys
        settings = None if self._for_one_batch else _settings_key(submission.config)
        key, macros = (submission.cwd, table.directory, declared, settings), table.unexpanded()
        last = self._last.get(key) or _FirstJob({}, {}, [*map(_not_run, rules_for(table))])
        submission.spellings |= last.spellings
        changed_macros = {name for name, _ in macros.items() ^ last.macros.items()}
        changed_macros.update(
            name for name, text in macros.items() if _VARYING_MACRO.search(str(text))
        )
        changed: set[str] = set()
        results, is_forced_alike = [], True
        for result in last.results:
            if not (
                result.is_repeatable
                and (self._for_one_batch or not result.has_looked_outside)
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
        if len(self._last) >= _MAX_KINDS:
            self._last.clear()
        self._last[key] = _FirstJob(macros, submission.spellings.copy(), results)
        return draft.attributes


def _settings_key(config: Config) -> object:
    """A value that is equal only for configurations that give the same settings."""
    texts = tuple((each.name, each.value) for each in config.table)
    if any(_VARYING_SETTING.search(value) for _, value in texts):
        return object()
    return texts, config.host, *config.table.facts.values()


def _not_run(rule: Rule) -> _RuleResult:
    return _RuleResult(rule, False, False, set(), set(), {}, set())


def _run(rule: Rule, draft: JobDraft) -> _RuleResult:
    table, warnings, forced = draft.table, draft.submission.warnings, draft.forced.copy()
    draft.has_looked_outside = False
    draft.forget_keys()  # or a macro that an earlier rule has read would not be noted
    draft.read, draft.written, table.names_read, table.volatile = set(), {}, set(), False
    rule(draft)
    looked = draft.has_looked_outside
    is_repeatable = not (
        table.volatile or draft.submission.warnings > warnings or rule in ALWAYS_RUN
    )
    macros_read = table.names_read.copy()
    return _RuleResult(
        rule, is_repeatable, looked, macros_read, draft.read, draft.written, draft.forced - forced
    )
