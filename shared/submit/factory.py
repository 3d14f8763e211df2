"""Makes the jobs of one queue statement, redoing only what changes from job to job."""

from typing import Any

from ..classad import Attributes
from .draft import Draft, Rule, Shortcut, Submission
from .keys import Key
from .rules import rules_for
from .stencils import stencil


class _Step:
    """A rule, and what it did when it last ran."""

    __slots__ = ("read", "rule", "shortcut", "stencil", "volatile", "written")

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.volatile = True
        self.read: set[str] = set()
        self.written: Attributes = {}
        self.shortcut: Shortcut | None = None
        self.stencil = ""  # of the shortcut's key


class JobFactory:
    """A rule runs again only if it used a per-job macro or read an attribute that has changed."""

    def __init__(self, submission: Submission, cluster_ad: Attributes) -> None:
        self._draft = Draft(submission)
        self._steps = [_Step(rule) for rule in rules_for(submission.table)]
        self._cluster_ad = cluster_ad
        self._difference = dict.fromkeys(cluster_ad, "undefined")
        self._stencils: dict[Key[Any], str | None] = {}
        # The steps that run for each job, while shortcuts stand in for them all and no other step
        # reads what they write.
        self._quick: list[tuple[_Step, Shortcut]] | None = None

    def next_job(self) -> Attributes:
        """What the job for the table's current variables has different from the cluster's ad.

        The first job of a cluster fills that ad.
        """
        if self._quick is None or not self._take_shortcuts(self._quick):
            self._run_steps()
        return self._difference.copy()

    def _take_shortcuts(self, quick: list[tuple[_Step, Shortcut]]) -> bool:
        variables, attributes = self._draft.table.variables, self._draft.attributes
        for step, (_, name, translate) in quick:
            if (text := translate(step.stencil % variables)) is None:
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
            elif step.shortcut and self._take_shortcuts([(step, step.shortcut)]):
                changed.add(step.shortcut.attribute)
            elif step.volatile:
                self._run(step, changed)
        if not self._cluster_ad:
            self._cluster_ad.update(self._draft.attributes)
            self._difference.clear()
        self._quick = self._find_quick()

    def _find_quick(self) -> list[tuple[_Step, Shortcut]] | None:
        quick = []
        for step in self._steps:
            if step.shortcut:
                quick.append((step, step.shortcut))
            elif step.volatile:
                return None
        written = {shortcut.attribute for _, shortcut in quick}
        return quick if all(written.isdisjoint(step.read) for step in self._steps) else None

    def _set(self, name: str, text: str) -> None:
        self._draft.attributes[name] = text
        if self._cluster_ad.get(name) == text:
            self._difference.pop(name, None)
        else:
            self._difference[name] = text

    def _note_shortcut(self, step: _Step) -> None:
        draft, step.shortcut = self._draft, None
        shortcut = draft.shortcut
        if shortcut and draft.varied == {shortcut.key} and shortcut.attribute in step.written:
            if shortcut.key not in self._stencils:
                each = (stencil(draft.table, name) for name in shortcut.key.spellings)
                self._stencils[shortcut.key] = next(one for one in each if one != "")
            if found := self._stencils[shortcut.key]:
                step.shortcut, step.stencil = shortcut, found

    def _run(self, step: _Step, changed: set[str]) -> None:
        draft, before = self._draft, step.written
        draft.table.volatile = False
        draft.read = step.read  # only grows, which at worst reruns a rule for nothing
        after: Attributes = {}
        draft.written = step.written = after
        draft.shortcut = None
        draft.varied.clear()
        step.rule(draft)
        step.volatile = draft.table.volatile
        self._note_shortcut(step)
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
