"""Makes the jobs of one queue statement, redoing only what changes from job to job."""

from typing import Any

from ..classad import Attributes
from ..macros import MacroTable
from ..macros.table import MacroReference, parse_template
from .draft import FastPath, JobDraft, Rule, Submission
from .keys import SubmitKey
from .rules import rules_for


class _RuleStep:
    """One step in making a job: a rule, and what it did when it last ran."""

    __slots__ = ("fast_path", "read", "rule", "template", "volatile", "written")

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.volatile = True
        self.read: set[str] = set()
        self.written: Attributes = {}
        self.fast_path: FastPath | None = None
        self.template = ""  # of the fast path's key; see `fast_template`


class JobFactory:
    """Applies the rules to each job in turn.

    A rule runs again only if it used a per-job macro, or read an attribute that has changed.
    """

    def __init__(self, submission: Submission, cluster_ad: Attributes) -> None:
        self._draft = JobDraft(submission)
        self._steps = [_RuleStep(rule) for rule in rules_for(submission.table)]
        self._cluster_ad = cluster_ad
        self._difference = dict.fromkeys(cluster_ad, "undefined")
        self._templates: dict[SubmitKey[Any], str | None] = {}
        # The steps that run for each job, if each has a fast path and no other step reads what
        # they write. Otherwise None.
        self._fast_steps: list[tuple[_RuleStep, FastPath]] | None = None

    def next_job(self) -> Attributes:
        """How the job for the table's current variables differs from the cluster's ad.

        The first job of a cluster fills that ad.
        """
        if self._fast_steps is None or not self._take_fast_paths(self._fast_steps):
            self._run_steps()
        return self._difference.copy()

    def _take_fast_paths(self, fast_steps: list[tuple[_RuleStep, FastPath]]) -> bool:
        variables, attributes = self._draft.table.variables, self._draft.attributes
        for step, (_, name, translate) in fast_steps:
            if (text := translate(step.template % variables)) is None:
                return False
            step.written[name] = attributes[name] = self._difference[name] = text
            if self._cluster_ad.get(name) == text:
                del self._difference[name]
        return True

    def _run_steps(self) -> None:
        changed: set[str] = set()
        for step in self._steps:
            if not changed.isdisjoint(step.read):
                self._run(step, changed)
            elif step.fast_path and self._take_fast_paths([(step, step.fast_path)]):
                changed.add(step.fast_path.attribute)
            elif step.volatile:
                self._run(step, changed)
        if not self._cluster_ad:
            self._cluster_ad.update(self._draft.attributes)
            self._difference.clear()
        self._fast_steps = self._find_fast_steps()

    def _find_fast_steps(self) -> list[tuple[_RuleStep, FastPath]] | None:
        fast_steps = []
        for step in self._steps:
            if step.fast_path:
                fast_steps.append((step, step.fast_path))
            elif step.volatile:
                return None
        written = {fast_path.attribute for _, fast_path in fast_steps}
        return fast_steps if all(written.isdisjoint(step.read) for step in self._steps) else None

    def _set(self, name: str, text: str) -> None:
        self._draft.attributes[name] = text
        if self._cluster_ad.get(name) == text:
            self._difference.pop(name, None)
        else:
            self._difference[name] = text

    def _record_fast_path(self, step: _RuleStep) -> None:
        draft, step.fast_path = self._draft, None
        fast_path = draft.fast_path
        if fast_path and draft.varied == {fast_path.key} and fast_path.attribute in step.written:
            if fast_path.key not in self._templates:
                each = (fast_template(draft.table, name) for name in fast_path.key.spellings)
                self._templates[fast_path.key] = next(one for one in each if one != "")
            if found := self._templates[fast_path.key]:
                step.fast_path, step.template = fast_path, found

    def _run(self, step: _RuleStep, changed: set[str]) -> None:
        draft, before = self._draft, step.written
        draft.table.volatile = False
        draft.read = step.read  # only grows, which at worst reruns a rule for nothing
        after: Attributes = {}
        draft.written = step.written = after
        draft.fast_path = None
        draft.varied.clear()
        step.rule(draft)
        step.volatile = draft.table.volatile
        self._record_fast_path(step)
        for name, text in after.items():
            if before.pop(name, None) != text:
                changed.add(name)
                self._set(name, text)
        for name in before:
            changed.add(name)
            del draft.attributes[name]
            if name in self._cluster_ad:
                self._difference[name] = "undefined"
            else:
                del self._difference[name]


def fast_template(table: MacroTable, name: str) -> str | None:
    """A macro's value as a format for `% table.variables`, which is much faster than expansion.

    None if the value needs more than to be filled in. The macro has just been expanded, so it is
    within the limits. A variable's own macros are left in the result as they stand.
    """
    key = name.lower()
    if key in table.variables:
        return f"%({key})s"
    definition = table.definition(key)
    if definition is None:
        return "$" if key == "dollar" else ""
    template = ""
    for part in parse_template(definition.value):
        if isinstance(part, str):
            template += part.replace("%", "%%")
        elif not (isinstance(part, MacroReference) and part.key and part.default is None):
            return None
        elif (inner := fast_template(table, part.key)) is not None:
            template += inner
        else:
            return None
    return template
