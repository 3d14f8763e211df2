"""Makes the jobs of one queue statement, redoing only what changes from job to job."""

from ..classad import Attributes
from .draft import Draft, Rule, Submission
from .rules import rules_for


class _Step:
    """A rule, and what it did when it last ran."""

    __slots__ = ("read", "rule", "volatile", "written")

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.volatile = True
        self.read: set[str] = set()
        self.written: Attributes = {}


class JobFactory:
    """A rule runs again only if it used a per-job macro or read an attribute that has changed."""

    def __init__(self, submission: Submission, cluster_ad: Attributes) -> None:
        self._draft = Draft(submission)
        self._steps = [_Step(rule) for rule in rules_for(submission.table)]
        self._cluster_ad = cluster_ad
        self._difference = dict.fromkeys(cluster_ad, "undefined")

    def next_job(self) -> Attributes:
        """What the job for the table's current variables has different from the cluster's ad.

        The first job of a cluster fills that ad.
        """
        changed: set[str] = set()
        for step in self._steps:
            if step.volatile or not changed.isdisjoint(step.read):
                self._run(step, changed)
        if not self._cluster_ad:
            self._cluster_ad.update(self._draft.attributes)
            self._difference.clear()
        return self._difference.copy()

    def _run(self, step: _Step, changed: set[str]) -> None:
        draft, before = self._draft, step.written
        draft.table.volatile = False
        draft.read = step.read  # only grows, which at worst reruns a rule for nothing
        after: Attributes = {}
        draft.written = step.written = after
        step.rule(draft)
        step.volatile = draft.table.volatile
        for name, text in after.items():
            if before.pop(name, None) != text:
                changed.add(name)
                draft.attributes[name] = text
                if self._cluster_ad.get(name) == text:
                    self._difference.pop(name, None)
                else:
                    self._difference[name] = text
        for name in before:
            changed.add(name)
            del draft.attributes[name]
            if name in self._cluster_ad:
                self._difference[name] = "undefined"
            else:
                del self._difference[name]
