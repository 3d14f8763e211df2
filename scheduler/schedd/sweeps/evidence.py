"""The evidence against one machine, and the spells for which it is set aside.

A user can make jobs fail wherever they like, so one user's evidence costs only that user the
machine. Any job that succeeds there shows that it works, and outweighs all evidence so far.
"""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from ....shared.job.ids import JobId
from ....shared.job.sweeps import EVERYONE

_EVIDENCE_SECONDS = 24 * 3600
_PARDON_SECONDS = 7 * 24 * 3600  # a job may wait that long for its next exit
_MOST_SPELLS = 100
_MOST_FAILED = 20

_Job = tuple[int, int]


class Rules(NamedTuple):
    jobs: int
    users: int
    seconds: int


class Case(msgspec.Struct):
    """One user's failures on the machine since their last success there."""

    since: int
    latest: int
    failed: list[_Job] = []  # the latest jobs to have failed here, and nowhere else
    proven: list[_Job] = []  # those that went on to succeed elsewhere
    is_shared: bool = True  # no one else's job has succeeded here either


class Spell(msgspec.Struct):
    user: str  # or EVERYONE
    since: int  # the failures from then until its end are excused
    until: int
    reason: str
    is_shared: bool = False  # as its case was, until it has counted towards a spell for everyone
    is_over: bool = False

    def covers(self, user: str) -> bool:
        return self.user in (user, EVERYONE)


class Record(msgspec.Struct):
    cases: dict[str, Case] = {}  # by user
    spells: list[Spell] = []

    @property
    def is_clean(self) -> bool:
        return not (self.cases or self.spells)

    def current(self) -> Iterator[Spell]:
        return (spell for spell in self.spells if not spell.is_over)

    def is_set_aside(self, user: str) -> bool:
        return any(spell.covers(user) for spell in self.current())

    def note_failure(self, user: str, job: JobId, now: int) -> None:
        if self.is_set_aside(user):
            return
        case = self.cases.setdefault(user, Case(now, now))
        case.latest = now
        if job not in case.failed:
            case.failed = [*case.failed, job][-_MOST_FAILED:]

    def note_failure_elsewhere(self, user: str, job: JobId) -> bool:
        """These methods say whether there is anything new to store."""
        case = self.cases.get(user)
        if case is None or job not in case.failed:
            return False
        case.failed.remove(job)
        return True

    def note_success(self, user: str, began: int, now: int) -> bool:
        """A job that began before the failures did may have missed what broke."""
        has_changed = self.cases.pop(user, None) is not None
        evidence: list[Case | Spell] = [*self.cases.values(), *self.spells]
        for each in evidence:
            has_changed |= each.is_shared
            each.is_shared = False
        for spell in self.current():
            if spell.covers(user) and began >= spell.since:
                spell.until, spell.is_over, has_changed = now, True, True
        return has_changed

    def note_proof(self, user: str, job: JobId, failed_at: int, rules: Rules, now: int) -> bool:
        """The job failed here, and has now succeeded on a machine that is not set aside."""
        case = self.cases.get(user)
        if case is None or failed_at < case.since or job in case.proven:
            return False
        case.proven.append(job)
        if len(case.proven) >= rules.jobs:
            del self.cases[user]
            jobs = ", ".join(str(JobId(*each)) for each in case.proven)
            reason = (
                f"job{'s' * (len(case.proven) > 1)} {jobs} failed there and succeeded elsewhere"
            )
            self._begin(Spell(user, case.since, now + rules.seconds, reason, case.is_shared))
            self._widen(rules, now)
        return True

    def note_streak(self, user: str, cluster: int, since: int, rules: Rules, now: int) -> None:
        """By the evidence of siblings, which is too weak to count against anyone else."""
        self.cases.pop(user, None)
        reason = f"jobs of cluster {cluster} kept failing there while others succeeded elsewhere"
        self._begin(Spell(user, since, now + rules.seconds, reason))

    def is_suspect(self, user: str, sibling_seen: int, rules: Rules, now: int) -> bool:
        """Whether proof is likely to come, so that retries should not be spent here.

        `sibling_seen` is when a job of the same cluster last succeeded, or was running elsewhere.
        """
        case = self.cases.get(user)
        if case is None or len({*case.failed, *case.proven}) < min(rules.jobs, _MOST_FAILED):
            return False
        return sibling_seen >= max(case.since, now - rules.seconds)

    def end(self, user: str | None, now: int) -> bool:
        """The user's own spell, or all."""
        ending = [spell for spell in self.current() if user in (None, spell.user)]
        for spell in ending:
            spell.until, spell.is_over, spell.is_shared = now, True, False
        return bool(ending)

    def age(self, now: int) -> bool:
        ending = [spell for spell in self.current() if now >= spell.until]
        for spell in ending:
            spell.is_over = True
        before = len(self.cases) + len(self.spells)
        self.cases = {u: c for u, c in self.cases.items() if now - c.latest < _EVIDENCE_SECONDS}
        self.spells = [spell for spell in self.spells if now - spell.until < _PARDON_SECONDS]
        return bool(ending) or len(self.cases) + len(self.spells) < before

    def _widen(self, rules: Rules, now: int) -> None:
        shared = [s for s in self.spells if s.is_shared and now - s.until < _EVIDENCE_SECONDS]
        users = sorted({spell.user for spell in shared})
        if len(users) >= rules.users:
            for spell in shared:
                spell.is_shared = False
            self.cases.clear()
            reason = f"jobs of {', '.join(users)} failed there and succeeded elsewhere"
            since = min(spell.since for spell in shared)
            self._begin(Spell(EVERYONE, since, now + rules.seconds, reason))

    def _begin(self, spell: Spell) -> None:
        self.spells.append(spell)
        if len(self.spells) > _MOST_SPELLS and (old := [s for s in self.spells if s.is_over]):
            self.spells.remove(old[0])
