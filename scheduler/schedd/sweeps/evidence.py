"""The evidence against a machine, and the decision to quarantine it. Nothing here does I/O.

A user can make jobs fail wherever they like, so one user's evidence costs only that user the
machine. Any job that succeeds there shows that it works, and outweighs all evidence so far.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from ....shared.job.ids import JobId
from ....shared.job.sweeps import EVERYONE
from ..options import QuarantineRules

_EVIDENCE_SECONDS = 24 * 3600
_EXCUSE_SECONDS = 7 * 24 * 3600  # a job may wait that long for its next exit
_MAX_QUARANTINES = 100
_MAX_FAILED = 20

_Job = tuple[int, int]
_MIN_JOBS = 3
_REMEMBERED = 200


class FailureCase(msgspec.Struct):
    """One user's failures on the machine since their last success there."""

    since: int
    latest: int
    failed: list[_Job] = []  # the latest jobs to have failed here, and nowhere else
    proven: list[_Job] = []  # those that went on to succeed elsewhere
    is_shared: bool = True  # no one else's job has succeeded here either


class Quarantine(msgspec.Struct):
    """A period for which a machine is set aside, for one user or for everyone."""

    user: str  # or EVERYONE
    since: int  # the failures from then until its end are excused
    until: int
    reason: str
    is_shared: bool = False  # as its case was, until it has counted towards one for everyone
    is_over: bool = False

    def covers(self, user: str) -> bool:
        return self.user in (user, EVERYONE)


class MachineRecord(msgspec.Struct):
    """One machine's failures and quarantines, stored in Redis as JSON.

    A method that changes it and returns a bool says whether there is anything new to store.
    """

    cases: dict[str, FailureCase] = {}  # by user
    quarantines: list[Quarantine] = msgspec.field(default_factory=list, name="spells")

    @property
    def is_clean(self) -> bool:
        return not (self.cases or self.quarantines)

    def current(self) -> Iterator[Quarantine]:
        return (quarantine for quarantine in self.quarantines if not quarantine.is_over)

    def is_set_aside(self, user: str) -> bool:
        return any(quarantine.covers(user) for quarantine in self.current())

    def note_failure(self, user: str, job: JobId, now: int) -> None:
        if self.is_set_aside(user):
            return
        case = self.cases.setdefault(user, FailureCase(now, now))
        case.latest = now
        if job not in case.failed:
            case.failed = [*case.failed, job][-_MAX_FAILED:]

    def note_failure_elsewhere(self, user: str, job: JobId) -> bool:
        """Withdraw a failure, since the job has failed on another machine too."""
        case = self.cases.get(user)
        if case is None or job not in case.failed:
            return False
        case.failed.remove(job)
        return True

    def note_success(self, user: str, began: int, now: int) -> bool:
        """Clear the evidence. A job that began before the failures ends no quarantine, though.

        It may have missed what broke.
        """
        has_changed = self.cases.pop(user, None) is not None
        evidence: list[FailureCase | Quarantine] = [*self.cases.values(), *self.quarantines]
        for each in evidence:
            has_changed |= each.is_shared
            each.is_shared = False
        for quarantine in self.current():
            if quarantine.covers(user) and began >= quarantine.since:
                quarantine.until, quarantine.is_over, has_changed = now, True, True
        return has_changed

    def note_proof(
        self, user: str, job: JobId, failed_at: int, rules: QuarantineRules, now: int
    ) -> bool:
        """Count a job that failed here, and then succeeded on a machine that is not set aside."""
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
            self._begin(Quarantine(user, case.since, now + rules.seconds, reason, case.is_shared))
            self._widen(rules, now)
        return True

    def note_streak(
        self, user: str, cluster: int, since: int, rules: QuarantineRules, now: int
    ) -> None:
        """Quarantine for one user. Sibling evidence is too weak to count against anyone else."""
        self.cases.pop(user, None)
        reason = f"jobs of cluster {cluster} kept failing there while others succeeded elsewhere"
        self._begin(Quarantine(user, since, now + rules.seconds, reason))

    def is_suspect(self, user: str, sibling_seen: int, rules: QuarantineRules, now: int) -> bool:
        """Whether proof is likely to come, so that retries should not be spent here.

        `sibling_seen` is when a job of the same cluster last succeeded, or was running elsewhere.
        """
        case = self.cases.get(user)
        if case is None or len({*case.failed, *case.proven}) < min(rules.jobs, _MAX_FAILED):
            return False
        return sibling_seen >= max(case.since, now - rules.seconds)

    def end(self, user: str | None, now: int) -> bool:
        """End the user's own quarantine, or all if `user` is None."""
        ending = [quarantine for quarantine in self.current() if user in (None, quarantine.user)]
        for quarantine in ending:
            quarantine.until, quarantine.is_over, quarantine.is_shared = now, True, False
        return bool(ending)

    def age(self, now: int) -> bool:
        """End the quarantines that have run out, and forget old evidence."""
        ending = [quarantine for quarantine in self.current() if now >= quarantine.until]
        for quarantine in ending:
            quarantine.is_over = True
        before = len(self.cases) + len(self.quarantines)
        self.cases = {u: c for u, c in self.cases.items() if now - c.latest < _EVIDENCE_SECONDS}
        self.quarantines = [each for each in self.quarantines if now - each.until < _EXCUSE_SECONDS]
        return bool(ending) or len(self.cases) + len(self.quarantines) < before

    def _widen(self, rules: QuarantineRules, now: int) -> None:
        """Quarantine the machine for everyone, if enough users' jobs have failed there."""
        shared = [s for s in self.quarantines if s.is_shared and now - s.until < _EVIDENCE_SECONDS]
        users = sorted({quarantine.user for quarantine in shared})
        if len(users) >= rules.users:
            for quarantine in shared:
                quarantine.is_shared = False
            self.cases.clear()
            reason = f"jobs of {', '.join(users)} failed there and succeeded elsewhere"
            since = min(quarantine.since for quarantine in shared)
            self._begin(Quarantine(EVERYONE, since, now + rules.seconds, reason))

    def _begin(self, quarantine: Quarantine) -> None:
        self.quarantines.append(quarantine)
        if len(self.quarantines) > _MAX_QUARANTINES and (
            old := [s for s in self.quarantines if s.is_over]
        ):
            self.quarantines.remove(old[0])


class FailureStreak(NamedTuple):
    """The jobs of a cluster that have failed on a machine since one last succeeded there."""

    since: int
    procs: deque[int]


class SiblingEvidence:
    """Evidence from a cluster's jobs that get no retry, while their siblings succeed elsewhere.

    Such jobs may be at fault themselves, so this takes more failures, and a pattern that is
    unlikely to come from the jobs' own arguments.
    """

    def __init__(self) -> None:
        self.streaks: dict[str, FailureStreak] = {}  # by machine, since its last success
        self._successes: deque[int] = deque(maxlen=_REMEMBERED)
        self._working: set[str] = set()
        self._mixed: set[str] = set()  # where some have failed and some succeeded

    def failed(self, machine: str, proc: int, now: int) -> None:
        streak = self.streaks.setdefault(machine, FailureStreak(now, deque(maxlen=_REMEMBERED)))
        streak.procs.append(proc)
        if machine in self._working:
            self._mixed.add(machine)

    def succeeded(self, machine: str, proc: int) -> None:
        self._successes.append(proc)
        self._working.add(machine)
        if self.streaks.pop(machine, None):
            self._mixed.add(machine)

    def suspects(self, jobs: int) -> list[str]:
        """Return the machines worth asking `is_at_fault` about. `jobs` is SET_ASIDE_JOBS."""
        if len(self._mixed) > 1 or len(self._successes) < max(jobs, _MIN_JOBS):
            return []
        return [machine for machine in self._mixed or self.streaks if machine in self.streaks]

    def is_at_fault(self, machine: str, unfinished: Iterable[int], jobs: int) -> bool:
        """Judge a machine. An `unfinished` job may yet succeed, so later failures do not count."""
        jobs, horizon = max(jobs, _MIN_JOBS), min(unfinished, default=math.inf)
        failed = sorted({proc for proc in self.streaks[machine].procs if proc < horizon})
        if len(failed) < 2 * jobs:
            return False
        # Jobs are dealt out in turn, so one machine may get just the odd ones, which are broken.
        has_neighbours = any(b - a == 2 for a, b in zip(failed, failed[2:], strict=False))
        among = sum(failed[0] < proc < failed[-1] for proc in self._successes)
        return has_neighbours and among >= jobs
