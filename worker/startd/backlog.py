"""Backlogs: short jobs that wait on the machine for the slot of a job like them.

The negotiator says which jobs share a backlog. They may differ in memory, disk and requirements.
Nothing here reads a clock or starts a job. docs/internals/backlog.md has the design.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from ...shared.classad import ClassAd
from ...shared.collector.machines import BacklogRequest

# A backlog is sized to last this part of the longest wait, so that few jobs are sent back.
_PLANNED_PART = 0.25
_NEW_SAMPLE_WEIGHT = 0.25
# It grows with the successes in a row, so a machine that fails jobs quickly draws none.
_JOBS_PER_SUCCESS = 4
_REMEMBERED_SECONDS = 5
# Smaller jobs may overtake one that does not fit for this part of the longest wait.
_OVERTAKEN_PART = 0.5

BacklogKey = tuple[str, str]  # a schedd, and the negotiator's name for the backlog


class MatchedJob(NamedTuple):
    """A job that the negotiator has sent to the machine, and that has not started yet."""

    schedd: str
    attempt: int
    backlog_name: str
    job: ClassAd
    beat_sent: float | None
    time: float
    size: Sequence[float] = ()  # its requests, once it is in a backlog

    @property
    def backlog(self) -> BacklogKey:
        return self.schedd, self.backlog_name


@dataclass(slots=True, eq=False)
class _Backlog:
    """One backlog's jobs on the machine, and how they have fared."""

    slot: str  # a configured one that its jobs have had
    active: float  # when one of them last began or ended
    in_slots: dict[int, float] = field(default_factory=dict)  # by attempt: since when
    waiting: OrderedDict[int, MatchedJob] = field(default_factory=OrderedDict)
    seconds: float = 0.0  # for which a job holds its slot, on average
    successes: int = 0


class MachineBacklogs:
    """A machine's backlogs, and how large it asks the negotiator to make them."""

    def __init__(self) -> None:
        self.jobs_per_slot = 0
        self.longest_wait = 0.0
        self._backlogs: dict[BacklogKey, _Backlog] = {}
        self._backlog_of: dict[tuple[str, int], _Backlog] = {}  # by attempt

    def __contains__(self, attempt: tuple[str, int]) -> bool:
        backlog = self._backlog_of.get(attempt)
        return backlog is not None and attempt[1] in backlog.waiting

    def note_start(self, matched: MatchedJob, slot: str, now: float) -> None:
        key = matched.backlog
        if (backlog := self._backlogs.get(key)) is None:
            backlog = self._backlogs[key] = _Backlog(slot, now)
        backlog.slot, backlog.active, backlog.in_slots[matched.attempt] = slot, now, now
        self._backlog_of[matched.schedd, matched.attempt] = backlog

    def note_end(self, schedd: str, attempt: int, now: float, *, succeeded: bool) -> None:
        """Record how a job ended. It keeps its slot until `leave`."""
        if (backlog := self._backlog_of.get((schedd, attempt))) is None:
            return
        weight = _NEW_SAMPLE_WEIGHT if backlog.seconds else 1
        backlog.seconds += weight * (now - backlog.in_slots[attempt] - backlog.seconds)
        backlog.successes = backlog.successes + 1 if succeeded else 0
        backlog.active = now

    def attempts_in_slots(self, key: BacklogKey) -> list[int]:
        return list(self._backlogs[key].in_slots) if key in self._backlogs else []

    def add(self, matched: MatchedJob) -> bool:
        """Add a job, unless none like it has run here lately.

        None need have a slot now. A refill travels further than the confirmation that frees the
        last one, and the matches for the freed slots are behind it.
        """
        backlog = self._backlogs.get(matched.backlog)
        if backlog is None or not self.jobs_per_slot:
            return False
        backlog.waiting[matched.attempt] = matched
        self._backlog_of[matched.schedd, matched.attempt] = backlog
        return True

    def take_successor(
        self, schedd: str, attempt: int, fits: Callable[[MatchedJob], bool], now: float
    ) -> MatchedJob | None:
        """The job that is next for this attempt's slot: as in a cycle, the first that fits."""
        if (backlog := self._backlog_of.get((schedd, attempt))) is None:
            return None
        for matched in backlog.waiting.values():
            if fits(matched):
                return self.withdraw(schedd, matched.attempt)
            if now - matched.time > self.longest_wait * _OVERTAKEN_PART:
                break
        return None

    def next_up(self, key: BacklogKey, limit: int, seconds: float) -> list[int]:
        """The first attempts that wait, if they are likely to begin within `seconds`."""
        backlog = self._backlogs[key]
        likely = int(seconds * len(backlog.in_slots) / max(backlog.seconds, 1e-6))
        return list(islice(backlog.waiting, min(limit, likely)))

    def leave(self, schedd: str, attempt: int) -> list[MatchedJob]:
        """The attempt has given up its slot. Return the jobs that now have none to wait for."""
        if (backlog := self._backlog_of.pop((schedd, attempt), None)) is None:
            return []
        del backlog.in_slots[attempt]
        return [] if backlog.in_slots else self._empty(backlog)

    def withdraw(self, schedd: str, attempt: int) -> MatchedJob | None:
        if (schedd, attempt) not in self:
            return None
        return self._backlog_of.pop((schedd, attempt)).waiting.pop(attempt)

    def recall(self, key: BacklogKey) -> list[MatchedJob]:
        return self._empty(self._backlogs[key]) if key in self._backlogs else []

    def expire(self, now: float) -> Iterator[MatchedJob]:
        """Take out the jobs that wait behind a long job, or for a slot that never came."""
        for key, backlog in list(self._backlogs.items()):
            first = next(iter(backlog.waiting.values()), None)
            if first and now >= first.time + self.longest_wait:
                backlog.successes = 0
                yield from self._empty(backlog)
            elif not backlog.in_slots and now - backlog.active > _REMEMBERED_SECONDS:
                yield from self._empty(self._backlogs.pop(key))

    def next_expiry(self) -> float | None:
        firsts = (
            next(iter(each.waiting.values())) for each in self._backlogs.values() if each.waiting
        )
        return min((first.time + self.longest_wait for first in firsts), default=None)

    def requests(self, now: float) -> list[BacklogRequest]:
        sizes = {key: self._size(backlog, now) for key, backlog in self._backlogs.items()}
        return [
            BacklogRequest(*key, backlog.slot, len(backlog.waiting), sizes[key])
            for key, backlog in self._backlogs.items()
            if sizes[key] or backlog.waiting
        ]

    def _size(self, backlog: _Backlog, now: float) -> int:
        if not backlog.successes:
            return 0
        seconds = max(backlog.seconds, now - backlog.active, 1e-6)
        per_slot = min(self.jobs_per_slot, int(self.longest_wait * _PLANNED_PART / seconds))
        # A job that has proved long makes room for no others.
        slots = sum(now - since < self.longest_wait for since in backlog.in_slots.values())
        return min(per_slot * max(1, slots), backlog.successes * _JOBS_PER_SUCCESS)

    def _empty(self, backlog: _Backlog) -> list[MatchedJob]:
        jobs = list(backlog.waiting.values())
        backlog.waiting.clear()
        for matched in jobs:
            del self._backlog_of[matched.schedd, matched.attempt]
        return jobs
