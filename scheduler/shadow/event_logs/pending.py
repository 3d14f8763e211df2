"""Which events each log still lacks. Nothing here touches Redis, a file or a clock."""

import json
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from ....shared.eventlog.events import Event, EventType
from ....shared.eventlog.render import render_run
from ...event_stream import StreamEntry
from ..faults import render_or_reduce

# Events that read alike share a second, so their entries are never further apart than this.
DUPLICATE_MILLISECONDS = 5000

_ONCE_FOR_A_JOB = (EventType.SUBMIT, EventType.JOB_ABORTED)


def texts_of(event: Event, style: str, jobs: int = 1) -> Iterator[bytes]:
    """Yield the text of the event for each of `jobs` consecutive jobs."""
    event, first = render_or_reduce(event, style)
    yield first
    if jobs > 1:
        yield from render_run(event._replace(proc=event.proc + 1), style, jobs - 1)


class EntryId(NamedTuple):
    """The id of an entry in a Redis stream, in a form that sorts."""

    milliseconds: int = 0
    sequence: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*map(int, text.split("-")))

    def __str__(self) -> str:
        return f"{self.milliseconds}-{self.sequence}"


class LogTarget(NamedTuple):
    """One event log: whose it is, where, and in which format."""

    owner: str  # empty for a log in SPOOL
    path: str
    style: str

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*json.loads(text))

    def __str__(self) -> str:
        return json.dumps(self)


class LogProgress(NamedTuple):
    """How far the logs are written: up to `cursor`, except those `behind`, from those ids on."""

    cursor: EntryId
    behind: dict[LogTarget, EntryId]

    @property
    def replay_from(self) -> EntryId:
        """An id early enough to count the duplicates of whatever may be unwritten."""
        oldest = min([self.cursor, *self.behind.values()])
        return EntryId(max(0, oldest.milliseconds - DUPLICATE_MILLISECONDS))

    def covers(self, target: LogTarget, entry: EntryId) -> bool:
        return entry <= self.cursor and (target not in self.behind or entry < self.behind[target])


@dataclass(slots=True)
class PendingEntry:
    """An entry of the stream that one log still lacks."""

    id: EntryId
    # For each of its events, how many earlier ones of this log read the same. Empty if none do.
    duplicates: Sequence[int]
    entry: StreamEntry | None = None  # dropped while the log is stuck, and fetched again later
    text: bytes = b""  # of the entry's first event, while that is kept


@dataclass(slots=True, eq=False)
class PendingLog:
    """A log that lacks entries, and whether it is stuck."""

    target: LogTarget
    items: deque[PendingEntry] = field(default_factory=deque)
    unsure: bool = False  # whether the file may hold some of the items already
    progressed: float = 0.0
    stuck_since: float | None = None
    retry_at: float = 0.0


class PendingEvents:
    """The entries that each log lacks. A log is listed only while it lacks something."""

    def __init__(self, stored: LogProgress, tip: EntryId) -> None:
        """`tip` is the newest entry that an earlier shadow can have seen."""
        self.logs: dict[LogTarget, PendingLog] = {}
        self.active: set[PendingLog] = set()  # those that are not stuck
        self.load = 0  # their items
        self.cursor = stored.replay_from
        self._stored = stored
        self._tip = tip
        self._duplicates = _DuplicateCounter()

    @property
    def replaying(self) -> bool:
        return self.cursor < self._tip

    def end_replay(self) -> None:
        self.cursor = max(self.cursor, self._tip)

    def add(self, entry_id: EntryId, entry: StreamEntry | None, now: float) -> None:
        self.cursor = entry_id
        if entry is None:
            return
        for file in dict.fromkeys(entry.logs):
            target = LogTarget(entry.log_owner, *file)
            # Of a run of events that come once in a job's life, none can have a duplicate.
            counted = 1 if entry.event.type in _ONCE_FOR_A_JOB else entry.jobs
            texts = list(texts_of(entry.event, file.style, counted))
            duplicates = [self._duplicates.count(entry_id, target, text) for text in texts]
            if self._stored.covers(target, entry_id):
                continue
            if (log := self.logs.get(target)) is None:
                unsure = entry_id <= self._tip
                log = self.logs[target] = PendingLog(target, unsure=unsure, progressed=now)
                self.active.add(log)
            log.items.append(item := PendingEntry(entry_id, duplicates if any(duplicates) else ()))
            if log in self.active and not self.replaying:
                item.entry, item.text = entry, texts[0]
            self.load += log in self.active

    def written(self, log: PendingLog, items: int, now: float) -> None:
        log.progressed = now
        for _ in range(items):
            log.items.popleft()
        self.load -= items if log in self.active else 0
        if not log.items:
            self.drop(log)

    def mark_stuck(self, log: PendingLog, now: float) -> None:
        """Stop waiting for this log until it has caught up."""
        if log in self.active:
            self.active.remove(log)
            self.load -= len(log.items)
            log.stuck_since = now
            for item in log.items:
                item.entry, item.text = None, b""

    def drop(self, log: PendingLog) -> None:
        """Forget a log that has caught up, or a stuck one that is given up."""
        self.active.discard(log)
        del self.logs[log.target]

    def stuck(self) -> Iterator[PendingLog]:
        return (log for log in self.logs.values() if log.stuck_since is not None)

    def logged(self) -> EntryId:
        """The id up to which every event is in its logs, or its log is stuck."""
        if not self.active:
            return self.cursor
        milliseconds, sequence = min(log.items[0].id for log in self.active)
        if sequence:
            return EntryId(milliseconds, sequence - 1)
        return EntryId(milliseconds - 1, 2**64 - 1)

    def progress(self) -> LogProgress:
        return LogProgress(self.cursor, {key: log.items[0].id for key, log in self.logs.items()})


class _DuplicateCounter:
    """Counts the recent events of a log that have the same text as a new one."""

    def __init__(self) -> None:
        self._older: Counter[int] = Counter()
        self._newer: Counter[int] = Counter()
        self._turned = 0

    def count(self, entry_id: EntryId, target: LogTarget, text: bytes) -> int:
        if entry_id.milliseconds - self._turned > DUPLICATE_MILLISECONDS:
            self._older, self._newer = self._newer, Counter()
            self._turned = entry_id.milliseconds
        key = hash((target, text))
        self._newer[key] += 1
        return self._older[key] + self._newer[key] - 1
